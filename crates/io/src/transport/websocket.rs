//! One connection's WebSocket (RFC 6455). MQTT ignores message boundaries, so payloads are passed on as they come.

use std::io::Cursor;
use std::mem;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::fault::Fault;
use super::tunnel::Unusable;
use super::upgrade;

const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;

#[derive(Default)]
pub(super) struct WebSocket {
    state: State,
    /// The HTTP response, until it is written.
    response: Vec<u8>,
    is_foreign_page: bool,
}

enum State {
    /// With the request so far.
    Upgrading(Vec<u8>),
    Refused,
    Open(Frames),
}

impl Default for State {
    fn default() -> Self {
        Self::Upgrading(Vec::new())
    }
}

impl WebSocket {
    pub fn has_input_ended(&self) -> bool {
        matches!(self.state, State::Refused | State::Open(Frames { close_code: Some(_), .. }))
    }

    pub fn has_output(&self) -> bool {
        !self.response.is_empty() || matches!(self.state, State::Open(Frames { pong: Some(_), .. }))
    }

    pub fn take_foreign_page(&mut self) -> bool {
        mem::take(&mut self.is_foreign_page)
    }

    /// Appends the payloads in `input` to `unmasked`.
    pub fn read(&mut self, input: &[u8], unmasked: &mut Vec<u8>) -> Result<(), Fault> {
        let request = match &mut self.state {
            State::Open(frames) => return frames.read(input, unmasked),
            State::Refused => return Ok(()),
            State::Upgrading(request) => request,
        };
        let earlier_bytes = request.len();
        request.extend_from_slice(&input[..input.len().min(upgrade::MAX_REQUEST_BYTES - earlier_bytes)]);
        match upgrade::answer(request, &mut self.response) {
            Ok(None) => Ok(()),
            Ok(Some(upgrade)) => {
                self.is_foreign_page = upgrade.is_foreign_page;
                self.state = State::Open(Frames::default());
                self.read(&input[upgrade.request_bytes.saturating_sub(earlier_bytes)..], unmasked)
            }
            Err(refusal) => {
                self.state = State::Refused;
                Err(Fault::Request(refusal))
            }
        }
    }

    /// Like the next two, only between frames.
    pub fn write_answers(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&mem::take(&mut self.response));
        if let State::Open(frames) = &mut self.state
            && let Some(payload) = frames.pong.take()
        {
            write_control(Control::Pong, &payload, out);
        }
    }

    pub fn begin_frame(&self, payload_bytes: usize, out: &mut Vec<u8>) -> Result<(), Unusable> {
        let State::Open(_) = self.state else { return Err(Unusable) };
        write_header(OpCode::Data(Data::Binary), payload_bytes, out);
        Ok(())
    }

    pub fn write_close(&self, out: &mut Vec<u8>) {
        if let State::Open(frames) = &self.state {
            let code = frames.close_code.unwrap_or(CloseCode::Normal);
            write_control(Control::Close, &u16::from(code).to_be_bytes(), out);
        }
    }
}

#[derive(Default)]
struct Frames {
    header: [u8; MAX_HEADER_BYTES],
    header_bytes: usize,
    /// The frame whose header has been read.
    frame: Option<Frame>,
    is_in_message: bool,
    control_payload: Vec<u8>,
    /// Only the latest ping is answered (section 5.5.3), so pings cannot pile up.
    pong: Option<Vec<u8>>,
    /// Set once the input has ended.
    close_code: Option<CloseCode>,
}

struct Frame {
    control: Option<Control>,
    left_bytes: u64,
    /// Turned so that it starts at the next byte.
    mask: [u8; 4],
}

impl Frames {
    fn read(&mut self, input: &[u8], unmasked: &mut Vec<u8>) -> Result<(), Fault> {
        self.read_frames(input, unmasked).inspect_err(|fault| {
            let is_text = matches!(fault, Fault::TextFrame);
            self.close_code = Some(if is_text { CloseCode::Unsupported } else { CloseCode::Protocol });
        })
    }

