//! One shard's share of the router: its queues, and its dealings with the other shards and the store.

mod dead_letter;
mod detour;
mod publish;
mod queues;
mod relay;
mod replay;
mod report;
mod review;
mod space;

use std::sync::Arc;

use corelane_store::Batch;
use slotmap::{KeyData, SlotMap};

use crate::access::PasswordCheck;
use crate::death::Undertaker;
use crate::definition::{QueueKind, QueueSpec};
use crate::frontend::{Delivery, Event, OutletId, OutletKind, Outlets};
use crate::ids::{ConnectionId, ConsumerKey, Name, QueueKey, RouteId, ShardId, VhostId};
use crate::lane::{Item, LaneBatch};
use crate::local::Local;
use crate::node::Node;
use crate::note::{Answer, Note, Request, Settlement};
use crate::ports::Ports;
use crate::queue::Queue;
use crate::tap::TapFeed;
use crate::tickets::Receipts;
use crate::topics::CensusFeed;
use crate::topology::{TargetSearch, Topology};

pub(crate) use dead_letter::DeadLetter;
pub use detour::{Detours, ROUTE_QUEUE_PREFIX, Site, is_route_queue};
pub use publish::{Barred, Once, Publish};

pub struct Hub {
    pub local: Local,
    /// `None` until there is a route.
    pub detours: Option<Box<dyn Detours>>,
    /// The routes that the last publish has matched. Whoever follows them empties it.
    pub matched_routes: Vec<RouteId>,
    /// No queue is pumped, so none makes a dead letter that a route which is not yet in place would miss.
    pub is_dormant: bool,
    queues: SlotMap<QueueKey, Queue>,
    /// The consumers whose connections are on this shard.
    attachments: SlotMap<ConsumerKey, relay::Attachment>,
    /// Those of them that have room again, or have taken deliveries, and whose queue is on another shard.
    stirred_relays: Vec<ConsumerKey>,
    search: TargetSearch,
    placing: publish::Placing,
    undertaker: Undertaker,
    /// Dead letters that may be forgotten at their source once their destinations have them.
    buried: Receipts<dead_letter::Burial>,
    replays: Vec<replay::Replay>,
    taps: Vec<TapFeed>,
    censuses: Vec<CensusFeed>,
    /// The retained publishes on this shard so far.
    retained_count: u64,
    /// The topics that have changed since that count was `saved_retained_count`.
    unsaved_retained: Vec<(VhostId, Name)>,
    saved_retained_count: u64,
    /// Queues that are new, or that an operator's change may concern.
    unreviewed: Vec<QueueKey>,
    session_spec: Arc<QueueSpec>,
    transit_budget_bytes: usize,
    /// How many backlogs were last reported as holding their publishers.
    reported_blocking: usize,
}

impl Hub {
    pub fn new(shard: ShardId, node: Arc<Node>) -> Self {
        Self {
            transit_budget_bytes: node.settings.transit_budget_bytes(),
            local: Local::new(shard, node),
            detours: None,
            matched_routes: Vec::new(),
            is_dormant: false,
            queues: SlotMap::default(),
            attachments: SlotMap::default(),
            stirred_relays: Vec::new(),
            search: TargetSearch::default(),
            placing: publish::Placing::default(),
            undertaker: Undertaker::default(),
            buried: Receipts::default(),
            replays: Vec::new(),
            taps: Vec::new(),
            censuses: Vec::new(),
            retained_count: 0,
            unsaved_retained: Vec::new(),
            saved_retained_count: 0,
            unreviewed: Vec::new(),
            session_spec: Arc::new(QueueSpec { kind: QueueKind::Session, ..QueueSpec::default() }),
            reported_blocking: 0,
        }
    }

