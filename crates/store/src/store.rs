//! The open store: commits batches, and decides when to checkpoint and what to maintain.

use crate::archive::{Archive, PageBuffer};
use crate::batch::Answer;
use crate::compaction::Compaction;
use crate::file::File;
use crate::journal::Journal;
use crate::keys::Keys;
use crate::manifest::Manifest;
use crate::options::Sizes;
use crate::recent::{Recent, Source};
use crate::volume::Volume;
use crate::{Batch, Damage, Disk, Entry, Error, Space, Usage};

/// The steps that a commit takes for each checkpoint that it had to make itself.
const CATCH_UP_STEPS: usize = 8;

/// After any [`Error`], drop it and open it again.
pub struct Store<D> {
    pub(crate) volume: Volume<D>,
    pub(crate) sizes: Sizes,
    /// Counts checkpoints.
    pub(crate) generation: u64,
    pub(crate) journal: Journal,
    pub(crate) recent: Recent,
    pub(crate) archive: Archive,
    pub(crate) compaction: Compaction,
    pub(crate) keys: Keys,
}

impl<D: Disk> Store<D> {
    /// Applies the batches in order and answers their reads. After a crash a prefix of all batches survives, which
    /// has every batch up to the last that required a sync.
    ///
    /// Takes one write and at most one sync, unless memory runs short and it has to do the work of `maintain`.
    pub fn commit(&mut self, batches: &mut [Batch]) -> Result<(), Error> {
        let generation = self.generation;
        for batch in batches.iter_mut() {
            if batch.ops.len() > self.sizes.checkpoint_bytes {
                self.commit_oversized(batch)?;
            } else if !batch.ops.is_empty() {
                self.make_room(batch.ops.len())?;
                self.journal.frame(&batch.ops, &mut self.recent.buffer);
                self.recent.apply(batch.ops.len(), Source::Commit, &mut self.archive.index, &mut self.keys)?;
            }
            self.answer_reads(batch)?;
        }
        self.journal.write(&mut self.volume, &self.recent.buffer)?;
        if batches.iter().any(Batch::needs_sync) {
            self.journal.sync(&mut self.volume)?;
        }
        let mut owed_steps = (self.generation - generation) as usize * CATCH_UP_STEPS;
        while (owed_steps > 0 || self.keys.is_behind() || self.compaction.is_index_overgrown(&self.archive.index))
            && self.maintain()?
        {
            owed_steps = owed_steps.saturating_sub(1);
        }
        Ok(())
    }

    /// Does one checkpoint, or one step of compaction or of preparing the journal. `true` if more may be left to do.
    pub fn maintain(&mut self) -> Result<bool, Error> {
        self.volume.tend_reserve()?;
        if self.wants_checkpoint() {
            self.checkpoint()?;
        } else if self.load_bytes() > self.sizes.checkpoint_bytes {
            self.free_memory()?;
        } else {
            let Sizes { step_bytes, journal_bytes, .. } = self.sizes;
            let prewrote = self.space() == Space::Ample
                && self.journal.prewrite(&mut self.volume, step_bytes as u64, journal_bytes)?;
            let merged_keys = self.keys.step(&mut self.volume, step_bytes)?;
            let compacted = self.compaction.step(&mut self.volume, &mut self.archive)?;
            return Ok(prewrote || merged_keys || compacted);
        }
        Ok(true)
    }

    /// Call about once a second while no batch comes, then `maintain`. Looks at the file system's free space again,
    /// syncs what is not synced, and if space is short goes after that of deleted values.
    pub fn handle_idle(&mut self) -> Result<(), Error> {
        self.volume.check_free_space()?;
        if self.space() > Space::Ample {
            if self.keys.has_unwritten_deletions() {
                self.checkpoint()?;
            }
            self.keys.reclaim(self.space());
        }
        self.journal.seal(&mut self.volume)
    }

    pub fn space(&self) -> Space {
        self.volume.space()
    }

    pub fn usage(&self) -> Usage {
        self.volume.usage()
    }

    /// The size of the store's files, without its reserve.
    pub fn used_bytes(&self) -> u64 {
        self.volume.used_bytes()
    }

    /// What was found since the last call. Look after `open`, and after each `commit` and `maintain`.
    pub fn take_damage(&mut self) -> Vec<Damage> {
        self.volume.take_damage()
    }

    pub fn close(mut self) -> Result<(), Error> {
        if self.archive.has_unrecorded_loss { self.checkpoint() } else { self.journal.seal(&mut self.volume) }
    }

