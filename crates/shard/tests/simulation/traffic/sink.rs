//! A place that messages are owed to: a session, a group or a queue.

use std::collections::{BTreeMap, BTreeSet};

use super::TOPICS;
use super::ledger::MessageId;
use super::routes::{History, Moment};

pub type SinkId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Session {
        is_kept: bool,
        max_qos: u8,
    },
    Group,
    Queue(Rules),
    /// What arrives here is no longer owed to that queue.
    DeadLetters {
        of: SinkId,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub storage: Storage,
    /// It has one consumer at a time.
    pub is_ordered: bool,
    pub has_priorities: bool,
    pub limit: Option<Limit>,
    pub has_dead_letters: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    Transient,
    #[default]
    Durable,
    Quorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    DropHead,
    RejectPublish,
    RejectAndDeadLetter,
    Ttl,
}

impl Rules {
    pub fn refuses(self) -> bool {
        matches!(self.limit, Some(Limit::RejectPublish | Limit::RejectAndDeadLetter))
    }

    /// Whether messages die in it that no consumer has rejected. Dead letters give a quorum queue a delivery limit.
    pub fn sheds(self) -> bool {
        self.limit.is_some_and(|limit| limit != Limit::RejectPublish)
            || (self.storage == Storage::Quorum && self.has_dead_letters)
    }
}

/// The ways in which a message has arrived.
#[derive(Clone, Copy)]
pub struct Seen {
    pub at_qos2: bool,
    pub unmarked: bool,
}

/// The latest message of each stream, and of each priority or topic.
pub type Newest = BTreeMap<(usize, usize), MessageId>;

pub struct Sink {
    pub name: String,
    pub kind: Kind,
    pub history: History,
    /// A session that its client has given up.
    pub has_ended: bool,
    /// When the latest consumer came, if one has since the router started.
    pub attended_at: Option<Moment>,
    pub seen: BTreeMap<MessageId, Seen>,
    /// What a consumer has acknowledged, so that the router may forget it.
    pub consumed: BTreeSet<MessageId>,
    pub rejected: BTreeSet<MessageId>,
    pub newest: Newest,
    /// For each topic, whether a retained value has come, live or replayed.
    pub has_value: [bool; TOPICS],
}

impl Sink {
    pub fn new(name: &str, kind: Kind) -> Self {
        let (history, has_ended, attended_at, seen, consumed, rejected, newest, has_value) = Default::default();
        Self { name: name.into(), kind, history, has_ended, attended_at, seen, consumed, rejected, newest, has_value }
    }

    pub fn rules(&self) -> Rules {
        if let Kind::Queue(rules) = self.kind { rules } else { Rules::default() }
    }
}
