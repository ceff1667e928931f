//! CONNECT: the packet that says which version the rest are in.

use super::frame::{expect_end, kind};
use super::property::Place;
use super::text::{check_topic_name, read_text};
use super::{Error, Properties, Property, QoS, ReasonCode, Version};
use crate::reader::Reader;

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
pub(super) const PASSWORD: u8 = 0x40;
pub(super) const USERNAME: u8 = 0x80;

/// A CONNECT. A property that is absent, as all are before MQTT 5, has the default that the standard gives it.
#[derive(Clone, PartialEq, Eq)]
pub struct Connect<'a> {
    pub version: Version,
    /// "Clean session" before MQTT 5.
    pub clean_start: bool,
    /// In seconds.
    pub keep_alive: u16,
    /// Empty only where the server is to assign one.
    pub client_id: &'a str,
    pub will: Option<Will<'a>>,
    pub username: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    /// In seconds.
    pub session_expiry: u32,
    pub receive_maximum: u16,
    pub maximum_packet_size: Option<u32>,
    pub topic_alias_maximum: u16,
    pub request_response_information: bool,
    pub request_problem_information: bool,
    pub authentication_method: Option<&'a [u8]>,
    pub authentication_data: Option<&'a [u8]>,
    /// The whole block, for its user properties.
    pub properties: Properties<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Will<'a> {
    pub topic: &'a [u8],
    pub payload: &'a [u8],
    pub qos: QoS,
    pub retain: bool,
    /// In seconds.
    pub delay: u32,
    /// In seconds.
    pub message_expiry: Option<u32>,
    /// The whole block, with the delay and the expiry still in it. See [`Properties::write_forwarded`].
    pub properties: Properties<'a>,
}

/// Why a CONNECT is refused, and in which version, if it got as far as naming one that is supported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct ConnectError {
    pub version: Option<Version>,
    pub error: Error,
}

impl ConnectError {
    /// The CONNACK to send before closing, or `None` to close in silence.
    pub fn connack(&self) -> Option<(Version, ReasonCode)> {
        let version = match (self.version, self.error) {
            // The oldest form is the one that a client of any version can read [MQTT-3.1.2-2].
            (_, Error::UnsupportedVersion(_)) => Version::V311,
            (Some(version @ Version::V5), _) | (Some(version), Error::EmptyClientId) => version,
            _ => return None,
        };
        Some((version, self.error.reason_code()))
    }
}

impl<'a> Connect<'a> {
    /// Parses the first packet of a connection, whatever its type.
    pub fn parse(first_byte: u8, body: &'a [u8]) -> Result<Self, ConnectError> {
        let mut reader = Reader::new(body);
        let version = read_version(first_byte, &mut reader).map_err(|error| ConnectError { version: None, error })?;
        Self::read(version, first_byte, reader).map_err(|error| ConnectError { version: Some(version), error })
    }

    fn read(version: Version, first_byte: u8, mut reader: Reader<'a>) -> Result<Self, Error> {
        let flags = reader.u8()?;
        check_flags(version, first_byte, flags)?;
        let mut connect = Self {
            version,
            clean_start: flags & CLEAN_START != 0,
            keep_alive: reader.u16()?,
            client_id: "",
            will: None,
            username: None,
            password: None,
            session_expiry: 0,
            receive_maximum: u16::MAX,
            maximum_packet_size: None,
            topic_alias_maximum: 0,
            request_response_information: false,
            request_problem_information: true,
            authentication_method: None,
            authentication_data: None,
            properties: Properties::default(),
        };
        connect.properties = Properties::read(&mut reader, version, Place::Connect, |property| connect.set(property))?;
        if connect.authentication_data.is_some() && connect.authentication_method.is_none() {
            return Err(Error::MissingAuthenticationMethod);
        }

        connect.client_id = read_text(&mut reader)?;
        if flags & WILL != 0 {
            connect.will = Some(Will::read(&mut reader, version, flags)?);
        }
        // In MQTT 3.1 the packet's length overrules these two flags.
        let follows = |flag, reader: &Reader| flags & flag != 0 && !(version == Version::V31 && reader.is_empty());
        if follows(USERNAME, &reader) {
            connect.username = Some(read_text(&mut reader)?);
        }
        if follows(PASSWORD, &reader) {
            connect.password = Some(reader.bytes16()?);
        }
        expect_end(&reader)?;

        let id_can_be_assigned = version == Version::V5 || (version == Version::V311 && connect.clean_start);
        if connect.client_id.is_empty() && !id_can_be_assigned {
            return Err(Error::EmptyClientId);
        }
        Ok(connect)
    }

