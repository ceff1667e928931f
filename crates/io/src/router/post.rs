//! The mail between the router's threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corelane_core::access::PasswordCheck;
use corelane_core::{LaneBatch, Post, Request, ShardId};
use corelane_shard::{Mail, Shard};
use corelane_store::Batch;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::control_thread::ControlJob;
use super::disk_thread::DiskJob;
use super::sweeper::WorkSignal;
use crate::Doorbell;

pub(super) enum Letter {
    Mail(Mail),
    Call(Box<dyn FnOnce(&mut Shard) + Send>),
    Stop,
}

/// Reaches every shard. Each has one channel, in which each sender's order is kept.
pub(super) struct Shardboxes {
    boxes: Vec<(Sender<Letter>, Doorbell)>,
    /// The shards that have finished the first step of a clean stop.
    quiet: AtomicUsize,
    pub work: WorkSignal,
}

impl Shardboxes {
    pub fn new(boxes: Vec<(Sender<Letter>, Doorbell)>, work: WorkSignal) -> Self {
        Self { boxes, quiet: AtomicUsize::new(0), work }
    }

    pub fn ids(&self) -> impl Iterator<Item = ShardId> + Clone + use<> {
        (0..self.boxes.len() as u16).map(ShardId)
    }

    pub fn send(&self, to: ShardId, letter: Letter) {
        let (sender, doorbell) = &self.boxes[to.index()];
        // A shard that has stopped needs no more mail.
        _ = sender.send(letter);
        doorbell.ring();
    }

    /// The receiver is empty for good if the shard has stopped.
    pub fn call<T: Send + 'static>(
        &self,
        to: ShardId,
        call: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> Receiver<T> {
        let (reply, outcome) = bounded(1);
        self.send(to, Letter::Call(Box::new(move |shard| _ = reply.send(call(shard)))));
        outcome
    }

    pub fn send_to_all(&self, letter: impl Fn() -> Letter) {
        self.ids().for_each(|shard| self.send(shard, letter()));
    }

    pub fn report_quiet(&self) {
        self.quiet.fetch_add(1, Ordering::SeqCst);
        self.boxes.iter().for_each(|(_, doorbell)| doorbell.ring());
    }

    pub fn are_all_quiet(&self) -> bool {
        self.quiet.load(Ordering::SeqCst) == self.boxes.len()
    }
}

/// Where a shard's mail goes.
#[derive(Clone)]
pub(super) struct Postman {
    pub shards: Arc<Shardboxes>,
    pub control: Sender<ControlJob>,
    pub hasher: Sender<PasswordCheck>,
    pub disk: Sender<DiskJob>,
}

/// The control and disk threads outlive the shards, so these sends cannot fail.
impl Post for Postman {
    fn to_store(&mut self, from: ShardId, batch: Batch) {
        _ = self.disk.send(DiskJob::Commit(Some(from), batch));
    }

    fn to_control(&mut self, requests: Vec<Request>) {
        _ = self.control.send(ControlJob::Requests(requests));
    }

    fn to_hasher(&mut self, check: PasswordCheck) {
        _ = self.hasher.send(check);
    }

    fn to_shard(&mut self, to: ShardId, batch: LaneBatch) {
        self.shards.send(to, Letter::Mail(Mail::Lane(batch)));
    }
}
