//! A census and the retained messages as one tree. It is read off the shards, a slice at a time.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use super::{Census, Reading};
use crate::ids::{Millis, Name};
use crate::node::Node;

/// The lock of the retained messages is held for this many topics at a time.
const SLICE_TOPICS: usize = 512;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub topics: u64,
    pub messages: u64,
    pub retained_topics: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.topics += other.topics;
        self.messages += other.messages;
        self.retained_topics += other.retained_topics;
    }
}

/// A topic, or a start that topics have in common.
pub struct Branch {
    pub topic: Vec<u8>,
    /// Of itself and all below it.
    pub tally: Tally,
    pub has_children: bool,
}

#[derive(Default)]
pub struct Level {
    pub tally: Tally,
    /// Whether the topic above the branches has a value itself.
    pub has_own: bool,
    pub branches: Vec<Branch>,
}

pub struct TopicTree<'a> {
    pub node: &'a Node,
    pub census: &'a Census,
    pub now: Millis,
    /// Other topics are neither shown nor counted.
    pub is_shown: &'a dyn Fn(&[u8]) -> bool,
}

impl TopicTree<'_> {
    /// The children of `under`, or the top of the tree.
    pub fn level(&self, under: Option<&[u8]>) -> Level {
        let start = under.map_or(0, |under| under.len() + 1);
        self.group(under, |topic| start + topic[start..].iter().take_while(|&&byte| byte != b'/').count())
    }

    /// Every topic below `under`, as a branch of its own.
    pub fn leaves(&self, under: Option<&[u8]>) -> Level {
        self.group(under, <[u8]>::len)
    }

    pub fn last(&self, topic: &[u8]) -> Option<Reading> {
        self.census.last(topic).filter(|_| (self.is_shown)(topic))
    }

    pub fn retained(&self, topic: &[u8], most_bytes: usize) -> Option<Reading> {
        (self.is_shown)(topic).then_some(())?;
        let retained = self.node.retained.read();
        let message = retained.get(self.census.vhost, topic)?.message();
        (message.meta.expires_at > self.now).then(|| Reading {
            payload: message.body[..message.body.len().min(most_bytes)].to_vec(),
            payload_bytes: message.body.len(),
            qos: message.meta.qos,
            at: None,
        })
    }

    /// `branch_len` says how much of a topic is the name of its branch.
    fn group(&self, under: Option<&[u8]>, branch_len: impl Fn(&[u8]) -> usize) -> Level {
        let prefix = under.unwrap_or_default();
        let seen = |(topic, messages)| (topic, Tally { messages, ..Tally::default() });
        let mut found = self.retained_topics(prefix);
        found.extend(self.census.counts(prefix).into_iter().map(seen));
        found.retain(|(topic, _)| under.is_none() || matches!(topic.get(prefix.len()), None | Some(b'/')));
        found.sort_by(|(a, _), (b, _)| a.cmp(b));

        let (mut level, mut branches) = (Level::default(), BTreeMap::<&[u8], (Tally, bool)>::new());
        for same in found.chunk_by(|(a, _), (b, _)| a == b).filter(|same| (self.is_shown)(&same[0].0)) {
            let (topic, mut tally) = (&same[0].0[..], Tally { topics: 1, ..Tally::default() });
            same.iter().for_each(|&(_, part)| tally += part);
            level.tally += tally;
            if Some(topic) == under {
                level.has_own = true;
                continue;
            }
            let len = branch_len(topic);
            let (sum, has_children) = branches.entry(&topic[..len]).or_default();
            *sum += tally;
            *has_children |= len < topic.len();
        }
        let branch = |(topic, (tally, has_children)): (&[u8], _)| Branch { topic: topic.into(), tally, has_children };
        level.branches = branches.into_iter().map(branch).collect();
        level
    }

    fn retained_topics(&self, prefix: &[u8]) -> Vec<(Name, Tally)> {
        let (mut found, mut after) = (Vec::new(), None::<Name>);
        loop {
            found.reserve(SLICE_TOPICS);
            let (retained, start) = (self.node.retained.read(), after.take());
            let ahead = retained.starting_at(self.census.vhost, start.as_deref().map_or(Included(prefix), Excluded));
            for (topic, stored) in ahead.take_while(|(topic, _)| topic.starts_with(prefix)).take(SLICE_TOPICS) {
                let topic = after.insert(topic.into());
                if stored.meta().expires_at > self.now {
                    found.push((topic.clone(), Tally { retained_topics: 1, ..Tally::default() }));
                }
            }
            if after.is_none() {
                return found;
            }
        }
    }
}
