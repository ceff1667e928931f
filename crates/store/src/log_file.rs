//! The format of a log file: extents, the large records that they share, and a directory of the extents at the end.

use std::ops::Range;

use foldhash::HashMap;

use crate::block::{self, Block};
use crate::encoding::{Decoder, put_varint, put_varints};
use crate::file::File;
use crate::index::Extent;
use crate::volume::Volume;
use crate::{Disk, Error, LogId};

/// A smaller record is copied into each log that has it, which is quicker to read than a reference.
pub(crate) const SHARE_FROM_BYTES: usize = 512;
/// About what an entry's numbers take.
pub(crate) const ENTRY_OVERHEAD_BYTES: usize = 6;
const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// The first byte of a block.
const EXTENT: u8 = 1;
const RECORD: u8 = 2;
const DIRECTORY: u8 = 3;

#[derive(Clone, Copy)]
pub(crate) struct StoredEntry<'a> {
    pub seq: u64,
    pub note: &'a [u8],
    pub durable: bool,
    pub weight: u32,
    pub record: StoredRecord<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum StoredRecord<'a> {
    Inline(&'a [u8]),
    /// In a block of its own in the same file.
    Apart {
        offset: u64,
        len: usize,
    },
}

impl StoredRecord<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Apart { len, .. } => *len,
        }
    }
}

/// Sums over some entries. `bytes` counts a shared record in full, for each of them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub count: u64,
    pub weight: u64,
    pub record_bytes: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn add(&mut self, entry: &StoredEntry<'_>) {
        self.count += 1;
        self.weight += u64::from(entry.weight);
        self.record_bytes += entry.record.len() as u64;
        self.bytes += (ENTRY_OVERHEAD_BYTES + entry.note.len() + entry.record.len()) as u64;
    }
}

/// The entries in an extent's block, for as long as they rise within `seqs`.
pub(crate) fn entries(block: &Block, mut seqs: Range<u64>) -> impl Iterator<Item = StoredEntry<'_>> {
    let mut input = Decoder(block.payload());
    let _kind_log_and_ordinal = input.varints::<3>();
    let mut seq = 0u64;
    std::iter::from_fn(move || {
        seq = seq.checked_add(input.varint()?).filter(|seq| seqs.contains(seq))?;
        seqs.start = seq + 1;
        let [note_and_flags, weight, len] = input.quantities()?;
        let note = input.bytes((note_and_flags >> 2) as usize)?;
        let record = match note_and_flags & 2 {
            0 => StoredRecord::Inline(input.bytes(len as usize)?),
            _ => StoredRecord::Apart { offset: input.varint()?, len: len as usize },
        };
        Some(StoredEntry { seq, note, durable: note_and_flags & 1 != 0, weight: weight as u32, record })
    })
}

/// Loads a record that is stored apart. `None` if it is damaged.
pub(crate) fn load_record<'a, D: Disk>(
    volume: &mut Volume<D>,
    block: &'a mut Block,
    number: u64,
    offset: u64,
    len: usize,
) -> Result<Option<&'a [u8]>, Error> {
    Ok(block.load(volume, File::Logs(number), offset, 1 + len as u64)?.then(|| &block.payload()[1..]))
}

/// A line of the directory: an extent as it is after a restart, with only its durable entries.
pub(crate) struct Row {
    pub extent: Extent,
    pub durable: Tally,
}

impl Row {
    fn new(log: LogId, file: u64, ordinal: u32) -> Self {
        let extent = Extent { log, first: 0, last: 0, file, offset: 0, len: 0, ordinal, live_count: 0, live_bytes: 0 };
        Self { extent, durable: Tally::default() }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let Self { extent, durable } = self;
        put_varints(out, [extent.log.0, extent.first, extent.last - extent.first, extent.offset, extent.len.into()]);
        put_varints(out, [durable.count, durable.weight, durable.record_bytes, durable.bytes]);
    }

    fn decode(input: &mut Decoder<'_>, file: u64, ordinal: u32) -> Option<Self> {
        let [log, first, span] = input.varints()?;
        let last = first.checked_add(span).filter(|last| *last < u64::MAX)?;
        let [offset, len, count, weight, record_bytes, bytes] = input.quantities()?;
        let durable = Tally { count, weight, record_bytes, bytes };
        let blank = Self::new(LogId(log), file, ordinal).extent;
        let extent = Extent { first, last, offset, len: len as u32, ..blank }.holding(&durable);
        Some(Self { extent, durable })
    }

    fn salvage(block: &Block, file: u64, offset: u64) -> Option<Self> {
        let [log, ordinal] = Decoder(block.payload().strip_prefix(&[EXTENT])?).varints()?;
        // The manifest has a bit for each ordinal, and every earlier extent takes a block.
        if ordinal > offset / block::HEAD_BYTES {
            return None;
        }
        let Self { extent, mut durable } = Self::new(LogId(log), file, ordinal as u32);
        let all = || entries(block, 0..u64::MAX);
        all().filter(|entry| entry.durable).for_each(|entry| durable.add(&entry));
        let (first, last) = (all().next()?.seq, all().last()?.seq);
        let extent = Extent { first, last, offset, len: block.payload().len() as u32, ..extent }.holding(&durable);
        Some(Self { extent, durable })
    }
}

