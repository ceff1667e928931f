//! The memory of one shard's waiting messages: counted against its budget, and recycled.

use crate::message::{Message, Stored};

const MOST_SPARE_BYTES: usize = 4 << 20;

pub(crate) struct Pool {
    pub budget_bytes: usize,
    pub used_bytes: usize,
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl Pool {
    pub fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, used_bytes: 0, spare: Vec::new(), spare_bytes: 0 }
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

    #[inline]
    pub fn release(&mut self, stored: Stored) {
        self.used_bytes -= stored.footprint();
        let buffer = stored.into_buffer();
        if self.spare_bytes + buffer.capacity() <= MOST_SPARE_BYTES.min(self.budget_bytes / 8) {
            self.spare_bytes += buffer.capacity();
            self.spare.push(buffer);
        }
    }

    /// Whether less than this many quarters of the budget are in use.
    #[inline]
    pub fn is_below_quarters(&self, quarters: usize) -> bool {
        self.used_bytes < self.budget_bytes / 4 * quarters
    }
}
