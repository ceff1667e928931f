//! The shape of a trie: one node for each level of a filter, and the links between them. It knows no values.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::arena::{Arena, Id};
use crate::levels::{Level, Packed};
use crate::syntax::Kind;
use crate::{Filter, Syntax};

pub(super) const ROOT: Id = Id::MIN;

#[derive(Clone, Default)]
pub(super) struct Node {
    label: Label,
    literals: PackedLiterals,
    pub single: Option<Id>,
    pub multi: Option<Id>,
    /// The values of the filter that ends here.
    pub values: Option<Id>,
    pub parent: Option<Id>,
    /// How many filters end here or below.
    pub weight: u32,
}

// Cache misses decide the speed of a large trie.
const _: () = assert!(size_of::<Node>() == 40);

impl Node {
    #[inline]
    pub fn has_literals(&self) -> bool {
        self.literals.0 != 0
    }

    #[inline]
    pub fn is_leaf(&self) -> bool {
        !self.has_literals() && self.single.is_none() && self.multi.is_none()
    }
}

/// A node's level: the text itself if it is short, or else its id in [`Tree::long_labels`].
#[derive(Clone, Copy, Default)]
struct Label(Packed);

impl Label {
    /// No packed text has this as its high word.
    const LONG: u64 = u64::MAX;

    fn long(id: Id) -> Self {
        Self(Packed { low: id.get().into(), high: Self::LONG })
    }

    #[inline]
    fn long_id(self) -> Option<Id> {
        if self.0.high == Self::LONG { Id::new(self.0.low as u32) } else { None }
    }

    fn level(self, long_labels: &Arena<Box<[u8]>>) -> Level<'_> {
        self.long_id().map_or(Level::Short(self.0), |id| Level::Long(&long_labels[id]))
    }
}

/// The children of a node that are not wildcards. Most nodes have one at most, and so never hash.
enum Literals {
    None,
    Only(Id),
    Table(Id),
}

/// [`Literals`] in four bytes: a child is positive, and a table negative.
#[derive(Clone, Copy, Default)]
struct PackedLiterals(i32);

impl PackedLiterals {
    fn new(literals: Literals) -> Self {
        Self(match literals {
            Literals::None => 0,
            Literals::Only(child) => child.get().cast_signed(),
            Literals::Table(table) => -table.get().cast_signed(),
        })
    }

    #[inline(always)]
    fn get(self) -> Literals {
        if self.0 < 0 {
            Id::new(self.0.unsigned_abs()).map_or(Literals::None, Literals::Table)
        } else {
            Id::new(self.0.cast_unsigned()).map_or(Literals::None, Literals::Only)
        }
    }
}

#[derive(Clone)]
pub(super) struct Tree {
    pub nodes: Arena<Node>,
    tables: Arena<HashTable<Id>>,
    long_labels: Arena<Box<[u8]>>,
    hasher: RandomState,
}

impl Tree {
    pub fn new() -> Self {
        let mut nodes = Arena::default();
        nodes.insert(Node::default());
        Self { nodes, tables: Arena::default(), long_labels: Arena::default(), hasher: RandomState::default() }
    }

    #[inline(always)]
    pub fn literal_child(&self, parent: &Node, level: Level<'_>) -> Option<Id> {
        // Each kind of level gets its own copy of the search, so the short one is a comparison of two words.
        match level {
            Level::Short(packed) => self.search_literals(parent, Level::Short(packed)),
            Level::Long(text) => self.long_literal_child(parent, text),
        }
    }

    #[inline(never)]
    fn long_literal_child(&self, parent: &Node, text: &[u8]) -> Option<Id> {
        self.search_literals(parent, Level::Long(text))
    }

    #[inline(always)]
    fn search_literals(&self, parent: &Node, level: Level<'_>) -> Option<Id> {
        match parent.literals.get() {
            Literals::None => None,
            Literals::Only(child) => self.has_label(child, level).then_some(child),
            Literals::Table(table) => {
                self.tables[table].find(hash(&self.hasher, level), |&id| self.has_label(id, level)).copied()
            }
        }
    }

    #[inline(always)]
    pub fn has_label(&self, node: Id, level: Level<'_>) -> bool {
        let label = self.nodes[node].label;
        match level {
            Level::Short(packed) => (label.0.low ^ packed.low) | (label.0.high ^ packed.high) == 0,
            Level::Long(text) => label.long_id().is_some_and(|id| *self.long_labels[id] == *text),
        }
    }

    /// The node at which `filter` ends.
    pub fn find<S: Syntax>(&self, filter: Filter<'_, S>) -> Option<Id> {
        steps(filter).try_fold(ROOT, |parent, (kind, level)| self.child(parent, kind, level))
    }

    /// The node at which `filter` ends. If it is new, [`Self::claim`] must follow.
    pub fn find_or_grow<S: Syntax>(&mut self, filter: Filter<'_, S>) -> Id {
        steps(filter).fold(ROOT, |parent, (kind, level)| {
            self.child(parent, kind, level).unwrap_or_else(|| self.add_child(parent, kind, level))
        })
    }

