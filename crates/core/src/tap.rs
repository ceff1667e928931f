//! A copy of live traffic for an operator. It is no subscriber: it changes no route and holds no publisher.

use std::mem::take;

use corelane_matcher::{FilterError, Mqtt, Trie};
use corelane_wire::mqtt::QoS;
use parking_lot::Mutex;

use crate::hub::Publish;
use crate::ids::{Protocol, VhostId};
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
    skipped: u64,
    translator: Translator,
}

/// Shards write to it for as long as its reader keeps it alive.
pub struct Tap {
    vhost: VhostId,
    filter: Trie<Mqtt, ()>,
    waiting: Mutex<Waiting>,
}

impl Tap {
    pub fn new(vhost: VhostId, filter: &[u8]) -> Result<Self, FilterError> {
        let mut tap = Self { vhost, filter: Trie::new(), waiting: Mutex::default() };
        tap.filter.insert(filter, ())?;
        Ok(tap)
    }

    /// The messages since the last call, and the number that were skipped after them.
    pub fn take(&self) -> (Vec<Tapped>, u64) {
        let mut waiting = self.waiting.lock();
        waiting.bytes = 0;
        (take(&mut waiting.messages), take(&mut waiting.skipped))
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

    pub(crate) fn offer(&self, publish: &Publish<'_>, mqtt_exchange: &str) {
        if !self.wants(publish, mqtt_exchange) {
            return;
        }
        let (message, mut waiting) = (&publish.message, self.waiting.lock());
        if waiting.bytes >= WAITING_BYTES {
            waiting.skipped += 1;
            return;
        }
        let topic = waiting.translator.topic(message).to_vec();
        let payload = message.body[..message.body.len().min(MOST_PAYLOAD_BYTES)].to_vec();
        waiting.bytes += size_of::<Tapped>() + topic.len() + payload.len();
        waiting.messages.push(Tapped { topic, payload, payload_bytes: message.body.len(), qos: message.meta.qos });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Message;

    #[test]
    fn what_a_slow_reader_has_no_room_for_is_counted() {
        let (tap, body) = (Tap::new(VhostId(0), b"plant/#").unwrap(), vec![0; 2 * MOST_PAYLOAD_BYTES]);
        for topic in [&b"plant/press"[..], b"office/printer"].repeat(100) {
            tap.offer(&Publish::new(VhostId(0), Message::new(Protocol::Mqtt, topic, &body)), "amq.topic");
        }
        let (messages, skipped) = tap.take();
        assert_eq!((messages.len(), skipped), (16, 84));
        assert_eq!((messages[0].payload.len(), messages[0].payload_bytes), (MOST_PAYLOAD_BYTES, body.len()));
    }
}
