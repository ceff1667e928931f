//! What each driver supplies to the event loop: non-blocking sockets, and news of them.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::Token;
use crate::sends::Outgoing;

/// A debug build writes this over each buffer that a driver has finished with, so that a stale read corrupts a test.
pub(crate) const POISON: u8 = 0xDB;

/// What changed on a socket. Each change is reported once, and a report may be spurious unless it is `dead`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Readiness {
    pub readable: bool,
    pub writable: bool,
    /// The peer has sent its last byte, so no further report will prompt the read that finds the end.
    pub input_ended: bool,
    /// The connection was reset, or timed out.
    pub dead: bool,
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only io_uring reads ahead"))]
pub(crate) enum Event<'input> {
    Ready(Readiness),
    /// Bytes that were read ahead.
    Input(&'input [u8]),
    /// Reading ahead is over, whether asked or not, and all that it took has been reported. A read finds out why.
    ReadAheadStopped,
}

pub(crate) trait Sockets {
    /// After a short read or write, or one that would block, an [`Event::Ready`] says when to try again.
    type Stream: Read + Write;

    fn adopt(&mut self, token: Token, stream: TcpStream) -> io::Result<()>;
    fn stream(&mut self, token: Token) -> Option<&mut Self::Stream>;
    /// Forgets a socket, leaving it open.
    fn release(&mut self, token: Token) -> Option<TcpStream>;
    /// Hands over what the last wait found.
    fn drain_events(&mut self, handle: impl FnMut(Token, Event<'_>));

    /// Reads into the spare capacity of `packet`. `None` if this driver cannot.
    fn read_into(&mut self, _token: Token, _packet: &mut Vec<u8>) -> Option<io::Result<usize>> {
        None
    }

    /// Writes to each socket once, without waiting.
    fn write_batch(&mut self, batch: &mut [Outgoing]) {
        for outgoing in batch {
            if let Some(stream) = self.stream(outgoing.token) {
                outgoing.write_to(stream);
            }
        }
    }

    /// Offers to let the driver read this socket by itself, and returns whether it will.
    fn start_read_ahead(&mut self, _token: Token) -> bool {
        false
    }

    fn stop_read_ahead(&mut self, _token: Token) {}

    /// For a driver that would not otherwise notice the death of a socket that nobody reads.
    fn set_paused(&mut self, _token: Token, _paused: bool) {}
}
