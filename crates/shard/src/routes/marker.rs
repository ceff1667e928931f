//! This router's marks in a trail.

use std::hash::BuildHasher;

use corelane_core::trail::Mark;
use corelane_core::translate::Translator;
use corelane_core::{Message, Protocol};
use corelane_rules::Side;
use foldhash::quality::FixedState;

/// Its key is new at every start. One from the data directory would make two routers that were copied from one
/// image take each other's messages for their own. A restart only lets a message go round once more.
#[derive(Clone)]
pub struct Marker(pub(super) FixedState);

impl Marker {
    pub fn new(key: u64) -> Self {
        Self(FixedState::with_seed(key))
    }

    pub(super) fn seed_of(&self, side: &Side) -> u64 {
        match side {
            Side::Local { vhost } => self.seed_of_vhost(vhost),
            Side::Link(name) => self.0.hash_one((false, name)),
        }
    }

    pub(super) fn seed_of_vhost(&self, name: &str) -> u64 {
        self.0.hash_one((true, name))
    }

    /// The same mark as that of a message which is addressed to this local topic.
    pub(super) fn place_of_topic(&self, vhost: &str, topic: &[u8]) -> Mark {
        place_of_name(topic, self.seed_of_vhost(vhost))
    }
}

/// The mark of the place that a message is addressed to, on the side with this seed.
#[inline]
pub(super) fn place_of(message: &Message<'_>, seed: u64, mqtt_exchange: &str, translator: &mut Translator) -> Mark {
    if message.meta.origin == Protocol::Mqtt || message.exchange == mqtt_exchange.as_bytes() {
        place_of_name(translator.topic(message), seed)
    } else {
        Mark::of_place(FixedState::with_seed(seed).hash_one((message.exchange, message.name)))
    }
}

#[inline]
pub(super) fn place_of_name(topic: &[u8], seed: u64) -> Mark {
    Mark::of_place(FixedState::with_seed(seed).hash_one(topic))
}

/// The same mark as that of a message which is addressed to the queue through the default exchange.
pub(super) fn place_of_queue(name: &str, seed: u64) -> Mark {
    Mark::of_place(FixedState::with_seed(seed).hash_one((&b""[..], name.as_bytes())))
}
