//! One queue, be it an AMQP queue, an MQTT session or a shared subscription: what it takes in and gets back.

mod backlog;
mod consumers;
mod pump;
mod report;
mod turns;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use corelane_store::Space;
use corelane_wire::mqtt::QoS;
use foldhash::fast::{FixedState, RandomState};
use indexmap::IndexSet;

use crate::death::DeathReason;
use crate::definition::{Overflow, QueueKind, QueueRules, QueueSpec};
use crate::frontend::{Delivery, OutletId, Outlets};
use crate::hub::DeadLetter;
use crate::ids::{ConnectionId, DeliveryId, Millis, Name, QueueId, VhostId};
use crate::keys::{Key, Part};
use crate::lazy::Lazy;
use crate::local::Local;
use crate::message::{Message, NEVER};
use crate::note::{ConsumerId, ConsumerTerms, Note, Query, Settlement};
use crate::policy::Policy;
use crate::pool::Slack;
use crate::report::Traffic;
use crate::stats::DropReason;
use crate::timers::Timer;

pub use backlog::RestoredLevel;
use backlog::{Backlog, Entry};
use consumers::{Charge, Consumers, Dealt};
pub(crate) use pump::Fate;

/// A QoS 0 backlog that has not moved for this long takes no more.
const STALL_MS: Millis = 10_000;

/// Whether a queue took a message, and what that cost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intake {
    InMemory,
    OnDisk,
    Refused,
}

/// The state that few queues need.
#[derive(Default)]
struct Rare {
    queries: VecDeque<(Option<ConnectionId>, Query)>,
    /// The publishers that are held because this backlog is filling the disk.
    blocked: IndexSet<ConnectionId, RandomState>,
    members: u32,
    kept_members: u32,
    /// The spec without the policy, while one applies.
    declared: Option<Arc<QueueSpec>>,
}

/// The state that a queue needs from its first message or deadline on.
#[derive(Default)]
pub(crate) struct Activity {
    traffic: Traffic,
    /// No client chooses these keys. With a fixed hasher the capacity, which sets timers, is the same in every run.
    unacked: HashMap<DeliveryId, (Entry, Option<Charge>), FixedState>,
    slack: Slack,
    /// When the backlog last moved or began.
    progress_at: Millis,
    /// Kept only for a queue that expires.
    used_at: Millis,
    /// When the queue's timer is due.
    wakes_at: Option<Millis>,
    /// The next id and the number of messages when the timer was last due.
    seen_at_wake: (DeliveryId, u64),
    /// The last message that was routed here, and this queue's place among its targets.
    pub routed: (u64, u32),
}

crate::blank!(Activity);

pub(crate) struct Queue {
    pub id: QueueId,
    pub vhost: VhostId,
    /// For a session, its client id.
    pub name: Name,
    /// With the rules of its policy.
    pub spec: Arc<QueueSpec>,
    /// For a session, its index in the MQTT frontend.
    pub session: Option<u32>,
    /// Persistent messages go to the journal. For a session or a group this changes over time.
    pub is_durable: bool,
    pub backlog: Backlog,
    pub consumers: Consumers,
    pub activity: Lazy<Activity>,
    rare: Option<Box<Rare>>,
    /// The byte limit, which may come from the settings.
    max_bytes: u64,
    is_stirred: bool,
    may_expire: bool,
    /// The store knows that messages are being delivered.
    is_marked_delivering: bool,
}

fn max_bytes(rules: &QueueRules, local: &Local) -> u64 {
    let default_bytes = local.node.settings.default_backlog_bytes.filter(|_| rules.max_length.is_none());
    rules.max_bytes.or(default_bytes).unwrap_or(u64::MAX)
}

impl Queue {
    pub fn new(
        id: QueueId,
        vhost: VhostId,
        name: Name,
        spec: Arc<QueueSpec>,
        store_id: u64,
        local: &mut Local,
    ) -> Self {
        let rules = &spec.rules;
        let mut queue = Self {
            id,
            vhost,
            name,
            session: None,
            is_durable: spec.survives_restart() && spec.kind != QueueKind::Group,
            backlog: Backlog::new(store_id, rules.max_priority),
            consumers: Consumers::default(),
            activity: Lazy::default(),
            rare: None,
            max_bytes: max_bytes(rules, local),
            is_stirred: false,
            may_expire: false,
            is_marked_delivering: false,
            spec,
        };
        queue.note_use(local);
        queue.stir(local);
        queue
    }

