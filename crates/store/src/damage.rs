//! What the store tells the operator about a file that is not as it was written.

use std::fmt;
use std::ops::Range;

use crate::LogId;

/// One finding, made at open or by a later read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: String,
    /// The name that the file is kept under. `None` if it is missing.
    pub kept_as: Option<String>,
    pub loss: Loss,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Another copy was whole.
    Nothing,
    /// Entries of one log, all within `seqs`. `count` may be too high if the log has gaps there.
    Entries { log: LogId, seqs: Range<u64>, count: u64 },
    /// At most `count` entries, of logs that can no longer be told.
    EntriesOfUnknownLogs { count: u64 },
    /// Changes of keys: a key may be missing, have an older value, or be back after its deletion.
    KeyChanges,
    /// Whole batches, with any kind of change in them.
    Batches,
    /// The list of files and of what was settled. Settled entries may be back, and a missing file goes unnoticed.
    Manifest,
}

impl Damage {
    /// Whether the recovered keys may be out of date, so that a revoked permission could be back.
    pub fn may_affect_keys(&self) -> bool {
        matches!(self.loss, Loss::KeyChanges | Loss::Batches | Loss::Manifest)
    }

    /// Takes in `next` if it continues this finding, so that one zeroed file is not a thousand reports.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        self.file == next.file
            && match (&mut self.loss, &next.loss) {
                (Loss::Entries { log, seqs, count }, Loss::Entries { log: next_log, seqs: next_seqs, count: more })
                    if log == next_log && seqs.end <= next_seqs.start =>
                {
                    seqs.end = next_seqs.end;
                    *count += more;
                    true
                }
                (loss, next_loss) => loss == next_loss,
            }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kept_as {
            Some(name) => write!(f, "data file {} is damaged and was set aside as {name}: ", self.file)?,
            None => write!(f, "data file {} is missing: ", self.file)?,
        }
        match &self.loss {
            Loss::Nothing => write!(f, "nothing was lost"),
            Loss::Entries { log, seqs, count } => {
                write!(f, "lost {count} entries of log {}, numbered {} to {}", log.0, seqs.start, seqs.end - 1)
            }
            Loss::EntriesOfUnknownLogs { count } => write!(f, "lost up to {count} entries"),
            Loss::KeyChanges => write!(f, "lost changes to definitions, sessions or retained messages"),
            Loss::Batches => write!(f, "recent messages, acknowledgements and changes to definitions may be lost"),
            Loss::Manifest => write!(f, "the index was rebuilt, so acknowledged messages may be delivered again"),
        }
    }
}
