//! One connection, and closing it.

use axum::body::Body;
use axum::http::Method;
use axum::response::Redirect;
use corelane_admin::Tag;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::sessions::Session;
use super::{Subscription, subscription_card};
use crate::address::Address;
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::view::{self, Column, Tone, units};
use crate::visit::{self, Visit};

/// Of a connection's channels, each of which takes a call to show its consumers.
const MAX_CHANNELS: usize = 20;

#[derive(Deserialize)]
pub struct Connection {
    pub name: String,
    pub client_id: Option<String>,
    pub user: String,
    pub vhost: String,
    pub state: String,
    pub ssl: bool,
    pub connected_at: u64,
    pub subscription_count: u64,
    pub(super) subscriptions: Vec<Subscription>,
    pub in_flight: u64,
    pub recv_msg_details: Rate,
    pub send_msg_details: Rate,
    protocol: String,
    recv_msg: u64,
    send_msg: u64,
    recv_oct: u64,
    send_oct: u64,
    timeout: u64,
    peer_cert_subject: Option<String>,
    client_properties: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Rate {
    pub rate: f64,
}

#[derive(Deserialize)]
struct Channel {
    name: String,
    number: u16,
    confirm: bool,
    transactional: bool,
    prefetch_count: u64,
    consumer_count: u64,
    messages_unacknowledged: u64,
    #[serde(default)]
    consumer_details: Vec<Consumer>,
}

#[derive(Deserialize)]
struct Consumer {
    queue: Queue,
}

#[derive(Deserialize)]
struct Queue {
    vhost: String,
    name: String,
}

impl Connection {
    pub fn peer(&self) -> &str {
        self.name.split_once(" -> ").map_or(&self.name, |(peer, _)| peer)
    }

    /// The name that a person knows it by.
    pub fn label(&self) -> &str {
        let given = self.client_id.as_deref().or(self.property("connection_name"));
        given.filter(|name| !name.trim().is_empty()).unwrap_or(self.peer())
    }

    pub fn protocol(&self) -> String {
        let protocol = self.protocol.trim_end_matches("-0");
        if self.client_id.is_some() { protocol.replace('-', ".") } else { protocol.into() }
    }

    pub fn badge(&self) -> Markup {
        match self.state.as_str() {
            "blocked" => view::badge(Tone::Bad, "blocked"),
            "flow" => view::badge(Tone::Warn, "slowed"),
            other => view::badge(Tone::Good, other),
        }
    }

    fn property(&self, name: &str) -> Option<&str> {
        self.client_properties.get(name)?.as_str()
    }

    pub fn traffic(&self) -> Markup {
        let total = |messages, bytes| format!("{}, {}", units::counted(messages, "message"), units::bytes(bytes));
        html! {
            (view::stat("From the client", &units::rate(self.recv_msg_details.rate), &total(self.recv_msg, self.recv_oct)))
            (view::stat("To the client", &units::rate(self.send_msg_details.rate), &total(self.send_msg, self.send_oct)))
        }
    }

    pub fn close_button(&self, visit: &Visit) -> Markup {
        let question = html! {
            "This disconnects " b { (view::name(self.label())) } ". Most clients connect again by themselves."
        };
        html! {
            @if visit.has(Tag::Administrator) || visit.user() == self.user {
                (view::confirm("Close connection", question, &Address::page("/connection/close").with("name", &self.name)))
            }
        }
    }

