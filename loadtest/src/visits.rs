//! Works through many clients with blocking calls, a bounded number at a time.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;

use crate::error::Error;

/// Visits each index below `count` once, until a visit fails or returns false. Returns each thread's state.
pub fn visit_each<State: Send>(
    count: u32,
    threads: u32,
    new_state: impl Fn() -> State + Sync,
    visit: impl Fn(u32, &mut State) -> Result<bool, Error> + Sync,
) -> Result<Vec<State>, Error> {
    let (next, is_abandoned) = (AtomicU32::new(0), AtomicBool::new(false));
    let work = || {
        let mut state = new_state();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= count || is_abandoned.load(Ordering::Relaxed) {
                return Ok(state);
            }
            let outcome = visit(index, &mut state);
            is_abandoned.fetch_or(!matches!(outcome, Ok(true)), Ordering::Relaxed);
            outcome?;
        }
    };
    thread::scope(|scope| {
        let threads = (0..threads.min(count)).map(|_| thread::Builder::new().spawn_scoped(scope, work));
        let threads = threads.collect::<Result<Vec<_>, _>>().map_err(Error::system("start a thread"))?;
        threads.into_iter().map(|thread| thread.join().expect("a client's thread panicked")).collect()
    })
}
