//! MQTT 5 properties (section 2.2.2): their types, where each may appear, and a view of a block of them.

use super::text::{MAX_STRING_BYTES, is_text, is_topic_name};
use super::{Error, Version, varint};
use crate::reader::Reader;

/// A packet, or part of one, in which a client may send properties.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Connect,
    Will,
    Publish,
    Ack,
    Subscribe,
    Unsubscribe,
    Disconnect,
    Auth,
    /// Any packet of a server. A link gains nothing by being strict about which properties it holds.
    Server,
}

macro_rules! properties {
    ($($id:literal $variant:ident($($field:ident: $type:ty as $codec:ident),+) in [$($place:ident)*];)*) => {
        /// One property. Strings stay bytes, so that reading a checked block does not check them again.
        ///
        /// Whoever makes one keeps each string legal ([`is_text`]) and binary data within 65,535 bytes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Property<'a> {
            $($variant($($type),+),)*
        }

        impl<'a> Property<'a> {
            #[inline]
            pub fn id(&self) -> u8 {
                match self {
                    $(Self::$variant(..) => $id,)*
                }
            }

            /// The number of bytes that [`write`](Self::write) appends.
            #[inline]
            pub fn encoded_len(&self) -> usize {
                match *self {
                    $(Self::$variant($($field),+) => 1 $(+ $codec::len($field))+,)*
                }
            }

            #[inline]
            pub fn write(&self, out: &mut Vec<u8>) {
                out.push(self.id());
                match *self {
                    $(Self::$variant($($field),+) => { $($codec::write(out, $field);)+ })*
                }
            }

            /// An identifier is a variable byte integer, but every known one fits the first byte.
            #[inline]
            fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
                match reader.u8()? {
                    $($id => Ok(Self::$variant($($codec::read(reader)?),+)),)*
                    id => Err(Error::UnknownProperty(id)),
                }
            }

            #[inline]
            fn is_allowed_in(&self, place: Place) -> bool {
                let places: u16 = match self {
                    $(Self::$variant(..) => 0 $(| 1 << Place::$place as u8)*,)*
                };
                places >> place as u8 & 1 == 1
            }
        }
    };
}

