//! The packet ids of one connection, and the messages that await the remote's answer under them.
//!
//! No flight outlasts its connection: what is unconfirmed comes again in a new shipment. The remote's session may still
//! hold QoS 2 ids, though, and would take a new message under one of them for a repeat. So QoS 2 has a few ids of its
//! own, and all of them are released before a kept session is sent its first such message.

use std::collections::VecDeque;

use tokio::time::Instant;

use corelane_wire::mqtt::{self, QoS, ReasonCode, Version};

use super::login::Terms;

const LAST_QOS2_ID: u16 = 128;

/// Higher ids are for subscribing.
pub(super) const LAST_PUBLISH_ID: u16 = 65_000;

const WINDOW: u16 = 1024;

/// MQTT 3 does not tell how many unreleased messages a broker holds. Mosquitto holds 20, and drops or closes on more.
const MQTT_3_QOS2_WINDOW: usize = 16;

/// Which message: the key of its job, and its place there.
pub(super) type Seat = (u64, usize);

pub(super) struct Flights {
    version: Version,
    window: usize,
    /// In the order of sending, which is mostly that of the answers.
    all: VecDeque<(u16, Seat)>,
    /// When the first of them became that.
    first_since: Instant,
    qos2_count: usize,
    next_qos1_id: u16,
    next_qos2_id: u16,
    old_ids: OldIds,
}

#[derive(PartialEq)]
enum OldIds {
    MayBeHeld,
    /// With the number of PUBCOMPs to come.
    Releasing(u16),
    Free,
}

impl Flights {
    pub fn new(terms: &Terms, now: Instant) -> Self {
        Self {
            version: terms.version,
            window: terms.receive_maximum.min(WINDOW).into(),
            all: VecDeque::new(),
            first_since: now,
            qos2_count: 0,
            next_qos1_id: LAST_QOS2_ID + 1,
            next_qos2_id: 1,
            old_ids: if terms.has_session == Some(false) { OldIds::Free } else { OldIds::MayBeHeld },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn awaits_qos2(&self) -> bool {
        self.qos2_count > 0 || matches!(self.old_ids, OldIds::Releasing(_))
    }

    pub fn oldest_since(&self) -> Option<Instant> {
        (!self.is_empty()).then_some(self.first_since)
    }

    /// The id for the next message, or `None` if that must wait.
    pub fn next_id(&mut self, qos: QoS, out: &mut Vec<u8>) -> Option<u16> {
        match qos {
            QoS::AtMostOnce => Some(0),
            _ if self.all.len() >= self.window => None,
            // Only the oldest flight can be a whole round of ids behind.
            QoS::AtLeastOnce => {
                let oldest = self.all.iter().find(|(id, _)| *id > LAST_QOS2_ID);
                oldest.is_none_or(|(id, _)| *id != self.next_qos1_id).then_some(self.next_qos1_id)
            }
            QoS::ExactlyOnce => self.next_qos2_id(out),
        }
    }

    /// Takes the id that [`next_id`](Self::next_id) has given.
    pub fn begin(&mut self, packet_id: u16, seat: Seat, now: Instant) {
        if self.is_empty() {
            self.first_since = now;
        }
        self.all.push_back((packet_id, seat));
        match packet_id {
            ..=LAST_QOS2_ID => (self.next_qos2_id, self.qos2_count) = (packet_id + 1, self.qos2_count + 1),
            LAST_PUBLISH_ID => self.next_qos1_id = LAST_QOS2_ID + 1,
            _ => self.next_qos1_id = packet_id + 1,
        }
    }

    pub fn end(&mut self, packet_id: u16, now: Instant) -> Option<Seat> {
        if let (OldIds::Releasing(left), ..=LAST_QOS2_ID) = (&self.old_ids, packet_id) {
            self.old_ids = if *left == 1 { OldIds::Free } else { OldIds::Releasing(left - 1) };
            return None;
        }
        let place = self.all.iter().position(|(id, _)| *id == packet_id)?;
        if place == 0 {
            self.first_since = now;
        }
        self.qos2_count -= usize::from(packet_id <= LAST_QOS2_ID);
        self.all.remove(place).map(|(_, seat)| seat)
    }

    /// Ids in flight always rise, so releasing them in order lets a broker pass on what it held in order.
    fn next_qos2_id(&mut self, out: &mut Vec<u8>) -> Option<u16> {
        if self.old_ids == OldIds::MayBeHeld {
            (1..=LAST_QOS2_ID).for_each(|id| mqtt::write_pubrel(out, self.version, id, ReasonCode::Success));
            self.old_ids = OldIds::Releasing(LAST_QOS2_ID);
        }
        if self.qos2_count == 0 {
            self.next_qos2_id = 1;
        }
        let has_room = self.version == Version::V5 || self.qos2_count < MQTT_3_QOS2_WINDOW;
        (self.old_ids == OldIds::Free && has_room && self.next_qos2_id <= LAST_QOS2_ID).then_some(self.next_qos2_id)
    }
}
