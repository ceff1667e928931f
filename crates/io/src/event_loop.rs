//! One turn of a shard, the same on every driver: who is read, who is written, and when a connection is over.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::mailbox::Neighbours;
use crate::sends::{Outgoing, Progress, Sends};
use crate::sockets::{Event, Readiness, Sockets};
use crate::token_map::TokenMap;
use crate::{Action, Arrival, Engine, Token};

/// A connection's share of a turn.
const SHARE_BYTES: usize = 256 * 1024;
/// Reading stops here, so that the output is written while it is still in the cache.
const MAX_READ_BYTES_PER_TURN: usize = 1024 * 1024;
/// A large packet costs little for each byte, and the kernel moves it best in long runs, so its bytes count for less.
const LARGE_PACKET_DISCOUNT: usize = 4;
/// Each read may cost a TCP acknowledgement, so it is cheaper to read many packets below this size and copy them.
const OWN_READ_BYTES: usize = 128 * 1024;
const MAX_ARRIVALS_PER_TURN: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
enum Input {
    /// The socket had nothing more when it was last read.
    #[default]
    Drained,
    /// There may be something to read, once the connection is resumed.
    Waiting,
    /// In the queue of connections to read.
    Queued,
    /// The driver reads by itself.
    Ahead,
    /// The driver has been asked to stop reading by itself.
    Stopping,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
enum Peer {
    #[default]
    Open,
    /// It has sent its last byte, and may still be listening.
    HalfClosed,
    /// Nothing more can be sent. What it left is read, paused or not, and then the connection is closed.
    Dead,
}

#[derive(Default)]
struct Connection {
    input: Input,
    peer: Peer,
    paused: bool,
    placed: bool,
    last_input_turn: u32,
}

impl Connection {
    fn may_read(&self) -> bool {
        !self.paused || self.peer == Peer::Dead
    }

    fn note(&mut self, readiness: Readiness) {
        if readiness.dead {
            self.peer = Peer::Dead;
        } else if readiness.input_ended {
            self.peer = self.peer.max(Peer::HalfClosed);
        }
        if self.input == Input::Drained && (readiness.readable || self.peer != Peer::Open) {
            self.input = Input::Waiting;
        }
    }
}

pub(crate) struct EventLoop<E: Engine, S> {
    pub sockets: S,
    engine: E,
    neighbours: Neighbours<E::Parcel>,
    connections: TokenMap<Connection>,
    /// May name connections that have since closed.
    read_queue: VecDeque<Token>,
    read_buffer: Box<[u8]>,
    sends: Sends,
    turn: u32,
    /// These two are empty between turns, and kept for their memory.
    changed: Vec<Token>,
    write_batch: Vec<Outgoing>,
}

impl<E: Engine, S: Sockets> EventLoop<E, S> {
    pub fn new(engine: E, sockets: S, neighbours: Neighbours<E::Parcel>) -> Self {
        Self {
            sockets,
            engine,
            neighbours,
            connections: TokenMap::default(),
            read_queue: VecDeque::new(),
            read_buffer: vec![0; SHARE_BYTES * LARGE_PACKET_DISCOUNT].into(),
            sends: Sends::default(),
            turn: 0,
            changed: Vec::new(),
            write_batch: Vec::new(),
        }
    }

