//! What a driver feeds: the contract between the sockets and whatever lives on a shard's thread.

use std::net::SocketAddr;
use std::time::Instant;

pub use corelane_core::Token;
pub use corelane_shard::Action;
use corelane_wire::OutBuf;

/// How a socket came to this shard.
pub enum Arrival<Parcel> {
    /// Just accepted, by the listener with this index.
    Accepted { listener: usize, peer: SocketAddr },
    /// Handed over by another shard.
    Moved(Parcel),
}

/// One shard's work, as its driver sees it.
///
/// A turn of the loop is `begin_turn`, any number of `handle_*` calls, `end_turn`, and `poll_action` until it
/// is empty. `handle_*` may also be called between two polls. The driver then waits for a socket, its doorbell or
/// the `deadline`. The engine chooses each [`Token`], from a dense range, and may use it again after `handle_closed`
/// or `handle_detached`.
pub trait Engine {
    /// What travels with a socket to another shard.
    type Parcel: Send + 'static;

    fn begin_turn(&mut self, now: Instant);
    fn handle_open(&mut self, arrival: Arrival<Self::Parcel>) -> Token;
    /// The connection is a WebSocket from a page that loopback did not serve, or through a proxy, so its address
    /// says nothing about who is speaking. Called before any input.
    fn handle_foreign_page(&mut self, _token: Token) {}
    /// The peer has shown a valid certificate with this common name. Called before any input.
    fn handle_certificate(&mut self, _token: Token, _common_name: &[u8]) {}
    fn handle_input(&mut self, token: Token, bytes: &[u8]);
    /// The part of a large packet that has come. The driver may read into its spare capacity, and then calls
    /// `handle_appended` in place of `handle_input`.
    fn large_packet(&mut self, _token: Token) -> Option<&mut Vec<u8>> {
        None
    }
    fn handle_appended(&mut self, _token: Token, _count: usize) {}
    /// A send has finished, and its buffer comes back.
    fn handle_sent(&mut self, token: Token, buffer: OutBuf);
    /// The socket is closed, by either side. It is the last call for a connection that has not moved.
    fn handle_closed(&mut self, token: Token);
    /// The last call for a connection that moves.
    fn handle_detached(&mut self, token: Token) -> Self::Parcel;
    fn end_turn(&mut self);
    fn poll_action(&mut self) -> Option<Action>;
    /// When the next turn is due even if nothing happens. A time that has passed means at once.
    fn deadline(&mut self) -> Option<Instant>;
    /// The engine has stopped, and the driver may return.
    fn is_finished(&self) -> bool;
}
