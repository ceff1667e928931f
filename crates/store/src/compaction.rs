//! Chooses what to rewrite in the archive: mostly dead files to save disk, and small extents to save memory.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::archive::Archive;
use crate::file::File;
use crate::index::{Extent, ExtentKey, Index};
use crate::options::Sizes;
use crate::volume::Volume;
use crate::{Disk, Error, LogId, Space};

const FIRST_KEY: ExtentKey = (LogId(0), 0);
/// What reading an extent, and looking at one, cost a step, in bytes copied.
const READ_COST: usize = 512;
const LOOK_COST: usize = 4;
/// Files that are alive but tiny are joined when there are this many.
const MAX_TINY_FILES: usize = 16;

pub(crate) struct Compaction {
    sizes: Sizes,
    /// The files being emptied, and how far through the index that has come.
    victims: BTreeSet<u64>,
    victims_cursor: ExtentKey,
    /// How far the pass that merges small extents has come.
    merge_cursor: Option<ExtentKey>,
    /// The size of the index at which the next such pass starts.
    merge_at_bytes: usize,
    /// `Index::pushed_bytes` when the pass started.
    pushed_before_merge: u64,
    /// `Index::freed_bytes` and the space level at the last look at the files.
    surveyed: Option<(u64, Space)>,
    dead_file_bytes: u64,
}

impl Compaction {
    pub fn new(sizes: Sizes, index: &Index) -> Self {
        Self {
            sizes,
            victims: BTreeSet::new(),
            victims_cursor: FIRST_KEY,
            merge_cursor: (index.bytes() > sizes.index_slack_bytes).then_some(FIRST_KEY),
            merge_at_bytes: index.bytes() + sizes.index_slack_bytes,
            pushed_before_merge: index.pushed_bytes,
            surveyed: None,
            dead_file_bytes: 0,
        }
    }

    /// The garbage that is not worth the work of removing it.
    pub fn tolerated_bytes(&self, space: Space) -> u64 {
        self.sizes.checkpoint_bytes as u64 / if space == Space::Ample { 1 } else { 32 }
    }

    /// What the next checkpoint would remove.
    pub fn dead_file_bytes(&self) -> u64 {
        self.dead_file_bytes
    }

    /// A checkpoint now would write the large shared records of the remaining victims once more.
    pub fn is_emptying_files(&self) -> bool {
        !self.victims.is_empty()
    }

    pub fn is_index_overgrown(&self, index: &Index) -> bool {
        index.bytes() > self.merge_at_bytes + self.sizes.index_slack_bytes
    }

    pub fn handle_checkpoint(&mut self) {
        self.surveyed = None;
        self.dead_file_bytes = 0;
    }

    /// `false` if there was nothing to do.
    pub fn step<D: Disk>(&mut self, volume: &mut Volume<D>, archive: &mut Archive) -> Result<bool, Error> {
        let space = volume.space();
        let audited = self.audit(volume, archive)?;
        let index_bytes = archive.index.bytes();
        if self.merge_cursor.is_none() {
            self.merge_at_bytes = self.merge_at_bytes.min(index_bytes + self.sizes.index_slack_bytes);
            self.merge_cursor = (index_bytes > self.merge_at_bytes).then_some(FIRST_KEY);
            self.pushed_before_merge = archive.index.pushed_bytes;
        }
        let surveyed = self.survey(volume, &archive.index);
        if !self.victims.is_empty() {
            self.empty_victims(volume, archive)?;
        } else if let Some(cursor) = self.merge_cursor.filter(|_| space < Space::Full) {
            self.merge_small_extents(volume, archive, cursor)?;
        } else {
            return Ok(audited || surveyed);
        }
        archive.flush(volume)?;
        Ok(true)
    }

    fn audit<D: Disk>(&self, volume: &mut Volume<D>, archive: &mut Archive) -> Result<bool, Error> {
        let mut spent = 0;
        while spent < self.sizes.step_bytes
            && archive.index.suspect_bytes >= self.tolerated_bytes(volume.space())
            && let Some(at) = archive.index.next_suspect()
        {
            spent += READ_COST + archive.index.extent(at).len as usize / 2;
            archive.audit(volume, at)?;
        }
        Ok(spent > 0)
    }

    /// Looks at every file, if enough has changed. `true` if that calls for a checkpoint.
    fn survey<D: Disk>(&mut self, volume: &Volume<D>, index: &Index) -> bool {
        let space = volume.space();
        let tolerated = self.tolerated_bytes(space);
        let is_current = |(freed, then)| then == space && index.freed_bytes - freed < tolerated / 8;
        if !self.victims.is_empty() || self.surveyed.is_some_and(is_current) {
            return false;
        }
        self.surveyed = Some((index.freed_bytes, space));
        self.dead_file_bytes = 0;
        let most_live_share = if space >= Space::Near { 0.75 } else { 0.5 };
        let (mut sparse, mut tiny) = (Vec::new(), Vec::new());
        for (&number, file) in index.files.iter().filter(|(_, file)| file.directory_at.is_some()) {
            let len = volume.len(File::Logs(number)).unwrap_or(0);
            let live_share = file.live_bytes as f64 / file.total_bytes as f64;
            let candidate = Candidate { number, len, live_share };
            if file.live_bytes == 0 {
                self.dead_file_bytes += len;
            } else if live_share <= most_live_share {
                sparse.push(candidate);
            } else if len < self.sizes.checkpoint_bytes as u64 / 16 {
                tiny.push(candidate);
            }
        }
        if self.dead_file_bytes >= tolerated {
            return true;
        }
        // The merging pass is about to empty the files that it has thinned.
        let can_wait = self.merge_cursor.is_some() && space == Space::Ample;
        let garbage: u64 = sparse.iter().map(|file| file.len - file.live_len()).sum();
        if !can_wait && (garbage >= tolerated || sparse.len() + tiny.len() >= MAX_TINY_FILES) {
            sparse.sort_by(|a, b| a.live_share.total_cmp(&b.live_share));
            self.choose_victims(sparse.iter().chain(&tiny), volume.room_bytes() / 2);
            // A tiny file alone would only become another, again and again.
            if self.victims.len() == 1 && tiny.iter().any(|file| self.victims.contains(&file.number)) {
                self.victims.clear();
            }
        }
        false
    }

