//! The first page: what is wrong, and then how busy the router is.

mod pulse;

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};

use self::pulse::{Disk, Pulse, Sample, Trouble};
use super::routing;
use crate::address::Address;
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::view::{self, Chart, Column, Tone, units};
use crate::visit::Visit;

const MAX_BACKLOGS: usize = 6;
const MAX_LINKS: usize = 10;
/// The share of a limit from which its bar is drawn as a warning.
const HIGH_SHARE: f64 = 0.85;

pub fn routes() -> Router {
    Router::new().route("/", get(show))
}

async fn show(visit: Visit) -> Answer {
    let pulse: Pulse = visit.get(Address::api(&["corelane", "pulse"])).await?;
    let about = html! {
        (visit.node_name()) " · version " (pulse.version) " · up for " (units::duration(pulse.uptime_s))
        @if pulse.memory.is_none() { " · your virtual hosts and connections only" }
    };
    let all_well = html! { @if pulse.troubles.is_empty() { (view::badge(Tone::Good, "Nothing needs attention")) } };
    let body = html! {
        (view::header("Overview", about, all_well))
        @if !pulse.troubles.is_empty() {
            section.troubles aria-label="Trouble" { @for each in &pulse.troubles { (trouble(each)) } }
        }
        (counts(&pulse))
        div.charts { (charts(&pulse)) }
        div.columns {
            (view::card("Largest backlogs", backlogs(&pulse)))
            @if pulse.memory.is_some() { (view::card("Memory, disk and shards", resources(&pulse))) }
        }
        @if !pulse.links.is_empty() {
            (view::card("Links", html! {
                (routing::link_table(&pulse.links, MAX_LINKS))
                @if pulse.links.len() > MAX_LINKS { p { a href="/routes" { "All " (pulse.links.len()) " links" } } }
            }))
        }
    };
    Ok(Page::new(Section::Overview, "Overview", view::live("overview", body)))
}

fn trouble(trouble: &Trouble) -> Markup {
    let (tone, label) = if trouble.severity == "critical" { (Tone::Bad, "Critical") } else { (Tone::Warn, "Warning") };
    html! {
        div.notice.trouble.(tone.class()) data-key=(trouble.kind) {
            strong { (label) }
            span { (view::text(&trouble.text)) }
            span.subjects {
                @for subject in &trouble.subjects {
                    @let label = if subject.kind == "drop_reason" { "Recent drops" } else { &subject.name };
                    @if let Some(address) = subject.address() { (view::link(&address, label)) }
                }
            }
        }
    }
}

fn counts(pulse: &Pulse) -> Markup {
    let (mqtt, amqp) = (pulse.connections.mqtt, pulse.connections.amqp);
    let waiting = pulse.routes.iter().filter(|route| route.state == "waiting").count() as u64;
    let counts = [
        ("/connections?protocol=mqtt", "MQTT connections", mqtt, String::new()),
        ("/connections?protocol=amqp", "AMQP connections", amqp, String::new()),
        ("/sessions", "MQTT sessions", pulse.sessions, String::new()),
        ("/queues", "Queues", pulse.queues, String::new()),
        (
            "/routes",
            "Routes",
            pulse.routes.len() as u64,
            if waiting > 0 { format!("{waiting} waiting") } else { String::new() },
        ),
    ];
    html! {
        div.stats.counts {
            @for (path, label, count, note) in counts { a href=(path) { (view::stat(label, &units::count(count), &note)) } }
        }
    }
}

