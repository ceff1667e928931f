//! The entries placed since the last checkpoint. They stay in the bytes that went to the journal.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;

use crate::encoding::Decoder;
use crate::index::Index;
use crate::keys::Keys;
use crate::log_file::{ENTRY_OVERHEAD_BYTES, SHARE_FROM_BYTES};
use crate::op::{self, Op};
use crate::{Error, LogId};

/// A log's place in the map, and the allocator's share of its slots.
const LOG_OVERHEAD_BYTES: usize = 96;

#[derive(Default)]
pub(crate) struct Recent {
    pub buffer: Vec<u8>,
    logs: HashMap<LogId, RecentLog>,
    slot_count: usize,
    /// What a checkpoint would write if nothing were settled. Fan-out can make this more than the buffer.
    placed_bytes: usize,
}

struct RecentLog {
    /// In order of seq. Neither the first nor the last is settled.
    slots: VecDeque<Slot>,
    /// No archived entry is at or above this, which spares most operations a search of the index.
    archive_end: u64,
}

#[derive(Clone, Copy)]
struct Slot {
    seq: u64,
    record_at: usize,
    place_at: usize,
}

const SETTLED: usize = usize::MAX;

pub(crate) struct RecentEntry<'a> {
    pub seq: u64,
    pub note: &'a [u8],
    pub durable: bool,
    pub weight: u32,
    pub record: &'a [u8],
    /// Identifies the record, if other logs have it too.
    pub shared_as: Option<usize>,
}

/// A replay skips what was not durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Commit,
    Replay,
}

impl Recent {
    /// Applies the last `ops_len` bytes of the buffer.
    pub fn apply(&mut self, ops_len: usize, source: Source, index: &mut Index, keys: &mut Keys) -> Result<(), Error> {
        let mut input = Decoder(&self.buffer[self.buffer.len() - ops_len..]);
        let (mut record_at, mut unwritten_bytes) = (0, 0);
        loop {
            let at = self.buffer.len() - input.0.len();
            match Op::decode(&mut input) {
                None => return Ok(()),
                Some(Op::Record { bytes, .. }) => (record_at, unwritten_bytes) = (at, bytes.len()),
                Some(Op::Place { durable: false, .. }) if source == Source::Replay => {}
                Some(Op::Place { log, seq, note, .. }) => {
                    let recent = self.logs.entry(log).or_insert_with(|| RecentLog {
                        slots: VecDeque::with_capacity(1),
                        archive_end: index.end(log),
                    });
                    if !recent.admits(seq, || index.end(log)) {
                        if source == Source::Commit {
                            return Err(Error::SeqOutOfOrder { log, seq });
                        }
                        // Damage brought back entries that were settled before their numbers were used again.
                        recent.settle(&(seq..u64::MAX));
                        index.drop_extents_from(log, seq);
                    }
                    recent.slots.push_back(Slot { seq, record_at, place_at: at });
                    self.slot_count += 1;
                    self.placed_bytes += ENTRY_OVERHEAD_BYTES + note.len() + unwritten_bytes;
                    if unwritten_bytes >= SHARE_FROM_BYTES {
                        unwritten_bytes = 0;
                    }
                }
                Some(Op::Settle { log, seqs }) => {
                    let archive_end = self.logs.get_mut(&log).map_or(u64::MAX, |recent| {
                        recent.settle(&seqs);
                        recent.archive_end
                    });
                    if seqs.start < archive_end {
                        index.settle(log, seqs);
                    }
                }
                Some(Op::Key(change)) => keys.apply(change),
            }
        }
    }

    /// The memory held or the size of a checkpoint, whichever is more. Only `drop_settled` and `clear` lower it.
    pub fn load_bytes(&self) -> usize {
        let memory = self.buffer.len() + self.slot_count * size_of::<Slot>() + self.logs.len() * LOG_OVERHEAD_BYTES;
        memory.max(self.placed_bytes)
    }

    /// Whether the unsettled entries would make a load of more than about `bytes`.
    pub fn owes_more_than(&self, bytes: usize) -> bool {
        let mut owed = 0;
        self.logs.values().flat_map(|recent| recent.live(0)).any(|slot| {
            let entry = self.entry(slot);
            owed += 2 * size_of::<Slot>() + entry.note.len() + entry.record.len();
            owed > bytes
        })
    }

