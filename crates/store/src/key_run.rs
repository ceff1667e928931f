//! A run: key changes in order of key, in blocks, in twin files. A prefix deletion comes before the keys it covers.

use crate::block::{self, Block};
use crate::encoding::Decoder;
use crate::file::{File, TWINS, Twin};
use crate::op::{KeyAction, KeyOp, Op};
use crate::volume::Volume;
use crate::{Disk, Error, Loss};

const BLOCK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Default)]
pub(crate) struct Run {
    pub number: u64,
    pub len: u64,
    pub changes: u64,
    pub deletions: u64,
}

pub(crate) struct RunWriter {
    pub run: Run,
    /// Room for a head, then the changes not yet written.
    block: Vec<u8>,
}

impl RunWriter {
    pub fn create<D: Disk>(volume: &mut Volume<D>) -> Result<Self, Error> {
        let number = volume.take_number();
        TWINS.into_iter().try_for_each(|twin| volume.create(File::Keys(number, twin)))?;
        Ok(Self { run: Run { number, ..Run::default() }, block: vec![0; block::HEAD_BYTES as usize] })
    }

    pub fn push<D: Disk>(&mut self, volume: &mut Volume<D>, change: KeyOp<'_>) -> Result<(), Error> {
        change.encode(&mut self.block);
        self.run.changes += 1;
        self.run.deletions += u64::from(change.action != KeyAction::Put);
        if self.block.len() >= BLOCK_BYTES { self.write_block(volume) } else { Ok(()) }
    }

    /// `None` if the run is empty.
    pub fn seal<D: Disk>(mut self, volume: &mut Volume<D>) -> Result<Option<Run>, Error> {
        self.write_block(volume)?;
        TWINS.into_iter().try_for_each(|twin| volume.sync(File::Keys(self.run.number, twin)))?;
        Ok((self.run.changes > 0).then_some(self.run))
    }

    fn write_block<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        let Run { number, len, .. } = self.run;
        let (head, payload) = self.block.split_at_mut(block::HEAD_BYTES as usize);
        if !payload.is_empty() {
            head.copy_from_slice(&block::head(File::Keys(number, Twin::A), len, &[payload]));
            TWINS.into_iter().try_for_each(|twin| volume.write(File::Keys(number, twin), len, &self.block))?;
            self.run.len += self.block.len() as u64;
            self.block.truncate(block::HEAD_BYTES as usize);
        }
        Ok(())
    }
}

/// Reads both twins, so that damage to one is found while the other is still whole.
pub(crate) struct RunReader {
    run: Run,
    block: Block,
    next_block_at: u64,
    /// What is left of the block's payload.
    unread: usize,
    damaged_twins: [bool; 2],
    has_gaps: bool,
}

impl RunReader {
    pub fn open<D: Disk>(volume: &mut Volume<D>, run: Run) -> Result<Self, Error> {
        let mut reader = Self {
            run,
            block: Block::default(),
            next_block_at: 0,
            unread: 0,
            damaged_twins: [false; 2],
            has_gaps: false,
        };
        reader.fill(volume)?;
        Ok(reader)
    }

    pub fn peek(&self) -> Option<KeyOp<'_>> {
        match Op::decode(&mut self.rest())? {
            Op::Key(change) => Some(change),
            _ => None,
        }
    }

    pub fn advance<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        let mut rest = self.rest();
        self.unread = Op::decode(&mut rest).map_or(0, |_| rest.0.len());
        self.fill(volume)
    }

    /// Reports the damage that was met. `true` if there was any.
    pub fn finish<D: Disk>(self, volume: &mut Volume<D>) -> Result<bool, Error> {
        for (twin, _) in TWINS.into_iter().zip(self.damaged_twins).filter(|(_, is_damaged)| *is_damaged) {
            let loss = if self.has_gaps { Loss::KeyChanges } else { Loss::Nothing };
            volume.report(File::Keys(self.run.number, twin), loss)?;
        }
        Ok(self.damaged_twins.contains(&true))
    }

    fn rest(&self) -> Decoder<'_> {
        let payload = self.block.payload();
        Decoder(&payload[payload.len() - self.unread..])
    }

    fn fill<D: Disk>(&mut self, volume: &mut Volume<D>) -> Result<(), Error> {
        while self.unread == 0 && self.next_block_at < self.run.len {
            let offset = self.next_block_at;
            let mut claimed = None;
            for (twin, is_damaged) in TWINS.into_iter().zip(&mut self.damaged_twins) {
                let file = File::Keys(self.run.number, twin);
                let mut block = Block::default();
                if block.load_at(volume, file, offset)? {
                    self.unread = block.payload().len();
                    self.block = block;
                } else {
                    *is_damaged = true;
                    claimed = claimed.or(block::claimed_len(volume, file, offset)?);
                }
            }
            self.has_gaps |= self.unread == 0;
            let len = if self.unread > 0 { Some(self.unread as u64) } else { claimed };
            self.next_block_at = len.map_or(self.run.len, |len| offset + block::HEAD_BYTES + len);
        }
        Ok(())
    }
}
