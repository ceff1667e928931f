//! The delivering half of one channel: its tags, what is unacknowledged, and its channel-wide prefetch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corelane_core::{Delivery, Hub, Local, Message, Millis, NEVER, Settlement, Timer, Token};
use corelane_wire::amqp;

use super::ConsumerSpec;
use super::paused::Paused;
use super::unacked::{Pending, Unacked};
use crate::client::Client;

/// Counted for each unacknowledged get on top of its own bytes.
const GET_OVERHEAD_BYTES: usize = 192;

/// Where a channel's frames go.
#[derive(Clone, Copy)]
pub struct Address {
    pub token: Token,
    pub channel: u16,
    pub frame_max: u32,
}

impl Address {
    /// Writes a method, and then an AMQP message as its content.
    #[inline]
    pub fn write(self, message: &Message<'_>, local: &mut Local, write_method: impl FnOnce(&mut Vec<u8>, u16)) {
        local.ports.write(self.token, |out| {
            let len = message.body.len();
            write_method(out.tail(), self.channel);
            amqp::write_content_header(out.tail(), self.channel, len as u64, message.properties);
            let mut start = 0;
            while start < len {
                let end = len.min(start + amqp::max_body_chunk(self.frame_max));
                amqp::write_body_head(out.tail(), self.channel, end - start);
                message.write_body(start..end, out);
                amqp::write_body_end(out.tail());
                start = end;
            }
        });
    }
}

/// How a consumer, or a `basic.get`, takes its messages.
#[derive(Clone, Copy)]
pub struct Manner {
    pub no_ack: bool,
    pub timeout_ms: u32,
    /// A quorum queue tells how often a message has been delivered before.
    pub counts_deliveries: bool,
}

pub struct Window {
    pub address: Address,
    /// As in the client's profile.
    pub peer_vhost: Option<Arc<str>>,
    pub unacked: Unacked<Pending>,
    last_tag: u64,
    /// The limit on `pushed`, or 0 for none.
    prefetch: u16,
    /// Deliveries to consumers that have not been settled.
    pushed: usize,
    /// In the unacknowledged gets of all the connection's channels.
    fetched_bytes: Arc<AtomicUsize>,
    /// Consumers that have refused an offer because of `prefetch`.
    pub(super) awaiting_credit: Paused,
    /// When the connection's timer will next make it look for an overdue acknowledgement.
    checks_at: Millis,
}

impl Window {
    pub(super) fn new(address: Address, client: &Client) -> Self {
        let (peer_vhost, fetched_bytes) = (client.profile.peer_vhost.clone(), client.allowance.fetched_bytes.clone());
        let (unacked, awaiting_credit) = Default::default();
        Self {
            address,
            peer_vhost,
            unacked,
            last_tag: 0,
            prefetch: 0,
            pushed: 0,
            fetched_bytes,
            awaiting_credit,
            checks_at: NEVER,
        }
    }

    pub fn has_prefetch(&self) -> bool {
        self.prefetch > 0
    }

    /// The prefetch for a consumer's queue to keep to. Were it only the window's to enforce, a queue on another
    /// shard would send ahead, and its other consumers would go without.
    pub(super) fn prefetch_for(&self, spec: &ConsumerSpec) -> u32 {
        let shared = if spec.manner.no_ack { 0 } else { self.prefetch.into() };
        [spec.terms.prefetch, shared].into_iter().filter(|&limit| limit > 0).min().unwrap_or(0)
    }

    pub(super) fn set_prefetch(&mut self, prefetch: u16, hub: &mut Hub) {
        self.prefetch = prefetch;
        self.resume_consumers(hub);
    }

    #[inline]
    pub(super) fn has_credit(&self) -> bool {
        self.prefetch == 0 || self.pushed < usize::from(self.prefetch)
    }

    /// Gives a delivery its tag, and keeps it until it is acknowledged, if it will be.
    #[inline]
    pub(super) fn enter(&mut self, delivery: &Delivery<'_>, manner: Manner, is_pushed: bool, local: &mut Local) -> u64 {
        self.last_tag += 1;
        if !manner.no_ack {
            let (tag, queue, id) = (self.last_tag, delivery.queue, delivery.id);
            let mut fetched_bytes = 0;
            if !is_pushed {
                fetched_bytes = (delivery.message.size() + GET_OVERHEAD_BYTES) as u32;
                self.fetched_bytes.fetch_add(fetched_bytes as usize, Ordering::Relaxed);
            }
            let pending =
                Pending { tag, queue, id, delivered_at: local.now, timeout_ms: manner.timeout_ms, fetched_bytes };
            self.unacked.push(tag, pending);
            self.pushed += usize::from(is_pushed);
            self.check_by(pending.due_at(), local);
        }
        self.last_tag
    }

    #[inline]
    fn check_by(&mut self, at: Millis, local: &mut Local) {
        if at < self.checks_at {
            self.checks_at = at;
            local.timers.wake_by(Timer::Connection(self.address.token), at);
        }
    }

    /// A delivery whose time is up. If there is none, the timer is set for the next.
    pub fn overdue(&mut self, local: &mut Local) -> Option<Pending> {
        self.unacked.shrink();
        let checks_at = std::mem::replace(&mut self.checks_at, NEVER);
        if checks_at > local.now {
            self.check_by(checks_at, local);
            return None;
        }
        // Queues differ in their time-outs, so it need not be the oldest.
        let next = *self.unacked.iter().min_by_key(|pending| pending.due_at())?;
        self.check_by(next.due_at(), local);
        (next.due_at() <= local.now).then_some(next)
    }

    /// False, and no change, if the tag is unknown.
    #[inline]
    pub fn settle(&mut self, tag: u64, multiple: bool, settlement: Settlement, hub: &mut Hub) -> bool {
        let is_known = self.unacked.remove(tag, multiple, |pending| {
            refund(pending, &mut self.pushed, &self.fetched_bytes);
            hub.settle(pending.queue, pending.id, settlement);
        });
        self.resume_consumers(hub);
        is_known
    }

    pub fn requeue_all(&mut self, hub: &mut Hub) {
        self.settle(0, true, Settlement::Requeue, hub);
    }

    /// Settles a delivery that a transaction has taken out of `unacked`.
    pub fn settle_removed(&mut self, pending: Pending, settlement: Settlement, hub: &mut Hub) {
        refund(pending, &mut self.pushed, &self.fetched_bytes);
        hub.settle(pending.queue, pending.id, settlement);
        self.resume_consumers(hub);
    }

    /// Undoes a transaction's acknowledgements.
    pub fn restore(&mut self, removed: impl ExactSizeIterator<Item = Pending>, local: &mut Local) {
        let mut due_at = NEVER;
        self.unacked.restore(removed.map(|pending| {
            due_at = due_at.min(pending.due_at());
            (pending.tag, pending)
        }));
        self.check_by(due_at, local);
    }

    #[inline]
    fn resume_consumers(&mut self, hub: &mut Hub) {
        if !self.awaiting_credit.is_empty() && self.has_credit() {
            self.awaiting_credit.resume(hub);
        }
    }
}

#[inline]
fn refund(pending: Pending, pushed: &mut usize, fetched_bytes: &AtomicUsize) {
    match pending.fetched_bytes {
        0 => *pushed -= 1,
        bytes => _ = fetched_bytes.fetch_sub(bytes as usize, Ordering::Relaxed),
    }
}
