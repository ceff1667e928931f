//! Sends the shipments of one connection, many messages at a time, and gathers their fates.

use std::collections::BTreeMap;
use std::ops::Bound;

use tokio::time::Instant;

use corelane_wire::mqtt::{Ack, QoS, ReasonCode};

use super::Session;
use super::echoes::EchoId;
use super::ending::{Ending, is_for_good};
use super::flights::{Flights, Seat};
use super::login::Terms;
use super::publisher::{Attempt, Publisher};
use super::suspicion::{Pace, Suspicion};
use crate::link::{Fate, Shipment};

/// No further message is added to a write of this size.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Outbound {
    pub publisher: Publisher,
    pub flights: Flights,
    /// There is at most one for each route.
    jobs: BTreeMap<u64, Job>,
    next_key: u64,
    /// Jobs take turns, starting after this one.
    last_served: u64,
    /// QoS 0 messages in the socket's buffer.
    unwritten: Vec<Seat>,
    trial: Option<Trial>,
    /// The last thing sent was a trial, so the other routes are next.
    is_others_turn: bool,
}

struct Job {
    shipment: Shipment,
    /// One for each message that has been sent.
    fates: Vec<Option<Fate>>,
    /// The same.
    echoes: Vec<Option<EchoId>>,
    in_flight: usize,
    /// The remote has no room, so the rest is not sent.
    is_cut_short: bool,
}

/// While there is one, nothing else is in flight.
#[derive(Clone, Copy)]
enum Trial {
    Pinged(u64),
    Ready(u64),
    Sent(Seat, Instant),
}

impl Job {
    fn has_more(&self) -> bool {
        self.fates.len() < self.shipment.messages.len() && !self.is_cut_short && !self.shipment.reply.is_closed()
    }

    fn reply(self) {
        // The route may have gone meanwhile.
        _ = self.shipment.reply.send(self.fates.into_iter().map_while(|fate| fate).collect());
    }
}

impl Outbound {
    pub fn new(terms: Terms, now: Instant) -> Self {
        Self {
            publisher: Publisher::new(terms),
            flights: Flights::new(&terms, now),
            jobs: BTreeMap::new(),
            next_key: 0,
            last_served: 0,
            unwritten: Vec::new(),
            trial: None,
            is_others_turn: false,
        }
    }

    pub fn handle_shipment(&mut self, shipment: Shipment) {
        let count = shipment.messages.len();
        let (fates, echoes) = (Vec::with_capacity(count), Vec::with_capacity(count));
        self.jobs.insert(self.next_key, Job { shipment, fates, echoes, in_flight: 0, is_cut_short: false });
        self.next_key += 1;
    }

    /// When the next trial that is still ahead is due.
    pub fn deadline(&self, suspicion: &Suspicion, now: Instant) -> Option<Instant> {
        self.trials(suspicion).map(|(_, at)| at).filter(|&at| at > now).min()
    }

    /// Call it when the socket has written everything. True if a ping must be sent for a trial.
    pub fn poll_output(&mut self, session: &mut Session, now: Instant, out: &mut Vec<u8>) -> bool {
        while let Some(seat) = self.unwritten.pop() {
            self.settle(seat, Fate::Delivered, session);
        }
        if let Some(Trial::Ready(key)) = self.trial {
            self.try_alone(key, session, now, out);
        }
        let mut needs_ping = false;
        if self.trial.is_none() {
            let due = self.trials(&session.suspicion).filter(|&(_, at)| at <= now).min_by_key(|&(key, _)| {
                // Routes that are on trial take turns too.
                key.wrapping_sub(self.last_served).wrapping_sub(1)
            });
            if std::mem::take(&mut self.is_others_turn) || due.is_none() {
                self.send_in_turn(session, now, out);
            }
            if let Some((key, _)) = due.filter(|_| self.flights.is_empty() && self.unwritten.is_empty()) {
                (self.trial, self.last_served, needs_ping) = (Some(Trial::Pinged(key)), key, true);
            }
        }
        let done = self.jobs.extract_if(.., |_, job| job.in_flight == 0 && !job.has_more());
        done.for_each(|(_, job)| job.reply());
        needs_ping
    }

    pub fn handle_pong(&mut self) {
        if let Some(Trial::Pinged(key)) = self.trial {
            self.trial = Some(Trial::Ready(key));
        }
    }

    /// The last answer to a message: a PUBACK, a PUBREC that refuses, or a PUBCOMP.
    pub fn handle_answer(&mut self, Ack { packet_id, reason }: Ack, session: &mut Session, now: Instant) {
        let Some(seat) = self.flights.end(packet_id, now) else { return };
        let fate = match reason {
            _ if !reason.is_error() => Fate::Delivered,
            _ if is_for_good(reason) => Fate::Refused(format!("the remote refused it: {reason}").into()),
            _ => Fate::Later(format!("the remote cannot take it now: {reason}").into()),
        };
        self.settle(seat, fate, session);
    }

