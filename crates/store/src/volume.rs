//! The store's files on a [`Disk`]: their names and lengths, and setting damaged ones aside.

mod room;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};

use crate::file::File;
use crate::options::Sizes;
use crate::{Damage, Directory, Disk, Error, Loss, Space};

const ASIDE: &str = ".damaged";

pub(crate) struct Volume<D> {
    disk: D,
    sizes: Sizes,
    files: BTreeMap<File, Stored>,
    /// Names that the store does not use, and must not overwrite.
    strangers: BTreeSet<String>,
    next_number: u64,
    /// Without the reserve.
    used_bytes: u64,
    free_bytes: u64,
    grown_since_check_bytes: u64,
    space: Space,
    has_unsynced_files: bool,
    damage: Vec<Damage>,
}

struct Stored {
    name: String,
    len: u64,
}

impl<D: Disk> Volume<D> {
    /// Changes nothing on the disk.
    pub fn open(mut disk: D, sizes: Sizes) -> Result<Self, Error> {
        let listing = disk.list().map_err(|source| Error::Io { action: "list", path: disk.location(), source })?;
        let mut files = BTreeMap::new();
        let mut strangers = BTreeSet::new();
        for (name, len) in listing {
            // What is whole in an immutable file is still read after it was set aside.
            let aside = || File::parse(name.strip_suffix(ASIDE)?).filter(|file| file.number().is_some());
            if let Some(file) = File::parse(&name) {
                files.insert(file, Stored { name, len });
                continue;
            } else if let Some(file) = aside() {
                files.entry(file).or_insert(Stored { name: name.clone(), len });
            }
            strangers.insert(name);
        }
        let mut volume = Self {
            disk,
            sizes,
            next_number: files.keys().filter_map(|file| file.number()).max().unwrap_or(0) + 1,
            used_bytes: files.iter().filter(|(file, _)| **file != File::Reserve).map(|(_, stored)| stored.len).sum(),
            files,
            strangers,
            free_bytes: 0,
            grown_since_check_bytes: 0,
            space: Space::Ample,
            has_unsynced_files: true,
            damage: Vec::new(),
        };
        volume.check_free_space()?;
        Ok(volume)
    }

    pub fn location(&self) -> String {
        self.disk.location()
    }

    pub fn files(&self) -> impl Iterator<Item = File> {
        self.files.keys().copied()
    }

    pub fn has_strangers(&self) -> bool {
        self.strangers.iter().any(|name| name != "lost+found")
    }

    pub fn len(&self, file: File) -> Option<u64> {
        self.files.get(&file).map(|stored| stored.len)
    }

    pub fn is_aside(&self, file: File) -> bool {
        self.files.get(&file).is_some_and(|stored| stored.name.ends_with(ASIDE))
    }

    pub fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    pub fn skip_numbers_below(&mut self, number: u64) {
        self.next_number = self.next_number.max(number);
    }

