//! The MQTT filters of a virtual host, as topics and as routing keys meet them.

use corelane_matcher::{Mqtt, Trie};

use super::Target;
use crate::ids::Name;
use crate::translate::without_dots;

#[derive(Clone, Default)]
pub(super) struct Subscribers {
    by_filter: Trie<Mqtt, Target>,
    /// The filters that have a dot, once more with a slash for it, since a routing key is split at both.
    /// The original keeps apart those that then look the same.
    dotted: Trie<Mqtt, (Target, Name)>,
}

impl Subscribers {
    pub fn insert(&mut self, filter: &[u8], target: Target) {
        _ = self.by_filter.insert(filter, target);
        if let Some(slashed) = without_dots(filter) {
            _ = self.dotted.insert(&slashed, (target, filter.into()));
        }
    }

    pub fn remove(&mut self, filter: &[u8], target: &Target) {
        self.by_filter.remove(filter, target);
        if let Some(slashed) = without_dots(filter) {
            self.dotted.remove(&slashed, &(*target, filter.into()));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_filter.is_empty()
    }

    #[inline]
    pub fn for_each_of_topic(&self, topic: &[u8], visit: impl FnMut(&Target)) {
        self.by_filter.for_each_match(topic, visit);
    }

    #[inline]
    pub fn for_each_of_key(&self, key: &[u8], mut visit: impl FnMut(&Target)) {
        self.by_filter.for_each_bridged_match(key, &mut visit);
        if !self.dotted.is_empty() {
            self.dotted.for_each_bridged_match(key, |(target, _)| visit(target));
        }
    }
}
