//! Who is connected, which MQTT sessions are kept, and why connections have closed.

mod closed;
mod connection;
mod connections;
mod sessions;

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use serde::Deserialize;

use crate::address::Address;
use crate::layout::{Page, Section};
use crate::view::{self, Column, units};
use crate::visit::Visit;

pub fn routes() -> Router {
    Router::new()
        .route("/connections", get(connections::list))
        .route("/connection", get(connection::show))
        .route("/connection/close", post(connection::close))
        .route("/sessions", get(sessions::list))
        .route("/session", get(sessions::show))
        .route("/session/end", post(sessions::end))
        .route("/closed", get(closed::list))
}

/// One of the section's three lists.
fn list_page(visit: &Visit, title: &str, search_box: Markup, table: Markup) -> Page {
    let tabs = [
        ("Open", Address::page("/connections")),
        ("MQTT sessions", Address::page("/sessions")),
        ("Recently closed", Address::page("/closed")),
    ];
    let about = html! { @if !visit.has(corelane_admin::Tag::Monitoring) { "Only those of your own user" } };
    let body = html! {
        (view::header("Connections", about, html! {}))
        (view::tabs(&visit.here, &tabs))
        (search_box)
        (view::live("list", view::card("", table)))
    };
    Page::new(Section::Connections, title, body)
}

#[derive(Deserialize)]
struct Subscription {
    filter: String,
    qos: u8,
}

/// For a cell of a list.
fn first_subscription(subscriptions: &[Subscription], count: u64) -> Markup {
    html! {
        @if let Some(first) = subscriptions.first() {
            code { (view::name(&first.filter)) }
            @if count > 1 { " " small.nowrap { "+" (units::count(count - 1)) } }
        } @else {
            span.muted { "–" }
        }
    }
}

fn subscription_card(vhost: &str, subscriptions: &[Subscription]) -> Markup {
    const MAX_ROWS: usize = 500;
    let rows = html! {
        @for Subscription { filter, qos } in subscriptions.iter().take(MAX_ROWS) {
            @let unshared = filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map(|(_, own)| own);
            tr {
                td { code { (view::name(filter)) } }
                td.number { (qos) }
                td.number { a href=(Address::tap(vhost, unshared.unwrap_or(filter))) { "Tap" } }
            }
        }
    };
    let body = html! {
        @if subscriptions.is_empty() {
            (view::empty("No subscriptions", html! { "This client receives nothing until it subscribes." }))
        } @else {
            (view::table(&[Column::text("Filter"), Column::number("QoS"), Column::number("Traffic")], rows))
            @if subscriptions.len() > MAX_ROWS { p.muted { "And " (subscriptions.len() - MAX_ROWS) " more." } }
        }
    };
    view::card("Subscriptions", body)
}
