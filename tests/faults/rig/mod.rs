//! A router in a process of its own, and blocking clients that share no code with it.

pub mod amqp;
pub mod authority;
pub mod command;
pub mod link;
pub mod mqtt;
pub mod numbered;
pub mod router;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long to wait for something that must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Polls for a state that the router announces with no event.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn heavy_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
