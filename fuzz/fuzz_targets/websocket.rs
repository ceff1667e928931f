//! The upgrade request and the frames behind it, through the transport layer to an engine that echoes.
//!
//! The first byte picks how the bytes are cut and, if it is odd, puts a good request before them.
#![no_main]

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::replace;
use std::time::Instant;

use corelane_fuzz::pieces;
use corelane_io::{Action, Arrival, Engine, Token, Transport, Transports};
use corelane_wire::OutBuf;
use tungstenite::protocol::Role;
use tungstenite::{Error, Message, WebSocket};

const REQUEST: &[u8] = b"GET /mqtt HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: x, mqtt\r\n\
    Origin: http://[::1]:80\r\n\r\n";

libfuzzer_sys::fuzz_target!(init: corelane_fuzz::sow("websocket", seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some((&first, bytes)) = input.split_first() else { return };
    let has_good_request = first & 1 == 1;
    let stream = if has_good_request { [REQUEST, bytes].concat() } else { bytes.to_vec() };
    let (whole, cut) = (run(&stream, 0), run(&stream, first.max(1)));
    assert_eq!(whole.seen, cut.seen, "cutting the bytes changed the outcome");
    assert_eq!(whole.response, cut.response);

    let is_upgraded = whole.response.starts_with(b"HTTP/1.1 101 ");
    assert!(is_upgraded || (whole.seen.payloads.is_empty() && !has_good_request));
    assert!(is_upgraded || whole.seen.is_closed != whole.response.is_empty(), "a refusal is an answer and a close");
    for Run { seen, frames, .. } in [&whole, &cut].into_iter().filter(|_| is_upgraded) {
        let (echo, end) = read_with_tungstenite(frames, Role::Client);
        assert_eq!((&echo, end), (&seen.payloads, if seen.is_closed { End::Closed } else { End::Open }));
    }
    if has_good_request {
        // It holds back a message that is not whole, and finds a bad frame only once all of that has come.
        let (payloads, end) = read_with_tungstenite(bytes, Role::Server);
        assert!(whole.seen.payloads.starts_with(&payloads));
        assert!(whole.seen.is_closed || end == End::Open, "a frame that ends the connection was let through");
    }
}

/// What the engine inside the transport has been told.
#[derive(Debug, Default, PartialEq)]
struct Seen {
    payloads: Vec<u8>,
    is_foreign_page: bool,
    is_closed: bool,
}

struct Run {
    seen: Seen,
    response: Vec<u8>,
    frames: Vec<u8>,
}

fn run(stream: &[u8], cut: u8) -> Run {
    let (seen, mut output) = (RefCell::<Seen>::default(), Vec::new());
    let echo = Echo { seen: &seen, echoed_bytes: 0, is_sending: false };
    let mut engine = Transports::new(echo, [Transport { tls: None, websocket: true }].into());
    let token = engine.handle_open(Arrival::Accepted { listener: 0, peer: ([127, 0, 0, 1], 50_000).into() });
    let now = Instant::now();
    for piece in pieces(stream, cut).map(Some).chain([None; 3]) {
        engine.begin_turn(now);
        piece.filter(|_| !seen.borrow().is_closed).into_iter().for_each(|piece| engine.handle_input(token, piece));
        engine.end_turn();
        while let Some(action) = engine.poll_action().filter(|_| !seen.borrow().is_closed) {
            match action {
                Action::Send(_, buffer) => {
                    buffer.slices(0).for_each(|slice| output.extend_from_slice(slice));
                    engine.handle_sent(token, buffer);
                }
                Action::Close(_) => engine.handle_closed(token),
                _ => {}
            }
        }
    }
    let response_bytes = output.windows(4).position(|end| end == b"\r\n\r\n").map_or(0, |at| at + 4);
    Run { seen: seen.take(), frames: output.split_off(response_bytes), response: output }
}

struct Echo<'a> {
    seen: &'a RefCell<Seen>,
    echoed_bytes: usize,
    is_sending: bool,
}

impl Engine for Echo<'_> {
    type Parcel = ();

    fn begin_turn(&mut self, _: Instant) {}

    fn handle_open(&mut self, _: Arrival<()>) -> Token {
        0
    }

    fn handle_foreign_page(&mut self, _: Token) {
        self.seen.borrow_mut().is_foreign_page = true;
    }

    fn handle_input(&mut self, _: Token, bytes: &[u8]) {
        self.seen.borrow_mut().payloads.extend_from_slice(bytes);
    }

    fn handle_sent(&mut self, _: Token, _: OutBuf) {
        self.is_sending = false;
    }

    fn handle_closed(&mut self, _: Token) {
        self.seen.borrow_mut().is_closed = true;
    }

    fn handle_detached(&mut self, _: Token) {}

    fn end_turn(&mut self) {}

    fn poll_action(&mut self) -> Option<Action> {
        let payloads = &self.seen.borrow().payloads;
        if self.echoed_bytes == payloads.len() || replace(&mut self.is_sending, true) {
            return None;
        }
        let mut buffer = OutBuf::default();
        buffer.tail().extend_from_slice(&payloads[replace(&mut self.echoed_bytes, payloads.len())..]);
        Some(Action::Send(0, buffer))
    }

    fn deadline(&mut self) -> Option<Instant> {
        None
    }

    fn is_finished(&self) -> bool {
        false
    }
}

#[derive(Debug, PartialEq)]
enum End {
    Open,
    Closed,
    Broken,
}

/// The binary messages in `frames`, as another implementation reads them.
fn read_with_tungstenite(frames: &[u8], role: Role) -> (Vec<u8>, End) {
    let config = tungstenite::protocol::WebSocketConfig::default().read_buffer_size(1024).max_frame_size(Some(1 << 16));
    let (mut socket, mut payloads) = (WebSocket::from_raw_socket(Arrived(frames), role, Some(config)), Vec::new());
    let end = loop {
        match socket.read() {
            Ok(Message::Binary(payload)) => payloads.extend_from_slice(&payload),
            Ok(Message::Ping(_) | Message::Pong(_)) => {}
            Ok(Message::Close(_)) => break End::Closed,
            Err(Error::Io(_) | Error::Capacity(_)) => break End::Open,
            _ => break End::Broken,
        }
    };
    (payloads, end)
}

/// A socket that stays open, and takes whatever is written.
struct Arrived<'a>(&'a [u8]);

impl Read for Arrived<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
    }
}

impl Write for Arrived<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let frames =
        b"\x02\x82maskab\x89\x81maskp\x80\xfe\0\x03maskcde\x82\xff\0\0\0\0\0\0\0\x01maskf\x88\x82\0\0\0\0\x03\xe8";
    vec![[&[1], &frames[..]].concat(), [&[2], REQUEST, frames].concat()]
}
