//! The router's time.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use corelane_core::Millis;

/// Wall time at the start, and monotonic time from there on.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
    pub started_at: Millis,
}

pub(super) static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::start);

/// The time as the shards have it. Unlike the system's, it is never set.
pub fn now() -> Millis {
    CLOCK.millis_at(Instant::now())
}

impl Clock {
    fn start() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { started: Instant::now(), started_at: since_epoch.as_millis() as Millis }
    }

    pub fn millis_at(self, instant: Instant) -> Millis {
        self.started_at + instant.duration_since(self.started).as_millis() as Millis
    }

    pub fn instant_at(self, at: Millis) -> Option<Instant> {
        self.started.checked_add(Duration::from_millis(at.saturating_sub(self.started_at)))
    }
}
