//! Connections of both protocols, as RabbitMQ shows them, and closing them.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use corelane_core::report::{ConnectionReport, Dialect, Pace};
use corelane_core::{Peer, Protocol, QueueId};
use corelane_shard::Shard;
use corelane_wire::amqp::Table;
use corelane_wire::mqtt::Version;
use serde::Deserialize;
use serde_json::{Value, json};

use super::rates::Subject;
use super::scope::Scope;
use super::subscriptions::{LISTED, Subscriptions};
use crate::caller::Tag;
use crate::error::{ApiError, ApiResult};
use crate::fields::{table_to_json, text};
use crate::listing::{Listing, search_for};
use crate::request::{Path, Query};

pub struct Connection {
    pub name: String,
    pub report: ConnectionReport,
}

/// RabbitMQ's name for the listener that took a connection, and its address.
fn listener<'s>(peer: &Peer, scope: &'s Scope) -> (&'s str, SocketAddr) {
    let mut messaging = scope.api.options.listeners.iter().filter(|(name, _)| name != "http" && name != "https");
    let listener = messaging.nth(peer.listener.into());
    listener.map_or(("", (Ipv4Addr::UNSPECIFIED, 0).into()), |(protocol, address)| (protocol, *address))
}

pub fn connection_name(peer: &Peer, scope: &Scope) -> String {
    format!("{} -> {}", peer.address, listener(peer, scope).1)
}

pub fn protocol_name(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Mqtt => "mqtt",
        Protocol::Amqp => "amqp",
    }
}

impl Connection {
    pub fn new(report: ConnectionReport, scope: &Scope) -> Self {
        Self { name: connection_name(&report.peer, scope), report }
    }

    /// What a channel or a consumer says about its connection.
    pub fn details(&self) -> Value {
        let peer = self.report.peer.address;
        json!({ "name": self.name, "peer_host": peer.ip(), "peer_port": peer.port() })
    }

    pub fn state(&self) -> &'static str {
        match self.report.pace {
            Pace::Running => "running",
            Pace::Slowed => "flow",
            Pace::Blocked => "blocked",
        }
    }

    fn session_queue(&self) -> Option<QueueId> {
        if let Dialect::Mqtt { queue, .. } = self.report.client.dialect { Some(queue) } else { None }
    }

    /// What the client calls itself: its MQTT client id, or its AMQP connection name.
    fn own_name(&self) -> Option<&[u8]> {
        match &self.report.client.dialect {
            Dialect::Mqtt { client_id, .. } => Some(client_id),
            Dialect::Amqp { properties, .. } => Table::from_validated(properties).get("connection_name")?.as_bytes(),
        }
    }

    fn protocol(&self, scope: &Scope) -> String {
        let version = match self.report.client.dialect {
            Dialect::Amqp { .. } => return "AMQP 0-9-1".into(),
            Dialect::Mqtt { version: Version::V31, .. } => "3-1-0",
            Dialect::Mqtt { version: Version::V311, .. } => "3-1-1",
            Dialect::Mqtt { version: Version::V5, .. } => "5-0",
        };
        let web = if listener(&self.report.peer, scope).0.contains("web-") { "Web " } else { "" };
        format!("{web}MQTT {version}")
    }

    fn counters(&self) -> [(&'static str, u64); 4] {
        let ConnectionReport { received_bytes, sent_bytes, history, .. } = self.report;
        let messages = [history.received_messages, history.sent_messages];
        [("recv_oct", received_bytes), ("send_oct", sent_bytes), ("recv_msg", messages[0]), ("send_msg", messages[1])]
    }

    fn render(&self, subscriptions: &Subscriptions, scope: &Scope) -> Value {
        let (report, (listener, local)) = (&self.report, listener(&self.report.peer, scope));
        let mut shown = match &report.client.dialect {
            Dialect::Amqp { properties, channels, channel_max, frame_max, heartbeat_s } => json!({
                "client_properties": table_to_json(properties),
                "channels": channels,
                "channel_max": channel_max,
                "frame_max": frame_max,
                "timeout": heartbeat_s,
            }),
            Dialect::Mqtt { client_id, .. } => json!({
                "client_properties": { "client_id": text(client_id) },
                "channels": 0,
                // A silence may last one and a half times the keep-alive.
                "timeout": report.silence_ms / 1500,
            }),
        };
        if let Some(name) = shown["client_properties"].get("connection_name").cloned() {
            shown["user_provided_name"] = name;
        }
        let counters = scope.rates.counters(Subject::Connection(report.id), &self.counters());
        let fields = [
            ("name", json!(self.name)),
            ("node", json!(scope.node_name())),
            ("type", json!("network")),
            ("state", json!(self.state())),
            ("user", json!(*report.client.user)),
            ("user_who_performed_action", json!(*report.client.user)),
            ("vhost", json!(scope.vhost_name(report.client.vhost))),
            ("connected_at", json!(report.history.opened_at)),
            ("protocol", json!(self.protocol(scope))),
            ("client_id", json!(report.client.client_id().map(text))),
            ("subscription_count", json!(report.client.subscriptions)),
            ("subscriptions", subscriptions.render(self.session_queue())),
            ("in_flight", json!(report.client.in_flight)),
            ("host", json!(local.ip())),
            ("port", json!(local.port())),
            ("peer_host", json!(report.peer.address.ip())),
            ("peer_port", json!(report.peer.address.port())),
            ("ssl", json!(listener.ends_with("/ssl") || listener.starts_with("https"))),
            ("peer_cert_subject", json!(report.peer.identity.as_ref().map(|name| format!("CN={}", text(name))))),
        ];
        let fields = fields.into_iter().map(|(name, value)| (name.to_owned(), value));
        fields.chain(counters).for_each(|(name, value)| shown[name] = value);
        shown
    }
}

