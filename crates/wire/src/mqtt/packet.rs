//! Every packet that a client may send after CONNECT.

use super::frame::{expect_end, kind, read_packet_id};
use super::property::Place;
use super::{Error, Properties, Property, Publish, ReasonCode, Subscribe, Unsubscribe, Version};
use crate::reader::Reader;

// The reason codes that a client may put in each packet: MQTT 5 sections 3.4.2.1, 3.6.2.1, 3.14.2.1 and 3.15.2.1.
const RECEIPT_REASONS: &[u8] = &[0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99];
const RELEASE_REASONS: &[u8] = &[0x00, 0x92];
const DISCONNECT_REASONS: &[u8] = &[0x00, 0x04, 0x80, 0x81, 0x82, 0x83, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99];
const AUTH_REASONS: &[u8] = &[0x18, 0x19];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    PubAck(Ack),
    PubRec(Ack),
    PubRel(Ack),
    PubComp(Ack),
    Subscribe(Subscribe<'a>),
    Unsubscribe(Unsubscribe<'a>),
    PingReq,
    Disconnect(Disconnect<'a>),
    Auth(Auth<'a>),
}

/// A PUBACK, PUBREC, PUBREL or PUBCOMP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ack {
    pub packet_id: u16,
    pub reason: ReasonCode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Disconnect<'a> {
    pub reason: ReasonCode,
    /// In seconds. `None` keeps the interval that CONNECT set.
    pub session_expiry: Option<u32>,
    pub properties: Properties<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Auth<'a> {
    pub reason: ReasonCode,
    pub properties: Properties<'a>,
}

impl<'a> Packet<'a> {
    #[inline]
    pub fn parse(version: Version, first_byte: u8, body: &'a [u8]) -> Result<Self, Error> {
        // MQTT 3.1 sends some control packets at QoS 1, with DUP on a retry, and ignores the flags on the others.
        let flags = |expected| match version == Version::V31 || first_byte & 0x0F == expected {
            true => Ok(()),
            false => Err(Error::ReservedFlags),
        };
        let ack = |reasons| Ack::parse(version, body, reasons);
        match first_byte >> 4 {
            kind::PUBLISH => Publish::parse(version, first_byte, body).map(Self::Publish),
            kind::PUBACK => flags(0).and_then(|()| ack(RECEIPT_REASONS)).map(Self::PubAck),
            kind::PUBREC => flags(0).and_then(|()| ack(RECEIPT_REASONS)).map(Self::PubRec),
            kind::PUBREL => flags(2).and_then(|()| ack(RELEASE_REASONS)).map(Self::PubRel),
            kind::PUBCOMP => flags(0).and_then(|()| ack(RELEASE_REASONS)).map(Self::PubComp),
            kind::SUBSCRIBE => flags(2).and_then(|()| Subscribe::parse(version, body)).map(Self::Subscribe),
            kind::UNSUBSCRIBE => flags(2).and_then(|()| Unsubscribe::parse(version, body)).map(Self::Unsubscribe),
            kind::PINGREQ => flags(0).and_then(|()| expect_end(&Reader::new(body))).map(|()| Self::PingReq),
            kind::DISCONNECT => flags(0).and_then(|()| Disconnect::parse(version, body)).map(Self::Disconnect),
            kind::AUTH if version == Version::V5 => flags(0).and_then(|()| Auth::parse(body)).map(Self::Auth),
            kind::CONNECT => Err(Error::SecondConnect),
            kind::PINGRESP if !body.is_empty() => Err(Error::PingResponseWithBody),
            kind @ (kind::CONNACK | kind::SUBACK | kind::UNSUBACK | kind::PINGRESP) => {
                Err(Error::ServerOnlyPacket(kind))
            }
            kind => Err(Error::ReservedPacketType(kind)),
        }
    }
}

impl Ack {
    #[inline]
    fn parse(version: Version, body: &[u8], reasons: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(body);
        let packet_id = read_packet_id(&mut reader)?;
        let reason = match reader.is_empty() {
            true => ReasonCode::Success,
            false => read_outcome(reader, version, Place::Ack, reasons)?.0,
        };
        Ok(Self { packet_id, reason })
    }
}

impl<'a> Disconnect<'a> {
    fn parse(version: Version, body: &'a [u8]) -> Result<Self, Error> {
        let (reason, properties) = read_outcome(Reader::new(body), version, Place::Disconnect, DISCONNECT_REASONS)?;
        let session_expiry = properties.iter().find_map(|property| match property {
            Property::SessionExpiryInterval(seconds) => Some(seconds),
            _ => None,
        });
        Ok(Self { reason, session_expiry, properties })
    }
}

impl<'a> Auth<'a> {
    fn parse(body: &'a [u8]) -> Result<Self, Error> {
        let (reason, properties) = read_outcome(Reader::new(body), Version::V5, Place::Auth, AUTH_REASONS)?;
        if !properties.iter().any(|property| matches!(property, Property::AuthenticationMethod(_))) {
            return Err(Error::MissingAuthenticationMethod);
        }
        Ok(Self { reason, properties })
    }
}

/// Reads the reason code and properties that end a packet in MQTT 5. The properties, or both, may be left out.
fn read_outcome<'a>(
    mut reader: Reader<'a>,
    version: Version,
    place: Place,
    reasons: &[u8],
) -> Result<(ReasonCode, Properties<'a>), Error> {
    let (mut reason, mut properties) = (ReasonCode::Success, Properties::default());
    if version == Version::V5 && !reader.is_empty() {
        let code = reader.u8()?;
        reason =
            ReasonCode::from_code(code).filter(|_| reasons.contains(&code)).ok_or(Error::InvalidReasonCode(code))?;
        if !reader.is_empty() {
            properties = Properties::read(&mut reader, version, place, |_| {})?;
        }
    }
    expect_end(&reader)?;
    Ok((reason, properties))
}
