//! The client's side: encodes what only clients send, and parses what servers send.

use super::connect::{PASSWORD, USERNAME};
use super::frame::{kind, read_packet_id, write_fixed_header};
use super::property::Place;
use super::text::MAX_STRING_BYTES;
use super::{Ack, Error, Properties, Property, Publish, QoS, ReasonCode, SubscribeOptions, Version, varint};
use crate::reader::Reader;

/// A CONNECT that asks for its session to be kept, and has no will.
pub struct Login<'a> {
    pub version: Version,
    /// In seconds.
    pub keep_alive: u16,
    pub client_id: &'a str,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
    /// Ignored before MQTT 5.
    pub properties: &'a [Property<'a>],
}

impl Login<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        // Only MQTT 5 allows a password alone.
        let username = self.username.or(self.password.filter(|_| self.version != Version::V5).map(|_| ""));
        let flags = username.map_or(0, |_| USERNAME) | self.password.map_or(0, |_| PASSWORD);
        let mut body = Vec::new();
        write_string(&mut body, if self.version == Version::V31 { "MQIsdp" } else { "MQTT" });
        body.extend_from_slice(&[self.version as u8, flags]);
        body.extend_from_slice(&self.keep_alive.to_be_bytes());
        if self.version == Version::V5 {
            varint::write(&mut body, self.properties.iter().map(Property::encoded_len).sum());
            self.properties.iter().for_each(|property| property.write(&mut body));
        }
        for text in [Some(self.client_id), username, self.password].into_iter().flatten() {
            write_string(&mut body, text);
        }
        write_fixed_header(out, kind::CONNECT << 4, body.len());
        out.extend_from_slice(&body);
    }
}

/// Before MQTT 5 only the QoS of the options is sent.
pub fn write_subscribe(out: &mut Vec<u8>, version: Version, packet_id: u16, filter: &str, options: SubscribeOptions) {
    let SubscribeOptions { qos, no_local, retain_as_published, retain_handling } = options;
    let newer = u8::from(no_local) << 2 | u8::from(retain_as_published) << 3 | (retain_handling as u8) << 4;
    let bits = qos as u8 | if version == Version::V5 { newer } else { 0 };
    write_filter_packet(out, kind::SUBSCRIBE, version, packet_id, filter, &[bits]);
}

pub fn write_unsubscribe(out: &mut Vec<u8>, version: Version, packet_id: u16, filter: &str) {
    write_filter_packet(out, kind::UNSUBSCRIBE, version, packet_id, filter, &[]);
}

pub fn write_pingreq(out: &mut Vec<u8>) {
    out.extend_from_slice(&[kind::PINGREQ << 4, 0]);
}

fn write_filter_packet(out: &mut Vec<u8>, kind: u8, version: Version, packet_id: u16, filter: &str, options: &[u8]) {
    let mut body = packet_id.to_be_bytes().to_vec();
    body.extend((version == Version::V5).then_some(0));
    write_string(&mut body, filter);
    body.extend_from_slice(options);
    write_fixed_header(out, kind << 4 | 0b0010, body.len());
    out.extend_from_slice(&body);
}

