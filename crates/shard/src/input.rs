//! A connection's input: read in place where possible, and stashed while it is incomplete or must wait.

use std::mem::take;

use bytes::Bytes;
use corelane_core::{CloseReason, Flow, Skim, Token, Topology};

use crate::output::Action;
use crate::uploads::{UPLOAD_BYTES, UploadStage, is_upload};
use crate::world::{Connection, Phase, World};

/// The input that may wait before the socket is no longer read.
const STASH_BYTES: usize = 256 << 10;
/// What is added to an incomplete packet at least, so that its header is whole after one try.
const TOP_UP_BYTES: usize = 16;
/// A packet of this size that arrives in pieces gets a buffer of its own, which its receivers then share.
const LARGE_PACKET_BYTES: usize = 32 << 10;
/// Room behind it for the start of the next packet, so that a run of large ones is never copied.
const NEXT_HEAD_BYTES: usize = 512;
/// Memory is reserved for no more than this, or eight times what has arrived, whatever a header announces.
const TRUSTED_BYTES: usize = 512 << 10;
const MOST_SPARE_STASHES: usize = 32;
/// Any connection may have this much unread before it logs in. More comes out of a budget that all share.
const FREE_LOGIN_BYTES: usize = 2048;
/// Deliveries stop long before this. A client that does not read its replies is not read either.
const UNREAD_REPLY_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Input {
    stash: Vec<u8>,
    /// The protocol cannot go on with less than this.
    needs: usize,
    /// The start of the stash that has no acknowledgements or pings left in it.
    skimmed: u32,
    /// Its share of `World::login_bytes`.
    login_bytes: u32,
}

impl Input {
    pub fn stashed_bytes(&self) -> usize {
        self.stash.len()
    }

    #[inline]
    fn add(&mut self, bytes: &[u8]) {
        self.make_room(bytes.len()).extend_from_slice(bytes);
    }

    #[inline]
    fn make_room(&mut self, bytes: usize) -> &mut Vec<u8> {
        let (len, whole) = (self.stash.len(), self.needs + NEXT_HEAD_BYTES);
        if self.needs >= LARGE_PACKET_BYTES && len + bytes > self.stash.capacity() && len + bytes <= whole {
            self.stash.reserve_exact(whole.min(TRUSTED_BYTES.max(8 * (len + bytes))) - len);
        }
        &mut self.stash
    }
}

impl World {
    #[inline]
    fn may_read(&self, token: Token) -> bool {
        self.hub.local.ports.may_read(token)
            && self.connections[token as usize].phase != Phase::Leaving
            && self.reads_its_replies(token)
    }

    #[inline]
    fn reads_its_replies(&self, token: Token) -> bool {
        let local = &self.hub.local;
        local.ports.output_bytes(token) < UNREAD_REPLY_BYTES + local.node.settings.max_message_bytes
    }

    #[inline]
    fn input(&mut self, token: Token) -> &mut Input {
        &mut self.connections[token as usize].input
    }

    #[inline]
    pub fn feed(&mut self, token: Token, mut bytes: &[u8], topology: &Topology) {
        let connection = &mut self.connections[token as usize];
        if connection.phase == Phase::Placed {
            connection.since = self.hub.local.now;
        }
        if !connection.input.stash.is_empty() {
            self.read_stash(token, &mut bytes, topology);
        }
        if self.input(token).stash.is_empty() && !bytes.is_empty() && self.may_read(token) {
            self.read(token, &mut bytes, topology);
        }
        if !bytes.is_empty() && !self.hub.local.ports.is_closing(token) {
            let input = &mut self.connections[token as usize].input;
            if input.stash.capacity() == 0 && input.needs < LARGE_PACKET_BYTES {
                input.stash = self.spare_stashes.pop().unwrap_or_default();
            }
            input.add(bytes);
        }
        self.tend_stash(token, topology);
    }

