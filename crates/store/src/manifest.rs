//! The record of a checkpoint: which files there should be, what is live in them, and the journal's salt.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::block::{self, Block};
use crate::encoding::{Decoder, put_varint, put_varints};
use crate::file::{File, TWINS, Twin};
use crate::index::Index;
use crate::key_run::Run;
use crate::volume::Volume;
use crate::{Disk, Error, LogId, Loss};

pub(crate) struct Manifest {
    pub generation: u64,
    pub journal_salt: u64,
    pub next_file_number: u64,
    /// `false` if a crash while this was written may rightly leave only one twin.
    pub replaces_both_twins: bool,
    pub runs: Vec<Run>,
    pub files: BTreeMap<u64, ListedFile>,
    pub settled: Vec<(LogId, Range<u64>)>,
}

#[derive(Default)]
pub(crate) struct ListedFile {
    pub directory_at: u64,
    pub total_bytes: u64,
    pub live_entries: u64,
    /// One bit for each row of the directory.
    live_extents: Vec<u8>,
}

impl ListedFile {
    pub fn is_live(&self, ordinal: u32) -> bool {
        self.live_extents.get(ordinal as usize / 8).is_some_and(|byte| byte >> (ordinal % 8) & 1 != 0)
    }

    pub fn live_extent_count(&self) -> u32 {
        self.live_extents.iter().map(|byte| byte.count_ones()).sum()
    }
}

impl Manifest {
    pub fn new<D: Disk>(volume: &Volume<D>, generation: u64, journal_salt: u64, index: &Index, runs: &[Run]) -> Self {
        let mut files = BTreeMap::new();
        for (&number, file) in &index.files {
            let (directory_at, total_bytes) = (file.directory_at.unwrap_or(0), file.total_bytes);
            files.insert(number, ListedFile { directory_at, total_bytes, ..ListedFile::default() });
        }
        for (_, extent) in index.live_from_position(0) {
            let file = files.entry(extent.file).or_default();
            let byte = extent.ordinal as usize / 8;
            file.live_extents.resize(file.live_extents.len().max(byte + 1), 0);
            file.live_extents[byte] |= 1 << (extent.ordinal % 8);
            file.live_entries += u64::from(extent.live_count);
        }
        Self {
            generation,
            journal_salt,
            next_file_number: volume.next_number(),
            replaces_both_twins: has_both_twins(volume),
            runs: runs.to_vec(),
            files,
            settled: index.all_settled().map(|(log, seqs)| (log, seqs.clone())).collect(),
        }
    }

    /// Once this returns, both twins are durable.
    pub fn write<D: Disk>(&self, volume: &mut Volume<D>) -> Result<(), Error> {
        let payload = self.encode();
        let bytes = [&block::head(File::Manifest(Twin::A), 0, &[&payload])[..], &payload].concat();
        volume.sync_new_names()?;
        for twin in TWINS {
            volume.create_synced(File::NextManifest(twin), &bytes)?;
        }
        for twin in TWINS {
            volume.rename(File::NextManifest(twin), File::Manifest(twin))?;
        }
        volume.sync_directory()
    }

    /// The newer whole twin. If there is one, damage to the other is reported.
    pub fn read<D: Disk>(volume: &mut Volume<D>) -> Result<Option<Self>, Error> {
        let mut whole = Vec::new();
        let mut bad = None;
        for file in TWINS.map(File::Manifest) {
            let mut block = Block::default();
            match block.load_at(volume, file, 0)?.then(|| Self::decode(Decoder(block.payload()))).flatten() {
                Some(manifest) => whole.push(manifest),
                None => bad = Some(file),
            }
        }
        let newest = whole.into_iter().max_by_key(|manifest| manifest.generation);
        if let (Some(manifest), Some(file)) = (&newest, bad)
            && (manifest.replaces_both_twins || volume.len(file).is_some())
        {
            volume.report(file, Loss::Nothing)?;
        }
        Ok(newest)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = self.journal_salt.to_le_bytes().to_vec();
        put_varints(&mut out, [self.generation, self.next_file_number, self.replaces_both_twins.into()]);
        put_varint(&mut out, self.runs.len() as u64);
        for run in &self.runs {
            put_varints(&mut out, [run.number, run.len, run.changes, run.deletions]);
        }
        put_varint(&mut out, self.files.len() as u64);
        for (&number, file) in &self.files {
            let bitmap = &file.live_extents;
            put_varints(
                &mut out,
                [number, file.directory_at, file.total_bytes, file.live_entries, bitmap.len() as u64],
            );
            out.extend_from_slice(bitmap);
        }
        put_varint(&mut out, self.settled.len() as u64);
        for (log, seqs) in &self.settled {
            put_varints(&mut out, [log.0, seqs.start, seqs.end - seqs.start]);
        }
        out
    }

    fn decode(mut input: Decoder<'_>) -> Option<Self> {
        let journal_salt = input.u64()?;
        let [generation, next_file_number, replaces_both_twins] = input.quantities()?;
        let runs = decode_list(&mut input, |input| {
            let [number, len, changes, deletions] = input.quantities()?;
            (number < next_file_number).then_some(Run { number, len, changes, deletions })
        })?;
        let files = decode_list(&mut input, |input| {
            let [number, directory_at, total_bytes, live_entries, bitmap_len] = input.quantities()?;
            let live_extents = input.bytes(bitmap_len as usize)?.to_vec();
            (number < next_file_number)
                .then_some((number, ListedFile { directory_at, total_bytes, live_entries, live_extents }))
        })?;
        let settled = decode_list(&mut input, |input| {
            let [log, first, len] = input.varints()?;
            Some((LogId(log), first..first.checked_add(len).filter(|_| len > 0)?))
        })?;
        let replaces_both_twins = replaces_both_twins != 0;
        Some(Self { generation, journal_salt, next_file_number, replaces_both_twins, runs, files, settled })
    }
}

pub(crate) fn has_both_twins<D: Disk>(volume: &Volume<D>) -> bool {
    TWINS.into_iter().all(|twin| volume.len(File::Manifest(twin)).is_some())
}

fn decode_list<T, C: FromIterator<T>>(
    input: &mut Decoder<'_>,
    item: impl Fn(&mut Decoder<'_>) -> Option<T>,
) -> Option<C> {
    (0..input.varint()?).map(|_| item(input)).collect()
}
