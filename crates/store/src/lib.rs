//! Many logs and a small key/value map, kept safe on one disk by one thread.
//!
//! A [`Batch`] is written to the journal and applied to the *recent* changes in memory. Most entries are settled
//! there. A checkpoint moves the rest to the *archive*: immutable files, grouped by log into *extents*, with only an
//! index in memory. Changed keys go to sorted *runs*. The manifest then names the files, and the journal starts over.

mod archive;
mod batch;
mod block;
mod compaction;
mod damage;
mod disk;
mod encoding;
mod error;
mod file;
mod format;
mod index;
mod journal;
mod key_run;
mod keys;
mod log_file;
mod manifest;
mod op;
mod options;
mod recent;
mod recovery;
mod snapshot;
mod space;
mod store;
mod volume;

pub use batch::{Batch, Entry, LogId, Page};
pub use damage::{Damage, Loss};
pub use disk::{Directory, Disk, FakeDisk};
pub use error::Error;
pub use format::FORMAT_VERSION;
pub use options::Options;
pub use recovery::{LogState, Recovered};
pub use snapshot::{Snapshot, SnapshotFile};
pub use space::{Space, Usage};
pub use store::Store;
