//! The methods that a client sends for each message, parsed in place.

use super::Error;
use super::error::expect_end;
use super::protocol::basic;
use crate::reader::Reader;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method<'a> {
    Publish(Publish<'a>),
    Ack(Ack),
    Nack(Nack),
    Reject(Reject),
    /// One for [`parse_method`](super::parse_method). Its fields have not been looked at.
    Other {
        class_id: u16,
        method_id: u16,
    },
}

/// `basic.publish`. Like RabbitMQ, this does not require the names to be UTF-8.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
    pub immediate: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ack {
    pub delivery_tag: u64,
    pub multiple: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Nack {
    pub delivery_tag: u64,
    pub multiple: bool,
    pub requeue: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reject {
    pub delivery_tag: u64,
    pub requeue: bool,
}

impl<'a> Method<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(payload);
        let method = match (reader.u16()?, reader.u16()?) {
            (basic::CLASS_ID, basic::Publish::METHOD_ID) => {
                let (_ticket, exchange, routing_key) = (reader.u16()?, reader.bytes8()?, reader.bytes8()?);
                let [mandatory, immediate] = bits(reader.u8()?);
                Self::Publish(Publish { exchange, routing_key, mandatory, immediate })
            }
            (basic::CLASS_ID, basic::Ack::METHOD_ID) => {
                let (delivery_tag, [multiple]) = (reader.u64()?, bits(reader.u8()?));
                Self::Ack(Ack { delivery_tag, multiple })
            }
            (basic::CLASS_ID, basic::Nack::METHOD_ID) => {
                let (delivery_tag, [multiple, requeue]) = (reader.u64()?, bits(reader.u8()?));
                Self::Nack(Nack { delivery_tag, multiple, requeue })
            }
            (basic::CLASS_ID, basic::Reject::METHOD_ID) => {
                let (delivery_tag, [requeue]) = (reader.u64()?, bits(reader.u8()?));
                Self::Reject(Reject { delivery_tag, requeue })
            }
            (class_id, method_id) => return Ok(Self::Other { class_id, method_id }),
        };
        expect_end(&reader)?;
        Ok(method)
    }

    /// The class and method ids, which a close names as its cause.
    pub fn ids(&self) -> (u16, u16) {
        match *self {
            Self::Publish(_) => (basic::CLASS_ID, basic::Publish::METHOD_ID),
            Self::Ack(_) => (basic::CLASS_ID, basic::Ack::METHOD_ID),
            Self::Nack(_) => (basic::CLASS_ID, basic::Nack::METHOD_ID),
            Self::Reject(_) => (basic::CLASS_ID, basic::Reject::METHOD_ID),
            Self::Other { class_id, method_id } => (class_id, method_id),
        }
    }
}

#[inline]
fn bits<const N: usize>(octet: u8) -> [bool; N] {
    std::array::from_fn(|bit| octet >> bit & 1 == 1)
}
