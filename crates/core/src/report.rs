//! Plain copies of a shard's state, cheap enough to take for every queue and connection between two inputs.

use std::sync::Arc;

use corelane_wire::mqtt::{QoS, Version};

use crate::closings::Party;
use crate::definition::QueueSpec;
use crate::ids::{ConnectionId, Millis, Name, QueueId, VhostId};
use crate::note::{ConsumerId, ConsumerTerms};
use crate::ports::Peer;
use crate::stats::DropReason;

pub use corelane_store::Space;

pub use crate::closings::Closing;
pub use crate::disk_report::{DiskReport, SyncTimes};
pub use crate::drops::DropExample;
pub use crate::tap::{Tap, Tapped};
pub use crate::topology::{Trace, Waypoint};

/// What has passed through a queue since the router started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub published: u64,
    pub delivered: u64,
    pub redelivered: u64,
    pub acknowledged: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.published += other.published;
        self.delivered += other.delivered;
        self.redelivered += other.redelivered;
        self.acknowledged += other.acknowledged;
    }
}

/// What a queue holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub ready: u64,
    /// Of the bodies.
    pub ready_bytes: u64,
    pub unacknowledged: u64,
    pub memory_bytes: u64,
}

impl std::ops::AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.ready += other.ready;
        self.ready_bytes += other.ready_bytes;
        self.unacknowledged += other.unacknowledged;
        self.memory_bytes += other.memory_bytes;
    }
}

#[derive(Clone, Debug)]
pub struct QueueReport {
    pub id: QueueId,
    pub vhost: VhostId,
    /// For a session, its client id.
    pub name: Name,
    pub spec: Arc<QueueSpec>,
    pub load: Load,
    pub traffic: Traffic,
    pub consumers: u32,
    /// Publishers are held because its backlog is filling the disk.
    pub holds_publishers: bool,
    /// Set if this is one of the two queues that RabbitMQ would have for an MQTT session.
    pub session: Option<SessionFace>,
}

#[derive(Clone, Copy, Debug)]
pub struct SessionFace {
    pub qos: u8,
    /// `None` if the session never expires.
    pub expiry_s: Option<u32>,
}

/// What a queue would do with a message now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forecast {
    /// A consumer is ready for it.
    Delivered,
    Queued,
    /// It is queued, and the oldest message makes room.
    Displaces,
    /// It is queued, and its publisher is held until the disk has room.
    Holds,
    /// The publisher is told.
    Refused(DropReason),
    Dropped(DropReason),
}

#[derive(Clone, Debug)]
pub struct SubscriptionReport {
    pub filter: Name,
    pub qos: QoS,
}

#[derive(Clone, Debug)]
pub struct SessionReport {
    pub queue: QueueId,
    pub vhost: VhostId,
    pub client_id: Name,
    pub user: Arc<str>,
    pub presence: Attendance,
    /// `None` if it never expires.
    pub expiry_s: Option<u32>,
    /// By QoS, whether RabbitMQ would have a queue for it.
    pub has_queue: [bool; 2],
    pub subscriptions: usize,
    pub load: Load,
    pub in_flight: usize,
}

#[derive(Clone, Debug)]
pub enum Attendance {
    Online(Peer),
    Offline { since: Millis },
}

/// A connection's life so far.
#[derive(Clone, Copy, Debug)]
pub struct History {
    pub opened_at: Millis,
    pub received_messages: u64,
    pub sent_messages: u64,
}

#[derive(Clone, Debug)]
pub struct ConnectionReport {
    pub id: ConnectionId,
    pub peer: Peer,
    pub history: History,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// The silence that ends it, or 0 for none.
    pub silence_ms: Millis,
    pub pace: Pace,
    pub client: ClientReport,
}

/// Whether a connection's publishes are being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Running,
    /// Held until the disk or another shard has caught up.
    Slowed,
    /// Held because the disk is near its limit.
    Blocked,
}

/// What the protocol knows about a connection that has logged in.
#[derive(Clone, Debug)]
pub struct ClientReport {
    pub user: Arc<str>,
    pub vhost: VhostId,
    /// Or AMQP consumers.
    pub subscriptions: usize,
    /// The deliveries that it has not acknowledged.
    pub in_flight: usize,
    pub dialect: Dialect,
}

impl ClientReport {
    pub fn client_id(&self) -> Option<&[u8]> {
        if let Dialect::Mqtt { client_id, .. } = &self.dialect { Some(client_id) } else { None }
    }

    pub fn party(&self) -> Party<'_> {
        Party { vhost: Some(self.vhost), user: self.user.as_bytes(), client_id: self.client_id().unwrap_or_default() }
    }
}

#[derive(Clone, Debug)]
pub enum Dialect {
    Mqtt {
        version: Version,
        client_id: Name,
        /// Of its session.
        queue: QueueId,
    },
    Amqp {
        /// The field table that the client introduced itself with.
        properties: Name,
        channels: usize,
        channel_max: u16,
        frame_max: u32,
        heartbeat_s: u16,
    },
}

#[derive(Clone, Debug)]
pub struct ChannelReport {
    pub number: u16,
    pub confirms: bool,
    pub is_transactional: bool,
    pub prefetch: u16,
    pub consumers: usize,
    pub unacknowledged: usize,
    pub unconfirmed: u64,
}

#[derive(Clone, Debug)]
pub struct ConsumerReport {
    pub channel: u16,
    pub tag: Box<[u8]>,
    pub queue: QueueId,
    pub terms: ConsumerTerms,
    pub acknowledges: bool,
    pub timeout_ms: u32,
    pub id: ConsumerId,
}
