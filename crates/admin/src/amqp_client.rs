//! A blocking AMQP client with one channel. What the API does through it meets the checks that any client meets.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use axum::http::StatusCode;
use corelane_io::Operator;
pub(crate) use corelane_wire::amqp::method;
use corelane_wire::amqp::protocol::{channel, connection};
use corelane_wire::amqp::types::parsing::parse_field_table;
use corelane_wire::amqp::types::{FieldTable, ShortString};
use corelane_wire::amqp::{self, AMQPClass, ContentHeader, FrameKind, ReplyCode};

use crate::caller::Caller;
use crate::error::{ApiError, ApiResult};
use crate::fields;

const CHANNEL: u16 = 1;
const READ_BYTES: usize = 16 << 10;
/// A router that is short of disk holds its publishers, and an HTTP request cannot wait for ever.
const PATIENCE: Duration = Duration::from_secs(30);

/// A message's raw properties and its body.
pub struct Content {
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

pub struct AmqpClient {
    socket: TcpStream,
    input: Vec<u8>,
    frame_max: u32,
}

impl AmqpClient {
    pub fn open(operator: &Operator, caller: &Caller, vhost: &str) -> ApiResult<Self> {
        operator.topology(|topology| caller.enter(topology, vhost).map(drop))?;
        let socket = operator.connect_as(caller.name()).map_err(broken)?;
        socket.set_read_timeout(Some(PATIENCE)).and(socket.set_write_timeout(Some(PATIENCE))).map_err(broken)?;
        let mut client = Self { socket, input: Vec::new(), frame_max: 0 };
        client.write(amqp::PROTOCOL_HEADER)?;
        client.receive()?;
        let (mechanism, response) = ("PLAIN".into(), format!("\0{}\0", caller.name()).into());
        let (locale, client_properties) = ("en_US".into(), FieldTable::default());
        client
            .send_on(0, &method!(Connection, connection::StartOk { client_properties, mechanism, response, locale }))?;
        let method!(Connection, connection::Tune { channel_max, frame_max, .. }) = client.receive()? else {
            return Err(unexpected());
        };
        client.frame_max = frame_max;
        client.send_on(0, &method!(Connection, connection::TuneOk { channel_max, frame_max, heartbeat: 0 }))?;
        client.send_on(0, &method!(Connection, connection::Open { virtual_host: short(vhost)? }))?;
        client.receive()?;
        client.call(&method!(Channel, channel::Open {}))?;
        Ok(client)
    }

    pub fn call(&mut self, method: &AMQPClass) -> ApiResult<AMQPClass> {
        self.send(method)?;
        self.receive()
    }

    pub fn send(&mut self, method: &AMQPClass) -> ApiResult<()> {
        self.send_on(CHANNEL, method)
    }

    pub fn send_content(&mut self, content: &Content) -> ApiResult<()> {
        let mut out = Vec::new();
        amqp::write_content_header(&mut out, CHANNEL, content.body.len() as u64, &content.properties);
        amqp::write_body(&mut out, CHANNEL, &content.body, self.frame_max);
        self.write(&out)
    }

    /// The next method. A close becomes the error that RabbitMQ's API makes of it.
    pub fn receive(&mut self) -> ApiResult<AMQPClass> {
        match amqp::parse_method(&self.read_frame()?).map_err(ApiError::internal)? {
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => Err(refusal(close.reply_code, &close.reply_text)),
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
                Err(refusal(close.reply_code, &close.reply_text))
            }
            method => Ok(method),
        }
    }

    pub fn receive_content(&mut self) -> ApiResult<Content> {
        let header = self.read_frame()?;
        let header = ContentHeader::parse(&header).map_err(ApiError::internal)?;
        let mut body = Vec::new();
        while (body.len() as u64) < header.body_size {
            body.append(&mut self.read_frame()?);
        }
        Ok(Content { properties: header.properties.into(), body })
    }

    fn send_on(&mut self, channel: u16, method: &AMQPClass) -> ApiResult<()> {
        let mut out = Vec::new();
        amqp::write_method(&mut out, channel, method);
        self.write(&out)
    }

    fn write(&mut self, bytes: &[u8]) -> ApiResult<()> {
        self.socket.write_all(bytes).map_err(broken)
    }

    fn read_frame(&mut self) -> ApiResult<Vec<u8>> {
        loop {
            if let Some(frame) = amqp::frame(&self.input, 0).map_err(ApiError::internal)? {
                let (kind, payload, total_len) = (frame.kind, frame.payload.to_vec(), frame.total_len);
                self.input.drain(..total_len);
                if kind != FrameKind::Heartbeat {
                    return Ok(payload);
                }
                continue;
            }
            let mut chunk = [0; READ_BYTES];
            match self.socket.read(&mut chunk) {
                Ok(0) => return Err(broken(io::ErrorKind::UnexpectedEof.into())),
                Ok(len) => self.input.extend_from_slice(&chunk[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(broken(error)),
            }
        }
    }
}

impl Drop for AmqpClient {
    /// Waits for the close, so that the caller's next request sees what this one settled or gave back.
    fn drop(&mut self) {
        let close = method!(Connection, connection::Close { reply_code: 200, ..Default::default() });
        if self.send_on(0, &close).is_ok() {
            while self.receive().is_ok_and(|reply| !matches!(reply, AMQPClass::Connection(_))) {}
        }
    }
}

pub fn short(name: &str) -> ApiResult<ShortString> {
    fields::check_short("a name or a key", name).map_err(ApiError::bad_request)?;
    Ok(amqp::short_string(name))
}

pub fn table(raw: &[u8]) -> ApiResult<FieldTable> {
    let sized = [&(raw.len() as u32).to_be_bytes(), raw].concat();
    parse_field_table(&sized[..]).map(|(_, table)| table).map_err(|_| ApiError::bad_request("unreadable arguments"))
}

pub fn unexpected() -> ApiError {
    ApiError::internal("the router gave an unexpected reply")
}

fn broken(error: io::Error) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", format_args!("the router did not answer: {error}"))
}

fn refusal(code: u16, text: &ShortString) -> ApiError {
    let reason = text.as_str().split_once(" - ").map_or(text.as_str(), |(_, reason)| reason);
    if code == ReplyCode::NotFound.code() {
        ApiError::new(StatusCode::NOT_FOUND, "not_found", reason)
    } else if code == ReplyCode::AccessRefused.code() || code == ReplyCode::NotAllowed.code() {
        ApiError::not_authorised(reason)
    } else {
        ApiError::bad_request(reason)
    }
}
