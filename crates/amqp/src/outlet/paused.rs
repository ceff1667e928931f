//! Consumers that have refused an offer, until what they lacked is there again.

use corelane_core::{ConsumerKey, Hub};

/// The list is searched for cancelled consumers once they may be one in this many.
const KEYS_PER_CANCEL: usize = 64;

#[derive(Default)]
pub struct Paused {
    keys: Vec<ConsumerKey>,
    cancels: usize,
}

impl Paused {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    #[inline]
    pub fn push(&mut self, key: ConsumerKey) {
        self.keys.push(key);
    }

    pub fn resume(&mut self, hub: &mut Hub) {
        if !self.keys.is_empty() {
            // Whoever was first last time has had its turn.
            self.keys.rotate_left(1);
            self.keys.drain(..).for_each(|key| hub.resume(key));
        }
    }

    /// A consumer that may be in the list has been cancelled. Resuming it does nothing, so it may stay for a while.
    pub fn note_cancel(&mut self, hub: &Hub) {
        self.cancels += 1;
        if self.cancels * KEYS_PER_CANCEL >= self.keys.len() {
            self.keys.retain(|&key| hub.attachment(key).is_some());
            self.cancels = 0;
        }
    }
}
