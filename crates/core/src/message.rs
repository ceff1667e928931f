//! A message: borrowed while it is routed, and packed into one buffer when it has to wait.

use bytes::Bytes;
use corelane_wire::OutBuf;
use corelane_wire::amqp::NO_PROPERTIES;
use corelane_wire::mqtt::QoS;

use crate::ids::{Millis, Protocol};

/// A body of this size or more is shared by its receivers. A smaller one is cheaper to copy.
pub const SHARED_BODY_BYTES: usize = 4096;

/// The time of something that does not happen.
pub const NEVER: Millis = Millis::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Meta {
    /// The protocol in whose form the name and the properties are.
    pub origin: Protocol,
    /// A persistent AMQP message is QoS 1, and a transient one QoS 0.
    pub qos: QoS,
    pub retain: bool,
    pub priority: u8,
    pub expires_at: Millis,
}

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub meta: Meta,
    /// Empty in an MQTT message, which goes to the exchange of the settings.
    pub exchange: &'a [u8],
    /// The topic or the routing key.
    pub name: &'a [u8],
    /// In wire form: an MQTT 5 property block without its length, or AMQP's from the flags on.
    pub properties: &'a [u8],
    /// The MQTT 5 properties that name the subscriptions through which this copy came.
    pub subscription_ids: &'a [u8],
    /// The routes that it has passed. See [`crate::trail`].
    pub trail: &'a [u8],
    pub body: &'a [u8],
    /// The body again, where it has a buffer of its own.
    pub shared: Option<&'a Bytes>,
}

impl<'a> Message<'a> {
    /// A transient message with no properties.
    #[inline]
    pub fn new(origin: Protocol, name: &'a [u8], body: &'a [u8]) -> Self {
        Self {
            meta: Meta { origin, qos: QoS::AtMostOnce, retain: false, priority: 0, expires_at: NEVER },
            exchange: &[],
            name,
            properties: &[],
            subscription_ids: &[],
            trail: &[],
            body,
            shared: None,
        }
    }

    /// Appends a part of the body to a socket's output.
    #[inline]
    pub fn write_body(&self, range: std::ops::Range<usize>, out: &mut OutBuf) {
        match self.shared {
            Some(shared) => out.share(shared.slice(range)),
            None => out.tail().extend_from_slice(&self.body[range]),
        }
    }

    /// The bytes that a copy takes.
    #[inline]
    pub fn size(&self) -> usize {
        self.exchange.len() + self.name.len() + self.properties.len() + self.body.len()
    }

    /// The head of the stored record, which the exchange, the name, the properties and the body follow.
    pub(crate) fn record_head(&self) -> [u8; 9] {
        let [n0, n1] = (self.name.len() as u16).to_le_bytes();
        let [p0, p1, p2, p3] = (self.properties.len() as u32).to_le_bytes();
        [self.meta.origin as u8, self.meta.priority, self.exchange.len() as u8, n0, n1, p0, p1, p2, p3]
    }

    /// Writes what is particular to one queue's copy, which is stored beside the record.
    pub(crate) fn write_note(&self, out: &mut Vec<u8>) {
        let (expires, has_trail) = (self.meta.expires_at != NEVER, !self.trail.is_empty());
        let flags = u8::from(self.meta.retain) << 2 | u8::from(expires) << 3 | u8::from(has_trail) << 4;
        out.push(self.meta.qos as u8 | flags);
        if expires {
            out.extend_from_slice(&self.meta.expires_at.to_le_bytes());
        }
        if has_trail {
            out.push(self.trail.len() as u8);
            out.extend_from_slice(self.trail);
        }
        out.extend_from_slice(self.subscription_ids);
    }

