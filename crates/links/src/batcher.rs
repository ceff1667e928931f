//! Joins the messages that go to one name into JSON arrays.

use corelane_core::{DeliveryId, Message, Meta, NEVER, Protocol, Stored, trail};
use corelane_rules::Batching;
use corelane_wire::amqp::Properties;
use corelane_wire::mqtt::QoS;
use indexmap::IndexMap;
use serde::de::IgnoredAny;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

/// A message for the destination, with the deliveries from the outbox that it stands for.
pub(crate) struct Parcel {
    pub members: SmallVec<[DeliveryId; 1]>,
    pub message: Stored,
}

pub(crate) struct Batcher {
    limits: Batching,
    most_bytes: usize,
    /// By name, the oldest first.
    open: IndexMap<Box<[u8]>, Batch>,
}

struct Batch {
    due: Instant,
    meta: Meta,
    exchange: Box<[u8]>,
    trail: Vec<u8>,
    members: SmallVec<[DeliveryId; 1]>,
    /// Without its closing bracket.
    body: Vec<u8>,
}

impl Batcher {
    pub fn new(limits: Batching, most_bytes: usize) -> Self {
        Self { limits, most_bytes, open: IndexMap::new() }
    }

    /// When the oldest batch has waited long enough.
    pub fn deadline(&self) -> Option<Instant> {
        self.open.first().map(|(_, batch)| batch.due)
    }

    /// Returns the batches that are full or due.
    pub fn add(&mut self, deliveries: Vec<(DeliveryId, Stored)>, now: Instant) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        for (id, stored) in &deliveries {
            let message = stored.message();
            if !can_be_member(&message) {
                parcels.extend(self.close(message.name));
                parcels.push(Parcel { members: smallvec![*id], message: Stored::new(&message) });
                continue;
            }
            if self
                .open
                .get(message.name)
                .is_some_and(|batch| batch.body.len() + message.body.len() + 2 > self.most_bytes)
            {
                parcels.extend(self.close(message.name));
            }
            let index = self.open.get_index_of(message.name).unwrap_or_else(|| {
                self.open.insert_full(message.name.into(), Batch::new(&message, now + self.limits.within)).0
            });
            self.open[index].add(*id, &message);
            if self.open[index].members.len() >= self.limits.max {
                parcels.extend(self.close(message.name));
            }
        }
        let due = self.open.partition_point(|_, batch| batch.due <= now);
        parcels.extend(self.open.drain(..due).map(|(name, batch)| batch.close(&name)));
        parcels
    }

    fn close(&mut self, name: &[u8]) -> Option<Parcel> {
        self.open.shift_remove(name).map(|batch| batch.close(name))
    }
}

/// What has waited since before the route had `batch` need not be JSON. Only such a message has places in its trail.
fn can_be_member(message: &Message<'_>) -> bool {
    trail::marks(message.trail).all(|mark| mark.is_route())
        || serde_json::from_slice::<IgnoredAny>(message.body).is_ok()
}

impl Batch {
    fn new(first: &Message<'_>, due: Instant) -> Self {
        let (meta, exchange) = (Meta { expires_at: NEVER, ..first.meta }, first.exchange.into());
        Self { due, meta, exchange, trail: Vec::new(), members: SmallVec::new(), body: Vec::new() }
    }

    fn add(&mut self, id: DeliveryId, message: &Message<'_>) {
        self.body.push(if self.members.is_empty() { b'[' } else { b',' });
        self.body.extend_from_slice(message.body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(message.body));
        self.members.push(id);
        self.meta.priority = self.meta.priority.max(message.meta.priority);
        for mark in trail::marks(message.trail).filter(|mark| mark.is_route()) {
            if self.trail.len() < trail::MOST_BYTES && trail::marks(&self.trail).all(|known| known != mark) {
                mark.write(&mut self.trail);
            }
        }
    }

    /// The members' own properties say nothing about the batch, so it has none of them.
    fn close(mut self, name: &[u8]) -> Parcel {
        self.body.push(b']');
        let mut properties = Vec::new();
        if self.meta.origin == Protocol::Amqp {
            Properties {
                content_type: Some(b"application/json"),
                delivery_mode: Some(1 + u8::from(self.meta.qos != QoS::AtMostOnce)),
                priority: Some(self.meta.priority).filter(|&priority| priority > 0),
                ..Properties::default()
            }
            .write(&mut properties);
        }
        let message = Message {
            meta: self.meta,
            exchange: &self.exchange,
            properties: &properties,
            trail: &self.trail,
            ..Message::new(self.meta.origin, name, &self.body)
        };
        Parcel { members: self.members, message: Stored::new(&message) }
    }
}
