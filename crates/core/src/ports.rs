//! Connections as both protocols see them: an output buffer, and the reasons not to read.

use std::mem::{replace, take};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, Weak};

use corelane_wire::OutBuf;
use slab::Slab;

use crate::ids::{ConnectionId, Millis, Name, Protocol, ShardId, Token};
use crate::report::{History, Pace};
use crate::tickets::Ticket;

/// The output at which a connection takes no more deliveries.
const OUTPUT_BYTES: usize = 512 << 10;
/// The same, while the shard is over its budget for output.
const SCARCE_OUTPUT_BYTES: usize = 4 << 10;
const MOST_SPARE_BYTES: usize = 16 << 20;
const NO_SILENCE_LIMIT: NonZeroU32 = NonZeroU32::MAX;

/// Who is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub protocol: Protocol,
    /// The index of the listener that took it.
    pub listener: u8,
    /// A web page from another origin is not trusted for being on this machine.
    pub is_foreign_page: bool,
    /// It is the management API, which has checked the login of `identity` already.
    pub is_internal: bool,
    /// It has gone, and what it left is read whatever holds it.
    pub is_excused: bool,
    /// The common name of its certificate. The box halves what the many without one pay.
    pub identity: Option<Box<Name>>,
}

impl Peer {
    pub fn new(address: SocketAddr, protocol: Protocol) -> Self {
        Self {
            address,
            protocol,
            listener: 0,
            is_foreign_page: false,
            is_internal: false,
            is_excused: false,
            identity: None,
        }
    }
}

struct Port {
    peer: Peer,
    serial: u32,
    history: History,
    /// Only while there is output, so that an idle connection pays for a pointer.
    out: Option<Box<OutBuf>>,
    /// The output may leave only once this is done.
    gate: Option<Ticket>,
    /// Set at login: the longest silence, or `NO_SILENCE_LIMIT`.
    silence_ms: Option<NonZeroU32>,
    /// The reasons for which its publishes must wait, and how many of them are a filling disk.
    holds: u32,
    blocks: u32,
    /// Alive while its password is being checked.
    password_check: Option<Arc<()>>,
    has_wrong_password: bool,
    is_anonymous: bool,
    is_waiting: bool,
    is_closing: bool,
    /// Why it ends has been recorded.
    is_explained: bool,
    is_changed: bool,
    wants_room: bool,
    awaits_receipts: bool,
}

impl Port {
    #[inline]
    fn output_bytes(&self) -> usize {
        self.out.as_ref().map_or(0, |out| out.len())
    }
}

pub struct Ports {
    shard: ShardId,
    ports: Slab<Port>,
    serial: u32,
    /// Ports that the shard must look at before the turn ends.
    changed: Vec<Token>,
    /// Ports that may be read again.
    readable: Vec<Token>,
    awaiting_receipts: Vec<Token>,
    budget_bytes: usize,
    unsent_bytes: usize,
    spare: Vec<OutBuf>,
    spare_bytes: usize,
    #[expect(clippy::vec_box, reason = "the boxes are what is used again")]
    empty_boxes: Vec<Box<OutBuf>>,
}

/// What a protocol does with its connections.
impl Ports {
    #[inline]
    pub fn id(&self, token: Token) -> ConnectionId {
        ConnectionId { shard: self.shard, token, serial: self.port(token).serial }
    }

    pub fn peer(&self, token: Token) -> &Peer {
        &self.port(token).peer
    }

    /// The client has published a message.
    #[inline]
    pub fn count_received(&mut self, token: Token) {
        self.ports[token as usize].history.received_messages += 1;
    }

    /// The client has been given a message.
    #[inline]
    pub fn count_sent(&mut self, token: Token) {
        self.ports[token as usize].history.sent_messages += 1;
    }

    pub fn history(&self, token: Token) -> History {
        self.port(token).history
    }

    /// It acts as `guest` without having given a name.
    pub fn is_anonymous(&self, token: Token) -> bool {
        self.port(token).is_anonymous
    }

    /// Appends to the output, which leaves at the end of the turn.
    #[inline]
    pub fn write<T>(&mut self, token: Token, write: impl FnOnce(&mut OutBuf) -> T) -> T {
        let port = &mut self.ports[token as usize];
        let out = port.out.get_or_insert_with(|| {
            let mut out = self.empty_boxes.pop().unwrap_or_default();
            *out = self.spare.pop().unwrap_or_default();
            self.spare_bytes -= out.capacity();
            if !replace(&mut port.is_changed, true) {
                self.changed.push(token);
            }
            out
        });
        let before = out.len();
        let result = write(out);
        self.unsent_bytes += out.len() - before;
        result
    }

    /// Whether the output can take a delivery. If not, `Frontend::handle_room` follows when it can.
    #[inline]
    pub fn has_room(&mut self, token: Token) -> bool {
        let limit = if self.unsent_bytes < self.budget_bytes { OUTPUT_BYTES } else { SCARCE_OUTPUT_BYTES };
        let port = &mut self.ports[token as usize];
        let has_room = port.output_bytes() < limit;
        port.wants_room |= !has_room;
        has_room
    }

