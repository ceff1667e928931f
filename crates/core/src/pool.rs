//! The memory of one shard's waiting messages: counted against its budget, and recycled.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use bytes::Bytes;
use foldhash::fast::FixedState;

use crate::ids::QueueKey;
use crate::message::{Message, Stored};

const MOST_SPARE_BYTES: usize = 4 << 20;
const MOST_SLACK_BYTES: usize = 32 << 20;
/// A body from the store of this size or more is shared by the queues that read it at about the same time.
const LARGE_BODY_BYTES: usize = 16 << 10;
const MOST_LARGE_BODIES: usize = 256;

/// What an emptied container has been allowed to keep.
#[derive(Debug, Default)]
pub struct Slack(u32);

pub(crate) struct Pool {
    pub budget_bytes: usize,
    pub used_bytes: usize,
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
    slack_bytes: usize,
    /// The messages larger than a page that are on their way from the store, and the queues that wait to ask for one.
    pub loading_bytes: usize,
    pub waiting_to_load: VecDeque<QueueKey>,
    /// Large bodies from the store that are still in use, each with its hash.
    large_bodies: VecDeque<(u64, Bytes)>,
}

impl Pool {
    pub fn new(budget_bytes: usize) -> Self {
        let (spare, waiting_to_load, large_bodies) = Default::default();
        Self {
            budget_bytes,
            used_bytes: 0,
            spare,
            spare_bytes: 0,
            slack_bytes: 0,
            loading_bytes: 0,
            waiting_to_load,
            large_bodies,
        }
    }

    /// Copies a message out of the buffer that it borrows. The copy must come back through `release`.
    #[inline]
    pub fn keep(&mut self, message: &Message<'_>) -> Stored {
        let buffer = self.spare.pop().unwrap_or_default();
        self.spare_bytes -= buffer.capacity();
        let stored = Stored::in_buffer(message, buffer);
        self.used_bytes += stored.footprint();
        stored
    }

    /// As `keep`. The store gives each queue its own copy of a message, which a wide fan-out cannot afford.
    #[inline]
    pub fn keep_loaded(&mut self, message: &Message<'_>) -> Stored {
        if message.body.len() < LARGE_BODY_BYTES {
            return self.keep(message);
        }
        let hash = FixedState::default().hash_one(message.body);
        let known = self.large_bodies.iter().find(|(other, body)| *other == hash && body == message.body);
        let body = known.map(|(_, body)| body.clone()).unwrap_or_else(|| {
            let body = Bytes::copy_from_slice(message.body);
            self.large_bodies.truncate(MOST_LARGE_BODIES - 1);
            self.large_bodies.push_front((hash, body.clone()));
            body
        });
        self.keep(&Message { body: &body, shared: Some(&body), ..*message })
    }

    #[inline]
    pub fn free_unused_bodies(&mut self) {
        self.large_bodies.retain(|(_, body)| !body.is_unique());
    }

    #[inline]
    pub fn may_load_large(&self) -> bool {
        self.loading_bytes <= self.budget_bytes / 4
    }

    /// The next queue that has waited to load a large message, if it may now.
    #[inline]
    pub fn pop_waiting(&mut self) -> Option<QueueKey> {
        if self.may_load_large() { self.waiting_to_load.pop_front() } else { None }
    }

    #[inline]
    pub fn release(&mut self, stored: Stored) {
        self.used_bytes -= stored.footprint();
        let buffer = stored.into_buffer();
        if self.spare_bytes + buffer.capacity() <= MOST_SPARE_BYTES.min(self.budget_bytes / 8) {
            self.spare_bytes += buffer.capacity();
            self.spare.push(buffer);
        }
    }

    pub fn afford(&mut self, slack: &mut Slack, bytes: usize) -> bool {
        self.slack_bytes -= slack.0 as usize;
        let is_afforded = self.slack_bytes + bytes <= MOST_SLACK_BYTES.min(self.budget_bytes / 4);
        slack.0 = if is_afforded { bytes as u32 } else { 0 };
        self.slack_bytes += slack.0 as usize;
        is_afforded
    }

    /// Whether less than this many quarters of the budget are in use.
    #[inline]
    pub fn is_below_quarters(&self, quarters: usize) -> bool {
        self.used_bytes < self.budget_bytes / 4 * quarters
    }
}