    /// The logs with unsettled entries, in order.
    pub fn owing_logs(&self) -> Vec<LogId> {
        let mut logs: Vec<_> = self.logs.iter().filter(|(_, recent)| !recent.slots.is_empty()).map(|l| *l.0).collect();
        logs.sort_unstable();
        logs
    }

    pub fn entries(&self, log: LogId, from_seq: u64) -> impl Iterator<Item = RecentEntry<'_>> {
        self.logs.get(&log).into_iter().flat_map(move |recent| recent.live(from_seq)).map(|slot| self.entry(slot))
    }

    /// Frees the memory of settled entries, without touching the disk.
    pub fn drop_settled(&mut self) {
        let mut kept = Vec::new();
        let mut moved = HashMap::default();
        (self.slot_count, self.placed_bytes) = (0, 0);
        self.logs.retain(|_, recent| !recent.slots.is_empty());
        self.logs.shrink_to(2 * self.logs.len());
        for (log, recent) in &mut self.logs {
            recent.slots.retain(|slot| slot.place_at != SETTLED);
            recent.slots.shrink_to(2 * recent.slots.len());
            for slot in &mut recent.slots {
                let entry = decode(&self.buffer, slot);
                let mut keep_record = || {
                    let at = kept.len();
                    op::put_record(&mut kept, &[entry.record], entry.weight);
                    if entry.shared_as.is_some() {
                        op::mark_shared(&mut kept[at..]);
                    }
                    at
                };
                slot.record_at = match entry.shared_as {
                    Some(id) => *moved.entry(id).or_insert_with(keep_record),
                    None => keep_record(),
                };
                slot.place_at = kept.len();
                op::put_place(&mut kept, *log, entry.seq, entry.note, entry.durable);
                self.slot_count += 1;
                self.placed_bytes += ENTRY_OVERHEAD_BYTES + entry.note.len() + entry.record.len().min(SHARE_FROM_BYTES);
            }
        }
        self.buffer.clear();
        self.buffer.extend_from_slice(&kept);
    }

    /// Forgets everything, and leaves the buffer as it is.
    pub fn clear_logs(&mut self) {
        *self = Self { buffer: std::mem::take(&mut self.buffer), ..Self::default() };
    }

    fn entry(&self, slot: &Slot) -> RecentEntry<'_> {
        decode(&self.buffer, slot)
    }
}

#[inline]
fn decode<'a>(buffer: &'a [u8], slot: &Slot) -> RecentEntry<'a> {
    match (Op::decode(&mut Decoder(&buffer[slot.record_at..])), Op::decode(&mut Decoder(&buffer[slot.place_at..]))) {
        (Some(Op::Record { bytes, weight, shared }), Some(Op::Place { seq, note, durable, .. })) => {
            RecentEntry { seq, note, durable, weight, record: bytes, shared_as: shared.then_some(slot.record_at) }
        }
        _ => unreachable!("a slot points at a record and a placement"),
    }
}

impl RecentLog {
    fn admits(&self, seq: u64, exact_archive_end: impl FnOnce() -> u64) -> bool {
        seq < u64::MAX
            && match self.slots.back() {
                Some(last) => seq > last.seq,
                None => seq >= self.archive_end || seq >= exact_archive_end(),
            }
    }

    fn live(&self, from_seq: u64) -> impl Iterator<Item = &Slot> {
        let start = self.slots.partition_point(|slot| slot.seq < from_seq);
        self.slots.range(start..).filter(|slot| slot.place_at != SETTLED)
    }

    fn settle(&mut self, seqs: &Range<u64>) {
        let is_gone = |slot: &mut Slot| slot.place_at == SETTLED || seqs.contains(&slot.seq);
        while self.slots.pop_front_if(is_gone).is_some() {}
        while self.slots.pop_back_if(is_gone).is_some() {}
        if self.slots.front().is_some_and(|first| first.seq < seqs.start) {
            let start = self.slots.partition_point(|slot| slot.seq < seqs.start);
            for slot in self.slots.range_mut(start..).take_while(|slot| slot.seq < seqs.end) {
                slot.place_at = SETTLED;
            }
        }
    }
}
