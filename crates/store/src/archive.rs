//! The entries that outlived a checkpoint: writing, reading, auditing and rewriting their extents.

use std::ops::Range;

use crate::block::Block;
use crate::file::File;
use crate::index::{Extent, Index, covers};
use crate::log_file::{
    self, ENTRY_OVERHEAD_BYTES, Origin, SHARE_FROM_BYTES, StoredEntry, StoredRecord, Tally, Writer, load_record,
};
use crate::recent::Recent;
use crate::volume::Volume;
use crate::{Disk, Entry, Error, LogId, Loss};

pub(crate) struct Archive {
    pub index: Index,
    /// Compaction adds to the file that the next checkpoint will seal, so no manifest sees half of its work.
    writer: Option<Writer>,
    /// Entries that are not durable are gone from the files before this one.
    first_file_of_this_run: u64,
    extent_bytes: usize,
    extent: Block,
    record: Block,
    /// Entries were lost, and the manifest still has them.
    pub has_unrecorded_loss: bool,
}

/// A page that is being filled.
pub(crate) struct PageBuffer<'a> {
    pub bytes: &'a mut Vec<u8>,
    start: usize,
    max_bytes: usize,
}

impl<'a> PageBuffer<'a> {
    pub fn new(bytes: &'a mut Vec<u8>, max_bytes: usize) -> Self {
        Self { start: bytes.len(), bytes, max_bytes }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.bytes.len()
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.range().is_empty() || self.range().len() + bytes <= self.max_bytes
    }

    pub fn push(&mut self, entry: Entry<'_>) {
        entry.encode(self.bytes);
    }
}

impl Archive {
    pub fn new(index: Index, first_file_of_this_run: u64, extent_bytes: usize) -> Self {
        let (extent, record) = Default::default();
        Self { index, writer: None, first_file_of_this_run, extent_bytes, extent, record, has_unrecorded_loss: false }
    }

    pub fn unsealed_bytes(&self) -> u64 {
        self.writer.as_ref().map_or(0, Writer::len)
    }

    /// Writes the unsettled recent entries, and seals the file.
    pub fn take_in<D: Disk>(&mut self, volume: &mut Volume<D>, recent: &Recent) -> Result<(), Error> {
        for log in recent.owing_logs() {
            let writer = open_writer(&mut self.writer, volume)?;
            for entry in recent.entries(log, 0) {
                let len = entry.record.len();
                if writer.extent_bytes() + ENTRY_OVERHEAD_BYTES + entry.note.len() + len > self.extent_bytes {
                    writer.finish_extent(volume)?.into_iter().for_each(|extent| self.index.push(extent));
                }
                let origin = entry.shared_as.filter(|_| len >= SHARE_FROM_BYTES).map(Origin::Recent);
                let record = match origin.and_then(|origin| writer.copy_of(origin, len)) {
                    Some(copy) => copy,
                    None if origin.is_some() || len > self.extent_bytes => {
                        writer.put_apart(volume, origin, entry.record)?
                    }
                    None => StoredRecord::Inline(entry.record),
                };
                let (seq, note, durable, weight) = (entry.seq, entry.note, entry.durable, entry.weight);
                writer.push(log, &StoredEntry { seq, note, durable, weight, record });
            }
            writer.finish_extent(volume)?.into_iter().for_each(|extent| self.index.push(extent));
        }
        if let Some(writer) = self.writer.take() {
            let number = writer.number;
            self.index.files.entry(number).or_default().directory_at = Some(writer.seal(volume)?);
        }
        self.index.tidy();
        self.has_unrecorded_loss = false;
        Ok(())
    }

    /// Fills `page`. `true` if it has all the archived entries from `from_seq` on.
    pub fn read<D: Disk>(
        &mut self,
        volume: &mut Volume<D>,
        log: LogId,
        mut from_seq: u64,
        page: &mut PageBuffer<'_>,
    ) -> Result<bool, Error> {
        let mut is_last = true;
        while is_last && let Some(at) = self.index.find(log, from_seq) {
            let extent = self.index.extent(at);
            // A page that ends between extents spares the next one from reading an extent again.
            let is_half_full = !page.has_room_for(page.max_bytes / 2);
            if is_half_full && !page.has_room_for(extent.live_bytes as usize) && self.index.settled(&extent).is_empty()
            {
                is_last = false;
            } else if self.load(volume, at)? {
                is_last = self.read_loaded(volume, &extent, from_seq, page)?;
            }
            from_seq = extent.last + 1;
        }
        self.record.release_if_over(2 * self.extent_bytes);
        Ok(is_last)
    }

