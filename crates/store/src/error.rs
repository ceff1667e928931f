//! The failures after which a store must not be used. Damage is not one of them.

use std::io;

use crate::{FORMAT_VERSION, LogId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: String, source: io::Error },
    #[error("data directory {path} is in use by another process (stop it, or choose another directory)")]
    Locked { path: String },
    #[error(
        "data directory {path} has format {found}, which is newer than the format {FORMAT_VERSION} \
         that this version reads (upgrade corelane, or choose another directory)"
    )]
    NewerFormat { path: String, found: u32 },
    #[error(
        "data directory {path} has the unknown format {found:?}, and this version reads format {FORMAT_VERSION} \
         (use the corelane that wrote it, or choose another directory)"
    )]
    UnknownFormat { path: String, found: String },
    #[error("{path} is not empty, and is not a corelane data directory (choose an empty or a new one)")]
    ForeignDirectory { path: String },
    #[error("entry {seq} was placed in log {} out of order (this is a bug)", .log.0)]
    SeqOutOfOrder { log: LogId, seq: u64 },
}