    pub fn restore(&mut self, levels: &[RestoredLevel], local: &mut Local) {
        self.backlog.restore(levels);
        self.restart_stall_clock(local);
        // A session's head is looked at when its client returns.
        self.may_expire = self.spec.kind != QueueKind::Session;
        if levels.iter().any(|level| level.delivered_before > 0) {
            self.is_marked_delivering = true;
            self.mark_resting(local);
        }
    }

    /// Takes on the rules of a policy, or goes back to its own.
    pub fn obey(&mut self, policy: Option<&Policy>, local: &mut Local) {
        let declared = self.rare.as_mut().and_then(|rare| rare.declared.take());
        if declared.is_none() && policy.is_none() {
            return;
        }
        self.spec = declared.unwrap_or_else(|| self.spec.clone());
        if let Some(policy) = policy {
            let ruled = Arc::new(QueueSpec { rules: policy.rules_for(&self.spec), ..QueueSpec::clone(&self.spec) });
            self.rare().declared = Some(std::mem::replace(&mut self.spec, ruled));
        }
        self.max_bytes = max_bytes(&self.spec.rules, local);
        self.note_use(local);
        self.stir(local);
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    fn restart_stall_clock(&mut self, local: &Local) {
        if !self.backlog.is_empty() {
            self.activity.progress_at = local.now;
        }
    }

    fn note_use(&mut self, local: &Local) {
        if self.spec.rules.expires_ms.is_some() {
            self.activity.used_at = local.now;
        }
    }

    /// Has the queue pumped before the shard reads on.
    #[inline]
    pub fn stir(&mut self, local: &mut Local) {
        if !std::mem::replace(&mut self.is_stirred, true) {
            local.stirred.push_back(self.id.key);
        }
    }

    #[inline]
    fn wake_by(&mut self, at: Millis, local: &mut Local) {
        if at < self.activity.wakes_at.unwrap_or(NEVER) {
            self.activity.wakes_at = Some(at);
            local.timers.wake_by(Timer::Queue(self.id.key), at);
        }
    }

    /// Takes a message: straight to a consumer if one is waiting, and else into the backlog.
    #[inline]
    pub fn accept(&mut self, message: &mut Message<'_>, local: &mut Local, outlets: &mut Outlets<'_>) -> Intake {
        let rules = &self.spec.rules;
        if let Some(ttl_ms) = rules.message_ttl_ms {
            message.meta.expires_at = message.meta.expires_at.min(local.now.saturating_add(ttl_ms));
        }
        if rules.overflow != Overflow::DropHead && self.is_over_limit(1, message.body.len()) {
            return self.refuse_as_full(message, local);
        }
        let id = self.backlog.next_id(message.meta.priority);
        let durable = self.stores(message);
        if durable && local.space == Space::Exhausted {
            local.count_drop(DropReason::NoRoom, self.drop_site(message.name));
            return Intake::Refused;
        }
        let traffic = &mut self.activity.traffic;
        traffic.published += 1;
        self.may_expire |= message.meta.expires_at != NEVER;
        if self.backlog.is_empty() {
            let delivery = Delivery { message, queue: self.id, id, earlier_deliveries: 0 };
            if let Some(dealt) = self.consumers.deal(&delivery, local, outlets) {
                self.backlog.mark_delivered(id);
                traffic.delivered += 1;
                let Dealt::Unacked(charge) = dealt else { return Intake::InMemory };
                let entry = self.backlog.keep(id, message, durable, local);
                self.hand_out(entry, Some(charge), local);
                return if durable { Intake::OnDisk } else { Intake::InMemory };
            }
            self.activity.progress_at = local.now;
        }
        self.add_to_backlog(id, message, durable, local)
    }

    #[inline]
    fn stores(&self, message: &Message<'_>) -> bool {
        self.is_durable && (message.meta.qos != QoS::AtMostOnce || self.spec.kind == QueueKind::Quorum)
    }

    #[inline]
    fn is_over_limit(&self, more: u64, more_bytes: usize) -> bool {
        let ready = self.backlog.ready();
        self.spec.rules.max_length.is_some_and(|most| ready.count + more > most)
            || ready.bytes + more_bytes as u64 > self.max_bytes
    }

    #[cold]
    fn refuse_as_full(&mut self, message: &Message<'_>, local: &mut Local) -> Intake {
        if self.spec.rules.overflow == Overflow::RejectAndDeadLetter {
            let entry = self.backlog.keep(self.backlog.next_id(0), message, false, local);
            self.kill(entry, DeathReason::MaxLength, local);
        } else {
            local.count_drop(DropReason::QueueFull, self.drop_site(message.name));
        }
        Intake::Refused
    }

    fn add_to_backlog(&mut self, id: DeliveryId, message: &Message<'_>, durable: bool, local: &mut Local) -> Intake {
        let pages = self.backlog.must_page(id, !self.consumers.is_empty(), local);
        if let Some(reason) = self.reason_to_skip(message, pages, local) {
            local.count_drop(reason, self.drop_site(message.name));
            return Intake::InMemory;
        }
        if !pages {
            let entry = self.backlog.keep(id, message, durable, local);
            self.backlog.push(entry);
        } else if local.space == Space::Exhausted {
            local.count_drop(DropReason::NoRoom, self.drop_site(message.name));
            return Intake::Refused;
        } else {
            self.backlog.push_paged(id, message, durable, local);
        }
        self.stir(local);
        if pages || durable { Intake::OnDisk } else { Intake::InMemory }
    }

    /// MQTT subscribers are not owed QoS 0 messages at any price.
    fn reason_to_skip(&self, message: &Message<'_>, pages: bool, local: &Local) -> Option<DropReason> {
        if message.meta.qos != QoS::AtMostOnce || !matches!(self.spec.kind, QueueKind::Session | QueueKind::Group) {
            return None;
        }
        if self.consumers.is_empty() {
            return Some(DropReason::Offline);
        }
        let is_too_slow = self.backlog.size_bytes() > local.node.settings.qos0_backlog_bytes
            || (!self.backlog.is_empty() && local.now - self.activity.progress_at > STALL_MS)
            || (pages && local.space != Space::Ample);
        is_too_slow.then_some(DropReason::SlowSubscriber)
    }

    /// Keeps a delivered message until it is settled.
    #[inline]
    fn hand_out(&mut self, mut entry: Entry, charge: Option<Charge>, local: &mut Local) {
        entry.deliveries += 1;
        let unacked = &mut self.activity.unacked;
        let grows = unacked.len() == unacked.capacity();
        unacked.insert(entry.id, (entry, charge));
        if grows {
            self.stir(local);
        }
    }

    #[inline]
    fn take_back(&mut self, id: DeliveryId, local: &Local) -> Option<Entry> {
        let (entry, charge) = self.activity.unacked.remove(&id)?;
        if let Some(charge) = charge {
            self.consumers.refund(charge, local);
        }
        Some(entry)
    }

    #[inline]
    pub fn settle(&mut self, id: DeliveryId, settlement: Settlement, local: &mut Local) {
        let Some(entry) = self.take_back(id, local) else { return };
        match settlement {
            Settlement::Ack => {
                self.activity.traffic.acknowledged += 1;
                self.backlog.settle(entry, local);
            }
            Settlement::Reject => self.kill(entry, DeathReason::Rejected, local),
            Settlement::Requeue if self.spec.rules.delivery_limit.is_some_and(|most| entry.deliveries > most) => {
                self.kill(entry, DeathReason::DeliveryLimit, local);
            }
            Settlement::Requeue => self.backlog.put_back(entry),
        }
        if self.backlog.is_empty() {
            self.review_slack(local);
        } else {
            self.stir(local);
        }
    }

    /// Sends a message to the dead-letter exchange, or drops it.
    fn kill(&mut self, entry: Entry, reason: DeathReason, local: &mut Local) {
        if self.spec.rules.dead_letter.is_none() {
            local.count_drop(reason.as_drop(), self.drop_site(entry.stored.message().name));
            return self.backlog.settle(entry, local);
        }
        local.dead_letters.push_back(DeadLetter {
            vhost: self.vhost,
            queue: self.name.clone(),
            spec: self.spec.clone(),
            reason,
            place: entry.is_stored.then(|| (self.backlog.log(entry.id), entry.id.seq())),
            stored: entry.stored,
        });
    }

    /// False if an exclusive consumer stands in the way.
    pub fn add_consumer(&mut self, id: ConsumerId, outlet: OutletId, terms: ConsumerTerms, local: &mut Local) -> bool {
        let is_added = self.consumers.add(id, outlet, terms, self.spec.rules.single_active_consumer, local);
        if is_added {
            // Nothing is known about a backlog that was restored.
            self.may_expire |= !self.backlog.is_empty();
            self.restart_stall_clock(local);
            self.mark_delivering(local);
            self.stir(local);
        }
        is_added
    }

    pub fn remove_consumer(&mut self, id: ConsumerId, local: &mut Local) -> Fate {
        let Some(undelivered) = self.consumers.remove(id, local) else { return Fate::Lives };
        for id in undelivered {
            if let Some(mut entry) = self.take_back(id, local) {
                entry.deliveries -= 1;
                self.backlog.put_back(entry);
            }
        }
        self.note_use(local);
        self.stir(local);
        if !self.consumers.is_empty() {
            return Fate::Lives;
        }
        self.mark_resting(local);
        if self.spec.auto_delete { Fate::Ends(None) } else { Fate::Lives }
    }

    /// Tells the store that from now on any message may have been delivered. That costs one record for each
    /// spell of consuming, and none for each message.
    fn mark_delivering(&mut self, local: &mut Local) {
        if !self.is_durable {
            return;
        }
        if std::mem::replace(&mut self.is_marked_delivering, true) {
            // The mark may still be on its way to the disk.
            local.journal.rely_on_submitted();
        } else {
            local.journal.put(&self.delivered_key(), &Vec::<u64>::new());
        }
    }

    /// Tells the store exactly which messages have been delivered.
    pub fn mark_resting(&mut self, local: &mut Local) {
        if std::mem::take(&mut self.is_marked_delivering) {
            local.journal.put(&self.delivered_key(), &self.backlog.delivered_marks());
        }
    }

    fn delivered_key(&self) -> Key<'static> {
        Key::Owned { store_id: self.backlog.store_id, part: Part::Delivered }
    }

