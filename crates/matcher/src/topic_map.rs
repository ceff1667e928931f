//! The reverse question: which stored topics does this filter match?

use std::collections::{BTreeMap, btree_map};
use std::fmt;
use std::iter::FusedIterator;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use crate::levels::Levels;
use crate::syntax::Kind;
use crate::{Filter, Mqtt, Syntax};

/// Passing a few topics one by one is cheaper than a search from the root of the tree.
const STEPS_BEFORE_SEEK: usize = 8;

/// A map from MQTT topics to values, in byte order, that can be searched by filter. Retained messages need one.
///
/// ```
/// use corelane_matcher::{Filter, TopicMap};
///
/// let mut retained = TopicMap::new();
/// retained.insert(b"hall/door", "open");
/// retained.insert(b"hall/light", "on");
/// retained.insert(b"yard/door", "shut");
///
/// let doors = Filter::parse(b"+/door")?;
/// let (first, state) = retained.matching(&doors, None).next().unwrap();
/// assert_eq!(*state, "open");
///
/// // The map may change between two slices of one search.
/// let resume_after = first.to_vec();
/// retained.remove(b"hall/door");
/// let rest: Vec<_> = retained.matching(&doors, Some(&resume_after)).collect();
/// assert_eq!(rest, [(&b"yard/door"[..], &"shut")]);
/// # Ok::<(), corelane_matcher::FilterError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct TopicMap<V> {
    topics: BTreeMap<Box<[u8]>, V>,
}

impl<V> TopicMap<V> {
    /// An empty map.
    pub const fn new() -> Self {
        Self { topics: BTreeMap::new() }
    }

    /// The number of topics.
    pub fn len(&self) -> usize {
        self.topics.len()
    }

    /// Whether there are no topics.
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    /// Stores `value` and returns the one it replaces. The topic is copied only if it is new, and is not validated.
    pub fn insert(&mut self, topic: &[u8], value: V) -> Option<V> {
        match self.topics.get_mut(topic) {
            Some(stored) => Some(std::mem::replace(stored, value)),
            None => self.topics.insert(topic.into(), value),
        }
    }

    /// Takes out the value of `topic`.
    pub fn remove(&mut self, topic: &[u8]) -> Option<V> {
        self.topics.remove(topic)
    }

    /// The value of `topic`.
    pub fn get(&self, topic: &[u8]) -> Option<&V> {
        self.topics.get(topic)
    }

    /// The value of `topic`, to change in place.
    pub fn get_mut(&mut self, topic: &[u8]) -> Option<&mut V> {
        self.topics.get_mut(topic)
    }

    /// Removes every topic for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&[u8], &mut V) -> bool) {
        self.topics.retain(|topic, value| keep(topic, value));
    }

    /// Removes every topic.
    pub fn clear(&mut self) {
        self.topics.clear();
    }

    /// Every topic with its value, in byte order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], &V)> + ExactSizeIterator {
        self.topics.iter().map(|(topic, value)| (&**topic, value))
    }

    /// The topics from `start` on, with their values, in byte order.
    pub fn starting_at<'m>(&'m self, start: Bound<&[u8]>) -> impl Iterator<Item = (&'m [u8], &'m V)> + use<'m, V> {
        self.topics.range::<[u8], _>((start, Unbounded)).map(|(topic, value)| (&**topic, value))
    }

    /// The topics that `filter` matches, in byte order, beginning past `after`, which need not be in the map.
    ///
    /// Ranges that cannot match are skipped. Each distinct level under a `+` still has to be looked at.
    pub fn matching<'f>(&self, filter: &Filter<'f, Mqtt>, after: Option<&[u8]>) -> Matching<'_, 'f, V> {
        let ahead = self.topics.range::<[u8], _>((after.map_or(Unbounded, Excluded), Unbounded));
        Matching { topics: &self.topics, ahead, filter: *filter, floor: Vec::new() }
    }
}

impl<V> Default for TopicMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V: fmt::Debug> fmt::Debug for TopicMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(topic, value)| (String::from_utf8_lossy(topic), value))).finish()
    }
}

/// The topics that a filter matches, with their values. See [`TopicMap::matching`].
#[derive(Debug)]
pub struct Matching<'m, 'f, V> {
    topics: &'m BTreeMap<Box<[u8]>, V>,
    ahead: btree_map::Range<'m, Box<[u8]>, V>,
    filter: Filter<'f, Mqtt>,
    /// The topic to skip to, kept to reuse its buffer.
    floor: Vec<u8>,
}

impl<'m, V> Iterator for Matching<'m, '_, V> {
    type Item = (&'m [u8], &'m V);

    fn next(&mut self) -> Option<Self::Item> {
        let mut candidate = self.ahead.next();
        loop {
            let (topic, value) = candidate?;
            candidate = match judge(&self.filter, topic) {
                Verdict::Match => return Some((topic, value)),
                Verdict::TryNext => self.ahead.next(),
                Verdict::SkipTo(parts) => self.skip_to(parts),
                Verdict::NoneLeft => {
                    self.ahead = btree_map::Range::default();
                    None
                }
            };
        }
    }
}

impl<V> FusedIterator for Matching<'_, '_, V> {}

impl<'m, V> Matching<'m, '_, V> {
    fn skip_to(&mut self, parts: [&[u8]; 3]) -> Option<<btree_map::Range<'m, Box<[u8]>, V> as Iterator>::Item> {
        self.floor.clear();
        parts.iter().for_each(|part| self.floor.extend_from_slice(part));
        let floor = self.floor.as_slice();
        self.ahead.by_ref().take(STEPS_BEFORE_SEEK).find(|(topic, _)| topic[..] >= *floor).or_else(|| {
            self.ahead = self.topics.range::<[u8], _>((Included(floor), Unbounded));
            self.ahead.next()
        })
    }
}

/// What one topic says about itself and those that sort after it.
enum Verdict<'a> {
    Match,
    TryNext,
    /// Nothing matches before these parts, joined.
    SkipTo([&'a [u8]; 3]),
    NoneLeft,
}

fn judge<'a>(filter: &Filter<'a, Mqtt>, topic: &'a [u8]) -> Verdict<'a> {
    if filter.is_barred_from(topic) {
        return Verdict::SkipTo([&[b'$' + 1], &[], &[]]);
    }
    let (mut wanted_levels, mut levels) = (filter.levels(), Levels::<Mqtt>::new(topic));
    while let Some(wanted) = wanted_levels.next_text() {
        let kind = Kind::of::<Mqtt>(wanted);
        if kind == Kind::Multi {
            return Verdict::Match;
        }
        let start = levels.offset();
        let Some(level) = levels.next_text() else { return Verdict::TryNext };
        if kind == Kind::Literal && level != wanted {
            let (parent, rest) = topic.split_at(start);
            return match rest.strip_prefix(wanted) {
                None if rest < wanted => Verdict::SkipTo([parent, wanted, &[]]),
                // In byte order `a-b` lies between `a` and `a/b`.
                Some([next, ..]) if *next < Mqtt::SEPARATOR => Verdict::SkipTo([parent, wanted, &[Mqtt::SEPARATOR]]),
                _ => skip_children(parent),
            };
        }
    }
    if levels.is_finished() { Verdict::Match } else { skip_children(&topic[..levels.offset()]) }
}

/// Skips all that begins with `parent`, which is empty or ends with a separator.
fn skip_children(parent: &[u8]) -> Verdict<'_> {
    match parent {
        [stem @ .., _separator] => Verdict::SkipTo([stem, &[Mqtt::SEPARATOR + 1], &[]]),
        [] => Verdict::NoneLeft,
    }
}
