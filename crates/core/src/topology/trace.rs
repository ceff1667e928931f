//! A message's way through the exchanges, told step by step. Every match is the router's own.

use foldhash::HashSet;

use super::{Exchange, Hop, Target, TargetSearch, Vhost};
use crate::definition::{Binding, ExchangeKind};
use crate::hub::{Barred, Publish};
use crate::ids::{Name, Protocol, RouteId};
use crate::message::Message;

#[derive(Debug)]
pub enum Waypoint {
    Exchange(Name, ExchangeKind),
    /// An exchange that the message has been through already.
    Revisit(Name),
    Binding(Binding),
    /// Nothing matched, so the alternate exchange is next.
    Alternate,
    /// A queue at the end of a binding, or of the default exchange.
    Queue(Target),
    /// An MQTT session, or a group of them.
    Subscriber(Target),
    /// A route that takes from a topic, or a watcher of the router's own.
    Route(RouteId),
    /// This many subscribers matched a routing key that is not a legal topic.
    IllegalTopic(u64),
    DeadEnd,
}

impl Waypoint {
    fn subscriber(target: Target) -> Self {
        target.route().map_or(Self::Subscriber(target), Self::Route)
    }
}

/// Waypoints with their depth, each behind the one that leads to it.
pub type Trace = Vec<(usize, Waypoint)>;

/// What is still to be told. A stack of them stands in for recursion, as a chain of exchanges may be long.
enum Next {
    Visit(usize),
    Tell(Waypoint),
}

impl Vhost {
    /// The name of the exchange that a message is published to.
    #[inline]
    pub(crate) fn exchange_of<'a>(&'a self, message: &Message<'a>) -> &'a [u8] {
        if message.meta.origin == Protocol::Mqtt { &self.mqtt_exchange } else { message.exchange }
    }

    pub fn trace(&self, publish: &Publish<'_>) -> Result<Trace, Barred> {
        let mut search = TargetSearch::default();
        search.route(self, publish)?;
        let exchange = self.exchange_of(&publish.message);
        let Some(first) = self.exchanges.get_index_of(exchange) else {
            let end = if exchange.is_empty() { Waypoint::Queue } else { Waypoint::subscriber };
            let mut trace = vec![(0, Waypoint::Exchange(exchange.into(), ExchangeKind::Direct))];
            trace.extend(search.targets.iter().map(|&target| (1, end(target))));
            trace.extend(search.targets.is_empty().then_some((1, Waypoint::DeadEnd)));
            return Ok(trace);
        };
        let (mut trace, mut reached, mut stack) = (Trace::new(), HashSet::default(), vec![(0, Next::Visit(first))]);
        while let Some((depth, next)) = stack.pop() {
            let waypoint = match next {
                Next::Tell(waypoint) => waypoint,
                Next::Visit(index) => match self.exchanges.get_index(index) {
                    Some((name, exchange)) if reached.insert(index) => {
                        let onward = self.ways_out(index, publish, &mut search).into_iter().rev();
                        stack.extend(onward.map(|(deeper, next)| (depth + deeper, next)));
                        Waypoint::Exchange(name.clone(), exchange.spec.kind)
                    }
                    Some((name, _)) => Waypoint::Revisit(name.clone()),
                    None => continue,
                },
            };
            trace.push((depth, waypoint));
        }
        Ok(trace)
    }

    /// Where one exchange sends the message, with depths below that exchange.
    fn ways_out(&self, index: usize, publish: &Publish<'_>, search: &mut TargetSearch) -> Vec<(usize, Next)> {
        let (exchange, mut ways) = (&self.exchanges[index], Vec::new());
        if self.mqtt_exchange_index == Some(index) {
            search.route_to_subscribers(self, publish);
            ways.extend(search.targets.iter().map(|&target| (1, Next::Tell(Waypoint::subscriber(target)))));
            if search.illegal_matches > 0 {
                ways.push((1, Next::Tell(Waypoint::IllegalTopic(search.illegal_matches))));
            }
        }
        let mut is_matched = self.mqtt_exchange_index == Some(index) && !search.targets.is_empty();
        search.match_alone(self, exchange, publish);
        let (queues, exchanges): (HashSet<_>, HashSet<_>) =
            (search.targets.iter().map(|target| target.queue).collect(), search.pending.iter().copied().collect());
        let candidates = exchange.outbound.iter().filter(|(_, hop)| match hop {
            Hop::Queue(queue) => queues.contains(queue),
            Hop::Exchange(name) => self.exchanges.get_index_of(name).is_some_and(|index| exchanges.contains(&index)),
        });
        // The tables do not say which binding led somewhere, so each candidate is tried in an exchange of its own.
        for (binding, hop) in candidates {
            let mut lone = Exchange::new(exchange.spec.clone());
            lone.bind(binding, hop.clone());
            search.match_alone(self, &lone, publish);
            let queue = search.targets.pop().map(|target| Next::Tell(Waypoint::Queue(target)));
            if let Some(end) = queue.or(search.pending.pop().map(Next::Visit)) {
                ways.extend([(1, Next::Tell(Waypoint::Binding(binding.clone()))), (2, end)]);
                is_matched = true;
            }
        }
        match exchange.spec.alternate.as_ref().and_then(|name| self.exchanges.get_index_of(name)) {
            Some(alternate) if !is_matched => {
                ways.extend([(1, Next::Tell(Waypoint::Alternate)), (2, Next::Visit(alternate))])
            }
            _ if ways.is_empty() => ways.push((1, Next::Tell(Waypoint::DeadEnd))),
            _ => {}
        }
        ways
    }
}

impl TargetSearch {
    /// Leaves only what the bindings of this exchange match.
    fn match_alone(&mut self, vhost: &Vhost, exchange: &Exchange, publish: &Publish<'_>) {
        self.targets.clear();
        self.pending.clear();
        self.match_bindings(vhost, exchange, publish);
    }
}
