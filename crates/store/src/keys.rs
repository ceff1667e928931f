//! The key/value map: the changes since the last checkpoint, and the runs that hold the rest. Only a restart reads it.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::key_run::{Run, RunReader, RunWriter};
use crate::op::{KeyAction, KeyOp};
use crate::volume::Volume;
use crate::{Disk, Error, Space};

/// A change's share of the tree and of the allocator.
const CHANGE_OVERHEAD_BYTES: usize = 128;
/// Bounds the buffers of a merge, and tells when merging has fallen behind.
const MAX_RUNS: usize = 16;

#[derive(Default)]
pub(crate) struct Keys {
    changes: BTreeMap<Vec<u8>, Change>,
    change_bytes: usize,
    /// The oldest is first.
    pub runs: Vec<Run>,
    merge: Option<Merge>,
    wants_full_merge: bool,
    /// The newest run and the space level at the last `reclaim`.
    reclaimed: Option<(u64, Space)>,
    /// The runs that were merged, which the next checkpoint removes.
    pub obsolete_bytes: u64,
}

#[derive(Default)]
struct Change {
    /// Comes first, and so covers only what older runs have.
    deletes_prefix: bool,
    put: Option<Vec<u8>>,
}

/// The newest runs, being made into one.
struct Merge {
    first_run: usize,
    inputs: Vec<MergeInput>,
    output: RunWriter,
    last_key: Option<Vec<u8>>,
}

struct MergeInput {
    reader: RunReader,
    /// The prefix deletion that the merge is now within, or was last.
    deleted_prefix: Option<Vec<u8>>,
}

impl Keys {
    pub fn with_runs(runs: Vec<Run>) -> Self {
        Self { runs, ..Self::default() }
    }

    pub fn apply(&mut self, KeyOp { action, key, value }: KeyOp<'_>) {
        if action == KeyAction::DeletePrefix {
            for (key, change) in remove_prefix(&mut self.changes, key) {
                self.change_bytes -= CHANGE_OVERHEAD_BYTES + key.len() + change.put.map_or(0, |value| value.len());
            }
        }
        let change = self.changes.entry(key.to_vec()).or_insert_with(|| {
            self.change_bytes += CHANGE_OVERHEAD_BYTES + key.len();
            Change::default()
        });
        self.change_bytes -= change.put.as_ref().map_or(0, Vec::len);
        self.change_bytes += value.len();
        change.put = (action == KeyAction::Put).then(|| value.to_vec());
        change.deletes_prefix |= action == KeyAction::DeletePrefix;
    }

    pub fn change_bytes(&self) -> usize {
        self.change_bytes
    }

    pub fn is_behind(&self) -> bool {
        self.runs.len() > MAX_RUNS
    }

    pub fn needs_file(&self, number: u64) -> bool {
        self.runs.iter().chain(self.merge.as_ref().map(|merge| &merge.output.run)).any(|run| run.number == number)
    }

    pub fn has_unwritten_deletions(&self) -> bool {
        self.changes.values().any(|change| change.deletes_prefix || change.put.is_none())
    }

    /// Asks for a merge of all runs, if that could free the space of deleted values.
    pub fn reclaim(&mut self, space: Space) {
        let now = self.runs.last().map(|run| (run.number, space));
        let has_changed = std::mem::replace(&mut self.reclaimed, now) != now;
        self.wants_full_merge |= has_changed && self.runs.iter().any(|run| run.deletions > 0);
    }

