//! Retained messages: storing them, and replaying them to a new subscription without letting a value go back.
//!
//! A replay first calls the roll of the other shards. Each answer carries that shard's count of retained publishes,
//! and comes behind them on the lane. So a value up to those markers is never followed by an older live one, and a
//! value past them is skipped, because it comes live.

use corelane_store::Space;
use corelane_wire::mqtt::QoS;

use super::Hub;
use crate::drops::DropSite;
use crate::frontend::Outlets;
use crate::ids::{DeliveryId, Millis, QueueId, QueueKey, ShardId, VhostId};
use crate::keys::{self, Key, Part};
use crate::lane::Sender;
use crate::message::{Message, NEVER};
use crate::note::Note;
use crate::retained::{ReplayFilter, Stamp};
use crate::stats::DropReason;
use crate::tickets::Ticket;
use crate::timers::Timer;
use crate::topology::{Target, Terms, Topology};
use crate::translate::{SYS_PREFIX, Translator};

/// The topics, and the bytes, that one replay takes in one turn.
const SLICE_TOPICS: usize = 1024;
const SLICE_BYTES: usize = 1 << 20;
const SCARCE_SLICE_BYTES: usize = 4 << 10;
/// Expired values are never replayed, so their removal may wait for others to share its sync.
const EXPIRY_DELAY_MS: Millis = 1000;

pub(super) struct Replay {
    queue: QueueKey,
    filter: ReplayFilter,
    terms: Terms,
    roll_call: Ticket,
    /// Empty until the first slice.
    markers: Vec<u64>,
    after: Option<Vec<u8>>,
    /// The place in the queue after the last slice.
    slice_end: DeliveryId,
    /// The store has its place, so that a kept session gets the rest after a restart.
    is_stored: bool,
}

impl Hub {
    /// Stores or clears a retained message. False if there is no room for it, and none has been promised.
    pub(super) fn retain(&mut self, vhost: VhostId, message: &Message<'_>, had_room: bool) -> bool {
        if self.local.space == Space::Exhausted && !message.body.is_empty() && !had_room {
            return false;
        }
        let mut translator = Translator::default();
        let (topic, node) = (translator.topic(message), &self.local.node);
        self.retained_count += 1;
        let stamp = Stamp { shard: self.local.shard, count: self.retained_count };
        let limit_bytes = if had_room { usize::MAX } else { node.settings.memory_limit_bytes };
        let Ok(old) = node.retained.write().set(vhost, topic, message, stamp, limit_bytes) else {
            return false;
        };
        let is_listed = old.is_some_and(|old| old.shard == stamp.shard && old.count > self.saved_retained_count);
        if !is_listed && !topic.starts_with(SYS_PREFIX) {
            self.unsaved_retained.push((vhost, topic.into()));
        }
        self.watch_expiry(message.meta.expires_at);
        true
    }

    fn watch_expiry(&mut self, at: Millis) {
        if at != NEVER {
            // A time that has passed would bring the next slice into the same turn.
            self.local.timers.wake_by(Timer::Retained, at.saturating_add(EXPIRY_DELAY_MS).max(self.local.now + 1));
        }
    }

    /// Removes a slice of the retained messages that have expired.
    pub fn expire_retained(&mut self) {
        let (node, now) = (self.local.node.clone(), self.local.now);
        let mut retained = node.retained.write();
        for (vhost, topic) in std::iter::from_fn(|| retained.pop_expired(now)).take(SLICE_TOPICS) {
            self.local.count_drop(DropReason::Expired, DropSite { vhost, topic: &topic, destination: &[] });
            self.unsaved_retained.push((vhost, topic));
        }
        self.watch_expiry(retained.next_expiry().unwrap_or(NEVER));
    }

    /// Brings back a retained message from the store, whatever the limit is now.
    pub fn restore_retained(&mut self, vhost: VhostId, topic: &[u8], message: &Message<'_>) {
        let stamp = Stamp { shard: self.local.shard, count: 0 };
        _ = self.local.node.retained.write().set(vhost, topic, message, stamp, usize::MAX);
        self.watch_expiry(message.meta.expires_at);
    }

    /// Writes each topic that has changed in this turn, once. One shard writes each topic, so that the store ends
    /// with the value that the map has.
    pub(super) fn save_changed_retained(&mut self, topology: &Topology) {
        self.saved_retained_count = self.retained_count;
        while let Some((vhost, topic)) = self.unsaved_retained.pop() {
            match self.local.node.home_of(vhost, &topic) {
                home if home == self.local.shard => self.save_retained(vhost, &topic, topology),
                home => self.local.send(home, Note::SaveRetained(vhost, topic)),
            }
        }
    }

    pub(super) fn save_retained(&mut self, vhost: VhostId, topic: &[u8], topology: &Topology) {
        let key = Key::Retained { vhost: &topology.vhost(vhost).name, topic };
        match self.local.node.retained.read().get(vhost, topic) {
            Some(stored) => self.local.journal.put_message(&key, &stored.message()),
            None => self.local.journal.delete(&key),
        }
    }

    pub(super) fn start_replay(&mut self, queue: QueueKey, filter: ReplayFilter, terms: Terms) {
        // A client that subscribes over and over without reading must not pile up replays. This one starts anew.
        if self.queues.get(queue).is_some_and(|queue| !queue.backlog.is_empty()) {
            self.end_replays(|earlier| earlier.queue == queue && earlier.after.is_some() && earlier.filter == filter);
        }
        self.add_replay(queue, filter, terms, None);
    }

