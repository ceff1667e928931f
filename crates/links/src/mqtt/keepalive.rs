//! Pings the remote twice in each keep-alive, and notices when it has stalled.

use std::time::Duration;

use tokio::time::Instant;

use corelane_wire::mqtt::client;

use super::ending::Ending;

/// With a keep-alive of zero the remote expects no pings, but a stall must still be found.
const FALLBACK: Duration = Duration::from_secs(60);

pub(super) struct Keepalive {
    period: Duration,
    pinged_at: Instant,
    unanswered: u32,
    /// The last ping still waits behind other output.
    is_ping_queued: bool,
    /// The last sign of life, or the first unanswered ping if that is later.
    waiting_since: Instant,
}

impl Keepalive {
    pub fn new(period: Duration, now: Instant) -> Self {
        let period = if period.is_zero() { FALLBACK } else { period };
        Self { period, pinged_at: now, unanswered: 0, is_ping_queued: false, waiting_since: now }
    }

    pub fn deadline(&self) -> Instant {
        let next_ping = self.pinged_at + self.period / 2;
        if self.unanswered > 0 { next_ping.min(self.waiting_since + self.period) } else { next_ping }
    }

    pub fn handle_time(&mut self, now: Instant, out: &mut Vec<u8>) -> Result<(), Ending> {
        if self.unanswered > 0 && now >= self.waiting_since + self.period {
            return Err(Ending::Silent);
        }
        if now >= self.pinged_at + self.period / 2 {
            self.ping(now, out);
        }
        Ok(())
    }

    pub fn ping(&mut self, now: Instant, out: &mut Vec<u8>) {
        client::write_pingreq(out);
        if self.unanswered == 0 {
            (self.waiting_since, self.is_ping_queued) = (now, true);
        }
        self.unanswered += 1;
        self.pinged_at = now;
    }

    /// When the last ping was sent, if every ping has now been answered.
    pub fn handle_pong(&mut self) -> Option<Instant> {
        self.unanswered = self.unanswered.saturating_sub(1);
        (self.unanswered == 0).then_some(self.pinged_at)
    }

    /// The remote has been heard, or could not have been because the link is not reading.
    pub fn excuse(&mut self, now: Instant) {
        self.waiting_since = now;
    }

    /// A slow line is not a dead one. Later writes prove nothing, since the kernel takes them either way.
    pub fn handle_write(&mut self, now: Instant, is_flushed: bool) {
        if self.is_ping_queued {
            (self.waiting_since, self.is_ping_queued) = (now, !is_flushed);
        }
    }
}
