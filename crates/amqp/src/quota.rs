//! What one connection may hold: memory that cannot go to disk, and consumers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corelane_core::{Name, Settings};

use crate::fault::{Outcome, fault};

const MOST_CONSUMERS: usize = 100_000;
/// Adding or removing one takes a queue time in proportion to those that it has.
const MOST_CONSUMERS_OF_A_QUEUE: usize = 4096;

/// Bounds the memory in one client's half-sent messages and uncommitted transactions, which cannot go to disk.
pub struct Allowance {
    used_bytes: usize,
    /// In unacknowledged gets, which have a limit of the same size. Its channels' windows keep the count.
    pub fetched_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

impl Allowance {
    pub fn new(settings: &Settings) -> Self {
        let limit_bytes = (settings.memory_limit_bytes / 8).max(2 * settings.max_message_bytes + (1 << 20));
        Self { used_bytes: 0, fetched_bytes: Arc::default(), limit_bytes }
    }

    pub fn check_gets(&self) -> Outcome {
        if self.fetched_bytes.load(Ordering::Relaxed) > self.limit_bytes {
            return Err(fault!(ResourceError, "unacknowledged gets hold more than {} bytes", self.limit_bytes));
        }
        Ok(())
    }

    /// The bytes are counted even if they are too many.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Outcome {
        self.used_bytes += bytes;
        if self.used_bytes > self.limit_bytes {
            let limit = self.limit_bytes;
            return Err(fault!(ResourceError, "unfinished messages and transactions hold more than {limit} bytes"));
        }
        Ok(())
    }

    #[inline]
    pub fn give_back(&mut self, bytes: usize) {
        self.used_bytes -= bytes;
    }
}

/// Counts the consumers on all of a connection's channels.
#[derive(Default)]
pub struct ConsumerTally {
    total: usize,
    by_queue: HashMap<Name, usize>,
}

impl ConsumerTally {
    /// The code is the one with which RabbitMQ enforces `consumer_max_per_channel`.
    pub fn check_room(&self, queue: &[u8]) -> Outcome {
        if self.total >= MOST_CONSUMERS {
            Err(fault!(NotAllowed, "reached maximum ({MOST_CONSUMERS}) of consumers per connection"))
        } else if self.by_queue.get(queue).is_some_and(|&count| count >= MOST_CONSUMERS_OF_A_QUEUE) {
            Err(fault!(
                NotAllowed,
                "reached maximum ({MOST_CONSUMERS_OF_A_QUEUE}) of consumers of one queue per connection"
            ))
        } else {
            Ok(())
        }
    }

    pub fn add(&mut self, queue: Name) {
        self.total += 1;
        *self.by_queue.entry(queue).or_default() += 1;
    }

    pub fn remove(&mut self, queue: &[u8]) {
        self.total -= 1;
        match self.by_queue.get_mut(queue) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.by_queue.remove(queue),
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = &[u8]> {
        self.by_queue.keys().map(|queue| &**queue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_has_room_for_a_consumer_again_when_one_has_gone() {
        let mut tally = ConsumerTally::default();
        for consumer in 0..MOST_CONSUMERS {
            let queue = Name::from((consumer / 100).to_string().as_bytes());
            tally.check_room(&queue).unwrap();
            tally.add(queue);
        }
        assert!(tally.check_room(b"another").is_err());
        tally.remove(b"0");
        assert!(tally.check_room(b"another").is_ok());
    }
}
