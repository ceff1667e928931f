//! What the disk thread tells an operator.

use std::time::Duration;

use corelane_store::Usage;

/// The upper bounds of the buckets of sync times. One more has no bound.
const BOUNDS_US: [u64; 12] = [100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000];

#[derive(Clone, Copy, Debug, Default)]
pub struct DiskReport {
    pub usage: Usage,
    pub syncs: SyncTimes,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SyncTimes {
    pub total: Duration,
    buckets: [u64; BOUNDS_US.len() + 1],
}

impl SyncTimes {
    pub fn record(&mut self, time: Duration) {
        self.total += time;
        self.buckets[BOUNDS_US.partition_point(|&bound| Duration::from_micros(bound) < time)] += 1;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Each bound, with the number of syncs that took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        (0..self.buckets.len()).map(|index| {
            (BOUNDS_US.get(index).copied().map(Duration::from_micros), self.buckets[..=index].iter().sum())
        })
    }
}