    /// The start of a large packet, with room for more of it.
    pub fn large_packet(&mut self, token: Token) -> Option<&mut Vec<u8>> {
        let Connection { input, phase, upload, .. } = &self.connections[token as usize];
        let has_turn = input.needs <= UPLOAD_BYTES || *upload == UploadStage::Running;
        let is_gathering = input.needs >= LARGE_PACKET_BYTES && input.stash.len() < input.needs && has_turn;
        (is_gathering && *phase == Phase::Placed && self.may_read(token)).then(|| self.input(token).make_room(1))
    }

    /// Goes on with a connection that has stopped waiting.
    pub fn read_on(&mut self, token: Token, topology: &Topology) {
        if !self.hub.local.ports.contains(token) {
            return;
        }
        self.read_stash(token, &mut &[][..], topology);
        self.tend_stash(token, topology);
        let is_lost = self.connections[token as usize].phase == Phase::Lost;
        if is_lost && !self.has_packets_to_read(token) {
            self.remove(token, topology);
        }
    }

    pub fn has_packets_to_read(&self, token: Token) -> bool {
        let connection = &self.connections[token as usize];
        connection.input.stash.len() >= connection.input.needs.max(1)
            && connection.phase != Phase::Leaving
            && !self.hub.local.ports.is_closing(token)
    }

    #[inline]
    fn read(&mut self, token: Token, bytes: &mut &[u8], topology: &Topology) {
        let flow = self.with_frontend(token, topology, |frontend, cx| frontend.handle_input(token, bytes, cx));
        self.input(token).needs = if let Flow::Needs(needs) = flow { needs } else { 0 };
        if let Flow::Move(shard) = flow {
            self.connections[token as usize].phase = Phase::Leaving;
            self.actions.push_back(Action::Move { token, shard: shard.index() });
        }
    }

    /// Reads the stash. Only as much of `bytes` is copied as completes its last packet.
    fn read_stash(&mut self, token: Token, bytes: &mut &[u8], topology: &Topology) {
        while !self.input(token).stash.is_empty() && self.may_read(token) {
            let input = self.input(token);
            let added = input.needs.saturating_sub(input.stash.len()).max(TOP_UP_BYTES).min(bytes.len());
            input.add(&bytes[..added]);
            let len = input.stash.len();
            let left = if len >= input.needs { self.read_whole_stash(token, topology) } else { len };
            let input = self.input(token);
            if left <= added {
                input.stash.clear();
            }
            *bytes = &bytes[if left <= added { added - left } else { added }..];
            input.skimmed = input.skimmed.saturating_sub((len - left) as u32);
            if bytes.is_empty() {
                break;
            }
        }
    }

    /// Returns how much is left in it.
    fn read_whole_stash(&mut self, token: Token, topology: &Topology) -> usize {
        let Input { stash, needs, .. } = self.input(token);
        let (mut stash, needs) = (take(stash), *needs);
        self.end_upload(token);
        if needs >= LARGE_PACKET_BYTES && stash.capacity() <= needs + needs / 4 {
            let packet = Bytes::from(stash);
            let mut rest = &packet[..];
            self.hub.local.large_input = Some(packet.clone());
            self.read(token, &mut rest, topology);
            self.hub.local.large_input = None;
            self.input(token).add(rest);
            return rest.len();
        }
        let mut rest = &stash[..];
        self.read(token, &mut rest, topology);
        let left = rest.len();
        stash.drain(..stash.len() - left);
        self.input(token).stash = stash;
        left
    }

    #[inline]
    fn tend_stash(&mut self, token: Token, topology: &Topology) {
        let connection = &self.connections[token as usize];
        if connection.input.stash.capacity() > 0 || connection.is_paused {
            self.tend_used_stash(token, topology);
        }
    }

