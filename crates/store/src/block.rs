//! The checksummed unit of every immutable file: a length, a CRC-32 and a payload that is never empty.

use crate::encoding::Decoder;
use crate::file::File;
use crate::volume::Volume;
use crate::{Disk, Error};

pub(crate) const HEAD_BYTES: u64 = 8;

/// The head of a block whose payload is `parts`. The checksum covers the block's place, so a misplaced one fails.
pub(crate) fn head(file: File, offset: u64, parts: &[&[u8]]) -> [u8; HEAD_BYTES as usize] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&file.number().unwrap_or(0).to_le_bytes());
    crc.update(&offset.to_le_bytes());
    parts.iter().for_each(|part| crc.update(part));
    let len: usize = parts.iter().map(|part| part.len()).sum();
    (u64::from(crc.finalize()) << 32 | len as u64).to_le_bytes()
}

/// The payload length that the block at `offset` claims, if the file has room for it.
pub(crate) fn claimed_len<D: Disk>(volume: &mut Volume<D>, file: File, offset: u64) -> Result<Option<u64>, Error> {
    let mut head = Vec::new();
    if !volume.read(file, offset, HEAD_BYTES, &mut head)? {
        return Ok(None);
    }
    let room = volume.len(file).unwrap_or(0) - offset - HEAD_BYTES;
    Ok(Decoder(&head).u32().map(u64::from).filter(|len| (1..=room).contains(len)))
}

/// A buffer that holds the last block read.
#[derive(Default)]
pub(crate) struct Block {
    bytes: Vec<u8>,
    holds: Option<(File, u64)>,
}

impl Block {
    /// `false` if the block is damaged.
    pub fn load<D: Disk>(&mut self, volume: &mut Volume<D>, file: File, offset: u64, len: u64) -> Result<bool, Error> {
        if self.holds != Some((file, offset)) {
            let is_whole = volume.read(file, offset, HEAD_BYTES + len, &mut self.bytes)?
                && self.bytes.starts_with(&head(file, offset, &[self.payload()]));
            self.holds = is_whole.then_some((file, offset));
        }
        Ok(self.holds.is_some())
    }

    /// Like `load`, for a block whose length is not known.
    pub fn load_at<D: Disk>(&mut self, volume: &mut Volume<D>, file: File, offset: u64) -> Result<bool, Error> {
        claimed_len(volume, file, offset)?.map_or(Ok(false), |len| self.load(volume, file, offset, len))
    }

    pub fn payload(&self) -> &[u8] {
        self.bytes.get(HEAD_BYTES as usize..).unwrap_or_default()
    }

    pub fn release_if_over(&mut self, bytes: usize) {
        if self.bytes.capacity() > bytes {
            *self = Self::default();
        }
    }
}
