//! What shards and the control thread say to each other, apart from messages.

use std::sync::Arc;

use crate::definition::{Binding, ExchangeSpec, QueueSpec};
use crate::frontend::OutletId;
use crate::ids::{ConnectionId, ConsumerKey, DeliveryId, Name, QueueId, QueueKey, ShardId, VhostId};
use crate::message::Stored;
use crate::retained::ReplayFilter;
use crate::tickets::Ticket;
use crate::topology::{Target, Terms};

/// A question for a queue.
#[derive(Clone, Copy, Debug)]
pub enum Query {
    /// Answered with [`Answer::Counts`]. It counts as a use of the queue.
    Inspect,
    /// Answered with [`Answer::Removed`].
    Purge,
    /// Answered with [`Answer::Removed`] once the name is free, or with [`Answer::Refused`].
    Delete { if_unused: bool, if_empty: bool },
    /// Answered with [`Answer::Fetched`].
    Get,
}

/// What a waiting connection is told.
#[derive(Debug)]
pub enum Answer {
    Done,
    /// What the question assumed is no longer so. The topology shows that by now: look again, and start over.
    Stale,
    Counts {
        messages: u64,
        consumers: u32,
    },
    /// The number of ready messages that went.
    Removed(u64),
    Refused(Refusal),
    Fetched(Option<Box<Fetched>>),
    Session(Option<SessionView>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotEmpty,
    InUse,
    /// An exclusive consumer and another one cannot share a queue.
    ExclusiveUse,
}

/// A message taken from a queue without a consumer. It is unacknowledged until it is settled.
#[derive(Debug)]
pub struct Fetched {
    pub queue: QueueId,
    pub id: DeliveryId,
    pub earlier_deliveries: u32,
    pub remaining: u64,
    pub stored: Stored,
}

/// An MQTT session, as the queue `mqtt-subscription-<client id>qos<0|1>`.
#[derive(Clone, Copy, Debug)]
pub struct SessionView {
    pub queue: QueueId,
    /// A session has one backlog. Where it has both views, the one for QoS 0 is always empty.
    pub shows_backlog: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    Requeue,
    /// Dead-letter it, or drop it.
    Reject,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumerTerms {
    /// The most unacknowledged deliveries, or 0 for no limit.
    pub prefetch: u32,
    pub priority: i32,
    pub exclusive: bool,
}

/// A consumer, as its queue knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConsumerId {
    pub shard: ShardId,
    pub key: ConsumerKey,
}

/// Something for a queue's own shard to do.
#[derive(Debug)]
pub enum QueueOp {
    Ask(Option<ConnectionId>, Query),
    Consume {
        asker: Option<ConnectionId>,
        consumer: ConsumerId,
        outlet: OutletId,
        terms: ConsumerTerms,
    },
    Cancel(ConsumerId),
    SetPrefetch(ConsumerId, u32),
    /// The consumer's connection has taken this many more deliveries, and can take more.
    Taken(ConsumerId, u32),
    Settle(DeliveryId, Settlement),
    /// The settlements so far must be on the disk before this batch is answered.
    Sync,
    /// A session becomes a member of a group.
    Join {
        kept: bool,
    },
    Leave {
        kept: bool,
    },
    Replay(ReplayFilter, Terms),
    /// The queue lost the race for its name.
    Discard,
}

#[derive(Debug)]
pub enum Note {
    Queue(QueueKey, QueueOp),
    Answer(ConnectionId, Answer),
    /// The consumer's queue has gone, or has refused it.
    Cancelled(ConsumerKey),
    /// With the store ids of the queues that refused it, if it must land once.
    Refused(Ticket, Box<[u64]>),
    /// The connection feeds a backlog for which the disk has little room.
    Block(ConnectionId),
    Unblock(ConnectionId),
    SaveRetained(VhostId, Name),
    /// Whether the connection's password is right.
    PasswordChecked(ConnectionId, bool),
    /// An operator has changed users or, if true, something that queues must be reviewed for.
    Amended(bool),
    /// The virtual host has been deleted.
    ForgetRetained(VhostId),
    FindSession {
        asker: ConnectionId,
        vhost: VhostId,
        client_id: Name,
        qos: u8,
    },
}

impl Note {
    /// Tells a new queue's shard that another queue has taken the name.
    pub fn discard(queue: QueueId) -> Self {
        Self::Queue(queue.key, QueueOp::Discard)
    }
}

/// A change to the topology. The asker checks it against the topology that it sees. If the control thread finds
/// that a name has been taken or freed since, the answer is [`Answer::Stale`].
#[derive(Debug)]
pub enum Change {
    DeclareExchange {
        name: Name,
        spec: ExchangeSpec,
    },
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    DeclareQueue {
        name: Name,
        id: QueueId,
        store_id: u64,
        spec: Arc<QueueSpec>,
    },
    /// The queue's shard has deleted it.
    ForgetQueue {
        name: Name,
        id: QueueId,
    },
    Bind(Binding),
    Unbind(Binding),
    Subscribe {
        filter: Name,
        target: Target,
        replaces: Option<Target>,
    },
    Unsubscribe {
        filter: Name,
        target: Target,
    },
}

/// Work for the control thread, which takes each shard's requests in order.
#[derive(Debug)]
pub enum Request {
    /// The asker gets [`Answer::Done`] once every shard sees the change, and the disk has it.
    Change { vhost: VhostId, change: Change, asker: Option<ConnectionId> },
    /// Passes an answer on once the changes before it can be seen.
    Answer(ConnectionId, Answer),
}
