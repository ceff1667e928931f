//! PUBLISH, in and out: the one packet whose speed matters.

use super::frame::{kind, read_packet_id, write_fixed_header};
use super::property::Place;
use super::text::{MAX_STRING_BYTES, check_topic_name};
use super::{Error, Properties, Property, QoS, Version, varint};
use crate::reader::Reader;

const RETAIN: u8 = 0b0001;
const DUP: u8 = 0b1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub dup: bool,
    /// 0 at QoS 0, and never otherwise.
    pub packet_id: u16,
    /// A legal topic name, or empty if `topic_alias` stands for it.
    pub topic: &'a [u8],
    /// The whole block, with the alias and the expiry still in it. See [`Properties::write_forwarded`].
    pub properties: Properties<'a>,
    pub topic_alias: Option<u16>,
    /// In seconds.
    pub message_expiry: Option<u32>,
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// Parses the body of a packet that is known to be a PUBLISH.
    #[inline]
    pub fn parse(version: Version, first_byte: u8, body: &'a [u8]) -> Result<Self, Error> {
        Self::parse_in(Place::Publish, version, first_byte, body)
    }

    #[inline(always)]
    pub(super) fn parse_in(place: Place, version: Version, first_byte: u8, body: &'a [u8]) -> Result<Self, Error> {
        let qos = QoS::try_from(first_byte >> 1 & 0b11)?;
        let dup = first_byte & DUP != 0;
        let mut reader = Reader::new(body);
        let topic = reader.bytes16()?;
        let packet_id = match qos {
            QoS::AtMostOnce if dup => return Err(Error::DupAtQoS0),
            QoS::AtMostOnce => 0,
            _ => read_packet_id(&mut reader)?,
        };
        let (mut topic_alias, mut message_expiry) = (None, None);
        let properties = Properties::read(&mut reader, version, place, |property| match property {
            Property::TopicAlias(alias) => topic_alias = Some(alias),
            Property::MessageExpiryInterval(seconds) => message_expiry = Some(seconds),
            _ => {}
        })?;
        if !(topic.is_empty() && topic_alias.is_some()) {
            check_topic_name(topic)?;
        }
        let retain = first_byte & RETAIN != 0;
        Ok(Self { qos, retain, dup, packet_id, topic, properties, topic_alias, message_expiry, payload: reader.rest() })
    }
}

/// All of an outgoing PUBLISH but its payload, which the caller copies or shares after it.
#[derive(Debug, Clone, Copy)]
pub struct PublishHead<'a> {
    pub version: Version,
    pub qos: QoS,
    pub retain: bool,
    pub dup: bool,
    /// Ignored at QoS 0.
    pub packet_id: u16,
    pub topic: &'a [u8],
    /// Raw blocks, written one after the other: the message's own, and this receiver's. Ignored before MQTT 5.
    pub properties: [&'a [u8]; 2],
    pub payload_len: usize,
}

impl PublishHead<'_> {
    /// The size of the whole packet, payload included, as Maximum Packet Size counts it.
    #[inline]
    pub fn packet_len(&self) -> usize {
        let body_len = self.body_len();
        1 + varint::len(body_len) + body_len
    }

    /// Appends the head. The packet must be within [`MAX_PACKET_BYTES`](super::MAX_PACKET_BYTES).
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        debug_assert!(self.topic.len() <= MAX_STRING_BYTES);
        let body_len = self.body_len();
        out.reserve(5 + body_len - self.payload_len);
        let flags = (u8::from(self.dup) * DUP) | (self.qos as u8) << 1 | (u8::from(self.retain) * RETAIN);
        write_fixed_header(out, kind::PUBLISH << 4 | flags, body_len);
        out.extend_from_slice(&(self.topic.len() as u16).to_be_bytes());
        out.extend_from_slice(self.topic);
        if self.qos != QoS::AtMostOnce {
            out.extend_from_slice(&self.packet_id.to_be_bytes());
        }
        if self.version == Version::V5 {
            varint::write(out, self.properties_len());
            for block in self.properties {
                // Even an empty copy is a call.
                if !block.is_empty() {
                    out.extend_from_slice(block);
                }
            }
        }
    }

    #[inline]
    fn body_len(&self) -> usize {
        let packet_id_len = if self.qos == QoS::AtMostOnce { 0 } else { 2 };
        let block_len = match self.version {
            Version::V5 => varint::len(self.properties_len()) + self.properties_len(),
            _ => 0,
        };
        2 + self.topic.len() + packet_id_len + block_len + self.payload_len
    }

    #[inline]
    fn properties_len(&self) -> usize {
        self.properties[0].len() + self.properties[1].len()
    }
}
