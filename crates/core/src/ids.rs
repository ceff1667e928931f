//! The names by which shards refer to things.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch, on a clock that never goes back while the router runs.
pub type Millis = u64;

/// The name of a queue, an exchange or a client, or a key or a filter.
pub type Name = Arc<[u8]>;

/// A connection's place in its shard's tables. It is used again once the connection has gone.
pub type Token = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Mqtt,
    Amqp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u16);

impl ShardId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VhostId(pub(crate) u32);

/// Names one version of a route, or one watcher, while the router runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId(pub u32);

/// Names one connection in the whole router, also after it has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId {
    pub shard: ShardId,
    pub token: Token,
    pub(crate) serial: u32,
}

slotmap::new_key_type! {
    /// A queue on its own shard.
    pub struct QueueKey;
    /// A consumer on the shard of its connection.
    pub struct ConsumerKey;
}

/// Names one queue in the whole router. A later queue of the same name has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId {
    pub shard: ShardId,
    pub(crate) key: QueueKey,
}

/// A message's place in its queue: a priority level, and a sequence number within that level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeliveryId(u64);

impl DeliveryId {
    #[inline]
    pub(crate) fn new(level: u8, seq: u64) -> Self {
        Self(seq << 8 | u64::from(level))
    }

    #[inline]
    pub(crate) fn level(self) -> u8 {
        self.0 as u8
    }

    #[inline]
    pub(crate) fn seq(self) -> u64 {
        self.0 >> 8
    }
}
