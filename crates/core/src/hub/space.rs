//! A filling disk: who is held, and when they go on.

use bstr::ByteSlice;
use corelane_store::Space;

use super::Hub;
use crate::ids::Millis;
use crate::timers::Timer;

const REVIEW_MS: Millis = 250;
/// A backlog below this is never what fills the disk.
const SMALL_BACKLOG_BYTES: u64 = 256 << 10;

impl Hub {
    pub fn handle_space(&mut self, space: Space) {
        self.local.space = space;
        self.review_space();
    }

    /// Near the limit, those who feed the largest backlogs are held. At the limit, all who feed the disk are.
    pub fn review_space(&mut self) {
        let local = &mut self.local;
        let largest = self.queues.values().map(|queue| queue.backlog.size_bytes()).max().unwrap_or(0);
        local.stats.largest_backlog_bytes.set(largest);
        let largest = local.node.stats.iter().map(|stats| stats.largest_backlog_bytes.get()).max().unwrap_or(0);
        local.blocking_backlog_bytes = match local.space {
            Space::Ample => u64::MAX,
            Space::Near => (largest / 2).max(SMALL_BACKLOG_BYTES),
            Space::Full | Space::Exhausted => 0,
        };
        let mut blocking = Vec::new();
        for queue in self.queues.values_mut().filter(|queue| queue.blocked_count() > 0) {
            if queue.backlog.size_bytes() < local.blocking_backlog_bytes {
                queue.unblock(local);
            } else {
                blocking.push(&*queue);
            }
        }
        if blocking.len() > std::mem::replace(&mut self.reported_blocking, blocking.len()) {
            blocking.sort_unstable_by_key(|queue| std::cmp::Reverse(queue.backlog.size_bytes()));
            for queue in blocking.iter().take(5) {
                tracing::warn!(
                    "the disk is near its limit: holding {} publishers of {} {:?}, which has {} messages of {} bytes \
                     in all (consume, purge or delete it, or raise --disk-limit)",
                    queue.blocked_count(),
                    if queue.session.is_some() { "MQTT session" } else { "queue" },
                    queue.name.as_bstr(),
                    queue.backlog.ready().count,
                    queue.backlog.ready().bytes,
                );
            }
        }
        if local.space != Space::Ample {
            local.timers.wake_by(Timer::Space, local.now + REVIEW_MS);
        }
    }
}
