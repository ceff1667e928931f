//! What an event loop needs from a protocol once set-up is over. Each call handles a batch, and touches no socket.

use std::ops::Range;

use crate::connection::Connection;
use crate::error::{Error, Fault};
use crate::stamp::Stamp;

/// Payload encoded for one write. It bounds the out buffer, and keeps it in the CPU's cache.
pub const BATCH_BYTES: usize = 128 << 10;
pub const MISSING_PROPERTIES: Fault = Fault::Unexpected("a message without the properties that it was published with");

/// A logged-in connection and the codec that speaks on it.
pub struct Client<C: ?Sized> {
    /// How an error names it.
    pub label: String,
    pub connection: Connection,
    pub codec: Box<C>,
}

impl<C: Codec + ?Sized> Client<C> {
    pub fn blame(&self, fault: Fault) -> Error {
        Error::Client { client: self.label.clone(), fault }
    }

    /// Writes what the socket takes, and says whether that was everything.
    pub fn flush(&mut self) -> Result<bool, Error> {
        self.connection.flush().map_err(|fault| self.blame(fault))
    }

    pub fn keep_alive(&mut self) {
        self.connection.out.extend_from_slice(self.codec.keep_alive());
    }

    /// Says goodbye if the socket takes it at once. The run is over, so a failure changes nothing.
    pub fn leave(mut self) {
        self.connection.out.extend_from_slice(self.codec.farewell());
        let _ = self.connection.flush();
    }
}

impl Client<dyn SubscriberCodec> {
    /// Returns once the broker knows that we are away. Deliveries until then go unacknowledged.
    pub fn leave_and_wait(&mut self, scratch: &mut [u8], arrivals: &mut Arrivals) -> Result<(), Error> {
        let Self { connection, codec, .. } = self;
        let parted =
            connection.part(codec.farewell(), scratch, |input| codec.handle_input(input, &mut Vec::new(), arrivals));
        parted.map_err(|fault| self.blame(fault))
    }
}

pub trait Codec: Send {
    fn keep_alive(&self) -> &'static [u8];

    /// The bytes that end the connection politely.
    fn farewell(&self) -> &'static [u8];
}

pub trait PublisherCodec: Codec {
    /// Appends one message for each sequence number.
    fn publish(&mut self, sequences: Range<u64>, due_ns: u64, out: &mut Vec<u8>);

    /// Takes the whole packets at the front of `input`, and returns their size.
    fn handle_input(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, Fault>;

    /// How many messages the broker has acknowledged. `None` if it never does.
    fn acknowledged(&self) -> Option<u64>;

    /// The broker's own limit on unacknowledged messages.
    fn max_unacknowledged(&self) -> u16 {
        u16::MAX
    }
}

pub trait SubscriberCodec: Codec {
    /// Takes the whole packets at the front of `input`, acknowledges them, and returns their size.
    fn handle_input(&mut self, input: &[u8], out: &mut Vec<u8>, arrivals: &mut Arrivals) -> Result<usize, Fault>;
}

/// The deliveries of one read.
pub struct Arrivals {
    payload_bytes: usize,
    pub stamps: Vec<Stamp>,
    /// Deliveries of another size than was sent.
    pub misshapen: u64,
}

impl Arrivals {
    pub fn expecting(payload_bytes: usize) -> Self {
        Self { payload_bytes, stamps: Vec::new(), misshapen: 0 }
    }

    #[inline]
    pub fn record(&mut self, payload_start: &[u8], payload_bytes: usize) {
        match Stamp::read(payload_start) {
            Some(stamp) if payload_bytes == self.payload_bytes => self.stamps.push(stamp),
            _ => self.misshapen += 1,
        }
    }
}
