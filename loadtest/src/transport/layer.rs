//! A protocol on top of another transport, and the buffering that any such protocol needs.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use super::Transport;

const MAX_BYTES_PER_WRITE: usize = 256 * 1024;

/// Works on memory only. Each call appends to `wire` whatever is ready to be sent.
pub trait Layer: Send {
    /// Keeps `payload` back until the handshake is over.
    fn encode(&mut self, payload: &[u8], wire: &mut Vec<u8>) -> io::Result<()>;

    fn decode(&mut self, input: &[u8], payload: &mut Vec<u8>, wire: &mut Vec<u8>) -> io::Result<()>;

    /// Whether the broker has said goodbye.
    fn has_ended(&self) -> bool;
}

pub struct Layered<L> {
    layer: L,
    below: Box<dyn Transport>,
    decoded: Backlog,
    unsent: Backlog,
    is_below_drained: bool,
}

impl<L: Layer> Layered<L> {
    pub fn new(layer: L, below: Box<dyn Transport>) -> Self {
        Self { layer, below, decoded: Backlog::default(), unsent: Backlog::default(), is_below_drained: false }
    }
}

impl<L: Layer> Transport for Layered<L> {
    fn socket(&self) -> &TcpStream {
        self.below.socket()
    }

    fn short_read_drains(&self) -> bool {
        self.is_below_drained && !self.layer.has_ended()
    }
}

impl<L: Layer> Read for Layered<L> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.rest().is_empty() && !self.layer.has_ended() {
            // A handshake goes on only once our part of it is out. A full socket must not stop the reading.
            match self.flush() {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
            let count = self.below.read(buffer)?;
            if count == 0 {
                return Ok(0);
            }
            self.is_below_drained = count < buffer.len() && self.below.short_read_drains();
            self.layer.decode(&buffer[..count], &mut self.decoded.bytes, &mut self.unsent.bytes)?;
        }
        let count = self.decoded.rest().read(buffer)?;
        self.decoded.consume(count);
        Ok(count)
    }
}

impl<L: Layer> Write for Layered<L> {
    fn write(&mut self, payload: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let count = payload.len().min(MAX_BYTES_PER_WRITE);
        self.layer.encode(&payload[..count], &mut self.unsent.bytes)?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.unsent.rest().is_empty() {
            match self.below.write(self.unsent.rest())? {
                0 => return Err(ErrorKind::BrokenPipe.into()),
                count => self.unsent.consume(count),
            }
        }
        self.below.flush()
    }
}

#[derive(Default)]
struct Backlog {
    bytes: Vec<u8>,
    consumed_bytes: usize,
}

impl Backlog {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.consumed_bytes..]
    }

    fn consume(&mut self, count: usize) {
        self.consumed_bytes += count;
        if self.rest().is_empty() {
            self.bytes.clear();
            self.consumed_bytes = 0;
        }
    }
}
