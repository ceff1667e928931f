//! What protocols ask of queues and of the topology, wherever those are.
//!
//! A method that takes the `token` of a connection stops reading it until `Event::Answer` comes.

use std::sync::Arc;

use super::Hub;
use crate::definition::{QueueKind, QueueSpec};
use crate::frontend::Event;
use crate::ids::{ConnectionId, DeliveryId, Name, QueueId, QueueKey, Token, VhostId};
use crate::note::{Answer, Change, Note, Query, QueueOp, Refusal, Request, Settlement};
use crate::queue::{Fate, Queue, RestoredLevel};
use crate::retained::ReplayFilter;
use crate::topology::Terms;

impl Hub {
    /// Asks the control thread for a change. With no token nobody waits for it.
    pub fn change(&mut self, token: Option<Token>, vhost: VhostId, change: Change) {
        let asker = token.map(|token| self.local.ports.wait(token));
        self.local.requests.push(Request::Change { vhost, change, asker });
    }

    /// Answers `Done` once every shard sees the changes that this shard has asked for.
    pub fn await_changes(&mut self, token: Token) {
        let asker = self.local.ports.wait(token);
        self.local.answer_after_changes(asker, Answer::Done);
    }

    /// Makes a queue on this shard, and returns its id and its store id.
    /// The answer is `Done`, or `Stale` if the name has just been taken.
    pub fn declare_queue(
        &mut self,
        token: Option<Token>,
        vhost: VhostId,
        name: Name,
        spec: QueueSpec,
    ) -> (QueueId, u64) {
        let (spec, store_id) = (Arc::new(spec), self.local.node.next_serial());
        let id = self.add_queue(vhost, name.clone(), spec.clone(), store_id).id;
        self.change(token, vhost, Change::DeclareQueue { name, id, store_id, spec });
        (id, store_id)
    }

    /// Makes the queue of the MQTT session with this index. It has no name in the topology.
    pub fn open_session(&mut self, index: u32, vhost: VhostId, client_id: Name, store_id: u64, kept: bool) -> QueueId {
        let queue = self.add_queue(vhost, client_id, self.session_spec.clone(), store_id);
        (queue.session, queue.is_durable) = (Some(index), kept);
        queue.id
    }

    /// Deletes a session's queue at once, with all that the store has about the session.
    pub fn close_session(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.remove(id.key) {
            queue.askers().for_each(|asker| self.local.answer(asker, Answer::Stale));
            queue.end(&mut self.local);
        }
    }

    /// Makes a queue whose name the caller puts into the topology: one from the store, or from an import.
    pub fn restore_queue(&mut self, vhost: VhostId, name: Name, spec: Arc<QueueSpec>, store_id: u64) -> QueueId {
        self.add_queue(vhost, name, spec, store_id).id
    }

    pub fn restore_backlog(&mut self, id: QueueId, levels: &[RestoredLevel]) {
        self.queues[id.key].restore(levels, &mut self.local);
    }

    fn add_queue(&mut self, vhost: VhostId, name: Name, spec: Arc<QueueSpec>, store_id: u64) -> &mut Queue {
        let shard = self.local.shard;
        let make = |key| Queue::new(QueueId { shard, key }, vhost, name, spec, store_id, &mut self.local);
        let key = self.queues.insert_with_key(make);
        self.unreviewed.push(key);
        &mut self.queues[key]
    }

    /// With no token nobody waits for the answer. If the queue has gone, the answer is `Stale`.
    pub fn ask(&mut self, token: Option<Token>, queue: QueueId, query: Query) {
        let asker = token.map(|token| self.local.ports.wait(token));
        self.tell(queue, QueueOp::Ask(asker, query));
    }

    /// Looks for the queue `mqtt-subscription-<client id>qos<qos>`. The answer is `Session`.
    pub fn find_session(&mut self, token: Token, vhost: VhostId, client_id: &[u8], qos: u8) {
        let (asker, home) = (self.local.ports.wait(token), self.local.node.home_of(vhost, client_id));
        self.local.send(home, Note::FindSession { asker, vhost, client_id: client_id.into(), qos });
    }

    #[inline]
    pub fn settle(&mut self, queue: QueueId, id: DeliveryId, settlement: Settlement) {
        if queue.shard != self.local.shard {
            self.local.send(queue.shard, Note::Queue(queue.key, QueueOp::Settle(id, settlement)));
        } else if let Some(queue) = self.queues.get_mut(queue.key) {
            queue.settle(id, settlement, &mut self.local);
        }
    }