    /// A batch too large to copy skips the journal. Its own checkpoint makes it durable, all or nothing.
    fn commit_oversized(&mut self, batch: &mut Batch) -> Result<(), Error> {
        if self.recent.owes_more_than(0) {
            self.checkpoint()?;
        }
        self.recent.clear_logs();
        std::mem::swap(&mut self.recent.buffer, &mut batch.ops);
        self.recent.apply(self.recent.buffer.len(), Source::Commit, &mut self.archive.index, &mut self.keys)?;
        self.archive.take_in(&mut self.volume, &self.recent)?;
        self.recent.clear_logs();
        std::mem::swap(&mut self.recent.buffer, &mut batch.ops);
        self.checkpoint()
    }

    /// Holds the bounds, half as wide again, that `maintain` keeps when it is called often enough.
    fn make_room(&mut self, bytes: usize) -> Result<(), Error> {
        let max_load = self.sizes.checkpoint_bytes * 3 / 2;
        if self.journal.len() > self.journal_limit() * 3 / 2 {
            self.checkpoint()?;
        } else if self.load_bytes() + bytes > max_load {
            self.free_memory()?;
        }
        let buffer = &mut self.recent.buffer;
        if buffer.capacity() < buffer.len() + bytes + 64 {
            // Doubling would overshoot the budget.
            let capacity = (2 * buffer.capacity()).min(max_load).max(buffer.len() + bytes + 64);
            buffer.reserve_exact(capacity - buffer.len());
        }
        Ok(())
    }

    fn load_bytes(&self) -> usize {
        self.recent.load_bytes() + self.keys.change_bytes()
    }

    fn free_memory(&mut self) -> Result<(), Error> {
        let little = self.sizes.checkpoint_bytes / 4;
        if self.keys.change_bytes() > little || self.recent.owes_more_than(little) {
            return self.checkpoint();
        }
        self.journal.write(&mut self.volume, &self.recent.buffer)?;
        self.recent.drop_settled();
        if self.load_bytes() > 3 * little { self.checkpoint() } else { Ok(()) }
    }

    /// When space is short, the journal makes do with what it has.
    fn journal_limit(&self) -> u64 {
        if self.space() == Space::Ample {
            return self.sizes.journal_bytes;
        }
        let held = self.volume.len(File::Journal).unwrap_or(0);
        (held / 2).max(self.sizes.checkpoint_bytes as u64).min(self.sizes.journal_bytes)
    }

    fn wants_checkpoint(&self) -> bool {
        let removable_bytes = self.compaction.dead_file_bytes() + self.keys.obsolete_bytes;
        let file_bytes = self.sizes.checkpoint_bytes * if self.space() == Space::Ample { 4 } else { 1 };
        let is_file_full = self.archive.unsealed_bytes() >= file_bytes as u64;
        self.journal.len() > self.journal_limit()
            || self.archive.has_unrecorded_loss
            || removable_bytes >= self.compaction.tolerated_bytes(self.space())
            || (is_file_full && !self.compaction.is_emptying_files())
    }

    /// Makes everything durable without the journal, which then starts over.
    pub(crate) fn checkpoint(&mut self) -> Result<(), Error> {
        self.archive.take_in(&mut self.volume, &self.recent)?;
        self.recent.clear_logs();
        self.recent.buffer.clear();
        self.recent.buffer.shrink_to(self.sizes.checkpoint_bytes * 3 / 2);
        self.keys.checkpoint(&mut self.volume)?;
        self.generation += 1;
        let finished = std::mem::replace(&mut self.journal, Journal::start());
        Manifest::new(&self.volume, self.generation, self.journal.salt(), &self.archive.index, &self.keys.runs)
            .write(&mut self.volume)?;
        if finished.has_written() {
            Journal::retire(&mut self.volume)?;
        }
        self.compaction.handle_checkpoint();
        self.remove_unneeded_files()
    }

    pub(crate) fn remove_unneeded_files(&mut self) -> Result<(), Error> {
        self.volume
            .remove_unless(|number| self.archive.index.files.contains_key(&number) || self.keys.needs_file(number))
    }

    fn answer_reads(&mut self, batch: &mut Batch) -> Result<(), Error> {
        batch.answers.clear();
        for read in &mut batch.reads {
            let mut page = PageBuffer::new(&mut batch.answers, read.max_bytes);
            let is_last = self.archive.read(&mut self.volume, read.log, read.from_seq, &mut page)?
                && self.recent.entries(read.log, read.from_seq).all(|entry| {
                    let fits = page.has_room_for(entry.note.len() + entry.record.len());
                    if fits {
                        page.push(Entry { seq: entry.seq, note: entry.note, record: entry.record });
                    }
                    fits
                });
            read.answer = Some(Answer { bytes: page.range(), is_last });
        }
        Ok(())
    }
}
