//! The file that marks a directory as ours, and says which format it has.

use crate::file::{File, TWINS};
use crate::volume::Volume;
use crate::{Disk, Error, Loss};

pub const FORMAT_VERSION: u32 = 1;

const LABEL: &str = "corelane data format ";

/// Refuses a directory that this version must not touch. Otherwise leaves it with a whole format file.
pub(crate) fn claim<D: Disk>(volume: &mut Volume<D>) -> Result<(), Error> {
    let line = format!("{LABEL}{FORMAT_VERSION}\n");
    // Said twice, so that one flipped bit cannot pass for another version.
    let expected = line.repeat(2);
    let mut bytes = Vec::new();
    volume.read(File::Format, 0, volume.len(File::Format).unwrap_or(0).min(4096), &mut bytes)?;
    let found = String::from_utf8_lossy(&bytes);
    if found == expected {
        // The process that wrote it may have been killed before it could sync.
        return volume.sync(File::Format);
    }
    let version = found.lines().filter_map(|line| line.strip_prefix(LABEL)?.parse::<u32>().ok()).max();
    if let Some(version) = version.filter(|version| *version > FORMAT_VERSION && !found.contains(&line)) {
        return Err(Error::NewerFormat { path: volume.location(), found: version });
    }
    // Damage does not change both lines alike.
    if let [first, second] = found.lines().collect::<Vec<_>>()[..]
        && let Some(version) = first.strip_prefix(LABEL).filter(|_| first == second && first != line.trim_end())
    {
        return Err(Error::UnknownFormat { path: volume.location(), found: version.into() });
    }
    if TWINS.into_iter().any(|twin| volume.len(File::Manifest(twin)).is_some()) {
        volume.report(File::Format, Loss::Nothing)?;
    } else {
        let is_torn =
            bytes.len() <= expected.len() && bytes.iter().zip(expected.bytes()).all(|(a, b)| *a == 0 || *a == b);
        if !is_torn || volume.has_strangers() || volume.files().any(|file| file != File::Format) {
            return Err(Error::ForeignDirectory { path: volume.location() });
        }
    }
    volume.create_synced(File::Format, expected.as_bytes())?;
    volume.sync_directory()
}
