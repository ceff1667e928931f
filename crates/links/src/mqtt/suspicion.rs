//! Finds the message that a remote refuses by closing the connection, without blaming one for an outage.
//!
//! After a close, a route starts with one message in flight and speeds up. If the connection closes again before the
//! route is past what it had in flight, those messages go on trial: each is sent alone, after a ping. Only a close that
//! follows promptly on a trial counts against a message.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use corelane_core::Message;
use corelane_wire::mqtt::QoS;

use super::ending::{CLOSES_THAT_MEAN_NO, Ending, is_for_good};

const PROMPTLY: Duration = Duration::from_secs(5);

/// A message that is like others which the remote took has more likely met a full queue, so it gets this many trials.
const CLOSES_ON_A_FAMILIAR_MESSAGE: u32 = 8;

/// The pause before a trial grows by this with each close, while other routes go on.
const PAUSE_STEP: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// From this window on, a route that is speeding up is at full speed.
const FULL_WINDOW: usize = 1024;

const FAMILIAR_TOPICS: usize = 1024;

#[derive(Default)]
pub(super) struct Suspicion {
    routes: HashMap<Arc<str>, Doubt>,
    /// The digests of names that the remote has taken, each in the place that it picks.
    familiar_names: Vec<u64>,
    largest_taken: usize,
    has_taken_qos2: bool,
    closes_on_qos2: u32,
}

enum Doubt {
    /// `unproven` messages are left of those that were in flight at the close.
    SpeedingUp {
        window: usize,
        unproven: usize,
    },
    OnTrial {
        unproven: usize,
        not_before: Instant,
        suspect: u64,
        closes: u32,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// The most messages in flight.
    Window(usize),
    TrialAt(Instant),
}

impl Suspicion {
    pub fn pace(&self, route: &str) -> Pace {
        match self.routes.get(route) {
            None => Pace::Window(usize::MAX),
            Some(&Doubt::SpeedingUp { window, .. }) => Pace::Window(window),
            Some(&Doubt::OnTrial { not_before, .. }) => Pace::TrialAt(not_before),
        }
    }

    /// An MQTT 3 broker that has no QoS 2 can say so only by closing.
    pub fn max_qos(&self) -> QoS {
        let lacks_qos2 = !self.has_taken_qos2 && self.closes_on_qos2 >= CLOSES_THAT_MEAN_NO;
        if lacks_qos2 { QoS::AtLeastOnce } else { QoS::ExactlyOnce }
    }

    pub fn handle_pubrec(&mut self) {
        self.has_taken_qos2 = true;
    }

    pub fn handle_close_on_qos2(&mut self) {
        self.closes_on_qos2 += 1;
        // What was held against a message may have been due to its QoS.
        if self.closes_on_qos2 == CLOSES_THAT_MEAN_NO && !self.has_taken_qos2 {
            self.routes.clear();
        }
    }

    pub fn handle_taken(&mut self, message: &Message<'_>) {
        let (place, digest) = self.name_digest(message);
        self.familiar_names.resize(FAMILIAR_TOPICS, 0);
        self.familiar_names[place] = digest;
        self.largest_taken = self.largest_taken.max(message.size());
    }

    /// A message of the route is done with, and the connection stands.
    pub fn handle_answer(&mut self, route: &str) {
        let Some(doubt) = self.routes.get_mut(route) else { return };
        match doubt {
            Doubt::SpeedingUp { window: FULL_WINDOW.., unproven: 0 } => _ = self.routes.remove(route),
            Doubt::SpeedingUp { window, unproven } => (*window, *unproven) = (*window + 1, unproven.saturating_sub(1)),
            Doubt::OnTrial { unproven: ..=1, .. } => *doubt = Doubt::SpeedingUp { window: 1, unproven: 0 },
            Doubt::OnTrial { unproven, closes, .. } => (*unproven, *closes) = (*unproven - 1, 0),
        }
    }

    /// The remote has no room. Whatever is sent behind a message that it turns away could overtake that.
    pub fn slow_down(&mut self, route: &Arc<str>) {
        self.routes.insert(route.clone(), Doubt::SpeedingUp { window: 1, unproven: 0 });
    }

    /// The remote has closed while the route had messages in flight, and not on trial.
    pub fn handle_close(&mut self, route: &Arc<str>, in_flight: usize, ending: &Ending, now: Instant) {
        let is_again = matches!(self.routes.get(route), Some(Doubt::SpeedingUp { unproven: 1.., .. }));
        let doubt = match is_again || matches!(ending, Ending::Disconnected(_)) {
            true => Doubt::OnTrial { unproven: in_flight, not_before: now, suspect: 0, closes: 0 },
            false => Doubt::SpeedingUp { window: 1, unproven: in_flight },
        };
        self.routes.insert(route.clone(), doubt);
    }

    /// The remote has closed during the trial of a message that was sent at `sent_at`. Returns the verdict, if any.
    pub fn judge(&mut self, route: &str, message: &Message<'_>, sent_at: Instant, ending: &Ending) -> Option<Arc<str>> {
        let (now, digest) = (Instant::now(), self.routes.hasher().hash_one((message.name, message.body)));
        let enough = if self.is_familiar(message) { CLOSES_ON_A_FAMILIAR_MESSAGE } else { CLOSES_THAT_MEAN_NO };
        let Some(Doubt::OnTrial { not_before, suspect, closes, .. }) = self.routes.get_mut(route) else { return None };
        let verdict = match ending {
            Ending::Disconnected(reason) if is_for_good(*reason) => format!("the remote refused it: {reason}"),
            _ if now > sent_at + PROMPTLY => return None,
            _ => {
                *closes = if std::mem::replace(suspect, digest) == digest { *closes + 1 } else { 1 };
                if *closes < enough {
                    *not_before = now + LONGEST_PAUSE.min(PAUSE_STEP * *closes);
                    return None;
                }
                format!("the remote closed the connection on it {closes} times (is it too large, or forbidden?)")
            }
        };
        // The next message may well be of the same kind, so it too is tried alone.
        let next = Doubt::OnTrial { unproven: 1, not_before: now, suspect: 0, closes: 0 };
        self.routes.insert(route.into(), next);
        self.closes_on_qos2 = 0;
        Some(verdict.into())
    }

    fn is_familiar(&self, message: &Message<'_>) -> bool {
        let (place, digest) = self.name_digest(message);
        self.familiar_names.get(place) == Some(&digest) && message.size() <= self.largest_taken * 5 / 4
    }

    fn name_digest(&self, message: &Message<'_>) -> (usize, u64) {
        let digest = self.routes.hasher().hash_one(message.name);
        (digest as usize % FAMILIAR_TOPICS, digest)
    }
}
