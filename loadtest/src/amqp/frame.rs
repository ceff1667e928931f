//! Frame boundaries, and the way to and from `amq-protocol`'s methods.

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame};
use amq_protocol::protocol::{AMQPClass, basic, channel, connection, parse_class};

use crate::error::Fault;

pub const METHOD: u8 = 1;
pub const CONTENT_HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const END: u8 = 0xce;
const HEAD_BYTES: usize = 7;
pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// The only channel that a connection opens.
pub const CHANNEL: u16 = 1;

pub const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
pub const BASIC_ACK: [u8; 4] = [0, 60, 0, 80];
pub const HEARTBEAT_FRAME: &[u8] = &[HEARTBEAT, 0, 0, 0, 0, 0, 0, END];
/// `connection.close` with reply code 200 and no text.
pub const CLOSE_FRAME: &[u8] = &[METHOD, 0, 0, 0, 0, 0, 11, 0, 10, 0, 50, 0, 200, 0, 0, 0, 0, 0, END];
pub const MALFORMED: Fault = Fault::Unexpected("a malformed AMQP frame");
pub const OUT_OF_PLACE: Fault = Fault::Unexpected("an AMQP frame that does not belong here");

pub struct Frame<'a> {
    pub kind: u8,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the front of `input`, once all of it is there.
    #[inline]
    pub fn first_of(input: &'a [u8]) -> Result<Option<Self>, Fault> {
        let Some((&[kind, _, _, size @ ..], rest)) = input.split_first_chunk::<HEAD_BYTES>() else { return Ok(None) };
        if !matches!(kind, METHOD | CONTENT_HEADER | BODY | HEARTBEAT) {
            return Err(Fault::Unexpected("something other than AMQP 0-9-1 (is this the right port?)"));
        }
        let size = u32::from_be_bytes(size) as usize;
        match rest.get(size) {
            Some(&END) => Ok(Some(Self { kind, payload: &rest[..size] })),
            Some(_) => Err(MALFORMED),
            None => Ok(None),
        }
    }

    pub fn total_bytes(&self) -> usize {
        self.payload.len() + OVERHEAD_BYTES
    }

    /// The arguments, if this is the given method.
    #[inline]
    pub fn arguments_of(&self, method: [u8; 4]) -> Option<&'a [u8]> {
        self.payload.strip_prefix(&method).filter(|_| self.kind == METHOD)
    }

    /// Parses a method in full. Those that end a run come back as the fault that they report.
    pub fn method(&self) -> Result<AMQPClass, Fault> {
        if self.kind != METHOD {
            return Err(OUT_OF_PLACE);
        }
        match parse_class(self.payload).map_err(|_| MALFORMED)?.1 {
            AMQPClass::Connection(connection::AMQPMethod::Close(connection::Close {
                reply_code, reply_text, ..
            }))
            | AMQPClass::Channel(channel::AMQPMethod::Close(channel::Close { reply_code, reply_text, .. })) => {
                Err(Fault::Dismissed(format!("{reply_code} {}", reply_text.as_str().replace('\n', " "))))
            }
            AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => Err(Fault::Dismissed("its queue is gone".into())),
            AMQPClass::Basic(basic::AMQPMethod::Nack(_)) => {
                Err(Fault::Refused { what: "a message", reason: "basic.nack (is a queue at its limit?)".into() })
            }
            method => Ok(method),
        }
    }

    /// For a frame that the caller has no use for.
    pub fn ignore_if_harmless(&self) -> Result<(), Fault> {
        if self.kind == HEARTBEAT {
            return Ok(());
        }
        match self.method()? {
            AMQPClass::Connection(connection::AMQPMethod::CloseOk(_)) => Err(Fault::Closed),
            _ => Err(OUT_OF_PLACE),
        }
    }
}

/// Starts a frame on our channel. The caller appends `payload_bytes`, then `END`.
#[inline]
pub fn write_head(kind: u8, payload_bytes: usize, out: &mut Vec<u8>) {
    let ([high, low], [a, b, c, d]) = (CHANNEL.to_be_bytes(), (payload_bytes as u32).to_be_bytes());
    out.extend_from_slice(&[kind, high, low, a, b, c, d]);
}

pub fn encode_publish(exchange: &str, routing_key: &str) -> Result<Vec<u8>, Fault> {
    let publish = basic::Publish { exchange: exchange.into(), routing_key: routing_key.into(), ..Default::default() };
    encode(&AMQPFrame::Method(CHANNEL, AMQPClass::Basic(basic::AMQPMethod::Publish(publish))))
}

pub fn encode(frame: &AMQPFrame) -> Result<Vec<u8>, Fault> {
    let written = gen_frame(frame)(WriteContext::from(Vec::new()));
    written.map(|context| context.write).map_err(|error| Fault::Unencodable(error.to_string()))
}
