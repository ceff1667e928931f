//! What users declare: queues, exchanges and bindings. These types are part of the data format.

use serde::{Deserialize, Serialize};

use crate::ids::{ConnectionId, Millis, Name};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VhostSpec {
    pub description: String,
    pub tags: Vec<String>,
    /// The type of a durable, shared queue that is declared with none.
    pub default_queue_kind: Option<QueueKind>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    #[default]
    Classic,
    /// Stores transient messages too.
    Quorum,
    /// The backlog of an MQTT session.
    Session,
    /// An MQTT shared subscription. It lasts while it has members.
    Group,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub kind: QueueKind,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    #[serde(skip)]
    pub owner: Option<ConnectionId>,
    /// The field table as it was declared.
    pub arguments: Name,
    /// What the arguments mean.
    pub rules: QueueRules,
}

impl QueueSpec {
    /// An exclusive queue ends with its connection, whatever else it was declared as.
    pub fn survives_restart(&self) -> bool {
        self.durable && self.owner.is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueRules {
    pub max_length: Option<u64>,
    /// Counts the bodies of ready messages.
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub message_ttl_ms: Option<Millis>,
    /// How long the queue may go unused.
    pub expires_ms: Option<Millis>,
    pub max_priority: u8,
    pub dead_letter: Option<DeadLetterRoute>,
    pub single_active_consumer: bool,
    /// How often a message may be returned to the queue.
    pub delivery_limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetterRoute {
    pub exchange: Name,
    /// Replaces the message's own routing keys.
    pub key: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    /// The field table as it was declared.
    pub arguments: Name,
    /// Takes the messages that match no binding.
    pub alternate: Option<Name>,
}

impl ExchangeSpec {
    pub fn durable(kind: ExchangeKind) -> Self {
        Self { kind, durable: true, auto_delete: false, internal: false, arguments: Name::default(), alternate: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    pub source: Name,
    pub destination: Destination,
    pub key: Name,
    /// A field table, sorted by name so that equal arguments are equal bytes.
    pub arguments: Name,
}
