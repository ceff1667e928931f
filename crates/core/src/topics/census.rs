//! The topics that are published to while somebody watches, each with a count and its last value.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use corelane_wire::mqtt::QoS;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{Reading, SHORT_PAYLOAD_BYTES};
use crate::hub::Publish;
use crate::ids::{Millis, Name, Protocol, VhostId};
use crate::message::Message;
use crate::sampler::Sampler;
use crate::settings::Settings;
use crate::translate::{Translator, is_publishable_key};

/// How long the shards go on after the last request.
const WATCH_MS: Millis = 15_000;
const MOST_BYTES: usize = 64 << 20;
const MOST_PAYLOAD_BYTES: usize = 4 << 10;
/// What a topic takes besides its name.
const ENTRY_BYTES: usize = size_of::<(Name, Seen)>() + 48 + SHORT_PAYLOAD_BYTES;
/// A reader holds the lock for this many topics at a time.
const SLICE_TOPICS: usize = 1024;

/// The memory that the censuses of all virtual hosts share.
pub struct CensusRoom {
    used_bytes: AtomicUsize,
    limit_bytes: usize,
}

impl CensusRoom {
    pub fn new(settings: &Settings) -> Self {
        Self { used_bytes: AtomicUsize::new(0), limit_bytes: MOST_BYTES.min(settings.memory_limit_bytes / 4) }
    }

    fn take(&self, bytes: usize, limit_bytes: usize) -> bool {
        self.used_bytes
            .fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&sum| sum <= limit_bytes))
            .is_ok()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CensusState {
    /// Some counts are estimates.
    pub is_sampled: bool,
    /// Some topics were left out.
    pub is_full: bool,
}

struct Seen {
    messages: u64,
    /// The most of a payload that room has been taken for.
    room_bytes: usize,
    last: Reading,
}

#[derive(Default)]
struct Gathered {
    /// It only grows, so a reader can go on from an index.
    topics: IndexMap<Name, Seen, foldhash::fast::RandomState>,
    taken_bytes: usize,
    state: CensusState,
}

pub struct Census {
    pub vhost: VhostId,
    room: Arc<CensusRoom>,
    gathered: Mutex<Gathered>,
}

impl Census {
    pub fn new(vhost: VhostId, room: Arc<CensusRoom>) -> Self {
        Self { vhost, room, gathered: Mutex::default() }
    }

    pub fn state(&self) -> CensusState {
        self.gathered.lock().state
    }

    pub(super) fn last(&self, topic: &[u8]) -> Option<Reading> {
        self.gathered.lock().topics.get(topic).map(|seen| seen.last.clone())
    }

    /// The topics that start with `prefix`, with their counts of messages.
    pub(super) fn counts(&self, prefix: &[u8]) -> Vec<(Name, u64)> {
        let (mut counts, total) = (Vec::new(), self.gathered.lock().topics.len());
        for start in (0..total).step_by(SLICE_TOPICS) {
            counts.reserve(SLICE_TOPICS);
            let gathered = self.gathered.lock();
            let slice = gathered.topics[start..].iter().take(SLICE_TOPICS);
            let wanted = slice.filter(|(topic, _)| topic.starts_with(prefix));
            counts.extend(wanted.map(|(topic, seen)| (topic.clone(), seen.messages)));
            parking_lot::MutexGuard::unlock_fair(gathered);
        }
        counts
    }

