//! The threads on which librdkafka may block. Nothing joins them, because closing a client can take seconds.

use std::io;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

static RUNNING: Mutex<usize> = Mutex::new(0);
static ONE_HAS_ENDED: Condvar = Condvar::new();

/// Wakes its thread when it is dropped, so that the thread sees that the link has gone.
pub(super) struct Worker(Thread);

impl Worker {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let counted = Counted::new();
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            work();
            drop(counted);
        })?;
        Ok(Self(handle.thread().clone()))
    }

    pub fn wake(&self) {
        self.0.unpark();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.wake();
    }
}

/// Lets the consumers of links that have been dropped commit and leave their groups, before the process ends.
pub(crate) fn wait_for_threads() {
    const PATIENCE: Duration = Duration::from_secs(2);
    ONE_HAS_ENDED.wait_while_for(&mut RUNNING.lock(), |running| *running > 0, PATIENCE);
}

struct Counted;

impl Counted {
    fn new() -> Self {
        *RUNNING.lock() += 1;
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        *RUNNING.lock() -= 1;
        ONE_HAS_ENDED.notify_all();
    }
}