    /// False while the connection waits for an answer, is held, or is closing.
    #[inline]
    pub fn may_read(&self, token: Token) -> bool {
        let port = self.port(token);
        (port.holds == 0 || port.peer.is_excused) && !port.is_waiting && !port.is_closing
    }

    /// Ends the login deadline. From now on a silence of `silence_ms` ends the connection, unless that is 0.
    pub fn log_in(&mut self, token: Token, silence_ms: Millis) {
        let limit_ms = u32::try_from(silence_ms).ok().and_then(NonZeroU32::new);
        self.touch(token).silence_ms = Some(limit_ms.unwrap_or(NO_SILENCE_LIMIT));
    }

    /// Closes the connection once its output has left. Nothing more is read.
    pub fn close(&mut self, token: Token) {
        self.touch(token).is_closing = true;
    }

    /// Asks for `Frontend::handle_receipts`.
    #[inline]
    pub fn await_receipts(&mut self, token: Token) {
        if !replace(&mut self.ports[token as usize].awaits_receipts, true) {
            self.awaiting_receipts.push(token);
        }
    }
}

/// What the hub does with them.
impl Ports {
    pub(crate) fn new(shard: ShardId, budget_bytes: usize) -> Self {
        Self {
            shard,
            ports: Slab::new(),
            serial: 0,
            changed: Vec::new(),
            readable: Vec::new(),
            awaiting_receipts: Vec::new(),
            budget_bytes,
            unsent_bytes: 0,
            spare: Vec::new(),
            spare_bytes: 0,
            empty_boxes: Vec::new(),
        }
    }

    #[inline]
    fn port(&self, token: Token) -> &Port {
        &self.ports[token as usize]
    }

    fn touch(&mut self, token: Token) -> &mut Port {
        let port = &mut self.ports[token as usize];
        if !replace(&mut port.is_changed, true) {
            self.changed.push(token);
        }
        port
    }

    fn live(&mut self, id: ConnectionId) -> Option<&mut Port> {
        self.ports.get_mut(id.token as usize).filter(|port| port.serial == id.serial)
    }

    pub(crate) fn gate(&mut self, token: Token, ticket: Ticket) {
        self.touch(token).gate = Some(ticket);
    }

    /// Stops reading until the answer comes. A connection asks one question at a time.
    pub fn wait(&mut self, token: Token) -> ConnectionId {
        self.ports[token as usize].is_waiting = true;
        self.id(token)
    }

    /// False if the connection has gone.
    pub fn end_wait(&mut self, id: ConnectionId) -> bool {
        let Some(port) = self.live(id) else { return false };
        port.is_waiting = false;
        self.readable.push(id.token);
        true
    }

    pub(crate) fn begin_password_check(&mut self, token: Token) -> (ConnectionId, Weak<()>) {
        let interest = Arc::downgrade(self.ports[token as usize].password_check.insert(Arc::new(())));
        (self.wait(token), interest)
    }

    pub(crate) fn end_password_check(&mut self, id: ConnectionId, is_right: bool) {
        if let Some(port) = self.live(id) {
            port.has_wrong_password = !is_right;
            self.end_wait(id);
        }
    }

    /// True the first time, unless the connection is the management API's own.
    pub(crate) fn claim_closing(&mut self, token: Token) -> bool {
        let port = &mut self.ports[token as usize];
        !replace(&mut port.is_explained, true) && !port.peer.is_internal
    }

    pub(crate) fn mark_anonymous(&mut self, token: Token) {
        self.ports[token as usize].is_anonymous = true;
    }

    pub(crate) fn has_wrong_password(&self, token: Token) -> bool {
        self.port(token).has_wrong_password
    }

    pub(crate) fn hold(&mut self, id: ConnectionId) {
        if let Some(port) = self.live(id) {
            port.holds += 1;
        }
    }

    pub(crate) fn release(&mut self, id: ConnectionId) {
        if let Some(port) = self.live(id) {
            port.holds -= 1;
            self.readable.push(id.token);
        }
    }

    /// Adds or lifts a hold for a filling disk. True if it is the connection's first, or was its last.
    pub(crate) fn set_blocked(&mut self, id: ConnectionId, blocked: bool) -> bool {
        if blocked {
            self.hold(id)
        } else {
            self.release(id)
        }
        self.live(id).is_some_and(|port| {
            port.blocks = if blocked { port.blocks + 1 } else { port.blocks - 1 };
            port.blocks == u32::from(blocked)
        })
    }
}

