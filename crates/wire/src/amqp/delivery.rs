//! The methods that go with each message. Each encoder writes one whole frame.

use super::error::expect_end;
use super::frame::write_frame;
use super::protocol::basic;
use super::string::{short_len, write_short};
use super::{Error, FrameKind, Publish, ReplyCode};
use crate::reader::Reader;

/// `basic.deliver`, to be followed by a content header and the body.
#[derive(Debug, Clone, Copy)]
pub struct Deliver<'a> {
    pub consumer_tag: &'a [u8],
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
}

/// `basic.get-ok`, to be followed by a content header and the body.
#[derive(Debug, Clone, Copy)]
pub struct GetOk<'a> {
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub message_count: u32,
}

/// `basic.return`, to be followed by a content header and the body. Its text is the code's name, as in RabbitMQ.
#[derive(Debug, Clone, Copy)]
pub struct Return<'a> {
    pub reply_code: ReplyCode,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
}

impl Publish<'_> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
        const TICKET: [u8; 2] = [0; 2];
        let len = TICKET.len() + short_len(self.exchange) + short_len(self.routing_key) + 1;
        write_basic(out, channel, basic::Publish::METHOD_ID, len, |out| {
            out.extend_from_slice(&TICKET);
            write_short(out, self.exchange);
            write_short(out, self.routing_key);
            out.push(u8::from(self.mandatory) | u8::from(self.immediate) << 1);
        });
    }
}

impl<'a> Deliver<'a> {
    /// Reads the payload of a method frame whose ids are those of `basic.deliver`.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(payload);
        let (_ids, consumer_tag, delivery_tag) = (reader.u32()?, reader.bytes8()?, reader.u64()?);
        let (redelivered, exchange, routing_key) = (reader.u8()? & 1 == 1, reader.bytes8()?, reader.bytes8()?);
        expect_end(&reader)?;
        Ok(Self { consumer_tag, delivery_tag, redelivered, exchange, routing_key })
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
        let len = short_len(self.consumer_tag) + TAG_LEN + short_len(self.exchange) + short_len(self.routing_key);
        write_basic(out, channel, basic::Deliver::METHOD_ID, len, |out| {
            write_short(out, self.consumer_tag);
            write_tag(out, self.delivery_tag, self.redelivered);
            write_short(out, self.exchange);
            write_short(out, self.routing_key);
        });
    }
}

impl GetOk<'_> {
    pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
        let len = TAG_LEN + short_len(self.exchange) + short_len(self.routing_key) + size_of::<u32>();
        write_basic(out, channel, basic::GetOk::METHOD_ID, len, |out| {
            write_tag(out, self.delivery_tag, self.redelivered);
            write_short(out, self.exchange);
            write_short(out, self.routing_key);
            out.extend_from_slice(&self.message_count.to_be_bytes());
        });
    }
}

impl Return<'_> {
    pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
        let text = self.reply_code.name().as_bytes();
        let len = size_of::<u16>() + short_len(text) + short_len(self.exchange) + short_len(self.routing_key);
        write_basic(out, channel, basic::Return::METHOD_ID, len, |out| {
            out.extend_from_slice(&self.reply_code.code().to_be_bytes());
            write_short(out, text);
            write_short(out, self.exchange);
            write_short(out, self.routing_key);
        });
    }
}

/// A publisher confirm, or a consumer's acknowledgement.
#[inline]
pub fn write_ack(out: &mut Vec<u8>, channel: u16, delivery_tag: u64, multiple: bool) {
    write_basic(out, channel, basic::Ack::METHOD_ID, TAG_LEN, |out| write_tag(out, delivery_tag, multiple));
}

/// A refused publish. `requeue` means nothing in this direction, and is clear.
#[inline]
pub fn write_nack(out: &mut Vec<u8>, channel: u16, delivery_tag: u64, multiple: bool) {
    write_basic(out, channel, basic::Nack::METHOD_ID, TAG_LEN, |out| write_tag(out, delivery_tag, multiple));
}

/// A delivery tag and the octet of flags that always follows it.
const TAG_LEN: usize = 9;

#[inline]
fn write_tag(out: &mut Vec<u8>, delivery_tag: u64, flag: bool) {
    let mut field = [u8::from(flag); TAG_LEN];
    field[..8].copy_from_slice(&delivery_tag.to_be_bytes());
    out.extend_from_slice(&field);
}

#[inline]
fn write_basic(out: &mut Vec<u8>, channel: u16, method_id: u16, len: usize, write_fields: impl FnOnce(&mut Vec<u8>)) {
    let ids = (u32::from(basic::CLASS_ID) << 16 | u32::from(method_id)).to_be_bytes();
    write_frame(out, FrameKind::Method, channel, ids.len() + len, |out| {
        out.extend_from_slice(&ids);
        write_fields(out);
    });
}
