//! Many filters against one name.

mod arena;
mod search;
mod tree;
mod value_set;

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;

use self::arena::Arena;
use self::tree::Tree;
use self::value_set::ValueSet;
use crate::{Filter, FilterError, Syntax};

/// A set of entries, each a filter and a value, that can be searched by topic.
///
/// A filter holds any number of distinct values, and one value may stand under many filters. Matching takes `&self`,
/// and the trie is `Send` and `Sync` when `V` is.
///
/// ```
/// use corelane_matcher::{Mqtt, Trie};
///
/// let mut trie = Trie::<Mqtt, &str>::new();
/// trie.insert(b"plant/+/temperature", "dashboard")?;
/// trie.insert(b"plant/#", "historian")?;
///
/// let mut receivers = Vec::new();
/// trie.for_each_match(b"plant/oven/temperature", |receiver| receivers.push(*receiver));
/// receivers.sort();
/// assert_eq!(receivers, ["dashboard", "historian"]);
///
/// assert_eq!(trie.remove(b"plant/#", &"historian"), Some("historian"));
/// assert_eq!(trie.len(), 1);
/// # Ok::<(), corelane_matcher::FilterError>(())
/// ```
#[derive(Clone)]
pub struct Trie<S, V> {
    tree: Tree,
    value_sets: Arena<ValueSet<V>>,
    len: usize,
    syntax: PhantomData<S>,
}

impl<S: Syntax, V> Trie<S, V> {
    /// An empty trie.
    pub fn new() -> Self {
        Self { tree: Tree::new(), value_sets: Arena::default(), len: 0, syntax: PhantomData }
    }

    /// The number of entries. A filter with three values counts three times.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no entries.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of levels stored, which is what memory grows with. Filters share the levels they begin with.
    pub fn node_count(&self) -> usize {
        self.tree.nodes.occupied() - 1
    }

    /// Removes every entry and gives the memory back.
    pub fn clear(&mut self) {
        *self = Self::new();
    }

    /// Calls `visit` once for each entry whose filter matches `topic`, in no particular order.
    ///
    /// This never allocates, and its stack does not grow with the number of levels. `topic` is not validated: a
    /// wildcard in it is plain text, and the empty topic has no levels.
    #[inline]
    pub fn for_each_match<'a>(&'a self, topic: &[u8], visit: impl FnMut(&'a V)) {
        self.visit_matches::<false>(topic, visit);
    }

    /// As [`for_each_match`](Self::for_each_match), for a name from the other protocol, split at both `/` and `.`.
    ///
    /// Filters are still split at their own separator only, so one that contains the other never matches.
    ///
    /// ```
    /// use corelane_matcher::{Amqp, Trie};
    ///
    /// let mut bindings = Trie::<Amqp, &str>::new();
    /// bindings.insert(b"#.alarm", "pager")?;
    ///
    /// let mut queues = Vec::new();
    /// bindings.for_each_bridged_match(b"plant/oven/alarm", |queue| queues.push(*queue));
    /// assert_eq!(queues, ["pager"]);
    /// # Ok::<(), corelane_matcher::FilterError>(())
    /// ```
    #[inline]
    pub fn for_each_bridged_match<'a>(&'a self, name: &[u8], visit: impl FnMut(&'a V)) {
        self.visit_matches::<true>(name, visit);
    }

    /// The values under exactly this filter, in no particular order.
    pub fn values_of(&self, filter: &[u8]) -> &[V] {
        self.value_set(filter).map_or(&[], ValueSet::as_slice)
    }

    /// Every entry, in no particular order. Filters are not stored whole, so each is spelled out into a new vector.
    pub fn iter(&self) -> impl Iterator<Item = (Vec<u8>, &V)> {
        let ends = self.tree.nodes.places().filter_map(|node| Some((node, node.values?)));
        ends.flat_map(|(node, values)| {
            let filter = self.tree.filter_of::<S>(node);
            self.value_sets[values].as_slice().iter().map(move |value| (filter.clone(), value))
        })
    }

    /// The value of every entry, in no particular order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.value_sets.places().flat_map(ValueSet::as_slice)
    }

    #[inline]
    fn visit_matches<'a, const BRIDGED: bool>(&'a self, name: &[u8], mut visit: impl FnMut(&'a V)) {
        if !self.is_empty() {
            search::search::<S, BRIDGED>(&self.tree, name, move |values| {
                self.value_sets[values].as_slice().iter().for_each(&mut visit);
            });
        }
    }

    fn value_set(&self, filter: &[u8]) -> Option<&ValueSet<V>> {
        let end = self.tree.find(Filter::<S>::parse(filter).ok()?)?;
        Some(&self.value_sets[self.tree.nodes[end].values?])
    }
}

impl<S: Syntax, V: Eq + Hash> Trie<S, V> {
    /// Adds `value` under `filter`. If an equal value is there already, it is replaced.
    ///
    /// # Errors
    ///
    /// If `filter` is not legal in this syntax. The trie is then unchanged.
    ///
    /// # Panics
    ///
    /// If the trie would grow to 2<sup>31</sup> nodes.
    pub fn insert(&mut self, filter: &[u8], value: V) -> Result<(), FilterError> {
        self.replace(filter, value).map(drop)
    }

    /// As [`insert`](Self::insert), and returns the equal value that was replaced.
    pub fn replace(&mut self, filter: &[u8], value: V) -> Result<Option<V>, FilterError> {
        let end = self.tree.find_or_grow(Filter::<S>::parse(filter)?);
        let replaced = match self.tree.nodes[end].values {
            Some(values) => self.value_sets[values].replace(value),
            None => {
                self.tree.nodes[end].values = Some(self.value_sets.insert(ValueSet::One(value)));
                self.tree.claim(end);
                None
            }
        };
        self.len += usize::from(replaced.is_none());
        Ok(replaced)
    }

    /// Takes out the value under `filter` that equals `value`.
    ///
    /// Nodes that no other filter uses are freed for later inserts. Their vector is given back to the allocator when
    /// the trie becomes empty.
    pub fn remove(&mut self, filter: &[u8], value: &V) -> Option<V> {
        let end = self.tree.find(Filter::<S>::parse(filter).ok()?)?;
        let values = self.tree.nodes[end].values?;
        let removed = self.value_sets[values].remove(value)?;
        self.len -= 1;
        if self.is_empty() {
            self.clear();
        } else if self.value_sets[values].as_slice().is_empty() {
            self.value_sets.remove(values);
            self.tree.nodes[end].values = None;
            self.tree.release(end);
        }
        Some(removed)
    }

    /// The value under exactly this filter that equals `value`.
    pub fn get(&self, filter: &[u8], value: &V) -> Option<&V> {
        self.value_set(filter)?.get(value)
    }

    /// Whether `value` stands under exactly this filter.
    pub fn contains(&self, filter: &[u8], value: &V) -> bool {
        self.get(filter, value).is_some()
    }
}

impl<S: Syntax, V> Default for Trie<S, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Syntax, V: fmt::Debug> fmt::Debug for Trie<S, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(filter, value)| (String::from_utf8_lossy(&filter).into_owned(), value));
        f.debug_map().entries(entries).finish()
    }
}
