//! A shard's turn: it passes events between the hub and the two protocols, and keeps time for them.

use std::collections::VecDeque;

use corelane_amqp::Amqp;
use corelane_core::{
    CloseReason, Cx, Event, Farewell, Frontend, Hub, Millis, OutletId, OutletKind, Outlets, Post, Protocol, ShardId,
    Timer, Token, Topology,
};
use corelane_mqtt::Mqtt;

use crate::input::Input;
use crate::output::{Action, Output};
use crate::routes::Errands;
use crate::uploads::{UploadStage, Uploads};
use crate::{Mail, Parcel};

/// How long a closing connection may take to send its last bytes, or a lost one be held with packets unread.
const CLOSING_MS: Millis = 5000;
const CLOSING_AT_STOP_MS: Millis = 500;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    LoggingIn,
    /// Logged in, on the shard where it stays.
    Placed,
    /// Its last output is on its way.
    Closing,
    /// The driver has been asked to close it, or to move it.
    Leaving,
    /// The socket has gone, and some packets that came before are still to be read.
    Lost,
}

#[derive(Default)]
pub(crate) struct Connection {
    pub phase: Phase,
    /// The driver has been asked not to read it.
    pub is_paused: bool,
    pub upload: UploadStage,
    /// When it was last heard from. Until it has logged in, when it was opened; once it is ending, when that began.
    pub since: Millis,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub input: Input,
    pub output: Output,
}

pub(crate) struct World {
    pub hub: Hub,
    pub mqtt: Mqtt,
    pub amqp: Amqp,
    /// By token.
    pub connections: Vec<Connection>,
    pub actions: VecDeque<Action>,
    /// Connections whose output waits for a ticket.
    pub gated: Vec<Token>,
    pub spare_stashes: Vec<Vec<u8>>,
    /// The unread input of connections that have not logged in.
    pub login_bytes: usize,
    pub uploads: Uploads,
    pub is_stopping: bool,
    pub errands: Errands,
    /// Empty between uses, and kept for its memory.
    tokens: Vec<Token>,
}

impl World {
    pub fn new(shard: ShardId, node: std::sync::Arc<corelane_core::Node>) -> Self {
        Self {
            mqtt: Mqtt::new(&node),
            amqp: Amqp::new(&node),
            hub: Hub::new(shard, node),
            connections: Vec::new(),
            actions: VecDeque::new(),
            gated: Vec::new(),
            spare_stashes: Vec::new(),
            login_bytes: 0,
            uploads: Uploads::default(),
            is_stopping: false,
            errands: Errands::default(),
            tokens: Vec::new(),
        }
    }

