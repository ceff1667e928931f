//! What a driver feeds: the contract between the sockets and whatever lives on a shard's thread.

use std::net::SocketAddr;
use std::time::Instant;

use corelane_wire::OutBuf;

/// Names a connection on one shard. The engine chooses it, from a dense range, and may use it again
/// after [`Engine::handle_closed`] or [`Engine::handle_detached`].
pub type Token = u32;

/// How a socket came to this shard.
pub enum Arrival<Parcel> {
    /// Just accepted, by the listener with this index.
    Accepted { listener: usize, peer: SocketAddr },
    /// Handed over by another shard.
    Moved(Parcel),
}

/// What an engine asks of its driver. Actions for a connection that is gone are ignored.
#[derive(Debug)]
pub enum Action {
    /// Write all of this, then call [`Engine::handle_sent`]. A connection has one send at a time.
    Send(Token, OutBuf),
    /// The connection is logged in and will not move, so the driver may read ahead.
    Placed(Token),
    /// Stop reading. Input that the driver already has may still arrive, and a dead peer is still noticed.
    Pause(Token),
    Resume(Token),
    /// Close now, giving up a send that has not finished. What the kernel has taken still reaches the peer.
    Close(Token),
    /// Stop reading, call [`Engine::handle_detached`], and pass the socket to another shard. Asked only before
    /// [`Action::Placed`], and with no send under way.
    Move {
        token: Token,
        shard: usize,
    },
}

/// One shard's work, as its driver sees it.
///
/// A turn of the loop is `begin_turn`, any number of `handle_*` calls, `end_turn`, and `poll_action` until it
/// is empty. `handle_*` may also be called between two polls. The driver then waits for a socket, its doorbell or
/// the `deadline`.
pub trait Engine {
    /// What travels with a socket to another shard.
    type Parcel: Send + 'static;

    fn begin_turn(&mut self, now: Instant);
    fn handle_open(&mut self, arrival: Arrival<Self::Parcel>) -> Token;
    fn handle_input(&mut self, token: Token, bytes: &[u8]);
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
