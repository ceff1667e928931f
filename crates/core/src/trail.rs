//! Where routes have taken a message so far. It travels with the message, unseen by clients, and ends loops.
//!
//! A trail is a run of marks. Each is a hash, keyed by its router, of a route that the message has passed or of a place
//! that it has been at with its present payload.

use corelane_wire::amqp::{Properties, Table, Value, write_field};

/// The AMQP header, MQTT 5 User Property or Kafka header that carries a trail through another broker.
pub const HEADER: &[u8] = b"x-corelane-via";

/// Enough for 15 routes in a row.
pub const MOST_BYTES: usize = 30 * MARK_BYTES;

const MARK_BYTES: usize = size_of::<u64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark([u8; MARK_BYTES]);

impl Mark {
    #[inline]
    pub fn of_route(hash: u64) -> Self {
        Self((hash | 1).to_le_bytes())
    }

    #[inline]
    pub fn of_place(hash: u64) -> Self {
        Self((hash & !1).to_le_bytes())
    }

    #[inline]
    pub fn is_route(self) -> bool {
        self.0[0] & 1 == 1
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; MARK_BYTES] {
        self.0
    }

    #[inline]
    pub fn write(self, trail: &mut Vec<u8>) {
        trail.extend_from_slice(&self.0);
    }
}

#[inline]
pub fn marks(trail: &[u8]) -> impl Iterator<Item = Mark> {
    trail.as_chunks().0.iter().copied().map(Mark)
}

/// Adds the place from which a message leaves for a peer, unless the trail has it or is full.
pub fn add_place(trail: &mut Vec<u8>, here: Mark) {
    if trail.len() < MOST_BYTES && !marks(trail).any(|mark| mark == here) {
        here.write(trail);
    }
}

/// Appends the trail as text that is legal in a header and in a topic level.
pub fn write_text(trail: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * trail.len(), 0);
    hex::encode_to_slice(trail, &mut out[start..]).expect("there are two digits for each byte");
}

/// The reverse of [`write_text`]. Any other text is an empty trail.
pub fn from_text<'a>(text: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.resize((text.len() / 2).min(MOST_BYTES), 0);
    let is_trail = buffer.len().is_multiple_of(MARK_BYTES) && hex::decode_to_slice(text, buffer).is_ok();
    if is_trail { buffer } else { &[] }
}

/// AMQP properties with the trail as their header, or with no such header if the trail is empty.
pub fn in_amqp_properties<'a>(properties: Properties<'_>, trail: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    let mut fields = Vec::new();
    let others = properties.headers.unwrap_or_default().iter().filter(|&(name, _)| name != HEADER);
    others.for_each(|(name, value)| write_field(&mut fields, name, value));
    if !trail.is_empty() {
        write_field(&mut fields, HEADER, Value::String(hex::encode(trail).as_bytes()));
    }
    out.clear();
    Properties { headers: (!fields.is_empty()).then(|| Table::from_validated(&fields)), ..properties }.write(out);
    out
}
