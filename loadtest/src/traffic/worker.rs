//! One thread's event loop. A turn reads each ready socket once, then writes each publisher that has room.

use std::io::ErrorKind;
use std::time::Duration;
use std::{mem, thread};

use mio::{Events, Poll, Token};

use super::audit::{Credit, Findings, Ledger};
use super::board::{Board, Totals, WAKE_TOKEN};
use super::pacer::{Pacer, Timetable};
use super::publisher::Publisher;
use crate::client::{Arrivals, Client, SubscriberCodec};
use crate::connection::{READ_BYTES, Reading};
use crate::error::Error;
use crate::interrupt::CHECK_INTERVAL;
use crate::process::thread_busy_time;
use crate::workload::Workload;

const EVENTS_PER_TURN: usize = 1024;
/// Keeps the loop reading even at a rate that it can never catch up with.
const DUE_PER_TURN: usize = 16_384;
/// A poll's timeout is rounded up to a millisecond, so the last stretch before a message is due is spun.
const SPIN: Duration = Duration::from_millis(2);
const KEEP_ALIVE_INTERVAL_NS: u64 = 10_000_000_000;

/// The clients of one thread. Their tokens count through the publishers, then the subscribers.
#[derive(Default)]
pub struct Crew {
    pub publishers: Vec<Publisher>,
    pub subscribers: Vec<Subscriber>,
    ledgers: Vec<Ledger>,
}

impl Crew {
    /// Adds the subscribers that answer for one ledger between them.
    pub fn enlist(&mut self, members: Vec<Client<dyn SubscriberCodec>>, ledger: Ledger) {
        let subscriber = |(member, client)| Subscriber { client, ledger: self.ledgers.len(), member };
        self.subscribers.extend(members.into_iter().enumerate().map(subscriber));
        self.ledgers.push(ledger);
    }
}

pub struct Subscriber {
    client: Client<dyn SubscriberCodec>,
    ledger: usize,
    member: usize,
}

pub struct Summary {
    pub findings: Findings,
    pub busy_share: f64,
    pub late_share: f64,
}

#[derive(Clone, Copy)]
enum Phase {
    WarmingUp,
    Measuring { from_ns: u64, busy_before: Duration },
    Draining { busy_share: f64 },
}

pub struct Worker<'a> {
    index: usize,
    board: &'a Board,
    poll: Poll,
    crew: Crew,
    phase: Phase,
    pacer: Option<Pacer>,
    to_read: Agenda,
    to_write: Agenda,
    /// By token. Such a socket is read to its end, because no further event will come.
    hung_up: Vec<bool>,
    scratch: Vec<u8>,
    arrivals: Arrivals,
    credits: Vec<Credit>,
    /// By the thread that holds the publisher.
    credits_to_send: Vec<Vec<Credit>>,
    findings: Findings,
    published: u64,
    acknowledged: u64,
    next_keep_alive_ns: u64,
}

impl<'a> Worker<'a> {
    pub fn new(index: usize, mut crew: Crew, poll: Poll, workload: &Workload, board: &'a Board) -> Result<Self, Error> {
        let publishers = crew.publishers.iter_mut().map(|publisher| &mut publisher.client.connection);
        let subscribers = crew.subscribers.iter_mut().map(|subscriber| &mut subscriber.client.connection);
        for (token, connection) in publishers.chain(subscribers).enumerate() {
            connection.register(poll.registry(), Token(token)).map_err(Error::system("watch a socket"))?;
        }
        let pacer = workload.rate.filter(|_| !crew.publishers.is_empty()).map(|rate| {
            let indices = crew.publishers.iter().map(|publisher| publisher.index).collect();
            Pacer::new(Timetable { rate, publishers: workload.publishers }, indices)
        });
        let clients = crew.publishers.len() + crew.subscribers.len();
        Ok(Self {
            index,
            board,
            poll,
            crew,
            phase: Phase::WarmingUp,
            pacer,
            to_read: Agenda::new(clients),
            to_write: Agenda::new(clients),
            hung_up: vec![false; clients],
            scratch: vec![0; READ_BYTES],
            arrivals: Arrivals::expecting(workload.payload_bytes),
            credits: Vec::new(),
            credits_to_send: vec![Vec::new(); board.threads()],
            findings: Findings::new(),
            published: 0,
            acknowledged: 0,
            next_keep_alive_ns: KEEP_ALIVE_INTERVAL_NS,
        })
    }

