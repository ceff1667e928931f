//! The ready messages of one queue, in order: the oldest in memory, and the rest in the store.
//!
//! A backlog never moves a message to the disk. Once memory is short, new messages go there instead, until the
//! reader has caught up.

use std::collections::{BTreeMap, VecDeque};

use corelane_store::{LogId, Page};
use slotmap::Key as _;
use smallvec::SmallVec;

use crate::ids::{DeliveryId, QueueKey};
use crate::keys;
use crate::lazy::Lazy;
use crate::local::Local;
use crate::message::{Message, Stored};
use crate::stats::DropReason;

/// The most that one backlog keeps in memory.
const HEAD_BYTES: usize = 16 << 20;
/// What a backlog with consumers may keep when the others get nothing.
const ACTIVE_HEAD_BYTES: usize = 128 << 10;
const PAGE_BYTES: usize = 256 << 10;
const SCARCE_PAGE_BYTES: usize = 4 << 10;

#[derive(Debug)]
pub(crate) struct Entry {
    pub id: DeliveryId,
    pub deliveries: u32,
    pub body_bytes: u32,
    /// The store has it too, and must be told when it is settled.
    pub is_stored: bool,
    pub stored: Stored,
}

/// A number of messages, and the bytes of their bodies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount {
    pub count: u64,
    pub bytes: u64,
}

impl Amount {
    #[inline]
    fn add(&mut self, bytes: u32) {
        self.count += 1;
        self.bytes += u64::from(bytes);
    }

    #[inline]
    fn subtract(&mut self, other: Self) {
        self.count -= other.count;
        self.bytes -= other.bytes;
    }

    /// Takes away what it can of one message, and adds the rest to `total`.
    #[inline]
    fn subtract_or_raise(&mut self, bytes: u64, total: &mut Self) {
        let taken = Self { count: self.count.min(1), bytes: self.bytes.min(bytes) };
        self.subtract(taken);
        total.count += 1 - taken.count;
        total.bytes += bytes - taken.bytes;
    }
}

/// One priority of a queue, as the store had it at start-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct RestoredLevel {
    pub count: u64,
    pub body_bytes: u64,
    pub next_seq: u64,
    /// The messages before this one may have been delivered.
    pub delivered_before: u64,
}

/// The end of a level that only the store has.
#[derive(Default)]
struct Paged {
    amount: Amount,
    from_seq: u64,
    /// What was paged when a page was asked for, if one is on its way, and the level's `next_seq` at that time.
    loading: Option<(Amount, u64)>,
    /// The messages before this one may have been delivered before the restart.
    delivered_before: u64,
}

/// The messages of one priority.
#[derive(Default)]
struct Level {
    next_seq: u64,
    /// One past the last message that has been delivered.
    delivered_before: u64,
    /// Messages that came back. They are older than all the others.
    returned: BTreeMap<DeliveryId, Entry>,
    fresh: VecDeque<Entry>,
    paged: Option<Box<Paged>>,
}

impl Level {
    #[inline]
    fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.returned.is_empty() && self.paged.is_none()
    }
}

struct Contents {
    levels: SmallVec<[Level; 1]>,
    ready: Amount,
    memory_bytes: usize,
    /// The memory set aside for the pages that are on their way.
    reserved_bytes: u32,
    /// Its share of `Pool::loading_bytes`.
    loading_bytes: u32,
    /// It is in `Pool::waiting_to_load`.
    waits_to_load: bool,
    has_logs: bool,
}

crate::blank!(Contents);

impl Default for Contents {
    fn default() -> Self {
        Self {
            levels: SmallVec::from_buf([Level::default()]),
            ready: Amount::default(),
            memory_bytes: 0,
            reserved_bytes: 0,
            loading_bytes: 0,
            waits_to_load: false,
            has_logs: false,
        }
    }
}

pub(crate) struct Backlog {
    pub store_id: u64,
    contents: Lazy<Contents>,
}

impl Backlog {
    pub fn new(store_id: u64, max_priority: u8) -> Self {
        let mut contents = Lazy::<Contents>::default();
        if max_priority > 0 {
            contents.levels = (0..=max_priority).map(|_| Level::default()).collect();
        }
        Self { store_id, contents }
    }

    #[inline]
    pub fn ready(&self) -> Amount {
        self.contents.ready
    }

    pub fn memory_bytes(&self) -> usize {
        self.contents.memory_bytes
    }

    /// The store may have logs for it.
    pub fn has_logs(&self) -> bool {
        self.contents.has_logs
    }

    /// It has been taken out of `Pool::waiting_to_load`.
    pub fn end_wait_to_load(&mut self) {
        self.contents.waits_to_load = false;
    }

