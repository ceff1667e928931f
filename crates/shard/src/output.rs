//! A connection's output: one send at a time, each after the ticket that it waits for.

use std::mem::take;

use corelane_core::{Ticket, Token};
use corelane_wire::OutBuf;

use crate::world::{Phase, World};

/// What a shard asks of its driver. Actions for a connection that is gone are ignored.
#[derive(Debug)]
pub enum Action {
    /// Write all of this, then call `handle_sent`. A connection has one send at a time.
    Send(Token, OutBuf),
    /// The connection is logged in and will not move, so the driver may read ahead.
    Placed(Token),
    /// Stop reading. Input that the driver already has may still arrive, and a dead peer is still noticed.
    Pause(Token),
    Resume(Token),
    /// Close now, giving up a send that has not finished. What the kernel has taken still reaches the peer.
    Close(Token),
    /// Stop reading, call `handle_detached`, and pass the socket to another shard. Asked only before
    /// [`Action::Placed`], and with no send under way.
    Move {
        token: Token,
        shard: usize,
    },
}

impl Action {
    pub fn token(&self) -> Token {
        use Action::{Close, Move, Pause, Placed, Resume, Send};
        let (Send(token, _) | Placed(token) | Pause(token) | Resume(token) | Close(token) | Move { token, .. }) = self;
        *token
    }
}

#[derive(Default)]
pub(crate) struct Output {
    /// What the driver has.
    sending_bytes: usize,
    /// Output that takes no more bytes, so that a busy connection cannot put off its ticket for ever.
    sealed: Option<Box<(OutBuf, Ticket)>>,
}

impl World {
    /// Acts on whatever has changed about a port.
    #[inline]
    pub fn flush(&mut self, token: Token) {
        let ports = &self.hub.local.ports;
        let is_closing = ports.is_closing(token);
        match self.connections[token as usize].phase {
            Phase::Leaving | Phase::Lost => return self.abandon_output(token),
            Phase::LoggingIn | Phase::Placed if is_closing => self.enter_phase(token, Phase::Closing),
            Phase::LoggingIn if ports.silence_ms(token).is_some() => {
                self.enter_phase(token, Phase::Placed);
                self.actions.push_back(Action::Placed(token));
            }
            _ => {}
        }
        let output = &mut self.connections[token as usize].output;
        if output.sending_bytes > 0 || output.sealed.is_some() {
            return;
        }
        match self.hub.local.ports.take_output(token) {
            Some((buffer, Some(ticket))) if !self.hub.local.is_done(ticket) => {
                output.sealed = Some(Box::new((buffer, ticket)));
                self.gated.push(token);
            }
            Some((buffer, _)) => self.send(token, buffer),
            None if is_closing => self.hang_up(token),
            None => {}
        }
    }

    #[inline]
    fn send(&mut self, token: Token, buffer: OutBuf) {
        self.connections[token as usize].output.sending_bytes = buffer.len();
        self.actions.push_back(Action::Send(token, buffer));
    }

    pub fn retry_gated(&mut self, token: Token) {
        let sealed = &mut self.connections[token as usize].output.sealed;
        match sealed.take_if(|sealed| self.hub.local.is_done(sealed.1)) {
            Some(sealed) => self.send(token, sealed.0),
            None if sealed.is_some() => self.gated.push(token),
            None => {}
        }
    }

    /// True if deliveries were refused for lack of room, and may go on.
    #[inline]
    pub fn finish_send(&mut self, token: Token, buffer: OutBuf) -> bool {
        let local = &mut self.hub.local;
        local.stats.bytes_sent.add(buffer.len() as u64);
        self.connections[token as usize].sent_bytes += buffer.len() as u64;
        local.ports.recycle(buffer);
        self.connections[token as usize].output.sending_bytes = 0;
        self.flush(token);
        if self.waits_for_output(token) {
            self.hub.local.ports.wake_reader(token);
        }
        self.hub.local.ports.take_wants_room(token)
    }

    pub fn hang_up(&mut self, token: Token) {
        self.connections[token as usize].phase = Phase::Leaving;
        self.actions.push_back(Action::Close(token));
    }

    /// Drops the output that has not been handed to the driver.
    pub fn abandon_output(&mut self, token: Token) {
        let ports = &mut self.hub.local.ports;
        let sealed = self.connections[token as usize].output.sealed.take().map(|sealed| sealed.0);
        let open = ports.take_output(token).map(|(buffer, _)| buffer);
        sealed.into_iter().chain(open).for_each(|buffer| ports.recycle(buffer));
    }

    /// The driver no longer has the socket: no send comes back, and no action may reach the token's next owner.
    pub fn part_from_driver(&mut self, token: Token) {
        self.hub.local.ports.write_off(take(&mut self.connections[token as usize].output.sending_bytes));
        self.abandon_output(token);
        self.actions.retain(|action| action.token() != token);
    }
}
