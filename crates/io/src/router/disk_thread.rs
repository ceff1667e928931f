//! The one thread that touches the data directory. What arrives during a sync is the next group of batches.

use std::time::{Duration, Instant};

use corelane_core::{Node, ShardId};
use corelane_shard::Mail;
use corelane_store::{Batch, Directory, Error, Snapshot, Space, Store};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::post::{Letter, Shardboxes};
use crate::allocator::release_free_memory;

/// How long after its last work the store may tidy up, and how often a full disk is looked at again.
const IDLE: Duration = Duration::from_secs(1);

pub(super) enum DiskJob {
    /// A batch, and the shard that it is from. With no shard it is from the control thread.
    Commit(Option<ShardId>, Batch),
    Snapshot(Sender<std::io::Result<Snapshot>>),
}

/// Ends when the shards and the control thread have.
pub(super) fn run_disk(
    store: Store<Directory>,
    jobs: &Receiver<DiskJob>,
    control: &Sender<Batch>,
    boxes: &Shardboxes,
    node: &Node,
) {
    if let Err(error) = serve(store, jobs, control, boxes, node) {
        // After a failed sync nobody knows what the disk has, and a restart finds out.
        tracing::error!("stopping, so that nothing is acknowledged that could be lost: {error}");
        std::process::exit(1);
    }
}

fn serve(
    mut store: Store<Directory>,
    jobs: &Receiver<DiskJob>,
    control: &Sender<Batch>,
    boxes: &Shardboxes,
    node: &Node,
) -> Result<(), Error> {
    let (mut senders, mut batches) = (Vec::new(), Vec::new());
    let (mut announced, mut has_rested) = (Space::Ample, false);
    loop {
        let has_chores = store.maintain()?;
        store.take_damage().iter().for_each(|damage| tracing::error!("{damage}"));
        node.report_disk(|disk| disk.usage = store.usage());
        let space = store.space();
        if space != std::mem::replace(&mut announced, space) {
            report(space, store.used_bytes());
            boxes.send_to_all(|| Letter::Mail(Mail::Space(space)));
        }
        let first = match (has_chores, has_rested && space == Space::Ample) {
            (true, _) => jobs.recv_timeout(Duration::ZERO),
            (false, true) => jobs.recv().map_err(RecvTimeoutError::from),
            (false, false) => jobs.recv_timeout(IDLE),
        };
        match first {
            Ok(first) => {
                has_rested = false;
                for job in [first].into_iter().chain(jobs.try_iter().take(jobs.len())) {
                    match job {
                        DiskJob::Commit(sender, batch) => {
                            senders.push(sender);
                            batches.push(batch);
                        }
                        DiskJob::Snapshot(reply) => _ = reply.send(store.snapshot()?),
                    }
                }
                let (began, syncs) = (Instant::now(), batches.iter().any(Batch::needs_sync));
                store.commit(&mut batches)?;
                if syncs {
                    node.report_disk(|disk| disk.syncs.record(began.elapsed()));
                }
                for (sender, batch) in senders.drain(..).zip(batches.drain(..)) {
                    match sender {
                        Some(shard) => boxes.send(shard, Letter::Mail(Mail::Committed(batch))),
                        None => _ = control.send(batch),
                    }
                }
            }
            Err(RecvTimeoutError::Timeout) if has_chores => {}
            Err(RecvTimeoutError::Timeout) => {
                has_rested = true;
                store.handle_idle()?;
                release_free_memory();
            }
            Err(RecvTimeoutError::Disconnected) => return store.close(),
        }
    }
}

fn report(space: Space, used_bytes: u64) {
    let consequence = match space {
        Space::Ample => return tracing::info!(used_bytes, "the disk has room again"),
        Space::Near => "is near its limit: the publishers of the largest backlogs are held",
        Space::Full => "is at its limit: all publishers whose messages need it are held",
        Space::Exhausted => "has only its reserve left: messages that need it are refused",
    };
    tracing::warn!(used_bytes, "the disk {consequence}");
}
