//! Connections that have closed, and why.

use maud::{Markup, html};
use serde::Deserialize;

use super::list_page;
use crate::address::Address;
use crate::failure::Answer;
use crate::view::{self, Column, Listing, Tone, units};
use crate::visit::Visit;

const MAX_OF_CLIENT: usize = 5;
const COLUMNS: [Column; 6] = [
    Column::text("Client"),
    Column::text("Protocol").sorted_by("protocol"),
    Column::text("User").sorted_by("user"),
    Column::text("Why it closed").sorted_by("reason"),
    Column::number("Lasted").sorted_by("duration_ms"),
    Column::number("Closed").sorted_by("closed_at"),
];

#[derive(Deserialize)]
struct Closed {
    protocol: String,
    peer: String,
    vhost: Option<String>,
    user: Option<String>,
    client_id: Option<String>,
    closed_at: u64,
    duration_ms: u64,
    reason: String,
    text: String,
}

fn row(closed: &Closed) -> Markup {
    let tone = match closed.reason.as_str() {
        "login_refused" | "protocol_error" => Tone::Bad,
        "socket_lost" | "keep_alive" | "taken_over" => Tone::Warn,
        _ => Tone::Plain,
    };
    let label = match closed.reason.as_str() {
        "client" | "operator" => format!("by {}", closed.reason),
        "keep_alive" => "timed out".into(),
        other => other.replace('_', " "),
    };
    html! {
        td {
            @if let Some(client_id) = &closed.client_id {
                (view::name(client_id)) small.below { (closed.peer) }
            } @else {
                (closed.peer)
            }
        }
        td { (closed.protocol.to_uppercase()) }
        td { (view::name(closed.user.as_deref().unwrap_or("–"))) }
        td { (view::badge(tone, &label)) small.below { (view::text(&closed.text)) } }
        td.number { (units::duration(closed.duration_ms / 1000)) }
        td.number.muted { (units::ago(closed.closed_at)) }
    }
}

pub async fn list(visit: Visit) -> Answer {
    let listing = Listing::new(&visit, "");
    let closed = listing.fetch(Address::api(&["corelane", "closed"])).await?;
    let nothing = view::empty(
        "No connection has closed",
        html! { "When a client leaves or is refused, look here for the reason." },
    );
    let search_box = listing.search_box("Search by client id, user or address", html! {});
    Ok(list_page(&visit, "Recently closed", search_box, listing.table(&COLUMNS, &closed, row, nothing)))
}

/// A card with one client's latest connections, if it had any.
pub async fn of_client(visit: &Visit, vhost: &str, client_id: &str) -> Answer<Markup> {
    // The API limits the length of a search, and a client id's start finds it too.
    let start: String = client_id.chars().take(100).collect();
    let mut closed: Vec<Closed> = visit.get(Address::api(&["corelane", "closed"]).with("name", start)).await?;
    closed.retain(|each| each.vhost.as_deref() == Some(vhost) && each.client_id.as_deref() == Some(client_id));
    let rows = html! { @for each in closed.iter().take(MAX_OF_CLIENT) { tr { (row(each)) } } };
    Ok(html! { @if !closed.is_empty() { (view::card("Earlier connections", view::table(&COLUMNS, rows))) } })
}
