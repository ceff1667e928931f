//! The client's side of a WebSocket that carries MQTT.

use std::io::{self, Cursor};
use std::mem;

use tungstenite::ClientRequestBuilder;
use tungstenite::client::IntoClientRequest;
use tungstenite::handshake::client::{Response, generate_request};
use tungstenite::handshake::derive_accept_key;
use tungstenite::handshake::machine::TryParse;
use tungstenite::http::StatusCode;
use tungstenite::http::header::SEC_WEBSOCKET_ACCEPT;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::layer::Layer;

const MAX_RESPONSE_BYTES: usize = 64 * 1024;
const MAX_CONTROL_BYTES: u64 = 125;

pub struct WebSocket {
    handshake: Option<Handshake>,
    /// The start of the response, of a frame's header or of a control frame.
    unparsed: Vec<u8>,
    /// Of the data frame that is being read.
    left_bytes: u64,
    has_ended: bool,
}

struct Handshake {
    request: Vec<u8>,
    accept_key: String,
    held_frames: Vec<u8>,
}

impl WebSocket {
    pub fn begin(url: &str) -> io::Result<Self> {
        let builder = ClientRequestBuilder::new(url.parse().map_err(failure)?).with_sub_protocol("mqtt");
        let (request, key) = builder.into_client_request().and_then(generate_request).map_err(failure)?;
        let handshake = Handshake { request, accept_key: derive_accept_key(key.as_bytes()), held_frames: Vec::new() };
        Ok(Self { handshake: Some(handshake), unparsed: Vec::new(), left_bytes: 0, has_ended: false })
    }

    /// Takes what it can from the front of `input`, and says whether to go on.
    fn step(&mut self, input: &mut &[u8], payload: &mut Vec<u8>, wire: &mut Vec<u8>) -> io::Result<bool> {
        if let Some(handshake) = &mut self.handshake {
            let Some(response_bytes) = handshake.check(input)? else { return Ok(false) };
            *input = &input[response_bytes..];
            wire.append(&mut handshake.held_frames);
            self.handshake = None;
        }
        let (data, rest) = input.split_at(self.left_bytes.min(input.len() as u64) as usize);
        payload.extend_from_slice(data);
        self.left_bytes -= data.len() as u64;
        *input = rest;

        let mut cursor = Cursor::new(rest);
        let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(failure)? else { return Ok(false) };
        let body = &rest[cursor.position() as usize..];
        match header.opcode {
            OpCode::Data(_) => (self.left_bytes, *input) = (length, body),
            OpCode::Control(_) if length > MAX_CONTROL_BYTES => return Err(failure("a control frame is too long")),
            OpCode::Control(control) => {
                let Some((body, rest)) = body.split_at_checked(length as usize) else { return Ok(false) };
                *input = rest;
                self.has_ended = control == Control::Close;
                if control == Control::Ping {
                    write_frame(OpCode::Control(Control::Pong), body, wire)?;
                }
            }
        }
        Ok(!self.has_ended)
    }
}

impl Handshake {
    /// The size of the response, once all of it has come.
    fn check(&self, input: &[u8]) -> io::Result<Option<usize>> {
        let Some((size, response)) = Response::try_parse(input).map_err(failure)? else {
            return if input.len() < MAX_RESPONSE_BYTES { Ok(None) } else { Err(failure("the response has no end")) };
        };
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(failure(format!("the broker answered {} (check the path in the address)", response.status())));
        }
        let is_accepted = response.headers().get(SEC_WEBSOCKET_ACCEPT).is_some_and(|key| *key == self.accept_key);
        if is_accepted { Ok(Some(size)) } else { Err(failure("the broker answered with the wrong key")) }
    }
}

impl Layer for WebSocket {
    fn encode(&mut self, payload: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        let out = match &mut self.handshake {
            Some(handshake) => {
                wire.append(&mut handshake.request);
                &mut handshake.held_frames
            }
            None => wire,
        };
        write_frame(OpCode::Data(Data::Binary), payload, out)
    }

    fn decode(&mut self, input: &[u8], payload: &mut Vec<u8>, wire: &mut Vec<u8>) -> io::Result<()> {
        let mut joined = mem::take(&mut self.unparsed);
        let mut input = if joined.is_empty() {
            input
        } else {
            joined.extend_from_slice(input);
            &joined
        };
        while self.step(&mut input, payload, wire)? {}
        self.unparsed = input.to_vec();
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }
}

fn write_frame(opcode: OpCode, payload: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mask = fastrand::u32(..);
    let header = FrameHeader { opcode, mask: Some(mask.to_ne_bytes()), ..FrameHeader::default() };
    header.format(payload.len() as u64, out).map_err(failure)?;
    let start = out.len();
    out.extend_from_slice(payload);
    let (words, rest) = out[start..].as_chunks_mut();
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes());
    rest.iter_mut().zip(mask.to_ne_bytes()).for_each(|(byte, mask)| *byte ^= mask);
    Ok(())
}

fn failure(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("WebSocket: {cause}"))
}
