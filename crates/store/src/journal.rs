//! The batches since the last checkpoint, as frames in one file that is written over from its start each time.
//!
//! Every frame begins with the salt that the manifest names, so what is left of earlier rounds never passes for new.

use std::hash::{BuildHasher, RandomState};

use crate::encoding::Decoder;
use crate::file::File;
use crate::volume::Volume;
use crate::{Disk, Error, Loss, op};

/// Never written over, so that a blank journal can be told from an unused one.
pub(crate) const MAGIC: &[u8; 16] = b"corelane journal";
const START: u64 = MAGIC.len() as u64;
/// The salt, the length of the operations, how much of the file was synced before this was written, and a CRC-32.
const HEAD_BYTES: usize = 28;
const WINDOW_BYTES: u64 = 256 << 10;

pub(crate) struct Journal {
    salt: u64,
    /// The end of the last frame made, written and synced.
    framed: u64,
    written: u64,
    synced: u64,
    /// The synced length that the last frame attests.
    attested: u64,
}

impl Journal {
    /// An empty round. The salt is unguessable, so that no message body can contain a frame.
    pub fn start() -> Self {
        Self { salt: RandomState::new().hash_one(0), framed: START, written: START, synced: START, attested: START }
    }

    pub fn create_file<D: Disk>(volume: &mut Volume<D>) -> Result<(), Error> {
        volume.create_synced(File::Journal, MAGIC)
    }

    /// Blanks the first salt of a finished round. A recovery without a manifest would take that round for current.
    pub fn retire<D: Disk>(volume: &mut Volume<D>) -> Result<(), Error> {
        if Self::is_unused(volume) { Ok(()) } else { volume.write(File::Journal, START, &[0; 8]) }
    }

    pub fn is_unused<D: Disk>(volume: &Volume<D>) -> bool {
        volume.len(File::Journal).unwrap_or(0) <= START
    }

    pub fn salt(&self) -> u64 {
        self.salt
    }

    pub fn has_written(&self) -> bool {
        self.written > START
    }

    pub fn len(&self) -> u64 {
        self.framed
    }

    /// Adds the next frame to `out`.
    pub fn frame(&mut self, ops: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        for field in [self.salt, ops.len() as u64, self.synced] {
            out.extend_from_slice(&field.to_le_bytes());
        }
        let crc = checksum(self.framed, &out[start..], ops);
        out.extend_from_slice(&crc.to_le_bytes());
        out.extend_from_slice(ops);
        self.framed += (HEAD_BYTES + ops.len()) as u64;
        self.attested = self.synced;
    }

    /// Writes the frames made since the last write, which `buffer` ends with.
    pub fn write<D: Disk>(&mut self, volume: &mut Volume<D>, buffer: &[u8]) -> Result<(), Error> {
        let len = (self.framed - self.written) as usize;
        if len > 0 {
            volume.write(File::Journal, self.written, &buffer[buffer.len() - len..])?;
            self.written = self.framed;
        }
        Ok(())
    }

    pub fn sync<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        if self.synced < self.written {
            volume.sync(File::Journal)?;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Syncs, and ends with an empty frame that says so. Damage to the last batch then cannot pass for a torn tail.
    pub fn seal<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        if self.attested < self.framed {
            self.sync(volume)?;
            let mut frame = Vec::new();
            self.frame(&[], &mut frame);
            self.write(volume, &frame)?;
            self.sync(volume)?;
            self.attested = self.framed;
        }
        Ok(())
    }

    /// Writes zeros ahead of the frames: a sync that need not grow the file is much quicker. `false` if there are enough.
    pub fn prewrite<D: Disk>(&self, volume: &mut Volume<D>, step_bytes: u64, max_len: u64) -> Result<bool, Error> {
        let len = volume.len(File::Journal).unwrap_or(START);
        let step_bytes = step_bytes.min(self.written * 16);
        if !self.has_written() || len >= max_len.min(self.written + step_bytes / 2) {
            return Ok(false);
        }
        volume.write(File::Journal, len, &vec![0; step_bytes.min(max_len - len) as usize])?;
        volume.sync(File::Journal)?;
        Ok(true)
    }
}

fn checksum(offset: u64, fields: &[u8], ops: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&offset.to_le_bytes());
    crc.update(fields);
    crc.update(ops);
    crc.finalize()
}

