//! One connection's layers, stacked: TLS next to the socket, and WebSocket inside it.

use std::net::SocketAddr;

use corelane_wire::OutBuf;

use super::Transport;
use super::fault::Fault;
use super::handshakes::Stage;
use super::tls::Session;
use super::websocket::WebSocket;

/// A larger send is wrapped piece by piece, so that a slow reader does not hold a whole copy of a shared payload.
const MAX_PIECE_BYTES: usize = 128 * 1024;

/// Working space that all connections of a shard share.
#[derive(Default)]
pub(super) struct Scratch {
    records: Vec<u8>,
    plaintext: Vec<u8>,
    unmasked: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Received<'a> {
    pub bytes: &'a [u8],
    /// Said once, when the WebSocket opens.
    pub is_from_foreign_page: bool,
    /// Of the client's certificate. Said once, when the handshake ends.
    pub common_name: Option<Vec<u8>>,
    /// It came after `bytes`, and has ended the input.
    pub fault: Option<Fault>,
}

/// A layer has failed or is not open yet, so a send cannot be carried.
pub(super) struct Unusable;

pub(super) struct Tunnel {
    pub peer: SocketAddr,
    tls: Option<Box<Session>>,
    websocket: Option<WebSocket>,
    send: Option<InnerSend>,
}

struct InnerSend {
    buffer: OutBuf,
    wrapped_bytes: usize,
}

impl Tunnel {
    /// Plain TCP has none.
    pub fn new(transport: &Transport, peer: SocketAddr) -> Option<Self> {
        let tls = transport.tls.as_ref().map(|tls| Box::new(Session::new(tls.server_config())));
        let websocket = transport.websocket.then(WebSocket::default);
        (tls.is_some() || websocket.is_some()).then_some(Self { peer, tls, websocket, send: None })
    }

    pub fn handshake_stage(&self) -> Option<Stage> {
        self.tls.as_ref()?.handshake_stage()
    }

    pub fn has_input_ended(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_input_ended())
            || self.websocket.as_ref().is_some_and(WebSocket::has_input_ended)
    }

    pub fn has_output(&self) -> bool {
        self.send.is_some()
            || self.tls.as_ref().is_some_and(|tls| tls.has_output())
            || self.websocket.as_ref().is_some_and(WebSocket::has_output)
    }

    pub fn receive<'a>(&mut self, wire: &'a [u8], scratch: &'a mut Scratch) -> Received<'a> {
        if self.has_input_ended() {
            return Received::default();
        }
        let mut received = Received { bytes: wire, ..Received::default() };
        if let Some(tls) = &mut self.tls {
            scratch.plaintext.clear();
            received.fault = tls.read(wire, &mut scratch.records, &mut scratch.plaintext).err();
            received.bytes = &scratch.plaintext;
            received.common_name = tls.take_common_name();
        }
        if let Some(websocket) = &mut self.websocket {
            scratch.unmasked.clear();
            received.fault = websocket.read(received.bytes, &mut scratch.unmasked).err().or(received.fault);
            received.bytes = &scratch.unmasked;
            received.is_from_foreign_page = websocket.take_foreign_page();
        }
        received
    }

    pub fn begin_send(&mut self, buffer: OutBuf) {
        self.send = Some(InnerSend { buffer, wrapped_bytes: 0 });
    }

    /// The buffer of a send whose last piece has been written.
    pub fn take_finished_send(&mut self) -> Option<OutBuf> {
        self.send.take_if(|send| send.left_bytes() == 0).map(|send| send.buffer)
    }

    /// Appends what the layers have to say, the next piece of the send and, if it `is_last`, their goodbyes.
    pub fn write(&mut self, is_last: bool, scratch: &mut Scratch, wire: &mut Vec<u8>) -> Result<(), Unusable> {
        scratch.plaintext.clear();
        let plaintext = if self.tls.is_some() { &mut scratch.plaintext } else { &mut *wire };
        let framed = self.write_plaintext(is_last, plaintext);
        if let Some(tls) = &mut self.tls {
            // A close_notify would vouch for a send that was cut short.
            let is_whole = self.send.as_ref().is_none_or(|send| send.left_bytes() == 0);
            tls.write(&scratch.plaintext, is_last && is_whole, wire)?;
        }
        framed
    }

    fn write_plaintext(&mut self, is_last: bool, out: &mut Vec<u8>) -> Result<(), Unusable> {
        let mut send = self.send.as_mut().filter(|send| send.left_bytes() > 0);
        if let Some(websocket) = &mut self.websocket
            && send.as_ref().is_none_or(|send| send.wrapped_bytes == 0)
        {
            websocket.write_answers(out);
            if let Some(send) = &send {
                websocket.begin_frame(send.left_bytes(), out)?;
            }
        }
        if let Some(send) = &mut send {
            send.copy_piece(out);
        }
        if let Some(websocket) = &mut self.websocket
            && is_last
            && send.is_none_or(|send| send.left_bytes() == 0)
        {
            websocket.write_close(out);
        }
        Ok(())
    }
}

impl InnerSend {
    fn left_bytes(&self) -> usize {
        self.buffer.len() - self.wrapped_bytes
    }

    fn copy_piece(&mut self, out: &mut Vec<u8>) {
        let piece_bytes = self.left_bytes().min(MAX_PIECE_BYTES);
        let end = out.len() + piece_bytes;
        out.reserve(piece_bytes);
        for slice in self.buffer.slices(self.wrapped_bytes) {
            out.extend_from_slice(&slice[..slice.len().min(end - out.len())]);
            if out.len() == end {
                break;
            }
        }
        self.wrapped_bytes += piece_bytes;
    }
}
