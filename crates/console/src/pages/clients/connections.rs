//! The list of open connections.

use maud::{Markup, html};

use super::connection::Connection;
use super::{first_subscription, list_page};
use crate::address::Address;
use crate::failure::Answer;
use crate::view::{self, Column, Listing, units};
use crate::visit::Visit;

const COLUMNS: [Column; 8] = [
    Column::text("Client").sorted_by("client_id"),
    Column::text("Protocol").sorted_by("protocol"),
    Column::text("User").sorted_by("user"),
    Column::text("Subscriptions").sorted_by("subscription_count"),
    Column::number("In").sorted_by("recv_msg_details.rate"),
    Column::number("Out").sorted_by("send_msg_details.rate"),
    Column::number("In flight").sorted_by("in_flight"),
    Column::number("Opened").sorted_by("connected_at"),
];

pub async fn list(visit: Visit) -> Answer {
    let listing = Listing::new(&visit, "client_id").searching_by("search");
    let source = match visit.here.get("vhost") {
        Some(vhost) => Address::api(&["vhosts", vhost, "connections"]),
        None => Address::api(&["connections"]),
    };
    let connections = listing.fetch(source.with_any("protocol", visit.here.get("protocol"))).await?;
    let vhosts = visit.vhosts().await?;
    let protocols = [("", "All"), ("mqtt", "MQTT"), ("amqp", "AMQP")];
    let filters = html! {
        label { "Protocol" (view::select("protocol", visit.here.get("protocol").unwrap_or_default(), protocols)) }
        (listing.vhost_filter(&vhosts))
    };
    let nothing = view::empty(
        "No connections",
        html! { "If a client should be here, " a href="/closed" { "see whether it was refused or has left" } "." },
    );
    let table = listing.table(&COLUMNS, &connections, |connection| row(connection, vhosts.len() > 1), nothing);
    Ok(list_page(&visit, "Connections", listing.search_box("Search by client id, user or address", filters), table))
}

fn row(connection: &Connection, shows_vhost: bool) -> Markup {
    html! {
        td {
            (view::link(&Address::connection(&connection.name), connection.label()))
            @if connection.state != "running" { " " (connection.badge()) }
            @if connection.label() != connection.peer() { small.below { (connection.peer()) } }
        }
        td.nowrap { (connection.protocol()) @if connection.ssl { small.below { "TLS" } } }
        td { (view::name(&connection.user)) @if shows_vhost { small.below { (view::name(&connection.vhost)) } } }
        td {
            @if connection.client_id.is_none() && connection.subscription_count > 0 {
                (units::counted(connection.subscription_count, "consumer"))
            } @else {
                (first_subscription(&connection.subscriptions, connection.subscription_count))
            }
        }
        td.number { (units::rate(connection.recv_msg_details.rate)) }
        td.number { (units::rate(connection.send_msg_details.rate)) }
        td.number { (units::count(connection.in_flight)) }
        td.number.muted { (units::ago(connection.connected_at)) }
    }
}
