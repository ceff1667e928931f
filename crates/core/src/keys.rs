//! Where things are in the store: the keys of its map, and the ids of its logs.

use corelane_store::LogId;
use serde::{Deserialize, Serialize};

use crate::definition::Binding;

/// A key of the store's map. The order of the variants and their fields is part of the data format, and
/// recovery restores entries in this order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Key<'a> {
    /// The data directory has been given its first user. Holds whether damage has put the users in doubt.
    Founded,
    /// Holds a `User`.
    User {
        name: &'a str,
    },
    /// Holds a `VhostSpec`.
    Vhost {
        name: &'a str,
    },
    /// Holds a `Policy`.
    Policy {
        vhost: &'a str,
        name: &'a str,
    },
    /// Holds an `ExchangeSpec`.
    Exchange {
        vhost: &'a str,
        name: &'a [u8],
    },
    /// Holds the store id and the `QueueSpec`.
    Queue {
        vhost: &'a str,
        name: &'a [u8],
    },
    Binding {
        vhost: &'a str,
        binding: Binding,
    },
    /// Holds an encoded message.
    Retained {
        vhost: &'a str,
        topic: &'a [u8],
    },
    /// Something about the queue or the session with this store id.
    Owned {
        store_id: u64,
        part: Part<'a>,
    },
    /// Holds bytes that the links keep.
    Memo {
        name: &'a str,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Part<'a> {
    /// An MQTT session's name, lifetime and will.
    Session,
    /// For each priority, the first message that was never delivered. Empty while deliveries go on.
    Delivered,
    Subscription {
        filter: &'a [u8],
    },
    /// A delivery to the session's client that is not complete.
    Flight {
        packet_id: u16,
    },
    /// The store ids of the queues on one shard that have a QoS 2 message from the session's client.
    Landed {
        packet_id: u16,
        /// Only tells apart the records of different shards and retries.
        slot: u16,
    },
    /// An unfinished replay of retained messages: its QoS, its subscription id and the last topic that it has passed.
    Replay {
        filter: &'a [u8],
    },
}

impl<'a> Key<'a> {
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        decode(bytes)
    }

    /// What the keys of everything about one queue or session start with.
    pub fn prefix_of_owner(store_id: u64) -> Vec<u8> {
        Self::Owned { store_id, part: Part::Session }.without_last_byte()
    }

    /// What the keys of every shard's record of one QoS 2 message start with.
    pub fn prefix_of_landed(store_id: u64, packet_id: u16) -> Vec<u8> {
        Self::Owned { store_id, part: Part::Landed { packet_id, slot: 0 } }.without_last_byte()
    }

    /// What the keys of a virtual host and of its definitions and retained messages start with.
    pub fn prefixes_of_vhost(vhost: &str) -> Vec<Vec<u8>> {
        let own = encode(&Key::Vhost { name: vhost }, Vec::new());
        let last_kind = encode(&Key::Retained { vhost, topic: &[] }, Vec::new())[0];
        (own[0]..=last_kind).map(|kind| [&[kind], &own[1..]].concat()).collect()
    }

    fn without_last_byte(&self) -> Vec<u8> {
        let mut bytes = encode(self, Vec::new());
        bytes.pop();
        bytes
    }
}

/// Appends a key or a value in the store's encoding.
pub fn encode(value: &impl Serialize, buffer: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("stored types have a known length")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// Each priority of a queue is a log of its own.
#[inline]
pub fn log_id(store_id: u64, level: u8) -> LogId {
    LogId(store_id << 8 | u64::from(level))
}

/// The store id and the priority of a log.
pub fn log_owner(log: LogId) -> (u64, u8) {
    (log.0 >> 8, log.0 as u8)
}
