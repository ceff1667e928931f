//! Finding the queues that a message goes to.

use foldhash::HashSet;

use super::{Exchange, Hop, Target, Terms, Vhost, headers};
use crate::definition::ExchangeKind;
use crate::hub::{Barred, Publish, is_route_queue};
use crate::ids::Protocol;
use crate::message::Message;
use crate::translate::{Translator, is_publishable_key};

/// The result of routing one message, in buffers that the next one uses again.
#[derive(Default)]
pub(crate) struct TargetSearch {
    /// A queue is here once for each binding and subscription that leads to it.
    pub targets: Vec<Target>,
    /// MQTT subscribers that matched a routing key which is not a legal topic.
    pub illegal_matches: u64,
    /// Exchanges still to visit, and those that have been reached, by their index.
    pub(super) pending: Vec<usize>,
    reached: HashSet<usize>,
    translator: Translator,
}

impl TargetSearch {
    #[inline]
    pub fn route(&mut self, vhost: &Vhost, publish: &Publish<'_>) -> Result<(), Barred> {
        self.targets.clear();
        self.illegal_matches = 0;
        let message = &publish.message;
        let first = match (message.meta.origin, vhost.mqtt_exchange_index) {
            (Protocol::Mqtt, Some(index)) => index,
            (Protocol::Mqtt, None) => {
                self.route_to_subscribers(vhost, publish);
                return Ok(());
            }
            (Protocol::Amqp, _) if message.exchange.is_empty() => {
                // A group's members would get the name of its queue as a topic, wildcards and all.
                let keys = publish.keys().filter(|key| !is_route_queue(key) && !key.starts_with(b"$share/"));
                let queues = keys.filter_map(|key| vhost.queue(key));
                self.targets.extend(queues.map(|queue| Target { queue: queue.id, terms: Terms::UNCHANGED }));
                return Ok(());
            }
            (Protocol::Amqp, _) => {
                let (index, _, exchange) = vhost.exchanges.get_full(message.exchange).ok_or(Barred::NoExchange)?;
                if exchange.spec.internal && publish.publisher.is_some() {
                    return Err(Barred::Internal);
                }
                index
            }
        };
        self.visit(vhost, first, publish);
        if !self.pending.is_empty() {
            self.reached.clear();
            self.reached.insert(first);
            while let Some(index) = self.pending.pop() {
                if self.reached.insert(index) {
                    self.visit(vhost, index, publish);
                }
            }
        }
        Ok(())
    }

    pub fn route_to_subscribers(&mut self, vhost: &Vhost, publish: &Publish<'_>) {
        self.targets.clear();
        self.illegal_matches = 0;
        self.match_subscriptions(vhost, publish);
    }

    #[inline]
    fn visit(&mut self, vhost: &Vhost, index: usize, publish: &Publish<'_>) {
        let exchange = &vhost.exchanges[index];
        let found = (self.targets.len(), self.pending.len());
        if vhost.mqtt_exchange_index == Some(index) && !vhost.subscriptions.is_empty() {
            self.match_subscriptions(vhost, publish);
        }
        if !exchange.outbound.is_empty() {
            self.match_bindings(vhost, exchange, publish);
        }
        if let Some(alternate) = &exchange.alternate
            && found == (self.targets.len(), self.pending.len())
        {
            self.pending.extend(vhost.exchanges.get_index_of(alternate));
        }
    }

    #[inline]
    fn match_subscriptions(&mut self, vhost: &Vhost, publish: &Publish<'_>) {
        let Message { meta, name, .. } = publish.message;
        let before = self.targets.len();
        let mut add = |target: &Target| {
            if !(target.terms.no_local && publish.session == Some(target.queue)) {
                self.targets.push(*target);
            }
        };
        if meta.origin == Protocol::Mqtt {
            return vhost.subscriptions.for_each_of_topic(name, add);
        }
        vhost.subscriptions.for_each_of_key(name, &mut add);
        if !publish.more_keys.is_empty() {
            let mut add = once_each(add);
            publish.more_keys.iter().for_each(|key| vhost.subscriptions.for_each_of_key(key, &mut add));
        }
        if self.targets.len() > before && !is_publishable_key(name) {
            self.illegal_matches += self.targets.drain(before..).len() as u64;
        }
    }

    pub(super) fn match_bindings(&mut self, vhost: &Vhost, exchange: &Exchange, publish: &Publish<'_>) {
        let message = &publish.message;
        let mut follow = |hop: &Hop| match hop {
            Hop::Queue(queue) => self.targets.push(Target { queue: *queue, terms: Terms::UNCHANGED }),
            Hop::Exchange(name) => self.pending.extend(vhost.exchanges.get_index_of(name)),
        };
        match exchange.spec.kind {
            ExchangeKind::Topic if message.meta.origin == Protocol::Mqtt => {
                exchange.by_pattern.for_each_bridged_match(message.name, |(hop, _)| follow(hop));
            }
            ExchangeKind::Topic => {
                exchange.by_pattern.for_each_match(message.name, |(hop, _)| follow(hop));
                if !publish.more_keys.is_empty() {
                    let mut follow = once_each(follow);
                    for key in publish.more_keys {
                        exchange.by_pattern.for_each_match(key, |(hop, _)| follow(hop));
                    }
                }
            }
            ExchangeKind::Direct => {
                let key = self.translator.whole_routing_key(message);
                exchange.by_key.get(key).into_iter().flatten().for_each(|(hop, _)| follow(hop));
                if !publish.more_keys.is_empty() {
                    let (mut follow, keys) = (once_each(follow), publish.more_keys.iter());
                    keys.filter_map(|&key| exchange.by_key.get(key)).flatten().for_each(|(hop, _)| follow(hop));
                }
            }
            ExchangeKind::Fanout => exchange.outbound.values().for_each(follow),
            ExchangeKind::Headers => {
                let message = self.translator.for_amqp(message, &vhost.mqtt_exchange);
                let offered = headers::of(message.properties);
                let bindings = exchange.outbound.iter();
                bindings.filter(|(binding, _)| offered.satisfy(&binding.arguments)).for_each(|(_, hop)| follow(hop));
            }
        }
    }
}

/// Visits each entry of a table once. Thousands of `CC` keys that match the same ones would multiply the targets.
fn once_each<T>(mut visit: impl FnMut(&T)) -> impl FnMut(&T) {
    let mut seen = HashSet::default();
    move |entry| {
        if seen.insert(std::ptr::from_ref(entry)) {
            visit(entry);
        }
    }
}
