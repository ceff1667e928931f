//! What all shards share, apart from the routing tables.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::quality::FixedState;
use parking_lot::{Mutex, RwLock};

use crate::access::Logins;
use crate::ids::{Millis, ShardId, VhostId};
use crate::report::DiskReport;
use crate::retained::Retained;
use crate::settings::Settings;
use crate::stats::{Count, Stats};

pub struct Node {
    pub settings: Settings,
    pub started_at: Millis,
    pub(crate) stats: Vec<Arc<Stats>>,
    pub(crate) retained: RwLock<Retained>,
    pub(crate) logins: Logins,
    disk: Mutex<DiskReport>,
    next_serial: AtomicU64,
    sys_refreshed_at: AtomicU64,
}

impl Node {
    /// `highest_store_id` is the highest that the data directory mentions.
    pub fn new(settings: Settings, now: Millis, highest_store_id: u64) -> Self {
        Self {
            stats: (0..settings.shards).map(|_| Arc::default()).collect(),
            settings,
            started_at: now,
            retained: RwLock::default(),
            disk: Mutex::default(),
            logins: Logins::default(),
            sys_refreshed_at: AtomicU64::new(0),
            // Starting from the clock also avoids the ids of queues that have been deleted.
            next_serial: AtomicU64::new((highest_store_id + 1).max(now << 12)),
        }
    }

    /// A number that this data directory has never used: a queue's store id, or part of a generated name.
    pub fn next_serial(&self) -> u64 {
        self.next_serial.fetch_add(1, Relaxed)
    }

    /// The shard that owns a client id, or that writes a retained topic to the store.
    pub fn home_of(&self, vhost: VhostId, name: &[u8]) -> ShardId {
        match self.settings.shards {
            1 => ShardId(0),
            shards => ShardId((FixedState::default().hash_one((vhost, name)) % u64::from(shards)) as u16),
        }
    }

    /// One counter, summed over the shards.
    pub fn total(&self, counter: impl Fn(&Stats) -> &Count) -> u64 {
        self.by_shard(counter).sum()
    }

    pub fn by_shard(&self, counter: impl Fn(&Stats) -> &Count) -> impl Iterator<Item = u64> {
        self.stats.iter().map(move |stats| counter(stats).get())
    }

    pub fn disk(&self) -> DiskReport {
        *self.disk.lock()
    }

    pub fn report_disk(&self, update: impl FnOnce(&mut DiskReport)) {
        update(&mut self.disk.lock());
    }

    /// Whether the caller is to refresh the `$SYS` topics: nobody has done so within `fresh_ms`.
    pub fn claim_sys_refresh(&self, now: Millis, fresh_ms: Millis) -> bool {
        self.sys_refreshed_at.fetch_update(Relaxed, Relaxed, |at| (at + fresh_ms <= now).then_some(now)).is_ok()
    }

    pub fn retained_count(&self) -> usize {
        self.retained.read().len()
    }
}
