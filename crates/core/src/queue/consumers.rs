//! A queue's consumers, their credit, and whose turn it is.

use std::collections::VecDeque;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::turns::Turns;
use crate::Lazy;
use crate::frontend::{Delivery, Offer, OutletId, Outlets};
use crate::ids::DeliveryId;
use crate::local::Local;
use crate::note::{ConsumerId, ConsumerTerms};

/// What may be on its way to a consumer on another shard.
const TRANSIT_BYTES: usize = 512 << 10;
const MOST_UNACKED_BYTES: usize = 2 << 30;
/// What a consumer may leave unacknowledged while the shard is over its memory budget.
const SCARCE_UNACKED_BYTES: usize = 64 << 10;
/// Counted for each message on top of its own bytes.
const OVERHEAD_BYTES: usize = 192;

/// The deliveries that have been sent to another shard, and that the connection there has not taken yet.
#[derive(Default)]
struct Transit {
    deliveries: VecDeque<(DeliveryId, usize)>,
    bytes: usize,
}

struct Consumer {
    id: ConsumerId,
    outlet: OutletId,
    terms: ConsumerTerms,
    /// Tells it from the earlier consumers in its slot, and orders consumers by arrival.
    serial: u32,
    unacked: u32,
    unacked_bytes: u32,
    /// `None` on the queue's own shard.
    transit: Option<Box<Transit>>,
    /// It has refused an offer, and has not asked for more.
    is_full: bool,
    is_in_turn: bool,
    /// In its queue only the earliest consumer gets deliveries.
    is_rival: bool,
}

impl Consumer {
    #[inline]
    fn has_credit(&self, local: &Local) -> bool {
        let pool = &local.pool;
        let share_bytes = MOST_UNACKED_BYTES.min(pool.budget_bytes / 4);
        let unacked_limit = if pool.is_below_quarters(4) { share_bytes } else { SCARCE_UNACKED_BYTES };
        !self.is_full
            && (self.terms.prefetch == 0 || self.unacked < self.terms.prefetch)
            && (self.unacked_bytes as usize) < unacked_limit
            && self.transit.as_ref().is_none_or(|transit| transit.bytes < TRANSIT_BYTES)
    }
}

/// The credit that an unacknowledged delivery has used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    slot: u32,
    serial: u32,
    bytes: u32,
}

pub(crate) enum Dealt {
    Settled,
    Unacked(Charge),
}

#[derive(Default)]
pub(crate) struct Consumers {
    slots: SmallVec<[Option<Consumer>; 1]>,
    count: u32,
    serial: u32,
    /// The slots that have credit: by priority, and within one priority by how long they have waited.
    turns: Turns,
    places: Lazy<Places>,
}

/// Finds the slots after the first, which most queues never have.
#[derive(Default)]
struct Places {
    taken: HashMap<ConsumerId, u32>,
    vacant: Vec<u32>,
}

crate::blank!(Places);

