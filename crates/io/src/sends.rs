//! The sends that a shard has been given and has not finished.

use std::io::{self, ErrorKind, IoSlice, Write};

use corelane_wire::OutBuf;

use crate::Token;
use crate::sockets::POISON;
use crate::token_map::TokenMap;

const MAX_SLICES_PER_WRITE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// To be written in the next batch.
    Due,
    /// Waiting for room in the socket.
    Blocked,
    Done,
    Failed,
}

pub(crate) struct Outgoing {
    pub token: Token,
    pub buffer: OutBuf,
    pub progress: Progress,
    written_bytes: usize,
}

impl Outgoing {
    /// What is left to write, if it is one run of bytes.
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.buffer.contiguous().map(|bytes| &bytes[self.written_bytes..])
    }

    /// Makes one system call.
    pub fn write_to(&mut self, stream: &mut impl Write) {
        if let Some(bytes) = self.contiguous() {
            return self.record(bytes.len(), stream.write(bytes));
        }
        let mut slices = [IoSlice::new(&[]); MAX_SLICES_PER_WRITE];
        let (mut count, mut offered_bytes) = (0, 0);
        for (slot, bytes) in slices.iter_mut().zip(self.buffer.slices(self.written_bytes)) {
            *slot = IoSlice::new(bytes);
            count += 1;
            offered_bytes += bytes.len();
        }
        let result = stream.write_vectored(&slices[..count]);
        self.record(offered_bytes, result);
    }

    /// The buffer of a send that is done.
    pub fn into_buffer(mut self) -> OutBuf {
        if cfg!(debug_assertions) {
            self.buffer.tail().fill(POISON);
        }
        self.buffer
    }

    pub fn record(&mut self, offered_bytes: usize, result: io::Result<usize>) {
        self.progress = match result {
            Ok(taken_bytes) => {
                self.written_bytes += taken_bytes;
                if self.written_bytes == self.buffer.len() {
                    Progress::Done
                } else if taken_bytes < offered_bytes {
                    Progress::Blocked
                } else {
                    Progress::Due
                }
            }
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => Progress::Blocked,
                ErrorKind::Interrupted => Progress::Due,
                _ => Progress::Failed,
            },
        };
    }
}

/// Sends live in a slab, so that an idle connection pays only for an index.
#[derive(Default)]
pub(crate) struct Sends {
    slab: slab::Slab<Outgoing>,
    keys: TokenMap<u32>,
    /// May name sends that have since been removed.
    due: Vec<Token>,
}

impl Sends {
    pub fn push(&mut self, token: Token, buffer: OutBuf) {
        self.keep(Outgoing { token, buffer, progress: Progress::Due, written_bytes: 0 });
    }

    /// Holds a send that is due or blocked.
    pub fn keep(&mut self, outgoing: Outgoing) {
        debug_assert!(self.keys.get(outgoing.token).is_none(), "a connection has one send at a time");
        if outgoing.progress == Progress::Due {
            self.due.push(outgoing.token);
        }
        self.keys.insert(outgoing.token, self.slab.insert(outgoing) as u32);
    }

    pub fn unblock(&mut self, token: Token) {
        let Some(&key) = self.keys.get(token) else { return };
        let outgoing = &mut self.slab[key as usize];
        if outgoing.progress == Progress::Blocked {
            outgoing.progress = Progress::Due;
            self.due.push(token);
        }
    }

    pub fn remove(&mut self, token: Token) -> Option<Outgoing> {
        self.keys.remove(token).map(|key| self.slab.remove(key as usize))
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn take_due(&mut self, batch: &mut Vec<Outgoing>) {
        let keys = self.due.drain(..).filter_map(|token| self.keys.remove(token));
        batch.extend(keys.map(|key| self.slab.remove(key as usize)));
    }
}
