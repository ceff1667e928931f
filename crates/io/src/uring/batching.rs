//! Decides when it pays to wait briefly for more input before taking a turn.
//!
//! When a large fleet sends one small message each, most of the cost is in waking, and in writing to the same
//! subscribers again and again. A short wait shares both. It would only add delay to light traffic, and would stall a
//! few pipelined peers that wait for their answers, so it takes many different sockets at a high rate to turn it on.

use std::time::{Duration, Instant};

pub(super) const BATCH_WAIT: Duration = Duration::from_micros(300);
const WINDOW: Duration = Duration::from_millis(5);
/// Above the 40,000 that 20,000 acknowledged messages a second can cause.
const MIN_SOCKETS_PER_SECOND: f64 = 45_000.0;
const MAX_MEAN_INPUT_BYTES: usize = 2048;

pub(super) struct Batching {
    window: u32,
    window_start: Instant,
    /// How many different sockets have brought input in this window.
    sockets: usize,
    input_bytes: usize,
    worthwhile: bool,
}

impl Batching {
    pub fn new(now: Instant) -> Self {
        Self { window: 1, window_start: now, sockets: 0, input_bytes: 0, worthwhile: false }
    }

    /// `last_window` is the socket's own note of when it was last counted.
    pub fn count_input(&mut self, last_window: &mut u32, bytes: usize) {
        self.sockets += usize::from(*last_window != self.window);
        self.input_bytes += bytes;
        *last_window = self.window;
    }

    /// Each window is judged by the one before it.
    pub fn is_worthwhile(&mut self, now: Instant) -> bool {
        let elapsed = now.saturating_duration_since(self.window_start);
        if elapsed >= WINDOW {
            let worthwhile = self.sockets as f64 >= MIN_SOCKETS_PER_SECOND * elapsed.as_secs_f64()
                && self.input_bytes <= self.sockets * MAX_MEAN_INPUT_BYTES;
            *self = Self { window: self.window.wrapping_add(1), worthwhile, ..Self::new(now) };
        }
        self.worthwhile
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict after one window in which `sockets` took turns to bring `inputs` of `bytes` each.
    fn after_window(sockets: usize, inputs: usize, bytes: usize) -> (Batching, bool) {
        let start = Instant::now();
        let mut batching = Batching::new(start);
        let mut notes = vec![0; sockets];
        (0..inputs).for_each(|input| batching.count_input(&mut notes[input % sockets], bytes));
        let verdict = batching.is_worthwhile(start + WINDOW);
        (batching, verdict)
    }

    #[test]
    fn a_busy_fleet_is_batched_until_it_falls_silent() {
        let (mut batching, verdict) = after_window(2000, 500, 180);
        assert!(verdict);
        assert!(!batching.is_worthwhile(batching.window_start + WINDOW));
    }

    #[test]
    fn light_traffic_few_sockets_and_bulk_are_not_batched() {
        assert!(!after_window(2000, 200, 180).1);
        assert!(!after_window(32, 5000, 180).1);
        assert!(!after_window(2000, 500, 65_536).1);
    }
}