    pub fn run(mut self) -> Result<Summary, Error> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        let mut tokens = Vec::new();
        while !self.board.is_stopped() {
            self.wait(&mut events)?;
            self.handle_time(self.board.now_ns());
            self.to_read.take(&mut tokens);
            tokens.drain(..).try_for_each(|token| self.read(token))?;
            self.exchange_credits()?;
            self.to_write.take(&mut tokens);
            tokens.drain(..).try_for_each(|token| self.write(token))?;
            self.post_totals();
        }

        self.crew.publishers.into_iter().for_each(|publisher| publisher.client.leave());
        self.crew.subscribers.into_iter().for_each(|subscriber| subscriber.client.leave());
        Ok(Summary {
            findings: Findings { stray: self.findings.stray + self.arrivals.misshapen, ..self.findings },
            busy_share: if let Phase::Draining { busy_share } = self.phase { busy_share } else { 0.0 },
            late_share: self.pacer.as_ref().map_or(0.0, Pacer::late_share),
        })
    }

    fn is_publishing(&self) -> bool {
        !matches!(self.phase, Phase::Draining { .. })
    }

    fn wait(&mut self, events: &mut Events) -> Result<(), Error> {
        let has_work = !self.to_read.is_empty() || !self.to_write.is_empty();
        let timeout = match &self.pacer {
            _ if has_work => Duration::ZERO,
            Some(pacer) if self.is_publishing() => {
                let until_due = Duration::from_nanos(pacer.next_due_ns().saturating_sub(self.board.now_ns()));
                until_due.saturating_sub(SPIN).min(CHECK_INTERVAL)
            }
            _ => CHECK_INTERVAL,
        };
        match self.poll.poll(events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            polled => polled.map_err(Error::system("wait for sockets"))?,
        }
        if events.is_empty() && !has_work {
            // The broker may be waiting for the CPU that we spin on.
            thread::yield_now();
        }
        for event in events.iter().filter(|event| event.token() != WAKE_TOKEN) {
            let Token(token) = event.token();
            self.hung_up[token] |= event.is_read_closed() || event.is_error();
            if event.is_readable() || self.hung_up[token] {
                self.to_read.add(token);
            }
            if event.is_writable() {
                self.to_write.add(token);
            }
        }
        Ok(())
    }

    fn handle_time(&mut self, now_ns: u64) {
        match self.phase {
            Phase::WarmingUp if now_ns >= self.board.measure_from_ns => {
                self.phase = Phase::Measuring { from_ns: now_ns, busy_before: thread_busy_time() };
                self.pacer.iter_mut().for_each(Pacer::forget_lateness);
            }
            Phase::Measuring { from_ns, busy_before }
                if now_ns >= self.board.publish_until_ns && !self.board.is_prolonged() =>
            {
                let busy_ns = thread_busy_time().saturating_sub(busy_before).as_nanos();
                self.phase = Phase::Draining { busy_share: busy_ns as f64 / (now_ns - from_ns).max(1) as f64 };
            }
            _ => {}
        }
        if self.is_publishing()
            && let Some(pacer) = &mut self.pacer
        {
            for token in std::iter::from_fn(|| pacer.poll_due(now_ns)).take(DUE_PER_TURN) {
                self.crew.publishers[token].mark_one_due();
                self.to_write.add(token);
            }
        }
        if now_ns >= self.next_keep_alive_ns {
            self.next_keep_alive_ns = now_ns + KEEP_ALIVE_INTERVAL_NS;
            self.crew.publishers.iter_mut().for_each(|publisher| publisher.client.keep_alive());
            self.crew.subscribers.iter_mut().for_each(|subscriber| subscriber.client.keep_alive());
            (0..self.hung_up.len()).for_each(|token| self.to_write.add(token));
        }
    }

    fn read(&mut self, token: usize) -> Result<(), Error> {
        let reading = match token.checked_sub(self.crew.publishers.len()) {
            None => self.read_acknowledgements(token)?,
            Some(slot) => self.read_deliveries(slot)?,
        };
        if reading == Reading::MayHaveMore || self.hung_up[token] {
            self.to_read.add(token);
        }
        Ok(())
    }

    fn read_acknowledgements(&mut self, token: usize) -> Result<Reading, Error> {
        let publisher = &mut self.crew.publishers[token];
        let before = publisher.acknowledged();
        let reading = publisher.read(&mut self.scratch)?;
        self.acknowledged += publisher.acknowledged() - before;
        self.refill(token)?;
        Ok(reading)
    }

    fn read_deliveries(&mut self, slot: usize) -> Result<Reading, Error> {
        let Subscriber { client, ledger, member } = &mut self.crew.subscribers[slot];
        let Client { connection, codec, .. } = client;
        let reading =
            connection.read(&mut self.scratch, |input, out| codec.handle_input(input, out, &mut self.arrivals));
        let reading = reading.map_err(|fault| client.blame(fault))?;

        if !matches!(self.phase, Phase::WarmingUp) {
            self.findings.record_latencies(&self.arrivals.stamps, self.board.now_ns());
        }
        self.crew.ledgers[*ledger].check(*member, &self.arrivals.stamps, &mut self.findings, &mut self.credits);
        self.arrivals.stamps.clear();
        client.flush()?;
        self.apply_credits()?;
        Ok(reading)
    }

    fn apply_credits(&mut self) -> Result<(), Error> {
        let threads = self.board.threads();
        let place = |credit: &Credit| (credit.publisher as usize % threads, credit.publisher as usize / threads);
        let mut credits = mem::take(&mut self.credits);
        for credit in &credits {
            match place(credit) {
                (thread, token) if thread == self.index => self.crew.publishers[token].credit(credit.copies),
                (thread, _) => self.credits_to_send[thread].push(*credit),
            }
        }
        for (thread, token) in credits.drain(..).map(|credit| place(&credit)) {
            if thread == self.index {
                self.refill(token)?;
            }
        }
        self.credits = credits;
        Ok(())
    }

    fn exchange_credits(&mut self) -> Result<(), Error> {
        for (thread, credits) in self.credits_to_send.iter_mut().enumerate().filter(|(_, some)| !some.is_empty()) {
            self.board.send_credits(thread, credits).map_err(Error::system("wake a thread"))?;
        }
        self.board.take_credits(self.index, &mut self.credits);
        self.apply_credits()
    }

    /// A good batch goes out at once, so that the broker works on it while we read on. Less waits for the turn's end.
    fn refill(&mut self, token: usize) -> Result<(), Error> {
        if self.crew.publishers[token].has_half_its_window_free() {
            return self.write(token);
        }
        self.to_write.add(token);
        Ok(())
    }

    fn write(&mut self, token: usize) -> Result<(), Error> {
        if let Some(slot) = token.checked_sub(self.crew.publishers.len()) {
            return self.crew.subscribers[slot].client.flush().map(drop);
        }
        let is_publishing = self.is_publishing();
        let publisher = &mut self.crew.publishers[token];
        // After a full socket, its next writable event brings us back here.
        if publisher.client.flush()? && is_publishing && publisher.room() > 0 {
            let before = publisher.acknowledged();
            self.published += publisher.publish(self.board.now_ns());
            self.acknowledged += publisher.acknowledged() - before;
            if publisher.client.flush()? && publisher.room() > 0 {
                self.to_write.add(token);
            }
        }
        Ok(())
    }

    fn post_totals(&self) {
        let Self { published, acknowledged, findings: Findings { delivered, .. }, .. } = *self;
        let totals = Totals { published, acknowledged, delivered, publishing_is_over: !self.is_publishing() };
        self.board.post_totals(self.index, totals);
    }
}

/// Tokens that need a visit, each listed once.
struct Agenda {
    tokens: Vec<usize>,
    is_listed: Vec<bool>,
}

impl Agenda {
    fn new(clients: usize) -> Self {
        Self { tokens: Vec::new(), is_listed: vec![false; clients] }
    }

    fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    fn add(&mut self, token: usize) {
        if !mem::replace(&mut self.is_listed[token], true) {
            self.tokens.push(token);
        }
    }

    fn take(&mut self, tokens: &mut Vec<usize>) {
        self.tokens.iter().for_each(|&token| self.is_listed[token] = false);
        tokens.append(&mut self.tokens);
    }
}
