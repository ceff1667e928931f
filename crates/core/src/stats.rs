//! One shard's counters, which any thread may read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Why a message did not reach a subscriber or a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// No binding or subscription matched.
    Unrouted,
    /// The queue or the session ended.
    QueueGone,
    /// QoS 0 is not kept for an absent client.
    Offline,
    /// The subscriber's QoS 0 backlog was over its byte budget, or had stopped moving.
    SlowSubscriber,
    /// The packet is larger than the subscriber's Maximum Packet Size [MQTT-3.1.2-25].
    TooLargeForSubscriber,
    /// The routing key is not a legal MQTT topic name.
    IllegalTopic,
    Expired,
    /// A length or byte limit that the user set.
    QueueFull,
    /// The consumer rejected it, and the queue has no dead-letter exchange.
    Rejected,
    DeliveryLimit,
    /// It came back to a queue that it had died in, with no client's action in between.
    DeadLetterCycle,
    Purged,
    /// Refused, because the disk or the room for retained messages is full.
    NoRoom,
    /// Its file was damaged.
    Damaged,
    /// It is a will, or the output of a route made from afar, that its user may not publish.
    NotPermitted,
    /// A route could not make its output, and has no `otherwise`.
    CannotReshape,
    /// Routes have taken it there before.
    RouteLoop,
}

impl DropReason {
    pub const ALL: [(Self, &str); 17] = [
        (Self::Unrouted, "unrouted"),
        (Self::QueueGone, "queue_gone"),
        (Self::Offline, "offline"),
        (Self::SlowSubscriber, "slow_subscriber"),
        (Self::TooLargeForSubscriber, "too_large_for_subscriber"),
        (Self::IllegalTopic, "illegal_topic"),
        (Self::Expired, "expired"),
        (Self::QueueFull, "queue_full"),
        (Self::Rejected, "rejected"),
        (Self::DeliveryLimit, "delivery_limit"),
        (Self::DeadLetterCycle, "dead_letter_cycle"),
        (Self::Purged, "purged"),
        (Self::NoRoom, "no_room"),
        (Self::Damaged, "damaged"),
        (Self::NotPermitted, "not_permitted"),
        (Self::CannotReshape, "cannot_reshape"),
        (Self::RouteLoop, "route_loop"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// A number that only its shard changes, so that a change needs no locked instruction.
#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    #[inline]
    pub fn subtract(&self, amount: u64) {
        self.set(self.get() - amount);
    }
}

#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Stats {
    pub published: Count,
    pub delivered: Count,
    pub bytes_received: Count,
    pub bytes_sent: Count,
    pub mqtt_connected: Count,
    pub mqtt_sessions: Count,
    pub mqtt_subscriptions: Count,
    /// Kept up to date only while the disk is near its limit.
    pub(crate) largest_backlog_bytes: Count,
    drops: [Count; DropReason::ALL.len()],
}

impl Stats {
    #[inline]
    pub fn drops(&self, reason: DropReason) -> &Count {
        &self.drops[reason as usize]
    }
}
