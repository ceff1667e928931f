//! The client's side of MQTT 3.1, 3.1.1 and 5. No crate speaks all three, so only properties are borrowed.

use corelane_wire::mqtt::{Properties, Property, Version};

#[derive(Clone, Debug, PartialEq)]
pub enum Packet {
    ConnAck {
        session_present: bool,
        reason: u8,
        properties: Vec<u8>,
    },
    Publish(Publish),
    /// These four have a packet id and a reason code.
    PubAck(u16, u8),
    PubRec(u16, u8),
    PubRel(u16, u8),
    PubComp(u16, u8),
    /// Filters with their option bytes, and properties.
    Subscribe(u16, Vec<(String, u8)>, Vec<u8>),
    SubAck(u16, Vec<u8>),
    Unsubscribe(u16, String),
    UnsubAck(u16, Vec<u8>),
    PingReq,
    PingResp,
    /// A reason code, and properties.
    Disconnect(u8, Vec<u8>),
}

pub fn puback(id: u16) -> Packet {
    Packet::PubAck(id, 0)
}

pub fn pubrec(id: u16) -> Packet {
    Packet::PubRec(id, 0)
}

pub fn pubrel(id: u16) -> Packet {
    Packet::PubRel(id, 0)
}

pub fn pubcomp(id: u16) -> Packet {
    Packet::PubComp(id, 0)
}

pub fn disconnect(reason: u8) -> Packet {
    Packet::Disconnect(reason, Vec::new())
}

