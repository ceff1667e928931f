//! A message's way from its publisher into the queues on this shard, and onto the lanes to the others.

use bytes::Bytes;
use corelane_wire::mqtt::Property;

use super::Hub;
use crate::access::User;
use crate::drops::DropSite;
use crate::frontend::{Delivery, Outlets};
use crate::ids::{ConnectionId, QueueId, VhostId};
use crate::keys::{self, Key, Part};
use crate::lane::Sender;
use crate::message::{Message, SHARED_BODY_BYTES};
use crate::note::Settlement;
use crate::queue::Intake;
use crate::stats::DropReason;
use crate::tickets::{Ticket, Verdict};
use crate::topology::{Target, Terms, Topology};

pub struct Publish<'a> {
    pub vhost: VhostId,
    /// If it is marked as retained, it is retained too.
    pub message: Message<'a>,
    /// Routing keys from `CC` and `BCC`.
    pub more_keys: &'a [&'a [u8]],
    /// The connection to hold if it sends faster than its destinations can take.
    pub publisher: Option<ConnectionId>,
    /// The queue of the publisher's own MQTT session.
    pub session: Option<QueueId>,
    pub mandatory: bool,
    pub once: Option<&'a Once>,
    /// Whom the publisher has logged in as.
    pub user: Option<&'a User>,
    /// For a route's output, the ticket that its source has so far. A refusal then reaches the source's publisher.
    pub ticket: Option<Ticket>,
}

impl<'a> Publish<'a> {
    #[inline]
    pub fn new(vhost: VhostId, message: Message<'a>) -> Self {
        let (publisher, session, once, user, ticket) = Default::default();
        Self { vhost, message, more_keys: &[], publisher, session, mandatory: false, once, user, ticket }
    }

    #[inline]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        [self.message.name].into_iter().chain(self.more_keys.iter().copied())
    }

    /// For a drop before the message has reached a queue.
    #[inline]
    pub(super) fn drop_site(&self, topology: &'a Topology) -> DropSite<'a> {
        let destination = topology.vhost(self.vhost).exchange_of(&self.message);
        DropSite { vhost: self.vhost, topic: self.message.name, destination }
    }
}

/// Makes a kept session's QoS 2 message land once in each durable queue, even if the router crashes half way.
///
/// Each shard records the queues that it has reached, in the same batch as the message. The client has no PUBREC
/// until all have, so it sends the message again, and then those queues are skipped.
#[derive(Clone, Debug)]
pub struct Once {
    /// The store id of the publisher's session.
    pub store_id: u64,
    pub packet_id: u16,
    /// The store ids of the queues that had it before the restart.
    pub landed: Vec<u64>,
    /// The store ids of the queues that refused it last time. If there are any, it is for no other.
    pub refusers: Vec<u64>,
}

/// Why a message could not be published at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barred {
    NoExchange,
    /// Clients may not publish to an internal exchange.
    Internal,
}

/// Buffers for placing one message, which the next uses again.
#[derive(Default)]
pub(super) struct Placing {
    serial: u64,
    /// The targets with each queue once, and for each the last of its further subscription ids in `more_ids`.
    merged: Vec<(Target, Option<usize>)>,
    more_ids: Vec<(u32, Option<usize>)>,
    encoded_ids: Vec<u8>,
    landed: Vec<u64>,
    /// The queues that have refused a message which must land once.
    pub refusers: Vec<u64>,
}

impl Hub {
    #[inline]
    pub fn publish(
        &mut self,
        publish: &Publish<'_>,
        topology: &Topology,
        outlets: &mut Outlets<'_>,
    ) -> Result<Verdict, Barred> {
        if !publish.message.trail.is_empty() && self.is_echo(publish, topology) {
            self.local.count_drop(DropReason::RouteLoop, publish.drop_site(topology));
            return Ok(Verdict { routed: true, ..Verdict::default() });
        }
        self.search.route(topology.vhost(publish.vhost), publish)?;
        Ok(self.send_to_routed(publish, topology, outlets))
    }

    /// Publishes and retains a message of the router's own, for MQTT subscribers only. A queue that is bound with `#`
    /// gets the plant's messages and nothing else.
    pub fn announce(&mut self, publish: &Publish<'_>, topology: &Topology, outlets: &mut Outlets<'_>) {
        let mut publish = Publish { ..*publish };
        publish.message.meta.retain = true;
        self.search.route_to_subscribers(topology.vhost(publish.vhost), &publish);
        self.send_to_routed(&publish, topology, outlets);
    }

    /// Moves a delivery from a group, which has this store id, into the queue of a session on this shard.
    /// One batch has both steps, so a crash cannot leave the message in both places.
    pub fn transfer(&mut self, delivery: &Delivery<'_>, store_id: u64, session: QueueId, outlets: &mut Outlets<'_>) {
        let sender = Sender { ticket: None, publisher: None, mandatory: false };
        let target = Target { queue: session, terms: Terms::UNCHANGED };
        let verdict = self.with_disk_reserve(|hub| hub.place(delivery.message, &[target], sender, None, outlets));
        // One that is too large even for an empty queue has been counted as dropped, and must not go round for ever.
        let may_fit_later = self.queues.get(session.key).is_none_or(|queue| !queue.backlog.is_empty());
        if (verdict.refused && may_fit_later) || !verdict.routed {
            return self.settle(delivery.queue, delivery.id, Settlement::Requeue);
        }
        let seq = delivery.id.seq();
        self.local.journal.settle(keys::log_id(store_id, delivery.id.level()), seq..seq + 1);
        self.settle(delivery.queue, delivery.id, Settlement::Ack);
    }

