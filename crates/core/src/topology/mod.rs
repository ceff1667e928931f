//! The routing tables: virtual hosts, exchanges, queue names, bindings and subscriptions.
//!
//! Shards only read them. The control thread changes them, one [`Edit`] at a time.

mod headers;
mod route;
mod subscribers;
mod trace;
mod whole;

use std::collections::BTreeMap;
use std::sync::Arc;

use bstr::ByteSlice;
use corelane_matcher::{Amqp, Trie};
use corelane_wire::mqtt::QoS;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::definition::{Binding, Destination, ExchangeKind, ExchangeSpec, QueueKind, QueueSpec, VhostSpec};
use crate::ids::{Name, QueueId, QueueKey, RouteId, ShardId};
use crate::policy::Policy;

pub(crate) use route::TargetSearch;
use subscribers::Subscribers;
pub use trace::{Trace, Waypoint};
pub use whole::{Revision, Topology};

/// How a message goes into a queue that it has matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Terms {
    pub max_qos: QoS,
    /// Not for messages from the subscriber's own session.
    pub no_local: bool,
    pub keeps_retain_flag: bool,
    /// 0 for none.
    pub subscription_id: u32,
}

impl Terms {
    /// The message as it was published.
    pub const UNCHANGED: Self =
        Self { max_qos: QoS::ExactlyOnce, no_local: false, keeps_retain_flag: true, subscription_id: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub queue: QueueId,
    pub terms: Terms,
}

impl Target {
    /// No shard has this number.
    const ROUTES: ShardId = ShardId(u16::MAX);

    /// A route among the subscribers.
    pub fn of_route(route: RouteId) -> Self {
        let queue = QueueId { shard: Self::ROUTES, key: QueueKey::default() };
        Self { queue, terms: Terms { subscription_id: route.0, ..Terms::UNCHANGED } }
    }

    #[inline]
    pub fn route(&self) -> Option<RouteId> {
        (self.queue.shard == Self::ROUTES).then_some(RouteId(self.terms.subscription_id))
    }
}

/// Where a binding leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Hop {
    Queue(QueueId),
    Exchange(Name),
}

/// A binding under its key. The arguments keep apart bindings that differ only in them.
type KeyedHop = (Hop, Name);

#[derive(Clone)]
pub struct Exchange {
    pub spec: ExchangeSpec,
    /// Its own alternate exchange, or else that of its policy.
    pub alternate: Option<Name>,
    /// The bindings that start here.
    outbound: IndexMap<Binding, Hop, RandomState>,
    /// The bindings that lead here.
    inbound: IndexSet<Binding, RandomState>,
    by_key: HashMap<Name, IndexSet<KeyedHop, RandomState>>,
    by_pattern: Trie<Amqp, KeyedHop>,
}

impl Exchange {
    fn new(spec: ExchangeSpec) -> Self {
        let (outbound, inbound, by_key, by_pattern) = Default::default();
        Self { alternate: spec.alternate.clone(), spec, outbound, inbound, by_key, by_pattern }
    }

    pub fn outbound(&self) -> impl ExactSizeIterator<Item = &Binding> {
        self.outbound.keys()
    }

    pub fn inbound(&self) -> impl Iterator<Item = &Binding> {
        self.inbound.iter()
    }

    pub fn has_binding(&self, binding: &Binding) -> bool {
        self.outbound.contains_key(binding)
    }

    fn bind(&mut self, binding: &Binding, hop: Hop) {
        let route = (hop.clone(), binding.arguments.clone());
        match self.spec.kind {
            ExchangeKind::Direct => _ = self.by_key.entry(binding.key.clone()).or_default().insert(route),
            ExchangeKind::Topic => _ = self.by_pattern.insert(&binding.key, route),
            ExchangeKind::Fanout | ExchangeKind::Headers => {}
        }
        self.outbound.insert(binding.clone(), hop);
    }

    fn unbind(&mut self, binding: &Binding) {
        let Some(hop) = self.outbound.swap_remove(binding) else { return };
        let route = (hop, binding.arguments.clone());
        self.by_pattern.remove(&binding.key, &route);
        if let Some(routes) = self.by_key.get_mut(&binding.key) {
            routes.swap_remove(&route);
            if routes.is_empty() {
                self.by_key.remove(&binding.key);
            }
        }
    }
}