// The places are a client's: a property without any is sent only by servers.
properties! {
    0x01 PayloadFormatIndicator(value: u8 as Byte) in [Publish Will];
    0x02 MessageExpiryInterval(value: u32 as FourBytes) in [Publish Will];
    0x03 ContentType(value: &'a [u8] as Binary) in [Publish Will];
    0x08 ResponseTopic(value: &'a [u8] as Binary) in [Publish Will];
    0x09 CorrelationData(value: &'a [u8] as Binary) in [Publish Will];
    0x0B SubscriptionIdentifier(value: u32 as VarInt) in [Subscribe];
    0x11 SessionExpiryInterval(value: u32 as FourBytes) in [Connect Disconnect];
    0x12 AssignedClientIdentifier(value: &'a [u8] as Binary) in [];
    0x13 ServerKeepAlive(value: u16 as TwoBytes) in [];
    0x15 AuthenticationMethod(value: &'a [u8] as Binary) in [Connect Auth];
    0x16 AuthenticationData(value: &'a [u8] as Binary) in [Connect Auth];
    0x17 RequestProblemInformation(value: u8 as Byte) in [Connect];
    0x18 WillDelayInterval(value: u32 as FourBytes) in [Will];
    0x19 RequestResponseInformation(value: u8 as Byte) in [Connect];
    0x1A ResponseInformation(value: &'a [u8] as Binary) in [];
    0x1C ServerReference(value: &'a [u8] as Binary) in [Disconnect];
    0x1F ReasonString(value: &'a [u8] as Binary) in [Ack Disconnect Auth];
    0x21 ReceiveMaximum(value: u16 as TwoBytes) in [Connect];
    0x22 TopicAliasMaximum(value: u16 as TwoBytes) in [Connect];
    0x23 TopicAlias(value: u16 as TwoBytes) in [Publish];
    0x24 MaximumQoS(value: u8 as Byte) in [];
    0x25 RetainAvailable(value: u8 as Byte) in [];
    0x26 User(name: &'a [u8] as Binary, value: &'a [u8] as Binary)
        in [Connect Will Publish Ack Subscribe Unsubscribe Disconnect Auth];
    0x27 MaximumPacketSize(value: u32 as FourBytes) in [Connect];
    0x28 WildcardSubscriptionAvailable(value: u8 as Byte) in [];
    0x29 SubscriptionIdentifierAvailable(value: u8 as Byte) in [];
    0x2A SharedSubscriptionAvailable(value: u8 as Byte) in [];
}

impl Property<'_> {
    #[inline]
    fn check_value(&self) -> Result<(), Error> {
        match *self {
            Self::PayloadFormatIndicator(2..)
            | Self::RequestProblemInformation(2..)
            | Self::RequestResponseInformation(2..)
            | Self::SubscriptionIdentifier(0)
            | Self::ReceiveMaximum(0)
            | Self::MaximumPacketSize(0) => Err(Error::InvalidPropertyValue(self.id())),
            Self::TopicAlias(0) => Err(Error::ZeroTopicAlias),
            Self::ResponseTopic(topic) if !is_topic_name(topic) => Err(Error::InvalidPropertyValue(self.id())),
            Self::ContentType(text)
            | Self::AuthenticationMethod(text)
            | Self::ServerReference(text)
            | Self::ReasonString(text)
                if !is_text(text) =>
            {
                Err(Error::InvalidText)
            }
            Self::User(name, value) if !(is_text(name) && is_text(value)) => Err(Error::InvalidText),
            _ => Ok(()),
        }
    }
}

/// A checked block of properties, without its length prefix. Empty before MQTT 5.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// Views bytes that a parser checked, or that [`Property::write`] wrote. On any others, iteration ends early.
    #[inline]
    pub fn from_validated(raw: &'a [u8]) -> Self {
        Self(raw)
    }

    #[inline]
    pub fn raw(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(&self) -> PropertyIter<'a> {
        PropertyIter(Reader::new(self.0))
    }

    /// Appends, in order, what a PUBLISH or a will passes on to subscribers unaltered:
    /// everything but the topic alias, the message expiry and the will delay.
    pub fn write_forwarded(&self, out: &mut Vec<u8>) {
        use Property::{MessageExpiryInterval, TopicAlias, WillDelayInterval};
        self.iter()
            .filter(|property| !matches!(property, TopicAlias(_) | MessageExpiryInterval(_) | WillDelayInterval(_)))
            .for_each(|property| property.write(out));
    }

    /// Reads and checks a block, if `version` has them, and shows each property to `visit` on the way.
    #[inline]
    pub(super) fn read(
        reader: &mut Reader<'a>,
        version: Version,
        place: Place,
        visit: impl FnMut(Property<'a>),
    ) -> Result<Self, Error> {
        if version != Version::V5 {
            return Ok(Self::default());
        }
        let len = varint::read(reader)?;
        let block = Self(reader.take(len as usize)?);
        if !block.is_empty() {
            block.check(place, visit)?;
        }
        Ok(block)
    }

    fn check(self, place: Place, mut visit: impl FnMut(Property<'a>)) -> Result<(), Error> {
        let mut reader = Reader::new(self.0);
        let mut seen = 0u64;
        while !reader.is_empty() {
            let property = Property::read(&mut reader)?;
            let id = property.id();
            if !property.is_allowed_in(place) && place != Place::Server {
                return Err(Error::MisplacedProperty(id));
            }
            if seen >> id & 1 == 1 && !matches!(property, Property::User(..)) && place != Place::Server {
                return Err(Error::DuplicateProperty(id));
            }
            seen |= 1 << id;
            property.check_value()?;
            visit(property);
        }
        Ok(())
    }
}

impl<'a> IntoIterator for Properties<'a> {
    type Item = Property<'a>;
    type IntoIter = PropertyIter<'a>;

    #[inline]
    fn into_iter(self) -> PropertyIter<'a> {
        self.iter()
    }
}

#[derive(Debug, Clone)]
pub struct PropertyIter<'a>(Reader<'a>);

impl<'a> Iterator for PropertyIter<'a> {
    type Item = Property<'a>;

    #[inline]
    fn next(&mut self) -> Option<Property<'a>> {
        Property::read(&mut self.0).ok()
    }
}

/// One of the data representations of section 1.5.
trait Representation<'a> {
    type Value;
    fn read(reader: &mut Reader<'a>) -> Result<Self::Value, Error>;
    fn len(value: Self::Value) -> usize;
    fn write(out: &mut Vec<u8>, value: Self::Value);
}

macro_rules! fixed_width {
    ($($name:ident: $type:ty),*) => {$(
        struct $name;

        impl Representation<'_> for $name {
            type Value = $type;

            #[inline]
            fn read(reader: &mut Reader) -> Result<$type, Error> {
                Ok(<$type>::from_be_bytes(reader.array()?))
            }

            #[inline]
            fn len(_: $type) -> usize {
                size_of::<$type>()
            }

            #[inline]
            fn write(out: &mut Vec<u8>, value: $type) {
                out.extend_from_slice(&value.to_be_bytes());
            }
        }
    )*};
}

fixed_width!(Byte: u8, TwoBytes: u16, FourBytes: u32);

struct VarInt;

impl Representation<'_> for VarInt {
    type Value = u32;

    #[inline]
    fn read(reader: &mut Reader) -> Result<u32, Error> {
        varint::read(reader)
    }

    #[inline]
    fn len(value: u32) -> usize {
        varint::len(value as usize)
    }

    #[inline]
    fn write(out: &mut Vec<u8>, value: u32) {
        varint::write(out, value as usize);
    }
}

struct Binary;

impl<'a> Representation<'a> for Binary {
    type Value = &'a [u8];

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<&'a [u8], Error> {
        Ok(reader.bytes16()?)
    }

    #[inline]
    fn len(value: &[u8]) -> usize {
        2 + value.len().min(MAX_STRING_BYTES)
    }

    /// Cuts what is too long, since a wrapped length would turn the excess into properties.
    #[inline]
    fn write(out: &mut Vec<u8>, value: &[u8]) {
        let len = value.len().min(MAX_STRING_BYTES);
        out.extend_from_slice(&(len as u16).to_be_bytes());
        out.extend_from_slice(&value[..len]);
    }
}
