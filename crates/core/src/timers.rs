//! One shard's deadlines.

use std::cmp::Reverse;

use priority_queue::PriorityQueue;

use crate::ids::{Millis, QueueKey, Token};

/// What a deadline is for. Each has one deadline at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    /// A connection may have been silent, or slow to log in or to close, for too long.
    Silence(Token),
    /// The connection's protocol has something to do.
    Connection(Token),
    /// An absent MQTT session's will or end is due.
    Session(u32),
    /// A message or the queue itself may have expired, or the queue has memory to give back.
    Queue(QueueKey),
    /// Large packets are waiting for their turn, and those that have it may have stalled.
    Uploads,
    /// The disk is near its limit, and holds need a review.
    Space,
    /// A retained message may have expired.
    Retained,
    /// The `$SYS` topics need a refresh.
    Sys,
}

#[derive(Default)]
pub struct Timers(PriorityQueue<Timer, Reverse<Millis>, foldhash::fast::RandomState>);

impl Timers {
    /// Sets a deadline, unless the timer already has an earlier one.
    pub fn wake_by(&mut self, timer: Timer, at: Millis) {
        self.0.push_increase(timer, Reverse(at));
    }

    pub fn cancel(&mut self, timer: Timer) {
        self.0.remove(&timer);
    }

    pub fn next(&self) -> Option<Millis> {
        self.0.peek().map(|(_, at)| at.0)
    }

    pub fn pop_due(&mut self, now: Millis) -> Option<Timer> {
        (self.next()? <= now).then(|| self.0.pop()).flatten().map(|(timer, _)| timer)
    }
}
