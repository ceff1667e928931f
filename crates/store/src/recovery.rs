//! Opening a store: finds what survived, reports what did not, and starts again from a fresh checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use crate::archive::Archive;
use crate::compaction::Compaction;
use crate::file::{File, TWINS};
use crate::index::Index;
use crate::journal::{self, Journal};
use crate::key_run::Run;
use crate::keys::Keys;
use crate::log_file::{Tally, read_directory};
use crate::manifest::{Manifest, has_both_twins};
use crate::options::Sizes;
use crate::recent::{Recent, Source};
use crate::volume::Volume;
use crate::{Disk, Error, LogId, Loss, Options, Store, format};

/// What a store held when it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovered {
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// In order of id. A log with nothing owed is not listed, and may go on from any seq.
    pub logs: Vec<LogState>,
}

/// Sums over the durable, unsettled entries of one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogState {
    pub log: LogId,
    pub count: u64,
    pub weight: u64,
    pub record_bytes: u64,
    /// Above every seq that the store still knows in this log.
    pub next_seq: u64,
}

impl<D: Disk> Store<D> {
    /// Damage does not stop this: see [`Store::take_damage`].
    pub fn open(disk: D, options: Options) -> Result<(Self, Recovered), Error> {
        let sizes = Sizes::new(&options);
        let mut volume = Volume::open(disk, sizes)?;
        format::claim(&mut volume)?;
        // After a kill, the manifest that is visible may not be durable yet.
        volume.sync_directory()?;

        let manifest = Manifest::read(&mut volume)?;
        let (generation, salt) = manifest.as_ref().map_or((0, None), |m| (m.generation, Some(m.journal_salt)));
        let (index, runs) = match manifest {
            Some(manifest) => load_listed_files(&mut volume, manifest)?,
            None if is_new(&volume) => Journal::create_file(&mut volume).map(|()| Default::default())?,
            None => salvage_all_files(&mut volume)?,
        };
        let mut store = Self {
            sizes,
            generation,
            journal: Journal::start(),
            recent: Recent::default(),
            compaction: Compaction::new(sizes, &index),
            archive: Archive::new(index, volume.next_number(), sizes.extent_bytes),
            keys: Keys::with_runs(runs),
            volume,
        };
        store.remove_unneeded_files()?;
        let journal_loss = store.replay(salt)?;

        // A new salt disowns whatever lies beyond a torn tail, and leaves no old settlement to swallow a new entry.
        let had_both_twins = has_both_twins(&store.volume);
        store.checkpoint()?;
        if !had_both_twins {
            store.checkpoint()?;
        }
        if let Some(loss) = journal_loss {
            store.volume.report(File::Journal, loss)?;
            Journal::create_file(&mut store.volume)?;
            store.volume.sync_directory()?;
        } else {
            Journal::retire(&mut store.volume)?;
        }
        store.volume.tend_reserve()?;
        let recovered = Recovered { logs: store.count_logs()?, entries: store.keys.load(&mut store.volume)? };
        Ok((store, recovered))
    }

    fn replay(&mut self, salt: Option<u64>) -> Result<Option<Loss>, Error> {
        let mut max_load = self.sizes.checkpoint_bytes;
        let mut outcome = Ok(());
        let loss = journal::replay(&mut self.volume, salt, |ops| {
            if self.recent.load_bytes() > max_load {
                self.recent.drop_settled();
                max_load = self.recent.load_bytes() + self.sizes.checkpoint_bytes;
            }
            self.recent.buffer.extend_from_slice(ops);
            if outcome.is_ok() {
                outcome = self.recent.apply(ops.len(), Source::Replay, &mut self.archive.index, &mut self.keys);
            }
        })?;
        outcome.map(|()| loss)
    }

