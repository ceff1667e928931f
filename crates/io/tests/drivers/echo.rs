//! An engine that sends each connection's input back to it, and does what the test tells it to.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use bytes::Bytes;
use corelane_io::{Action, Arrival, Engine, Token};
use corelane_wire::OutBuf;
use crossbeam_channel::{Receiver, Sender};

#[derive(Clone, Copy, Default)]
pub struct Habits {
    pub place: bool,
    /// Echo as shared payloads between owned bytes, which makes sends vectored.
    pub splice: bool,
    /// Move a connection to the next shard whenever it brings input, this many times, before echoing anything.
    pub moves: usize,
    /// Answer the first input with this, and close.
    pub refusal: Option<&'static [u8]>,
}

pub enum Order {
    Act(Action),
    WakeAt(Instant),
    /// Hold the whole shard until the sender is dropped, so that events pile up.
    Stall(Receiver<()>),
    Finish,
}

#[derive(Debug, PartialEq)]
pub enum Report {
    Obeyed,
    Woke,
    Stalled,
    Opened { shard: usize, token: Token },
    ForeignPage { input_bytes: usize },
    Closed { input_bytes: usize },
}

#[derive(Default)]
pub struct Connection {
    output: OutBuf,
    busy: bool,
    input_bytes: usize,
    moves: usize,
}

pub struct Echo {
    pub shard: usize,
    pub shard_count: usize,
    pub habits: Habits,
    pub orders: Receiver<Order>,
    pub reports: Sender<Report>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    connections: slab::Slab<Connection>,
    actions: VecDeque<Action>,
    unreported_orders: usize,
    alarm: Option<Instant>,
    finished: bool,
}

impl Echo {
    fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }

    fn advance(&mut self, token: Token) {
        let connection = &mut self.state.connections[token as usize];
        if connection.busy || connection.output.is_empty() {
            return;
        }
        connection.busy = true;
        if connection.moves < self.habits.moves {
            connection.moves += 1;
            self.state.actions.push_back(Action::Move { token, shard: (self.shard + 1) % self.shard_count });
        } else if let Some(refusal) = self.habits.refusal {
            let mut buffer = OutBuf::default();
            buffer.tail().extend_from_slice(refusal);
            self.state.actions.extend([Action::Send(token, buffer), Action::Close(token)]);
        } else {
            self.state.actions.push_back(Action::Send(token, mem::take(&mut connection.output)));
        }
    }
}

impl Engine for Echo {
    type Parcel = Connection;

    fn begin_turn(&mut self, now: Instant) {
        if self.state.alarm.take_if(|alarm| *alarm <= now).is_some() {
            self.report(Report::Woke);
        }
        for order in self.orders.try_iter() {
            match order {
                Order::Act(action) => {
                    if let Action::Send(token, _) = action {
                        self.state.connections[token as usize].busy = true;
                    }
                    self.state.actions.push_back(action);
                }
                Order::Stall(release) => {
                    self.report(Report::Stalled);
                    let _ = release.recv();
                    continue;
                }
                Order::WakeAt(alarm) => self.state.alarm = Some(alarm),
                Order::Finish => self.state.finished = true,
            }
            self.state.unreported_orders += 1;
        }
    }

    fn handle_open(&mut self, arrival: Arrival<Connection>) -> Token {
        let connection = match arrival {
            Arrival::Accepted { .. } => Connection::default(),
            Arrival::Moved(connection) => Connection { busy: false, ..connection },
        };
        let place = self.habits.place && connection.moves == self.habits.moves;
        let token = self.state.connections.insert(connection) as Token;
        self.state.actions.extend(place.then_some(Action::Placed(token)));
        self.report(Report::Opened { shard: self.shard, token });
        self.advance(token);
        token
    }

    fn handle_foreign_page(&mut self, token: Token) {
        self.report(Report::ForeignPage { input_bytes: self.state.connections[token as usize].input_bytes });
    }

    fn handle_input(&mut self, token: Token, bytes: &[u8]) {
        let connection = &mut self.state.connections[token as usize];
        connection.input_bytes += bytes.len();
        if self.habits.splice {
            for piece in bytes.chunks(500) {
                connection.output.tail().push(piece[0]);
                connection.output.share(Bytes::copy_from_slice(&piece[1..]));
            }
        } else {
            connection.output.tail().extend_from_slice(bytes);
        }
        self.advance(token);
    }

    fn handle_sent(&mut self, token: Token, _buffer: OutBuf) {
        self.state.connections[token as usize].busy = false;
        self.advance(token);
    }

    fn handle_closed(&mut self, token: Token) {
        let Connection { input_bytes, .. } = self.state.connections.remove(token as usize);
        self.report(Report::Closed { input_bytes });
    }

    fn handle_detached(&mut self, token: Token) -> Connection {
        self.state.connections.remove(token as usize)
    }

    fn end_turn(&mut self) {}

    fn poll_action(&mut self) -> Option<Action> {
        let action = self.state.actions.pop_front();
        if action.is_none() {
            (0..mem::take(&mut self.state.unreported_orders)).for_each(|_| self.report(Report::Obeyed));
        }
        action
    }

    fn deadline(&mut self) -> Option<Instant> {
        self.state.alarm
    }

    fn is_finished(&self) -> bool {
        self.state.finished
    }
}