fn charts(pulse: &Pulse) -> Markup {
    let series = |value: fn(&Sample) -> Option<f64>| -> Vec<_> {
        pulse.history.iter().filter_map(|sample| Some((sample.at, value(sample)?))).collect()
    };
    let rate = |label, note, tone, points| Chart { label, note, tone, points, format: units::rate };
    let dropped = series(|sample| sample.dropped);
    let drop_tone = if dropped.iter().any(|point| point.1 > 0.0) { Tone::Bad } else { Tone::Plain };
    let unrouted = pulse.history.last().and_then(|sample| sample.unrouted).filter(|&rate| rate > 0.0);
    let unrouted = unrouted.map(|rate| format!("besides {} unrouted", units::rate(rate))).unwrap_or_default();
    let backlog = &pulse.backlog;
    let backlog = format!("{}, {} unacknowledged", units::bytes(backlog.bytes), units::count(backlog.unacknowledged));
    html! {
        (rate("Messages in", "", Tone::Accent, series(|sample| Some(sample.incoming))))
        (rate("Messages out", "", Tone::Accent, series(|sample| Some(sample.out))))
        @if pulse.memory.is_some() { (rate("Dropped", &unrouted, drop_tone, dropped)) }
        (Chart {
            label: "Backlog",
            note: &backlog,
            tone: Tone::Accent,
            points: series(|sample| Some(sample.backlog)),
            format: units::rounded,
        })
    }
}

fn backlogs(pulse: &Pulse) -> Markup {
    if pulse.largest_backlogs.is_empty() {
        return view::empty(
            "No message is waiting",
            html! { "To see what is being published, open " a href="/topics" { "Topics" } "." },
        );
    }
    let rows = html! {
        @for backlog in pulse.largest_backlogs.iter().take(MAX_BACKLOGS) {
            @let subject = &backlog.subject;
            tr {
                td {
                    @if let Some(address) = subject.address() { (view::link(&address, &subject.name)) }
                    @if backlog.consumers == 0 {
                        " " small.nowrap { "· " @if subject.kind == "session" { "offline" } @else { "no consumer" } }
                    }
                }
                td.number { (units::count(backlog.messages)) }
                td.number { (units::bytes(backlog.bytes)) }
            }
        }
    };
    view::table(&[Column::text("Queue or session"), Column::number("Messages"), Column::number("Size")], rows)
}

fn resources(pulse: &Pulse) -> Markup {
    html! {
        div.gauges {
            @if let Some(memory) = &pulse.memory {
                @let share = memory.used_bytes as f64 / memory.limit_bytes.max(1) as f64;
                (gauge("Memory", share, tone_of(share), &units::bytes(memory.used_bytes),
                    &format!("of {}", units::bytes(memory.limit_bytes))))
            }
            @if let Some(disk) = &pulse.disk { (disk_gauge(disk)) }
            @for (number, shard) in pulse.shards.iter().enumerate() {
                @let load = shard.load.unwrap_or_default();
                (gauge(&format!("Shard {number}"), load, tone_of(load),
                    &shard.load.map_or("–".into(), |load| format!("{:.0}%", 100.0 * load)),
                    &format!("busy, {}", units::counted(shard.connections, "connection"))))
            }
        }
    }
}

/// The router can fill its limit or the disk, whichever is less.
fn disk_gauge(disk: &Disk) -> Markup {
    let on_disk = disk.free_bytes.map(|free| free.saturating_add(disk.used_bytes));
    let room = disk.limit_bytes.into_iter().chain(on_disk).min();
    let tone = match disk.space.as_str() {
        "ample" => Tone::Accent,
        "near" => Tone::Warn,
        _ => Tone::Bad,
    };
    let share = room.map_or(0.0, |room| disk.used_bytes as f64 / room.max(1) as f64);
    let note = room.map(|room| format!("of {}", units::bytes(room))).unwrap_or_default();
    gauge("Disk", share, tone, &units::bytes(disk.used_bytes), &note)
}

fn tone_of(share: f64) -> Tone {
    if share < HIGH_SHARE { Tone::Accent } else { Tone::Warn }
}

fn gauge(label: &str, share: f64, tone: Tone, value: &str, note: &str) -> Markup {
    html! { div { span { (label) } span { b { (value) } " " span.muted { (note) } } (view::bar(share, tone)) } }
}