    fn record(&self, topic: &[u8], message: &Message<'_>, weight: u64, now: Millis) {
        let (Gathered { topics, taken_bytes, state }, room) = (&mut *self.gathered.lock(), &self.room);
        state.is_sampled |= weight > 1;
        let index = match topics.get_index_of(topic) {
            Some(index) => index,
            None if room.take(ENTRY_BYTES + topic.len(), room.limit_bytes) => {
                *taken_bytes += ENTRY_BYTES + topic.len();
                let last = Reading { payload: Vec::new(), payload_bytes: 0, qos: QoS::AtMostOnce, at: None };
                topics.insert_full(topic.into(), Seen { messages: 0, room_bytes: SHORT_PAYLOAD_BYTES, last }).0
            }
            None => return state.is_full = true,
        };
        let (Seen { messages, room_bytes, last }, body) = (&mut topics[index], message.body);
        // Long payloads leave most of the room to more topics.
        let lack = body.len().min(MOST_PAYLOAD_BYTES).saturating_sub(*room_bytes);
        if lack > 0 && room.take(lack, room.limit_bytes / 4) {
            *room_bytes += lack;
            *taken_bytes += lack;
        }
        let kept = &body[..body.len().min(*room_bytes)];
        last.payload.clear();
        last.payload.reserve_exact(kept.len());
        last.payload.extend_from_slice(kept);
        (last.payload_bytes, last.qos, last.at) = (body.len(), message.meta.qos, Some(now));
        *messages += weight;
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        self.room.used_bytes.fetch_sub(self.gathered.get_mut().taken_bytes, Relaxed);
    }
}

/// One shard's way into a census.
pub(crate) struct CensusFeed {
    census: Weak<Census>,
    pub vhost: VhostId,
    ends_at: Millis,
    sampler: Sampler,
    translator: Translator,
}

impl CensusFeed {
    pub fn new(vhost: VhostId) -> Self {
        Self { census: Weak::new(), vhost, ends_at: 0, sampler: Sampler::default(), translator: Translator::default() }
    }

    pub fn renew(&mut self, census: &Arc<Census>, now: Millis) {
        (self.census, self.ends_at) = (Arc::downgrade(census), now + WATCH_MS);
    }

    /// False once nobody watches.
    #[inline]
    pub fn offer(&mut self, publish: &Publish<'_>, mqtt_exchange: &str, now: Millis) -> bool {
        let (message, is_watched) = (&publish.message, now < self.ends_at);
        let is_mqtt = message.meta.origin == Protocol::Mqtt;
        if is_watched
            && publish.vhost == self.vhost
            && (is_mqtt || message.exchange == mqtt_exchange.as_bytes())
            && let Some(weight) = self.sampler.choose(now)
            && (is_mqtt || is_publishable_key(message.name))
            && let Some(census) = self.census.upgrade()
        {
            census.record(self.translator.topic(message), message, weight, now);
        }
        is_watched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(feed: &mut CensusFeed, topic: &str, now: Millis) -> bool {
        let message = Message::new(Protocol::Mqtt, topic.as_bytes(), &[0; 2 * MOST_PAYLOAD_BYTES]);
        feed.offer(&Publish::new(VhostId(0), message), "amq.topic", now)
    }

    fn watched() -> (Arc<Census>, CensusFeed) {
        let census = Arc::new(Census::new(VhostId(0), Arc::new(CensusRoom::new(&Settings::default()))));
        let mut feed = CensusFeed::new(VhostId(0));
        feed.renew(&census, 0);
        (census, feed)
    }

    #[test]
    fn a_burst_of_100_000_topics_fits_and_the_room_is_bounded_and_given_back() {
        let (census, mut feed) = watched();
        let topic = |number| format!("enterprise/site/area/line/cell/{number}/temperature");
        (0..100_000).for_each(|number| _ = publish(&mut feed, &topic(number), 1));
        assert_eq!((census.counts(b"").len(), census.state().is_full), (100_000, false));
        (100_000..200_000).for_each(|number| _ = publish(&mut feed, &topic(number), 10_000));
        let room = census.room.clone();
        assert!(census.state().is_full && room.used_bytes.load(Relaxed) <= MOST_BYTES);
        drop(census);
        assert_eq!(room.used_bytes.load(Relaxed), 0);
    }

    #[test]
    fn nothing_is_gathered_once_nobody_asks() {
        let (census, mut feed) = watched();
        assert!(publish(&mut feed, "early", WATCH_MS - 1));
        assert!(!publish(&mut feed, "late", WATCH_MS));
        assert_eq!(census.counts(b""), [(Name::from(&b"early"[..]), 1)]);
    }
}