#[derive(Clone)]
pub struct QueueEntry {
    pub id: QueueId,
    pub store_id: u64,
    pub spec: Arc<QueueSpec>,
    inbound: IndexSet<Binding, RandomState>,
}

/// The group name and the filter of a shared subscription, `$share/<group>/<filter>`. Either may be empty.
pub fn split_shared(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = name.strip_prefix(b"$share/")?;
    Some(rest.split_once_str("/").unwrap_or((rest, &[])))
}

/// The name under which AMQP and permissions know a session's subscriptions at this QoS.
pub fn session_queue_name(client_id: &[u8], qos: u8) -> Vec<u8> {
    [&b"mqtt-subscription-"[..], client_id, if qos == 0 { b"qos0" } else { b"qos1" }].concat()
}

impl QueueEntry {
    /// A group is subscribed to its filter for as long as it exists.
    fn group_subscription<'a>(&self, name: &'a [u8]) -> Option<(&'a [u8], Target)> {
        let (_, filter) = split_shared(name).filter(|_| self.spec.kind == QueueKind::Group)?;
        Some((filter, Target { queue: self.id, terms: Terms::UNCHANGED }))
    }

    pub fn inbound(&self) -> impl Iterator<Item = &Binding> {
        self.inbound.iter()
    }
}

#[derive(Clone)]
pub struct Vhost {
    pub name: Arc<str>,
    pub spec: VhostSpec,
    policies: BTreeMap<String, Policy>,
    exchanges: IndexMap<Name, Exchange, RandomState>,
    queues: HashMap<Name, QueueEntry>,
    /// The exchange that MQTT publishes to and subscribes on, and its place in `exchanges`.
    mqtt_exchange: Name,
    mqtt_exchange_index: Option<usize>,
    subscriptions: Subscribers,
    /// Routes' bindings, each of which is made in the same step as its exchange.
    standing: Vec<Binding>,
}

impl Vhost {
    fn blank(name: &str, mqtt_exchange: &str) -> Self {
        Self {
            name: name.into(),
            spec: VhostSpec::default(),
            policies: BTreeMap::new(),
            exchanges: IndexMap::default(),
            queues: HashMap::default(),
            mqtt_exchange: mqtt_exchange.as_bytes().into(),
            mqtt_exchange_index: None,
            subscriptions: Subscribers::default(),
            standing: Vec::new(),
        }
    }

    /// With the exchanges that every virtual host has.
    fn new(name: &str, mqtt_exchange: &str) -> Self {
        let mut vhost = Self::blank(name, mqtt_exchange);
        let trace = ExchangeSpec { internal: true, ..ExchangeSpec::durable(ExchangeKind::Topic) };
        for (name, spec) in [
            (mqtt_exchange, ExchangeSpec::durable(ExchangeKind::Topic)),
            ("amq.direct", ExchangeSpec::durable(ExchangeKind::Direct)),
            ("amq.fanout", ExchangeSpec::durable(ExchangeKind::Fanout)),
            ("amq.topic", ExchangeSpec::durable(ExchangeKind::Topic)),
            ("amq.headers", ExchangeSpec::durable(ExchangeKind::Headers)),
            ("amq.match", ExchangeSpec::durable(ExchangeKind::Headers)),
            ("amq.rabbitmq.trace", trace),
        ] {
            vhost.apply(&Edit::AddExchange(name.as_bytes().into(), spec));
        }
        vhost
    }

    /// The default exchange, whose name is empty, is not among these.
    pub fn exchange(&self, name: &[u8]) -> Option<&Exchange> {
        self.exchanges.get(name)
    }

    /// Whether topic permissions apply to an exchange. As in RabbitMQ, they mean nothing on one of another type.
    pub fn has_topics(&self, name: &[u8]) -> bool {
        *self.mqtt_exchange == *name || self.exchange(name).is_some_and(|found| found.spec.kind == ExchangeKind::Topic)
    }

    pub fn queue(&self, name: &[u8]) -> Option<&QueueEntry> {
        self.queues.get(name)
    }

    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = (&Name, &Exchange)> {
        self.exchanges.iter()
    }

    pub fn queues(&self) -> impl ExactSizeIterator<Item = (&Name, &QueueEntry)> {
        self.queues.iter()
    }

    pub fn policies(&self) -> &BTreeMap<String, Policy> {
        &self.policies
    }

