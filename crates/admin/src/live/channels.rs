//! The channels of AMQP connections.

use std::rc::Rc;

use axum::Json;
use corelane_core::ConnectionId;
use corelane_core::report::{ChannelReport, Dialect};
use serde_json::{Value, json};

use super::connections::{self, Connection};
use super::consumers;
use super::scope::Scope;
use crate::error::{ApiError, ApiResult};
use crate::listing::Listing;
use crate::request::Path;

struct Channel {
    name: String,
    connection: Rc<Connection>,
    report: ChannelReport,
}

pub fn channel_name(connection: &Connection, number: u16) -> String {
    format!("{} ({number})", connection.name)
}

/// Those of one connection, or of all.
fn gather(only: Option<ConnectionId>, scope: &Scope) -> Vec<Channel> {
    let found = scope.gather(move |shard, scope| {
        let amqp = connections::visible(shard, scope).filter(|c| matches!(c.client.dialect, Dialect::Amqp { .. }));
        amqp.filter(|c| only.is_none_or(|id| id == c.id)).map(|c| (shard.channels(c.id.token), c)).collect()
    });
    let mut channels = Vec::new();
    for (reports, connection) in found {
        let connection = Rc::new(Connection::new(connection, scope));
        channels.extend(reports.into_iter().map(|report| Channel {
            name: channel_name(&connection, report.number),
            connection: connection.clone(),
            report,
        }));
    }
    channels.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    channels
}

fn render(Channel { name, connection, report }: &Channel, scope: &Scope) -> Value {
    let client = &connection.report.client;
    json!({
        "name": name,
        "number": report.number,
        "node": scope.node_name(),
        "user": *client.user,
        "user_who_performed_action": *client.user,
        "vhost": scope.vhost_name(client.vhost),
        "state": if connection.state() == "running" { "running" } else { "flow" },
        "connection_details": connection.details(),
        "confirm": report.confirms,
        "transactional": report.is_transactional,
        "prefetch_count": report.prefetch,
        "consumer_count": report.consumers,
        "messages_unacknowledged": report.unacknowledged,
        "messages_unconfirmed": report.unconfirmed,
    })
}

fn respond(only: Option<ConnectionId>, mut listing: Listing, scope: &Scope) -> ApiResult<Json<Value>> {
    let mut channels = gather(only, scope);
    listing.presort(&mut channels, "messages_unacknowledged", |channel| channel.report.unacknowledged);
    listing.presort(&mut channels, "messages_unconfirmed", |channel| channel.report.unconfirmed);
    listing.presort(&mut channels, "consumer_count", |channel| channel.report.consumers);
    listing.presort(&mut channels, "prefetch_count", |channel| channel.report.prefetch);
    listing.presort(&mut channels, "number", |channel| channel.report.number);
    listing.presort(&mut channels, "user", |channel| channel.connection.report.client.user.clone());
    listing.presort(&mut channels, "vhost", |channel| scope.vhost_name(channel.connection.report.client.vhost));
    listing.presort(&mut channels, "state", |channel| channel.connection.state() == "running");
    listing.respond(channels, |channel| channel.name.as_bytes(), |channel| render(channel, scope))
}

pub async fn list(scope: Scope, listing: Listing) -> ApiResult<Json<Value>> {
    scope.run(|scope| respond(None, listing, scope)).await
}

pub async fn of_connection(scope: Scope, Path(name): Path<String>, listing: Listing) -> ApiResult<Json<Value>> {
    scope.run(move |scope| respond(Some(connections::find(&name, scope)?.report.id), listing, scope)).await
}

pub async fn show(scope: Scope, Path(name): Path<String>, listing: Listing) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let (connection, _) = name.rsplit_once(" (").ok_or_else(ApiError::not_found)?;
            let id = connections::find(connection, scope)?.report.id;
            let channels = gather(Some(id), scope);
            let channel = channels.iter().find(|channel| channel.name == name).ok_or_else(ApiError::not_found)?;
            let (mut shown, number) = (render(channel, scope), channel.report.number);
            shown["consumer_details"] =
                consumers::details(scope, move |connection, consumer| connection == id && consumer.channel == number);
            Ok(Json(listing.select(shown)))
        })
        .await
}
