//! What reaches a shard from the other threads.

use corelane_core::access::PasswordCheck;
use corelane_core::{LaneBatch, Note, Post, Request, ShardId};
use corelane_store::{Batch, Space};

/// Mail from one sender must arrive in the order in which it was sent.
pub enum Mail {
    Lane(LaneBatch),
    Control(Vec<Note>),
    /// The store has written the shard's oldest batch.
    Committed(Batch),
    Space(Space),
}

/// A [`Post`] that only collects, for running shards without threads.
#[derive(Default)]
pub struct Mailbag {
    pub for_store: Vec<(ShardId, Batch)>,
    pub for_control: Vec<Request>,
    pub for_hasher: Vec<PasswordCheck>,
    pub for_shards: Vec<(ShardId, LaneBatch)>,
}

impl Post for Mailbag {
    fn to_store(&mut self, from: ShardId, batch: Batch) {
        self.for_store.push((from, batch));
    }

    fn to_control(&mut self, requests: Vec<Request>) {
        self.for_control.extend(requests);
    }

    fn to_hasher(&mut self, check: PasswordCheck) {
        self.for_hasher.push(check);
    }

    fn to_shard(&mut self, to: ShardId, batch: LaneBatch) {
        self.for_shards.push((to, batch));
    }
}
