//! Counts what happened, so that the scenario cannot stop testing something unnoticed.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

const EXPECTED: &[&str] = &[
    // Publishers.
    "MQTT publish",
    "AMQP publish",
    "accepted",
    "refused",
    "resent at QoS 2",
    "publisher blocked",
    // Consumers.
    "delivery at QoS 0",
    "delivery at QoS 1",
    "delivery at QoS 2",
    "delivery to a clean session",
    "delivery to a kept session",
    "delivery to a group",
    "delivery to a queue",
    "delivery of a dead letter",
    "delivery after a restart",
    "redelivery",
    "retained replay",
    "requeue",
    "takeover",
    "clean start",
    // Topology.
    "subscribe",
    "unsubscribe",
    "leave a group",
    "bind",
    "unbind",
    "purge",
    "purge with no consumer",
    "delete",
    "consumer cancelled",
    // Limits. The last are the router's own reasons for a drop.
    "paged backlog",
    "unread backlog at its memory bound",
    "expired",
    "offline",
    "purged",
    "queue_full",
    "queue_gone",
    "no_room",
    "rejected",
    "unrouted",
    // Faults.
    "cut connection",
    "delayed lane",
    "delayed shard",
    "delayed control",
    "delayed disk",
    "clean stop",
    "power cut",
    "power cut within a disk operation",
    "power cut during recovery",
    "restart with other shards",
    "disk filled by another program",
    "disk near",
    "disk full",
    "disk exhausted",
    // What the model could hold the router to.
    "owed and delivered",
    "owed and counted as dropped",
];

#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn note_many(&mut self, event: &'static str, count: u64) {
        *self.0.entry(event).or_default() += count;
    }

    pub fn note_if(&mut self, has_happened: bool, event: &'static str) {
        if has_happened {
            self.note_many(event, 1);
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(event, &count)| self.note_many(event, count));
    }

    pub fn missing(&self) -> Vec<&str> {
        EXPECTED.iter().copied().filter(|event| self.0.get(event).is_none_or(|&count| count == 0)).collect()
    }
}

impl Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .filter(|(_, count)| **count > 0)
            .try_for_each(|(event, count)| writeln!(out, "{count:>10} {event}"))
    }
}