    /// The policy of a queue of this kind, or with no kind of an exchange, and its name.
    pub fn policy_for(&self, name: &[u8], queue: Option<QueueKind>) -> Option<(&str, &Policy)> {
        let matching = self.policies.iter().filter(|(_, policy)| policy.applies_to(name, queue));
        matching.max_by_key(|(_, policy)| policy.priority).map(|(name, policy)| (name.as_str(), policy))
    }

    fn find_alternate(&mut self, index: usize) {
        let Some((name, exchange)) = self.exchanges.get_index(index) else { return };
        let laid = || self.policy_for(name, None)?.1.effect.alternate.clone();
        self.exchanges[index].alternate = exchange.spec.alternate.clone().or_else(laid);
    }

    fn inbound(&mut self, destination: &Destination) -> Option<(Hop, &mut IndexSet<Binding, RandomState>)> {
        match destination {
            Destination::Queue(name) => {
                self.queues.get_mut(name).map(|queue| (Hop::Queue(queue.id), &mut queue.inbound))
            }
            Destination::Exchange(name) => {
                self.exchanges.get_mut(name).map(|exchange| (Hop::Exchange(name.clone()), &mut exchange.inbound))
            }
        }
    }

    fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::AddExchange(name, spec) => {
                let (index, _) = self.exchanges.insert_full(name.clone(), Exchange::new(spec.clone()));
                self.find_alternate(index);
                let awaiting: Vec<_> =
                    self.standing.iter().filter(|binding| binding.source == *name).cloned().collect();
                awaiting.into_iter().for_each(|binding| self.apply(&Edit::AddBinding(binding)));
                self.mqtt_exchange_index = self.exchanges.get_index_of(&self.mqtt_exchange);
            }
            Edit::RemoveExchange(name) => {
                self.exchanges.swap_remove(name);
                self.mqtt_exchange_index = self.exchanges.get_index_of(&self.mqtt_exchange);
            }
            Edit::AddQueue { name, id, store_id, spec } => {
                let entry =
                    QueueEntry { id: *id, store_id: *store_id, spec: spec.clone(), inbound: IndexSet::default() };
                if let Some((filter, target)) = entry.group_subscription(name) {
                    self.subscriptions.insert(filter, target);
                }
                self.queues.insert(name.clone(), entry);
            }
            Edit::RemoveQueue(name) => {
                if let Some((filter, target)) =
                    self.queues.remove(name).and_then(|entry| entry.group_subscription(name))
                {
                    self.subscriptions.remove(filter, &target);
                }
            }
            Edit::AddBinding(binding) => {
                if let Some(source) = self.exchanges.get_index_of(&binding.source)
                    && let Some((hop, inbound)) = self.inbound(&binding.destination)
                {
                    inbound.insert(binding.clone());
                    self.exchanges[source].bind(binding, hop);
                }
            }
            Edit::RemoveBinding(binding) => {
                if let Some((_, inbound)) = self.inbound(&binding.destination) {
                    inbound.swap_remove(binding);
                }
                if let Some(source) = self.exchanges.get_mut(&binding.source) {
                    source.unbind(binding);
                }
            }
            Edit::SetStanding(bindings) => self.standing.clone_from(bindings),
            Edit::SetPolicy(name, policy) => {
                match policy {
                    Some(policy) => self.policies.insert(name.clone(), policy.clone()),
                    None => self.policies.remove(name),
                };
                (0..self.exchanges.len()).for_each(|index| self.find_alternate(index));
            }
            Edit::Subscribe(filter, target) => self.subscriptions.insert(filter, *target),
            Edit::Unsubscribe(filter, target) => self.subscriptions.remove(filter, target),
        }
    }
}

/// One step of a change. Bindings are removed before what they join.
#[derive(Clone, Debug)]
pub enum Edit {
    AddExchange(Name, ExchangeSpec),
    RemoveExchange(Name),
    AddQueue {
        name: Name,
        id: QueueId,
        store_id: u64,
        spec: Arc<QueueSpec>,
    },
    RemoveQueue(Name),
    AddBinding(Binding),
    RemoveBinding(Binding),
    /// The bindings to make as soon as their exchange is declared.
    SetStanding(Vec<Binding>),
    SetPolicy(String, Option<Policy>),
    Subscribe(Name, Target),
    Unsubscribe(Name, Target),
}
