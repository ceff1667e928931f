//! The ordered path from one shard to another: a batch for each turn, and answers that are cumulative.

use std::collections::VecDeque;

use crate::hub::Once;
use crate::ids::{ConnectionId, ConsumerKey, DeliveryId, ShardId};
use crate::message::{Message, Packed};
use crate::note::Note;
use crate::tickets::Ticket;
use crate::topology::Target;

const MOST_SPARE_BATCHES: usize = 4;
const MOST_KEPT_BYTES: usize = 1 << 20;

/// Who waits for a publish.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sender {
    pub ticket: Option<Ticket>,
    pub publisher: Option<ConnectionId>,
    /// A destination that has gone counts as a refusal.
    pub mandatory: bool,
}

#[derive(Debug)]
pub(crate) enum Item {
    /// A message for the next `targets` of the batch's targets.
    Publish {
        message: Packed,
        targets: u32,
        sender: Sender,
        once: Option<Box<Once>>,
    },
    Deliver {
        message: Packed,
        consumer: ConsumerKey,
        id: DeliveryId,
        earlier_deliveries: u32,
    },
    Note(Note),
}

/// Everything that one shard has for another in one turn.
#[derive(Debug)]
pub struct LaneBatch {
    pub(crate) from: ShardId,
    pub(crate) items: Vec<Item>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) targets: Vec<Target>,
    pub(crate) wants_answer: bool,
    /// How many more of the receiver's batches have been accepted and, where they must be, synced.
    pub(crate) answers: usize,
    /// The sender's count of retained publishes. All of them are in this batch or before it.
    pub(crate) retained_marker: u64,
    /// The receiver's own batches, coming back for reuse.
    pub(crate) empties: Vec<LaneBatch>,
}

impl LaneBatch {
    fn new(from: ShardId) -> Self {
        Self {
            from,
            items: Vec::new(),
            bytes: Vec::new(),
            targets: Vec::new(),
            wants_answer: false,
            answers: 0,
            retained_marker: 0,
            empties: Vec::new(),
        }
    }
}

/// This shard's end of the lanes to and from one other shard.
pub(crate) struct Lane {
    open: LaneBatch,
    open_bytes: usize,
    spare: Vec<LaneBatch>,
    /// For each batch that awaits its answer, the first ticket that it holds back and its published bytes.
    unanswered: VecDeque<(Ticket, usize)>,
    /// Published bytes that have not been answered for, the open batch's too.
    pub outstanding_bytes: usize,
    /// Batches received in this turn.
    received: usize,
    /// Answers that wait for the journal: the commit that they need, and their number.
    owed: VecDeque<(u64, usize)>,
    pub retained_marker: u64,
    /// Publishers that wait for this lane to catch up.
    pub slowed: Vec<ConnectionId>,
}

impl Lane {
    pub fn new(here: ShardId) -> Self {
        Self {
            open: LaneBatch::new(here),
            open_bytes: 0,
            spare: Vec::new(),
            unanswered: VecDeque::new(),
            outstanding_bytes: 0,
            received: 0,
            owed: VecDeque::new(),
            retained_marker: 0,
            slowed: Vec::new(),
        }
    }

    #[inline]
    pub fn publish(&mut self, message: &Message<'_>, targets: &[Target], sender: Sender, once: Option<&Once>) {
        let bytes = message.size() + size_of::<Item>() + size_of_val(targets);
        self.open_bytes += bytes;
        self.outstanding_bytes += bytes;
        let message = Packed::write(message, &mut self.open.bytes);
        self.open.targets.extend_from_slice(targets);
        let once = once.cloned().map(Box::new);
        self.open.items.push(Item::Publish { message, targets: targets.len() as u32, sender, once });
        self.open.wants_answer = true;
    }

    #[inline]
    pub fn deliver(&mut self, message: &Message<'_>, consumer: ConsumerKey, id: DeliveryId, earlier_deliveries: u32) {
        let message = Packed::write(message, &mut self.open.bytes);
        self.open.items.push(Item::Deliver { message, consumer, id, earlier_deliveries });
    }

