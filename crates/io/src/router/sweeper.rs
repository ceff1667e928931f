//! Gives freed memory back to the system. mimalloc does that only while it allocates, which a router that has gone
//! quiet, or has reached its steady state, does not.

use std::time::Duration;
use std::{hint, thread};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::allocator::{release_free_memory, release_stale_memory};

const PAUSE: Duration = Duration::from_millis(500);

/// Wakes the sweeper, which sleeps for as long as nobody works.
pub(super) struct WorkSignal(Sender<()>);

impl WorkSignal {
    pub fn new() -> (Self, Receiver<()>) {
        let (sender, work) = bounded(1);
        (Self(sender), work)
    }

    #[inline]
    pub fn raise(&self) {
        if self.0.is_empty() {
            _ = self.0.try_send(());
        }
    }
}

/// Ends when the signal is dropped. `ask_threads` has the other threads call [`release_free_memory`].
pub(super) fn run_sweeper(work: &Receiver<()>, ask_threads: impl Fn()) {
    // mimalloc releases nothing for a thread that has never allocated.
    drop(hint::black_box(Box::new(0)));
    let works_during_pause = || {
        thread::sleep(PAUSE);
        work.try_recv().is_ok()
    };
    while work.recv().is_ok() {
        while works_during_pause() {
            release_stale_memory();
        }
        // The bulk goes here, so that no shard spends long on it.
        release_free_memory();
        ask_threads();
        // Being asked is work for a shard, and must not start another round.
        works_during_pause();
        release_free_memory();
    }
}