/// The connections on one shard that the caller may see.
pub fn visible(shard: &Shard, scope: &Scope) -> impl Iterator<Item = ConnectionReport> {
    shard.connections().filter(|report| scope.covers(report.client.vhost) && scope.watches(&report.client.user))
}

fn named(reports: Vec<ConnectionReport>, scope: &Scope) -> Vec<Connection> {
    let mut connections: Vec<_> = reports.into_iter().map(|report| Connection::new(report, scope)).collect();
    connections.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    connections
}

pub fn find(name: &str, scope: &Scope) -> ApiResult<Connection> {
    let peer = name.split_once(" -> ").and_then(|(peer, _)| peer.parse::<SocketAddr>().ok());
    let reports = scope.gather(move |shard, _| shard.connections().filter(|c| Some(c.peer.address) == peer).collect());
    let found = named(reports, scope).into_iter().find(|connection| connection.name == name);
    let connection = found.ok_or_else(ApiError::not_found)?;
    check_watched(&connection.report.client.user, scope)?;
    Ok(connection)
}

fn check_watched(user: &str, scope: &Scope) -> ApiResult<()> {
    if scope.watches(user) { Ok(()) } else { Err(ApiError::not_authorised("User not authorised to access object")) }
}

fn find_of_user(user: String, scope: &Scope) -> ApiResult<Vec<Connection>> {
    check_watched(&user, scope)?;
    let reports = scope.gather(move |shard, scope| visible(shard, scope).filter(|c| *c.client.user == user).collect());
    Ok(named(reports, scope))
}

/// Filters are what bindings are to AMQP, so the monitoring tag alone does not show them.
fn subscriptions(connections: &[Connection], most: usize, scope: &Scope) -> Subscriptions {
    let entered = scope.entered();
    let open = connections.iter().filter(|connection| entered.covers(connection.report.client.vhost));
    Subscriptions::of(open.filter_map(Connection::session_queue).collect(), most, scope)
}