    pub fn restore(&mut self, restored: &[RestoredLevel]) {
        let contents = &mut *self.contents;
        contents.has_logs = true;
        for (level, restored) in contents.levels.iter_mut().zip(restored) {
            let RestoredLevel { count, body_bytes: bytes, next_seq, delivered_before } = *restored;
            level.next_seq = next_seq.max(delivered_before);
            level.delivered_before = delivered_before;
            let paged = Paged { amount: Amount { count, bytes }, delivered_before, ..Paged::default() };
            level.paged = (count > 0).then(|| Box::new(paged));
            contents.ready.count += count;
            contents.ready.bytes += bytes;
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.contents.ready.count == 0
    }

    #[inline]
    pub fn log(&self, id: DeliveryId) -> LogId {
        keys::log_id(self.store_id, id.level())
    }

    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        (0..self.contents.levels.len()).map(|level| keys::log_id(self.store_id, level as u8))
    }

    /// Roughly what it would take on the disk.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.contents.ready.bytes + self.contents.ready.count * 64
    }

    /// The id that the next message of this priority gets.
    #[inline]
    pub fn next_id(&self, priority: u8) -> DeliveryId {
        let level = usize::from(priority).min(self.contents.levels.len() - 1);
        DeliveryId::new(level as u8, self.contents.levels[level].next_seq)
    }

    /// Notes that a message has gone to a consumer, whether it waited here or not.
    #[inline]
    pub fn mark_delivered(&mut self, id: DeliveryId) {
        let level = &mut self.contents.levels[usize::from(id.level())];
        level.delivered_before = level.delivered_before.max(id.seq() + 1);
        level.next_seq = level.next_seq.max(id.seq() + 1);
    }

    pub fn delivered_marks(&self) -> Vec<u64> {
        self.contents.levels.iter().map(|level| level.delivered_before).collect()
    }

    /// Whether a new message would wait on the disk rather than in memory.
    #[inline]
    pub fn must_page(&self, id: DeliveryId, has_consumers: bool, local: &Local) -> bool {
        let pool = &local.pool;
        let fits = (self.contents.memory_bytes < HEAD_BYTES.min(pool.budget_bytes / 4) && pool.is_below_quarters(2))
            || (has_consumers && self.contents.memory_bytes < ACTIVE_HEAD_BYTES && pool.is_below_quarters(3));
        !fits || self.contents.levels[usize::from(id.level())].paged.is_some()
    }

    /// Copies a message into memory, and into the journal if it is durable.
    #[inline]
    pub fn keep(&mut self, id: DeliveryId, message: &Message<'_>, durable: bool, local: &mut Local) -> Entry {
        if durable {
            self.store(id, message, true, local);
        }
        let (body_bytes, stored) = (message.body.len() as u32, local.pool.keep(message));
        Entry { id, deliveries: 0, body_bytes, is_stored: durable, stored }
    }

    fn store(&mut self, id: DeliveryId, message: &Message<'_>, durable: bool, local: &mut Local) {
        local.journal.place(message, self.log(id), id.seq(), durable);
        self.contents.has_logs = true;
    }

    /// Adds a new message, in memory.
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        let contents = &mut *self.contents;
        let level = &mut contents.levels[usize::from(entry.id.level())];
        level.next_seq = entry.id.seq() + 1;
        contents.ready.add(entry.body_bytes);
        contents.memory_bytes += entry.stored.footprint();
        level.fresh.push_back(entry);
    }

    /// Adds a new message, in the store only.
    pub fn push_paged(&mut self, id: DeliveryId, message: &Message<'_>, durable: bool, local: &mut Local) {
        self.store(id, message, durable, local);
        let contents = &mut *self.contents;
        let level = &mut contents.levels[usize::from(id.level())];
        level.next_seq = id.seq() + 1;
        let paged = level.paged.get_or_insert_with(|| Box::new(Paged { from_seq: id.seq(), ..Paged::default() }));
        paged.amount.add(message.body.len() as u32);
        contents.ready.add(message.body.len() as u32);
    }

    /// Gives a message its old place again.
    pub fn put_back(&mut self, entry: Entry) {
        let contents = &mut *self.contents;
        contents.ready.add(entry.body_bytes);
        contents.memory_bytes += entry.stored.footprint();
        contents.levels[usize::from(entry.id.level())].returned.insert(entry.id, entry);
    }

    #[inline]
    fn first_level(&self) -> Option<usize> {
        self.contents.levels.iter().rposition(|level| !level.is_empty())
    }

    /// The next message, unless there is none or it is not in memory.
    #[inline]
    pub fn head(&self) -> Option<&Entry> {
        let level = &self.contents.levels[self.first_level()?];
        level.returned.first_key_value().map(|(_, entry)| entry).or(level.fresh.front())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        let index = self.first_level()?;
        let contents = &mut *self.contents;
        let level = &mut contents.levels[index];
        let entry = level.returned.pop_first().map(|(_, entry)| entry).or_else(|| level.fresh.pop_front())?;
        contents.ready.subtract(Amount { count: 1, bytes: entry.body_bytes.into() });
        contents.memory_bytes -= entry.stored.footprint();
        Some(entry)
    }

    /// Forgets a message for good.
    #[inline]
    pub fn settle(&self, entry: Entry, local: &mut Local) {
        if entry.is_stored {
            local.journal.settle(self.log(entry.id), entry.id.seq()..entry.id.seq() + 1);
        }
        local.pool.release(entry.stored);
    }

    /// Asks the store for the next page: if the head is needed and missing, or ahead of time if memory allows.
    pub fn load(&mut self, needs_head: bool, reads_ahead: bool, queue: QueueKey, local: &mut Local) {
        let Some(index) = self.first_level() else { return };
        let is_roomy = local.pool.is_below_quarters(3);
        let is_wanted = (needs_head && self.head().is_none())
            || (reads_ahead
                && is_roomy
                && self.contents.levels[index].fresh.len() < 2048
                && self.contents.memory_bytes < 4 * PAGE_BYTES);
        let contents = &mut *self.contents;
        let next_seq = contents.levels[index].next_seq;
        if is_wanted
            && let Some(paged) = &mut contents.levels[index].paged
            && paged.loading.is_none()
        {
            let page_bytes = if is_roomy && reads_ahead { PAGE_BYTES } else { SCARCE_PAGE_BYTES };
            // A page has one message at least, so those who want large ones take turns.
            let mean_bytes = (paged.amount.bytes / paged.amount.count.max(1)) as usize;
            if mean_bytes > page_bytes {
                if !local.pool.may_load_large() {
                    let is_new = !std::mem::replace(&mut contents.waits_to_load, true);
                    return local.pool.waiting_to_load.extend(is_new.then_some(queue));
                }
                contents.loading_bytes += mean_bytes as u32;
                local.pool.loading_bytes += mean_bytes;
            }
            paged.loading = Some((paged.amount, next_seq));
            let cookie = queue.data().as_ffi();
            local.journal.read(keys::log_id(self.store_id, index as u8), paged.from_seq, page_bytes, cookie);
            contents.reserved_bytes += 2 * page_bytes as u32;
            local.pool.used_bytes += 2 * page_bytes;
        }
    }

    fn end_reservation(&mut self, local: &mut Local) {
        let Some(contents) = self.contents.if_used() else { return };
        local.pool.used_bytes -= std::mem::take(&mut contents.reserved_bytes) as usize;
        local.pool.loading_bytes -= std::mem::take(&mut contents.loading_bytes) as usize;
    }

    pub fn handle_page(&mut self, page: &Page<'_>, local: &mut Local) {
        self.end_reservation(local);
        let contents = &mut *self.contents;
        let (_, index) = keys::log_owner(page.log);
        let level = &mut contents.levels[usize::from(index)];
        // After a purge the level starts at a later message.
        let Some(paged) = level.paged.as_mut().filter(|paged| paged.from_seq == page.from_seq) else { return };
        let Some((mut missing, asked_before)) = paged.loading.take() else { return };
        for entry in page.entries() {
            paged.from_seq = entry.seq + 1;
            let Some(message) = Message::from_record(entry.note, entry.record) else { continue };
            let (body_bytes, stored) = (message.body.len() as u32, local.pool.keep_loaded(&message));
            // The sums that the store gave at the start may be too low, if they were damaged behind their checksum.
            paged.amount.subtract_or_raise(body_bytes.into(), &mut contents.ready);
            // A page also shows what its own batch added after the read.
            if entry.seq < asked_before {
                missing.subtract_or_raise(body_bytes.into(), &mut Amount::default());
            }
            contents.memory_bytes += stored.footprint();
            let (id, deliveries) = (DeliveryId::new(index, entry.seq), (entry.seq < paged.delivered_before).into());
            level.fresh.push_back(Entry { id, deliveries, body_bytes, is_stored: true, stored });
        }
        if page.is_last {
            local.stats.drops(DropReason::Damaged).add(missing.count);
            paged.amount.subtract(missing);
            contents.ready.subtract(missing);
        }
        if paged.amount.count == 0 {
            level.paged = None;
        }
    }

    /// Removes the ready messages, perhaps but for those that have been delivered before. Returns their number.
    pub fn purge(&mut self, keeps_returned: bool, local: &mut Local) -> u64 {
        self.end_reservation(local);
        let Some(contents) = self.contents.if_used() else { return 0 };
        let before = contents.ready.count;
        for (index, level) in contents.levels.iter_mut().enumerate() {
            if let Some(paged) = level.paged.take() {
                local.journal.settle(keys::log_id(self.store_id, index as u8), paged.from_seq..level.next_seq);
                contents.ready.subtract(paged.amount);
            }
        }
        let mut kept = Vec::new();
        while let Some(entry) = self.pop() {
            if keeps_returned && entry.deliveries > 0 { kept.push(entry) } else { self.settle(entry, local) }
        }
        kept.into_iter().for_each(|entry| self.put_back(entry));
        before - self.ready().count
    }

    /// The places for messages that are allocated, used or not.
    pub fn capacity(&self) -> usize {
        self.contents.levels.iter().map(|level| level.fresh.capacity()).sum()
    }

    pub fn shrink(&mut self) {
        let Some(contents) = self.contents.if_used() else { return };
        contents.levels.iter_mut().for_each(|level| level.fresh.shrink_to(2 * level.fresh.len()));
    }
}