    pub fn ask(&mut self, asker: Option<ConnectionId>, query: Query, local: &mut Local) {
        self.rare().queries.push_back((asker, query));
        self.stir(local);
    }

    /// Counts a session in or out of a group, which is durable while a member is kept.
    pub fn count_member(&mut self, change: i32, kept: bool, local: &mut Local) -> Fate {
        let rare = self.rare();
        rare.members = rare.members.saturating_add_signed(change);
        rare.kept_members = rare.kept_members.saturating_add_signed(change * i32::from(kept));
        let (members, kept_members) = (rare.members, rare.kept_members);
        self.is_durable = kept_members > 0;
        if !self.consumers.is_empty() {
            self.mark_delivering(local);
        }
        if members == 0 { Fate::Ends(None) } else { Fate::Lives }
    }

    /// Holds a publisher until the backlog has shrunk or the disk has room.
    pub fn block(&mut self, publisher: ConnectionId, local: &mut Local) {
        if !self.rare().blocked.insert(publisher) {
            return;
        }
        if publisher.shard == local.shard {
            local.set_blocked(publisher, true);
        } else {
            local.send(publisher.shard, Note::Block(publisher));
        }
    }

    pub fn blocked_count(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.blocked.len())
    }

    pub fn unblock(&mut self, local: &mut Local) {
        for publisher in self.rare.iter_mut().flat_map(|rare| rare.blocked.drain(..)) {
            local.send(publisher.shard, Note::Unblock(publisher));
        }
    }
}
