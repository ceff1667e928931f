//! Pauses that grow while something keeps failing.

use std::time::Duration;

pub(crate) struct Backoff {
    shortest: Duration,
    longest: Duration,
    growth: u32,
    next: Duration,
}

impl Backoff {
    /// For a connection.
    pub fn slow() -> Self {
        Self::between(Duration::from_millis(100), Duration::from_secs(5))
    }

    /// For a destination that is full.
    pub fn quick() -> Self {
        Self::between(Duration::from_millis(5), Duration::from_secs(1))
    }

    /// For a message that its other destinations get again at each try.
    pub fn steep() -> Self {
        Self { growth: 8, ..Self::between(Duration::from_millis(20), Duration::from_secs(5)) }
    }

    fn between(shortest: Duration, longest: Duration) -> Self {
        Self { shortest, longest, growth: 2, next: shortest }
    }

    /// A little shorter at random, so that a fleet does not return in step.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next.mul_f32(1.0 - fastrand::f32() / 4.0);
        self.next = (self.next * self.growth).min(self.longest);
        pause
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    pub fn reset(&mut self) {
        self.next = self.shortest;
    }
}
