//! Carries what a watcher hears to a thread that has time for it. It never blocks the sender, and is bounded in bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

const MOST_BYTES: usize = 4 << 20;
/// What a letter costs beside its content.
const ENVELOPE_BYTES: usize = 128;

pub(super) struct Slot<T> {
    letters: Sender<(T, usize)>,
    waiting_bytes: Arc<AtomicUsize>,
}

pub(super) struct Mailbox<T> {
    letters: Receiver<(T, usize)>,
    waiting_bytes: Arc<AtomicUsize>,
}

pub(super) fn mailbox<T>() -> (Arc<Slot<T>>, Mailbox<T>) {
    let ((sender, letters), waiting_bytes) = (channel(), Arc::new(AtomicUsize::new(0)));
    (Arc::new(Slot { letters: sender, waiting_bytes: waiting_bytes.clone() }), Mailbox { letters, waiting_bytes })
}

impl<T> Slot<T> {
    /// False if there is no room.
    pub fn post(&self, bytes: usize, write: impl FnOnce() -> T) -> bool {
        let bytes = bytes + ENVELOPE_BYTES;
        let has_room = self.waiting_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes <= MOST_BYTES;
        if has_room {
            _ = self.letters.send((write(), bytes));
        } else {
            self.waiting_bytes.fetch_sub(bytes, Ordering::Relaxed);
        }
        has_room
    }
}

impl<T> Mailbox<T> {
    /// `None` once the slot has been dropped.
    pub fn take(&self) -> Option<T> {
        self.letters.recv().ok().map(|letter| self.open(letter))
    }

    pub fn take_before(&self, deadline: Instant) -> Option<T> {
        let time_left = deadline.checked_duration_since(Instant::now())?;
        self.letters.recv_timeout(time_left).ok().map(|letter| self.open(letter))
    }

    fn open(&self, (letter, bytes): (T, usize)) -> T {
        self.waiting_bytes.fetch_sub(bytes, Ordering::Relaxed);
        letter
    }
}
