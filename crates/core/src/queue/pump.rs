//! What a queue does when it is stirred: drop what must go, deliver what can go, and answer questions.

use super::Queue;
use super::backlog::Entry;
use super::consumers::Dealt;
use crate::death::DeathReason;
use crate::definition::{Overflow, QueueKind};
use crate::frontend::{Delivery, Outlets};
use crate::ids::{ConnectionId, Millis};
use crate::keys::Key;
use crate::local::Local;
use crate::message::{NEVER, Stored};
use crate::note::{Answer, Fetched, Note, Query, Refusal};
use crate::stats::DropReason;
use crate::timers::Timer;

/// A queue with more unused places for messages than this gives them back after a while.
const IDLE_CAPACITY: usize = 8;
const SHRINK_AFTER_MS: Millis = 2000;

#[must_use]
pub(crate) enum Fate {
    Lives,
    /// The queue must be deleted, and then whoever asked for that be told.
    Ends(Option<ConnectionId>),
}

impl Queue {
    pub fn pump(&mut self, local: &mut Local, outlets: &mut Outlets<'_>) -> Fate {
        // Still marked as stirred, so that nothing below asks for another pump.
        while let Some(head) = self.trimmed_head(local).then(|| self.backlog.head()).flatten() {
            let message = head.stored.message();
            let delivery =
                Delivery { message: &message, queue: self.id, id: head.id, earlier_deliveries: head.deliveries };
            let Some(dealt) = self.consumers.deal(&delivery, local, outlets) else {
                // The last credit has gone, and with it a quorum queue's reason to stay over its limit.
                self.trimmed_head(local);
                break;
            };
            let Some(entry) = self.backlog.pop() else { break };
            self.note_delivery(&entry);
            self.activity.progress_at = local.now;
            match dealt {
                Dealt::Settled => self.backlog.settle(entry, local),
                Dealt::Unacked(charge) => self.hand_out(entry, Some(charge), local),
            }
        }
        let fate = self.answer_queries(local);
        self.is_stirred = false;
        if let Fate::Ends(_) = fate {
            return fate;
        }
        let is_asked = self.rare.as_ref().is_some_and(|rare| !rare.queries.is_empty());
        let is_flowing = self.consumers.have_credit() || self.must_drop_head();
        let needs_head = is_flowing || is_asked || self.may_expire;
        let reads_ahead =
            is_flowing || is_asked || !self.consumers.is_empty() || self.activity.progress_at == local.now;
        self.backlog.load(needs_head, reads_ahead, self.id.key, local);
        self.plan_wake(local)
    }

    #[inline]
    fn note_delivery(&mut self, entry: &Entry) {
        self.backlog.mark_delivered(entry.id);
        self.activity.traffic.delivered += 1;
        self.activity.traffic.redelivered += u64::from(entry.deliveries > 0);
    }

    /// As in RabbitMQ, a quorum queue delivers what it can before it drops anything.
    #[inline]
    fn must_drop_head(&self) -> bool {
        self.spec.rules.overflow == Overflow::DropHead
            && self.is_over_limit(0, 0)
            && !(self.spec.kind == QueueKind::Quorum && self.consumers.have_credit())
    }

    /// When the head expires. A session finishes a delivery that it has begun [MQTT-4.3.3-7].
    #[inline]
    fn head_expires_at(&self) -> Millis {
        let head = self.backlog.head().filter(|head| head.deliveries == 0 || self.spec.kind != QueueKind::Session);
        head.map_or(NEVER, |head| head.stored.meta().expires_at)
    }

    /// Drops from the head what has expired or is over the limit. False if the next head is not in memory.
    #[inline]
    fn trimmed_head(&mut self, local: &mut Local) -> bool {
        loop {
            let reason = if self.must_drop_head() {
                DeathReason::MaxLength
            } else if self.may_expire && self.head_expires_at() <= local.now {
                DeathReason::Expired
            } else {
                return self.backlog.is_empty() || self.backlog.head().is_some();
            };
            let Some(entry) = self.backlog.pop() else { return false };
            self.activity.progress_at = local.now;
            self.kill(entry, reason, local);
        }
    }

