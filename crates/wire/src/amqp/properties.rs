//! The properties of a message: a word of flags, then the value of each one that is present.

use super::error::expect_end;
use super::string::{write_long, write_short};
use super::{Error, Table};
use crate::reader::Reader;

/// The raw properties of a message that has none.
pub const NO_PROPERTIES: &[u8] = &[0, 0];

macro_rules! properties {
    ($($bit:literal $flag:ident $field:ident: $type:ty;)*) => {
        /// The bit of each property in the flags word.
        pub mod flag {
            $(pub const $flag: u16 = 1 << $bit;)*
        }

        /// The properties of class `basic`. Strings are short ones, and need not be UTF-8.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $field: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            /// Checks and reads raw properties, which start at the flags word.
            pub fn parse(raw: &'a [u8]) -> Result<Self, Error> {
                Self::parse_inline(raw)
            }

            /// Once inlined, the fields that the caller drops are never stored.
            #[inline(always)]
            pub(super) fn parse_inline(raw: &'a [u8]) -> Result<Self, Error> {
                let mut reader = Reader::new(raw);
                let flags = reader.u16()?;
                if flags & !(0 $(| flag::$flag)*) != 0 {
                    return Err(Error::UnknownPropertyFlags(flags));
                }
                let properties = Self {
                    $($field: if flags & flag::$flag == 0 { None } else { Some(Domain::read(&mut reader)?) },)*
                };
                expect_end(&reader)?;
                Ok(properties)
            }

            #[inline]
            pub fn flags(&self) -> u16 {
                0 $(| u16::from(self.$field.is_some()) << $bit)*
            }

            /// Appends the raw form. What was parsed and left alone comes out byte for byte.
            #[inline]
            pub fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.flags().to_be_bytes());
                $(if let Some(value) = self.$field {
                    value.write(out);
                })*
            }
        }
    };
}

properties! {
    15 CONTENT_TYPE content_type: &'a [u8];
    14 CONTENT_ENCODING content_encoding: &'a [u8];
    13 HEADERS headers: Table<'a>;
    12 DELIVERY_MODE delivery_mode: u8;
    11 PRIORITY priority: u8;
    10 CORRELATION_ID correlation_id: &'a [u8];
    9 REPLY_TO reply_to: &'a [u8];
    8 EXPIRATION expiration: &'a [u8];
    7 MESSAGE_ID message_id: &'a [u8];
    6 TIMESTAMP timestamp: u64;
    5 TYPE kind: &'a [u8];
    4 USER_ID user_id: &'a [u8];
    3 APP_ID app_id: &'a [u8];
    2 CLUSTER_ID cluster_id: &'a [u8];
}

/// A type that a property can have.
trait Domain<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error>;
    fn write(self, out: &mut Vec<u8>);
}

impl Domain<'_> for u8 {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Error> {
        Ok(reader.u8()?)
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.push(self);
    }
}

impl Domain<'_> for u64 {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Error> {
        Ok(reader.u64()?)
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_be_bytes());
    }
}

impl<'a> Domain<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(reader.bytes8()?)
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        write_short(out, self);
    }
}

impl<'a> Domain<'a> for Table<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Table::parse(reader.bytes32()?)
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        write_long(out, self.raw());
    }
}