    pub fn with_mqtt<T>(&mut self, topology: &Topology, call: impl FnOnce(&mut Mqtt, &mut Cx<'_>) -> T) -> T {
        call(&mut self.mqtt, &mut Cx { hub: &mut self.hub, topology, other: self.amqp.outlet() })
    }

    #[inline]
    fn with_protocol<T>(
        &mut self,
        protocol: Protocol,
        topology: &Topology,
        call: impl FnOnce(&mut dyn Frontend, &mut Cx<'_>) -> T,
    ) -> T {
        match protocol {
            Protocol::Mqtt => self.with_mqtt(topology, |mqtt, cx| call(mqtt, cx)),
            Protocol::Amqp => call(&mut self.amqp, &mut Cx { hub: &mut self.hub, topology, other: self.mqtt.outlet() }),
        }
    }

    #[inline]
    pub fn with_frontend<T>(
        &mut self,
        token: Token,
        topology: &Topology,
        call: impl FnOnce(&mut dyn Frontend, &mut Cx<'_>) -> T,
    ) -> T {
        self.with_protocol(self.hub.local.ports.peer(token).protocol, topology, call)
    }

    #[inline]
    pub fn with_outlets<T>(&mut self, call: impl FnOnce(&mut Hub, &mut Outlets<'_>) -> T) -> T {
        call(&mut self.hub, &mut Outlets { mqtt: self.mqtt.outlet(), amqp: self.amqp.outlet() })
    }

    pub fn open(&mut self, parcel: Parcel, topology: &Topology) -> Token {
        let token = self.hub.local.ports.open(parcel.peer, parcel.opened_at);
        if self.connections.len() <= token as usize {
            self.connections.resize_with(token as usize + 1, Connection::default);
        }
        let connection = &mut self.connections[token as usize];
        connection.since = parcel.opened_at;
        connection.received_bytes = parcel.unread.len() as u64;
        self.watch_silence(token);
        self.with_frontend(token, topology, |frontend, cx| frontend.handle_open(token, cx));
        if self.is_stopping {
            self.hub.local.ports.close(token);
        }
        self.feed(token, &parcel.unread, topology);
        token
    }

    /// A client may close its socket right behind its last packets, and those still count.
    pub fn lose_socket(&mut self, token: Token, topology: &Topology) {
        self.part_from_driver(token);
        if self.has_packets_to_read(token) {
            self.enter_phase(token, Phase::Lost);
            self.hub.local.ports.wake_reader(token);
        } else {
            self.remove(token, topology);
        }
    }

    pub fn remove(&mut self, token: Token, topology: &Topology) -> Parcel {
        // One that moves has not ended, and one that never spoke is a load balancer's probe.
        let Connection { phase, received_bytes, .. } = self.connections[token as usize];
        if phase != Phase::Leaving && received_bytes > 0 {
            self.note_closing(token, CloseReason::SocketLost, &"The socket closed or broke, with no goodbye");
        }
        self.with_frontend(token, topology, |frontend, cx| frontend.handle_closed(token, cx));
        self.part_from_driver(token);
        self.end_upload(token);
        let unread = self.take_unread(token);
        let opened_at = std::mem::take(&mut self.connections[token as usize]).since;
        let local = &mut self.hub.local;
        let peer = local.ports.peer(token).clone();
        local.ports.remove(token);
        local.timers.cancel(Timer::Silence(token));
        local.timers.cancel(Timer::Connection(token));
        Parcel { peer, opened_at, unread }
    }

    pub fn enter_phase(&mut self, token: Token, phase: Phase) {
        let connection = &mut self.connections[token as usize];
        (connection.phase, connection.since) = (phase, self.hub.local.now);
        self.watch_silence(token);
    }

    /// When the connection has been silent for too long, if there is a limit.
    fn silence_ends_at(&self, token: Token) -> Option<Millis> {
        let (connection, local) = (&self.connections[token as usize], &self.hub.local);
        let allowed_ms = match connection.phase {
            Phase::LoggingIn => local.node.settings.login_timeout_ms,
            Phase::Placed => local.ports.silence_ms(token).filter(|&allowed_ms| allowed_ms > 0)?,
            Phase::Closing | Phase::Lost if self.is_stopping => CLOSING_AT_STOP_MS,
            Phase::Closing | Phase::Lost => CLOSING_MS,
            Phase::Leaving => return None,
        };
        // A connection that is not being read cannot be heard.
        let is_muted = connection.phase == Phase::Placed && connection.is_paused;
        Some(if is_muted { local.now } else { connection.since } + allowed_ms)
    }

    fn watch_silence(&mut self, token: Token) {
        if let Some(at) = self.silence_ends_at(token) {
            self.hub.local.timers.wake_by(Timer::Silence(token), at);
        }
    }

    fn handle_silence(&mut self, token: Token, topology: &Topology) {
        if self.silence_ends_at(token).is_none_or(|at| at > self.hub.local.now) {
            return self.watch_silence(token);
        }
        match self.connections[token as usize].phase {
            Phase::Lost if self.hub.local.ports.excuse_from_holds(token) => self.enter_phase(token, Phase::Lost),
            Phase::Lost => drop(self.remove(token, topology)),
            Phase::Closing => self.hang_up(token),
            Phase::LoggingIn if self.hub.local.ports.take_login_excuse(token) => {
                self.enter_phase(token, Phase::LoggingIn)
            }
            Phase::LoggingIn if self.hub.local.ports.silence_ms(token).is_none() => {
                self.note_closing(token, CloseReason::LoginRefused, &"It did not log in within the time allowed");
                self.bid_farewell(token, Farewell::Silence, topology);
            }
            _ => self.bid_farewell(token, Farewell::Silence, topology),
        }
    }

    pub fn bid_farewell(&mut self, token: Token, why: Farewell, topology: &Topology) {
        match self.connections[token as usize].phase {
            Phase::LoggingIn | Phase::Placed if !self.hub.local.ports.is_closing(token) => {
                self.with_frontend(token, topology, |frontend, cx| frontend.handle_farewell(token, why, cx));
                self.hub.local.ports.close(token);
                self.work(topology);
            }
            _ => self.watch_silence(token),
        }
    }

    pub fn handle_mail(&mut self, mail: Mail, topology: &Topology) {
        match mail {
            Mail::Lane(batch) => self.with_outlets(|hub, outlets| hub.handle_lane(batch, topology, outlets)),
            Mail::Control(notes) => notes.into_iter().for_each(|note| self.hub.handle_note(note, topology)),
            Mail::Committed(batch) => self.hub.handle_committed(batch),
            Mail::Space(space) => self.hub.handle_space(space),
        }
        self.work(topology);
    }

    /// Runs until the hub has nothing to tell the protocols, and no connection has input that it may go on with.
    pub fn work(&mut self, topology: &Topology) {
        loop {
            if let Some(event) = self.with_outlets(|hub, outlets| hub.poll_event(topology, outlets)) {
                self.dispatch(event, topology);
            } else if let Some(token) = self.hub.local.ports.pop_readable() {
                self.read_on(token, topology);
            } else {
                return;
            }
        }
    }

    fn dispatch(&mut self, event: Event, topology: &Topology) {
        let ports = &self.hub.local.ports;
        let protocol = match event {
            Event::Answer(token, _) | Event::Blocked(token, _) if !ports.contains(token) => return,
            Event::Answer(token, _) | Event::Blocked(token, _) => ports.peer(token).protocol,
            Event::RightsChanged(protocol) => protocol,
            Event::Cancelled(OutletId { kind: OutletKind::Amqp, .. }, _) => Protocol::Amqp,
            Event::Cancelled(..) | Event::SessionDeleted(..) | Event::FindSession { .. } => Protocol::Mqtt,
        };
        self.with_protocol(protocol, topology, |frontend, cx| frontend.handle_event(event, cx));
    }

    fn handle_timer(&mut self, timer: Timer, topology: &Topology) {
        match timer {
            Timer::Silence(token) => self.handle_silence(token, topology),
            Timer::Connection(token) => {
                self.with_frontend(token, topology, |frontend, cx| frontend.handle_timer(token, cx))
            }
            Timer::Session(index) => self.with_mqtt(topology, |mqtt, cx| mqtt.handle_session_timer(index, cx)),
            Timer::Queue(key) => self.hub.handle_queue_timer(key),
            Timer::Uploads => self.review_uploads(topology),
            Timer::Space => self.hub.review_space(),
            Timer::Retained => self.hub.expire_retained(),
            Timer::Sys => self.with_mqtt(topology, Mqtt::handle_sys_timer),
        }
    }

    pub fn end_turn(&mut self, post: &mut impl Post, topology: &Topology) {
        // Timers come after the input, so that a packet which has arrived counts.
        while let Some(timer) = self.hub.local.timers.pop_due(self.hub.local.now) {
            self.handle_timer(timer, topology);
        }
        self.work(topology);
        let mut tokens = std::mem::take(&mut self.tokens);
        let has_advanced = self.hub.end_turn(post, topology);
        self.with_outlets(|hub, outlets| hub.advance_chores(topology, outlets));
        self.with_mqtt(topology, Mqtt::advance_chores);
        if has_advanced {
            self.errands.answer_finished(&self.hub);
            self.hub.local.ports.take_awaiting_receipts(&mut tokens);
            for token in tokens.drain(..) {
                if self.with_frontend(token, topology, |frontend, cx| frontend.handle_receipts(token, cx)) {
                    self.hub.local.ports.await_receipts(token);
                }
            }
            std::mem::swap(&mut self.gated, &mut tokens);
            tokens.drain(..).for_each(|token| self.retry_gated(token));
        }
        self.work(topology);
        self.hub.local.ports.take_changed(&mut tokens);
        tokens.drain(..).for_each(|token| self.flush(token));
        self.tokens = tokens;
        self.hub.flush_pipes();
    }
}
