//! `corelane overlay`, and how `status` and `explain` print links and routes.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde_json::Value;

use super::Action;
use super::client::{Client, Route};
use super::output::{Output, items, payload, plain, print_line, print_table};

/// More would scroll the trouble off the screen.
const MOST_HEALTHY_ROWS: usize = 40;

#[derive(clap::Subcommand)]
pub enum OverlayCommand {
    /// Print what remote control has changed, as a JSON merge patch of the file's links and routes
    Show,
    /// Discard those changes, and go back to the configuration file
    Clear,
}

impl Action for OverlayCommand {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let route = |verb| Route::new(&["corelane", "overlay"], format!("{verb} the overlay"));
        match self {
            Self::Show => output.show(&client.get(&route("read"))?, print_indented),
            Self::Clear => {
                client.delete(&route("clear"))?;
                output.confirm("the links and routes are those of the configuration file")
            }
        }
    }
}

fn print_indented(value: &Value) -> Result<()> {
    format!("{value:#}").lines().try_for_each(print_line)
}

pub fn print_status(status: &Value) -> Result<()> {
    print_section("link", items(&status["links"]), &["state", "url", "sent", "received", "backlog"])?;
    let columns = ["state", "from", "to", "received", "delivered", "filtered", "failed", "parked", "looped", "backlog"];
    let routes: Vec<_> = items(&status["routes"]).iter().map(with_backlog).collect();
    print_section("route", &routes, &columns)?;
    for misfit in items(&status["overlay_misfits"]) {
        print_line(&format!("! left out of the overlay, as it does not fit the file: {}", plain(misfit)))?;
    }
    if status["overlay"].is_null() {
        return Ok(());
    }
    print_line("")?;
    print_line("overlay from remote control (`corelane overlay clear` discards it):")?;
    print_indented(&status["overlay"])
}

fn with_backlog(route: &Value) -> Value {
    let mut route = route.clone();
    route["backlog"] =
        items(&route["queues"]).iter().filter_map(|queue| queue["messages"].as_u64()).sum::<u64>().into();
    route
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Stuck,
    HasFailed,
    Sound,
}

fn health(item: &Value) -> Health {
    match item["state"].as_str() {
        Some("down" | "connecting" | "waiting") => Health::Stuck,
        _ if !item["last_error"].is_null() => Health::HasFailed,
        _ => Health::Sound,
    }
}

/// A table with the trouble first, and under it what the trouble is.
fn print_section(noun: &str, all: &[Value], columns: &[&str]) -> Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    let mut shown: Vec<_> = all.iter().collect();
    shown.sort_by_key(|item| health(item));
    shown.truncate(shown.partition_point(|item| health(item) != Health::Sound) + MOST_HEALTHY_ROWS);
    let row = |item: &&Value| ["name"].iter().chain(columns).map(|field| plain(&item[field])).collect();
    print_line("")?;
    print_table(&[&[noun], columns].concat(), shown.iter().map(row))?;
    if shown.len() < all.len() {
        print_line(&format!("and {} more with no trouble (--json lists all)", all.len() - shown.len()))?;
    }
    shown.into_iter().try_for_each(|item| print_trouble(noun, item))
}

fn print_trouble(noun: &str, item: &Value) -> Result<()> {
    let (name, error) = (plain(&item["name"]), &item["last_error"]);
    if let Some(what) = item["waiting_for"].as_str() {
        print_line(&format!("! {noun} {name} is waiting: {what}"))?;
    }
    let Some(at_ms) = error["at"].as_u64() else { return Ok(()) };
    let age = SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_millis(at_ms)).unwrap_or_default();
    let age = humantime::format_duration(Duration::from_secs(age.as_secs()));
    print_line(&format!("! {noun} {name}, {age} ago: {}", plain(&error["text"])))
}

/// What one route would do with a message.
pub fn print_rehearsal(route: &Value) -> Result<()> {
    let timing = route["timing"].as_str().map(|timing| format!(", which sends {timing}"));
    print_line("")?;
    print_line(&format!("route {}{}", route["name"], timing.unwrap_or_default()))?;
    if items(&route["results"]).is_empty() {
        print_line("  gives nothing")?;
    }
    items(&route["results"]).iter().try_for_each(print_result)?;
    match route["omitted"].as_u64() {
        Some(omitted @ 1..) => print_line(&format!("  and {omitted} more")),
        _ => Ok(()),
    }
}

fn print_result(result: &Value) -> Result<()> {
    let miss = match result["verdict"].as_str() {
        Some("filtered") => "filtered out, so ".into(),
        Some("cannot_reshape") => format!("cannot be reshaped ({}), so ", plain(&result["cause"])),
        _ => String::new(),
    };
    let output = &result["output"];
    match result["destination"].as_str() {
        None => print_line(&format!("  {miss}dropped")),
        Some(place) if output.is_null() => print_line(&format!("  {miss}sent to {place}, where you may not read")),
        Some(place) => {
            print_line(&format!("  {miss}sent to {place}, as {}", output["name"]))?;
            print_line(&format!("    {} ({} bytes)", payload(output), output["bytes"]))
        }
    }
}
