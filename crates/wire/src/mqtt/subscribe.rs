//! SUBSCRIBE and UNSUBSCRIBE. Filters are checked as strings here; their wildcard syntax is the matcher's to judge.

use super::frame::read_packet_id;
use super::property::Place;
use super::text::read_text;
use super::{Error, Properties, Property, QoS, Version};
use crate::reader::Reader;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub packet_id: u16,
    /// Never 0.
    pub subscription_id: Option<u32>,
    pub properties: Properties<'a>,
    filters: &'a [u8],
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SubscribeOptions {
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
}

/// When a subscription is sent the retained messages that it matches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RetainHandling {
    #[default]
    Always,
    IfNew,
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    pub packet_id: u16,
    pub properties: Properties<'a>,
    filters: &'a [u8],
}

impl<'a> Subscribe<'a> {
    /// At least one filter, and none is empty.
    pub fn filters(&self) -> impl Iterator<Item = (&'a str, SubscribeOptions)> + Clone + use<'a> {
        let mut reader = Reader::new(self.filters);
        std::iter::from_fn(move || read_subscription(&mut reader, Version::V5).ok())
    }

    pub(super) fn parse(version: Version, body: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(body);
        let packet_id = read_packet_id(&mut reader)?;
        let mut subscription_id = None;
        let properties = Properties::read(&mut reader, version, Place::Subscribe, |property| {
            if let Property::SubscriptionIdentifier(id) = property {
                subscription_id = Some(id);
            }
        })?;
        let filters = check_list(reader, |reader| read_subscription(reader, version))?;
        Ok(Self { packet_id, subscription_id, properties, filters })
    }
}

impl<'a> Unsubscribe<'a> {
    /// At least one filter, and none is empty.
    pub fn filters(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let mut reader = Reader::new(self.filters);
        std::iter::from_fn(move || read_filter(&mut reader).ok())
    }

    pub(super) fn parse(version: Version, body: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(body);
        let packet_id = read_packet_id(&mut reader)?;
        let properties = Properties::read(&mut reader, version, Place::Unsubscribe, |_| {})?;
        Ok(Self { packet_id, properties, filters: check_list(reader, read_filter)? })
    }
}

/// Checks every entry before any is handed out, so that a bad packet has no effect at all.
fn check_list<'a, T>(
    mut reader: Reader<'a>,
    read_entry: impl Fn(&mut Reader<'a>) -> Result<T, Error>,
) -> Result<&'a [u8], Error> {
    let list = reader.rest();
    while !reader.is_empty() {
        read_entry(&mut reader)?;
    }
    if list.is_empty() { Err(Error::NoFilters) } else { Ok(list) }
}

fn read_filter<'a>(reader: &mut Reader<'a>) -> Result<&'a str, Error> {
    match read_text(reader)? {
        "" => Err(Error::EmptyFilter),
        filter => Ok(filter),
    }
}

fn read_subscription<'a>(reader: &mut Reader<'a>, version: Version) -> Result<(&'a str, SubscribeOptions), Error> {
    let filter = read_filter(reader)?;
    let bits = reader.u8()?;
    let reserved = if version == Version::V5 { 0b1100_0000 } else { 0b1111_1100 };
    if bits & reserved != 0 {
        return Err(Error::ReservedSubscribeOptions);
    }
    let options = SubscribeOptions {
        qos: QoS::try_from(bits & 0b11)?,
        no_local: bits & 0b0100 != 0,
        retain_as_published: bits & 0b1000 != 0,
        retain_handling: match bits >> 4 {
            0 => RetainHandling::Always,
            1 => RetainHandling::IfNew,
            2 => RetainHandling::Never,
            _ => return Err(Error::InvalidRetainHandling),
        },
    };
    Ok((filter, options))
}
