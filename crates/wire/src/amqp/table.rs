//! Field tables and arrays, as read-only views that keep their order, duplicates and type tags.

use super::Error;
use super::string::{write_long, write_short};
use crate::reader::Reader;

/// How deeply tables and arrays may nest, the outermost included. It bounds every recursion over one.
pub const MAX_TABLE_DEPTH: usize = 32;

/// A checked field table, without its length prefix. Two are equal if their bytes are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Table<'a>(&'a [u8]);

/// A checked field array, without its length prefix.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Array<'a>(&'a [u8]);

/// A field's value. The tags are RabbitMQ's, which differ from the specification's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// `t`, as its octet: any but 0 is true.
    Bool(u8),
    /// `b`
    I8(i8),
    /// `B`
    U8(u8),
    /// `s`
    I16(i16),
    /// `U`, the specification's tag for what RabbitMQ tags `s`.
    SpecI16(i16),
    /// `u`
    U16(u16),
    /// `I`
    I32(i32),
    /// `i`
    U32(u32),
    /// `l`
    I64(i64),
    /// `L`, the specification's tag for what RabbitMQ tags `l`.
    SpecI64(i64),
    /// `f`
    F32(f32),
    /// `d`
    F64(f64),
    /// `D`
    Decimal { scale: u8, value: u32 },
    /// `S`, which need not be UTF-8.
    String(&'a [u8]),
    /// `x`
    Bytes(&'a [u8]),
    /// `T`, in seconds since 1970.
    Timestamp(u64),
    /// `A`
    Array(Array<'a>),
    /// `F`
    Table(Table<'a>),
    /// `V`
    Void,
}

impl<'a> Table<'a> {
    /// Checks the fields of a table, which come without its length prefix.
    pub fn parse(raw: &'a [u8]) -> Result<Self, Error> {
        Value::Table(Self(raw)).check(MAX_TABLE_DEPTH)?;
        Ok(Self(raw))
    }

    /// Views bytes that were checked before, or that [`write_field`] wrote. On any others, iteration ends early.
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
    pub fn iter(&self) -> TableIter<'a> {
        TableIter(Reader::new(self.0))
    }

    /// The first field with this name.
    #[inline]
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(field, _)| *field == name.as_ref()).map(|(_, value)| value)
    }
}

impl<'a> Array<'a> {
    /// Views bytes that were checked before, or that [`Value::write`] wrote. On any others, iteration ends early.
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
    pub fn iter(&self) -> ArrayIter<'a> {
        ArrayIter(Reader::new(self.0))
    }
}

/// Appends one field to the raw bytes of a table.
pub fn write_field(out: &mut Vec<u8>, name: impl AsRef<[u8]>, value: Value) {
    write_short(out, name.as_ref());
    value.write(out);
}

impl<'a> Value<'a> {
    /// The value of an integer of any width. Clients differ in which they choose for the same number.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(number) => Some(number.into()),
            Self::U8(number) => Some(number.into()),
            Self::I16(number) | Self::SpecI16(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I64(number) | Self::SpecI64(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(octet) => Some(octet != 0),
            _ => None,
        }
    }

