//! What memory knows of archived entries: where each extent is, and which of its seqs are settled. Does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::LogId;
use crate::log_file::Tally;

/// More settled ranges than this in one extent are worth joining, or rewriting the extent for.
const MAX_RANGES: usize = 8;

/// Consecutive entries of one log, in one block of one file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Extent {
    pub log: LogId,
    pub first: u64,
    pub last: u64,
    pub file: u64,
    pub offset: u64,
    pub len: u32,
    /// Its row in the file's directory.
    pub ordinal: u32,
    /// As of the last audit, so never too low. A count of zero marks a dead extent.
    pub live_count: u32,
    pub live_bytes: u32,
}

/// A log and the last seq of one of its extents.
pub(crate) type ExtentKey = (LogId, u64);

impl Extent {
    pub fn key(&self) -> ExtentKey {
        (self.log, self.last)
    }

    pub fn seqs(&self) -> Range<u64> {
        self.first..self.last + 1
    }

    pub fn is_live(&self) -> bool {
        self.live_count > 0
    }

    pub fn holding(self, live: &Tally) -> Self {
        Self { live_count: live.count as u32, live_bytes: live.bytes as u32, ..self }
    }
}

/// Sizes are as a [`Tally`] counts them, so only their ratio says how much of the file is needed.
#[derive(Default)]
pub(crate) struct LogFile {
    /// `None` while it is being written.
    pub directory_at: Option<u64>,
    pub total_bytes: u64,
    pub live_bytes: u64,
}

/// The settled part of a live extent. Seqs have gaps, so only an audit, which reads the extent, says what is left.
#[derive(Default)]
struct Settled {
    /// In order, and apart from each other.
    ranges: Vec<Range<u64>>,
    seqs_since_audit: u64,
    ranges_at_audit: usize,
}

#[derive(Default)]
pub(crate) struct Index {
    /// In order of their keys. Dead ones stay until the next checkpoint.
    extents: Vec<Extent>,
    live_extent_count: usize,
    settled: BTreeMap<ExtentKey, Settled>,
    range_count: usize,
    /// Extents that may be mostly dead, and want an audit.
    suspects: BTreeSet<ExtentKey>,
    pub suspect_bytes: u64,
    pub files: BTreeMap<u64, LogFile>,
    /// Counts up as entries are found dead, so that compaction knows when to look again.
    pub freed_bytes: u64,
    /// Counts up as checkpoints add to `bytes`.
    pub pushed_bytes: u64,
}

impl Index {
    pub fn extent(&self, at: usize) -> Extent {
        self.extents[at]
    }

    /// The live extents from the one that `key` falls in or before, with their positions.
    pub fn live_from(&self, key: ExtentKey) -> impl Iterator<Item = (usize, &Extent)> {
        let start = self.extents.partition_point(|extent| extent.key() < key);
        self.live_from_position(start)
    }

    pub fn live_from_position(&self, start: usize) -> impl Iterator<Item = (usize, &Extent)> {
        (start..).zip(&self.extents[start..]).filter(|(_, extent)| extent.is_live())
    }

    /// The position of the first live extent of `log` that reaches `seq`.
    pub fn find(&self, log: LogId, seq: u64) -> Option<usize> {
        let start = self.extents.partition_point(|extent| extent.key() < (log, seq));
        let found = self.extents[start..].iter().take_while(|extent| extent.log == log).position(Extent::is_live)?;
        Some(start + found)
    }

    /// One past the highest seq that a live extent of `log` covers.
    pub fn end(&self, log: LogId) -> u64 {
        let end = self.extents.partition_point(|extent| extent.log <= log);
        let mut of_log = self.extents[..end].iter().rev().take_while(|extent| extent.log == log);
        of_log.find(|extent| extent.is_live()).map_or(0, |extent| extent.last + 1)
    }

    pub fn settled(&self, extent: &Extent) -> &[Range<u64>] {
        self.settled.get(&extent.key()).map_or(&[], |settled| &settled.ranges)
    }

    pub fn all_settled(&self) -> impl Iterator<Item = (LogId, &Range<u64>)> {
        self.settled.iter().flat_map(|((log, _), settled)| settled.ranges.iter().map(|range| (*log, range)))
    }

    pub fn is_fragmented(&self, extent: &Extent) -> bool {
        self.settled(extent).len() > MAX_RANGES
    }

    /// Exact if the extent has no gaps.
    pub fn most_unsettled(&self, extent: &Extent) -> u64 {
        let settled: u64 = self.settled(extent).iter().map(width).sum();
        (width(&extent.seqs()) - settled).min(extent.live_count.into())
    }

    pub fn next_suspect(&self) -> Option<usize> {
        self.suspects.first().and_then(|&(log, last)| self.find(log, last))
    }

    /// The part of the index's memory that merging can lower.
    pub fn bytes(&self) -> usize {
        self.live_extent_count * size_of::<Extent>() + self.range_count * size_of::<Range<u64>>()
    }

    pub fn settle(&mut self, log: LogId, seqs: Range<u64>) {
        let Some(start) = self.find(log, seqs.start) else { return };
        for at in start..self.extents.len() {
            let extent = self.extents[at];
            if extent.log != log || (extent.is_live() && extent.first >= seqs.end) {
                break;
            }
            if extent.is_live() {
                self.settle_within(at, seqs.start.max(extent.first)..seqs.end.min(extent.last + 1));
            }
        }
    }

