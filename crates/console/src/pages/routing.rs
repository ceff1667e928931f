//! Routes, links, and the overlay that remote control has laid over them.

use axum::Router;
use axum::response::Redirect;
use axum::routing::{get, post};
use corelane_admin::Tag;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::address::Address;
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::view::{self, Column, Listing, Tone, units};
use crate::visit::Visit;

const EXAMPLE: &str = "[route.telemetry]\nfrom = { topic = \"plant/#\" }\nto = { queue = \"telemetry\" }";

pub fn routes() -> Router {
    Router::new().route("/routes", get(list)).route("/route", get(show)).route("/overlay/discard", post(discard))
}

#[derive(Deserialize)]
pub struct Link {
    name: String,
    url: String,
    state: String,
    since: u64,
    connects: u64,
    sent: u64,
    received: u64,
    backlog: u64,
    last_error: Option<LastError>,
}

#[derive(Deserialize)]
pub struct Route {
    name: String,
    from: String,
    to: String,
    pub state: String,
    waiting_for: Option<String>,
    vhost: String,
    queues: Vec<OwnQueue>,
    received: u64,
    delivered: u64,
    filtered: u64,
    failed: u64,
    diverted: u64,
    parked: u64,
    looped: u64,
    last_error: Option<LastError>,
}

#[derive(Deserialize)]
struct OwnQueue {
    name: String,
    messages: u64,
}

#[derive(Deserialize)]
struct LastError {
    at: u64,
    text: String,
}

impl maud::Render for LastError {
    fn render(&self) -> Markup {
        html! { (units::ago(self.at)) ": " (view::text(&self.text)) }
    }
}

fn state(state: &str) -> Markup {
    let tone = match state {
        "up" | "running" => Tone::Good,
        "connecting" | "waiting" => Tone::Warn,
        "down" => Tone::Bad,
        _ => Tone::Plain,
    };
    view::badge(tone, state)
}

async fn list(visit: Visit) -> Answer {
    let listing = Listing::new(&visit, "name");
    let routes = listing.fetch::<Route>(Address::api(&["routes"])).await?;
    let links: Vec<Link> = visit.get(Address::api(&["links"])).await?;
    let sees_all = visit.has(Tag::Monitoring);
    let overlay = if sees_all { visit.get(Address::api(&["corelane", "overlay"])).await? } else { Map::new() };
    let columns = [
        Column::text("Route").sorted_by("name"),
        Column::text("State").sorted_by("state"),
        Column::text("Way"),
        Column::number("Received").sorted_by("received"),
        Column::number("Delivered").sorted_by("delivered"),
        Column::number("Failed").sorted_by("failed"),
        Column::number("Backlog"),
    ];
    let no_routes = html! {
        (view::empty("No routes", html! {
            "A route filters, reshapes and forwards messages. Add one to the configuration file, and send the router SIGHUP."
        }))
        pre.example { (EXAMPLE) }
    };
    let no_links = view::empty(
        "No links",
        html! { "To reach another broker or Kafka, add a " code { "[link.NAME]" } " table to the configuration file." },
    );
    let about = html! { "What the router forwards, and the other systems that it connects to" };
    let body = html! {
        (view::header("Routes and links", about, html! {}))
        (view::live("links", html! {
            @if sees_all { (view::card("Links", if links.is_empty() { no_links } else { link_table(&links, links.len()) })) }
        }))
        section.card {
            div.heading { h2 { "Routes" } (listing.search_box("Search routes", html! {})) }
            (view::live("routes", listing.table(&columns, &routes, route_row, no_routes)))
        }
        (view::live("overlay", html! { @if !overlay.is_empty() { (overlay_card(overlay, &visit)) } }))
    };
    Ok(Page::new(Section::Routes, "Routes and links", body))
}

