//! Queues: their list, one queue's page, and looking at its messages.

mod detail;
mod list;
mod messages;

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use serde::Deserialize;

use super::arguments::Arguments;
use super::publish;
use crate::address::Address;
use crate::view::{self, Tone};

pub fn routes() -> Router {
    Router::new()
        .route("/queues", list::handlers())
        .route("/queue", get(detail::show).post(detail::submit).layer(publish::BODY_LIMIT))
        .route("/queue/purge", post(detail::purge))
        .route("/queue/delete", post(detail::delete))
}

#[derive(Deserialize)]
struct Queue {
    name: String,
    vhost: String,
    #[serde(rename = "type")]
    kind: String,
    durable: bool,
    auto_delete: bool,
    exclusive: bool,
    arguments: Arguments,
    policy: Option<String>,
    effective_policy_definition: Arguments,
    consumers: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    message_bytes: u64,
    message_stats: Traffic,
    #[serde(default)]
    consumer_details: Vec<detail::Consumer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Traffic {
    publish: u64,
    publish_details: Rate,
    deliver_get: u64,
    deliver_get_details: Rate,
}

#[derive(Default, Deserialize)]
struct Rate {
    rate: f64,
}

/// Whose a queue is, which its name tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    Application,
    /// With the client id.
    Session(&'a str),
    Route(&'a str),
}

impl<'a> Owner<'a> {
    pub fn of(queue: &'a str) -> Self {
        let session = queue.strip_prefix("mqtt-subscription-");
        let session = session.and_then(|rest| rest.strip_suffix("qos0").or(rest.strip_suffix("qos1")));
        let route = queue.strip_prefix("amq.route.").and_then(|rest| rest.rsplit_once('.'));
        session.map(Self::Session).or(route.map(|(name, _)| Self::Route(name))).unwrap_or(Self::Application)
    }
}

impl Queue {
    /// What kind of queue it is, with a link to its owner.
    fn badges(&self) -> Markup {
        let owner = Owner::of(&self.name);
        let traits = [
            (self.kind == "quorum", "quorum"),
            (self.durable, "durable"),
            (!self.durable, "transient"),
            (self.exclusive, "exclusive"),
            (self.auto_delete, "auto-delete"),
        ];
        html! {
            @match owner {
                Owner::Session(id) => a.badge.accent href=(Address::session(&self.vhost, id)) { "MQTT session" },
                Owner::Route(name) => a.badge.accent href=(Address::route(name)) { "Route" },
                Owner::Application => {
                    @for (_, label) in traits.iter().filter(|(has, _)| *has) { (view::badge(Tone::Plain, label)) " " }
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Owner;

    #[test]
    fn a_name_tells_the_owner() {
        assert_eq!(Owner::of("mqtt-subscription-aqos0qos1"), Owner::Session("aqos0"));
        assert_eq!(Owner::of("amq.route.to.cloud.outbox"), Owner::Route("to.cloud"));
        assert_eq!(Owner::of("mqtt-subscription-a"), Owner::Application);
    }
}