    /// Reads a message back from the store.
    pub(crate) fn from_record(note: &'a [u8], record: &'a [u8]) -> Option<Self> {
        let (&flags, note) = note.split_first()?;
        let (expires_at, note) = match flags & 8 {
            0 => (NEVER, note),
            _ => note.split_first_chunk().map(|(at, rest)| (Millis::from_le_bytes(*at), rest))?,
        };
        let (trail, subscription_ids) = match flags & 16 {
            0 => (&[][..], note),
            _ => note.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into()))?,
        };
        let (&[origin, priority, exchange_len, n0, n1, p0, p1, p2, p3], rest) = record.split_first_chunk()?;
        let (exchange, rest) = rest.split_at_checked(exchange_len.into())?;
        let (name, rest) = rest.split_at_checked(u16::from_le_bytes([n0, n1]).into())?;
        let (properties, body) = rest.split_at_checked(u32::from_le_bytes([p0, p1, p2, p3]) as usize)?;
        let origin = if origin == Protocol::Mqtt as u8 { Protocol::Mqtt } else { Protocol::Amqp };
        let properties = if origin == Protocol::Amqp && properties.len() < 2 { NO_PROPERTIES } else { properties };
        let meta = Meta { origin, qos: QoS::try_from(flags & 3).ok()?, retain: flags & 4 != 0, priority, expires_at };
        Some(Self { meta, exchange, name, properties, subscription_ids, trail, body, shared: None })
    }

    /// The whole message as one value of the store's map.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.size() + 20);
        self.encode_into(&mut out);
        out
    }

    pub(crate) fn encode_into(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(0);
        Self { subscription_ids: &[], ..*self }.write_note(out);
        out[start] = (out.len() - start - 1) as u8;
        for part in [&self.record_head(), self.exchange, self.name, self.properties, self.body] {
            out.extend_from_slice(part);
        }
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(value: &'a [u8]) -> Option<Self> {
        let (&note_len, rest) = value.split_first()?;
        let (note, record) = rest.split_at_checked(note_len.into())?;
        Self::from_record(note, record)
    }
}

/// Where a message's parts lie in a run of bytes.
#[derive(Debug)]
pub(crate) struct Packed {
    meta: Meta,
    exchange_len: u8,
    trail_len: u8,
    name_len: u16,
    properties_len: u32,
    ids_len: u32,
    /// The whole run, which holds the body unless that is shared.
    len: u32,
    shared: Option<Bytes>,
}

impl Packed {
    #[inline]
    pub fn write(message: &Message<'_>, out: &mut Vec<u8>) -> Self {
        let shared = match message.shared {
            None if message.body.len() >= SHARED_BODY_BYTES => Some(Bytes::copy_from_slice(message.body)),
            shared => shared.cloned(),
        };
        let body = if shared.is_some() { &[] } else { message.body };
        let parts = [message.exchange, message.name, message.properties, message.subscription_ids, message.trail, body];
        let len = parts.iter().map(|part| part.len()).sum();
        out.reserve(len);
        for part in parts {
            if !part.is_empty() {
                out.extend_from_slice(part);
            }
        }
        Self {
            meta: message.meta,
            exchange_len: message.exchange.len() as u8,
            trail_len: message.trail.len() as u8,
            name_len: message.name.len() as u16,
            properties_len: message.properties.len() as u32,
            ids_len: message.subscription_ids.len() as u32,
            len: len as u32,
            shared,
        }
    }

    /// Takes the message from the front of `bytes`.
    #[inline]
    pub fn read<'a, 'b: 'a>(&'a self, bytes: &mut &'b [u8]) -> Message<'a> {
        let (run, after) = bytes.split_at(self.len as usize);
        *bytes = after;
        let (exchange, rest) = run.split_at(self.exchange_len.into());
        let (name, rest) = rest.split_at(self.name_len.into());
        let (properties, rest) = rest.split_at(self.properties_len as usize);
        let (subscription_ids, rest) = rest.split_at(self.ids_len as usize);
        let (trail, body) = rest.split_at(self.trail_len.into());
        let shared = self.shared.as_ref();
        let body = shared.map_or(body, |shared| shared);
        Message { meta: self.meta, exchange, name, properties, subscription_ids, trail, body, shared }
    }
}

/// A message that owns its bytes.
#[derive(Debug)]
pub struct Stored {
    packed: Packed,
    bytes: Vec<u8>,
}

impl Stored {
    pub fn new(message: &Message<'_>) -> Self {
        Self::in_buffer(message, Vec::new())
    }

    #[inline]
    pub(crate) fn in_buffer(message: &Message<'_>, mut bytes: Vec<u8>) -> Self {
        bytes.clear();
        Self { packed: Packed::write(message, &mut bytes), bytes }
    }

    /// Holds another message, in the same buffer.
    pub(crate) fn replace(&mut self, message: &Message<'_>) {
        self.bytes.clear();
        self.packed = Packed::write(message, &mut self.bytes);
    }

    #[inline]
    pub fn message(&self) -> Message<'_> {
        self.packed.read(&mut &self.bytes[..])
    }

    #[inline]
    pub(crate) fn meta(&self) -> &Meta {
        &self.packed.meta
    }

    /// The memory that it keeps alive, with its place in a container.
    #[inline]
    pub fn footprint(&self) -> usize {
        2 * size_of::<Self>() + self.bytes.capacity() + self.packed.shared.as_ref().map_or(0, Bytes::len)
    }

    #[inline]
    pub(crate) fn into_buffer(self) -> Vec<u8> {
        self.bytes
    }
}
