//! Hands the remote's messages to the router, and acknowledges them in order once it has them.

use std::collections::VecDeque;
use std::future::pending;
use std::hash::BuildHasher;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::time::Instant;

use corelane_core::{Message, NEVER, Protocol, RouteId, Stored, trail};
use corelane_shard::routes::Arrival;
use corelane_wire::mqtt::{self, Property, Publish, QoS, ReasonCode, Version};

use super::login::Terms;
use crate::link::Inlet;

/// With this much waiting for the router, the socket is not read. It is more than a remote's window usually holds, so
/// the answers to the link's own messages still get through.
const MOST_WAITING_BYTES: usize = 16 << 20;

/// No window bounds QoS 0. Once the router has kept a batch waiting this long, what does not fit is dropped and the
/// socket is read again, because the answers in it may be what frees the disk.
const QOS_0_PATIENCE: Duration = Duration::from_secs(5);

const MOST_IN_BATCH: usize = 1024;

pub(super) struct Inbound {
    link_name: Arc<str>,
    inlet: Inlet,
    version: Version,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    submission: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    /// When the submission will have taken too long.
    overdue_at: Option<Instant>,
    /// How many messages have been dropped and not yet counted, and the topic of the first.
    dropped: Option<(u64, Vec<u8>)>,
    has_warned_of_drops: bool,
    /// What is due when the submission is done.
    receipts: Vec<Receipt>,
    /// The digests of the QoS 2 messages that the remote has not released. A remote that has lost its state may use an
    /// id again, which the id alone would not show.
    unreleased: HashMap<u16, u64>,
    has_warned: bool,
    properties: Vec<u8>,
    trail: Vec<u8>,
}

struct Waiting {
    arrival: Option<Arrival>,
    receipt: Option<Receipt>,
}

#[derive(Clone, Copy)]
enum Receipt {
    Ack(u16),
    Rec(u16),
}

impl Waiting {
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.arrival.as_ref().map_or(0, |arrival| arrival.message.footprint())
    }
}

impl Inbound {
    pub fn new(link_name: Arc<str>, inlet: Inlet, version: Version) -> Self {
        Self {
            link_name,
            inlet,
            version,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            submission: None,
            overdue_at: None,
            dropped: None,
            has_warned_of_drops: false,
            receipts: Vec::new(),
            unreleased: HashMap::default(),
            has_warned: false,
            properties: Vec::new(),
            trail: Vec::new(),
        }
    }

    /// While QoS 0 is dropped, the other messages have as much room again.
    pub fn has_room(&self) -> bool {
        !self.is_full() || (self.is_overdue() && self.waiting_bytes < 2 * MOST_WAITING_BYTES)
    }

