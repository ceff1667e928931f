//! The process's file descriptors, of which clients never get the last.
//!
//! The kernel always hands out the lowest free number, so a high one shows that all below it are taken.

use std::io;
use std::os::fd::AsRawFd;

use rlimit::Resource;

/// The store keeps up to 128 files open, and links, backups and certificates need some too.
const MOST_RESERVED: u64 = 512;

/// Raises the limit on open descriptors as far as the process may, and returns it.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    rlimit::increase_nofile_limit(u64::MAX)
}

/// Who has opened a socket to the router.
#[derive(Clone, Copy)]
pub enum Newcomer {
    Client,
    /// May use a quarter of the reserve, to find out what has taken the rest.
    Operator,
}

impl Newcomer {
    /// Whether the router can spare the descriptor that this socket has.
    pub fn may_keep(self, socket: &impl AsRawFd) -> bool {
        let limit = Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        let reserved = MOST_RESERVED.min(limit / 4);
        let forbidden = match self {
            Self::Client => reserved,
            Self::Operator => reserved - reserved / 4,
        };
        (socket.as_raw_fd() as u64) < limit - forbidden
    }
}