    /// Writes the changes as a new run.
    pub fn checkpoint<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        self.obsolete_bytes = 0;
        if self.changes.is_empty() {
            return Ok(());
        }
        let mut writer = RunWriter::create(volume)?;
        for (key, change) in std::mem::take(&mut self.changes) {
            let key = &key;
            if change.deletes_prefix {
                writer.push(volume, KeyOp { action: KeyAction::DeletePrefix, key, value: &[] })?;
            }
            match &change.put {
                Some(value) => writer.push(volume, KeyOp { action: KeyAction::Put, key, value })?,
                None if change.deletes_prefix => {}
                None => writer.push(volume, KeyOp { action: KeyAction::Delete, key, value: &[] })?,
            }
        }
        self.change_bytes = 0;
        self.runs.extend(writer.seal(volume)?);
        Ok(())
    }

    /// The whole map as of the last checkpoint.
    pub fn load<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Error> {
        let mut map = BTreeMap::new();
        for run in &self.runs {
            let mut reader = RunReader::open(volume, *run)?;
            while let Some(KeyOp { action, key, value }) = reader.peek() {
                match action {
                    KeyAction::Put => drop(map.insert(key.to_vec(), value.to_vec())),
                    KeyAction::Delete => drop(map.remove(key)),
                    KeyAction::DeletePrefix => remove_prefix(&mut map, key).for_each(drop),
                }
                reader.advance(volume)?;
            }
            self.wants_full_merge |= reader.finish(volume)?;
        }
        Ok(map)
    }

    /// Merges runs for one step. `false` if there was nothing to do.
    pub fn step<D: Disk>(&mut self, volume: &mut Volume<D>, step_bytes: usize) -> Result<bool, Error> {
        let mut merge = match self.merge.take() {
            Some(merge) => merge,
            None => match self.first_run_to_merge(merge_room_bytes(volume)) {
                Some(first_run) => Merge::start(volume, &self.runs, first_run)?,
                None => return Ok(false),
            },
        };
        if merge.advance(volume, step_bytes)? {
            let output_bytes = 2 * merge.output.run.len;
            if output_bytes <= merge_room_bytes(volume) {
                self.merge = Some(merge);
            } else {
                self.obsolete_bytes += output_bytes;
            }
            return Ok(true);
        }
        let inputs = merge.first_run..merge.first_run + merge.inputs.len();
        for input in merge.inputs {
            input.reader.finish(volume)?;
        }
        let merged = merge.output.seal(volume)?;
        self.obsolete_bytes += self.runs.splice(inputs, merged).map(|run| 2 * run.len).sum::<u64>();
        Ok(true)
    }

    /// A run joins the merge of those after it unless it is much larger, so that runs are few and rarely copied.
    fn first_run_to_merge(&mut self, room_bytes: u64) -> Option<usize> {
        let is_full = std::mem::take(&mut self.wants_full_merge);
        let (mut len, mut changes, mut first) = (0, 0, None);
        for (at, run) in self.runs.iter().enumerate().rev().take(2 * MAX_RUNS) {
            // Twice for the twins, and again to leave room for a checkpoint. A full merge may be much smaller than
            // its inputs, so it is tried anyway, and given up if it outgrows the room.
            if !is_full && 4 * (len + run.len) > room_bytes {
                break;
            }
            if is_full || (len > 0 && (run.len <= 2 * len || run.changes <= changes || at + 1 >= MAX_RUNS)) {
                first = Some(at);
            }
            len += run.len;
            changes += run.changes;
        }
        first.filter(|first| *first == 0 || first + 1 < self.runs.len())
    }
}

impl Merge {
    fn start<D: Disk>(volume: &mut Volume<D>, runs: &[Run], first_run: usize) -> Result<Self, Error> {
        let open = |run: &Run| Ok(MergeInput { reader: RunReader::open(volume, *run)?, deleted_prefix: None });
        let inputs = runs[first_run..].iter().map(open).collect::<Result<_, Error>>()?;
        Ok(Self { first_run, inputs, output: RunWriter::create(volume)?, last_key: None })
    }

    /// `false` when the inputs have ended.
    fn advance<D: Disk>(&mut self, volume: &mut Volume<D>, step_bytes: usize) -> Result<bool, Error> {
        let mut spent = 0;
        while spent < step_bytes {
            // For one key: prefix deletions first, then the newest run.
            let heads = self.inputs.iter().enumerate().rev().filter_map(|(at, input)| Some((at, input.reader.peek()?)));
            let next = heads.min_by_key(|(_, change)| (change.key, change.action != KeyAction::DeletePrefix));
            let Some((at, change)) = next else { return Ok(false) };
            spent += CHANGE_OVERHEAD_BYTES / 2 + change.key.len() + change.value.len();
            let deletes = |input: &MergeInput| input.deleted_prefix.as_ref().is_some_and(|p| change.key.starts_with(p));
            let is_prefix = change.action == KeyAction::DeletePrefix;
            let is_hidden = self.inputs[at + 1..].iter().any(deletes)
                || if is_prefix { deletes(&self.inputs[at]) } else { self.last_key.as_deref() == Some(change.key) };
            // A deletion has done its work once no older run is left.
            if !is_hidden && (change.action == KeyAction::Put || self.first_run > 0) {
                self.output.push(volume, change)?;
            }
            if !is_prefix {
                change.key.clone_into(self.last_key.get_or_insert_default());
            } else if !is_hidden {
                self.inputs[at].deleted_prefix = Some(change.key.to_vec());
            }
            self.inputs[at].reader.advance(volume)?;
        }
        Ok(true)
    }
}

/// Once a burst has used up the reserve under the limit, a merge may borrow from the file system. Keys go on changing
/// then, and without merges their runs would pile up and keep the store full for good.
fn merge_room_bytes<D: Disk>(volume: &Volume<D>) -> u64 {
    let (room_bytes, usage) = (volume.room_bytes(), volume.usage());
    if room_bytes < usage.reserve_bytes / 2 { room_bytes.max(usage.free_bytes) } else { room_bytes }
}

fn remove_prefix<V>(map: &mut BTreeMap<Vec<u8>, V>, prefix: &[u8]) -> impl Iterator<Item = (Vec<u8>, V)> {
    let end = match prefix.iter().rposition(|byte| *byte < u8::MAX) {
        Some(at) => Bound::Excluded([&prefix[..at], &[prefix[at] + 1]].concat()),
        None => Bound::Unbounded,
    };
    map.extract_if((Bound::Included(prefix.to_vec()), end), |_, _| true)
}