    fn answer_queries(&mut self, local: &mut Local) -> Fate {
        while let Some(&(asker, query)) = self.rare.as_ref().and_then(|rare| rare.queries.front()) {
            let has_head = self.trimmed_head(local);
            if !has_head && (matches!(query, Query::Get) || self.must_drop_head()) {
                break;
            }
            self.rare().queries.pop_front();
            let answer = match query {
                Query::Inspect => {
                    self.note_use(local);
                    Answer::Counts { messages: self.backlog.ready().count, consumers: self.consumers.len() }
                }
                Query::Get => Answer::Fetched(self.fetch(local)),
                Query::Purge => {
                    let count = self.backlog.purge(self.spec.kind == QueueKind::Session, local);
                    local.count_drops(DropReason::Purged, count, self.drop_site(&[]));
                    self.sync(local);
                    Answer::Removed(count)
                }
                Query::Delete { if_empty: true, .. } if !self.backlog.is_empty() || self.consumers.have_transit() => {
                    Answer::Refused(Refusal::NotEmpty)
                }
                Query::Delete { if_unused: true, .. } if !self.consumers.is_empty() => Answer::Refused(Refusal::InUse),
                Query::Delete { .. } => return Fate::Ends(asker),
            };
            if let Some(asker) = asker {
                local.answer(asker, answer);
            }
        }
        Fate::Lives
    }

    /// Makes this turn's acknowledgements wait until what has been settled is on the disk.
    pub fn sync(&self, local: &mut Local) {
        if self.is_durable && self.backlog.has_logs() {
            local.journal.require_sync();
        }
    }

    fn fetch(&mut self, local: &mut Local) -> Option<Box<Fetched>> {
        self.note_use(local);
        let entry = self.backlog.pop()?;
        let fetched = Fetched {
            queue: self.id,
            id: entry.id,
            earlier_deliveries: entry.deliveries,
            remaining: self.backlog.ready().count,
            stored: Stored::new(&entry.stored.message()),
        };
        self.mark_delivering(local);
        self.note_delivery(&entry);
        self.hand_out(entry, None, local);
        self.trimmed_head(local);
        local.stats.delivered.add(1);
        Some(Box::new(fetched))
    }

    /// Sets the timer for the next thing that happens by itself, or ends a queue that has gone unused.
    fn plan_wake(&mut self, local: &mut Local) -> Fate {
        let unused_for = self.spec.rules.expires_ms.filter(|_| self.consumers.is_empty());
        let ends_at = unused_for.map_or(NEVER, |expires_ms| self.activity.used_at.saturating_add(expires_ms));
        if ends_at <= local.now {
            return Fate::Ends(None);
        }
        self.review_slack(local);
        let shrinks_at = if self.capacity() > IDLE_CAPACITY { local.now + SHRINK_AFTER_MS } else { NEVER };
        self.wake_by(ends_at.min(shrinks_at).min(self.head_expires_at()), local);
        Fate::Lives
    }

    fn capacity(&self) -> usize {
        self.backlog.capacity() + self.activity.unacked.capacity()
    }

    #[inline]
    pub(super) fn review_slack(&mut self, local: &mut Local) {
        if self.activity.unacked.is_empty() && self.backlog.is_empty() && self.capacity() > IDLE_CAPACITY {
            let bytes = self.capacity() * size_of::<super::Entry>();
            if !local.afford(&mut self.activity.slack, bytes) {
                self.shrink(local);
            }
        }
    }

    fn shrink(&mut self, local: &mut Local) {
        self.backlog.shrink();
        self.activity.unacked.shrink_to_fit();
        local.afford(&mut self.activity.slack, 0);
    }

    pub fn handle_timer(&mut self, local: &mut Local) {
        self.activity.wakes_at = None;
        // A busy queue keeps its capacity, and an idle one has no reason to wake again.
        let seen = (self.backlog.next_id(0), self.backlog.ready().count + self.activity.unacked.len() as u64);
        if std::mem::replace(&mut self.activity.seen_at_wake, seen) != seen {
            return self.stir(local);
        }
        self.shrink(local);
        if self.may_expire || self.spec.rules.expires_ms.is_some() {
            self.stir(local);
        }
    }

    /// Gives up everything that the queue holds, and tells those who depend on it.
    pub fn end(mut self, local: &mut Local) -> u64 {
        let ready = self.backlog.purge(false, local);
        local.count_drops(DropReason::QueueGone, ready + self.activity.unacked.len() as u64, self.drop_site(&[]));
        if let Some(activity) = self.activity.if_used() {
            local.afford(&mut activity.slack, 0);
            activity.unacked.drain().for_each(|(_, (entry, _))| local.pool.release(entry.stored));
        }
        if self.backlog.has_logs() {
            self.backlog.logs().for_each(|log| local.journal.drop_log(log));
        }
        if self.is_durable || self.spec.survives_restart() {
            local.journal.delete_prefix(&Key::prefix_of_owner(self.backlog.store_id));
        }
        self.consumers.ids().for_each(|consumer| local.send(consumer.shard, Note::Cancelled(consumer.key)));
        self.unblock(local);
        local.timers.cancel(Timer::Queue(self.id.key));
        ready
    }

    /// Those whose questions are still open.
    pub fn askers(&self) -> impl Iterator<Item = ConnectionId> {
        self.rare.iter().flat_map(|rare| &rare.queries).filter_map(|&(asker, _)| asker)
    }
}