    fn tend_used_stash(&mut self, token: Token, topology: &Topology) {
        if self.hub.local.ports.may_skim(token) {
            self.skim(token, topology);
        }
        if self.hub.local.ports.is_closing(token) {
            self.input(token).stash.clear();
        }
        self.charge_login(token);
        match &self.connections[token as usize] {
            Connection { input, phase: Phase::Placed, .. } if is_upload(input.needs, input.stash.len()) => {
                self.begin_upload(token, input.needs);
            }
            _ => self.end_upload(token),
        }
        let may_read = self.may_read(token);
        let connection = &mut self.connections[token as usize];
        let input = &mut connection.input;
        let must_pause = (input.stash.len() >= STASH_BYTES && !may_read) || connection.upload == UploadStage::Waiting;
        if must_pause != connection.is_paused && connection.phase != Phase::Lost {
            connection.is_paused = must_pause;
            self.actions.push_back(if must_pause { Action::Pause(token) } else { Action::Resume(token) });
            if connection.phase == Phase::Placed {
                connection.since = self.hub.local.now;
            }
        }
        // An idle connection owns no buffer.
        if input.stash.is_empty() {
            let stash = take(&mut input.stash);
            input.skimmed = 0;
            if self.spare_stashes.len() < MOST_SPARE_STASHES && stash.capacity() <= STASH_BYTES {
                self.spare_stashes.push(stash);
            }
        }
    }

    /// Serves the acknowledgements and pings of a held connection, and closes the gaps that they leave.
    fn skim(&mut self, token: Token, topology: &Topology) {
        let mut stash = take(&mut self.input(token).stash);
        let mut kept = self.input(token).skimmed as usize;
        let mut next = kept;
        while next < stash.len() && self.hub.local.ports.may_skim(token) && self.reads_its_replies(token) {
            match self.with_frontend(token, topology, |frontend, cx| frontend.skim(token, &stash[next..], cx)) {
                Skim::Served(len) => next += len,
                Skim::Kept(len) => {
                    stash.copy_within(next..next + len, kept);
                    (kept, next) = (kept + len, next + len);
                }
                Skim::Stop => break,
            }
        }
        stash.drain(kept..next);
        let input = self.input(token);
        (input.stash, input.skimmed, input.needs) = (stash, kept as u32, 0);
    }

    /// Closes a connection that takes more than its share before it has logged in.
    fn charge_login(&mut self, token: Token) {
        let local = &mut self.hub.local;
        let input = &mut self.connections[token as usize].input;
        let is_stranger = local.ports.silence_ms(token).is_none();
        let charge = if is_stranger { input.stash.len().saturating_sub(FREE_LOGIN_BYTES) } else { 0 };
        self.login_bytes =
            self.login_bytes + charge - std::mem::replace(&mut input.login_bytes, charge as u32) as usize;
        let settings = &local.node.settings;
        let is_over_budget = self.login_bytes > settings.output_budget_bytes().max(2 * settings.max_login_bytes);
        let is_moving = self.connections[token as usize].phase == Phase::Leaving;
        if charge > 0 && !is_moving && (charge > settings.max_login_bytes || is_over_budget) {
            tracing::info!(
                "closing the connection from {}: too many bytes before login",
                local.ports.peer(token).address
            );
            local.ports.close(token);
            self.note_closing(token, CloseReason::LoginRefused, &"It sent too many bytes before logging in");
            self.take_unread(token);
        }
    }

    pub fn take_unread(&mut self, token: Token) -> Vec<u8> {
        let input = &mut self.connections[token as usize].input;
        self.login_bytes -= take(&mut input.login_bytes) as usize;
        take(&mut input.stash)
    }

    /// Whether input is waiting that only the unsent output holds back.
    #[inline]
    pub fn waits_for_output(&self, token: Token) -> bool {
        let connection = &self.connections[token as usize];
        !connection.input.stash.is_empty()
            && (connection.is_paused || self.has_packets_to_read(token))
            && self.may_read(token)
    }
}
