//! The shape of a load.

use std::fmt;

use bytesize::ByteSize;
use clap::ValueEnum;
use serde::Serialize;

use crate::features::Features;
use crate::stamp::Stamp;

/// MQTT's largest packet, less room for a topic.
const MAX_PAYLOAD_BYTES: usize = 255 << 20;
/// Each has a thread.
const MAX_REPEATING_CLIENTS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Mqtt,
    Amqp,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
pub enum MqttVersion {
    #[value(name = "3.1.1")]
    #[serde(rename = "3.1.1")]
    V311,
    #[value(name = "5")]
    #[serde(rename = "5")]
    V5,
}

/// The type of a durable AMQP queue. Either means a kept session to an MQTT subscriber.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    Classic,
    Quorum,
}

/// What a client does over and over, in place of publishing.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Connect,
    Subscribe,
}

/// Each kind has figures of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Traffic,
    Repeat,
    Idle,
    Backlog,
}

/// Subscribers form groups of `fanout`. Each publisher feeds one group, all of which gets each of its messages.
#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub name: String,
    pub from: Protocol,
    pub to: Protocol,
    pub publishers: u32,
    pub subscribers: u32,
    pub fanout: u32,
    pub qos: u8,
    pub mqtt_version: MqttVersion,
    pub durable: Option<Durability>,
    pub payload_bytes: usize,
    /// Messages that one publisher may have undelivered or unacknowledged.
    pub window: u16,
    /// Messages a second from all publishers. Without it, they send whenever the window has room.
    pub rate: Option<u64>,
    pub topics_per_publisher: u32,
    pub unmatched_filters: u32,
    /// When not zero, nothing is published: this many subscribers connect, and their memory is measured.
    pub idle: u32,
    /// Messages that wait for each subscriber while it is away.
    pub backlog: Option<u64>,
    /// Nothing is published: each subscriber does this instead.
    pub repeat: Option<Operation>,
    #[serde(flatten)]
    pub features: Features,
}

impl Workload {
    /// What flags start from when no workload is named.
    pub fn custom(protocol: Protocol) -> Self {
        Self {
            name: "custom".into(),
            from: protocol,
            to: protocol,
            publishers: 1,
            subscribers: 1,
            fanout: 1,
            qos: 0,
            mqtt_version: MqttVersion::V311,
            durable: None,
            payload_bytes: 128,
            window: 100,
            rate: None,
            topics_per_publisher: 16,
            unmatched_filters: 0,
            idle: 0,
            backlog: None,
            repeat: None,
            features: Features::default(),
        }
    }

    pub fn name_on(&self, broker: Option<&str>) -> String {
        broker.map_or_else(|| self.name.clone(), |broker| format!("{} on {broker}", self.name))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self { repeat: Some(_), .. } => Kind::Repeat,
            Self { backlog: Some(_), .. } => Kind::Backlog,
            Self { idle: 1.., .. } => Kind::Idle,
            _ => Kind::Traffic,
        }
    }

    /// The deliveries that one message is owed.
    pub fn copies(&self) -> u32 {
        if self.features.shared { 1 } else { self.fanout }
    }

    pub fn groups(&self) -> u32 {
        self.subscribers / self.fanout
    }

    pub fn publishers_per_group(&self) -> u32 {
        self.publishers.div_ceil(self.groups())
    }

    pub fn uses(&self, protocol: Protocol) -> bool {
        self.to == protocol || (matches!(self.kind(), Kind::Traffic | Kind::Backlog) && self.from == protocol)
    }

    /// Why this shape cannot be run, if it cannot.
    pub fn flaw(&self) -> Option<String> {
        if !self.subscribers.is_multiple_of(self.fanout) {
            Some(format!("--subscribers ({}) must be a multiple of --fanout ({})", self.subscribers, self.fanout))
        } else if !(Stamp::BYTES..=MAX_PAYLOAD_BYTES).contains(&self.payload_bytes) {
            Some(format!("--size must be from {} bytes to {}", Stamp::BYTES, ByteSize(MAX_PAYLOAD_BYTES as u64)))
        } else if self.qos == 2 && !self.uses(Protocol::Mqtt) {
            Some("AMQP has no QoS 2 (--qos 1 turns on confirms and acks)".into())
        } else if self.backlog.is_some() && (self.qos == 0 || self.durable.is_none()) {
            Some("--backlog needs --durable, and --qos 1 or 2".into())
        } else if self.backlog.is_some() && (self.publishers, self.fanout, self.rate, self.idle) != (1, 1, None, 0) {
            Some("--backlog does not go with --publishers, --fanout, --rate or --idle".into())
        } else if self.repeat.is_some() && (self.backlog, self.durable, self.rate, self.idle) != (None, None, None, 0) {
            Some("--repeat does not go with --backlog, --durable, --rate or --idle".into())
        } else if self.repeat.is_some() && self.subscribers > MAX_REPEATING_CLIENTS {
            Some(format!("--repeat takes up to {MAX_REPEATING_CLIENTS} --subscribers"))
        } else if self.repeat == Some(Operation::Subscribe) && self.to == Protocol::Amqp {
            Some("--repeat subscribe needs MQTT (--churn declares and binds AMQP queues)".into())
        } else {
            self.features.flaw(self)
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mqtt => "MQTT",
            Self::Amqp => "AMQP",
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, publishers, subscribers, qos, window, .. } = self;
        if self.idle > 0 {
            return write!(f, "{} subscribed {to} connections, QoS {qos}", self.idle);
        }
        match self.repeat {
            Some(Operation::Connect) => return write!(f, "{subscribers} {to} clients connect and disconnect"),
            Some(Operation::Subscribe) => {
                return write!(f, "{subscribers} {to} clients subscribe and unsubscribe, QoS {qos}");
            }
            None => {}
        }
        let size = ByteSize(self.payload_bytes as u64);
        write!(f, "{publishers} {from} to {subscribers} {to}, QoS {qos}, {size}, window {window}")?;
        if let Some(messages) = self.backlog {
            write!(f, ", a backlog of {messages} each")?;
        }
        self.features.flags().try_for_each(|(flag, _)| write!(f, ", {flag}"))?;
        if self.features.shared {
            write!(f, " in groups of {}", self.fanout)?;
        } else if self.fanout > 1 {
            write!(f, ", fan-out {}", self.fanout)?;
        }
        if let Some(rate) = self.rate {
            write!(f, ", {rate} a second")?;
        }
        if self.unmatched_filters > 0 {
            write!(f, ", {} unmatched filters", self.unmatched_filters)?;
        }
        match self.durable {
            Some(Durability::Classic) => f.write_str(", durable"),
            Some(Durability::Quorum) => f.write_str(", durable (quorum)"),
            None => Ok(()),
        }
    }
}
