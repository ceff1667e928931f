//! The serving side of RPC: sends each request back as its own reply, with its properties and body unchanged.

use super::consumer::{acknowledge_through, body_size, delivery_tag};
use super::frame::{self, BASIC_DELIVER, BODY, CLOSE_FRAME, CONTENT_HEADER, END, Frame, HEARTBEAT_FRAME, MALFORMED};
use crate::client::{Arrivals, Codec, SubscriberCodec};
use crate::error::Fault;

pub struct Responder {
    acknowledges: bool,
    /// Held until it is whole, because an acknowledgement may not come between its frames.
    reply: Vec<u8>,
    /// The size of the `basic.publish` that starts `reply`.
    method_bytes: usize,
    tag: [u8; 8],
    missing_bytes: usize,
}

impl Responder {
    /// All of its requests name the same `reply_queue`.
    pub fn new(acknowledges: bool, reply_queue: &str) -> Result<Self, Fault> {
        let reply = frame::encode_publish("", reply_queue)?;
        Ok(Self { acknowledges, method_bytes: reply.len(), reply, tag: [0; 8], missing_bytes: 0 })
    }
}

impl Codec for Responder {
    fn keep_alive(&self) -> &'static [u8] {
        HEARTBEAT_FRAME
    }

    fn farewell(&self) -> &'static [u8] {
        CLOSE_FRAME
    }
}

impl SubscriberCodec for Responder {
    fn handle_input(&mut self, input: &[u8], out: &mut Vec<u8>, _arrivals: &mut Arrivals) -> Result<usize, Fault> {
        let mut used = 0;
        let mut last_answered = None;
        while let Some(frame) = Frame::first_of(&input[used..])? {
            used += frame.total_bytes();
            self.missing_bytes = match frame.kind {
                CONTENT_HEADER => body_size(frame.payload).ok_or(MALFORMED)?,
                BODY => self.missing_bytes.checked_sub(frame.payload.len()).ok_or(MALFORMED)?,
                _ => {
                    match frame.arguments_of(BASIC_DELIVER) {
                        Some(arguments) => self.tag = delivery_tag(arguments).ok_or(MALFORMED)?,
                        None => frame.ignore_if_harmless()?,
                    }
                    continue;
                }
            };
            frame::write_head(frame.kind, frame.payload.len(), &mut self.reply);
            self.reply.extend_from_slice(frame.payload);
            self.reply.push(END);
            if self.missing_bytes == 0 {
                out.extend_from_slice(&self.reply);
                self.reply.truncate(self.method_bytes);
                last_answered = Some(self.tag);
            }
        }
        if let Some(tag) = last_answered.filter(|_| self.acknowledges) {
            acknowledge_through(tag, out);
        }
        Ok(used)
    }
}
