//! The last retained message of each topic, in one map that every shard reads and writes.

use corelane_matcher::{Amqp, Filter, Mqtt, TopicMap};
use foldhash::HashMap;

use crate::ids::{Name, ShardId, VhostId};
use crate::message::{Message, Stored};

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
#[derive(Debug)]
pub enum ReplayFilter {
    Subscription(Name),
    Binding(Name),
}

#[derive(Default)]
pub(crate) struct Retained {
    vhosts: HashMap<VhostId, TopicMap<Value>>,
    bytes: usize,
}

impl Retained {
    pub fn len(&self) -> usize {
        self.vhosts.values().map(TopicMap::len).sum()
    }

    pub fn clear(&mut self, vhost: VhostId) {
        let topics = self.vhosts.remove(&vhost).unwrap_or_default();
        self.bytes -= topics.iter().map(|(_, value)| value.stored.footprint()).sum::<usize>();
    }

    pub fn get(&self, vhost: VhostId, topic: &[u8]) -> Option<&Stored> {
        self.vhosts.get(&vhost)?.get(topic).map(|value| &value.stored)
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
        let topics = self.vhosts.entry(vhost).or_default();
        if message.body.is_empty() {
            self.bytes -= topics.remove(topic).map_or(0, |value| value.stored.footprint());
            return Ok(None);
        }
        let old = topics.get_mut(topic);
        let others_bytes = self.bytes - old.as_ref().map_or(0, |value| value.stored.footprint());
        if others_bytes + message.size() > limit_bytes {
            return Err(OverLimit);
        }
        self.bytes = others_bytes;
        match old {
            Some(value) => {
                value.stored.replace(message);
                self.bytes += value.stored.footprint();
                Ok(Some(std::mem::replace(&mut value.stamp, stamp)))
            }
            None => {
                let stored = Stored::new(message);
                self.bytes += stored.footprint();
                topics.insert(topic, Value { stored, stamp });
                Ok(None)
            }
        }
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
        let (range, binding) = match filter {
            ReplayFilter::Subscription(filter) => (Filter::<Mqtt>::parse(filter).ok()?, None),
            ReplayFilter::Binding(key) => (Filter::parse(b"#").ok()?, Some(Filter::<Amqp>::parse(key).ok()?)),
        };
        self.vhosts
            .get(&vhost)?
            .matching(&range, after)
            .find(|(topic, value)| !visit(value, binding.as_ref().is_none_or(|key| key.matches_bridged(topic))))
            .map(|(topic, _)| topic.to_vec())
    }
}