    /// The contents of a string or a byte array.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::String(bytes) | Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Appends the type tag and the value, exactly as they were read.
    pub fn write(&self, out: &mut Vec<u8>) {
        fn fixed<const N: usize>(out: &mut Vec<u8>, tag: u8, bytes: [u8; N]) {
            out.push(tag);
            out.extend_from_slice(&bytes);
        }
        fn sized(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
            out.push(tag);
            write_long(out, bytes);
        }
        match *self {
            Self::Bool(octet) => fixed(out, b't', [octet]),
            Self::I8(number) => fixed(out, b'b', number.to_be_bytes()),
            Self::U8(number) => fixed(out, b'B', [number]),
            Self::I16(number) => fixed(out, b's', number.to_be_bytes()),
            Self::SpecI16(number) => fixed(out, b'U', number.to_be_bytes()),
            Self::U16(number) => fixed(out, b'u', number.to_be_bytes()),
            Self::I32(number) => fixed(out, b'I', number.to_be_bytes()),
            Self::U32(number) => fixed(out, b'i', number.to_be_bytes()),
            Self::I64(number) => fixed(out, b'l', number.to_be_bytes()),
            Self::SpecI64(number) => fixed(out, b'L', number.to_be_bytes()),
            Self::F32(number) => fixed(out, b'f', number.to_be_bytes()),
            Self::F64(number) => fixed(out, b'd', number.to_be_bytes()),
            Self::Decimal { scale, value } => {
                fixed(out, b'D', [scale]);
                out.extend_from_slice(&value.to_be_bytes());
            }
            Self::String(bytes) => sized(out, b'S', bytes),
            Self::Bytes(bytes) => sized(out, b'x', bytes),
            Self::Timestamp(seconds) => fixed(out, b'T', seconds.to_be_bytes()),
            Self::Array(array) => sized(out, b'A', array.0),
            Self::Table(table) => sized(out, b'F', table.0),
            Self::Void => out.push(b'V'),
        }
    }

    /// Does not look inside a table or an array: that is [`check`](Self::check)'s job.
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(match reader.u8()? {
            b't' => Self::Bool(reader.u8()?),
            b'b' => Self::I8(reader.u8()?.cast_signed()),
            b'B' => Self::U8(reader.u8()?),
            b's' => Self::I16(reader.u16()?.cast_signed()),
            b'U' => Self::SpecI16(reader.u16()?.cast_signed()),
            b'u' => Self::U16(reader.u16()?),
            b'I' => Self::I32(reader.u32()?.cast_signed()),
            b'i' => Self::U32(reader.u32()?),
            b'l' => Self::I64(reader.u64()?.cast_signed()),
            b'L' => Self::SpecI64(reader.u64()?.cast_signed()),
            b'f' => Self::F32(f32::from_bits(reader.u32()?)),
            b'd' => Self::F64(f64::from_bits(reader.u64()?)),
            b'D' => Self::Decimal { scale: reader.u8()?, value: reader.u32()? },
            b'S' => Self::String(reader.bytes32()?),
            b'x' => Self::Bytes(reader.bytes32()?),
            b'T' => Self::Timestamp(reader.u64()?),
            b'A' => Self::Array(Array(reader.bytes32()?)),
            b'F' => Self::Table(Table(reader.bytes32()?)),
            b'V' => Self::Void,
            tag => return Err(Error::UnknownFieldType(tag)),
        })
    }

    #[inline]
    fn check(self, depth_left: usize) -> Result<(), Error> {
        match self {
            Self::Table(Table(raw)) => check_entries(raw, true, depth_left),
            Self::Array(Array(raw)) => check_entries(raw, false, depth_left),
            _ => Ok(()),
        }
    }
}

fn check_entries(raw: &[u8], are_named: bool, depth_left: usize) -> Result<(), Error> {
    let depth_left = depth_left.checked_sub(1).ok_or(Error::TableTooDeep)?;
    let mut reader = Reader::new(raw);
    while !reader.is_empty() {
        if are_named {
            reader.bytes8()?;
        }
        Value::read(&mut reader)?.check(depth_left)?;
    }
    Ok(())
}

#[derive(Debug, Clone)]
pub struct TableIter<'a>(Reader<'a>);

impl<'a> Iterator for TableIter<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.bytes8().ok()?, Value::read(&mut self.0).ok()?))
    }
}

impl<'a> IntoIterator for Table<'a> {
    type Item = (&'a [u8], Value<'a>);
    type IntoIter = TableIter<'a>;

    fn into_iter(self) -> TableIter<'a> {
        self.iter()
    }
}

#[derive(Debug, Clone)]
pub struct ArrayIter<'a>(Reader<'a>);

impl<'a> Iterator for ArrayIter<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        Value::read(&mut self.0).ok()
    }
}

impl<'a> IntoIterator for Array<'a> {
    type Item = Value<'a>;
    type IntoIter = ArrayIter<'a>;

    fn into_iter(self) -> ArrayIter<'a> {
        self.iter()
    }
}
