//! Items in one vector, addressed by 32-bit ids. Links are half the size of pointers, and nothing drops recursively.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// A place in an [`Arena`]. It is never above `i32::MAX`, so that a holder may use the sign as a tag.
pub(super) type Id = NonZeroU32;

#[derive(Clone, Default)]
pub(super) struct Arena<T> {
    items: Vec<T>,
    vacant: Vec<Id>,
}

impl<T: Default> Arena<T> {
    pub fn insert(&mut self, item: T) -> Id {
        if let Some(id) = self.vacant.pop() {
            self[id] = item;
            return id;
        }
        let id = i32::try_from(self.items.len() + 1).ok().and_then(|id| Id::new(id.cast_unsigned()));
        let id = id.expect("a trie holds fewer than 2^31 nodes");
        self.items.push(item);
        id
    }

    pub fn remove(&mut self, id: Id) -> T {
        self.vacant.push(id);
        std::mem::take(&mut self[id])
    }

    /// Every place, including the vacant ones, which hold `T::default()`.
    pub fn places(&self) -> impl Iterator<Item = &T> {
        self.items.iter()
    }

    pub fn occupied(&self) -> usize {
        self.items.len() - self.vacant.len()
    }
}

impl<T> Index<Id> for Arena<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id) -> &T {
        &self.items[id.get() as usize - 1]
    }
}

impl<T> IndexMut<Id> for Arena<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.items[id.get() as usize - 1]
    }
}
