//! A copy of the store at one moment, which can be read at leisure while the store goes on.

use std::io::{self, Read};

use crate::file::File;
use crate::{Directory, Error, Store, journal};

/// Written to a new directory, these files make a whole data directory.
pub type Snapshot = Vec<SnapshotFile>;

pub struct SnapshotFile {
    pub name: String,
    pub len: u64,
    pub contents: Box<dyn Read + Send>,
}

impl Store<Directory> {
    /// Takes one checkpoint, after which the journal is empty and no other file is ever changed. They are held open,
    /// so they outlast their removal. An inner error, such as a lack of descriptors, leaves the store usable.
    pub fn snapshot(&mut self) -> Result<io::Result<Snapshot>, Error> {
        self.checkpoint()?;
        let is_in_manifest = |number| {
            self.archive.index.files.contains_key(&number) || self.keys.runs.iter().any(|run| run.number == number)
        };
        let is_needed =
            |file: &File| matches!(file, File::Format | File::Manifest(_)) || file.number().is_some_and(is_in_manifest);
        let held = self.volume.files().filter(is_needed).map(|file| {
            let (name, contents) = self.volume.hold(file)?;
            Ok(SnapshotFile { name, len: contents.metadata()?.len(), contents: Box::new(contents) })
        });
        let empty = &journal::MAGIC[..];
        let journal =
            SnapshotFile { name: File::Journal.to_string(), len: empty.len() as u64, contents: Box::new(empty) };
        Ok(held.chain([Ok(journal)]).collect())
    }
}