    /// When [`has_room`](Self::has_room) changes by itself.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.overdue_at.filter(|&at| self.is_full() && now < at)
    }

    fn is_full(&self) -> bool {
        self.waiting_bytes >= MOST_WAITING_BYTES
    }

    fn is_overdue(&self) -> bool {
        self.overdue_at.is_some_and(|at| at <= Instant::now())
    }

    pub fn count_dropped(&mut self) {
        let Some((count, topic)) = self.dropped.take() else { return };
        if !std::mem::replace(&mut self.has_warned_of_drops, true) {
            tracing::warn!("link {:?} drops QoS 0 messages until the router has room again", self.link_name);
        }
        self.inlet.count_dropped(self.link_name.clone(), count, topic);
    }

    /// What came on an earlier connection still goes to the router, but its packet ids mean nothing now.
    pub fn handle_login(&mut self, terms: &Terms) {
        self.receipts.clear();
        self.waiting.iter_mut().for_each(|waiting| waiting.receipt = None);
        self.has_warned = false;
        if terms.has_session == Some(false) {
            self.unreleased.clear();
        }
    }

    /// Notes a QoS 2 message, and says whether it has come before.
    pub fn is_repeat(&mut self, publish: &Publish<'_>) -> bool {
        publish.qos == QoS::ExactlyOnce && {
            let digest = self.unreleased.hasher().hash_one((publish.topic, publish.payload));
            self.unreleased.insert(publish.packet_id, digest) == Some(digest)
        }
    }

    /// `trail` is the one that came outside of the properties, if any did.
    pub fn take(&mut self, publish: &Publish<'_>, trail: &[u8], routes: SmallVec<[RouteId; 2]>) {
        if publish.qos == QoS::AtMostOnce && self.is_full() && self.is_overdue() {
            self.dropped.get_or_insert_with(|| (0, publish.topic.into())).0 += 1;
            return;
        }
        let mut message = Message::new(Protocol::Mqtt, publish.topic, publish.payload);
        (message.meta.qos, message.meta.retain) = (publish.qos, publish.retain);
        message.meta.expires_at =
            publish.message_expiry.map_or(NEVER, |left_s| corelane_io::now() + u64::from(left_s) * 1000);
        let header = keep_forwarded(publish, &mut self.properties);
        message.properties = &self.properties;
        message.trail =
            header.filter(|_| trail.is_empty()).map_or(trail, |text| trail::from_text(text, &mut self.trail));
        let arrival = Arrival { routes, message: Stored::new(&message) };
        self.push(Some(arrival), publish.qos, publish.packet_id);
    }

    /// Acknowledges a message in its turn, and does nothing else with it.
    pub fn ignore(&mut self, qos: QoS, packet_id: u16) {
        if qos != QoS::AtMostOnce {
            self.push(None, qos, packet_id);
        }
    }

    pub fn ignore_illegal(&mut self, qos: QoS, packet_id: u16, error: mqtt::Error) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("link {:?} drops messages that are not legal MQTT: {error}", self.link_name);
        }
        self.ignore(qos, packet_id);
    }

    pub fn handle_pubrel(&mut self, packet_id: u16, out: &mut Vec<u8>) {
        self.unreleased.remove(&packet_id);
        mqtt::write_pubcomp(out, self.version, packet_id, ReasonCode::Success);
    }

    /// Returns when the router has taken a batch, and [`write_receipts`](Self::write_receipts) is due. It may be
    /// cancelled.
    pub async fn submit(&mut self) {
        self.begin_submission();
        let Some(submission) = &mut self.submission else { return pending().await };
        submission.await;
        (self.submission, self.overdue_at) = (None, None);
    }

    pub fn write_receipts(&mut self, out: &mut Vec<u8>) {
        for receipt in self.receipts.drain(..) {
            match receipt {
                Receipt::Ack(packet_id) => mqtt::write_puback(out, self.version, packet_id, ReasonCode::Success),
                Receipt::Rec(packet_id) => mqtt::write_pubrec(out, self.version, packet_id, ReasonCode::Success),
            }
        }
    }

    /// Keeps the router supplied while there is no connection.
    pub async fn submit_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = self.submit() => {}
            }
        }
    }

    fn push(&mut self, arrival: Option<Arrival>, qos: QoS, packet_id: u16) {
        let receipt = match qos {
            QoS::AtMostOnce => None,
            QoS::AtLeastOnce => Some(Receipt::Ack(packet_id)),
            QoS::ExactlyOnce => Some(Receipt::Rec(packet_id)),
        };
        let waiting = Waiting { arrival, receipt };
        self.waiting_bytes += waiting.footprint();
        self.waiting.push_back(waiting);
    }

    /// Does nothing while the last one lasts.
    pub fn begin_submission(&mut self) {
        if self.submission.is_some() || self.waiting.is_empty() {
            return;
        }
        let count = self.waiting.len().min(MOST_IN_BATCH);
        let (mut arrivals, inlet) = (Vec::with_capacity(count), self.inlet.clone());
        for waiting in self.waiting.drain(..count) {
            self.waiting_bytes -= waiting.footprint();
            arrivals.extend(waiting.arrival);
            self.receipts.extend(waiting.receipt);
        }
        if self.waiting.is_empty() {
            self.waiting.shrink_to(MOST_IN_BATCH);
            self.has_warned_of_drops = false;
        }
        self.overdue_at = Some(Instant::now() + QOS_0_PATIENCE);
        self.submission = Some(Box::pin(async move {
            if !arrivals.is_empty() {
                inlet.submit(arrivals).await;
            }
        }));
    }
}

/// Writes the properties that go on with a message, the expiry first. Returns the text of its trail.
fn keep_forwarded<'a>(publish: &Publish<'a>, out: &mut Vec<u8>) -> Option<&'a [u8]> {
    use Property::*;
    out.clear();
    publish.message_expiry.into_iter().for_each(|left_s| MessageExpiryInterval(left_s).write(out));
    let mut header = None;
    for property in publish.properties {
        match property {
            User(trail::HEADER, text) => header = Some(text),
            PayloadFormatIndicator(_) | ContentType(_) | ResponseTopic(_) | CorrelationData(_) | User(..) => {
                property.write(out);
            }
            _ => {}
        }
    }
    header
}