    /// Takes a message to the targets that the search has found.
    #[inline]
    pub(super) fn send_to_routed(
        &mut self,
        publish: &Publish<'_>,
        topology: &Topology,
        outlets: &mut Outlets<'_>,
    ) -> Verdict {
        self.local.stats.published.add(1);
        if !self.taps.is_empty() || !self.censuses.is_empty() {
            self.feed_observers(publish);
        }
        // A repeat must not be refused here, where its session would forget the queues that have it. It had room the
        // first time, and only a restart can have lost the value since.
        let is_retained = publish.message.meta.retain && publish.once.is_none_or(|once| once.refusers.is_empty());
        let had_room = || publish.once.is_some_and(|once| !once.landed.is_empty());
        if is_retained && !self.retain(publish.vhost, &Message { trail: &[], ..publish.message }, had_room()) {
            self.local.count_drop(DropReason::NoRoom, publish.drop_site(topology));
            return Verdict { routed: true, refused: true, ticket: None };
        }
        if self.search.illegal_matches > 0 {
            self.local.count_drops(DropReason::IllegalTopic, self.search.illegal_matches, publish.drop_site(topology));
        } else if self.search.targets.is_empty() {
            self.local.count_drop(DropReason::Unrouted, publish.drop_site(topology));
        }
        self.send_to_targets(publish, is_retained, topology, outlets)
    }

    #[inline]
    pub(super) fn send_to_targets(
        &mut self,
        publish: &Publish<'_>,
        is_retained: bool,
        topology: &Topology,
        outlets: &mut Outlets<'_>,
    ) -> Verdict {
        let (shared, sharing);
        let mut publish = publish;
        let Message { body, shared: own_buffer, .. } = publish.message;
        if body.len() >= SHARED_BODY_BYTES && own_buffer.is_none() && self.search.targets.len() > 1 {
            shared = Bytes::copy_from_slice(body);
            sharing =
                Publish { message: Message { body: &shared, shared: Some(&shared), ..publish.message }, ..*publish };
            publish = &sharing;
        }
        let writes = self.local.journal.writes;
        let mut targets = std::mem::take(&mut self.search.targets);
        let mut verdict = if targets.iter().all(|target| target.queue.shard == self.local.shard) {
            let sender = Sender { ticket: None, publisher: publish.publisher, mandatory: publish.mandatory };
            self.place(&publish.message, &targets, sender, publish.once, outlets)
        } else {
            self.spread(publish, &mut targets, outlets)
        };
        self.search.targets = targets;

        if self.local.journal.writes != writes || is_retained {
            verdict.ticket = verdict.ticket.or(publish.ticket).or_else(|| Some(self.local.barrier()));
            if let Some(publisher) = publish.publisher
                && self.local.journal.outstanding_bytes() > self.transit_budget_bytes
            {
                self.local.ports.hold(publisher);
                self.local.journal.slowed.push(publisher);
            }
        }
        if !self.matched_routes.is_empty() {
            self.follow_routes(publish, &mut verdict, topology, outlets);
        }
        if let (true, Some(ticket)) = (verdict.refused, verdict.ticket) {
            self.local.tickets.refuse(ticket, &std::mem::take(&mut self.placing.refusers));
        }
        verdict
    }

    /// For targets of which some are routes, or are on other shards.
    fn spread(&mut self, publish: &Publish<'_>, targets: &mut Vec<Target>, outlets: &mut Outlets<'_>) -> Verdict {
        self.set_routes_aside(targets);
        if targets.is_empty() {
            return Verdict { routed: true, ..Verdict::default() };
        }
        let here = self.local.shard;
        let crosses = targets.iter().any(|target| target.queue.shard != here);
        let ticket = crosses.then(|| publish.ticket.unwrap_or_else(|| self.local.barrier()));
        let sender = Sender { ticket, publisher: publish.publisher, mandatory: publish.mandatory };
        targets.sort_unstable_by_key(|target| target.queue.shard);
        let mut refused = false;
        for run in targets.chunk_by(|a, b| a.queue.shard == b.queue.shard) {
            if run[0].queue.shard == here {
                refused = self.place(&publish.message, run, sender, publish.once, outlets).refused;
            } else {
                self.send_along_lane(&publish.message, run, sender, publish.once);
            }
        }
        Verdict { routed: true, refused, ticket }
    }

    #[inline]
    fn send_along_lane(&mut self, message: &Message<'_>, targets: &[Target], sender: Sender, once: Option<&Once>) {
        let lane = self.local.lanes.to(targets[0].queue.shard);
        lane.publish(message, targets, sender, once);
        if let Some(publisher) = sender.publisher
            && lane.outstanding_bytes > self.transit_budget_bytes
        {
            self.local.ports.hold(publisher);
            lane.slowed.push(publisher);
        }
    }