    /// Does what has been put off, until a protocol has to hear of something or nothing is left.
    pub fn poll_event(&mut self, topology: &Topology, outlets: &mut Outlets<'_>) -> Option<Event> {
        loop {
            if let Some(event) = self.local.events.pop_front() {
                return Some(event);
            } else if let Some(note) = self.local.inbox.pop_front() {
                self.handle_note(note, topology);
            } else if let Some(key) = self.unreviewed.pop() {
                self.review_queue(key, topology);
            } else if let Some(key) = self.stirred_relays.pop() {
                self.pump_relay(key, outlets);
            } else if let Some(key) = self.local.pool.pop_waiting() {
                // Before those that have just had a page, and would ask for the next.
                if let Some(queue) = self.queues.get_mut(key) {
                    queue.backlog.end_wait_to_load();
                    self.local.stirred.push_front(key);
                }
                self.pump_next(outlets);
            } else if !self.local.stirred.is_empty() && !self.is_dormant {
                self.pump_next(outlets);
            } else {
                return None;
            }
        }
    }

    #[inline]
    fn pump_next(&mut self, outlets: &mut Outlets<'_>) {
        if let Some(key) = self.local.stirred.pop_front()
            && let Some(queue) = self.queues.get_mut(key)
        {
            let fate = queue.pump(&mut self.local, outlets);
            self.meet(key, fate);
        }
    }

    /// Does a bounded share of the work that can go on for long: dead letters, and retained messages.
    pub fn advance_chores(&mut self, topology: &Topology, outlets: &mut Outlets<'_>) {
        self.send_dead_letters(topology, outlets);
        self.advance_replays(outlets);
    }

    /// Whether another turn is needed, with no news from outside.
    pub fn has_work(&self) -> bool {
        let local = &self.local;
        local.ports.has_work()
            || local.tickets.has_unsent()
            || local.lanes.is_touched
            || !(local.journal.is_empty() && local.requests.is_empty())
            || self.has_due_dead_letters()
            || !(local.events.is_empty() && local.inbox.is_empty() && local.stirred.is_empty())
            || !(self.stirred_relays.is_empty() && local.password_checks.is_empty())
            || self.has_due_replay()
    }

    /// Handles a note from any shard, or from the control thread.
    pub fn handle_note(&mut self, note: Note, topology: &Topology) {
        match note {
            Note::Queue(key, op) => self.apply(key, op),
            Note::Answer(asker, answer) => self.handle_answer(asker, answer),
            Note::Cancelled(key) => match self.detach(key) {
                Some(OutletId { kind: OutletKind::Pipe, index }) => self.local.pipes.forget(index),
                Some(outlet) => self.local.events.push_back(Event::Cancelled(outlet, key)),
                None => {}
            },
            Note::PasswordChecked(asker, is_right) => self.local.ports.end_password_check(asker, is_right),
            Note::Amended(reshapes_queues) => self.handle_amended(reshapes_queues),
            Note::ForgetRetained(vhost) => self.forget_retained(vhost),
            Note::Refused(ticket, refusers) => self.local.tickets.refuse(ticket, &refusers),
            Note::Block(publisher) => self.local.set_blocked(publisher, true),
            Note::Unblock(publisher) => self.local.set_blocked(publisher, false),
            Note::SaveRetained(vhost, topic) => self.save_retained(vhost, &topic, topology),
            Note::FindSession { asker, vhost, client_id, qos } => {
                self.local.events.push_back(Event::FindSession { asker, vhost, client_id, qos });
            }
        }
    }

    fn handle_answer(&mut self, asker: ConnectionId, answer: Answer) {
        if self.local.ports.end_wait(asker) {
            // Whatever the question changed is on the disk before the client hears of it.
            self.local.gate(asker.token);
            self.local.events.push_back(Event::Answer(asker.token, answer));
        } else if let Answer::Fetched(Some(fetched)) = answer {
            self.settle(fetched.queue, fetched.id, Settlement::Requeue);
        }
    }

