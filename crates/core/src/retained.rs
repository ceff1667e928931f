//! The last retained message of each topic, in one map that every shard reads and writes.

use std::collections::BTreeSet;
use std::ops::Bound;

use corelane_matcher::{Amqp, Filter, Mqtt, TopicMap};
use foldhash::HashMap;

use crate::dots;
use crate::ids::{Millis, Name, Protocol, ShardId, VhostId};
use crate::message::{Message, NEVER, Stored};
use crate::translate::without_dots;

/// Which shard stored a value, and as the how-manieth of its retained publishes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub shard: ShardId,
    pub count: u64,
}

pub(crate) struct OverLimit;

pub(crate) struct Value {
    pub stored: Stored,
    pub stamp: Stamp,
}

/// Selects the retained messages for a new subscription or binding.
#[derive(Debug, PartialEq, Eq)]
pub enum ReplayFilter {
    Subscription(Name),
    Binding(Name),
}

#[derive(Default)]
pub(crate) struct Retained {
    vhosts: HashMap<VhostId, TopicMap<Value>>,
    bytes: usize,
    /// The values that expire, the earliest first.
    expiries: BTreeSet<(Millis, VhostId, Name)>,
}

impl Retained {
    pub fn len(&self) -> usize {
        self.vhosts.values().map(TopicMap::len).sum()
    }

    pub fn clear(&mut self, vhost: VhostId) {
        let topics = self.vhosts.remove(&vhost).unwrap_or_default();
        self.bytes -= topics.iter().map(|(_, value)| value.stored.footprint()).sum::<usize>();
        self.expiries.retain(|&(_, other, _)| other != vhost);
    }

    pub fn next_expiry(&self) -> Option<Millis> {
        self.expiries.first().map(|&(at, ..)| at)
    }

    /// Removes one value that has expired, and returns where it was.
    pub fn pop_expired(&mut self, now: Millis) -> Option<(VhostId, Name)> {
        let (_, vhost, topic) = self.expiries.first().filter(|&&(at, ..)| at <= now)?.clone();
        self.remove(vhost, &topic);
        Some((vhost, topic))
    }

    fn remove(&mut self, vhost: VhostId, topic: &[u8]) {
        if let Some(Value { stored, .. }) = self.vhosts.get_mut(&vhost).and_then(|topics| topics.remove(topic)) {
            self.bytes -= stored.footprint();
            self.move_expiry(vhost, topic, stored.meta().expires_at, NEVER);
        }
    }

    fn move_expiry(&mut self, vhost: VhostId, topic: &[u8], from: Millis, to: Millis) {
        if from != to {
            let topic = Name::from(topic);
            self.expiries.remove(&(from, vhost, topic.clone()));
            self.expiries.extend((to != NEVER).then_some((to, vhost, topic)));
        }
    }

    pub fn get(&self, vhost: VhostId, topic: &[u8]) -> Option<&Stored> {
        self.vhosts.get(&vhost)?.get(topic).map(|value| &value.stored)
    }

    /// In topic order.
    pub fn starting_at(&self, vhost: VhostId, start: Bound<&[u8]>) -> impl Iterator<Item = (&[u8], &Stored)> {
        let ahead = self.vhosts.get(&vhost).map(|topics| topics.starting_at(start));
        ahead.into_iter().flatten().map(|(topic, value)| (topic, &value.stored))
    }

    /// Stores a message, or clears its topic if it has no body. Returns the stamp of the value that it replaces.
    pub fn set(
        &mut self,
        vhost: VhostId,
        topic: &[u8],
        message: &Message<'_>,
        stamp: Stamp,
        limit_bytes: usize,
    ) -> Result<Option<Stamp>, OverLimit> {
        if message.body.is_empty() {
            self.remove(vhost, topic);
            return Ok(None);
        }
        let topics = self.vhosts.entry(vhost).or_default();
        let old = topics.get_mut(topic);
        let others_bytes = self.bytes - old.as_ref().map_or(0, |value| value.stored.footprint());
        if others_bytes + message.size() > limit_bytes {
            return Err(OverLimit);
        }
        self.bytes = others_bytes;
        let old_expiry = old.as_ref().map_or(NEVER, |value| value.stored.meta().expires_at);
        let old_stamp = match old {
            Some(value) => {
                value.stored.replace(message);
                self.bytes += value.stored.footprint();
                Some(std::mem::replace(&mut value.stamp, stamp))
            }
            None => {
                let stored = Stored::new(message);
                self.bytes += stored.footprint();
                topics.insert(topic, Value { stored, stamp });
                None
            }
        };
        self.move_expiry(vhost, topic, old_expiry, message.meta.expires_at);
        Ok(old_stamp)
    }

    /// Visits candidates in topic order from after `after`, with whether each matches, for as long as `visit`
    /// returns true. Returns the topic at which it stopped early.
    pub fn walk(
        &self,
        vhost: VhostId,
        filter: &ReplayFilter,
        after: Option<&[u8]>,
        mut visit: impl FnMut(&Value, bool) -> bool,
    ) -> Option<Vec<u8>> {
        let topics = self.vhosts.get(&vhost)?;
        let (range, binding) = match filter {
            ReplayFilter::Subscription(filter) => match without_dots(filter) {
                Some(slashed) => return walk_dotted(topics, filter, &slashed, after, visit),
                None => (Filter::<Mqtt>::parse(filter).ok()?, None),
            },
            ReplayFilter::Binding(key) => (Filter::parse(b"#").ok()?, Some(Filter::<Amqp>::parse(key).ok()?)),
        };
        topics
            .matching(&range, after)
            .find(|(topic, value)| !visit(value, binding.as_ref().is_none_or(|key| key.matches_bridged(topic))))
            .map(|(topic, _)| topic.to_vec())
    }
}

/// A filter with a dot also gets what AMQP has retained, whose topics have slashes for its dots.
fn walk_dotted(
    topics: &TopicMap<Value>,
    filter: &[u8],
    slashed: &[u8],
    after: Option<&[u8]>,
    mut visit: impl FnMut(&Value, bool) -> bool,
) -> Option<Vec<u8>> {
    let mut own = topics.matching(&Filter::parse(filter).ok()?, after).peekable();
    let mut bridged = topics.matching(&Filter::parse(slashed).ok()?, after).peekable();
    let mut buffer = Vec::new();
    loop {
        let bridged_topic = bridged.peek().map(|&(topic, _)| topic);
        let (topic, value, matches) = match own.next_if(|&(topic, _)| bridged_topic.is_none_or(|other| topic < other)) {
            Some((topic, value)) => (topic, value, true),
            None => {
                let (topic, value) = bridged.next()?;
                // Of two values for what the subscriber sees as one topic, nothing says which is the newer.
                let is_alone = dots::restore(filter, topic, &mut buffer).is_some_and(|seen| topics.get(seen).is_none());
                (topic, value, is_alone && value.stored.meta().origin == Protocol::Amqp)
            }
        };
        if !visit(value, matches) {
            return Some(topic.to_vec());
        }
    }
}