    fn read_frames(&mut self, mut input: &[u8], unmasked: &mut Vec<u8>) -> Result<(), Fault> {
        while !input.is_empty() && self.close_code.is_none() {
            let mut frame = match self.frame.take() {
                Some(frame) => frame,
                None => match self.read_header(&mut input)? {
                    Some(frame) => frame,
                    None => break,
                },
            };
            let payload;
            (payload, input) = input.split_at(frame.left_bytes.min(input.len() as u64) as usize);
            frame.unmask(payload, if frame.control.is_some() { &mut self.control_payload } else { unmasked });
            match frame.control {
                _ if frame.left_bytes > 0 => self.frame = Some(frame),
                Some(control) => self.obey(control)?,
                None => {}
            }
        }
        Ok(())
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<Frame>, Fault> {
        let earlier_bytes = mem::take(&mut self.header_bytes);
        let header = match input.first_chunk::<MAX_HEADER_BYTES>() {
            Some(header) if earlier_bytes == 0 => header,
            _ => {
                let known_bytes = (earlier_bytes + input.len()).min(MAX_HEADER_BYTES);
                self.header[earlier_bytes..known_bytes].copy_from_slice(&input[..known_bytes - earlier_bytes]);
                &self.header[..known_bytes]
            }
        };
        let mut cursor = Cursor::new(header);
        match FrameHeader::parse(&mut cursor).map_err(|_| Fault::Frame("has an unknown opcode"))? {
            Some((header, payload_bytes)) => {
                *input = &input[cursor.position() as usize - earlier_bytes..];
                self.check(&header, payload_bytes).map(Some)
            }
            None => {
                self.header_bytes = header.len();
                Ok(None)
            }
        }
    }

    fn check(&mut self, header: &FrameHeader, payload_bytes: u64) -> Result<Frame, Fault> {
        let mask = header.mask.ok_or(Fault::Frame("is not masked"))?;
        if header.rsv1 || header.rsv2 || header.rsv3 || payload_bytes > i64::MAX as u64 {
            return Err(Fault::Frame("has a reserved bit set"));
        }
        let control = match header.opcode {
            OpCode::Control(control) if header.is_final && payload_bytes <= MAX_CONTROL_BYTES => Some(control),
            OpCode::Control(_) => return Err(Fault::Frame("is too long or fragmented for a control frame")),
            OpCode::Data(Data::Text) => return Err(Fault::TextFrame),
            OpCode::Data(data) if (data == Data::Continue) != self.is_in_message => {
                return Err(Fault::Frame("is out of place among a message's fragments"));
            }
            OpCode::Data(_) => {
                self.is_in_message = !header.is_final;
                None
            }
        };
        Ok(Frame { control, left_bytes: payload_bytes, mask })
    }

    fn obey(&mut self, control: Control) -> Result<(), Fault> {
        let payload = mem::take(&mut self.control_payload);
        match control {
            Control::Ping => self.pong = Some(payload),
            Control::Close if !is_legal_close(&payload) => {
                return Err(Fault::Frame("has an illegal close code or reason"));
            }
            Control::Close => self.close_code = Some(CloseCode::Normal),
            Control::Pong | Control::Reserved(_) => {}
        }
        Ok(())
    }
}

impl Frame {
    fn unmask(&mut self, payload: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(payload);
        let mask = u32::from_le_bytes(self.mask);
        let (words, rest) = out[start..].as_chunks_mut();
        words.iter_mut().for_each(|word| *word = (u32::from_le_bytes(*word) ^ mask).to_le_bytes());
        rest.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        self.mask = mask.rotate_right(8 * rest.len() as u32).to_le_bytes();
        self.left_bytes -= payload.len() as u64;
    }
}

/// Nothing, or a code that may be sent and a reason in UTF-8 (sections 5.5.1 and 7.4).
fn is_legal_close(payload: &[u8]) -> bool {
    payload.split_first_chunk().map_or(payload.is_empty(), |(code, reason)| {
        CloseCode::from(u16::from_be_bytes(*code)).is_allowed() && str::from_utf8(reason).is_ok()
    })
}

fn write_control(control: Control, payload: &[u8], out: &mut Vec<u8>) {
    write_header(OpCode::Control(control), payload.len(), out);
    out.extend_from_slice(payload);
}

fn write_header(opcode: OpCode, payload_bytes: usize, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = FrameHeader { opcode, ..FrameHeader::default() }.format(payload_bytes as u64, out);
}