    fn set(&mut self, property: Property<'a>) {
        match property {
            Property::SessionExpiryInterval(seconds) => self.session_expiry = seconds,
            Property::ReceiveMaximum(count) => self.receive_maximum = count,
            Property::MaximumPacketSize(bytes) => self.maximum_packet_size = Some(bytes),
            Property::TopicAliasMaximum(count) => self.topic_alias_maximum = count,
            Property::RequestResponseInformation(flag) => self.request_response_information = flag == 1,
            Property::RequestProblemInformation(flag) => self.request_problem_information = flag == 1,
            Property::AuthenticationMethod(method) => self.authentication_method = Some(method),
            Property::AuthenticationData(data) => self.authentication_data = Some(data),
            _ => {}
        }
    }
}

/// Leaves out the credentials, so that they cannot reach a log.
impl std::fmt::Debug for Connect<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connect")
            .field("version", &self.version)
            .field("clean_start", &self.clean_start)
            .field("keep_alive", &self.keep_alive)
            .field("client_id", &self.client_id)
            .field("will", &self.will)
            .field("username", &self.username)
            .finish_non_exhaustive()
    }
}

impl<'a> Will<'a> {
    fn read(reader: &mut Reader<'a>, version: Version, flags: u8) -> Result<Self, Error> {
        let qos = QoS::try_from((flags & WILL_QOS) >> WILL_QOS.trailing_zeros())?;
        let (mut delay, mut message_expiry) = (0, None);
        let properties = Properties::read(reader, version, Place::Will, |property| match property {
            Property::WillDelayInterval(seconds) => delay = seconds,
            Property::MessageExpiryInterval(seconds) => message_expiry = Some(seconds),
            _ => {}
        })?;
        let topic = reader.bytes16()?;
        check_topic_name(topic)?;
        let payload = reader.bytes16()?;
        Ok(Self { topic, payload, qos, retain: flags & WILL_RETAIN != 0, delay, message_expiry, properties })
    }
}

fn read_version(first_byte: u8, reader: &mut Reader) -> Result<Version, Error> {
    if first_byte >> 4 != kind::CONNECT {
        return Err(Error::ExpectedConnect);
    }
    match (reader.bytes16()?, reader.u8()?) {
        (b"MQIsdp", 3) => Ok(Version::V31),
        (b"MQTT", 4) => Ok(Version::V311),
        (b"MQTT", 5) => Ok(Version::V5),
        (b"MQIsdp" | b"MQTT", level) => Err(Error::UnsupportedVersion(level)),
        _ => Err(Error::UnknownProtocolName),
    }
}

fn check_flags(version: Version, first_byte: u8, flags: u8) -> Result<(), Error> {
    // MQTT 3.1 calls these bits unused, not reserved, and old clients do set them.
    if version != Version::V31 {
        if first_byte & 0x0F != 0 {
            return Err(Error::ReservedFlags);
        }
        if flags & RESERVED != 0 {
            return Err(Error::ReservedConnectFlag);
        }
        if flags & WILL == 0 && flags & (WILL_QOS | WILL_RETAIN) != 0 {
            return Err(Error::WillFlagsWithoutWill);
        }
    }
    if version != Version::V5 && flags & (USERNAME | PASSWORD) == PASSWORD {
        return Err(Error::PasswordWithoutUsername);
    }
    Ok(())
}
