//! Gathers the status of the links and the routes.

use std::collections::{BTreeMap, HashMap};

use corelane_core::{QueueId, Topology};
use corelane_rules::{LinkKind, Place, Side, SignalSpec, Source, SourceKind, Target};
use corelane_shard::routes::Route;

use crate::board::Board;
use crate::local::find_queue;
use crate::running_link::RunningLink;
use crate::running_route::RunningRoute;
use crate::status::*;

impl Board {
    pub fn status(&self) -> Status {
        let operator = &self.local.operator;
        let find = |topology: &Topology, route: &Route| -> Vec<(String, QueueId)> {
            let outboxes = route.exits().filter_map(|exit| exit.outbox.clone());
            let names = route.inbox().into_iter().chain(outboxes).chain([route.parking.clone()]);
            names.filter_map(|name| find_queue(topology, &route.home, &name).map(|id| (name, id))).collect()
        };
        let found: Vec<_> = operator.topology(|topology| {
            self.routes
                .values()
                .map(|running| (running, running.lack(topology), find(topology, &running.route)))
                .collect()
        });
        let ids: Vec<_> = found.iter().flat_map(|(_, _, queues)| queues.iter().map(|&(_, id)| id)).collect();
        let loads = operator.on_shards(move |shard| {
            let count = |&id| shard.hub().load_of(id).map(|load| (id, load.ready + load.unacknowledged));
            ids.iter().filter_map(count).collect::<Vec<_>>()
        });
        let loads: HashMap<_, _> = loads.into_iter().flatten().collect();

        let (mut routes, mut backlogs) = (Vec::new(), BTreeMap::<&Side, u64>::new());
        for (running, lack, queues) in found {
            let count = |(name, id)| RouteQueue { name, messages: loads.get(&id).copied().unwrap_or(0) };
            let queues: Vec<_> = queues.into_iter().map(count).collect();
            for exit in running.route.exits() {
                let outbox = queues.iter().find(|queue| Some(&queue.name) == exit.outbox.as_ref());
                *backlogs.entry(&exit.target.side).or_default() += outbox.map_or(0, |queue| queue.messages);
            }
            routes.push(route_status(running, lack.or_else(|| self.trouble_of(running)), queues));
        }
        let backlog_of = |name: &String| backlogs.get(&Side::Link(name.clone())).copied().unwrap_or(0);
        let links = self.links.iter().map(|(name, link)| link_status(name, link, backlog_of(name))).collect();
        Status { links, routes, ..Status::default() }
    }

    /// What a route waits for, apart from things to be declared here.
    fn trouble_of(&self, running: &RunningRoute) -> Option<String> {
        let spec = &running.route.spec;
        let sides = [&spec.from.side].into_iter().chain(running.route.exits().map(|exit| &exit.target.side));
        let mut links =
            sides.filter_map(|side| if let Side::Link(name) = side { self.links.get_key_value(name) } else { None });
        let of_links = links.find_map(|(name, link)| {
            let record = link.dock.health.record();
            match record.state {
                LinkState::Up => record.source_troubles.get(&running.id).cloned(),
                LinkState::Connecting => Some(format!("link {name:?} is connecting")),
                LinkState::Down => Some(format!("link {name:?} is down")),
                LinkState::Paused => Some(format!("link {name:?} is paused")),
            }
        });
        of_links.or_else(|| running.gate.stall().map(|cause| cause.to_string()))
    }
}

fn link_status(name: &str, link: &RunningLink, backlog: u64) -> LinkStatus {
    let record = link.dock.health.record();
    LinkStatus {
        name: name.into(),
        kind: match link.spec.kind {
            LinkKind::Mqtt { .. } => "mqtt",
            LinkKind::Amqp { .. } => "amqp",
            LinkKind::Kafka(_) => "kafka",
        },
        url: link.spec.url.clone(),
        state: record.state,
        since: record.since,
        connects: record.connects,
        sent: record.sent,
        received: record.received,
        backlog,
        last_error: record.last_error.clone(),
    }
}

fn route_status(running: &RunningRoute, waiting_for: Option<String>, queues: Vec<RouteQueue>) -> RouteStatus {
    let Route { name, spec, home, tally, parking, .. } = &*running.route;
    let waiting_for = waiting_for.filter(|_| spec.enabled);
    RouteStatus {
        name: name.to_string(),
        vhost: home.clone(),
        from: describe_source(&spec.from, home),
        to: describe_target(&spec.to, home),
        state: match waiting_for {
            Some(_) => RouteState::Waiting,
            None if spec.enabled => RouteState::Running,
            None => RouteState::Paused,
        },
        waiting_for,
        queues,
        parking: parking.clone(),
        counts: RouteCounts {
            received: tally.total(|counters| &counters.received),
            delivered: tally.total(|counters| &counters.delivered),
            filtered: tally.total(|counters| &counters.filtered),
            failed: tally.total(|counters| &counters.failed),
            diverted: tally.total(|counters| &counters.diverted),
            parked: tally.total(|counters| &counters.parked),
            looped: tally.total(|counters| &counters.looped),
        },
        last_error: tally.last_error().map(|(at, text)| LastError { at, text }),
    }
}

fn describe_source(source: &Source, home: &str) -> String {
    let what = match &source.kind {
        SourceKind::Topic(topic) | SourceKind::KafkaTopic(topic) => format!("topic {topic}"),
        SourceKind::Exchange { name, binding_key } => format!("exchange {name} by {binding_key:?}"),
        SourceKind::Queue(name) => format!("queue {name}"),
        SourceKind::KafkaPattern(pattern) => format!("topics like {pattern}"),
        SourceKind::Signals { signals, .. } => match &signals[..] {
            [SignalSpec::Named { topic, field }] => format!("signal {topic}.{field}"),
            _ => "signals".into(),
        },
    };
    what + &describe_side(&source.side, home)
}

fn describe_target(target: &Target, home: &str) -> String {
    let what = match &target.place {
        Place::Topic(Some(topic)) | Place::Kafka { topic: Some(topic), .. } => format!("topic {topic}"),
        Place::Topic(None) | Place::Kafka { topic: None, .. } => "the same topic".into(),
        Place::Exchange { name, routing_key: Some(key) } => format!("exchange {name} with {key:?}"),
        Place::Exchange { name, routing_key: None } => format!("exchange {name}"),
        Place::Queue(name) => format!("queue {name}"),
    };
    what + &describe_side(&target.side, home)
}

fn describe_side(side: &Side, home: &str) -> String {
    match side {
        Side::Link(name) => format!(" on {name}"),
        Side::Local { vhost } if vhost != home => format!(" in {vhost}"),
        Side::Local { .. } => String::new(),
    }
}
