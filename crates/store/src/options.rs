//! The store's settings, and the sizes that follow from them.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Options {
    /// The budget for recent entries, buffers and the index's slack.
    pub memory_bytes: usize,
    /// The most that the data directory should hold, its reserve included.
    pub disk_limit_bytes: Option<u64>,
    /// How far the journal grows before a checkpoint recycles it. Bounds the work of a restart.
    pub journal_bytes: u64,
    /// How much of one log is checksummed, read and indexed as one piece.
    pub extent_bytes: usize,
    /// Disk kept for what is in flight, a checkpoint and a compaction when all else is full.
    pub reserve_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory_bytes: 16 * MIB,
            disk_limit_bytes: None,
            journal_bytes: 32 * MIB as u64,
            extent_bytes: 128 * KIB,
            reserve_bytes: 48 * MIB as u64,
        }
    }
}

impl Options {
    /// Sizes at which a few kilobytes cause checkpoints and compactions, for tests.
    pub fn tiny() -> Self {
        Self {
            memory_bytes: 32 * KIB,
            disk_limit_bytes: None,
            journal_bytes: 32 * KIB as u64,
            extent_bytes: KIB,
            reserve_bytes: 128 * KIB as u64,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// The recent changes held in memory, and so the usual size of a log file.
    pub checkpoint_bytes: usize,
    /// The work of one maintenance step.
    pub step_bytes: usize,
    /// How far the index grows before small extents are merged.
    pub index_slack_bytes: usize,
    pub extent_bytes: usize,
    pub journal_bytes: u64,
    pub reserve_bytes: u64,
    pub limit_bytes: Option<u64>,
}

impl Sizes {
    pub fn new(options: &Options) -> Self {
        let limit = options.disk_limit_bytes.unwrap_or(u64::MAX);
        let reserve_bytes = options.reserve_bytes.min(limit / 3);
        let checkpoint_bytes = ((options.memory_bytes / 4) as u64).min(reserve_bytes / 8).max(KIB as u64) as usize;
        Self {
            checkpoint_bytes,
            step_bytes: checkpoint_bytes / 8,
            index_slack_bytes: (options.memory_bytes / 8).max(KIB),
            extent_bytes: options.extent_bytes.clamp(64, 16 * MIB),
            journal_bytes: options.journal_bytes.min(limit / 8).max(KIB as u64),
            reserve_bytes,
            limit_bytes: options.disk_limit_bytes,
        }
    }
}