    /// Takes a turn, and says how long the driver may wait before the next. `None` is without limit.
    pub fn turn(&mut self) -> ControlFlow<(), Option<Duration>> {
        self.turn = self.turn.wrapping_add(1);
        self.neighbours.doorbell.answer();
        self.engine.begin_turn(Instant::now());
        // Events come first, while their tokens still mean what they did during the wait.
        self.take_events();
        self.take_arrivals();
        self.read_queued();
        self.engine.end_turn();
        self.take_actions();
        if self.sends.has_due() {
            self.write_due();
            self.take_actions();
        }
        if self.engine.is_finished() {
            (0..self.connections.token_limit()).for_each(|token| self.hang_up(token));
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(self.timeout())
    }

    fn timeout(&mut self) -> Option<Duration> {
        if !self.read_queue.is_empty() || self.sends.has_due() {
            return Some(Duration::ZERO);
        }
        let timeout = self.engine.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if timeout != Some(Duration::ZERO) && self.neighbours.doorbell.try_sleep() {
            timeout
        } else {
            Some(Duration::ZERO)
        }
    }

    fn take_events(&mut self) {
        self.sockets.drain_events(|token, event| {
            let Some(connection) = self.connections.get_mut(token) else { return };
            match event {
                Event::Input(bytes) => {
                    connection.last_input_turn = self.turn;
                    return self.engine.handle_input(token, bytes);
                }
                Event::ReadAheadStopped => connection.input = Input::Waiting,
                Event::Ready(readiness) => {
                    connection.note(readiness);
                    if readiness.writable {
                        self.sends.unblock(token);
                    }
                }
            }
            self.changed.push(token);
        });
        let mut changed = mem::take(&mut self.changed);
        changed.drain(..).for_each(|token| self.plan_input(token));
        self.changed = changed;
    }

    fn take_arrivals(&mut self) {
        for _ in 0..MAX_ARRIVALS_PER_TURN {
            let Ok((stream, arrival)) = self.neighbours.inbox.try_recv() else { return };
            let token = self.engine.handle_open(arrival);
            match self.sockets.adopt(token, stream) {
                Ok(()) => self.connections.insert(token, Connection::default()),
                Err(error) => {
                    tracing::warn!(%error, "closing a connection that the driver cannot watch");
                    self.engine.handle_closed(token);
                }
            }
        }
        self.neighbours.doorbell.ring();
    }

    /// Decides how a connection is read next, after any change to it.
    fn plan_input(&mut self, token: Token) {
        let Some(connection) = self.connections.get_mut(token) else { return };
        let may_read_ahead = connection.placed && !connection.paused && connection.peer == Peer::Open;
        connection.input = match connection.input {
            Input::Waiting if connection.may_read() => {
                self.read_queue.push_back(token);
                Input::Queued
            }
            Input::Drained if may_read_ahead && self.sockets.start_read_ahead(token) => Input::Ahead,
            Input::Ahead if !may_read_ahead => {
                self.sockets.stop_read_ahead(token);
                Input::Stopping
            }
            unchanged => unchanged,
        };
    }

    fn read_queued(&mut self) {
        let mut read_bytes = 0;
        for _ in 0..self.read_queue.len() {
            let Some(token) = self.read_queue.pop_front() else { break };
            read_bytes += self.read(token);
            self.plan_input(token);
            if read_bytes >= MAX_READ_BYTES_PER_TURN {
                break;
            }
        }
    }

    /// Returns what it took of the turn, in bytes.
    fn read(&mut self, token: Token) -> usize {
        let Some(connection) = self.connections.get_mut(token) else { return 0 };
        if connection.input != Input::Queued {
            return 0;
        }
        connection.input = Input::Waiting;
        // One share in a turn, which also lets the answer to a peer's last words go out before its close is found.
        // Only a large packet goes on from where reading ahead ran out of room.
        let is_gathering = connection.peer == Peer::Open && self.engine.large_packet(token).is_some();
        if !connection.may_read() || (connection.last_input_turn == self.turn && !is_gathering) {
            return 0;
        }
        let mut read_bytes = 0;
        loop {
            match read_once(token, &mut self.sockets, &mut self.engine, &mut self.read_buffer)
                .map_err(|error| error.kind())
            {
                Ok(Intake { length: length @ 1.., room, discount }) => {
                    connection.last_input_turn = self.turn;
                    read_bytes += length.div_ceil(discount);
                    // A short read emptied the socket, which saves the read that would only say so.
                    if length < room && connection.peer == Peer::Open {
                        connection.input = Input::Drained;
                    } else if length == room && read_bytes < SHARE_BYTES {
                        continue;
                    }
                }
                Err(ErrorKind::WouldBlock) if connection.peer != Peer::Dead => connection.input = Input::Drained,
                Err(ErrorKind::Interrupted) => {}
                Ok(_) | Err(_) if read_bytes > 0 => {}
                Ok(_) | Err(_) => {
                    self.forget(token);
                    drop(self.sockets.release(token));
                    self.engine.handle_closed(token);
                }
            }
            return read_bytes;
        }
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.engine.poll_action() {
            match action {
                Action::Send(token, buffer) => {
                    if self.connections.get(token).is_some() {
                        self.sends.push(token, buffer);
                    }
                }
                Action::Placed(token) => self.update(token, |connection| connection.placed = true),
                Action::Pause(token) => self.set_paused(token, true),
                Action::Resume(token) => self.set_paused(token, false),
                Action::Close(token) => {
                    if self.connections.get(token).is_some() {
                        self.hang_up(token);
                        self.engine.handle_closed(token);
                    }
                }
                Action::Move { token, shard } => self.hand_over(token, shard),
            }
        }
    }

    fn update(&mut self, token: Token, change: impl FnOnce(&mut Connection)) {
        if let Some(connection) = self.connections.get_mut(token) {
            change(connection);
            self.plan_input(token);
        }
    }

    fn set_paused(&mut self, token: Token, paused: bool) {
        self.sockets.set_paused(token, paused);
        self.update(token, |connection| connection.paused = paused);
    }

    fn write_due(&mut self) {
        let mut batch = mem::take(&mut self.write_batch);
        self.sends.take_due(&mut batch);
        self.sockets.write_batch(&mut batch);
        for outgoing in batch.drain(..) {
            match outgoing.progress {
                Progress::Done => self.engine.handle_sent(outgoing.token, outgoing.into_buffer()),
                Progress::Due | Progress::Blocked => self.sends.keep(outgoing),
                Progress::Failed => {
                    let death = Readiness { dead: true, ..Readiness::default() };
                    self.update(outgoing.token, |connection| connection.note(death));
                }
            }
        }
        self.write_batch = batch;
    }

    /// Drops the loop's own state. A send that was due gets its one write, since it is often the reason for the close.
    fn forget(&mut self, token: Token) {
        self.connections.remove(token);
        if let Some(mut outgoing) = self.sends.remove(token)
            && outgoing.progress == Progress::Due
            && let Some(stream) = self.sockets.stream(token)
        {
            outgoing.write_to(stream);
        }
    }

    fn hang_up(&mut self, token: Token) {
        self.forget(token);
        if let Some(stream) = self.sockets.release(token) {
            self.neighbours.linger.close(stream);
        }
    }

    fn hand_over(&mut self, token: Token, shard: usize) {
        let Some(connection) = self.connections.get(token) else { return };
        debug_assert!(!connection.placed, "input that was read ahead would be left behind");
        self.forget(token);
        if let Some(stream) = self.sockets.release(token) {
            let parcel = self.engine.handle_detached(token);
            self.neighbours.mailboxes[shard].post(stream, Arrival::Moved(parcel));
        }
    }
}

/// How one read went.
struct Intake {
    length: usize,
    /// How many bytes could have come.
    room: usize,
    discount: usize,
}

/// Gives the engine one read: straight into a large packet if it is gathering one.
fn read_once(
    token: Token,
    sockets: &mut impl Sockets,
    engine: &mut impl Engine,
    buffer: &mut [u8],
) -> io::Result<Intake> {
    let large_packet = engine.large_packet(token);
    let discount = if large_packet.is_some() { LARGE_PACKET_DISCOUNT } else { 1 };
    if let Some(packet) = large_packet.filter(|packet| packet.capacity() >= OWN_READ_BYTES)
        && let room = packet.capacity() - packet.len()
        && let Some(length) = sockets.read_into(token, packet).transpose()?
    {
        if length > 0 {
            engine.handle_appended(token, length);
        }
        return Ok(Intake { length, room, discount });
    }
    let buffer = &mut buffer[..SHARE_BYTES * discount];
    let length = sockets.stream(token).ok_or(ErrorKind::NotConnected)?.read(buffer)?;
    if length > 0 {
        engine.handle_input(token, &buffer[..length]);
    }
    Ok(Intake { length, room: buffer.len(), discount })
}
