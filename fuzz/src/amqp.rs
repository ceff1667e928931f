//! An AMQP client's bytes, and a check of what it gets back.

use corelane_wire::amqp::{self, ContentHeader, FrameKind, PROTOCOL_HEADER, Value, write_field};

pub const START_OK: &[u8] = b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US";
pub const TUNE_OK: &[u8] = b"\0\x0a\0\x1f\0\x08\0\x02\0\0\0\0";
pub const OPEN: &[u8] = b"\0\x0a\0\x28\x01/\0\0";
pub const OPEN_CHANNEL: &[u8] = b"\0\x14\0\x0a\0";

pub fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel][..], &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

pub fn method(channel: u8, payload: &[u8]) -> Vec<u8> {
    frame(FrameKind::Method as u8, channel, payload)
}

/// Logs in, and opens channel 1.
pub fn login() -> Vec<u8> {
    [PROTOCOL_HEADER.to_vec(), method(0, START_OK), method(0, TUNE_OK), method(0, OPEN), method(1, OPEN_CHANNEL)]
        .concat()
}

/// The frames that follow a `basic.publish`.
pub fn content(channel: u8, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let header = [b"\0\x3c\0\0", &(body.len() as u64).to_be_bytes()[..], properties].concat();
    let mut out = frame(FrameKind::Header as u8, channel, &header);
    amqp::write_body(&mut out, channel.into(), body, 0);
    out
}

/// `start`, then a field table with its length.
pub fn with_table(start: &[u8], fields: &[(&str, Value<'_>)]) -> Vec<u8> {
    let mut table = Vec::new();
    fields.iter().for_each(|(name, value)| write_field(&mut table, name, *value));
    [start, &(table.len() as u32).to_be_bytes(), &table].concat()
}

/// The bodies in what a client has received. Panics unless all of that is well formed.
pub fn bodies(received: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = received.strip_prefix(PROTOCOL_HEADER).unwrap_or(received);
    let (mut bodies, mut missing_bytes) = (Vec::<Vec<u8>>::new(), 0);
    while !rest.is_empty() {
        let frame = amqp::frame(rest, 0).unwrap().expect("a whole frame");
        assert_eq!(frame.kind == FrameKind::Body, missing_bytes > 0, "a body is not the size that its header gives");
        match frame.kind {
            FrameKind::Method => drop(amqp::parse_method(frame.payload).map_err(tolerate_binary_names)),
            FrameKind::Header => {
                missing_bytes = ContentHeader::parse(frame.payload).unwrap().body_size as usize;
                bodies.push(Vec::new());
            }
            FrameKind::Body => {
                missing_bytes -= frame.payload.len();
                bodies.last_mut().unwrap().extend_from_slice(frame.payload);
            }
            FrameKind::Heartbeat => {}
        }
        rest = &rest[frame.total_len..];
    }
    assert_eq!(missing_bytes, 0);
    bodies
}

/// As in RabbitMQ, a routing key is delivered as it was published, whether or not it is UTF-8.
fn tolerate_binary_names(error: amqp::Error) {
    assert_eq!(error, amqp::Error::InvalidText);
}
