//! The share of a turn that TLS handshakes get, and the queue for it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Token;

/// Time and not a count, because a signature costs from 30 µs to 5 ms, depending on the key.
const TIME_PER_TURN: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Greeting,
    /// The server has sent its part.
    Answered,
}

#[derive(Default)]
pub(super) struct Handshakes {
    spent: Duration,
    /// These go first. Otherwise nobody in a crowd would get in until everybody had been answered.
    answered: VecDeque<Token>,
    greeting: VecDeque<Token>,
}

impl Handshakes {
    pub fn begin_turn(&mut self) {
        self.spent = Duration::ZERO;
    }

    pub fn has_time(&self) -> bool {
        self.spent < TIME_PER_TURN
    }

    pub fn spend(&mut self, time: Duration) {
        self.spent += time;
    }

    pub fn defer(&mut self, token: Token, stage: Stage) {
        match stage {
            Stage::Greeting => self.greeting.push_back(token),
            Stage::Answered => self.answered.push_back(token),
        }
    }

    pub fn has_deferred(&self) -> bool {
        !self.answered.is_empty() || !self.greeting.is_empty()
    }

    /// The next in line, while the turn has time. It may have closed since.
    pub fn poll_deferred(&mut self) -> Option<Token> {
        if !self.has_time() {
            return None;
        }
        self.answered.pop_front().or_else(|| self.greeting.pop_front())
    }
}
