//! Writing AMQP's short and long strings.

use super::types::ShortString;

/// The limit on names, routing keys and most properties. Encoders cut what is longer, so check first where that matters.
pub const MAX_SHORT_STRING_BYTES: usize = u8::MAX as usize;

/// Cuts `text` to fit, where `ShortString::from` would panic, and replaces each NUL, which could not be written.
pub fn short_string(text: &str) -> ShortString {
    text[..text.floor_char_boundary(MAX_SHORT_STRING_BYTES)].replace('\0', "?").into()
}

#[inline]
pub(super) fn short_len(bytes: &[u8]) -> usize {
    1 + bytes.len().min(MAX_SHORT_STRING_BYTES)
}

#[inline]
pub(super) fn write_short(out: &mut Vec<u8>, bytes: &[u8]) {
    let len = bytes.len().min(MAX_SHORT_STRING_BYTES);
    out.push(len as u8);
    out.extend_from_slice(&bytes[..len]);
}

#[inline]
pub(super) fn write_long(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}