    /// Makes the next barrier or gate wait until the queue's settlements so far are on the disk.
    pub fn sync(&mut self, queue: QueueId) {
        self.tell(queue, QueueOp::Sync);
    }

    /// Counts a session as a member of a group.
    pub fn join_group(&mut self, group: QueueId, kept: bool) {
        self.tell(group, QueueOp::Join { kept });
    }

    /// A group ends with its last member.
    pub fn leave_group(&mut self, group: QueueId, kept: bool) {
        self.tell(group, QueueOp::Leave { kept });
    }

    /// Puts the matching retained messages into a queue, whose subscription or binding every shard can see.
    pub fn replay_retained(&mut self, queue: QueueId, filter: ReplayFilter, terms: Terms) {
        self.tell(queue, QueueOp::Replay(filter, terms));
    }

    pub(super) fn tell(&mut self, queue: QueueId, op: QueueOp) {
        if queue.shard == self.local.shard {
            self.apply(queue.key, op);
        } else {
            self.local.send(queue.shard, Note::Queue(queue.key, op));
        }
    }

    #[inline]
    pub(super) fn apply(&mut self, key: QueueKey, op: QueueOp) {
        let local = &mut self.local;
        let Some(queue) = self.queues.get_mut(key) else { return self.answer_for_missing_queue(op) };
        let mut fate = Fate::Lives;
        match op {
            QueueOp::Settle(id, settlement) => queue.settle(id, settlement, local),
            QueueOp::Taken(consumer, count) => {
                queue.consumers.handle_taken(consumer, count, local);
                queue.stir(local);
            }
            QueueOp::SetPrefetch(consumer, prefetch) => {
                queue.consumers.set_prefetch(consumer, prefetch, local);
                queue.stir(local);
            }
            QueueOp::Ask(asker, query) => queue.ask(asker, query, local),
            QueueOp::Consume { asker, consumer, outlet, terms } => {
                match (queue.add_consumer(consumer, outlet, terms, local), asker) {
                    (true, Some(asker)) => local.answer(asker, Answer::Done),
                    (false, Some(asker)) => local.answer(asker, Answer::Refused(Refusal::ExclusiveUse)),
                    (false, None) => local.send(consumer.shard, Note::Cancelled(consumer.key)),
                    (true, None) => {}
                }
            }
            QueueOp::Cancel(consumer) => fate = queue.remove_consumer(consumer, local),
            QueueOp::Sync => queue.sync(local),
            QueueOp::Join { kept } => fate = queue.count_member(1, kept, local),
            QueueOp::Leave { kept } => fate = queue.count_member(-1, kept, local),
            QueueOp::Replay(filter, terms) => self.start_replay(key, filter, terms),
            QueueOp::Discard => fate = Fate::Ends(None),
        }
        self.meet(key, fate);
    }

    #[cold]
    fn answer_for_missing_queue(&mut self, op: QueueOp) {
        match op {
            QueueOp::Ask(Some(asker), _) | QueueOp::Consume { asker: Some(asker), .. } => {
                self.local.answer_after_changes(asker, Answer::Stale)
            }
            QueueOp::Consume { consumer, .. } => self.local.send(consumer.shard, Note::Cancelled(consumer.key)),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn meet(&mut self, key: QueueKey, fate: Fate) {
        if let Fate::Ends(asker) = fate {
            self.delete(key, asker);
        }
    }

    fn delete(&mut self, key: QueueKey, asker: Option<ConnectionId>) {
        let Some(queue) = self.queues.remove(key) else { return };
        debug_assert_eq!(queue.session.is_some(), queue.spec.kind == QueueKind::Session);
        match queue.session {
            Some(index) => self.local.events.push_back(Event::SessionDeleted(index, queue.id)),
            None => self.change(None, queue.vhost, Change::ForgetQueue { name: queue.name.clone(), id: queue.id }),
        }
        queue.askers().for_each(|other| self.local.answer_after_changes(other, Answer::Stale));
        let removed = queue.end(&mut self.local);
        if let Some(asker) = asker {
            self.local.answer_after_changes(asker, Answer::Removed(removed));
        }
    }
}
