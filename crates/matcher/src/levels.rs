//! Cuts a name or a filter into levels, eight bytes at a time, without copying it.
//!
//! Every byte is read XORed with the separator. A separator is then a zero byte, which is cheap to find in a word,
//! and a level's own bytes never are, so a level padded with zeros needs no length beside it.

use std::marker::PhantomData;

use crate::Syntax;

/// A level of up to 15 bytes, in a form that compares and hashes as two words. The top byte of `high` is zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Packed {
    pub low: u64,
    pub high: u64,
}

impl Packed {
    pub fn unpack<S: Syntax>(self) -> impl Iterator<Item = u8> {
        let bytes = self.low.to_le_bytes().into_iter().chain(self.high.to_le_bytes());
        bytes.take_while(|&byte| byte != 0).map(|byte| byte ^ S::SEPARATOR)
    }
}

/// One level, packed if it is short enough.
#[derive(Clone, Copy)]
pub(crate) enum Level<'a> {
    Short(Packed),
    Long(&'a [u8]),
}

/// The levels of a name from some level onwards. The empty name has none.
///
/// If `BRIDGED`, the separators of both protocols end a level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Levels<'a, S, const BRIDGED: bool = false> {
    name: &'a [u8],
    /// Where the next level starts. After the last level, this is one more than the name's length.
    offset: usize,
    syntax: PhantomData<S>,
}

impl<'a, S: Syntax, const BRIDGED: bool> Levels<'a, S, BRIDGED> {
    #[inline]
    pub fn new(name: &'a [u8]) -> Self {
        Self { name, offset: usize::from(name.is_empty()), syntax: PhantomData }
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The same name, from an offset that an earlier call to [`Self::offset`] gave.
    #[inline]
    pub fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.offset > self.name.len()
    }

    /// The levels from here up to `end`, with the separators between them.
    #[inline]
    pub fn text_until(&self, end: &Self) -> &'a [u8] {
        if end.offset > self.offset { &self.name[self.offset..end.offset - 1] } else { &[] }
    }

    /// Takes the next level, which must exist.
    #[inline(always)]
    pub fn take_level(&mut self) -> Level<'a> {
        let start = self.offset;
        let low = self.word_at(start);
        if let Some((low, len)) = Self::cut_at_separator(low) {
            self.offset = start + len + 1;
            return Level::Short(Packed { low, high: 0 });
        }
        if let Some((high, len)) = Self::cut_at_separator(self.word_at(start + 8)) {
            self.offset = start + 8 + len + 1;
            return Level::Short(Packed { low, high });
        }
        let mut end = start + 16;
        loop {
            if let Some((_, len)) = Self::cut_at_separator(self.word_at(end)) {
                self.offset = end + len + 1;
                return Level::Long(&self.name[start..end + len]);
            }
            end += 8;
        }
    }

    #[inline]
    pub fn next_text(&mut self) -> Option<&'a [u8]> {
        let start = *self;
        (!self.is_finished()).then(|| {
            self.take_level();
            start.text_until(self)
        })
    }

    /// Moves back over one level, which must exist.
    pub fn step_back(&mut self) {
        let is_separator = |&byte: &u8| byte == S::SEPARATOR || (BRIDGED && byte == S::FOREIGN_SEPARATOR);
        self.offset = self.name[..self.offset - 1].iter().rposition(is_separator).map_or(0, |at| at + 1);
    }

    /// Eight bytes from `offset`, XORed with the separator. Those past the end read as separators.
    #[inline(always)]
    fn word_at(&self, offset: usize) -> u64 {
        let read = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes) ^ repeated(S::SEPARATOR);
        let rest = &self.name[offset..];
        if let Some(bytes) = rest.first_chunk() {
            read(bytes)
        } else if let Some(bytes) = self.name.last_chunk() {
            read(bytes) >> 8 >> (8 * (7 - rest.len()))
        } else {
            Self::word_of_tiny_name(rest)
        }
    }

    // Inlined, this loop is unrolled at every read and crowds the common case out of its registers.
    #[cold]
    #[inline(never)]
    fn word_of_tiny_name(rest: &[u8]) -> u64 {
        rest.iter().rfold(0, |word, byte| word << 8 | u64::from(byte ^ S::SEPARATOR))
    }

    /// The bytes of `word` before its first separator, and how many they are.
    #[inline(always)]
    fn cut_at_separator(word: u64) -> Option<(u64, usize)> {
        let mut marks = mark_zero_bytes(word);
        if BRIDGED {
            marks |= mark_zero_bytes(word ^ repeated(S::SEPARATOR ^ S::FOREIGN_SEPARATOR));
        }
        (marks != 0).then(|| (word & ((marks ^ (marks - 1)) >> 8), marks.trailing_zeros() as usize / 8))
    }
}

#[inline(always)]
const fn repeated(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Sets the top bit of the lowest zero byte. Bytes above that one may be marked wrongly.
#[inline(always)]
const fn mark_zero_bytes(word: u64) -> u64 {
    word.wrapping_sub(repeated(1)) & !word & repeated(0x80)
}