    /// Puts a message into the targets, which are on this shard: one copy for each queue.
    #[inline]
    pub(super) fn place(
        &mut self,
        message: &Message<'_>,
        targets: &[Target],
        sender: Sender,
        once: Option<&Once>,
        outlets: &mut Outlets<'_>,
    ) -> Verdict {
        self.local.journal.begin_message();
        let mut verdict = Verdict::default();
        let mut placing = Placement { message, sender, once, verdict: &mut verdict };
        if let [target] = targets {
            self.place_in(&mut placing, target, None, outlets);
        } else {
            self.merge(targets);
            for index in 0..self.placing.merged.len() {
                let (target, more_ids) = self.placing.merged[index];
                self.place_in(&mut placing, &target, more_ids, outlets);
            }
        }
        if let Some(&Once { store_id, packet_id, ref landed, ref refusers }) = once {
            self.placing.landed.extend(landed);
            // A retry must not overwrite an earlier record. Each one that lands somewhere leaves fewer refusers.
            let round = (refusers.len() as u16).wrapping_mul(self.local.node.settings.shards);
            let part = Part::Landed { packet_id, slot: round.wrapping_add(self.local.shard.0) };
            self.local.journal.put(&Key::Owned { store_id, part }, &self.placing.landed);
            self.placing.landed.clear();
        }
        verdict
    }

    /// Overlapping subscriptions get one copy, at the highest of their QoS, with all their ids [MQTT-3.3.4-2].
    fn merge(&mut self, targets: &[Target]) {
        let Placing { serial, merged, more_ids, .. } = &mut self.placing;
        *serial += 1;
        merged.clear();
        more_ids.clear();
        for target in targets {
            match self.queues.get_mut(target.queue.key) {
                Some(queue) if queue.activity.routed.0 == *serial => {
                    let (Target { terms, .. }, last_id) = &mut merged[queue.activity.routed.1 as usize];
                    terms.max_qos = terms.max_qos.max(target.terms.max_qos);
                    terms.keeps_retain_flag |= target.terms.keeps_retain_flag;
                    if target.terms.subscription_id != 0 {
                        more_ids.push((target.terms.subscription_id, last_id.replace(more_ids.len())));
                    }
                }
                queue => {
                    if let Some(queue) = queue {
                        queue.activity.routed = (*serial, merged.len() as u32);
                    }
                    merged.push((*target, None));
                }
            }
        }
    }

    #[inline]
    fn place_in(
        &mut self,
        placement: &mut Placement<'_>,
        target: &Target,
        mut more_ids: Option<usize>,
        outlets: &mut Outlets<'_>,
    ) {
        let Some(queue) = self.queues.get_mut(target.queue.key) else {
            // With the queue its virtual host has been forgotten, so this makes no example.
            return self.local.stats.drops(DropReason::QueueGone).add(1);
        };
        placement.verdict.routed = true;
        let store_id = queue.backlog.store_id;
        if let Some(Once { landed, refusers, .. }) = placement.once {
            if landed.contains(&store_id) {
                return;
            } else if !refusers.is_empty() && !refusers.contains(&store_id) {
                return self.placing.landed.push(store_id);
            }
        }
        let mut copy = *placement.message;
        let Terms { max_qos, keeps_retain_flag, subscription_id, .. } = target.terms;
        copy.meta.qos = copy.meta.qos.min(max_qos);
        copy.meta.retain &= keeps_retain_flag;
        if subscription_id != 0 || more_ids.is_some() {
            let Placing { encoded_ids, more_ids: chain, .. } = &mut self.placing;
            encoded_ids.clear();
            let others = std::iter::from_fn(|| {
                let (id, earlier) = chain[more_ids?];
                more_ids = earlier;
                Some(id)
            });
            let ids = [subscription_id].into_iter().chain(others).filter(|&id| id != 0);
            ids.take(MOST_SUBSCRIPTION_IDS).for_each(|id| Property::SubscriptionIdentifier(id).write(encoded_ids));
            copy.subscription_ids = encoded_ids;
        }
        let intake = queue.accept(&mut copy, &mut self.local, outlets);
        if placement.once.is_some() && queue.is_durable && intake != Intake::Refused {
            self.placing.landed.push(store_id);
        }
        match intake {
            Intake::InMemory => {}
            Intake::Refused => {
                placement.verdict.refused = true;
                self.placing.refusers.extend(placement.once.map(|_| store_id));
            }
            Intake::OnDisk => {
                if let Some(publisher) = placement.sender.publisher
                    && queue.backlog.size_bytes() >= self.local.blocking_backlog_bytes
                {
                    queue.block(publisher, &mut self.local);
                }
            }
        }
    }
}

/// As many as fit beside a stored message.
const MOST_SUBSCRIPTION_IDS: usize = 10_000;

/// One message on its way into this shard's queues.
struct Placement<'a> {
    message: &'a Message<'a>,
    sender: Sender,
    once: Option<&'a Once>,
    verdict: &'a mut Verdict,
}