    fn facts(&self) -> Markup {
        let library: Vec<_> = ["product", "version", "platform"].iter().filter_map(|key| self.property(key)).collect();
        let silence = if self.client_id.is_some() { "Keep-alive" } else { "Heartbeat" };
        view::facts(&[
            ("Protocol", html! { (self.protocol()) @if self.ssl { " over TLS" } }),
            ("Address", html! { (self.name.replace("->", "→")) }),
            ("User", view::name(&self.user)),
            ("Virtual host", view::name(&self.vhost)),
            ("Opened", units::ago(self.connected_at)),
            (silence, html! { @if self.timeout == 0 { "none" } @else { (self.timeout) " s" } }),
            ("Certificate", html! { @if let Some(subject) = &self.peer_cert_subject { (view::name(subject)) } }),
            ("Library", html! { (view::visible(&library.join(" "))) }),
        ])
    }
}

pub async fn show(visit: Visit) -> Answer {
    let name = visit.parameter("name")?;
    let connection: Connection = visit.get(Address::api(&["connections", name])).await.map_err(|failure| {
        failure.if_not_found("This connection has closed. Connections, under Recently closed, says why.")
    })?;
    let (session, channels) = match &connection.client_id {
        // Monitoring sees connections in virtual hosts whose sessions it may not see.
        Some(client_id) => (Session::fetch(&visit, &connection.vhost, client_id).await.ok(), None),
        None => (None, Some(channel_card(&visit, name).await?)),
    };
    let about =
        html! { a href="/connections" { "Connection" } " · " (connection.protocol()) " · " (connection.badge()) };
    let body = html! {
        (view::header(connection.label(), about, connection.close_button(&visit)))
        @if connection.state == "blocked" {
            (view::notice(Tone::Bad, html! {
                "Its messages are held, because the disk is near its limit. "
                a href="/" { "See which backlog fills it" } "."
            }))
        }
        div.stats {
            (connection.traffic())
            (view::stat("In flight", &units::count(connection.in_flight), "sent, and not yet acknowledged"))
            @if let Some(session) = &session { (session.backlog_stat()) }
        }
        div.columns {
            (view::card("Connection", connection.facts()))
            @if let Some(session) = &session { (view::card("Session", session.facts(true))) }
        }
        (channels.unwrap_or_else(|| subscription_card(&connection.vhost, &connection.subscriptions)))
    };
    Ok(Page::new(Section::Connections, connection.label(), view::live("connection", body)))
}

async fn channel_card(visit: &Visit, connection: &str) -> Answer<Markup> {
    let mut channels: Vec<Channel> =
        visit.get(Address::api(&["connections", connection, "channels"]).with("sort", "number")).await?;
    let count = channels.len();
    channels.truncate(MAX_CHANNELS);
    for channel in channels.iter_mut().filter(|channel| channel.consumer_count > 0) {
        // It may have closed meanwhile.
        if let Ok(detailed) = visit.get(Address::api(&["channels", &channel.name])).await {
            *channel = detailed;
        }
    }
    let columns = [
        Column::text("Channel"),
        Column::text("Mode"),
        Column::text("Consumes from"),
        Column::number("Prefetch"),
        Column::number("Unacknowledged"),
    ];
    let rows = html! { @for channel in &channels { tr data-key=(channel.number) { (channel_row(channel)) } } };
    let body = html! {
        @if channels.is_empty() {
            (view::empty("No channels", html! { "The client has to open one before it can publish or consume." }))
        } @else {
            (view::table(&columns, rows))
            @if count > MAX_CHANNELS { p.muted { "And " (count - MAX_CHANNELS) " more." } }
        }
    };
    Ok(view::card("Channels", body))
}

fn channel_row(channel: &Channel) -> Markup {
    html! {
        td { (channel.number) }
        td { @if channel.confirm { "confirms" } @else if channel.transactional { "transactions" } @else { "plain" } }
        td {
            @for Consumer { queue } in &channel.consumer_details {
                div { (view::link(&Address::queue(&queue.vhost, &queue.name), &queue.name)) }
            }
            @if channel.consumer_details.is_empty() { span.muted { "–" } }
        }
        td.number { @if channel.prefetch_count == 0 { "no limit" } @else { (units::count(channel.prefetch_count)) } }
        td.number { (units::count(channel.messages_unacknowledged)) }
    }
}

pub async fn close(visit: Visit) -> Answer<Redirect> {
    let name = visit.parameter("name")?;
    let request = visit::request(Method::DELETE, &Address::api(&["connections", name]));
    let closed = visit.call(request.header("x-reason", "Closed from the console"), Body::empty()).await;
    closed.map_err(|failure| failure.if_not_found("This connection has closed already."))?;
    Ok(visit.redirect(&Address::page("/connections"), Tone::Good, format!("Closed the connection {name}.")))
}