/// Cuts what is too long, since a wrapped length would turn the excess into other fields.
fn write_string(out: &mut Vec<u8>, text: &str) {
    let text = &text[..text.floor_char_boundary(MAX_STRING_BYTES)];
    out.extend_from_slice(&(text.len() as u16).to_be_bytes());
    out.extend_from_slice(text.as_bytes());
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServerPacket<'a> {
    ConnAck {
        session_present: bool,
        reason: ReasonCode,
        properties: Properties<'a>,
    },
    Publish(Publish<'a>),
    /// A PUBLISH with an illegal topic or property. It can still be acknowledged, so that it does not come for ever.
    IllegalPublish {
        qos: QoS,
        packet_id: u16,
        error: Error,
    },
    PubAck(Ack),
    PubRec(Ack),
    PubRel(Ack),
    PubComp(Ack),
    /// With the code of the first filter.
    SubAck(Ack),
    UnsubAck(u16),
    PingResp,
    Disconnect(ReasonCode),
}

impl<'a> ServerPacket<'a> {
    /// Servers stray from the standard's lists of reason codes, so any code is taken in any packet.
    #[inline]
    pub fn parse(version: Version, first_byte: u8, body: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(body);
        Ok(match first_byte >> 4 {
            kind::PUBLISH => match Publish::parse_in(Place::Server, version, first_byte, body) {
                Ok(publish) => Self::Publish(publish),
                Err(error) => {
                    let qos = QoS::try_from(first_byte >> 1 & 0b11)?;
                    reader.bytes16()?;
                    let packet_id = if qos == QoS::AtMostOnce { 0 } else { read_packet_id(&mut reader)? };
                    Self::IllegalPublish { qos, packet_id, error }
                }
            },
            kind::PUBACK => Self::PubAck(read_ack(reader)?),
            kind::PUBREC => Self::PubRec(read_ack(reader)?),
            kind::PUBREL => Self::PubRel(read_ack(reader)?),
            kind::PUBCOMP => Self::PubComp(read_ack(reader)?),
            kind::CONNACK => {
                let (session_present, reason) = (reader.u8()? & 1 == 1, connack_reason(reader.u8()?));
                // A server that does not know MQTT 5 refuses it in the older form.
                let properties = match reader.is_empty() {
                    true => Properties::default(),
                    false => Properties::read(&mut reader, version, Place::Server, |_| {})?,
                };
                Self::ConnAck { session_present, reason, properties }
            }
            kind::SUBACK => {
                let packet_id = read_packet_id(&mut reader)?;
                Properties::read(&mut reader, version, Place::Server, |_| {})?;
                Self::SubAck(Ack { packet_id, reason: reason_of(reader.u8()?) })
            }
            kind::UNSUBACK => Self::UnsubAck(read_packet_id(&mut reader)?),
            kind::PINGRESP => Self::PingResp,
            kind::DISCONNECT => Self::Disconnect(reader.u8().map_or(ReasonCode::Success, reason_of)),
            kind => return Err(Error::NotFromServer(kind)),
        })
    }
}

#[inline]
fn read_ack(mut reader: Reader<'_>) -> Result<Ack, Error> {
    Ok(Ack { packet_id: read_packet_id(&mut reader)?, reason: reader.u8().map_or(ReasonCode::Success, reason_of) })
}

fn reason_of(code: u8) -> ReasonCode {
    ReasonCode::from_code(code).unwrap_or(ReasonCode::UnspecifiedError)
}

/// The codes of MQTT 3 and those of MQTT 5 do not overlap.
fn connack_reason(code: u8) -> ReasonCode {
    match code {
        1 => ReasonCode::UnsupportedProtocolVersion,
        2 => ReasonCode::ClientIdentifierNotValid,
        3 => ReasonCode::ServerUnavailable,
        4 => ReasonCode::BadUserNameOrPassword,
        5 => ReasonCode::NotAuthorized,
        6..0x80 => ReasonCode::UnspecifiedError,
        _ => reason_of(code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mqtt::Connect;

    #[test]
    fn a_login_with_only_a_password_is_legal_in_every_version() {
        for version in [Version::V31, Version::V311, Version::V5] {
            let (mut out, password) = (Vec::new(), Some("secret"));
            Login { version, keep_alive: 9, client_id: "a", username: None, password, properties: &[] }.write(&mut out);
            let connect = Connect::parse(out[0], &out[2..]).unwrap();
            assert_eq!((connect.version, connect.clean_start, connect.keep_alive), (version, false, 9));
            assert_eq!((connect.client_id, connect.password), ("a", Some(&b"secret"[..])));
        }
    }

    #[test]
    fn a_publish_with_an_illegal_topic_can_be_acknowledged() {
        let packet = ServerPacket::parse(Version::V311, 0x32, b"\x00\x01\x07\x00\x09hi");
        let error = Error::InvalidText;
        assert_eq!(packet, Ok(ServerPacket::IllegalPublish { qos: QoS::AtLeastOnce, packet_id: 9, error }));
    }

    #[test]
    fn a_delivery_may_name_several_subscriptions() {
        let packet = ServerPacket::parse(Version::V5, 0x30, b"\x00\x01a\x04\x0b\x01\x0b\x02hi");
        assert!(matches!(packet, Ok(ServerPacket::Publish(Publish { payload: b"hi", .. }))));
    }

    #[test]
    fn an_older_server_can_refuse_mqtt_5() {
        let packet = ServerPacket::parse(Version::V5, 0x20, b"\x00\x01");
        assert!(matches!(packet, Ok(ServerPacket::ConnAck { reason: ReasonCode::UnsupportedProtocolVersion, .. })));
    }
}