    pub fn handle_lane(&mut self, mut batch: LaneBatch, topology: &Topology, outlets: &mut Outlets<'_>) {
        let (mut bytes, mut targets) = (&batch.bytes[..], &batch.targets[..]);
        for item in batch.items.drain(..) {
            match item {
                Item::Publish { message, targets: count, sender, once } => {
                    let message = message.read(&mut bytes);
                    let own = targets.split_off(..count as usize).unwrap_or_default();
                    let verdict = self.place(&message, own, sender, once.as_deref(), outlets);
                    if let Some(ticket) = sender.ticket
                        && (verdict.refused || (sender.mandatory && !verdict.routed))
                    {
                        let refusers = std::mem::take(&mut self.placing.refusers);
                        self.local.send(batch.from, Note::Refused(ticket, refusers.into()));
                    }
                }
                Item::Deliver { message, consumer, id, earlier_deliveries } => {
                    let message = &message.read(&mut bytes);
                    if let Some(queue) = self.attachments.get(consumer).map(|attachment| attachment.queue) {
                        self.relay(consumer, &Delivery { message, queue, id, earlier_deliveries }, outlets);
                    }
                }
                Item::Note(note) => self.handle_note(note, topology),
            }
        }
        let lane = self.local.lanes.to(batch.from);
        lane.handle_received(batch);
        if lane.outstanding_bytes <= self.transit_budget_bytes / 2 {
            release(&mut lane.slowed, &mut self.local.ports);
        }
    }

    /// Takes back a batch that the store has written, with the pages that it asked for.
    pub fn handle_committed(&mut self, batch: Batch) {
        for page in batch.pages() {
            if let Some(queue) = self.queues.get_mut(KeyData::from_ffi(page.cookie).into()) {
                queue.backlog.handle_page(&page, &mut self.local);
                queue.stir(&mut self.local);
            }
        }
        let journal = &mut self.local.journal;
        journal.handle_committed(batch);
        if journal.outstanding_bytes() <= self.transit_budget_bytes / 2 {
            release(&mut journal.slowed, &mut self.local.ports);
        }
    }

    pub fn handle_queue_timer(&mut self, key: QueueKey) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.handle_timer(&mut self.local);
        }
    }

    /// Sends this turn's batches: to the store, then to the control thread, then along the lanes, so that each sees
    /// a cause before its effect. True if tickets have become done.
    pub fn end_turn(&mut self, post: &mut impl Post, topology: &Topology) -> bool {
        self.save_changed_retained(topology);
        let local = &mut self.local;
        local.pool.free_unused_bodies();
        let first = local.tickets.end_turn();
        let (safe_from, committed) = (local.journal.safe_from(), local.journal.committed);
        if let Some(batch) = local.journal.submit(first) {
            post.to_store(local.shard, batch);
        }
        if !local.requests.is_empty() {
            post.to_control(std::mem::take(&mut local.requests));
        }
        local.password_checks.drain(..).for_each(|check| post.to_hasher(check));
        let first_held = local.lanes.end_turn(|shard, lane| {
            lane.answer(safe_from, committed);
            if let Some(batch) = lane.submit(first, self.retained_count) {
                post.to_shard(shard, batch);
            }
        });
        let has_advanced = local.tickets.advance([first_held, local.journal.first_held()].into_iter().flatten().min());
        self.forget_buried();
        has_advanced
    }

    /// Whether everything that this shard has written or sent has been answered.
    pub fn is_settled(&self) -> bool {
        !self.has_work() && self.local.journal.outstanding_bytes() == 0 && self.local.tickets.are_all_done()
    }

    /// Records exactly which messages have been delivered, before the router stops.
    pub fn come_to_rest(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.mark_resting(&mut self.local));
    }
}

/// Where a shard's batches go at the end of its turn.
pub trait Post {
    fn to_store(&mut self, from: ShardId, batch: Batch);
    fn to_control(&mut self, requests: Vec<Request>);
    fn to_hasher(&mut self, check: PasswordCheck);
    fn to_shard(&mut self, to: ShardId, batch: LaneBatch);
}

fn release(slowed: &mut Vec<ConnectionId>, ports: &mut Ports) {
    slowed.drain(..).for_each(|publisher| ports.release(publisher));
}
