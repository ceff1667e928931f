//! The methods off the message path, through the `amq-protocol` crate, and what that crate leaves out.

use amq_protocol::frame::WriteContext;

use super::error::expect_end;
use super::frame::write_frame;
use super::protocol::{basic, connection, exchange, gen_class, parse_class, queue};
use super::{AMQPClass, Error, FrameKind, ReplyCode, Table};
use crate::reader::{Reader, Truncated};

/// `method!(Queue, queue::Purge { .. })`, as a value or as a pattern.
#[doc(hidden)]
#[macro_export]
macro_rules! amqp_method {
    ($class:ident, $module:ident::$method:ident { $($fields:tt)* }) => {
        $crate::amqp::AMQPClass::$class($crate::amqp::protocol::$module::AMQPMethod::$method(
            $crate::amqp::protocol::$module::$method { $($fields)* },
        ))
    };
}

/// Parses the payload of any method frame into `amq-protocol`'s types.
///
/// Long strings, such as a SASL response, stay bytes. But that crate:
/// - drops reserved fields, and the prefetch size of `basic.qos`: see [`qos_prefetch_size`];
/// - sorts a table, keeps the last of two fields with one name, and merges the tags `U` and `L` into `s` and `l`:
///   see [`raw_table`];
/// - takes only UTF-8 without NUL in short strings, field names included;
/// - panics when a `ShortString` is made from over 255 bytes: use [`short_string`](super::short_string).
pub fn parse_method(payload: &[u8]) -> Result<AMQPClass, Error> {
    let mut reader = Reader::new(payload);
    let (class_id, method_id) = (reader.u16()?, reader.u16()?);
    // Checked here first, so that how deep the other parser recurses is bounded by this crate.
    if let Some(raw) = find_table(payload)? {
        Table::parse(raw)?;
    }
    match parse_class(payload) {
        // It reads a NUL that it will not write, and replies repeat the names in requests.
        Ok((_, method)) if encode(&method).is_none() => Err(Error::InvalidText),
        Ok((rest, method)) => expect_end(&Reader::new(rest)).map(|()| method),
        Err(error) if error.is_incomplete() => Err(Error::Truncated),
        Err(_) if is_known(class_id, method_id) => Err(Error::InvalidText),
        Err(_) => Err(Error::UnknownMethod { class_id, method_id }),
    }
}

/// Appends one method frame.
///
/// Fields from [`parse_method`] and [`short_string`](super::short_string) can always be written. For a method that
/// cannot, the peer gets a `connection.close` instead, so that the mistake costs one connection and not the process.
pub fn write_method(out: &mut Vec<u8>, channel: u16, method: &AMQPClass) {
    let Some(payload) = encode(method) else {
        let code = ReplyCode::InternalError;
        let reply_text = code.text("the reply cannot be expressed in AMQP");
        let close = connection::Close { reply_code: code.code(), reply_text, ..Default::default() };
        return write_method(out, 0, &AMQPClass::Connection(connection::AMQPMethod::Close(close)));
    };
    write_frame(out, FrameKind::Method, channel, payload.len(), |out| out.extend_from_slice(&payload));
}

/// The arguments of a declare, bind, unbind or consume, or the properties of a start or start-ok, as they were sent.
/// `None` if the method has no table, or a malformed one.
pub fn raw_table(payload: &[u8]) -> Option<Table<'_>> {
    Table::parse(find_table(payload).ok()??).ok()
}

/// The prefetch size of a `basic.qos`. RabbitMQ refuses any but 0.
pub fn qos_prefetch_size(payload: &[u8]) -> Option<u32> {
    let mut reader = Reader::new(payload);
    match (reader.u16().ok()?, reader.u16().ok()?) {
        (basic::CLASS_ID, basic::Qos::METHOD_ID) => reader.u32().ok(),
        _ => None,
    }
}

fn encode(method: &AMQPClass) -> Option<Vec<u8>> {
    gen_class(method)(WriteContext::from(Vec::new())).ok().map(|context| context.write)
}

fn find_table(payload: &[u8]) -> Result<Option<&[u8]>, Truncated> {
    let mut reader = Reader::new(payload);
    // What comes before the table: fixed bytes, then short strings, then an octet of flags or none.
    let (fixed_len, names, flags_len) = match (reader.u16()?, reader.u16()?) {
        (connection::CLASS_ID, connection::Start::METHOD_ID) => (2, 0, 0),
        (connection::CLASS_ID, connection::StartOk::METHOD_ID) => (0, 0, 0),
        (exchange::CLASS_ID, exchange::Declare::METHOD_ID) => (2, 2, 1),
        (exchange::CLASS_ID, exchange::Bind::METHOD_ID | exchange::Unbind::METHOD_ID) => (2, 3, 1),
        (queue::CLASS_ID, queue::Declare::METHOD_ID) => (2, 1, 1),
        (queue::CLASS_ID, queue::Bind::METHOD_ID) => (2, 3, 1),
        (queue::CLASS_ID, queue::Unbind::METHOD_ID) => (2, 3, 0),
        (basic::CLASS_ID, basic::Consume::METHOD_ID) => (2, 2, 1),
        _ => return Ok(None),
    };
    reader.take(fixed_len)?;
    for _ in 0..names {
        reader.bytes8()?;
    }
    reader.take(flags_len)?;
    reader.bytes32().map(Some)
}

/// `amq-protocol` has no list of its methods, but each one parses when all its fields are zero.
fn is_known(class_id: u16, method_id: u16) -> bool {
    let mut probe = [0; 32];
    probe[..2].copy_from_slice(&class_id.to_be_bytes());
    probe[2..4].copy_from_slice(&method_id.to_be_bytes());
    parse_class(&probe[..]).is_ok()
}