    fn read_loaded<D: Disk>(
        &mut self,
        volume: &mut Volume<D>,
        extent: &Extent,
        from_seq: u64,
        page: &mut PageBuffer<'_>,
    ) -> Result<bool, Error> {
        let mut lost = Vec::new();
        let mut is_whole = true;
        let is_owed = owed_in(extent, &self.index, self.first_file_of_this_run);
        for entry in
            log_file::entries(&self.extent, extent.seqs()).skip_while(|entry| entry.seq < from_seq).filter(is_owed)
        {
            if !page.has_room_for(entry.note.len() + entry.record.len()) {
                is_whole = false;
                break;
            }
            let record = match entry.record {
                StoredRecord::Inline(bytes) => Some(bytes),
                StoredRecord::Apart { offset, len } => load_record(volume, &mut self.record, extent.file, offset, len)?,
            };
            match record {
                Some(record) => page.push(Entry { seq: entry.seq, note: entry.note, record }),
                None => lost.push(entry.seq),
            }
        }
        lost.into_iter().try_for_each(|seq| self.lose(volume, extent, seq..seq + 1, 1))?;
        Ok(is_whole)
    }

    /// Reads the extent at `at` to learn what is left in it, and joins the settled ranges that only gaps keep apart.
    pub fn audit<D: Disk>(&mut self, volume: &mut Volume<D>, at: usize) -> Result<Tally, Error> {
        let mut live = Tally::default();
        if !self.load(volume, at)? {
            return Ok(live);
        }
        let extent = self.index.extent(at);
        let settled = self.index.settled(&extent);
        let mut ranges = Vec::new();
        let (mut gap_start, mut gap_has_settled) = (extent.first, false);
        for entry in log_file::entries(&self.extent, extent.seqs()) {
            if covers(settled, entry.seq) {
                gap_has_settled = true;
            } else if entry.durable || extent.file >= self.first_file_of_this_run {
                live.add(&entry);
                ranges.extend(gap_has_settled.then_some(gap_start..entry.seq));
                (gap_start, gap_has_settled) = (entry.seq + 1, false);
            }
        }
        ranges.extend(gap_has_settled.then_some(gap_start..extent.last + 1));
        self.index.record_audit(at, &live, ranges);
        Ok(live)
    }

    /// Copies what is owed in the extents at `positions`, all of one log, into one new extent. Call `flush` after.
    pub fn rewrite<D: Disk>(&mut self, volume: &mut Volume<D>, positions: Range<usize>) -> Result<(), Error> {
        for at in positions.clone() {
            let extent = self.index.extent(at);
            if !extent.is_live() || !self.load(volume, at)? {
                continue;
            }
            let writer = open_writer(&mut self.writer, volume)?;
            let mut lost = Vec::new();
            let is_owed = owed_in(&extent, &self.index, self.first_file_of_this_run);
            for mut entry in log_file::entries(&self.extent, extent.seqs()).filter(is_owed) {
                if let StoredRecord::Apart { offset, len } = entry.record {
                    let origin = Origin::Archive { file: extent.file, offset };
                    if let Some(copy) = writer.copy_of(origin, len) {
                        entry.record = copy;
                    } else if let Some(record) = load_record(volume, &mut self.record, extent.file, offset, len)? {
                        entry.record = writer.put_apart(volume, Some(origin), record)?;
                    } else {
                        lost.push(entry.seq);
                        continue;
                    }
                }
                writer.push(extent.log, &entry);
            }
            lost.into_iter().try_for_each(|seq| self.lose(volume, &extent, seq..seq + 1, 1))?;
        }
        let merged = self.writer.as_mut().map_or(Ok(None), |writer| writer.finish_extent(volume))?;
        self.index.replace(positions, merged);
        Ok(())
    }

    pub fn flush<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        self.record.release_if_over(2 * self.extent_bytes);
        self.writer.as_mut().map_or(Ok(()), |writer| writer.flush(volume))
    }

    /// `false` if the extent is damaged, and so dead from now on.
    fn load<D: Disk>(&mut self, volume: &mut Volume<D>, at: usize) -> Result<bool, Error> {
        let extent = self.index.extent(at);
        if self.writer.as_ref().is_some_and(|writer| writer.number == extent.file) {
            self.flush(volume)?;
        }
        let is_whole = self.extent.load(volume, File::Logs(extent.file), extent.offset, extent.len.into())?;
        if !is_whole {
            self.lose(volume, &extent, extent.seqs(), self.index.most_unsettled(&extent))?;
        }
        Ok(is_whole)
    }

    fn lose<D: Disk>(
        &mut self,
        volume: &mut Volume<D>,
        from: &Extent,
        seqs: Range<u64>,
        count: u64,
    ) -> Result<(), Error> {
        self.index.settle(from.log, seqs.clone());
        self.has_unrecorded_loss = true;
        volume.report(File::Logs(from.file), Loss::Entries { log: from.log, seqs, count })
    }
}

fn open_writer<'a, D: Disk>(writer: &'a mut Option<Writer>, volume: &mut Volume<D>) -> Result<&'a mut Writer, Error> {
    match writer {
        Some(writer) => Ok(writer),
        None => Ok(writer.insert(Writer::create(volume)?)),
    }
}

fn owed_in(extent: &Extent, index: &Index, first_file_of_this_run: u64) -> impl Fn(&StoredEntry<'_>) -> bool {
    let settled = index.settled(extent);
    let is_of_this_run = extent.file >= first_file_of_this_run;
    move |entry| (entry.durable || is_of_this_run) && !covers(settled, entry.seq)
}