    /// Counts a new filter that ends at `end`.
    pub fn claim(&mut self, end: Id) {
        let mut next = Some(end);
        while let Some(id) = next {
            self.nodes[id].weight += 1;
            next = self.nodes[id].parent;
        }
    }

    /// Undoes [`Self::claim`], and frees the nodes that no other filter uses.
    pub fn release(&mut self, end: Id) {
        let mut next = Some(end);
        while let Some(id) = next {
            self.nodes[id].weight -= 1;
            next = self.nodes[id].parent;
            if let Some(parent) = next
                && self.nodes[id].weight == 0
            {
                self.remove_child(parent, id);
            }
        }
    }

    /// Spells out the filter that ends at `end`.
    pub fn filter_of<S: Syntax>(&self, end: &Node) -> Vec<u8> {
        let mut reversed = Vec::new();
        let mut node = end;
        while let Some(parent) = node.parent {
            let start = reversed.len();
            match node.label.level(&self.long_labels) {
                Level::Short(packed) => reversed.extend(packed.unpack::<S>()),
                Level::Long(text) => reversed.extend_from_slice(text),
            }
            reversed[start..].reverse();
            reversed.push(S::SEPARATOR);
            node = &self.nodes[parent];
        }
        reversed.pop();
        reversed.reverse();
        reversed
    }

    fn child(&self, parent: Id, kind: Kind, level: Level<'_>) -> Option<Id> {
        let parent = &self.nodes[parent];
        match kind {
            Kind::Literal => self.literal_child(parent, level),
            Kind::Single => parent.single,
            Kind::Multi => parent.multi,
        }
    }

    fn add_child(&mut self, parent: Id, kind: Kind, level: Level<'_>) -> Id {
        let label = match level {
            Level::Short(packed) => Label(packed),
            Level::Long(text) => Label::long(self.long_labels.insert(text.into())),
        };
        let child = self.nodes.insert(Node { label, parent: Some(parent), ..Node::default() });
        match kind {
            Kind::Literal => self.link_literal(parent, child),
            Kind::Single => self.nodes[parent].single = Some(child),
            Kind::Multi => self.nodes[parent].multi = Some(child),
        }
        child
    }

    fn remove_child(&mut self, parent: Id, child: Id) {
        match &mut self.nodes[parent] {
            Node { single: link, .. } | Node { multi: link, .. } if *link == Some(child) => *link = None,
            _ => self.unlink_literal(parent, child),
        }
        if let Some(id) = self.nodes.remove(child).label.long_id() {
            self.long_labels.remove(id);
        }
    }

    fn link_literal(&mut self, parent: Id, child: Id) {
        let hash_of = |&id: &Id| hash(&self.hasher, self.nodes[id].label.level(&self.long_labels));
        let literals = match self.nodes[parent].literals.get() {
            Literals::None => Literals::Only(child),
            Literals::Only(sibling) => {
                let mut table = HashTable::new();
                for id in [sibling, child] {
                    table.insert_unique(hash_of(&id), id, hash_of);
                }
                Literals::Table(self.tables.insert(table))
            }
            Literals::Table(table) => {
                self.tables[table].insert_unique(hash_of(&child), child, hash_of);
                Literals::Table(table)
            }
        };
        self.nodes[parent].literals = PackedLiterals::new(literals);
    }

    fn unlink_literal(&mut self, parent: Id, child: Id) {
        let hash_of = |&id: &Id| hash(&self.hasher, self.nodes[id].label.level(&self.long_labels));
        let mut remaining = Literals::None;
        if let Literals::Table(table_id) = self.nodes[parent].literals.get() {
            let table = &mut self.tables[table_id];
            if let Ok(entry) = table.find_entry(hash_of(&child), |&id| id == child) {
                entry.remove();
            }
            if table.len() > 1 {
                if table.len() * 4 < table.capacity() {
                    table.shrink_to(table.len() * 2, hash_of);
                }
                return;
            }
            remaining = self.tables.remove(table_id).into_iter().next().map_or(Literals::None, Literals::Only);
        }
        self.nodes[parent].literals = PackedLiterals::new(remaining);
    }
}

fn steps<S: Syntax>(filter: Filter<'_, S>) -> impl Iterator<Item = (Kind, Level<'_>)> {
    let mut levels = filter.levels();
    std::iter::from_fn(move || {
        let start = levels;
        let level = (!levels.is_finished()).then(|| levels.take_level())?;
        Some((Kind::of::<S>(start.text_until(&levels)), level))
    })
}

#[inline(always)]
fn hash(hasher: &RandomState, level: Level<'_>) -> u64 {
    match level {
        Level::Short(Packed { low, high }) => hasher.hash_one(u128::from(high) << 64 | u128::from(low)),
        Level::Long(text) => hasher.hash_one(text),
    }
}