    /// Answers every shipment with the fates that are known.
    pub fn handle_ending(mut self, ending: &Ending, session: &mut Session, now: Instant) {
        let Session { suspicion, echoes, .. } = session;
        echoes.handle_close();
        for (key, job) in self.jobs.iter_mut().filter(|(_, job)| job.in_flight > 0) {
            let unconfirmed = job.fates.iter().zip(&job.echoes).filter(|(fate, _)| fate.is_none());
            unconfirmed.filter_map(|(_, echo)| *echo).for_each(|echo| echoes.give_up(echo));
            let route = &job.shipment.route_name;
            match (ending, self.trial) {
                (Ending::Disconnected(ReasonCode::QuotaExceeded) | Ending::Unconfirmed, _) => {
                    suspicion.slow_down(route);
                    let first_open = job.fates.iter_mut().find(|fate| fate.is_none());
                    first_open.into_iter().for_each(|fate| *fate = Some(Fate::Later(ending.to_string().into())));
                }
                _ if !ending.may_be_refusal() => {}
                (_, Some(Trial::Sent((tried, index), at))) if tried == *key => {
                    let message = job.shipment.messages[index].message();
                    job.fates[index] = suspicion.judge(route, &message, at, ending).map(Fate::Refused);
                }
                _ => suspicion.handle_close(route, job.in_flight, ending, now),
            }
        }
        if self.flights.awaits_qos2() && ending.may_be_refusal() && !self.publisher.is_peer {
            suspicion.handle_close_on_qos2();
        }
        self.jobs.into_values().for_each(Job::reply);
    }

    fn trials(&self, suspicion: &Suspicion) -> impl Iterator<Item = (u64, Instant)> {
        self.jobs.iter().filter_map(|(&key, job)| match suspicion.pace(&job.shipment.route_name) {
            Pace::TrialAt(at) if job.has_more() => Some((key, at)),
            _ => None,
        })
    }

    fn try_alone(&mut self, key: u64, session: &mut Session, now: Instant, out: &mut Vec<u8>) {
        let Some(job) = self.jobs.get(&key).filter(|job| job.has_more()) else { return self.trial = None };
        self.trial = Some(Trial::Sent((key, job.fates.len()), now));
        if !self.send_next(key, 1, session, now, out) {
            self.trial = Some(Trial::Ready(key));
        }
    }

    fn send_in_turn(&mut self, session: &mut Session, now: Instant, out: &mut Vec<u8>) {
        let later = self.jobs.range((Bound::Excluded(self.last_served), Bound::Unbounded));
        let keys: Vec<u64> = later.chain(self.jobs.range(..=self.last_served)).map(|(&key, _)| key).collect();
        for key in keys {
            let Pace::Window(window) = session.suspicion.pace(&self.jobs[&key].shipment.route_name) else { continue };
            while out.len() < WRITE_BYTES && self.send_next(key, window, session, now, out) {
                self.last_served = key;
            }
        }
    }

    /// False if the job has no message that may go now.
    fn send_next(&mut self, key: u64, window: usize, session: &mut Session, now: Instant, out: &mut Vec<u8>) -> bool {
        let Some(job) = self.jobs.get_mut(&key).filter(|job| job.has_more() && job.in_flight < window) else {
            return false;
        };
        let (seat, message) = ((key, job.fates.len()), job.shipment.messages[job.fates.len()].message());
        let qos = message.meta.qos.min(self.publisher.terms.max_qos);
        let Some(packet_id) = self.flights.next_id(qos, out) else { return false };
        let attempt = Attempt { message, is_untouched: job.shipment.is_untouched, qos, packet_id, at: now };
        let outcome = self.publisher.write(&attempt, session, out);
        job.fates.push(None);
        job.echoes.push(outcome.as_ref().ok().copied().flatten());
        job.in_flight += 1;
        match outcome {
            Err(cause) => self.settle(seat, Fate::Refused(cause), session),
            Ok(_) if qos == QoS::AtMostOnce => self.unwritten.push(seat),
            Ok(_) => self.flights.begin(packet_id, seat, now),
        }
        true
    }

    fn settle(&mut self, (key, index): Seat, fate: Fate, session: &mut Session) {
        let Session { suspicion, echoes, .. } = session;
        if self.trial.take_if(|trial| matches!(trial, Trial::Sent(..))).is_some() {
            self.is_others_turn = true;
        }
        let Some(job) = self.jobs.get_mut(&key) else { return };
        job.is_cut_short |= matches!(fate, Fate::Later(_));
        match job.is_cut_short {
            true => suspicion.slow_down(&job.shipment.route_name),
            false => suspicion.handle_answer(&job.shipment.route_name),
        }
        if fate == Fate::Delivered {
            suspicion.handle_taken(&job.shipment.messages[index].message());
        } else if let Some(echo) = job.echoes[index] {
            echoes.give_up(echo);
        }
        job.in_flight -= 1;
        job.fates[index] = Some(fate);
    }
}