/// Visits the extents of a file. If its directory is damaged, finds what it can without, and returns `false`.
pub(crate) fn read_directory<D: Disk>(
    volume: &mut Volume<D>,
    number: u64,
    directory_at: u64,
    mut visit: impl FnMut(Row),
) -> Result<bool, Error> {
    let file = File::Logs(number);
    let mut block = Block::default();
    if block.load_at(volume, file, directory_at)?
        && let Some((&DIRECTORY, rows)) = block.payload().split_first()
    {
        let mut input = Decoder(rows);
        (0..).map_while(|ordinal| Row::decode(&mut input, number, ordinal)).for_each(visit);
        return Ok(true);
    }
    let mut offset = 0;
    while let Some(len) = block::claimed_len(volume, file, offset)? {
        if block.load(volume, file, offset, len)?
            && let Some(row) = Row::salvage(&block, number, offset)
        {
            visit(row);
        }
        offset += block::HEAD_BYTES + len;
    }
    Ok(false)
}

/// Where a shared record came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Recent(usize),
    Archive { file: u64, offset: u64 },
}

pub(crate) struct Writer {
    pub number: u64,
    written: u64,
    unwritten: Vec<u8>,
    directory: Vec<u8>,
    extent_count: u32,
    copied: HashMap<Origin, u64>,
    /// The extent being built: its payload, its row, and all of its entries, durable or not.
    payload: Vec<u8>,
    row: Row,
    all: Tally,
}

impl Writer {
    pub fn create<D: Disk>(volume: &mut Volume<D>) -> Result<Self, Error> {
        let number = volume.take_number();
        volume.create(File::Logs(number))?;
        Ok(Self {
            number,
            written: 0,
            unwritten: Vec::new(),
            directory: Vec::new(),
            extent_count: 0,
            copied: HashMap::default(),
            payload: Vec::new(),
            row: Row::new(LogId(0), number, 0),
            all: Tally::default(),
        })
    }

    pub fn len(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    /// The size of the extent being built, as a [`Tally`] counts it.
    pub fn extent_bytes(&self) -> usize {
        self.all.bytes as usize
    }

    pub fn copy_of(&self, origin: Origin, len: usize) -> Option<StoredRecord<'static>> {
        self.copied.get(&origin).map(|&offset| StoredRecord::Apart { offset, len })
    }

    pub fn put_apart<D: Disk>(
        &mut self,
        volume: &mut Volume<D>,
        origin: Option<Origin>,
        record: &[u8],
    ) -> Result<StoredRecord<'static>, Error> {
        let offset = self.put_block(volume, &[&[RECORD], record])?;
        self.copied.extend(origin.map(|origin| (origin, offset)));
        Ok(StoredRecord::Apart { offset, len: record.len() })
    }

    /// Adds to the extent being built, or starts one.
    pub fn push(&mut self, log: LogId, entry: &StoredEntry<'_>) {
        let out = &mut self.payload;
        if self.all.count == 0 {
            self.row = Row::new(log, self.number, self.extent_count);
            self.row.extent.first = entry.seq;
            put_varints(out, [EXTENT.into(), log.0, self.extent_count.into()]);
        }
        let is_apart = matches!(entry.record, StoredRecord::Apart { .. });
        let note_and_flags = (entry.note.len() as u64) << 2 | u64::from(is_apart) << 1 | u64::from(entry.durable);
        put_varints(
            out,
            [entry.seq - self.row.extent.last, note_and_flags, entry.weight.into(), entry.record.len() as u64],
        );
        out.extend_from_slice(entry.note);
        match entry.record {
            StoredRecord::Inline(bytes) => out.extend_from_slice(bytes),
            StoredRecord::Apart { offset, .. } => put_varint(out, offset),
        }
        self.row.extent.last = entry.seq;
        self.all.add(entry);
        if entry.durable {
            self.row.durable.add(entry);
        }
    }

    /// `None` if nothing was pushed. The extent can be read after a `flush`.
    pub fn finish_extent<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<Option<Extent>, Error> {
        if self.all.count == 0 {
            return Ok(None);
        }
        let mut payload = std::mem::take(&mut self.payload);
        self.row.extent.offset = self.put_block(volume, &[&payload])?;
        self.row.extent.len = payload.len() as u32;
        self.row.encode(&mut self.directory);
        self.extent_count += 1;
        payload.clear();
        self.payload = payload;
        Ok(Some(self.row.extent.holding(&std::mem::take(&mut self.all))))
    }

    pub fn flush<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        if !self.unwritten.is_empty() {
            volume.write(File::Logs(self.number), self.written, &self.unwritten)?;
            self.written = self.len();
            self.unwritten.clear();
        }
        Ok(())
    }

    /// Writes the directory, syncs, and returns where the directory is.
    pub fn seal<D: Disk>(mut self, volume: &mut Volume<D>) -> Result<u64, Error> {
        let directory = std::mem::take(&mut self.directory);
        let directory_at = self.put_block(volume, &[&[DIRECTORY], &directory])?;
        self.flush(volume)?;
        volume.sync(File::Logs(self.number))?;
        Ok(directory_at)
    }

    fn put_block<D: Disk>(&mut self, volume: &mut Volume<D>, parts: &[&[u8]]) -> Result<u64, Error> {
        let (file, offset) = (File::Logs(self.number), self.len());
        self.unwritten.extend_from_slice(&block::head(file, offset, parts));
        for part in parts {
            if self.unwritten.len() + part.len() <= WRITE_BUFFER_BYTES {
                self.unwritten.extend_from_slice(part);
            } else {
                self.flush(volume)?;
                volume.write(file, self.written, part)?;
                self.written += part.len() as u64;
            }
        }
        Ok(offset)
    }
}
