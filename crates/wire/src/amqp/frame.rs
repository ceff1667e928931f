//! Frames (section 4.2.3): a type, a channel, a size, the payload and an end byte.

use super::Error;

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
/// The bytes of a frame that are not payload.
pub const FRAME_OVERHEAD: usize = HEAD_LEN + 1;
/// The size that every peer must accept, and the least that may be negotiated.
pub const MIN_FRAME_MAX: u32 = 4096;

const HEAD_LEN: usize = 7;
pub(super) const FRAME_END: u8 = 0xCE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
    pub total_len: usize,
}

/// Gives the first frame in `bytes`, or `None` until all of it is there. An oversize one is refused from its head.
///
/// `frame_max` of 0 means no limit. Some clients forget to count the [`FRAME_OVERHEAD`], and RabbitMQ
/// forgives that, so here too the limit is applied to the payload alone.
#[inline]
pub fn frame(bytes: &[u8], frame_max: u32) -> Result<Option<Frame<'_>>, Error> {
    let Some((&[kind, channel_high, channel_low, size @ ..], rest)) = bytes.split_first_chunk::<HEAD_LEN>() else {
        return Ok(None);
    };
    let kind = match kind {
        1 => FrameKind::Method,
        2 => FrameKind::Header,
        3 => FrameKind::Body,
        8 => FrameKind::Heartbeat,
        _ => return Err(Error::UnknownFrameType(kind)),
    };
    let payload_len = u32::from_be_bytes(size);
    if payload_len > frame_max && frame_max != 0 {
        return Err(Error::FrameTooLarge { payload_len, frame_max });
    }
    match rest.split_at_checked(payload_len as usize) {
        Some((payload, [FRAME_END, ..])) => {
            let channel = u16::from_be_bytes([channel_high, channel_low]);
            Ok(Some(Frame { kind, channel, payload, total_len: payload.len() + FRAME_OVERHEAD }))
        }
        Some((_, &[end, ..])) => Err(Error::BadFrameEnd(end)),
        _ => Ok(None),
    }
}

pub fn write_heartbeat(out: &mut Vec<u8>) {
    write_frame(out, FrameKind::Heartbeat, 0, 0, |_| {});
}

/// Appends a frame around the `payload_len` bytes that `write_payload` appends.
#[inline]
pub(super) fn write_frame(
    out: &mut Vec<u8>,
    kind: FrameKind,
    channel: u16,
    payload_len: usize,
    write_payload: impl FnOnce(&mut Vec<u8>),
) {
    let start = out.len();
    out.reserve(payload_len + FRAME_OVERHEAD);
    write_head(out, kind, channel, payload_len);
    write_payload(out);
    out.push(FRAME_END);
    debug_assert_eq!(out.len() - start, payload_len + FRAME_OVERHEAD);
}

#[inline]
pub(super) fn write_head(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload_len: usize) {
    let mut head = [kind as u8; HEAD_LEN];
    head[1..3].copy_from_slice(&channel.to_be_bytes());
    head[3..].copy_from_slice(&(payload_len as u32).to_be_bytes());
    out.extend_from_slice(&head);
}
