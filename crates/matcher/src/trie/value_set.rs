//! The values under one filter: a set to change, and a slice to read.

use std::hash::{BuildHasher, Hash};
use std::{mem, slice};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The most values that are searched one by one.
const MAX_UNINDEXED: usize = 16;

#[derive(Clone)]
pub(super) enum ValueSet<V> {
    One(V),
    /// Without a capacity, which would make every set a word larger.
    Few(Box<[V]>),
    Many(Box<Indexed<V>>),
}

impl<V> Default for ValueSet<V> {
    fn default() -> Self {
        Self::Few(Box::default())
    }
}

impl<V> ValueSet<V> {
    #[inline]
    pub fn as_slice(&self) -> &[V] {
        match self {
            Self::One(value) => slice::from_ref(value),
            Self::Few(values) => values,
            Self::Many(indexed) => &indexed.values,
        }
    }
}

impl<V: Eq + Hash> ValueSet<V> {
    pub fn get(&self, value: &V) -> Option<&V> {
        self.position(value).map(|at| &self.as_slice()[at])
    }

    /// Returns the equal value that `value` replaces.
    pub fn replace(&mut self, value: V) -> Option<V> {
        if let Some(at) = self.position(&value) {
            let stored = match self {
                Self::One(stored) => stored,
                Self::Few(values) => &mut values[at],
                Self::Many(indexed) => &mut indexed.values[at],
            };
            return Some(mem::replace(stored, value));
        }
        *self = match mem::take(self) {
            Self::One(first) => Self::Few(Box::new([first, value])),
            Self::Few(values) => {
                let mut values = values.into_vec();
                values.reserve_exact(1);
                values.push(value);
                Self::from_distinct(values)
            }
            Self::Many(mut indexed) => {
                indexed.push(value);
                Self::Many(indexed)
            }
        };
        None
    }

    pub fn remove(&mut self, value: &V) -> Option<V> {
        let at = self.position(value)?;
        let (removed, rest) = match mem::take(self) {
            Self::One(only) => (only, Self::default()),
            Self::Few(values) => {
                let mut values = values.into_vec();
                (values.swap_remove(at), Self::from_distinct(values))
            }
            Self::Many(mut indexed) => {
                let removed = indexed.swap_remove(at);
                if indexed.values.len() * 4 < indexed.values.capacity() {
                    indexed.values.shrink_to_fit();
                    (removed, Self::from_distinct(indexed.values))
                } else {
                    (removed, Self::Many(indexed))
                }
            }
        };
        *self = rest;
        Some(removed)
    }

    fn from_distinct(values: Vec<V>) -> Self {
        if values.len() <= MAX_UNINDEXED {
            return Self::Few(values.into());
        }
        let positions = HashTable::with_capacity(values.len());
        let mut indexed = Indexed { values, positions, hasher: RandomState::default() };
        (0..indexed.values.len()).for_each(|at| indexed.index(at));
        Self::Many(Box::new(indexed))
    }

    fn position(&self, value: &V) -> Option<usize> {
        match self {
            Self::Many(indexed) => indexed.position(value),
            _ => self.as_slice().iter().position(|stored| stored == value),
        }
    }
}

#[derive(Clone)]
pub(super) struct Indexed<V> {
    values: Vec<V>,
    positions: HashTable<usize>,
    hasher: RandomState,
}

impl<V: Eq + Hash> Indexed<V> {
    fn position(&self, value: &V) -> Option<usize> {
        self.positions.find(self.hasher.hash_one(value), |&at| self.values[at] == *value).copied()
    }

    fn push(&mut self, value: V) {
        self.values.push(value);
        self.index(self.values.len() - 1);
    }

    fn swap_remove(&mut self, at: usize) -> V {
        let last = self.values.len() - 1;
        self.unindex(at);
        if at == last {
            return self.values.swap_remove(at);
        }
        self.unindex(last);
        let removed = self.values.swap_remove(at);
        self.index(at);
        removed
    }

    fn index(&mut self, at: usize) {
        let hash = |&at: &usize| self.hasher.hash_one(&self.values[at]);
        self.positions.insert_unique(hash(&at), at, hash);
    }

    fn unindex(&mut self, at: usize) {
        if let Ok(entry) = self.positions.find_entry(self.hasher.hash_one(&self.values[at]), |&other| other == at) {
            entry.remove();
        }
    }
}