/// What the shard does with them.
impl Ports {
    pub fn open(&mut self, peer: Peer, opened_at: Millis) -> Token {
        self.serial = self.serial.wrapping_add(1);
        self.ports.insert(Port {
            peer,
            serial: self.serial,
            history: History { opened_at, received_messages: 0, sent_messages: 0 },
            out: None,
            gate: None,
            silence_ms: None,
            holds: 0,
            blocks: 0,
            password_check: None,
            has_wrong_password: false,
            is_anonymous: false,
            is_waiting: false,
            is_closing: false,
            is_explained: false,
            is_changed: false,
            wants_room: false,
            awaits_receipts: false,
        }) as Token
    }

    pub fn remove(&mut self, token: Token) {
        if let Some((buffer, _)) = self.take_output(token) {
            self.recycle(buffer);
        }
        self.ports.remove(token as usize);
    }

    /// The lists below may name a connection that has gone, or whose token has been used again.
    pub fn contains(&self, token: Token) -> bool {
        self.ports.contains(token as usize)
    }

    /// Moves the changed ports into `tokens`, which is empty.
    pub fn take_changed(&mut self, tokens: &mut Vec<Token>) {
        std::mem::swap(&mut self.changed, tokens);
        tokens.retain(|&token| self.ports.get_mut(token as usize).is_some_and(|port| take(&mut port.is_changed)));
    }

    /// Moves the ports that await receipts into `tokens`, which is empty.
    pub fn take_awaiting_receipts(&mut self, tokens: &mut Vec<Token>) {
        std::mem::swap(&mut self.awaiting_receipts, tokens);
        tokens.retain(|&token| self.ports.get_mut(token as usize).is_some_and(|port| take(&mut port.awaits_receipts)));
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }

    pub fn identify(&mut self, token: Token, identity: Name) {
        self.ports[token as usize].peer.identity = Some(Box::new(identity));
    }

    /// Whether the time so far has gone to checking its password, and so does not count against its login.
    pub fn take_login_excuse(&mut self, token: Token) -> bool {
        let port = &mut self.ports[token as usize];
        if port.is_waiting { port.password_check.is_some() } else { port.password_check.take().is_some() }
    }

    /// Lets the last packets of a connection that has gone be read, whatever holds it. True the first time.
    pub fn excuse_from_holds(&mut self, token: Token) -> bool {
        self.readable.push(token);
        !replace(&mut self.ports[token as usize].peer.is_excused, true)
    }

    pub fn distrust(&mut self, token: Token) {
        self.ports[token as usize].peer.is_foreign_page = true;
    }

    pub fn wake_reader(&mut self, token: Token) {
        self.readable.push(token);
    }

    pub fn pop_readable(&mut self) -> Option<Token> {
        self.readable.pop()
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty() || !self.readable.is_empty()
    }

    /// The output so far, with the ticket that it must wait for.
    #[inline]
    pub fn take_output(&mut self, token: Token) -> Option<(OutBuf, Option<Ticket>)> {
        let port = &mut self.ports[token as usize];
        let mut boxed = port.out.take()?;
        let buffer = take(&mut *boxed);
        self.empty_boxes.push(boxed);
        (!buffer.is_empty()).then(|| (buffer, port.gate.take()))
    }

    #[inline]
    pub fn output_bytes(&self, token: Token) -> usize {
        self.port(token).output_bytes()
    }

    #[inline]
    pub fn take_wants_room(&mut self, token: Token) -> bool {
        take(&mut self.ports[token as usize].wants_room)
    }

    /// Takes back a buffer that has been sent.
    #[inline]
    pub fn recycle(&mut self, mut buffer: OutBuf) {
        self.unsent_bytes -= buffer.len();
        let capacity = buffer.capacity();
        if capacity > 0 && self.spare_bytes + capacity <= MOST_SPARE_BYTES.min(self.budget_bytes) {
            buffer.clear();
            self.spare_bytes += capacity;
            self.spare.push(buffer);
        }
    }

    /// Accounts for a buffer that will not come back.
    pub fn write_off(&mut self, bytes: usize) {
        self.unsent_bytes -= bytes;
    }

    /// `None` until the connection has logged in, and 0 for no limit.
    #[inline]
    pub fn silence_ms(&self, token: Token) -> Option<Millis> {
        self.port(token).silence_ms.map(|limit_ms| if limit_ms == NO_SILENCE_LIMIT { 0 } else { limit_ms.get().into() })
    }

    #[inline]
    pub fn is_closing(&self, token: Token) -> bool {
        self.port(token).is_closing
    }

    pub fn pace(&self, token: Token) -> Pace {
        match self.port(token) {
            Port { blocks: 1.., .. } => Pace::Blocked,
            Port { holds: 1.., .. } => Pace::Slowed,
            _ => Pace::Running,
        }
    }

    /// Held, with no question open: its acknowledgements and pings may be served out of turn.
    pub fn may_skim(&self, token: Token) -> bool {
        let port = self.port(token);
        port.holds > 0 && !port.peer.is_excused && !port.is_waiting && !port.is_closing
    }
}
