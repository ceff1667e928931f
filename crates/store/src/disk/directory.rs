//! The real disk.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use crate::{Disk, Error};

const MAX_OPEN_FILES: usize = 128;
const DESCRIPTOR_WAIT: Duration = Duration::from_millis(10);

/// A directory that this process has locked.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// The lock is on the directory itself, so that one that is refused has no file added to it.
    handle: File,
    /// The most recently used is last.
    open_files: Vec<OpenFile>,
}

#[derive(Debug)]
struct OpenFile {
    name: String,
    file: File,
    has_unsynced_writes: bool,
}

impl Directory {
    /// Creates the directory if need be, private to its owner, and locks it.
    /// [`Store::open`](crate::Store::open) checks what is in it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let shown = || path.display().to_string();
        let failed = |action| move |source| Error::Io { action, path: shown(), source };
        create_durably(path).map_err(failed("create data directory"))?;
        let handle = File::open(path).map_err(failed("open data directory"))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), handle, open_files: Vec::new() }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: shown() }),
            Err(TryLockError::Error(source)) => Err(failed("lock data directory")(source)),
        }
    }

    pub(crate) fn open_to_read(&self, name: &str) -> io::Result<File> {
        File::open(self.path.join(name))
    }

    fn file(&mut self, name: &str) -> io::Result<&mut OpenFile> {
        match self.open_files.iter().rposition(|open| open.name == name) {
            Some(at) => self.open_files[at..].rotate_left(1),
            None => {
                if self.open_files.len() == MAX_OPEN_FILES {
                    self.close_oldest()?;
                }
                let file =
                    self.with_descriptor(|path| OpenOptions::new().read(true).write(true).open(path.join(name)))?;
                self.open_files.push(OpenFile { name: name.to_owned(), file, has_unsynced_writes: false });
            }
        }
        Ok(self.open_files.last_mut().expect("it was just put there"))
    }

    /// A lack of descriptors must not stop the router. It closes files of its own, and with none left it waits.
    fn with_descriptor<T>(&mut self, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        loop {
            match open(&self.path) {
                Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {}
                outcome => return outcome,
            }
            if self.open_files.is_empty() {
                std::thread::sleep(DESCRIPTOR_WAIT);
            } else {
                self.close_oldest()?;
            }
        }
    }

    /// The kernel may forget a failed write once no descriptor is open on the file, and a later sync would succeed.
    fn close_oldest(&mut self) -> io::Result<()> {
        let OpenFile { name, file, has_unsynced_writes } = self.open_files.remove(0);
        let synced = if has_unsynced_writes { file.sync_data() } else { Ok(()) };
        // Of no kind that the caller might try again.
        synced.map_err(|error| io::Error::other(format!("cannot sync {name}: {error}")))
    }

    fn close(&mut self, name: &str) {
        self.open_files.retain(|open| open.name != name);
    }
}

/// A new directory is only as durable as its name in its parent.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Disk for Directory {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn list(&mut self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| Ok((entry.file_name().to_string_lossy().into(), entry.metadata()?.len()));
        self.with_descriptor(|path| fs::read_dir(path))?.map(|entry| describe(entry?)).collect()
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.close(name);
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        self.with_descriptor(|path| options.open(path.join(name))).map(drop)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file(name)?.file.read_exact_at(buffer, offset)
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let open = self.file(name)?;
        open.has_unsynced_writes = true;
        open.file.write_all_at(bytes, offset)
    }

    fn resize(&mut self, name: &str, len: u64) -> io::Result<()> {
        let file = &self.file(name)?.file;
        let old_len = file.metadata()?.len();
        if len <= old_len {
            return file.set_len(len);
        }
        match fallocate(file, FallocateFlags::empty(), old_len, len - old_len) {
            Err(Errno::OPNOTSUPP | Errno::INVAL | Errno::INTR) => {
                let zeros = vec![0; 1 << 18];
                (old_len..len)
                    .step_by(zeros.len())
                    .try_for_each(|at| file.write_all_at(&zeros[..(len - at).min(zeros.len() as u64) as usize], at))
            }
            outcome => Ok(outcome?),
        }
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        let open = self.file(name)?;
        open.has_unsynced_writes = false;
        open.file.sync_data()
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.close(from);
        self.close(to);
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.close(name);
        fs::remove_file(self.path.join(name))
    }

    fn sync_directory(&mut self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_bytes(&mut self) -> io::Result<u64> {
        let stats = fstatvfs(&self.handle)?;
        // A file system without a size, such as ramfs, reports zero for everything.
        Ok(if stats.f_blocks == 0 { u64::MAX } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
    }
}
