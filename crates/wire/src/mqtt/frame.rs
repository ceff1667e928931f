//! The fixed header: where one packet ends and the next begins.

use super::{Error, varint};
use crate::reader::Reader;

/// The largest packet that MQTT can express, fixed header included.
pub const MAX_PACKET_BYTES: usize = 5 + varint::MAX;

/// Packet types: the high four bits of the first byte.
pub(super) mod kind {
    pub const CONNECT: u8 = 1;
    pub const CONNACK: u8 = 2;
    pub const PUBLISH: u8 = 3;
    pub const PUBACK: u8 = 4;
    pub const PUBREC: u8 = 5;
    pub const PUBREL: u8 = 6;
    pub const PUBCOMP: u8 = 7;
    pub const SUBSCRIBE: u8 = 8;
    pub const SUBACK: u8 = 9;
    pub const UNSUBSCRIBE: u8 = 10;
    pub const UNSUBACK: u8 = 11;
    pub const PINGREQ: u8 = 12;
    pub const PINGRESP: u8 = 13;
    pub const DISCONNECT: u8 = 14;
    pub const AUTH: u8 = 15;
}

/// The extent of a packet, whose body may not have arrived yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    pub first_byte: u8,
    pub header_len: usize,
    pub total_len: usize,
}

impl Frame {
    /// The body within the bytes that were given to [`frame`], once all of it is there.
    #[inline]
    pub fn body<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(self.header_len..self.total_len)
    }

    #[inline]
    pub fn is_publish(&self) -> bool {
        self.first_byte >> 4 == kind::PUBLISH
    }

    #[inline]
    pub fn is_connect(&self) -> bool {
        self.first_byte >> 4 == kind::CONNECT
    }
}

/// Reads only the fixed header, so that an oversize packet can be refused before its body arrives.
/// Gives `None` while the header itself is incomplete.
#[inline]
pub fn frame(bytes: &[u8]) -> Result<Option<Frame>, Error> {
    let Some((&first_byte, rest)) = bytes.split_first() else { return Ok(None) };
    if first_byte >> 4 == 0 {
        return Err(Error::ReservedPacketType(0));
    }
    let mut reader = Reader::new(rest);
    match varint::read(&mut reader) {
        Ok(body_len) => {
            let header_len = bytes.len() - reader.rest().len();
            Ok(Some(Frame { first_byte, header_len, total_len: header_len + body_len as usize }))
        }
        Err(Error::Truncated) => Ok(None),
        Err(error) => Err(error),
    }
}

#[inline]
pub(super) fn write_fixed_header(out: &mut Vec<u8>, first_byte: u8, body_len: usize) {
    if body_len < 0x80 {
        out.extend_from_slice(&[first_byte, body_len as u8]);
    } else {
        out.push(first_byte);
        varint::write(out, body_len);
    }
}

#[inline]
pub(super) fn read_packet_id(reader: &mut Reader) -> Result<u16, Error> {
    match reader.u16()? {
        0 => Err(Error::ZeroPacketId),
        id => Ok(id),
    }
}

#[inline]
pub(super) fn expect_end(reader: &Reader) -> Result<(), Error> {
    if reader.is_empty() { Ok(()) } else { Err(Error::TrailingBytes) }
}
