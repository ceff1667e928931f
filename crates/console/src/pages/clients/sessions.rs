//! MQTT sessions, which may outlast their connections.

use axum::response::Redirect;
use corelane_admin::Tag;
use maud::{Markup, html};
use serde::Deserialize;

use super::connection::Connection;
use super::{Subscription, closed, first_subscription, list_page, subscription_card};
use crate::address::Address;
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::view::{self, Column, Listing, Tone, units};
use crate::visit::Visit;

const COLUMNS: [Column; 6] = [
    Column::text("Client id").sorted_by("name"),
    Column::text("State").sorted_by("state"),
    Column::text("User").sorted_by("user"),
    Column::text("Subscriptions").sorted_by("subscription_count"),
    Column::number("Backlog").sorted_by("backlog"),
    Column::number("In flight").sorted_by("in_flight"),
];

#[derive(Deserialize)]
pub struct Session {
    client_id: String,
    vhost: String,
    user: Option<String>,
    state: String,
    offline_since: Option<u64>,
    expiry_s: Option<u64>,
    connection: Option<String>,
    queues: Vec<String>,
    subscription_count: u64,
    subscriptions: Vec<Subscription>,
    backlog: u64,
    backlog_bytes: u64,
    in_flight: u64,
}

impl Session {
    pub async fn fetch(visit: &Visit, vhost: &str, client_id: &str) -> Answer<Self> {
        visit.get(Address::api(&["corelane", "sessions", vhost, client_id])).await
    }

    fn link(&self) -> Markup {
        view::link(&Address::session(&self.vhost, &self.client_id), &self.client_id)
    }

    fn badge(&self) -> Markup {
        html! {
            (view::badge(if self.state == "online" { Tone::Good } else { Tone::Plain }, &self.state))
            @if let Some(since) = self.offline_since { " " small.nowrap { "left " (units::ago(since)) } }
        }
    }

    pub fn backlog_stat(&self) -> Markup {
        view::stat(
            "Backlog",
            &units::count(self.backlog),
            &format!("{} waiting for it", units::bytes(self.backlog_bytes)),
        )
    }

    /// Beside its connection's facts, it leaves out what those say.
    pub fn facts(&self, is_beside_connection: bool) -> Markup {
        let kept = match self.expiry_s {
            None => "Until it is ended".into(),
            Some(0) => "Only while it is connected".into(),
            Some(seconds) => format!("For {} after it leaves", units::duration(seconds)),
        };
        let own = |fact: Markup| {
            if is_beside_connection {
                html! {}
            } else {
                fact
            }
        };
        view::facts(&[
            (
                "Client id",
                if is_beside_connection {
                    self.link()
                } else {
                    html! {}
                },
            ),
            ("User", own(html! { @if let Some(user) = &self.user { (view::name(user)) } })),
            ("Virtual host", own(view::name(&self.vhost))),
            (
                "Connection",
                own(html! { @if let Some(name) = &self.connection { (view::link(&Address::connection(name), name)) } }),
            ),
            ("Kept", html! { (kept) }),
            (
                "Queues",
                html! { @for name in &self.queues { div { (view::link(&Address::queue(&self.vhost, name), name)) } } },
            ),
        ])
    }

    fn row(&self, shows_vhost: bool) -> Markup {
        html! {
            td { (self.link()) }
            td { (self.badge()) }
            td {
                (view::name(self.user.as_deref().unwrap_or("–")))
                @if shows_vhost { small.below { (view::name(&self.vhost)) } }
            }
            td { (first_subscription(&self.subscriptions, self.subscription_count)) }
            td.number { (units::count(self.backlog)) }
            td.number { (units::count(self.in_flight)) }
        }
    }

    fn end_button(&self) -> Markup {
        let question = html! {
            "This disconnects " b { (view::name(&self.client_id)) } ", and deletes its subscriptions and the "
            (units::counted(self.backlog, "message")) " in its backlog."
        };
        let action = Address::page("/session/end").with("vhost", &self.vhost).with("client_id", &self.client_id);
        view::confirm("End session", question, &action)
    }
}

pub async fn list(visit: Visit) -> Answer {
    let listing = Listing::new(&visit, "name");
    let path: Vec<_> = ["corelane", "sessions"].into_iter().chain(visit.here.get("vhost")).collect();
    let sessions = listing.fetch::<Session>(Address::api(&path).with_any("state", visit.here.get("state"))).await?;
    let vhosts = visit.vhosts().await?;
    let states = [("", "All"), ("online", "Online"), ("offline", "Offline")];
    let filters = html! {
        label { "State" (view::select("state", visit.here.get("state").unwrap_or_default(), states)) }
        (listing.vhost_filter(&vhosts))
    };
    let nothing = view::empty(
        "No sessions",
        html! { "Connect an MQTT client. Without a clean session, its messages wait here while it is away." },
    );
    let table = listing.table(&COLUMNS, &sessions, |session| session.row(vhosts.len() > 1), nothing);
    Ok(list_page(&visit, "MQTT sessions", listing.search_box("Search by client id", filters), table))
}

pub async fn show(visit: Visit) -> Answer {
    let session = Session::fetch(&visit, visit.parameter("vhost")?, visit.parameter("client_id")?).await?;
    let connection: Option<Connection> = match &session.connection {
        // It may have closed meanwhile.
        Some(name) => visit.get(Address::api(&["connections", name])).await.ok(),
        None => None,
    };
    let actions = html! {
        @if let Some(connection) = &connection { (connection.close_button(&visit)) }
        @if visit.has(Tag::Administrator) { (session.end_button()) }
    };
    let closed = closed::of_client(&visit, &session.vhost, &session.client_id).await?;
    let body = html! {
        (view::header(&session.client_id, html! { a href="/sessions" { "MQTT session" } " · " (session.badge()) }, actions))
        div.stats {
            @if let Some(connection) = &connection { (connection.traffic()) }
            (view::stat("In flight", &units::count(session.in_flight), "sent, and not yet acknowledged"))
            (session.backlog_stat())
        }
        div.columns {
            (view::card("Session", session.facts(false)))
            (subscription_card(&session.vhost, &session.subscriptions))
        }
        (closed)
    };
    Ok(Page::new(Section::Connections, &session.client_id, view::live("session", body)))
}

pub async fn end(visit: Visit) -> Answer<Redirect> {
    let (vhost, client_id) = (visit.parameter("vhost")?, visit.parameter("client_id")?);
    visit.delete(Address::api(&["corelane", "sessions", vhost, client_id])).await?;
    Ok(visit.redirect(&Address::page("/sessions"), Tone::Good, format!("Ended the session of {client_id}.")))
}
