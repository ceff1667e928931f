//! The room that is left on the disk, and the reserve that is given up when there is none.

use std::io::{self, ErrorKind};

use super::Volume;
use crate::file::File;
use crate::options::Sizes;
use crate::{Disk, Error, Space, Usage};

impl<D: Disk> Volume<D> {
    pub fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    pub fn space(&self) -> Space {
        self.space
    }

    pub fn usage(&self) -> Usage {
        let (Sizes { reserve_bytes, limit_bytes, .. }, used_bytes) = (self.sizes, self.used_bytes);
        Usage { space: self.space, used_bytes, free_bytes: self.free_bytes, reserve_bytes, limit_bytes }
    }

    /// What can still be written, the reserve included.
    pub fn room_bytes(&self) -> u64 {
        self.room_on_disk().min(self.room_under_limit())
    }

    pub fn check_free_space(&mut self) -> Result<(), Error> {
        let failed = |source, disk: &D| Error::Io { action: "find the free space of", path: disk.location(), source };
        self.free_bytes = self.disk.free_bytes().map_err(|source| failed(source, &self.disk))?;
        self.grown_since_check_bytes = 0;
        let reserve = self.sizes.reserve_bytes;
        let limit_band = self.sizes.limit_bytes.unwrap_or(0) / 16;
        let on_disk = self.space.next(self.room_on_disk().saturating_sub(reserve), reserve);
        let under_limit = self.space.next(self.room_under_limit().saturating_sub(reserve), limit_band);
        self.space = on_disk.max(under_limit);
        Ok(())
    }

    /// Sizes the file whose space no other program can take. It gives way to the store's own files at the limit.
    pub fn tend_reserve(&mut self) -> Result<(), Error> {
        let unit = self.reserve_unit();
        let held = self.len(File::Reserve).unwrap_or(0);
        let available = held.saturating_add(self.free_bytes.saturating_sub(2 * unit));
        let wanted = self.sizes.reserve_bytes.min(self.room_under_limit());
        if held > wanted {
            return self.shorten(File::Reserve, wanted / unit * unit);
        }
        let len = wanted.min(available) / unit * unit;
        if len < held + unit {
            return Ok(());
        }
        if self.len(File::Reserve).is_none() {
            self.create(File::Reserve)?;
        }
        match self.disk.resize(&self.files[&File::Reserve].name, len) {
            Ok(()) => self.set_len(File::Reserve, len),
            Err(error) if is_full(&error) => {
                self.shorten(File::Reserve, held)?;
                self.free_bytes = 0;
            }
            Err(error) => return Err(self.failed("grow", File::Reserve, error)),
        }
        Ok(())
    }

    fn room_on_disk(&self) -> u64 {
        self.free_bytes.saturating_add(self.len(File::Reserve).unwrap_or(0))
    }

    fn room_under_limit(&self) -> u64 {
        self.sizes.limit_bytes.map_or(u64::MAX, |limit| limit.saturating_sub(self.used_bytes))
    }

    pub(super) fn reserve_unit(&self) -> u64 {
        (self.sizes.reserve_bytes / 32).max(512)
    }

    /// While the disk is full, gives up the reserve piece by piece and tries again.
    pub(super) fn change(
        &mut self,
        action: &'static str,
        file: File,
        mut attempt: impl FnMut(&mut D, &str) -> io::Result<()>,
    ) -> Result<(), Error> {
        loop {
            let Err(error) = attempt(&mut self.disk, &self.files[&file].name) else { return Ok(()) };
            let held = self.len(File::Reserve).unwrap_or(0);
            if !is_full(&error) || held == 0 {
                return Err(self.failed(action, file, error));
            }
            self.shorten(File::Reserve, held.saturating_sub(self.reserve_unit()))?;
            self.check_free_space()?;
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