    /// Replaces the contents of `buffer`. `false` if the file does not have those bytes.
    pub fn read(&mut self, file: File, offset: u64, len: u64, buffer: &mut Vec<u8>) -> Result<bool, Error> {
        let Some(stored) = self.files.get(&file).filter(|stored| offset.saturating_add(len) <= stored.len) else {
            return Ok(false);
        };
        buffer.resize(len as usize, 0);
        match self.disk.read(&stored.name, offset, buffer) {
            Ok(()) => Ok(true),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound) => Ok(false),
            Err(error) => Err(self.failed("read", file, error)),
        }
    }

    pub fn create(&mut self, file: File) -> Result<(), Error> {
        self.forget(file);
        self.files.insert(file, Stored { name: file.to_string(), len: 0 });
        self.has_unsynced_files |= !matches!(file, File::NextManifest(_));
        self.change("create", file, |disk, name| disk.create(name))
    }

    pub fn create_synced(&mut self, file: File, bytes: &[u8]) -> Result<(), Error> {
        self.create(file)?;
        self.write(file, 0, bytes)?;
        self.sync(file)
    }

    pub fn write(&mut self, file: File, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.change("write", file, |disk, name| disk.write(name, offset, bytes))?;
        self.set_len(file, self.len(file).unwrap_or(0).max(offset + bytes.len() as u64));
        if self.grown_since_check_bytes >= self.reserve_unit() {
            self.check_free_space()?;
        }
        Ok(())
    }

    pub fn shorten(&mut self, file: File, len: u64) -> Result<(), Error> {
        self.disk.resize(&self.files[&file].name, len).map_err(|error| self.failed("shorten", file, error))?;
        self.set_len(file, len);
        Ok(())
    }

    /// Never tried again: after a failed sync the kernel may have dropped what it could not write.
    pub fn sync(&mut self, file: File) -> Result<(), Error> {
        self.disk.sync(&self.files[&file].name).map_err(|error| self.failed("sync", file, error))
    }

    pub fn sync_directory(&mut self) -> Result<(), Error> {
        self.has_unsynced_files = false;
        self.disk.sync_directory().map_err(|source| Error::Io { action: "sync", path: self.location(), source })
    }

    /// Makes the names of new files durable, as they must be before a manifest lists them.
    pub fn sync_new_names(&mut self) -> Result<(), Error> {
        if self.has_unsynced_files { self.sync_directory() } else { Ok(()) }
    }

    pub fn rename(&mut self, from: File, to: File) -> Result<(), Error> {
        let name = to.to_string();
        self.change("rename", from, |disk, from| disk.rename(from, &name))?;
        self.forget(to);
        let len = self.files.remove(&from).map_or(0, |stored| stored.len);
        self.files.insert(to, Stored { name, len });
        Ok(())
    }

    /// Removes the numbered files that are not `needed`. Those set aside are left for the operator.
    pub fn remove_unless(&mut self, needed: impl Fn(u64) -> bool) -> Result<(), Error> {
        let unneeded: Vec<_> = self.files().filter(|file| file.number().is_some_and(|n| !needed(n))).collect();
        for file in unneeded {
            if !self.is_aside(file) {
                match self.disk.remove(&self.files[&file].name) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(self.failed("remove", file, error)),
                    _ => {}
                }
            }
            self.forget(file);
        }
        self.check_free_space()
    }

    /// Records damage, and sets the file aside if it exists.
    pub fn report(&mut self, file: File, loss: Loss) -> Result<(), Error> {
        let kept_as = self.set_aside(file)?;
        let damage = Damage { file: file.to_string(), kept_as, loss };
        if !self.damage.last_mut().is_some_and(|last| last.absorb(&damage)) {
            self.damage.push(damage);
        }
        Ok(())
    }

    pub fn take_damage(&mut self) -> Vec<Damage> {
        std::mem::take(&mut self.damage)
    }

    fn set_aside(&mut self, file: File) -> Result<Option<String>, Error> {
        if self.is_aside(file) || !self.files.contains_key(&file) {
            return Ok(self.files.get(&file).map(|stored| stored.name.clone()));
        }
        let mut name = format!("{file}{ASIDE}");
        for attempt in 2.. {
            if file.number().is_some() || !self.strangers.contains(&name) {
                break;
            }
            name = format!("{file}.{attempt}{ASIDE}");
        }
        match self.change("set aside", file, |disk, from| disk.rename(from, &name)) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {
                self.forget(file);
                return Ok(None);
            }
            outcome => outcome?,
        }
        self.strangers.insert(name.clone());
        match self.files.get_mut(&file) {
            Some(stored) if file.number().is_some() => stored.name = name.clone(),
            _ => self.forget(file),
        }
        Ok(Some(name))
    }

    fn set_len(&mut self, file: File, len: u64) {
        let Some(stored) = self.files.get_mut(&file) else { return };
        let old_len = std::mem::replace(&mut stored.len, len);
        self.free_bytes = self.free_bytes.saturating_add_signed(old_len as i64 - len as i64);
        if file != File::Reserve {
            self.used_bytes = self.used_bytes + len - old_len;
            self.grown_since_check_bytes += len.saturating_sub(old_len);
        }
    }

    fn forget(&mut self, file: File) {
        self.set_len(file, 0);
        self.files.remove(&file);
    }

    fn failed(&self, action: &'static str, file: File, source: io::Error) -> Error {
        Error::Io { action, path: format!("{}/{file}", self.location()), source }
    }
}

impl Volume<Directory> {
    /// The file's name on the disk, and a handle of its own.
    pub fn hold(&self, file: File) -> io::Result<(String, std::fs::File)> {
        let name = &self.files[&file].name;
        Ok((name.clone(), self.disk.open_to_read(name)?))
    }
}
