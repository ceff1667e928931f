//! The deliveries to one client that are not complete, and their packet ids.

use std::collections::VecDeque;

use corelane_core::{DeliveryId, Local, QueueId, Slack};
use serde::{Deserialize, Serialize};

/// Room for this many is always kept.
const FEW_FLIGHTS: usize = 8;
const PACKET_IDS: u64 = u16::MAX as u64;

/// Which of PUBACK, PUBREC and PUBCOMP the router expects next. Part of the data format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Awaiting {
    Ack,
    Rec,
    Comp,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flight {
    pub packet_id: u16,
    pub awaiting: Awaiting,
    /// The queue that keeps the message until it is acknowledged, if one does.
    pub queue: Option<QueueId>,
    pub id: DeliveryId,
    /// False for one that an earlier connection began, until it is sent again.
    is_sent: bool,
    /// How many packet ids had been passed when it began.
    serial: u64,
}

/// In the order in which they began, which is the order in which clients acknowledge [MQTT-4.6.0-2].
#[derive(Debug)]
pub(crate) struct Flights {
    all: VecDeque<Flight>,
    unsent: usize,
    slack: Slack,
    serial: u64,
}

corelane_core::blank!(Flights);

impl Default for Flights {
    fn default() -> Self {
        // A whole round of ids lies between restored flights and the first new one.
        Self { all: VecDeque::new(), unsent: 0, slack: Slack::default(), serial: PACKET_IDS }
    }
}

impl Flights {
    /// Those that count against the client's window.
    #[inline]
    pub fn sent(&self) -> usize {
        self.all.len() - self.unsent
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.unsent > 0
    }

    pub fn is_unsent(&self, packet_id: u16) -> bool {
        self.has_unsent() && self.all.iter().any(|flight| !flight.is_sent && flight.packet_id == packet_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.all.iter()
    }

    /// Begins a flight, and returns its packet id.
    #[inline]
    pub fn begin(&mut self, awaiting: Awaiting, queue: Option<QueueId>, id: DeliveryId) -> u16 {
        loop {
            let (serial, packet_id) = (self.serial, (self.serial % PACKET_IDS + 1) as u16);
            self.serial += 1;
            let has_lapped = self.all.front().is_some_and(|oldest| serial - oldest.serial >= PACKET_IDS);
            if !has_lapped || self.all.iter().all(|flight| flight.packet_id != packet_id) {
                self.all.push_back(Flight { packet_id, awaiting, queue, id, is_sent: true, serial });
                return packet_id;
            }
        }
    }

    pub fn restore(&mut self, packet_id: u16, awaiting: Awaiting, queue: Option<QueueId>, id: DeliveryId) {
        let place = self.all.partition_point(|flight| flight.id < id);
        self.all.insert(place, Flight { packet_id, awaiting, queue, id, is_sent: false, serial: 0 });
        self.unsent += 1;
    }

    /// Takes up the flight that an earlier connection began for this message, and returns its packet id.
    pub fn resend(&mut self, id: DeliveryId) -> Option<u16> {
        let flight = self.all.iter_mut().find(|flight| !flight.is_sent && flight.id == id)?;
        flight.is_sent = true;
        self.unsent -= 1;
        Some(flight.packet_id)
    }

    /// Takes up the flights that only need their PUBREL again, and returns their packet ids.
    pub fn resend_releases(&mut self) -> Vec<u16> {
        let releases = self.all.iter_mut().filter(|flight| flight.awaiting == Awaiting::Comp);
        let packet_ids: Vec<u16> = releases
            .map(|flight| {
                flight.is_sent = true;
                flight.packet_id
            })
            .collect();
        self.unsent -= packet_ids.len();
        packet_ids
    }

    /// Ends one unsent flight whose message the queue has passed over, and returns its packet id.
    pub fn pop_overtaken(&mut self, by: DeliveryId) -> Option<u16> {
        let index = self.all.iter().position(|flight| !flight.is_sent && flight.id < by)?;
        self.unsent -= 1;
        self.all.remove(index).map(|flight| flight.packet_id)
    }

    /// Finds a flight that has been sent on this connection.
    #[inline]
    pub fn find(&mut self, packet_id: u16) -> Option<(usize, &mut Flight)> {
        self.all.iter_mut().enumerate().find(|(_, flight)| flight.packet_id == packet_id && flight.is_sent)
    }

    /// Ends the flight that `find` has just found.
    #[inline]
    pub fn end(&mut self, index: usize, local: &mut Local) {
        if index == 0 {
            self.all.pop_front()
        } else {
            self.all.remove(index)
        };
        let bytes = self.all.capacity() * size_of::<Flight>();
        if self.all.is_empty() && self.all.capacity() > FEW_FLIGHTS && !local.afford(&mut self.slack, bytes) {
            self.all.shrink_to_fit();
        }
    }

    pub fn shrink(&mut self, local: &mut Local) {
        self.all.shrink_to_fit();
        local.afford(&mut self.slack, 0);
    }

    /// The connection has ended. Shows each flight that was sent on it, and keeps those for which `keep` says so.
    pub fn interrupt(&mut self, mut keep: impl FnMut(&Flight) -> bool) {
        self.all.retain_mut(|flight| !std::mem::take(&mut flight.is_sent) || keep(flight));
        self.unsent = self.all.len();
    }
}