impl Consumers {
    #[inline]
    pub fn len(&self) -> u32 {
        self.count
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn have_credit(&self) -> bool {
        self.turns.first().is_some()
    }

    /// Whether a delivery is on its way to another shard, where its connection has not taken it yet.
    pub fn have_transit(&self) -> bool {
        self.slots.iter().flatten().flat_map(|consumer| &consumer.transit).any(|transit| transit.bytes > 0)
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.slots.iter().flatten().map(|consumer| consumer.id)
    }

    /// Those that wait for the single active consumer to go.
    pub fn on_standby(&self) -> impl Iterator<Item = ConsumerId> {
        let rivals = || self.slots.iter().flatten().filter(|consumer| consumer.is_rival);
        let active = rivals().map(|consumer| consumer.serial).min();
        rivals().filter(move |consumer| Some(consumer.serial) != active).map(|consumer| consumer.id)
    }

    fn find(&self, id: ConsumerId) -> Option<usize> {
        match self.slots.first()? {
            Some(first) if first.id == id => Some(0),
            _ => self.places.taken.get(&id).map(|&slot| slot as usize),
        }
    }

    fn take_slot(&mut self, id: ConsumerId) -> usize {
        let slot = match self.slots.first() {
            None | Some(None) => 0,
            Some(Some(_)) => {
                let slot = self.places.vacant.pop().unwrap_or(self.slots.len() as u32);
                self.places.taken.insert(id, slot);
                slot as usize
            }
        };
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        slot
    }

    /// False if it cannot share the queue with those that are there.
    pub fn add(
        &mut self,
        id: ConsumerId,
        outlet: OutletId,
        terms: ConsumerTerms,
        is_rival: bool,
        local: &Local,
    ) -> bool {
        if self.slots.iter().flatten().next().is_some_and(|other| other.terms.exclusive || terms.exclusive) {
            return false;
        }
        self.serial += 1;
        self.count += 1;
        let slot = self.take_slot(id);
        self.slots[slot] = Some(Consumer {
            id,
            outlet,
            terms,
            serial: self.serial,
            unacked: 0,
            unacked_bytes: 0,
            transit: (id.shard != local.shard).then(Box::default),
            is_full: is_rival && self.count > 1,
            is_in_turn: false,
            is_rival,
        });
        self.line_up(slot, local);
        true
    }

    /// Removes a consumer, if it is there. Returns the deliveries that never reached its connection.
    pub fn remove(&mut self, id: ConsumerId, local: &Local) -> Option<Vec<DeliveryId>> {
        let slot = self.find(id)?;
        let consumer = self.slots[slot].take()?;
        self.count -= 1;
        if slot > 0 {
            self.places.taken.remove(&id);
            self.places.vacant.push(slot as u32);
        }
        self.turns.remove(slot as u32);
        if consumer.is_rival
            && let Some(earliest) = self.slots.iter().flatten().min_by_key(|consumer| consumer.serial)
        {
            self.handle_taken(earliest.id, 0, local);
        }
        Some(consumer.transit.iter().flat_map(|transit| &transit.deliveries).map(|&(id, _)| id).collect())
    }

    /// The consumer's connection has taken `count` more deliveries from the lane, and wants more.
    pub fn handle_taken(&mut self, id: ConsumerId, count: u32, local: &Local) {
        let Some(slot) = self.find(id) else { return };
        let is_rival = self.slots[slot].as_ref().is_some_and(|consumer| consumer.is_rival);
        let earliest = is_rival.then(|| self.slots.iter().flatten().map(|other| other.serial).min());
        let Some(consumer) = &mut self.slots[slot] else { return };
        consumer.is_full = earliest.is_some_and(|earliest| earliest != Some(consumer.serial));
        if let Some(transit) = &mut consumer.transit {
            transit.bytes -= transit.deliveries.drain(..count as usize).map(|(_, bytes)| bytes).sum::<usize>();
        }
        self.line_up(slot, local);
    }

    pub fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32, local: &Local) {
        let Some(slot) = self.find(id) else { return };
        let Some(consumer) = &mut self.slots[slot] else { return };
        consumer.terms.prefetch = prefetch;
        if !consumer.has_credit(local) {
            consumer.is_in_turn = false;
            self.turns.remove(slot as u32);
        }
        self.line_up(slot, local);
    }

    /// Gives back the credit of a delivery that has been settled.
    #[inline]
    pub fn refund(&mut self, charge: Charge, local: &Local) {
        if let Some(consumer) = &mut self.slots[charge.slot as usize]
            && consumer.serial == charge.serial
        {
            consumer.unacked -= 1;
            consumer.unacked_bytes -= charge.bytes;
            self.line_up(charge.slot as usize, local);
        }
    }

    /// Puts a consumer that has credit behind the others of its priority.
    #[inline]
    fn line_up(&mut self, slot: usize, local: &Local) {
        let Some(consumer) = &mut self.slots[slot] else { return };
        if consumer.is_in_turn || !consumer.has_credit(local) {
            return;
        }
        consumer.is_in_turn = true;
        let priority = consumer.terms.priority;
        let goes_first =
            |other: u32| self.slots[other as usize].as_ref().is_some_and(|other| other.terms.priority >= priority);
        self.turns.insert(slot as u32, goes_first);
    }

    /// Gives a message to the first consumer that takes it.
    #[inline]
    pub fn deal(&mut self, delivery: &Delivery<'_>, local: &mut Local, outlets: &mut Outlets<'_>) -> Option<Dealt> {
        loop {
            let slot = self.turns.first()?;
            let consumer = self.slots[slot as usize].as_mut()?;
            let bytes = delivery.message.size() + OVERHEAD_BYTES;
            let offer = match &mut consumer.transit {
                None => outlets.offer(consumer.outlet, delivery, local),
                Some(transit) => {
                    let lane = local.lanes.to(consumer.id.shard);
                    lane.deliver(delivery.message, consumer.id.key, delivery.id, delivery.earlier_deliveries);
                    transit.deliveries.push_back((delivery.id, bytes));
                    transit.bytes += bytes;
                    Offer::Unacked
                }
            };
            let dealt = match offer {
                Offer::Settled if !self.turns.has_several() => return Some(Dealt::Settled),
                Offer::Settled => Some(Dealt::Settled),
                Offer::Unacked => {
                    consumer.unacked += 1;
                    consumer.unacked_bytes += bytes as u32;
                    Some(Dealt::Unacked(Charge { slot, serial: consumer.serial, bytes: bytes as u32 }))
                }
                Offer::Full => {
                    consumer.is_full = true;
                    None
                }
            };
            if self.turns.has_several() || !consumer.has_credit(local) {
                consumer.is_in_turn = false;
                self.turns.remove_first();
                self.line_up(slot as usize, local);
            }
            if dealt.is_some() {
                return dealt;
            }
        }
    }
}