fn route_row(route: &Route) -> Markup {
    html! {
        td { (view::link(&Address::route(&route.name), &route.name)) }
        td { (state(&route.state)) }
        td.way {
            span { small { "from" } (view::text(&route.from)) }
            span { small { "to" } (view::text(&route.to)) }
            @if let Some(need) = &route.waiting_for { span.toned.warn { small { "waits" } (view::text(need)) } }
        }
        td.number { (units::count(route.received)) }
        td.number { (units::count(route.delivered)) }
        td.number.bad.toned[route.failed > 0] { (units::count(route.failed)) }
        td.number { (units::count(route.queues.iter().map(|queue| queue.messages).sum())) }
    }
}

/// Those that are not up come first.
pub fn link_table(links: &[Link], most: usize) -> Markup {
    let mut links: Vec<_> = links.iter().collect();
    links.sort_by_key(|link| matches!(link.state.as_str(), "up" | "paused"));
    let columns = [
        Column::text("Link"),
        Column::text("State"),
        Column::text("Address"),
        Column::number("Connects"),
        Column::number("Sent"),
        Column::number("Received"),
        Column::number("Backlog"),
    ];
    let rows = html! {
        @for link in links.iter().take(most) {
            tr data-key=(link.name) {
                td { b { (view::name(&link.name)) } }
                td { (state(&link.state)) " " small.nowrap { "for " (units::since(link.since)) } }
                td {
                    code { (view::visible(&link.url)) }
                    @if let Some(error) = &link.last_error {
                        small.below { "Last error, " (error) }
                    }
                }
                @for count in [link.connects, link.sent, link.received, link.backlog] { td.number { (units::count(count)) } }
            }
        }
    };
    view::table(&columns, rows)
}

fn overlay_card(overlay: Map<String, Value>, visit: &Visit) -> Markup {
    let question = html! { "Routes and links go back to the configuration file. What remote control changed is lost." };
    let body = html! {
        p.muted { "Remote control has changed this, compared with the configuration file." }
        pre tabindex="0" { (view::text(&format!("{:#}", Value::Object(overlay)))) }
        @if visit.has(Tag::Administrator) {
            div { (view::confirm("Discard the overlay", question, &Address::page("/overlay/discard"))) }
        }
    };
    view::card("Overlay", body)
}

async fn discard(visit: Visit) -> Answer<Redirect> {
    visit.delete(Address::api(&["corelane", "overlay"])).await?;
    Ok(visit.redirect(&Address::page("/routes"), Tone::Good, "Discarded the overlay."))
}

async fn show(visit: Visit) -> Answer {
    let route: Route = visit.get(Address::api(&["routes", visit.parameter("name")?])).await?;
    let counters = [
        ("Received", route.received, "from the source"),
        ("Delivered", route.delivered, "accepted at the end"),
        ("Filtered", route.filtered, "condition not true"),
        ("Failed", route.failed, "not reshaped or permitted"),
        ("Diverted", route.diverted, "sent to otherwise"),
        ("Parked", route.parked, "refused for good"),
        ("Looped", route.looped, "stopped in a loop"),
    ];
    let facts = view::facts(&[
        ("From", view::text(&route.from)),
        ("To", view::text(&route.to)),
        ("Virtual host", view::name(&route.vhost)),
        ("Last error", html! { @if let Some(error) = &route.last_error { (error) } }),
    ]);
    let rows = html! {
        @for queue in &route.queues {
            tr {
                td { (view::link(&Address::queue(&route.vhost, &queue.name), &queue.name)) }
                td.number { (units::count(queue.messages)) }
            }
        }
    };
    let queues = if route.queues.is_empty() {
        view::empty("None", html! { "This route publishes each message at once." })
    } else {
        view::table(&[Column::text("Queue"), Column::number("Messages")], rows)
    };
    let body = html! {
        (view::header(&route.name, html! { a href="/routes" { "Route" } " · " (state(&route.state)) }, html! {}))
        @if let Some(need) = &route.waiting_for {
            (view::notice(Tone::Warn, html! { strong { "Waiting:" } " " (view::text(need)) }))
        }
        div.stats { @for (label, count, note) in counters { (view::stat(label, &units::count(count), note)) } }
        div.columns { (view::card("Way", facts)) (view::card("Its own queues", queues)) }
    };
    Ok(Page::new(Section::Routes, &route.name, view::live("route", body)))
}
