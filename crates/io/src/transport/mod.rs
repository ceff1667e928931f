//! TLS and WebSocket, as an engine around another, which sees only the bytes inside them.

mod certificates;
mod fault;
mod handshakes;
mod origin;
mod spares;
mod tls;
mod tunnel;
mod upgrade;
mod websocket;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use corelane_wire::OutBuf;

pub use self::certificates::{CertificateError, CertificateFiles, Certificates, ClientCertificate, Renewal, Tls};
use self::fault::FaultLog;
use self::handshakes::Handshakes;
use self::spares::Spares;
use self::tunnel::{Scratch, Tunnel};
use crate::token_map::TokenMap;
use crate::{Action, Arrival, Engine, Token};

/// By then a send that was under way has had its write, so it is blocked if it has not finished.
const PARTING_TURNS: u64 = 2;

/// What a listener's connections are wrapped in. The default is plain TCP.
#[derive(Clone, Default)]
pub struct Transport {
    pub tls: Option<Tls>,
    pub websocket: bool,
}

/// The inner engine's parcel, with the state of the connection's TLS and WebSocket.
pub struct TransportParcel<Inner> {
    inner: Inner,
    wrapped: Option<Box<Wrapped>>,
}

impl<Inner> TransportParcel<Inner> {
    pub(crate) fn plain(inner: Inner) -> Self {
        Self { inner, wrapped: None }
    }
}

/// A connection that is not plain TCP.
struct Wrapped {
    tunnel: Tunnel,
    /// Input that waits for its turn to shake hands, or for the move to another shard.
    held: Vec<u8>,
    socket: Socket,
}

/// What holds only on this shard.
#[derive(Default)]
struct Socket {
    is_due: bool,
    is_sending: bool,
    awaits_handshake_turn: bool,
    is_paused_by_inner: bool,
    is_paused_in_driver: bool,
    /// With the turn in which it was decided.
    parting: Option<(Parting, u64)>,
}

#[derive(Clone, Copy)]
enum Parting {
    Close,
    Move { shard: usize },
}

/// An engine that takes off and puts on each listener's [`Transport`]. The inner one must let its peers speak first.
pub struct Transports<E> {
    inner: E,
    listeners: Arc<[Transport]>,
    connections: TokenMap<Box<Wrapped>>,
    /// Connections that may have something to ask of the driver. Like the next, it may name some that are gone.
    due: VecDeque<Token>,
    /// Connections that are ending, to look at in the next turn.
    ending: Vec<Token>,
    actions: VecDeque<Action>,
    handshakes: Handshakes,
    scratch: Scratch,
    spares: Spares,
    faults: FaultLog,
    turn: u64,
}

impl<E: Engine> Transports<E> {
    /// `listeners` is in the order of the sockets that [`Shards::start`](crate::Shards::start) is given.
    pub fn new(inner: E, listeners: Arc<[Transport]>) -> Self {
        Self {
            inner,
            listeners,
            connections: TokenMap::default(),
            due: VecDeque::new(),
            ending: Vec::new(),
            actions: VecDeque::new(),
            handshakes: Handshakes::default(),
            scratch: Scratch::default(),
            spares: Spares::default(),
            faults: FaultLog::default(),
            turn: 0,
        }
    }

    fn mark_due(&mut self, token: Token) {
        if self.connections.get_mut(token).is_some_and(|wrapped| !mem::replace(&mut wrapped.socket.is_due, true)) {
            self.due.push_back(token);
        }
    }

    /// Unwraps input now, or holds it.
    fn admit(&mut self, token: Token, bytes: &[u8]) {
        let Some(Wrapped { tunnel, held, socket }) = self.connections.get_mut(token).map(Box::as_mut) else { return };
        match (socket.parting, tunnel.handshake_stage()) {
            (Some((Parting::Close, _)), _) => {}
            (Some((Parting::Move { .. }, _)), _) => held.extend_from_slice(bytes),
            (None, None) => self.deliver(token, bytes),
            (None, Some(_)) if self.handshakes.has_time() && !socket.awaits_handshake_turn => {
                self.shake_hands(token, bytes);
            }
            (None, Some(stage)) => {
                held.extend_from_slice(bytes);
                if !mem::replace(&mut socket.awaits_handshake_turn, true) {
                    self.handshakes.defer(token, stage);
                    self.mark_due(token);
                }
            }
        }
    }

