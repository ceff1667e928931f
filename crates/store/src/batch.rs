//! What a shard hands to the disk thread, and gets back with its reads answered.

use std::ops::Range;

use crate::encoding::Decoder;
use crate::op::{self, KeyAction, KeyOp};

/// What each buffer of a cleared batch may keep.
const KEPT_BYTES: usize = 1 << 20;

/// Names a log. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId(pub u64);

/// Changes that survive a crash together or not at all, and reads that see them.
#[derive(Default)]
pub struct Batch {
    pub(crate) ops: Vec<u8>,
    pub(crate) needs_sync: bool,
    pub(crate) reads: Vec<Read>,
    pub(crate) answers: Vec<u8>,
    last_record: Option<LastRecord>,
    last_settle: Option<LastSettle>,
}

struct LastRecord {
    at: usize,
    placed: bool,
}

struct LastSettle {
    ends_at: usize,
    log: LogId,
    seqs: Range<u64>,
}

pub(crate) struct Read {
    pub log: LogId,
    pub from_seq: u64,
    pub max_bytes: usize,
    cookie: u64,
    pub answer: Option<Answer>,
}

pub(crate) struct Answer {
    pub bytes: Range<usize>,
    pub is_last: bool,
}

impl Batch {
    /// Adds one record of up to 1 GiB, made of `parts`. `weight` is summed for each log at recovery.
    #[inline]
    pub fn append(&mut self, parts: &[&[u8]], weight: u32) {
        self.last_record = Some(LastRecord { at: self.ops.len(), placed: false });
        op::put_record(&mut self.ops, parts, weight);
    }

    /// Adds the last appended record to `log`. `seq` must rise within a log, and stay below `u64::MAX`.
    /// An entry that is not `durable` vanishes at a restart.
    ///
    /// # Panics
    /// If this batch has no record yet.
    #[inline]
    pub fn place(&mut self, log: LogId, seq: u64, note: &[u8], durable: bool) {
        let record = self.last_record.as_mut().expect("a record is appended before it is placed");
        if std::mem::replace(&mut record.placed, true) {
            op::mark_shared(&mut self.ops[record.at..]);
        }
        op::put_place(&mut self.ops, log, seq, note, durable);
        self.needs_sync |= durable;
    }

    /// Removes the entries that `log` has in `seqs` now. Entries placed later are not affected.
    #[inline]
    pub fn settle(&mut self, log: LogId, mut seqs: Range<u64>) {
        if seqs.is_empty() {
            return;
        }
        if let Some(last) = &self.last_settle
            && last.ends_at == self.ops.len()
            && last.log == log
            && seqs.start <= last.seqs.end
            && last.seqs.start <= seqs.end
        {
            seqs = seqs.start.min(last.seqs.start)..seqs.end.max(last.seqs.end);
            self.ops.truncate(last.ends_at - op::SETTLE_BYTES);
        }
        op::put_settle(&mut self.ops, log, &seqs);
        self.last_settle = Some(LastSettle { ends_at: self.ops.len(), log, seqs });
    }

    pub fn drop_log(&mut self, log: LogId) {
        self.settle(log, 0..u64::MAX);
        self.require_sync();
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.change_key(KeyOp { action: KeyAction::Put, key, value });
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.change_key(KeyOp { action: KeyAction::Delete, key, value: &[] });
    }

    pub fn delete_prefix(&mut self, prefix: &[u8]) {
        self.change_key(KeyOp { action: KeyAction::DeletePrefix, key: prefix, value: &[] });
    }

    /// Makes this batch and all before it durable. Implied by a durable `place`, `drop_log` and any change of a key.
    #[inline]
    pub fn require_sync(&mut self) {
        self.needs_sync = true;
    }

    pub fn needs_sync(&self) -> bool {
        self.needs_sync
    }

    /// Asks for about `max_bytes` of unsettled entries, and at least one if there is any.
    /// The page shows the log as it is after all of this batch's changes.
    pub fn read(&mut self, log: LogId, from_seq: u64, max_bytes: usize, cookie: u64) {
        self.reads.push(Read { log, from_seq, max_bytes, cookie, answer: None });
    }

    /// After the commit, one page for each read, in order.
    pub fn pages(&self) -> impl Iterator<Item = Page<'_>> {
        self.reads.iter().filter_map(|read| {
            let answer = read.answer.as_ref()?;
            let bytes = &self.answers[answer.bytes.clone()];
            Some(Page { log: read.log, cookie: read.cookie, from_seq: read.from_seq, is_last: answer.is_last, bytes })
        })
    }

    /// The bytes of changes and read requests. Pages do not count, so a commit leaves it as it was.
    #[inline]
    pub fn len(&self) -> usize {
        self.ops.len() + size_of_val(self.reads.as_slice())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0 && !self.needs_sync
    }

    /// Empties the batch, and keeps a bounded capacity.
    pub fn clear(&mut self) {
        for buffer in [&mut self.ops, &mut self.answers] {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES);
        }
        self.reads.clear();
        self.reads.shrink_to(KEPT_BYTES / size_of::<Read>());
        self.needs_sync = false;
        self.last_record = None;
        self.last_settle = None;
    }

    fn change_key(&mut self, op: KeyOp<'_>) {
        op.encode(&mut self.ops);
        self.require_sync();
    }
}

/// The answer to one [`Batch::read`].
#[derive(Clone, Copy, Debug)]
pub struct Page<'a> {
    pub log: LogId,
    pub cookie: u64,
    pub from_seq: u64,
    /// No unsettled entry follows.
    pub is_last: bool,
    bytes: &'a [u8],
}

impl<'a> Page<'a> {
    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let mut input = Decoder(self.bytes);
        std::iter::from_fn(move || Some(Entry { seq: input.u64()?, note: input.sized()?, record: input.sized()? }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub seq: u64,
    pub note: &'a [u8],
    pub record: &'a [u8],
}

impl Entry<'_> {
    #[inline]
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.seq.to_le_bytes());
        for field in [self.note, self.record] {
            out.extend_from_slice(&(field.len() as u32).to_le_bytes());
            out.extend_from_slice(field);
        }
    }
}