    /// Goes on with a replay from the store. `None` if the value cannot be read.
    pub fn restore_replay(&mut self, session: QueueId, filter: &[u8], value: &[u8]) -> Option<()> {
        let (qos, subscription_id, after): (u8, u32, Vec<u8>) = keys::decode(value)?;
        let terms = Terms { max_qos: QoS::try_from(qos).ok()?, subscription_id, ..Terms::UNCHANGED };
        self.add_replay(session.key, ReplayFilter::Subscription(filter.into()), terms, Some(after));
        Some(())
    }

    /// Sends no more retained messages for a subscription that has ended.
    pub fn cancel_replay(&mut self, session: QueueId, filter: &[u8]) {
        self.end_replays(|replay| {
            replay.queue == session.key && matches!(&replay.filter, ReplayFilter::Subscription(own) if **own == *filter)
        });
    }

    fn end_replays(&mut self, ends: impl Fn(&Replay) -> bool) {
        for mut replay in self.replays.extract_if(.., |replay| ends(replay)).collect::<Vec<_>>() {
            replay.after = None;
            self.save_replay(&mut replay);
        }
    }

    /// Records a replay's place in the batch that has its slice, or forgets a replay that is over.
    fn save_replay(&mut self, replay: &mut Replay) {
        let (Some(queue), ReplayFilter::Subscription(filter)) = (self.queues.get(replay.queue), &replay.filter) else {
            return;
        };
        let key = Key::Owned { store_id: queue.backlog.store_id, part: Part::Replay { filter } };
        let Terms { max_qos, subscription_id, .. } = replay.terms;
        match replay.after.as_ref().filter(|_| queue.is_durable && max_qos != QoS::AtMostOnce) {
            Some(after) => {
                self.local.journal.put(&key, &(max_qos as u8, subscription_id, after));
                replay.is_stored = true;
            }
            None if replay.is_stored => self.local.journal.delete(&key),
            None => {}
        }
    }

    fn add_replay(&mut self, queue: QueueKey, filter: ReplayFilter, terms: Terms, after: Option<Vec<u8>>) {
        let local = &mut self.local;
        let (here, shards) = (local.shard, local.node.settings.shards);
        (0..shards).map(ShardId).filter(|&shard| shard != here).for_each(|shard| local.lanes.to(shard).call_roll());
        let (roll_call, slice_end) = (local.barrier(), DeliveryId::new(0, 0));
        let terms = Terms { keeps_retain_flag: true, ..terms };
        self.replays.push(Replay {
            queue,
            filter,
            terms,
            roll_call,
            markers: Vec::new(),
            is_stored: after.is_some(),
            after,
            slice_end,
        });
    }

    pub(super) fn has_due_replay(&self) -> bool {
        self.replays.iter().any(|replay| self.is_due(replay))
    }

    /// A session gets its next slice when it has read the last, so that a slow reader costs no disk.
    fn is_due(&self, replay: &Replay) -> bool {
        let has_read = |queue: &crate::queue::Queue| {
            queue.session.is_none()
                || queue.backlog.is_empty()
                || queue.backlog.head().is_some_and(|head| head.id >= replay.slice_end)
        };
        self.local.is_done(replay.roll_call)
            && (replay.after.is_none()
                || (!self.is_disk_behind() && self.queues.get(replay.queue).is_none_or(has_read)))
    }

    fn is_disk_behind(&self) -> bool {
        self.local.journal.outstanding_bytes() > self.transit_budget_bytes
    }

    pub(super) fn advance_replays(&mut self, outlets: &mut Outlets<'_>) {
        let mut replays = std::mem::take(&mut self.replays);
        replays.retain_mut(|replay| !self.is_due(replay) || self.replay_slice(replay, outlets));
        self.replays = replays;
    }

    /// True if there is more to replay.
    fn replay_slice(&mut self, replay: &mut Replay, outlets: &mut Outlets<'_>) -> bool {
        let Some(queue) = self.queues.get(replay.queue) else { return false };
        let (vhost, targets) = (queue.vhost, [Target { queue: queue.id, terms: replay.terms }]);
        if replay.markers.is_empty() {
            replay.markers = self.local.lanes.retained_markers();
            replay.markers[self.local.shard.index()] = self.retained_count;
        }
        let (node, mut topics, mut bytes) = (self.local.node.clone(), 0, 0);
        let sender = Sender { ticket: None, publisher: None, mandatory: false };
        replay.after = node.retained.read().walk(vhost, &replay.filter, replay.after.as_deref(), |value, matches| {
            let message = value.stored.message();
            let is_older = value.stamp.count <= replay.markers[value.stamp.shard.index()];
            if matches && is_older && message.meta.expires_at > self.local.now {
                self.place(&message, &targets, sender, None, outlets);
                bytes += message.size();
            }
            topics += 1;
            // First slices do not wait for the disk, and a crowd may subscribe in one turn.
            topics < SLICE_TOPICS && bytes < if self.is_disk_behind() { SCARCE_SLICE_BYTES } else { SLICE_BYTES }
        });
        replay.slice_end = self.queues[replay.queue].backlog.next_id(0);
        self.save_replay(replay);
        replay.after.is_some()
    }
}
