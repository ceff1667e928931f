//! What one shard, or the control thread, has to tell the store, and what the store has not answered yet.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;

use corelane_store::{Batch, LogId};
use serde::Serialize;

use crate::ids::ConnectionId;
use crate::keys::{self, Key};
use crate::message::Message;
use crate::tickets::Ticket;

const MOST_SPARE_BATCHES: usize = 8;

struct Submitted {
    /// The first ticket that waits for it, if any does.
    holds_back: Option<Ticket>,
    bytes: usize,
}

#[derive(Default)]
pub struct Journal {
    batch: Batch,
    /// The open batch has something that acknowledgements must wait for.
    is_awaited: bool,
    /// This turn's answers to other shards rely on a batch that has been submitted.
    relies_on_submitted: bool,
    /// The message that is being routed is in the open batch.
    has_record: bool,
    /// The writes that acknowledgements wait for, counted since the start.
    pub(crate) writes: u64,
    submitted: VecDeque<Submitted>,
    submitted_bytes: usize,
    /// The batches that have come back, counted since the start.
    pub(crate) committed: u64,
    /// Publishers that wait for the disk to catch up.
    pub(crate) slowed: Vec<ConnectionId>,
    spare: Vec<Batch>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Journal {
    pub fn put(&mut self, key: &Key<'_>, value: &impl Serialize) {
        self.value.clear();
        self.value = keys::encode(value, take(&mut self.value));
        self.put_value(key);
    }

    pub(crate) fn put_message(&mut self, key: &Key<'_>, message: &Message<'_>) {
        self.value.clear();
        message.encode_into(&mut self.value);
        self.put_value(key);
    }

    fn put_value(&mut self, key: &Key<'_>) {
        self.encode_key(key);
        self.batch.put(&self.key, &self.value);
        self.value.shrink_to(64 << 10);
    }

    pub fn delete(&mut self, key: &Key<'_>) {
        self.encode_key(key);
        self.batch.delete(&self.key);
    }

    fn encode_key(&mut self, key: &Key<'_>) {
        self.key.clear();
        self.key = keys::encode(key, take(&mut self.key));
        self.note_write();
    }

    pub fn delete_prefix(&mut self, prefix: &[u8]) {
        self.batch.delete_prefix(prefix);
        self.note_write();
    }

    pub fn drop_log(&mut self, log: LogId) {
        self.batch.drop_log(log);
        self.note_write();
    }

    /// Makes this turn's tickets wait until its settlements are on the disk too.
    pub(crate) fn require_sync(&mut self) {
        self.batch.require_sync();
        self.note_write();
    }

    /// Makes this turn's answers to other shards wait for what earlier turns have written, as tickets always do.
    pub(crate) fn rely_on_submitted(&mut self) {
        self.relies_on_submitted = true;
    }

    #[inline]
    fn note_write(&mut self) {
        self.is_awaited = true;
        self.writes += 1;
    }

    /// Starts on another message. Its body is written once, however many queues it is placed in.
    #[inline]
    pub(crate) fn begin_message(&mut self) {
        self.has_record = false;
    }

    pub(crate) fn place(&mut self, message: &Message<'_>, log: LogId, seq: u64, durable: bool) {
        if !self.has_record {
            let parts = [&message.record_head(), message.exchange, message.name, message.properties, message.body];
            self.batch.append(&parts, message.body.len() as u32);
            self.has_record = true;
        }
        self.value.clear();
        message.write_note(&mut self.value);
        self.batch.place(log, seq, &self.value, durable);
        self.note_write();
    }

    #[inline]
    pub(crate) fn settle(&mut self, log: LogId, seqs: Range<u64>) {
        self.batch.settle(log, seqs);
    }

    pub(crate) fn read(&mut self, log: LogId, from_seq: u64, max_bytes: usize, cookie: u64) {
        self.batch.read(log, from_seq, max_bytes, cookie);
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// The bytes that the store has not answered for.
    #[inline]
    pub(crate) fn outstanding_bytes(&self) -> usize {
        self.submitted_bytes + self.batch.len()
    }

    /// The value of `committed` from which this turn's writes are safe.
    pub(crate) fn safe_from(&mut self) -> u64 {
        let must_wait = take(&mut self.relies_on_submitted) || self.is_awaited;
        if must_wait { self.committed + self.submitted.len() as u64 + u64::from(self.is_awaited) } else { 0 }
    }

    pub(crate) fn first_held(&self) -> Option<Ticket> {
        self.submitted.iter().find_map(|submitted| submitted.holds_back)
    }

    /// Closes the open batch, for which the tickets from `first` on may be waiting.
    pub fn submit(&mut self, first: Ticket) -> Option<Batch> {
        if self.batch.is_empty() {
            return None;
        }
        let bytes = self.batch.len();
        self.submitted_bytes += bytes;
        self.submitted.push_back(Submitted { holds_back: take(&mut self.is_awaited).then_some(first), bytes });
        Some(std::mem::replace(&mut self.batch, self.spare.pop().unwrap_or_default()))
    }

    /// Takes back the oldest submitted batch.
    pub fn handle_committed(&mut self, mut batch: Batch) {
        self.submitted_bytes -= self.submitted.pop_front().map_or(0, |submitted| submitted.bytes);
        self.committed += 1;
        if self.spare.len() < MOST_SPARE_BATCHES {
            batch.clear();
            self.spare.push(batch);
        }
    }
}
