//! The frames that carry a message after its method: one header, and the body in as many frames as it needs.

use super::frame::{FRAME_END, write_frame, write_head};
use super::protocol::basic;
use super::{Error, FRAME_OVERHEAD, FrameKind, Properties};
use crate::reader::Reader;

/// A checked content header, with the facts that routing needs from its properties.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub body_size: u64,
    /// The properties as they came, from the flags word on.
    pub properties: &'a [u8],
    /// Which properties are present: see [`flag`](super::flag).
    pub flags: u16,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Error> {
        let (body_size, properties) = Self::split(payload)?;
        let Properties { delivery_mode, priority, .. } = Properties::parse_inline(properties)?;
        Ok(Self { body_size, properties, flags: Reader::new(properties).u16()?, delivery_mode, priority })
    }

    /// The size of the body, and the properties, which are not checked.
    #[inline]
    pub fn split(payload: &'a [u8]) -> Result<(u64, &'a [u8]), Error> {
        let mut reader = Reader::new(payload);
        let (class_id, _weight, body_size) = (reader.u16()?, reader.u16()?, reader.u64()?);
        if class_id != basic::CLASS_ID {
            return Err(Error::WrongContentClass(class_id));
        }
        Ok((body_size, reader.rest()))
    }
}

/// `properties` start at the flags word: [`NO_PROPERTIES`](super::NO_PROPERTIES) if there are none.
#[inline]
pub fn write_content_header(out: &mut Vec<u8>, channel: u16, body_size: u64, properties: &[u8]) {
    debug_assert!(properties.len() >= 2, "the flags word is missing");
    let mut fields = [0; 12];
    fields[..2].copy_from_slice(&basic::CLASS_ID.to_be_bytes());
    fields[4..].copy_from_slice(&body_size.to_be_bytes());
    write_frame(out, FrameKind::Header, channel, fields.len() + properties.len(), |out| {
        out.extend_from_slice(&fields);
        out.extend_from_slice(properties);
    });
}

/// The most body that fits in one frame. `frame_max` of 0 means no limit.
#[inline]
pub fn max_body_chunk(frame_max: u32) -> usize {
    let frame_max = if frame_max == 0 { u32::MAX } else { frame_max };
    (frame_max as usize).saturating_sub(FRAME_OVERHEAD).max(1)
}

/// Copies a whole body, split at `frame_max`. An empty one has no frames.
#[inline]
pub fn write_body(out: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: u32) {
    for chunk in body.chunks(max_body_chunk(frame_max)) {
        write_frame(out, FrameKind::Body, channel, chunk.len(), |out| out.extend_from_slice(chunk));
    }
}

/// Opens a body frame, for a caller that adds `chunk_len` bytes itself and then calls [`write_body_end`].
#[inline]
pub fn write_body_head(out: &mut Vec<u8>, channel: u16, chunk_len: usize) {
    write_head(out, FrameKind::Body, channel, chunk_len);
}

#[inline]
pub fn write_body_end(out: &mut Vec<u8>) {
    out.push(FRAME_END);
}