pub fn block(properties: &[Property<'_>]) -> Vec<u8> {
    let mut block = Vec::new();
    properties.iter().for_each(|property| property.write(&mut block));
    block
}

pub fn unblock(block: &[u8]) -> Vec<Property<'_>> {
    Properties::from_validated(block).iter().collect()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Publish {
    pub topic: String,
    pub body: String,
    pub qos: u8,
    pub id: u16,
    pub dup: bool,
    pub retain: bool,
    pub properties: Vec<u8>,
}

pub fn publish(topic: &str, body: impl ToString) -> Publish {
    Publish { topic: topic.into(), body: body.to_string(), ..Publish::default() }
}

impl Publish {
    pub fn qos1(self, id: u16) -> Self {
        Self { qos: 1, id, ..self }
    }

    pub fn qos2(self, id: u16) -> Self {
        Self { qos: 2, id, ..self }
    }

    pub fn dup(self) -> Self {
        Self { dup: true, ..self }
    }

    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub fn with(mut self, property: Property<'_>) -> Self {
        property.write(&mut self.properties);
        self
    }
}

impl From<Publish> for Packet {
    fn from(publish: Publish) -> Self {
        Self::Publish(publish)
    }
}

#[derive(Clone)]
pub struct Connect {
    pub version: Version,
    pub client_id: String,
    pub clean_start: bool,
    pub keep_alive_s: u16,
    pub properties: Vec<u8>,
    pub will: Option<Publish>,
}

/// A clean MQTT 5 session.
pub fn connect(client_id: &str) -> Connect {
    let (version, client_id) = (Version::V5, client_id.into());
    Connect { version, client_id, clean_start: true, keep_alive_s: 0, properties: Vec::new(), will: None }
}

impl Connect {
    pub fn version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    /// Resumes the session, which never expires.
    pub fn kept(self) -> Self {
        self.kept_for(u32::MAX)
    }

    pub fn kept_for(self, expiry_s: u32) -> Self {
        Self { clean_start: false, ..self.with(Property::SessionExpiryInterval(expiry_s)) }
    }

    pub fn clean_start(self) -> Self {
        Self { clean_start: true, ..self }
    }

    pub fn keep_alive(self, keep_alive_s: u16) -> Self {
        Self { keep_alive_s, ..self }
    }

    pub fn will(self, will: Publish) -> Self {
        Self { will: Some(will), ..self }
    }

    pub fn with(mut self, property: Property<'_>) -> Self {
        property.write(&mut self.properties);
        self
    }

    pub fn encode(&self) -> Vec<u8> {
        let (name, level) = match self.version {
            Version::V31 => ("MQIsdp", 3),
            Version::V311 => ("MQTT", 4),
            Version::V5 => ("MQTT", 5),
        };
        let will_flags = self.will.as_ref().map_or(0, |will| 4 | will.qos << 3 | u8::from(will.retain) << 5);
        let mut body = Writer(self.version, Vec::new());
        body.text(name).bytes(&[level, will_flags | u8::from(self.clean_start) << 1]).u16(self.keep_alive_s);
        body.properties(&self.properties).text(&self.client_id);
        if let Some(will) = &self.will {
            body.properties(&will.properties).text(&will.topic).text(&will.body);
        }
        body.framed(0x10)
    }
}

impl Packet {
    pub fn encode(&self, version: Version) -> Vec<u8> {
        let mut body = Writer(version, Vec::new());
        match self {
            Self::Publish(Publish { topic, body: payload, qos, id, dup, retain, properties }) => {
                body.text(topic);
                if *qos > 0 {
                    body.u16(*id);
                }
                let first_byte = 0x30 | u8::from(*dup) << 3 | qos << 1 | u8::from(*retain);
                body.properties(properties).bytes(payload.as_bytes()).framed(first_byte)
            }
            &Self::PubAck(id, reason) => body.u16(id).reason(reason).framed(0x40),
            &Self::PubRec(id, reason) => body.u16(id).reason(reason).framed(0x50),
            &Self::PubRel(id, reason) => body.u16(id).reason(reason).framed(0x62),
            &Self::PubComp(id, reason) => body.u16(id).reason(reason).framed(0x70),
            Self::Subscribe(id, filters, properties) => {
                body.u16(*id).properties(properties);
                filters.iter().for_each(|(filter, options)| _ = body.text(filter).bytes(&[*options]));
                body.framed(0x82)
            }
            Self::Unsubscribe(id, filter) => body.u16(*id).properties(&[]).text(filter).framed(0xA2),
            Self::PingReq => body.framed(0xC0),
            Self::Disconnect(reason, properties) => body.reason(*reason).properties(properties).framed(0xE0),
            _ => panic!("only a server sends {self:?}"),
        }
    }

    /// Takes a packet from the front of `input`, if it is whole.
    pub fn decode(version: Version, input: &mut &[u8]) -> Option<Self> {
        let (&first_byte, mut rest) = input.split_first()?;
        let len = read_varint(&mut rest)?;
        let mut body = Reader(version, rest.split_off(..len)?);
        *input = rest;
        Some(match first_byte {
            0x20 => Self::ConnAck { session_present: body.u8() == 1, reason: body.u8(), properties: body.properties() },
            0x30..=0x3F => {
                let (qos, dup, retain) = (first_byte >> 1 & 3, first_byte & 8 != 0, first_byte & 1 != 0);
                let topic_len = body.u16().into();
                let (topic, id) = (body.text(topic_len), if qos > 0 { body.u16() } else { 0 });
                let properties = body.properties();
                Self::Publish(Publish { topic, body: body.text(body.1.len()), qos, id, dup, retain, properties })
            }
            0x40 => Self::PubAck(body.u16(), body.u8()),
            0x50 => Self::PubRec(body.u16(), body.u8()),
            0x62 => Self::PubRel(body.u16(), body.u8()),
            0x70 => Self::PubComp(body.u16(), body.u8()),
            0x90 => Self::SubAck(body.u16(), body.reasons()),
            0xB0 => Self::UnsubAck(body.u16(), body.reasons()),
            0xD0 => Self::PingResp,
            0xE0 if version == Version::V5 => disconnect(body.u8()),
            _ => panic!("a server must not send a packet that starts with {first_byte:#04x}"),
        })
    }
}

struct Writer(Version, Vec<u8>);

impl Writer {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.1.extend_from_slice(bytes);
        self
    }

    fn u16(&mut self, number: u16) -> &mut Self {
        self.bytes(&number.to_be_bytes())
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.u16(text.len() as u16).bytes(text.as_bytes())
    }

    fn sized(&mut self, bytes: &[u8]) -> &mut Self {
        let mut len = bytes.len();
        while len >= 0x80 {
            self.1.push(len as u8 | 0x80);
            len >>= 7;
        }
        self.bytes(&[len as u8]).bytes(bytes)
    }

    fn reason(&mut self, reason: u8) -> &mut Self {
        if self.0 == Version::V5 { self.bytes(&[reason]) } else { self }
    }

    fn properties(&mut self, block: &[u8]) -> &mut Self {
        if self.0 == Version::V5 { self.sized(block) } else { self }
    }

    fn framed(&self, first_byte: u8) -> Vec<u8> {
        let mut packet = Self(self.0, vec![first_byte]);
        packet.sized(&self.1);
        packet.1
    }
}

struct Reader<'a>(Version, &'a [u8]);

impl Reader<'_> {
    /// A reason code that is left out is 0.
    fn u8(&mut self) -> u8 {
        self.1.split_off_first().copied().unwrap_or(0)
    }

    fn u16(&mut self) -> u16 {
        u16::from_be_bytes([self.u8(), self.u8()])
    }

    fn text(&mut self, len: usize) -> String {
        String::from_utf8(self.1.split_off(..len).unwrap().to_vec()).unwrap()
    }

    fn properties(&mut self) -> Vec<u8> {
        let len = if self.0 == Version::V5 { read_varint(&mut self.1).unwrap() } else { 0 };
        self.1.split_off(..len).unwrap().to_vec()
    }

    fn reasons(&mut self) -> Vec<u8> {
        self.properties();
        self.1.to_vec()
    }
}

fn read_varint(input: &mut &[u8]) -> Option<usize> {
    let last = input.iter().position(|byte| byte & 0x80 == 0)?;
    Some(input.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7F)))
}
