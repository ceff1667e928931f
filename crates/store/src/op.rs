//! The operations of a batch, in the form that the journal stores.

use std::ops::Range;

use crate::LogId;
use crate::encoding::Decoder;

const RECORD: u8 = 1;
const SHARED_RECORD: u8 = 2;
const PLACE_DURABLE: u8 = 3;
const PLACE_TRANSIENT: u8 = 4;
const SETTLE: u8 = 5;

pub(crate) enum Op<'a> {
    /// `shared` says that more than one log takes it.
    Record {
        bytes: &'a [u8],
        weight: u32,
        shared: bool,
    },
    Place {
        log: LogId,
        seq: u64,
        note: &'a [u8],
        durable: bool,
    },
    Settle {
        log: LogId,
        seqs: Range<u64>,
    },
    Key(KeyOp<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct KeyOp<'a> {
    pub action: KeyAction,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyAction {
    Put = 6,
    Delete = 7,
    DeletePrefix = 8,
}

impl<'a> Op<'a> {
    #[inline(always)]
    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        Some(match input.u8()? {
            tag @ (RECORD | SHARED_RECORD) => {
                Op::Record { weight: input.u32()?, bytes: input.sized()?, shared: tag == SHARED_RECORD }
            }
            tag @ (PLACE_DURABLE | PLACE_TRANSIENT) => Op::Place {
                log: LogId(input.u64()?),
                seq: input.u64()?,
                note: input.sized()?,
                durable: tag == PLACE_DURABLE,
            },
            SETTLE => Op::Settle { log: LogId(input.u64()?), seqs: input.u64()?..input.u64()? },
            tag => {
                let actions = [KeyAction::Put, KeyAction::Delete, KeyAction::DeletePrefix];
                let action = actions.into_iter().find(|action| *action as u8 == tag)?;
                Op::Key(KeyOp { action, key: input.sized()?, value: input.sized()? })
            }
        })
    }
}

/// Whether these are operations that a [`Batch`](crate::Batch) could have made.
pub(crate) fn is_batch(ops: &[u8]) -> bool {
    let (mut input, mut has_record) = (Decoder(ops), false);
    while !input.0.is_empty() {
        match Op::decode(&mut input) {
            Some(Op::Record { .. }) => has_record = true,
            Some(Op::Place { seq, .. }) if has_record && seq < u64::MAX => {}
            Some(Op::Settle { seqs, .. }) if !seqs.is_empty() => {}
            Some(Op::Key(_)) => {}
            _ => return false,
        }
    }
    true
}

impl KeyOp<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.action as u8);
        for field in [self.key, self.value] {
            out.extend_from_slice(&length(field.len()));
            out.extend_from_slice(field);
        }
    }
}

#[inline]
pub(crate) fn put_record(out: &mut Vec<u8>, parts: &[&[u8]], weight: u32) {
    let len = parts.iter().map(|part| part.len()).sum();
    let mut head = [RECORD; 9];
    head[1..5].copy_from_slice(&weight.to_le_bytes());
    head[5..].copy_from_slice(&length(len));
    out.reserve(head.len() + len);
    out.extend_from_slice(&head);
    for part in parts {
        out.extend_from_slice(part);
    }
}

#[inline]
pub(crate) fn mark_shared(record: &mut [u8]) {
    record[0] = SHARED_RECORD;
}

#[inline]
pub(crate) fn put_place(out: &mut Vec<u8>, log: LogId, seq: u64, note: &[u8], durable: bool) {
    let mut head = [if durable { PLACE_DURABLE } else { PLACE_TRANSIENT }; 21];
    head[1..9].copy_from_slice(&log.0.to_le_bytes());
    head[9..17].copy_from_slice(&seq.to_le_bytes());
    head[17..].copy_from_slice(&length(note.len()));
    out.extend_from_slice(&head);
    out.extend_from_slice(note);
}

pub(crate) const SETTLE_BYTES: usize = 25;

#[inline]
pub(crate) fn put_settle(out: &mut Vec<u8>, log: LogId, seqs: &Range<u64>) {
    let mut op = [SETTLE; SETTLE_BYTES];
    op[1..9].copy_from_slice(&log.0.to_le_bytes());
    op[9..17].copy_from_slice(&seqs.start.to_le_bytes());
    op[17..].copy_from_slice(&seqs.end.to_le_bytes());
    out.extend_from_slice(&op);
}

#[inline]
fn length(len: usize) -> [u8; 4] {
    assert!(len <= 1 << 31, "a record, note, key or value is too large for the store");
    (len as u32).to_le_bytes()
}
