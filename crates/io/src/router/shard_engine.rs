//! A shard on a driver's thread: it gets its mail and the time, and stops in step with the others.

use std::sync::Arc;
use std::time::Instant;

use corelane_core::{Millis, Peer, Protocol};
use corelane_shard::{Parcel, Shard};
use corelane_wire::OutBuf;
use crossbeam_channel::Receiver;

use super::clock::Clock;
use super::post::{Letter, Postman};
use crate::{Action, Arrival, Engine, Token};

/// How long a clean stop waits for the shards to fall quiet.
const STOP_MS: Millis = 1200;

#[derive(Clone, Copy)]
enum Stage {
    Running,
    /// Its clients are leaving, and it waits for answers.
    Draining {
        until: Millis,
    },
    /// It still serves the other shards.
    Quiet {
        until: Millis,
    },
    Finished,
}

pub(super) struct ShardEngine {
    shard: Shard,
    inbox: Receiver<Letter>,
    postman: Postman,
    /// By listener.
    protocols: Arc<[Protocol]>,
    clock: Clock,
    now: Millis,
    stage: Stage,
}

impl ShardEngine {
    pub fn new(
        shard: Shard,
        inbox: Receiver<Letter>,
        postman: Postman,
        protocols: Arc<[Protocol]>,
        clock: Clock,
    ) -> Self {
        Self { shard, inbox, postman, protocols, clock, now: clock.started_at, stage: Stage::Running }
    }

    fn advance_stop(&mut self) {
        if let Stage::Draining { until } = self.stage
            && (self.shard.is_quiet() || until <= self.now)
        {
            self.stage = Stage::Quiet { until };
            self.postman.shards.report_quiet();
        }
        if let Stage::Quiet { until } = self.stage
            && ((self.postman.shards.are_all_quiet() && self.shard.is_quiet()) || until <= self.now)
        {
            self.shard.come_to_rest();
            self.shard.end_turn(&mut self.postman);
            self.stage = Stage::Finished;
        }
    }
}

impl Engine for ShardEngine {
    type Parcel = Parcel;

    fn begin_turn(&mut self, now: Instant) {
        // Mail that comes later has rung the doorbell again. None may come from the future, or it would expire late.
        let letters = self.inbox.len();
        self.now = self.clock.millis_at(if letters > 0 { Instant::now() } else { now });
        self.shard.begin_turn(self.now);
        for letter in self.inbox.try_iter().take(letters) {
            match letter {
                Letter::Mail(mail) => self.shard.handle_mail(mail),
                Letter::Call(call) => call(&mut self.shard),
                Letter::Stop => {
                    self.stage = Stage::Draining { until: self.now + STOP_MS };
                    self.shard.dismiss_clients();
                }
            }
        }
    }

    fn handle_open(&mut self, arrival: Arrival<Parcel>) -> Token {
        match arrival {
            Arrival::Accepted { listener, peer } => {
                self.shard.handle_open(Peer { listener: listener as u8, ..Peer::new(peer, self.protocols[listener]) })
            }
            Arrival::Moved(parcel) => self.shard.handle_moved(parcel),
        }
    }

    fn handle_foreign_page(&mut self, token: Token) {
        self.shard.handle_foreign_page(token);
    }

    fn handle_certificate(&mut self, token: Token, common_name: &[u8]) {
        self.shard.handle_certificate(token, common_name.into());
    }

    fn handle_input(&mut self, token: Token, bytes: &[u8]) {
        self.shard.handle_input(token, bytes);
    }

    fn large_packet(&mut self, token: Token) -> Option<&mut Vec<u8>> {
        self.shard.large_packet(token)
    }

    fn handle_appended(&mut self, token: Token, count: usize) {
        self.shard.handle_appended(token, count);
    }

    fn handle_sent(&mut self, token: Token, buffer: OutBuf) {
        self.shard.handle_sent(token, buffer);
    }

    fn handle_closed(&mut self, token: Token) {
        self.shard.handle_closed(token);
    }

    fn handle_detached(&mut self, token: Token) -> Parcel {
        self.shard.handle_detached(token)
    }

    fn end_turn(&mut self) {
        self.shard.end_turn(&mut self.postman);
        self.postman.shards.work.raise();
        self.advance_stop();
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.shard.poll_action()
    }

    fn deadline(&mut self) -> Option<Instant> {
        let stop = match self.stage {
            Stage::Draining { .. } if self.shard.is_quiet() => Some(0),
            Stage::Draining { until } | Stage::Quiet { until } => Some(until),
            Stage::Running | Stage::Finished => None,
        };
        self.clock.instant_at(self.shard.deadline().into_iter().chain(stop).min()?)
    }

    fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }
}