    #[inline]
    pub fn send(&mut self, note: Note) {
        self.open.items.push(Item::Note(note));
        self.open.wants_answer = true;
    }

    /// Makes this turn's tickets wait for everything that the other shard has sent so far.
    pub fn call_roll(&mut self) {
        self.open.wants_answer = true;
    }

    pub fn first_held(&self) -> Option<Ticket> {
        self.unanswered.front().map(|&(ticket, _)| ticket)
    }

    /// Notes a batch whose items have been handled, and sends it back for reuse.
    pub fn handle_received(&mut self, mut batch: LaneBatch) {
        self.received += usize::from(batch.wants_answer);
        self.retained_marker = batch.retained_marker;
        self.outstanding_bytes -= self.unanswered.drain(..batch.answers).map(|(_, bytes)| bytes).sum::<usize>();
        self.spare.append(&mut batch.empties);
        self.spare.truncate(MOST_SPARE_BATCHES);
        if self.open.empties.len() < MOST_SPARE_BATCHES && batch.bytes.capacity() <= MOST_KEPT_BYTES {
            batch.items.clear();
            batch.bytes.clear();
            batch.targets.clear();
            (batch.wants_answer, batch.answers) = (false, 0);
            self.open.empties.push(batch);
        }
    }

    /// Answers what can be answered. This turn's batches are safe from the journal's commit `safe_from` on.
    pub fn answer(&mut self, safe_from: u64, committed: u64) {
        if self.received > 0 {
            self.owed.push_back((safe_from, std::mem::take(&mut self.received)));
        }
        while let Some((_, count)) = self.owed.pop_front_if(|(safe_from, _)| *safe_from <= committed) {
            self.open.answers += count;
        }
    }

    pub fn owes_answers(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Closes the open batch, for which the tickets from `first` on may be waiting.
    pub fn submit(&mut self, first: Ticket, retained_marker: u64) -> Option<LaneBatch> {
        if self.open.items.is_empty() && self.open.answers == 0 && !self.open.wants_answer {
            return None;
        }
        if self.open.wants_answer {
            self.unanswered.push_back((first, std::mem::take(&mut self.open_bytes)));
        }
        self.open.retained_marker = retained_marker;
        let next = self.spare.pop().unwrap_or_else(|| LaneBatch::new(self.open.from));
        Some(std::mem::replace(&mut self.open, next))
    }
}

/// All of one shard's lanes. A turn visits only those that are in use, so its cost does not grow with the shards.
pub(crate) struct Lanes {
    lanes: Vec<(Lane, bool)>,
    /// The lanes with something to send, to answer or to be answered.
    busy: Vec<ShardId>,
    /// A lane has been used since the last turn ended.
    pub is_touched: bool,
}

impl Lanes {
    pub fn new(here: ShardId, shards: u16) -> Self {
        Self { lanes: (0..shards).map(|_| (Lane::new(here), false)).collect(), busy: Vec::new(), is_touched: false }
    }

    #[inline]
    pub fn to(&mut self, shard: ShardId) -> &mut Lane {
        let (lane, is_busy) = &mut self.lanes[shard.index()];
        if !std::mem::replace(is_busy, true) {
            self.busy.push(shard);
        }
        self.is_touched = true;
        lane
    }

    pub fn retained_markers(&self) -> Vec<u64> {
        self.lanes.iter().map(|(lane, _)| lane.retained_marker).collect()
    }

    /// Ends the turn on each busy lane. Returns the first ticket that any of them still holds back.
    pub fn end_turn(&mut self, mut end: impl FnMut(ShardId, &mut Lane)) -> Option<Ticket> {
        let mut first_held = None;
        self.is_touched = false;
        self.busy.retain(|&shard| {
            let (lane, is_busy) = &mut self.lanes[shard.index()];
            end(shard, lane);
            first_held = [first_held, lane.first_held()].into_iter().flatten().min();
            *is_busy = lane.first_held().is_some() || lane.owes_answers();
            *is_busy
        });
        first_held
    }
}