    fn shake_hands(&mut self, token: Token, bytes: &[u8]) {
        let started = Instant::now();
        self.deliver(token, bytes);
        self.handshakes.spend(started.elapsed());
    }

    fn resume_handshakes(&mut self) {
        self.handshakes.begin_turn();
        while let Some(token) = self.handshakes.poll_deferred() {
            if let Some(wrapped) = self.connections.get_mut(token)
                && mem::take(&mut wrapped.socket.awaits_handshake_turn)
                && wrapped.socket.parting.is_none()
            {
                let held = mem::take(&mut wrapped.held);
                self.shake_hands(token, &held);
                self.mark_due(token);
            }
        }
    }

    fn deliver(&mut self, token: Token, bytes: &[u8]) {
        let Some(Wrapped { tunnel, .. }) = self.connections.get_mut(token).map(Box::as_mut) else { return };
        let received = tunnel.receive(bytes, &mut self.scratch);
        if let Some(common_name) = &received.common_name {
            self.inner.handle_certificate(token, common_name);
        }
        if received.is_from_foreign_page {
            self.inner.handle_foreign_page(token);
        }
        if !received.bytes.is_empty() {
            self.inner.handle_input(token, received.bytes);
        }
        if let Some(fault) = received.fault {
            self.faults.report(tunnel.peer, &fault);
        }
        if tunnel.has_input_ended() {
            self.ending.push(token);
        }
        if tunnel.has_output() {
            self.mark_due(token);
        }
    }

    /// Like the end of a TCP stream, the end of a tunnel is found a turn after its last input, and not while paused.
    fn close_ended(&mut self) {
        while let Some(token) = self.ending.pop() {
            if let Some(Wrapped { tunnel, socket, .. }) = self.connections.get_mut(token).map(Box::as_mut)
                && tunnel.has_input_ended()
                && !socket.is_paused_by_inner
            {
                socket.parting.get_or_insert((Parting::Close, self.turn));
            }
            self.mark_due(token);
        }
    }

    /// Passes on an action of the inner engine, or notes it until all are known: a close changes the send before it.
    #[inline]
    fn intercept(&mut self, action: Action) -> Option<Action> {
        let token = action.token();
        let Some(Wrapped { tunnel, socket, .. }) = self.connections.get_mut(token).map(Box::as_mut) else {
            return Some(action);
        };
        match action {
            Action::Placed(_) => return Some(action),
            Action::Send(_, buffer) => tunnel.begin_send(buffer),
            Action::Pause(_) => socket.is_paused_by_inner = true,
            Action::Resume(_) => {
                socket.is_paused_by_inner = false;
                self.ending.extend(tunnel.has_input_ended().then_some(token));
            }
            Action::Close(_) => socket.parting = Some((Parting::Close, self.turn)),
            Action::Move { shard, .. } => socket.parting = Some((Parting::Move { shard }, self.turn)),
        }
        self.mark_due(token);
        None
    }

    /// Works out what the driver is to do with a connection.
    fn plan(&mut self, token: Token) {
        let Some(Wrapped { tunnel, socket, .. }) = self.connections.get_mut(token).map(Box::as_mut) else { return };
        socket.is_due = false;
        let is_paused = socket.is_paused_by_inner || socket.awaits_handshake_turn;
        if mem::replace(&mut socket.is_paused_in_driver, is_paused) != is_paused {
            self.actions.push_back(if is_paused { Action::Pause(token) } else { Action::Resume(token) });
        }
        match (socket.parting, socket.is_sending) {
            (None, true) => {}
            (Some((_, since)), true) if self.turn < since + PARTING_TURNS => self.ending.push(token),
            (Some(_), true) => self.actions.push_back(Action::Close(token)),
            (Some((Parting::Move { shard }, _)), false) => self.actions.push_back(Action::Move { token, shard }),
            (parting, false) => {
                let mut wire = self.spares.take();
                let is_usable = tunnel.write(parting.is_some(), &mut self.scratch, wire.tail()).is_ok();
                if wire.is_empty() {
                    self.spares.give(wire);
                } else {
                    socket.is_sending = true;
                    self.actions.push_back(Action::Send(token, wire));
                }
                if parting.is_some() || !is_usable {
                    self.actions.push_back(Action::Close(token));
                } else if !socket.is_sending
                    && let Some(buffer) = tunnel.take_finished_send()
                {
                    self.inner.handle_sent(token, buffer);
                }
            }
        }
    }
}

