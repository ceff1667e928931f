//! Joins the messages that go to one name into JSON arrays.

use corelane_core::trail::{self, Mark};
use corelane_core::{DeliveryId, Message, Meta, NEVER, Protocol, Stored};
use corelane_rules::Batching;
use corelane_wire::amqp::Properties;
use corelane_wire::mqtt::QoS;
use indexmap::IndexMap;
use serde::de::IgnoredAny;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

/// Marks from further members fill a batch's trail only up to this many, to leave room for the routes after it.
const MOST_GATHERED_MARKS: usize = 8;

/// A message for the destination, with the deliveries from the outbox that it stands for.
pub(crate) struct Parcel {
    pub members: SmallVec<[DeliveryId; 1]>,
    pub message: Stored,
}

pub(crate) struct Batcher {
    limits: Batching,
    own_mark: Mark,
    most_bytes: usize,
    /// By name, the oldest first.
    open: IndexMap<Box<[u8]>, Batch>,
}

struct Batch {
    due: Instant,
    meta: Meta,
    exchange: Box<[u8]>,
    ancestry: Ancestry,
    members: SmallVec<[DeliveryId; 1]>,
    /// Without its closing bracket.
    body: Vec<u8>,
}

/// The routes that a batch counts as having passed.
struct Ancestry {
    /// Those of the member that has passed the most. So a trail grows with every route, and every loop ends.
    longest: Vec<Mark>,
    /// The batching route, and then the first few of any member. They end a loop sooner.
    gathered: Vec<Mark>,
}

impl Ancestry {
    fn add(&mut self, trail: &[u8]) {
        let routes = || trail::marks(trail).filter(|mark| mark.is_route());
        if routes().count() > self.longest.len() {
            self.longest = routes().collect();
        }
        for mark in routes() {
            if self.gathered.len() < MOST_GATHERED_MARKS && !self.gathered.contains(&mark) {
                self.gathered.push(mark);
            }
        }
    }

    fn into_trail(self) -> Vec<u8> {
        let (mut marks, mut trail) = (self.longest, Vec::new());
        for (index, mark) in self.gathered.into_iter().enumerate() {
            if (index == 0 || marks.len() < MOST_GATHERED_MARKS) && !marks.contains(&mark) {
                marks.push(mark);
            }
        }
        marks.into_iter().for_each(|mark| mark.write(&mut trail));
        trail
    }
}

impl Batcher {
    pub fn new(limits: Batching, own_mark: Mark, most_bytes: usize) -> Self {
        Self { limits, own_mark, most_bytes, open: IndexMap::new() }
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
                self.open
                    .insert_full(message.name.into(), Batch::new(&message, self.own_mark, now + self.limits.within))
                    .0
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
    fn new(first: &Message<'_>, own_mark: Mark, due: Instant) -> Self {
        let (meta, exchange) = (Meta { expires_at: NEVER, ..first.meta }, first.exchange.into());
        let ancestry = Ancestry { longest: Vec::new(), gathered: vec![own_mark] };
        Self { due, meta, exchange, ancestry, members: SmallVec::new(), body: Vec::new() }
    }

    fn add(&mut self, id: DeliveryId, message: &Message<'_>) {
        self.body.push(if self.members.is_empty() { b'[' } else { b',' });
        self.body.extend_from_slice(message.body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(message.body));
        self.members.push(id);
        self.meta.priority = self.meta.priority.max(message.meta.priority);
        self.ancestry.add(message.trail);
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
            trail: &self.ancestry.into_trail(),
            ..Message::new(self.meta.origin, name, &self.body)
        };
        Parcel { members: self.members, message: Stored::new(&message) }
    }
}
