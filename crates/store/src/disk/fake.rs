//! A disk in memory that misbehaves on request, the same way for the same seed.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;

use crate::Disk;

/// Clones are handles to the same disk.
#[derive(Clone)]
pub struct FakeDisk(Arc<Mutex<State>>);

#[derive(Clone, Default)]
struct State {
    rng: Rng,
    inodes: BTreeMap<u64, Inode>,
    next_inode: u64,
    names: BTreeMap<String, u64>,
    durable_names: BTreeMap<String, u64>,
    unsynced_names: Vec<NameChange>,
    capacity_bytes: Option<u64>,
    operations: u64,
    syncs: u64,
    fails_from: Option<u64>,
    ignores_syncs: bool,
}

/// One atomic change of the directory: a creation, a removal or a rename.
#[derive(Clone)]
struct NameChange {
    unlink: Option<String>,
    link: Option<(String, u64)>,
}

#[derive(Clone, Default)]
struct Inode {
    visible: Content,
    durable: Content,
    unsynced: Vec<Change>,
}

/// The zeros between `bytes` and `len` take no memory.
#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    len: usize,
}

#[derive(Clone)]
enum Change {
    Write { offset: usize, bytes: Vec<u8> },
    Resize(usize),
}

impl FakeDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State { rng: Rng::with_seed(seed), ..State::default() })))
    }

    /// A separate disk in the same state.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.state().clone())))
    }

    /// Keeps, loses or tears each unsynced write, keeps or loses each unsynced change of a name, and stops failing.
    /// Drop the store that was using the disk.
    pub fn cut_power(&self) {
        let state = &mut *self.state();
        let survival = [0.0, 0.5, 0.5, 0.9][state.rng.usize(..4)];
        for change in state.unsynced_names.drain(..).filter(|_| state.rng.f64() < survival) {
            change.apply(&mut state.durable_names);
        }
        state.names = state.durable_names.clone();
        state.free_unnamed_inodes();
        for inode in state.inodes.values_mut() {
            for change in inode.unsynced.drain(..) {
                inode.durable.apply_partly(&change, survival, &mut state.rng);
            }
            inode.visible = inode.durable.clone();
        }
        state.fails_from = None;
    }

    /// Lets `operations` more succeed. All later ones fail, until `cut_power` or `stop_failing`.
    pub fn fail_after(&self, operations: u64) {
        let mut state = self.state();
        state.fails_from = Some(state.operations.saturating_add(operations));
    }

    /// Without `cut_power`, this is how a killed process finds the disk.
    pub fn stop_failing(&self) {
        self.state().fails_from = None;
    }

    /// Makes syncs lie, to show that a crash test can fail.
    pub fn ignore_syncs(&self, ignore: bool) {
        self.state().ignores_syncs = ignore;
    }

    /// `None`, the default, is a disk that never fills.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.state().capacity_bytes = bytes;
    }

    /// Another program takes all the space that is free now.
    pub fn fill_up(&self) {
        self.set_capacity(Some(self.used_bytes()));
    }

    pub fn used_bytes(&self) -> u64 {
        self.state().used_bytes()
    }

    /// Calls through [`Disk`] so far.
    pub fn operations(&self) -> u64 {
        self.state().operations
    }

    /// Syncs of files and of the directory so far.
    pub fn syncs(&self) -> u64 {
        self.state().syncs
    }

    /// Every name, with its length.
    pub fn files(&self) -> Vec<(String, u64)> {
        let state = self.state();
        state.names.iter().map(|(name, inode)| (name.clone(), state.inodes[inode].visible.len as u64)).collect()
    }

    /// # Panics
    /// If there is no such file.
    pub fn contents(&self, name: &str) -> Vec<u8> {
        let Content { mut bytes, len } = self.state().inode(name).expect("the file exists").visible.clone();
        bytes.resize(len, 0);
        bytes
    }

    /// Durably creates or replaces a file behind the store's back: to zero, empty or cut it.
    pub fn set_contents(&self, name: &str, bytes: Vec<u8>) {
        let mut state = self.state();
        let content = Content { len: bytes.len(), bytes };
        let inode = state.add_inode(Inode { visible: content.clone(), durable: content, unsynced: Vec::new() });
        state.change_name_durably(name, Some(inode));
    }

    /// # Panics
    /// If the file has no such bit.
    pub fn flip_bit(&self, name: &str, bit: u64) {
        let mut bytes = self.contents(name);
        bytes[(bit / 8) as usize] ^= 1 << (bit % 8);
        self.set_contents(name, bytes);
    }

    /// Durably removes a file behind the store's back.
    pub fn lose_file(&self, name: &str) {
        self.state().change_name_durably(name, None);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if state.fails_from.is_some_and(|first| state.operations >= first) {
            return Err(io::Error::other("the fake disk was told to fail"));
        }
        state.operations += 1;
        Ok(state)
    }
}

