//! The names of queues and exchanges: how they are read, made up, and shown in an error.

use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};

use bstr::ByteSlice;
use corelane_core::{Name, Node, Vhost};
use corelane_wire::amqp::short_string;
use corelane_wire::amqp::types::ShortString;

use crate::fault::{Fault, Outcome, fault};

pub const RESERVED_PREFIX: &str = "amq.";
/// Only an MQTT shared subscription makes a queue of such a name.
pub const GROUP_PREFIX: &str = "$share/";
/// The pseudo-queue of direct reply-to.
pub const REPLY_TO: &[u8] = b"amq.rabbitmq.reply-to";
/// What the name of each channel's hidden queue for direct replies starts with.
pub const REPLY_QUEUE_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// RabbitMQ drops line breaks from the name of a queue or an exchange.
pub fn read(name: &ShortString) -> Name {
    name.as_str().bytes().filter(|byte| !b"\r\n".contains(byte)).collect()
}

pub fn write(name: &[u8]) -> ShortString {
    short_string(&name.to_str_lossy())
}

/// The client id and the QoS in `mqtt-subscription-<client id>qos<0|1>`.
pub fn session_of(queue: &[u8]) -> Option<(&[u8], u8)> {
    match queue.strip_prefix(b"mqtt-subscription-")? {
        [client_id @ .., b'q', b'o', b's', digit @ (b'0' | b'1')] => Some((client_id, digit - b'0')),
        _ => None,
    }
}

/// Makes names that are never repeated, and that another client cannot guess.
#[derive(Default)]
pub struct Generator(RandomState);

impl Generator {
    pub fn generate(&self, prefix: &str, node: &Node) -> ShortString {
        const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        let serial = node.next_serial();
        let bits = u128::from(serial) << 64 | u128::from(self.0.hash_one(serial));
        let digits = (0..u128::BITS).step_by(6).map(|shift| char::from(DIGITS[(bits >> shift) as usize % 64]));
        short_string(&prefix.chars().chain(digits).collect::<String>())
    }
}

/// A queue or an exchange, shown as `queue 'jobs' in vhost '/'`.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    kind: &'static str,
    name: &'a [u8],
    vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn new(kind: &'static str, name: &'a [u8], vhost: &'a str) -> Self {
        Self { kind, name, vhost }
    }

    pub fn queue(name: &'a [u8], vhost: &'a Vhost) -> Self {
        Self { kind: "queue", name, vhost: &vhost.name }
    }

    pub fn exchange(name: &'a [u8], vhost: &'a Vhost) -> Self {
        Self { kind: "exchange", name, vhost: &vhost.name }
    }

    pub fn not_found(self) -> Fault {
        fault!(NotFound, "no {self}")
    }

    /// Whether a client may make something of this name.
    pub fn check_unreserved(self, prefix: &str) -> Outcome {
        if self.name.starts_with(prefix.as_bytes()) {
            let (kind, name) = (self.kind, self.name.as_bstr());
            return Err(fault!(AccessRefused, "{kind} name '{name}' contains reserved prefix '{prefix}*'"));
        }
        Ok(())
    }

    /// Compares one field of a redeclaration with the original.
    pub fn check_same<T: PartialEq + Display>(self, field: &str, received: T, current: T) -> Outcome {
        if received != current {
            return Err(self.inequivalent(field, format_args!("'{received}'"), format_args!("'{current}'")));
        }
        Ok(())
    }

    pub fn inequivalent(self, field: &str, received: impl Display, current: impl Display) -> Fault {
        fault!(
            PreconditionFailed,
            "inequivalent arg '{field}' for {self}: received {received} but current is {current}"
        )
    }

    pub fn invalid_argument(self, name: &str, reason: impl Display) -> Fault {
        fault!(PreconditionFailed, "invalid arg '{name}' for {self}: {reason}")
    }
}

impl Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name.as_bstr(), self.vhost)
    }
}