    /// Takes untouched extents from the directories, and reads only the others.
    fn count_logs(&mut self) -> Result<Vec<LogState>, Error> {
        let mut logs: Vec<LogState> = Vec::new();
        for (_, extent) in self.archive.index.live_from_position(0) {
            logs.pop_if(|state| state.log == extent.log);
            logs.push(LogState { log: extent.log, count: 0, weight: 0, record_bytes: 0, next_seq: extent.last + 1 });
        }
        let mut add = |log: LogId, tally: Tally| {
            if let Ok(at) = logs.binary_search_by_key(&log, |state| state.log) {
                logs[at].count += tally.count;
                logs[at].weight += tally.weight;
                logs[at].record_bytes += tally.record_bytes;
            }
        };
        let index = &self.archive.index;
        let mut uncounted: BTreeSet<_> = index.live_from_position(0).map(|(at, _)| at).collect();
        for (&number, file) in &index.files {
            read_directory(&mut self.volume, number, file.directory_at.unwrap_or(0), |row| {
                if let Some(at) = index.find(row.extent.log, row.extent.last)
                    && index.extent(at) == row.extent
                    && index.settled(&row.extent).is_empty()
                    && uncounted.remove(&at)
                {
                    add(row.extent.log, row.durable);
                }
            })?;
        }
        for at in uncounted {
            add(self.archive.index.extent(at).log, self.archive.audit(&mut self.volume, at)?);
        }
        logs.retain(|state| state.count > 0);
        Ok(logs)
    }
}

fn is_new<D: Disk>(volume: &Volume<D>) -> bool {
    Journal::is_unused(volume)
        && !volume.files().any(|file| matches!(file, File::Manifest(_)) || file.number().is_some())
}

fn load_listed_files<D: Disk>(volume: &mut Volume<D>, manifest: Manifest) -> Result<(Index, Vec<Run>), Error> {
    volume.skip_numbers_below(manifest.next_file_number);
    let mut index = Index::default();
    for (number, listed) in manifest.files {
        let (mut found_extents, mut found_entries) = (0, 0);
        let has_directory = read_directory(volume, number, listed.directory_at, |row| {
            if listed.is_live(row.extent.ordinal) {
                found_extents += 1;
                found_entries += row.durable.count;
                if row.extent.is_live() {
                    index.push(row.extent);
                }
            }
        })?;
        let file = index.files.entry(number).or_default();
        (file.directory_at, file.total_bytes) = (Some(listed.directory_at), listed.total_bytes);
        let lost_extents = listed.live_extent_count().saturating_sub(found_extents);
        if lost_extents > 0 {
            let count = listed.live_entries.saturating_sub(found_entries).max(lost_extents.into());
            volume.report(File::Logs(number), Loss::EntriesOfUnknownLogs { count })?;
        } else if !has_directory && !volume.is_aside(File::Logs(number)) {
            volume.report(File::Logs(number), Loss::Nothing)?;
        }
    }
    index.sort();
    index.drop_overlaps();
    for (log, seqs) in manifest.settled {
        index.settle(log, seqs);
    }
    Ok((index, manifest.runs))
}

/// With no manifest, everything that can be read is taken to be owed.
fn salvage_all_files<D: Disk>(volume: &mut Volume<D>) -> Result<(Index, Vec<Run>), Error> {
    let mut index = Index::default();
    let mut run_numbers = BTreeSet::new();
    for file in volume.files().collect::<Vec<_>>() {
        match file {
            File::Logs(number) => {
                let mut directory_at = 0;
                read_directory(volume, number, u64::MAX, |row| {
                    directory_at = row.extent.offset + crate::block::HEAD_BYTES + u64::from(row.extent.len);
                    if row.extent.is_live() {
                        index.push(row.extent);
                    }
                })?;
                index.files.entry(number).or_default().directory_at = Some(directory_at);
            }
            File::Keys(number, _) => drop(run_numbers.insert(number)),
            _ => {}
        }
    }
    index.sort();
    index.drop_overlaps();
    let run = |number| {
        let len = TWINS.into_iter().filter_map(|twin| volume.len(File::Keys(number, twin))).max().unwrap_or(0);
        Run { number, len, ..Run::default() }
    };
    let runs = run_numbers.into_iter().map(run).collect();
    TWINS.into_iter().try_for_each(|twin| volume.report(File::Manifest(twin), Loss::Manifest))?;
    Ok((index, runs))
}
