//! A copy of live traffic for an operator. It is no subscriber: it changes no route and holds no publisher.

use std::mem::{replace, take};
use std::sync::{Arc, Weak};

use corelane_matcher::{FilterError, Mqtt, Trie};
use corelane_wire::mqtt::QoS;
use parking_lot::Mutex;

use crate::hub::Publish;
use crate::ids::{Millis, Protocol, VhostId};
use crate::message::Message;
use crate::sampler::Sampler;
use crate::stats::Count;
use crate::translate::Translator;

/// What may wait for the reader. Past that, messages are skipped.
const WAITING_BYTES: usize = 1 << 20;
const MOST_PAYLOAD_BYTES: usize = 64 << 10;

pub struct Tapped {
    pub topic: Vec<u8>,
    /// Only the start of a large one.
    pub payload: Vec<u8>,
    pub payload_bytes: usize,
    pub qos: QoS,
}

#[derive(Default)]
struct Waiting {
    messages: Vec<Tapped>,
    bytes: usize,
    /// Each shard counts what it skips, and needs no lock for that.
    skipped: Vec<Arc<Count>>,
    reported_skipped: u64,
    translator: Translator,
}

/// Shards write to it for as long as its reader keeps it alive.
pub struct Tap {
    vhost: VhostId,
    filter: Arc<Trie<Mqtt, ()>>,
    waiting: Mutex<Waiting>,
}

impl Tap {
    pub fn new(vhost: VhostId, filter: &[u8]) -> Result<Self, FilterError> {
        let mut trie = Trie::new();
        trie.insert(filter, ())?;
        Ok(Self { vhost, filter: Arc::new(trie), waiting: Mutex::default() })
    }

    /// The messages since the last call, and the number that were skipped among and after them.
    pub fn take(&self) -> (Vec<Tapped>, u64) {
        let mut waiting = self.waiting.lock();
        let skipped = waiting.skipped.iter().map(|count| count.get()).sum();
        waiting.bytes = 0;
        (take(&mut waiting.messages), skipped - replace(&mut waiting.reported_skipped, skipped))
    }

    /// False if there is no room.
    fn push(&self, message: &Message<'_>) -> bool {
        let mut waiting = self.waiting.lock();
        if waiting.bytes >= WAITING_BYTES {
            return false;
        }
        let topic = waiting.translator.topic(message).to_vec();
        let payload = message.body[..message.body.len().min(MOST_PAYLOAD_BYTES)].to_vec();
        waiting.bytes += size_of::<Tapped>() + topic.len() + payload.len();
        waiting.messages.push(Tapped { topic, payload, payload_bytes: message.body.len(), qos: message.meta.qos });
        true
    }
}

/// One shard's way into a tap. A message that it passes over writes to nothing that shards share.
pub(crate) struct TapFeed {
    tap: Weak<Tap>,
    vhost: VhostId,
    filter: Arc<Trie<Mqtt, ()>>,
    sampler: Sampler,
    skipped: Arc<Count>,
}

impl TapFeed {
    pub fn new(tap: &Arc<Tap>) -> Self {
        let skipped = Arc::<Count>::default();
        tap.waiting.lock().skipped.push(skipped.clone());
        Self {
            tap: Arc::downgrade(tap),
            vhost: tap.vhost,
            filter: tap.filter.clone(),
            sampler: Sampler::default(),
            skipped,
        }
    }

    pub fn is_open(&self) -> bool {
        self.tap.strong_count() > 0
    }

    fn wants(&self, publish: &Publish<'_>, mqtt_exchange: &str) -> bool {
        let (message, mut matches) = (&publish.message, false);
        match message.meta.origin {
            _ if publish.vhost != self.vhost => {}
            Protocol::Mqtt => self.filter.for_each_match(message.name, |()| matches = true),
            Protocol::Amqp if message.exchange == mqtt_exchange.as_bytes() => {
                self.filter.for_each_bridged_match(message.name, |()| matches = true);
            }
            Protocol::Amqp => {}
        }
        matches
    }

    /// Only what matches is sampled, so a narrow filter misses nothing in a flood. False once the tap has ended.
    pub fn offer(&mut self, publish: &Publish<'_>, mqtt_exchange: &str, now: Millis) -> bool {
        if self.wants(publish, mqtt_exchange) {
            let tap = self.sampler.choose(now).and_then(|_| self.tap.upgrade());
            self.skipped.add(u64::from(!tap.is_some_and(|tap| tap.push(&publish.message))));
        }
        self.is_open()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_slow_reader_has_no_room_for_is_counted() {
        let (tap, body) = (Arc::new(Tap::new(VhostId(0), b"plant/#").unwrap()), vec![0; 2 * MOST_PAYLOAD_BYTES]);
        let mut feed = TapFeed::new(&tap);
        for topic in [&b"plant/press"[..], b"office/printer"].repeat(100) {
            feed.offer(&Publish::new(VhostId(0), Message::new(Protocol::Mqtt, topic, &body)), "amq.topic", 0);
        }
        let (messages, skipped) = tap.take();
        assert_eq!((messages.len(), skipped), (16, 84));
        assert_eq!((messages[0].payload.len(), messages[0].payload_bytes), (MOST_PAYLOAD_BYTES, body.len()));
    }
}
