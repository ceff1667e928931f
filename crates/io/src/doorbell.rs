//! How any thread asks a shard for a turn.

use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

/// Makes one shard take a turn soon. Clones ring the same shard.
#[derive(Clone, Default)]
pub struct Doorbell(Arc<Bell>);

/// Aligned so that two shards' bells never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Bell {
    state: AtomicU8,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Doorbell {
    /// Whatever was queued before this call is seen by a later [`begin_turn`](crate::Engine::begin_turn).
    /// Only the first ring of a sleeping shard costs a system call.
    pub fn ring(&self) {
        // Always a write, even when already rung: it is what publishes the caller's work to `answer`.
        if self.0.state.swap(RUNG, Ordering::AcqRel) == ASLEEP
            && let Some(wake) = self.0.wake.get()
        {
            wake();
        }
    }

    /// Says how to interrupt the driver's wait. A driver does so once, before it first sleeps.
    pub(crate) fn connect(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.0.wake.get_or_init(|| Box::new(wake));
    }

    /// Takes the rings so far. A turn must follow.
    pub(crate) fn answer(&self) {
        self.0.state.swap(AWAKE, Ordering::AcqRel);
    }

    /// Announces a sleep, unless the bell has rung since it was answered.
    pub(crate) fn try_sleep(&self) -> bool {
        self.0.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

impl fmt::Debug for Doorbell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Doorbell").finish_non_exhaustive()
    }
}
