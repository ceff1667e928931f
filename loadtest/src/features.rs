//! Broker features that a workload may use beyond plain publishing and subscribing.

use clap::{Args, value_parser};
use serde::Serialize;

use crate::stamp::Stamp;
use crate::workload::{Kind, MqttVersion, Protocol, Workload};

#[derive(Clone, Copy, Debug, Default, PartialEq, Args, Serialize)]
#[command(next_help_heading = "Features (each flag also adds to a named workload)")]
pub struct Features {
    /// Topics have this many levels, and so do their filters [default: 6]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(2..=32))]
    pub levels: Option<u8>,
    /// Messages carry a content type, correlation data and three user properties (MQTT 5) or headers (AMQP)
    #[arg(long)]
    pub properties: bool,
    /// MQTT publishes are retained, and cleared afterwards
    #[arg(long)]
    pub retain: bool,
    /// Each group of --fanout MQTT subscribers splits its messages through $share
    #[arg(long)]
    pub shared: bool,
    /// MQTT payloads are JSON objects, for a route that reads them
    #[arg(long)]
    pub json_payload: bool,
    /// Publishers put `in/` before each topic, for a route of the broker to take off
    #[arg(long)]
    pub routed: bool,
    /// AMQP queues have this many priorities, which messages take in turn
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(2..))]
    pub priorities: Option<u8>,
    /// AMQP messages expire after this many milliseconds, into a dead-letter queue that is consumed
    #[arg(long, value_name = "MS", value_parser = value_parser!(i32).range(0..))]
    pub ttl_ms: Option<i32>,
    /// AMQP messages are routed by their headers
    #[arg(long)]
    pub headers: bool,
    /// AMQP messages are requests, and what is measured is their replies
    #[arg(long)]
    pub rpc: bool,
    /// Declare, bind and then delete this many AMQP queues while the traffic flows
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub churn: Option<u32>,
}

impl Features {
    pub fn added_to(self, base: Self) -> Self {
        Self {
            levels: self.levels.or(base.levels),
            properties: self.properties || base.properties,
            retain: self.retain || base.retain,
            shared: self.shared || base.shared,
            json_payload: self.json_payload || base.json_payload,
            routed: self.routed || base.routed,
            priorities: self.priorities.or(base.priorities),
            ttl_ms: self.ttl_ms.or(base.ttl_ms),
            headers: self.headers || base.headers,
            rpc: self.rpc || base.rpc,
            churn: self.churn.or(base.churn),
        }
    }

    /// The flags in use, each with the protocol that it needs on both sides, if any.
    pub fn flags(self) -> impl Iterator<Item = (String, Option<Protocol>)> {
        use Protocol::{Amqp, Mqtt};
        [
            self.levels.map(|levels| (format!("--levels {levels}"), None)),
            self.properties.then(|| ("--properties".into(), None)),
            self.retain.then(|| ("--retain".into(), Some(Mqtt))),
            self.shared.then(|| ("--shared".into(), Some(Mqtt))),
            self.json_payload.then(|| ("--json-payload".into(), Some(Mqtt))),
            self.routed.then(|| ("--routed".into(), Some(Mqtt))),
            self.priorities.map(|levels| (format!("--priorities {levels}"), Some(Amqp))),
            self.ttl_ms.map(|ttl_ms| (format!("--ttl-ms {ttl_ms}"), Some(Amqp))),
            self.headers.then(|| ("--headers".into(), Some(Amqp))),
            self.rpc.then(|| ("--rpc".into(), Some(Amqp))),
            self.churn.map(|queues| (format!("--churn {queues}"), Some(Amqp))),
        ]
        .into_iter()
        .flatten()
    }

    /// Why they do not fit the rest of the workload, if they do not.
    pub fn flaw(self, workload: &Workload) -> Option<String> {
        for (flag, protocol) in self.flags() {
            if let Some(protocol) = protocol.filter(|&needed| workload.from != needed || workload.to != needed) {
                return Some(format!("{flag} needs {protocol} on both sides (see --from and --to)"));
            } else if workload.kind() != Kind::Traffic {
                return Some(format!("{flag} does not go with --idle, --backlog or --repeat"));
            }
        }
        if self.properties && workload.uses(Protocol::Mqtt) && workload.mqtt_version != MqttVersion::V5 {
            Some("--properties needs --mqtt-version 5".into())
        } else if self.json_payload && workload.payload_bytes < Stamp::JSON_BYTES {
            Some(format!("--json-payload needs a --size of {} or more", Stamp::JSON_BYTES))
        } else if self.headers && self.levels.is_some() {
            Some("--headers routes without a topic, so it does not go with --levels".into())
        } else if self.rpc && workload.fanout > 1 {
            Some("--rpc has one reply for each request, so --fanout must be 1".into())
        } else {
            None
        }
    }
}