impl<E: Engine> Engine for Transports<E> {
    type Parcel = TransportParcel<E::Parcel>;

    fn begin_turn(&mut self, now: Instant) {
        self.turn += 1;
        self.inner.begin_turn(now);
        self.close_ended();
        self.resume_handshakes();
    }

    fn handle_open(&mut self, arrival: Arrival<Self::Parcel>) -> Token {
        let (arrival, wrapped) = match arrival {
            Arrival::Accepted { listener, peer } => {
                let tunnel = self.listeners.get(listener).and_then(|transport| Tunnel::new(transport, peer));
                let wrapped = tunnel.map(|tunnel| Wrapped { tunnel, held: Vec::new(), socket: Socket::default() });
                (Arrival::Accepted { listener, peer }, wrapped.map(Box::new))
            }
            Arrival::Moved(TransportParcel { inner, wrapped }) => (Arrival::Moved(inner), wrapped),
        };
        let token = self.inner.handle_open(arrival);
        if let Some(mut wrapped) = wrapped {
            wrapped.socket = Socket::default();
            let held = mem::take(&mut wrapped.held);
            self.ending.extend(wrapped.tunnel.has_input_ended().then_some(token));
            self.connections.insert(token, wrapped);
            if !held.is_empty() {
                self.admit(token, &held);
            }
            self.mark_due(token);
        }
        token
    }

    fn handle_foreign_page(&mut self, token: Token) {
        self.inner.handle_foreign_page(token);
    }

    #[inline]
    fn handle_input(&mut self, token: Token, bytes: &[u8]) {
        match self.connections.get(token) {
            None => self.inner.handle_input(token, bytes),
            Some(_) => self.admit(token, bytes),
        }
    }

    #[inline]
    fn large_packet(&mut self, token: Token) -> Option<&mut Vec<u8>> {
        self.connections.get(token).is_none().then(|| self.inner.large_packet(token))?
    }

    fn handle_appended(&mut self, token: Token, count: usize) {
        self.inner.handle_appended(token, count);
    }

    fn handle_sent(&mut self, token: Token, buffer: OutBuf) {
        let Some(Wrapped { tunnel, socket, .. }) = self.connections.get_mut(token).map(Box::as_mut) else {
            return self.inner.handle_sent(token, buffer);
        };
        self.spares.give(buffer);
        socket.is_sending = false;
        if let Some(buffer) = tunnel.take_finished_send() {
            self.inner.handle_sent(token, buffer);
        }
        if tunnel.has_output() || socket.parting.is_some() {
            self.mark_due(token);
        }
    }

    fn handle_closed(&mut self, token: Token) {
        self.connections.remove(token);
        self.inner.handle_closed(token);
    }

    fn handle_detached(&mut self, token: Token) -> Self::Parcel {
        TransportParcel { wrapped: self.connections.remove(token), inner: self.inner.handle_detached(token) }
    }

    fn end_turn(&mut self) {
        self.inner.end_turn();
    }

    #[inline]
    fn poll_action(&mut self) -> Option<Action> {
        loop {
            if let Some(action) = self.actions.pop_front() {
                return Some(action);
            }
            match self.inner.poll_action() {
                Some(action) => {
                    if let Some(action) = self.intercept(action) {
                        return Some(action);
                    }
                }
                None => {
                    let token = self.due.pop_front()?;
                    self.plan(token);
                }
            }
        }
    }

    fn deadline(&mut self) -> Option<Instant> {
        if self.ending.is_empty() && !self.handshakes.has_deferred() {
            self.inner.deadline()
        } else {
            Some(Instant::now())
        }
    }

    fn is_finished(&self) -> bool {
        self.inner.is_finished()
    }
}
