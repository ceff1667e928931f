//! Which bytes make a legal string or topic name (MQTT 5 sections 1.5.4 and 4.7).

use super::Error;
use crate::reader::Reader;

pub(super) const MAX_STRING_BYTES: usize = u16::MAX as usize;

/// Whether `bytes` is a legal string: at most 65,535 bytes of UTF-8, without control characters or non-characters.
#[inline]
pub fn is_text(bytes: &[u8]) -> bool {
    bytes.len() <= MAX_STRING_BYTES && (all(bytes, is_printable_ascii) || as_text(bytes).is_ok())
}

/// Whether a message may be published to `bytes`: a legal string, not empty, without wildcards.
#[inline]
pub fn is_topic_name(bytes: &[u8]) -> bool {
    bytes.len() <= MAX_STRING_BYTES && check_topic_name(bytes).is_ok()
}

#[inline]
pub(super) fn check_topic_name(bytes: &[u8]) -> Result<(), Error> {
    if !bytes.is_empty() && all(bytes, |byte| is_printable_ascii(byte) & !is_wildcard(byte)) {
        return Ok(());
    }
    check_unusual_topic_name(bytes)
}

#[inline(never)]
fn check_unusual_topic_name(bytes: &[u8]) -> Result<(), Error> {
    match as_text(bytes)? {
        "" => Err(Error::EmptyTopic),
        text if text.bytes().any(is_wildcard) => Err(Error::WildcardInTopic),
        _ => Ok(()),
    }
}

pub(super) fn read_text<'a>(reader: &mut Reader<'a>) -> Result<&'a str, Error> {
    as_text(reader.bytes16()?)
}

pub(super) fn as_text(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).ok().filter(|text| text.chars().all(is_allowed)).ok_or(Error::InvalidText)
}

/// Only NUL must be refused. The rest may be, and a subscriber that does so would be cut off by someone else's message.
pub(super) fn is_allowed(character: char) -> bool {
    let code = u32::from(character);
    !(character.is_control() || (0xFDD0..=0xFDEF).contains(&code) || code & 0xFFFE == 0xFFFE)
}

#[inline]
fn is_printable_ascii(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte)
}

#[inline]
fn is_wildcard(byte: u8) -> bool {
    (byte == b'+') | (byte == b'#')
}

/// `Iterator::all` stops early, which keeps it to a byte at a time. Whole blocks compile to vector compares.
#[inline]
fn all(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    let block_passes = |block: &[u8; 16]| block.iter().fold(true, |passed, &byte| passed & test(byte));
    if let Some(last) = bytes.last_chunk() {
        bytes.as_chunks().0.iter().all(block_passes) && block_passes(last)
    } else if let (Some(first), Some(last)) = (bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
        let mut block = [0; 16];
        block[..8].copy_from_slice(first);
        block[8..].copy_from_slice(last);
        block_passes(&block)
    } else {
        bytes.iter().all(|&byte| test(byte))
    }
}
