//! All that the store asks of a file system.

mod directory;
mod fake;

use std::io;

pub use directory::Directory;
pub use fake::FakeDisk;

/// One flat directory. Contents are durable after `sync`, and names after `sync_directory`.
/// A full disk is [`io::ErrorKind::StorageFull`] or [`io::ErrorKind::QuotaExceeded`].
pub trait Disk {
    /// Where this is, for messages.
    fn location(&self) -> String;
    /// Every name, with its length.
    fn list(&mut self) -> io::Result<Vec<(String, u64)>>;
    /// Makes an empty file, in place of any of that name.
    fn create(&mut self, name: &str) -> io::Result<()>;
    /// Fills all of `buffer`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Sets the length. Growing takes real space.
    fn resize(&mut self, name: &str, len: u64) -> io::Result<()>;
    fn sync(&mut self, name: &str) -> io::Result<()>;
    fn rename(&mut self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&mut self, name: &str) -> io::Result<()>;
    fn sync_directory(&mut self) -> io::Result<()>;
    fn free_bytes(&mut self) -> io::Result<u64>;
}
