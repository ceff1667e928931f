//! The line of a queue's consumers that have credit. Most queues have one consumer, and so allocate nothing.

use std::collections::VecDeque;

use crate::Lazy;

crate::blank!(VecDeque<u32>);

#[derive(Default)]
pub(super) struct Turns {
    /// `None` only if nobody waits.
    first: Option<u32>,
    rest: Lazy<VecDeque<u32>>,
}

impl Turns {
    #[inline]
    pub fn first(&self) -> Option<u32> {
        self.first
    }

    #[inline]
    pub fn has_several(&mut self) -> bool {
        self.rest.if_used().is_some_and(|rest| !rest.is_empty())
    }

    #[inline]
    pub fn remove_first(&mut self) {
        self.first = self.rest.if_used().and_then(VecDeque::pop_front);
    }

    pub fn remove(&mut self, slot: u32) {
        if self.first == Some(slot) {
            self.remove_first();
        } else if let Some(rest) = self.rest.if_used() {
            rest.retain(|&other| other != slot);
        }
    }

    /// Puts a slot behind the last one that goes before it.
    #[inline]
    pub fn insert(&mut self, slot: u32, goes_before: impl Fn(u32) -> bool) {
        let Some(first) = &mut self.first else { return self.first = Some(slot) };
        match self.rest.iter().rposition(|&other| goes_before(other)) {
            Some(before) => self.rest.insert(before + 1, slot),
            None if goes_before(*first) => self.rest.push_front(slot),
            None => self.rest.push_front(std::mem::replace(first, slot)),
        }
    }
}