    fn choose_victims<'a>(&mut self, candidates: impl Iterator<Item = &'a Candidate>, room_bytes: u64) {
        let mut copied = 0;
        for file in candidates {
            if copied < self.sizes.checkpoint_bytes as u64 && copied + file.live_len() <= room_bytes {
                copied += file.live_len();
                self.victims.insert(file.number);
            }
        }
        self.victims_cursor = FIRST_KEY;
    }

    fn empty_victims<D: Disk>(&mut self, volume: &mut Volume<D>, archive: &mut Archive) -> Result<(), Error> {
        let cursor = self.rewrite_from(volume, archive, self.victims_cursor, |index, at| {
            let is_victim = |extent: &Extent| self.victims.contains(&extent.file);
            is_victim(&index.extent(at)).then(|| self.neighbours(index, at, is_victim).0)
        })?;
        match cursor {
            Some(cursor) => self.victims_cursor = cursor,
            None => {
                self.victims.clear();
                self.surveyed = None;
            }
        }
        Ok(())
    }

    fn merge_small_extents<D: Disk>(
        &mut self,
        volume: &mut Volume<D>,
        archive: &mut Archive,
        cursor: ExtentKey,
    ) -> Result<(), Error> {
        let half = self.sizes.extent_bytes / 2;
        let is_small = |extent: &Extent| (extent.live_bytes as usize) < half;
        self.merge_cursor = self.rewrite_from(volume, archive, cursor, |index, at| {
            let first = index.extent(at);
            let (group, bytes) = if is_small(&first) { self.neighbours(index, at, is_small) } else { (at..at + 1, 0) };
            // An extent must grow by half each time it is copied, or a slow log would be copied over and over.
            let is_worth_it = 2 * bytes >= 3 * first.live_bytes as usize || bytes >= half || bytes < half / 32;
            ((group.len() > 1 && is_worth_it) || index.is_fragmented(&first)).then_some(group)
        })?;
        if self.merge_cursor.is_none() {
            // What came during the pass may be unmerged. Counting it would let the mark creep up under load.
            let unseen_bytes = (archive.index.pushed_bytes - self.pushed_before_merge) as usize;
            self.merge_at_bytes = archive.index.bytes().saturating_sub(unseen_bytes) + self.sizes.index_slack_bytes;
            self.surveyed = None;
        }
        Ok(())
    }

    /// Rewrites the groups that `group_at` names, for one step. Returns where to go on, unless the index has ended.
    fn rewrite_from<D: Disk>(
        &self,
        volume: &mut Volume<D>,
        archive: &mut Archive,
        cursor: ExtentKey,
        group_at: impl Fn(&Index, usize) -> Option<Range<usize>>,
    ) -> Result<Option<ExtentKey>, Error> {
        let written_before = archive.unsealed_bytes();
        let mut spent = 0;
        let mut next = archive.index.live_from(cursor).next().map(|(at, _)| at);
        while let Some(at) = next {
            if spent + (archive.unsealed_bytes() - written_before) as usize >= self.sizes.step_bytes {
                return Ok(Some(archive.index.extent(at).key()));
            }
            let mut end = at + 1;
            spent += LOOK_COST;
            if let Some(group) = group_at(&archive.index, at) {
                spent += group.len() * READ_COST;
                end = group.end;
                archive.rewrite(volume, group)?;
            }
            next = archive.index.live_from_position(end).next().map(|(at, _)| at);
        }
        Ok(None)
    }

    /// The extent at `at` and the `wanted` ones that follow it in its log, as far as they fit in one. Also their bytes.
    fn neighbours(&self, index: &Index, at: usize, wanted: impl Fn(&Extent) -> bool) -> (Range<usize>, usize) {
        let first = index.extent(at);
        let (mut end, mut bytes) = (at + 1, first.live_bytes as usize);
        for (position, extent) in index.live_from_position(at + 1) {
            if extent.log != first.log
                || !wanted(extent)
                || bytes + extent.live_bytes as usize > self.sizes.extent_bytes
            {
                break;
            }
            (end, bytes) = (position + 1, bytes + extent.live_bytes as usize);
        }
        (at..end, bytes)
    }
}

struct Candidate {
    number: u64,
    len: u64,
    live_share: f64,
}

impl Candidate {
    fn live_len(&self) -> u64 {
        (self.len as f64 * self.live_share) as u64
    }
}
