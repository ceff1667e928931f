//! Packet boundaries, and the few packets that are a handful of bytes.

use crate::error::Fault;

pub const CONNACK: u8 = 0x20;
pub const PUBLISH: u8 = 0x30;
pub const RETAIN: u8 = 0x01;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBACK: u8 = 0x90;
pub const UNSUBACK: u8 = 0xb0;
pub const PINGRESP: u8 = 0xd0;
const DISCONNECT: u8 = 0xe0;

pub const PING_REQUEST: &[u8] = &[0xc0, 0];
pub const NORMAL_DISCONNECT: &[u8] = &[DISCONNECT, 0];
/// Reason codes from this one up are failures.
pub const FIRST_FAILURE: u8 = 0x80;
pub const MALFORMED: Fault = Fault::Unexpected("a malformed MQTT packet");

/// With their length: a content type, correlation data and three user properties.
pub const SAMPLE_PROPERTIES: &[u8] = b"\x57\
    \x03\0\x10application/json\
    \x09\0\x100123456789abcdef\
    \x26\0\x04site\0\x06berlin\
    \x26\0\x04unit\0\x07celsius\
    \x26\0\x08firmware\0\x057.1.0";

pub struct Packet<'a> {
    pub first_byte: u8,
    pub body: &'a [u8],
    pub total_bytes: usize,
}

impl<'a> Packet<'a> {
    /// The packet at the front of `input`, once all of it is there.
    #[inline]
    pub fn first_of(input: &'a [u8]) -> Result<Option<Self>, Fault> {
        let Some((&first_byte, rest)) = input.split_first() else { return Ok(None) };
        let Some((body_bytes, rest)) = read_length(rest)? else { return Ok(None) };
        let total_bytes = input.len() - rest.len() + body_bytes;
        Ok(rest.get(..body_bytes).map(|body| Self { first_byte, body, total_bytes }))
    }

    /// The packet id of an acknowledgement, unless its reason code is a failure.
    #[inline]
    pub fn accepted_id(&self) -> Result<[u8; 2], Fault> {
        match *self.body {
            [_, _, code, ..] if code >= FIRST_FAILURE => {
                Err(Fault::Refused { what: "a message", reason: reason(code) })
            }
            [high, low, ..] => Ok([high, low]),
            _ => Err(MALFORMED),
        }
    }

    /// For a packet that the caller has no use for.
    pub fn ignore_if_harmless(&self) -> Result<(), Fault> {
        if self.first_byte == PINGRESP { Ok(()) } else { Err(self.as_surprise()) }
    }

    pub fn as_surprise(&self) -> Fault {
        match self.first_byte {
            DISCONNECT => Fault::Dismissed(reason(self.body.first().copied().unwrap_or(0))),
            _ => Fault::Unexpected("an MQTT packet that does not belong here"),
        }
    }
}

/// A variable byte integer, and what follows it.
#[inline]
fn read_length(input: &[u8]) -> Result<Option<(usize, &[u8])>, Fault> {
    let mut length = 0;
    for place in 0..4 {
        let Some(&byte) = input.get(place) else { return Ok(None) };
        length |= usize::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            return Ok(Some((length, &input[place + 1..])));
        }
    }
    Err(MALFORMED)
}

fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

/// A PUBLISH up to the end of its topic.
pub fn publish_head(flags: u8, topic: &str, bytes_after_topic: usize) -> Vec<u8> {
    let mut head = vec![PUBLISH | flags];
    write_length(2 + topic.len() + bytes_after_topic, &mut head);
    head.extend_from_slice(&(topic.len() as u16).to_be_bytes());
    head.extend_from_slice(topic.as_bytes());
    head
}

#[inline]
pub fn skip_properties(input: &[u8]) -> Result<&[u8], Fault> {
    let Some(rest) = read_length(input)?.and_then(|(length, rest)| rest.get(length..)) else { return Err(MALFORMED) };
    Ok(rest)
}

#[inline]
pub fn write_acknowledgement(first_byte: u8, id: [u8; 2], out: &mut Vec<u8>) {
    out.extend_from_slice(&[first_byte, 2, id[0], id[1]]);
}

/// CONNACK codes of 3.1.1 and reason codes of 5, which do not overlap.
pub fn reason(code: u8) -> String {
    let meaning = match code {
        0x01 | 0x84 => "unsupported protocol version; see --mqtt-version",
        0x03 | 0x88 => "server unavailable",
        0x04 | 0x86 => "bad user name or password; see --username and --password",
        0x05 | 0x87 => "not authorized; see --username and --password",
        0x8b => "server shutting down",
        0x93 => "receive maximum exceeded; see --window",
        0x95 => "packet too large; see --size",
        0x97 => "quota exceeded",
        0x9a => "retain not supported; see --retain",
        0x9e => "shared subscriptions not supported; see --shared",
        0x9b => "QoS not supported; see --qos",
        _ => return format!("reason code {code:#04x}"),
    };
    format!("reason code {code:#04x} ({meaning})")
}