impl Disk for FakeDisk {
    fn location(&self) -> String {
        "fake-disk".to_owned()
    }

    fn list(&mut self) -> io::Result<Vec<(String, u64)>> {
        drop(self.operate()?);
        Ok(self.files())
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        let mut state = self.operate()?;
        let inode = state.add_inode(Inode::default());
        state.change_name(NameChange { unlink: None, link: Some((name.to_owned(), inode)) });
        Ok(())
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.operate()?;
        let content = &state.inode(name)?.visible;
        if offset.saturating_add(buffer.len() as u64) > content.len as u64 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let stored = content.bytes.get(offset as usize..).unwrap_or_default();
        let (filled, zeros) = buffer.split_at_mut(stored.len().min(buffer.len()));
        filled.copy_from_slice(&stored[..filled.len()]);
        zeros.fill(0);
        Ok(())
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let offset = offset as usize;
        self.operate()?.change_file(name, offset + bytes.len(), Change::Write { offset, bytes: bytes.to_vec() })
    }

    fn resize(&mut self, name: &str, len: u64) -> io::Result<()> {
        self.operate()?.change_file(name, len as usize, Change::Resize(len as usize))
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        let mut state = self.operate()?;
        state.syncs += 1;
        if !state.ignores_syncs {
            let inode = state.inode(name)?;
            inode.unsynced.drain(..).for_each(|change| inode.durable.apply(&change));
        }
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.operate()?;
        let inode = *state.names.get(from).ok_or(ErrorKind::NotFound)?;
        state.change_name(NameChange { unlink: Some(from.to_owned()), link: Some((to.to_owned(), inode)) });
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        let mut state = self.operate()?;
        state.inode(name)?;
        state.change_name(NameChange { unlink: Some(name.to_owned()), link: None });
        Ok(())
    }

    fn sync_directory(&mut self) -> io::Result<()> {
        let mut state = self.operate()?;
        state.syncs += 1;
        if !state.ignores_syncs {
            state.durable_names = state.names.clone();
            state.unsynced_names.clear();
            state.free_unnamed_inodes();
        }
        Ok(())
    }

    fn free_bytes(&mut self) -> io::Result<u64> {
        Ok(self.operate()?.free_bytes())
    }
}

impl State {
    fn inode(&mut self, name: &str) -> io::Result<&mut Inode> {
        Ok(self.names.get(name).and_then(|inode| self.inodes.get_mut(inode)).ok_or(ErrorKind::NotFound)?)
    }

    fn add_inode(&mut self, inode: Inode) -> u64 {
        self.next_inode += 1;
        self.inodes.insert(self.next_inode, inode);
        self.next_inode
    }

    fn free_unnamed_inodes(&mut self) {
        let mut named: Vec<u64> = self.names.values().copied().collect();
        named.sort_unstable();
        self.inodes.retain(|inode, _| named.binary_search(inode).is_ok());
    }

    fn change_name(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn change_name_durably(&mut self, name: &str, inode: Option<u64>) {
        self.unsynced_names.drain(..).for_each(|change| change.apply(&mut self.durable_names));
        let change = NameChange { unlink: Some(name.to_owned()), link: inode.map(|inode| (name.to_owned(), inode)) };
        change.apply(&mut self.names);
        change.apply(&mut self.durable_names);
    }

    fn change_file(&mut self, name: &str, end: usize, change: Change) -> io::Result<()> {
        let growth = end.saturating_sub(self.inode(name)?.visible.len);
        if growth as u64 > self.free_bytes() {
            return Err(ErrorKind::StorageFull.into());
        }
        let inode = self.inode(name)?;
        inode.visible.apply(&change);
        inode.unsynced.push(change);
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| self.inodes[inode].visible.len as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, u64>) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        names.extend(self.link.clone());
    }
}

impl Content {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { offset, bytes } => self.write(*offset, bytes),
            Change::Resize(len) => {
                self.bytes.truncate(*len);
                self.len = *len;
            }
        }
    }

    fn apply_partly(&mut self, change: &Change, survival: f64, rng: &mut Rng) {
        match change {
            Change::Write { offset, bytes } if rng.bool() => {
                let piece_len = rng.usize(bytes.len() / 8..=bytes.len()).max(1);
                for (n, piece) in bytes.chunks(piece_len).enumerate().filter(|_| rng.f64() < survival) {
                    self.write(offset + n * piece_len, piece);
                }
            }
            _ if rng.f64() < survival => self.apply(change),
            _ => {}
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(bytes);
        self.len = self.len.max(end);
    }
}
