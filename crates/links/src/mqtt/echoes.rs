//! Keeps the trails of messages that go without one and will come back, and knows them again by topic and payload.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::Duration;

use corelane_wire::mqtt::QoS;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use smallvec::SmallVec;
use tokio::time::Instant;

const MOST_ECHOES: usize = 65_536;

/// An echo that never comes would make an equal message of another client pass for it, so it is not awaited for long.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Echoes {
    hasher: RandomState,
    /// In the order of sending. The first has the serial number `first_serial`.
    sent: VecDeque<Sent>,
    first_serial: u64,
    /// The serial numbers of the first and the last in the chain of those with each digest.
    awaited: HashMap<u64, (u64, u64)>,
    /// Echoes can be late while the link is down or not reading.
    listening_since: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct EchoId(u64);

struct Sent {
    digest: u64,
    at: Instant,
    /// The remote keeps the echo for the session while the link is down.
    is_kept: bool,
    /// `None` once the echo is no longer awaited.
    trail: Option<SmallVec<[u8; 32]>>,
    next_equal: Option<u64>,
}

impl Echoes {
    pub fn new() -> Self {
        let (hasher, sent, awaited) = Default::default();
        Self { hasher, sent, first_serial: 0, awaited, listening_since: Instant::now() }
    }

    /// `qos` is the one at which it will come back.
    pub fn expect(&mut self, topic: &[u8], payload: &[u8], trail: &[u8], qos: QoS, now: Instant) -> EchoId {
        self.forget_old(now);
        let (digest, serial) = (self.hasher.hash_one((topic, payload)), self.first_serial + self.sent.len() as u64);
        let is_kept = qos != QoS::AtMostOnce;
        self.sent.push_back(Sent { digest, at: now, is_kept, trail: Some(trail.into()), next_equal: None });
        let (_, newest) = self.awaited.entry(digest).or_insert((serial, serial));
        if *newest != serial {
            self.sent[(*newest - self.first_serial) as usize].next_equal = Some(serial);
            *newest = serial;
        }
        EchoId(serial)
    }

    /// The remote has refused the message, or may never have had it. An echo that comes all the same goes round once
    /// more, which is better than to swallow the message of another client.
    pub fn give_up(&mut self, EchoId(serial): EchoId) {
        if let Some(sent) = serial.checked_sub(self.first_serial).and_then(|index| self.sent.get_mut(index as usize)) {
            sent.trail = None;
        }
    }

    /// What was on its way back at QoS 0 has gone with the connection.
    pub fn handle_close(&mut self) {
        self.sent.iter_mut().filter(|sent| !sent.is_kept).for_each(|sent| sent.trail = None);
    }

    /// The trail, if this is an echo.
    pub fn take(&mut self, topic: &[u8], payload: &[u8], now: Instant) -> Option<SmallVec<[u8; 32]>> {
        self.forget_old(now);
        if self.awaited.is_empty() {
            return None;
        }
        let digest = self.hasher.hash_one((topic, payload));
        loop {
            if let Some(trail) = self.unchain_oldest(digest)?.trail.take() {
                return Some(trail);
            }
        }
    }

    pub fn restart_clock(&mut self, now: Instant) {
        self.listening_since = now;
    }

    /// The remote has lost the session, and with it the echoes.
    pub fn clear(&mut self) {
        *self = Self::new();
    }

    fn unchain_oldest(&mut self, digest: u64) -> Option<&mut Sent> {
        let (oldest, _) = self.awaited.get_mut(&digest)?;
        let sent = &mut self.sent[(*oldest - self.first_serial) as usize];
        match sent.next_equal {
            Some(next) => *oldest = next,
            None => _ = self.awaited.remove(&digest),
        }
        Some(sent)
    }

    fn forget_old(&mut self, now: Instant) {
        while let Some(first) = self.sent.front() {
            let is_recent = self.sent.len() < MOST_ECHOES && now < first.at.max(self.listening_since) + PATIENCE;
            if first.trail.is_some() && is_recent {
                return;
            }
            let digest = first.digest;
            if self.awaited.get(&digest).is_some_and(|&(oldest, _)| oldest == self.first_serial) {
                self.unchain_oldest(digest);
            }
            self.sent.pop_front();
            self.first_serial += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_messages_get_their_trails_back_once_each_and_in_order() {
        let (mut echoes, now) = (Echoes::new(), Instant::now());
        echoes.expect(b"a", b"1", b"first", QoS::AtLeastOnce, now);
        echoes.expect(b"a", b"1", b"second", QoS::AtLeastOnce, now);
        assert_eq!(echoes.take(b"a", b"2", now), None);
        assert_eq!(echoes.take(b"a", b"1", now).as_deref(), Some(&b"first"[..]));
        assert_eq!(echoes.take(b"a", b"1", now).as_deref(), Some(&b"second"[..]));
        assert_eq!(echoes.take(b"a", b"1", now), None);
    }

    #[test]
    fn an_echo_is_awaited_through_an_outage_but_not_for_ever() {
        let (mut echoes, now) = (Echoes::new(), Instant::now());
        echoes.expect(b"a", b"1", b"trail", QoS::AtLeastOnce, now);
        echoes.expect(b"a", b"2", b"trail", QoS::AtLeastOnce, now);
        echoes.restart_clock(now + 9 * PATIENCE);
        assert!(echoes.take(b"a", b"1", now + 9 * PATIENCE).is_some());
        assert_eq!(echoes.take(b"a", b"2", now + 10 * PATIENCE), None);
    }

    #[test]
    fn an_echo_that_cannot_come_is_not_awaited() {
        let (mut echoes, now) = (Echoes::new(), Instant::now());
        echoes.expect(b"b", b"1", b"older", QoS::AtLeastOnce, now);
        let refused = echoes.expect(b"a", b"1", b"refused", QoS::AtLeastOnce, now);
        echoes.expect(b"a", b"1", b"not kept", QoS::AtMostOnce, now);
        echoes.expect(b"a", b"1", b"kept", QoS::AtLeastOnce, now);
        echoes.give_up(refused);
        echoes.handle_close();
        assert_eq!(echoes.take(b"a", b"1", now).as_deref(), Some(&b"kept"[..]));
        assert_eq!(echoes.take(b"a", b"1", now), None);
        assert_eq!(echoes.take(b"b", b"2", now + PATIENCE), None);
        assert!(echoes.sent.is_empty() && echoes.awaited.is_empty());
    }

    #[test]
    fn echoes_that_never_come_take_bounded_memory() {
        let (mut echoes, now) = (Echoes::new(), Instant::now());
        (0..2 * MOST_ECHOES)
            .for_each(|number| _ = echoes.expect(b"a", &number.to_le_bytes(), b"trail", QoS::AtLeastOnce, now));
        assert_eq!((echoes.sent.len(), echoes.awaited.len()), (MOST_ECHOES, MOST_ECHOES));
    }
}