fn respond(mut connections: Vec<Connection>, mut listing: Listing, scope: &Scope) -> ApiResult<Json<Value>> {
    let counters = connections.first().map(Connection::counters).into_iter().flatten();
    for (index, (field, _)) in counters.enumerate() {
        listing.presort(&mut connections, field, |connection| connection.counters()[index].1);
        listing.presort(&mut connections, &format!("{field}_details.rate"), |connection| {
            scope.rates.rank(Subject::Connection(connection.report.id), &connection.counters(), index)
        });
    }
    for field in ["client_id", "client_properties.client_id"] {
        listing.presort(&mut connections, field, |connection| connection.report.client.client_id().map(Vec::from));
    }
    listing.presort(&mut connections, "connected_at", |connection| connection.report.history.opened_at);
    listing.presort(&mut connections, "user", |connection| connection.report.client.user.clone());
    listing.presort(&mut connections, "vhost", |connection| scope.vhost_name(connection.report.client.vhost));
    listing.presort(&mut connections, "state", Connection::state);
    listing.presort(&mut connections, "protocol", |connection| connection.protocol(scope));
    listing.presort(&mut connections, "subscription_count", |connection| connection.report.client.subscriptions);
    listing.presort(&mut connections, "in_flight", |connection| connection.report.client.in_flight);
    listing.respond_with_details(
        connections,
        |connection| connection.name.as_bytes(),
        |shown| subscriptions(shown, LISTED, scope),
        |connection, subscriptions| connection.render(subscriptions, scope),
    )
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Selection {
    search: String,
    protocol: String,
}

pub async fn list(scope: Scope, Query(selection): Query<Selection>, listing: Listing) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let mut reports = scope.gather(|shard, scope| visible(shard, scope).collect());
            reports.retain(|report| ["", protocol_name(report.peer.protocol)].contains(&&*selection.protocol));
            let mut connections = named(reports, scope);
            if let Some(search) = search_for(&selection.search)? {
                connections.retain(|connection| {
                    let own_name = text(connection.own_name().unwrap_or_default());
                    [&*own_name, &connection.report.client.user, &connection.name]
                        .iter()
                        .any(|name| search.is_match(name))
                });
            }
            respond(connections, listing, scope)
        })
        .await
}

pub async fn of_user(scope: Scope, Path(user): Path<String>, listing: Listing) -> ApiResult<Json<Value>> {
    scope.run(|scope| respond(find_of_user(user, scope)?, listing, scope)).await
}

pub async fn show(scope: Scope, Path(name): Path<String>, listing: Listing) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let connection = find(&name, scope)?;
            let subscriptions = subscriptions(std::slice::from_ref(&connection), usize::MAX, scope);
            Ok(Json(listing.select(connection.render(&subscriptions, scope))))
        })
        .await
}

pub async fn close(scope: Scope, Path(name): Path<String>, headers: HeaderMap) -> ApiResult<StatusCode> {
    scope
        .run(move |scope| {
            let connection = find(&name, scope)?;
            check_closable(&connection.report.client.user, scope)?;
            Ok(evict(&[connection], &headers, scope))
        })
        .await
}

pub async fn close_of_user(scope: Scope, Path(user): Path<String>, headers: HeaderMap) -> ApiResult<StatusCode> {
    check_closable(&user, &scope)?;
    scope.run(move |scope| Ok(evict(&find_of_user(user, scope)?, &headers, scope))).await
}

fn check_closable(user: &str, scope: &Scope) -> ApiResult<()> {
    if user == scope.caller.name() { Ok(()) } else { scope.caller.require(Tag::Administrator) }
}

fn evict(connections: &[Connection], headers: &HeaderMap, scope: &Scope) -> StatusCode {
    let reason = headers.get("x-reason").map(|reason| text(reason.as_bytes()).into_owned());
    let reason = reason.unwrap_or_else(|| "Closed via management plugin".into());
    let ids: Vec<_> = connections.iter().map(|connection| connection.report.id).collect();
    tracing::info!(by = ?scope.caller.name(), count = ids.len(), ?reason, "closing connections on request");
    scope.api.operator.on_shards(move |shard| ids.iter().for_each(|&id| shard.evict(id, &reason)));
    StatusCode::NO_CONTENT
}