/// Passes each surviving batch to `apply`, and returns the loss if the file is damaged.
/// Without a `salt`, the first frame's is taken.
pub(crate) fn replay<D: Disk>(
    volume: &mut Volume<D>,
    salt: Option<u64>,
    mut apply: impl FnMut(&[u8]),
) -> Result<Option<Loss>, Error> {
    let len = volume.len(File::Journal).unwrap_or(0);
    let mut reader = Reader { volume, len, window: Vec::new(), window_at: 0, salt: 0 };
    let has_magic = reader.bytes(0, START)? == Some(MAGIC);
    reader.salt = salt.or(reader.bytes(START, 8)?.and_then(|bytes| Decoder(bytes).u64())).unwrap_or(0);
    let mut has_gaps = false;
    let mut offset = START;
    // A salt of zero was read from a blank file, where it would be found at every byte.
    while reader.salt != 0 {
        if let Some(frame) = reader.frame(offset)? {
            if op::is_batch(frame.ops) {
                apply(frame.ops);
            } else {
                has_gaps = true;
            }
            offset = frame.end;
        } else if let Some(next) = reader.frame_after_damage(offset)? {
            has_gaps = true;
            offset = next;
        } else {
            break;
        }
    }
    Ok(match (has_magic, has_gaps) {
        (true, false) => None,
        (false, false) if offset > START => Some(Loss::Nothing),
        _ => Some(Loss::Batches),
    })
}

struct Reader<'a, D> {
    volume: &'a mut Volume<D>,
    len: u64,
    window: Vec<u8>,
    window_at: u64,
    salt: u64,
}

struct Frame<'a> {
    ops: &'a [u8],
    synced: u64,
    end: u64,
}

impl<D: Disk> Reader<'_, D> {
    fn frame(&mut self, offset: u64) -> Result<Option<Frame<'_>>, Error> {
        let fields = |head| {
            let mut head = Decoder(head);
            Some((head.u64()?, head.u64()?, head.u64()?, head.u32()?))
        };
        let expected_salt = self.salt;
        let head = self.bytes(offset, HEAD_BYTES as u64)?.and_then(fields);
        let Some((_, len, synced, crc)) = head.filter(|head| head.0 == expected_salt) else { return Ok(None) };
        Ok(self.bytes(offset, len.saturating_add(HEAD_BYTES as u64))?.and_then(|bytes| {
            let (head, ops) = bytes.split_at(HEAD_BYTES);
            let end = offset + bytes.len() as u64;
            (checksum(offset, &head[..HEAD_BYTES - 4], ops) == crc).then_some(Frame { ops, synced, end })
        }))
    }

    /// The first whole frame after the bad one at `bad`, if any later frame attests that `bad` had been synced.
    /// If none does, this is a torn tail, and whole frames beyond it are dropped to keep a prefix.
    fn frame_after_damage(&mut self, bad: u64) -> Result<Option<u64>, Error> {
        let salt = self.salt.to_le_bytes();
        let mut first_whole = None;
        let mut offset = bad + 1;
        while let Some(bytes) = self.bytes_from(offset)? {
            let Some(found) = memchr::memmem::find(bytes, &salt) else {
                offset += (bytes.len() - salt.len() + 1) as u64;
                continue;
            };
            offset += found as u64;
            if let Some(frame) = self.frame(offset)? {
                first_whole.get_or_insert(offset);
                if frame.synced > bad {
                    return Ok(first_whole);
                }
            }
            offset += 1;
        }
        Ok(None)
    }

    /// At least a frame's head, and as much more as the window has.
    fn bytes_from(&mut self, offset: u64) -> Result<Option<&[u8]>, Error> {
        let exists = self.bytes(offset, HEAD_BYTES as u64)?.is_some();
        Ok(exists.then(|| &self.window[(offset - self.window_at) as usize..]))
    }

    fn bytes(&mut self, offset: u64, len: u64) -> Result<Option<&[u8]>, Error> {
        if offset.saturating_add(len) > self.len {
            return Ok(None);
        }
        if offset < self.window_at || offset + len > self.window_at + self.window.len() as u64 {
            self.window_at = offset;
            let window_len = len.max(WINDOW_BYTES).min(self.len - offset);
            if !self.volume.read(File::Journal, offset, window_len, &mut self.window)? {
                self.window.clear();
                return Ok(None);
            }
        }
        Ok(Some(&self.window[(offset - self.window_at) as usize..][..len as usize]))
    }
}