    fn settle_within(&mut self, at: usize, seqs: Range<u64>) {
        let extent = self.extents[at];
        if seqs == extent.seqs() {
            return self.kill(at);
        }
        let settled = self.settled.entry(extent.key()).or_default();
        self.range_count -= settled.ranges.len();
        settled.seqs_since_audit += join(&mut settled.ranges, seqs);
        self.range_count += settled.ranges.len();
        if settled.ranges[0] == extent.seqs() {
            return self.kill(at);
        }
        let is_suspect = settled.seqs_since_audit >= u64::from(extent.live_count.div_ceil(2))
            || settled.ranges.len() > 2 * settled.ranges_at_audit + MAX_RANGES;
        if is_suspect && self.suspects.insert(extent.key()) {
            self.suspect_bytes += u64::from(extent.live_bytes);
        }
    }

    pub fn drop_extents_from(&mut self, log: LogId, seq: u64) {
        while let Some(at) = self.find(log, seq) {
            self.kill(at);
        }
    }

    pub fn kill(&mut self, at: usize) {
        self.record_audit(at, &Tally::default(), Vec::new());
    }

    /// Replaces the estimates for a live extent with what reading it showed.
    pub fn record_audit(&mut self, at: usize, live: &Tally, ranges: Vec<Range<u64>>) {
        let old = self.extents[at];
        // A directory that understates its extent must not make the sums negative.
        let live = Tally { bytes: live.bytes.min(old.live_bytes.into()), ..*live };
        self.extents[at] = old.holding(&live);
        if self.suspects.remove(&old.key()) {
            self.suspect_bytes -= u64::from(old.live_bytes);
        }
        self.range_count -= self.settled.remove(&old.key()).map_or(0, |settled| settled.ranges.len());
        if !self.extents[at].is_live() {
            self.live_extent_count -= 1;
        } else if !ranges.is_empty() {
            self.range_count += ranges.len();
            self.settled.insert(old.key(), Settled { ranges_at_audit: ranges.len(), seqs_since_audit: 0, ranges });
        }
        let freed = u64::from(old.live_bytes) - live.bytes;
        self.files.entry(old.file).or_default().live_bytes -= freed;
        self.freed_bytes += freed;
    }

    /// Puts `merged`, which has all that is live in the extents at `positions`, in their place.
    pub fn replace(&mut self, positions: Range<usize>, merged: Option<Extent>) {
        for at in positions.clone() {
            if self.extents[at].is_live() {
                self.kill(at);
            }
        }
        if let Some(merged) = merged {
            self.extents[positions.clone()].fill(merged.holding(&Tally::default()));
            self.extents[positions.start] = merged;
            self.count_in(&merged);
        }
    }

    /// Adds a live extent. Nothing can be looked up until `sort` or `tidy`.
    pub fn push(&mut self, extent: Extent) {
        if self.extents.len() == self.extents.capacity() {
            self.extents.reserve_exact(self.extents.len() / 8 + 64);
        }
        self.extents.push(extent);
        self.pushed_bytes += size_of::<Extent>() as u64;
        self.count_in(&extent);
    }

    pub fn sort(&mut self) {
        // The stable sort finds the runs that are already in order.
        self.extents.sort_by_key(Extent::key);
    }

    /// Drops dead extents and the files left without a live one, and restores the order.
    pub fn tidy(&mut self) {
        self.extents.retain(Extent::is_live);
        self.sort();
        self.extents.shrink_to(self.extents.len() * 3 / 2 + 64);
        self.files.retain(|_, file| file.live_bytes > 0);
    }

    /// After damage, an extent and its compacted copy may both be found. The newer one is kept.
    pub fn drop_overlaps(&mut self) {
        let mut kept: Vec<usize> = Vec::new();
        for at in 0..self.extents.len() {
            let extent = self.extents[at];
            while self.extents[at].is_live()
                && let Some(&earlier) = kept.last()
                && self.extents[earlier].key() >= (extent.log, extent.first)
            {
                let is_newer =
                    (extent.file, extent.offset) > (self.extents[earlier].file, self.extents[earlier].offset);
                self.kill(if is_newer { earlier } else { at });
                kept.pop_if(|_| is_newer);
            }
            kept.extend(self.extents[at].is_live().then_some(at));
        }
    }

    fn count_in(&mut self, extent: &Extent) {
        self.live_extent_count += 1;
        let file = self.files.entry(extent.file).or_default();
        file.total_bytes += u64::from(extent.live_bytes);
        file.live_bytes += u64::from(extent.live_bytes);
    }
}

/// Whether one of the ordered `ranges` has `seq`.
pub(crate) fn covers(ranges: &[Range<u64>], seq: u64) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= seq)).is_some_and(|range| range.start <= seq)
}

fn width(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// Adds `new` to the ordered `ranges`, and returns how many seqs they gained.
fn join(ranges: &mut Vec<Range<u64>>, new: Range<u64>) -> u64 {
    let touched = ranges.partition_point(|old| old.end < new.start)..ranges.partition_point(|old| old.start <= new.end);
    let had: u64 = ranges[touched.clone()].iter().map(width).sum();
    let joined = ranges[touched.clone()].iter().fold(new, |all, old| all.start.min(old.start)..all.end.max(old.end));
    let gained = width(&joined) - had;
    ranges.splice(touched, [joined]);
    gained
}
