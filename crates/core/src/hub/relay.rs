//! Consumers, on the shard of their connection. For a queue on another shard, a relay holds what has arrived and
//! what the connection cannot take yet, so that a protocol never knows where a queue is.

use std::collections::VecDeque;

use corelane_wire::mqtt::QoS;

use super::Hub;
use crate::frontend::{Delivery, Offer, OutletId, OutletKind, Outlets};
use crate::ids::{ConsumerKey, DeliveryId, QueueId, Token};
use crate::message::Stored;
use crate::note::{ConsumerId, ConsumerTerms, QueueOp, Settlement};

#[derive(Default)]
struct Relay {
    /// Each with the number of its earlier deliveries.
    waiting: VecDeque<(DeliveryId, u32, Stored)>,
    /// Deliveries that the connection has taken, and the queue has not heard of.
    taken: u32,
}

pub(super) struct Attachment {
    pub queue: QueueId,
    outlet: OutletId,
    relay: Option<Box<Relay>>,
}

impl Hub {
    /// Adds a consumer, to which deliveries may be offered before the answer comes.
    ///
    /// With a token the answer is `Done`, or else `Stale` or `Refused`, after which the key must be cancelled.
    /// With none, a failure shows as `Event::Cancelled`.
    pub fn consume(
        &mut self,
        token: Option<Token>,
        queue: QueueId,
        outlet: OutletId,
        terms: ConsumerTerms,
    ) -> ConsumerKey {
        let asker = token.map(|token| self.local.ports.wait(token));
        let relay = (queue.shard != self.local.shard).then(Box::default);
        let key = self.attachments.insert(Attachment { queue, outlet, relay });
        self.tell(queue, QueueOp::Consume { asker, consumer: self.consumer_id(key), outlet, terms });
        key
    }

    /// Removes a consumer. Nothing more is offered to it, and what it has taken must still be settled.
    pub fn cancel(&mut self, key: ConsumerKey) {
        self.report_taken(key);
        if let Some(queue) = self.attachments.get(key).map(|attachment| attachment.queue) {
            self.detach(key);
            self.tell(queue, QueueOp::Cancel(self.consumer_id(key)));
        }
    }

    /// A consumer that refused an offer can take more.
    pub fn resume(&mut self, key: ConsumerKey) {
        match self.attachments.get(key) {
            Some(Attachment { relay: Some(_), .. }) => self.stirred_relays.push(key),
            Some(attachment) => self.tell(attachment.queue, QueueOp::Taken(self.consumer_id(key), 0)),
            None => {}
        }
    }

    /// Changes the prefetch in a consumer's terms.
    pub fn set_prefetch(&mut self, key: ConsumerKey, prefetch: u32) {
        if let Some(attachment) = self.attachments.get(key) {
            self.tell(attachment.queue, QueueOp::SetPrefetch(self.consumer_id(key), prefetch));
        }
    }

    fn consumer_id(&self, key: ConsumerKey) -> ConsumerId {
        ConsumerId { shard: self.local.shard, key }
    }

    pub(super) fn detach(&mut self, key: ConsumerKey) -> Option<OutletId> {
        let attachment = self.attachments.remove(key)?;
        let waiting = attachment.relay.into_iter().flat_map(|relay| relay.waiting);
        waiting.for_each(|(_, _, stored)| self.local.pool.release(stored));
        Some(attachment.outlet)
    }

    /// Passes on a delivery from another shard.
    #[inline]
    pub(super) fn relay(&mut self, key: ConsumerKey, delivery: &Delivery<'_>, outlets: &mut Outlets<'_>) {
        let Attachment { outlet, relay: Some(relay), .. } = &mut self.attachments[key] else { return };
        if delivery.message.meta.qos == QoS::ExactlyOnce && outlet.kind == OutletKind::Amqp {
            // The outlet waits for this shard's batches, and the one in which the message landed is before them.
            self.local.journal.require_sync();
        }
        let offer =
            if relay.waiting.is_empty() { outlets.offer(*outlet, delivery, &mut self.local) } else { Offer::Full };
        if offer == Offer::Full {
            let stored = self.local.pool.keep(delivery.message);
            return relay.waiting.push_back((delivery.id, delivery.earlier_deliveries, stored));
        }
        relay.taken += 1;
        if relay.taken == 1 {
            self.stirred_relays.push(key);
        }
        if offer == Offer::Settled {
            self.settle(delivery.queue, delivery.id, Settlement::Ack);
        }
    }

    pub(super) fn pump_relay(&mut self, key: ConsumerKey, outlets: &mut Outlets<'_>) {
        while let Some(&mut Attachment { queue, outlet, relay: Some(ref mut relay) }) = self.attachments.get_mut(key)
            && let Some(&(id, earlier_deliveries, ref stored)) = relay.waiting.front()
        {
            let delivery = Delivery { message: &stored.message(), queue, id, earlier_deliveries };
            let offer = outlets.offer(outlet, &delivery, &mut self.local);
            let Some((_, _, stored)) = relay.waiting.pop_front_if(|_| offer != Offer::Full) else { break };
            self.local.pool.release(stored);
            relay.taken += 1;
            if offer == Offer::Settled {
                self.settle(queue, id, Settlement::Ack);
            }
        }
        self.report_taken(key);
    }

    fn report_taken(&mut self, key: ConsumerKey) {
        if let Some(Attachment { queue, relay: Some(relay), .. }) = self.attachments.get_mut(key)
            && relay.taken > 0
        {
            let (queue, taken) = (*queue, std::mem::take(&mut relay.taken));
            self.tell(queue, QueueOp::Taken(self.consumer_id(key), taken));
        }
    }
}
