//! A route as all shards share it: its rule, where its outputs go, and its counters.

use std::hash::BuildHasher;
use std::sync::Arc;

use corelane_core::trail::Mark;
use corelane_core::{Count, Message, Millis, ROUTE_QUEUE_PREFIX, Settings};
use corelane_rules::{Intake, Mistake, Place, RouteSpec, Rule, Side, Target};
use parking_lot::Mutex;

use super::Marker;

const INBOX: &str = "inbox";
const OUTBOX: &str = "outbox";
const OTHERWISE: &str = "otherwise";

/// What a subscription in the trie, or on a link, leads to.
#[derive(Clone)]
pub enum Taker {
    Route(Arc<Route>),
    Watcher(Arc<Watcher>),
}

/// Gets a message, and whether an administrator has published it.
pub type Watcher = dyn Fn(&Message<'_>, bool) + Send + Sync;

pub struct Route {
    pub name: Arc<str>,
    pub spec: RouteSpec,
    pub rule: Arc<Rule>,
    /// The virtual host of its own queues.
    pub home: String,
    pub to: Exit,
    pub otherwise: Option<Exit>,
    /// For what can go nowhere else, and must not be lost.
    pub parking: String,
    pub tally: Arc<Tally>,
    pub mark: Mark,
    pub(super) source_seed: u64,
}

/// Where a route's outputs go.
pub struct Exit {
    pub target: Target,
    /// The queue in which they wait for the target. A topic in the route's own virtual host needs none.
    pub outbox: Option<String>,
    pub(super) seed: u64,
}

impl Route {
    /// The tally goes on from an earlier version of the route.
    pub fn new(
        name: &str,
        spec: &RouteSpec,
        tally: Arc<Tally>,
        marker: &Marker,
        settings: &Settings,
    ) -> Result<Self, Mistake> {
        let home = match (&spec.from.side, &spec.to.side) {
            (Side::Local { vhost }, _) | (_, Side::Local { vhost }) => vhost,
            _ => &settings.mqtt_vhost,
        };
        let exit = |target: &Target, role, is_batched: bool| {
            let is_at_home = matches!(&target.side, Side::Local { vhost } if vhost == home);
            let is_direct = is_at_home && matches!(target.place, Place::Topic(_)) && !is_batched;
            let outbox = (!is_direct).then(|| queue_name(name, role));
            Exit { target: target.clone(), outbox, seed: marker.seed_of(&target.side) }
        };
        Ok(Self {
            name: name.into(),
            spec: spec.clone(),
            rule: Arc::new(Rule::compile(spec)?),
            home: home.clone(),
            to: exit(&spec.to, OUTBOX, spec.batch.is_some()),
            otherwise: spec.otherwise.as_ref().map(|target| exit(target, OTHERWISE, false)),
            parking: queue_name(name, "parked"),
            tally,
            mark: Mark::of_route(marker.0.hash_one(name)),
            source_seed: marker.seed_of(&spec.from.side),
        })
    }

    /// Gives an exit that needs no outbox one all the same, if messages in a queue of that name must go first.
    pub fn keep_outboxes(&mut self, has_backlog: impl Fn(&str) -> bool) {
        for (exit, role) in [&mut self.to].into_iter().chain(&mut self.otherwise).zip([OUTBOX, OTHERWISE]) {
            if exit.outbox.is_none() {
                exit.outbox = Some(queue_name(&self.name, role)).filter(|name| has_backlog(name));
            }
        }
    }

    /// The queues whose messages any route of this name takes up.
    pub fn backlog_queues(name: &str) -> [String; 3] {
        [INBOX, OUTBOX, OTHERWISE].map(|role| queue_name(name, role))
    }

    pub fn has_outbox(&self, name: &str) -> bool {
        self.exits().any(|exit| exit.outbox.as_deref() == Some(name))
    }

    pub fn exits(&self) -> impl Iterator<Item = &Exit> {
        [&self.to].into_iter().chain(&self.otherwise)
    }

    /// The queue that takes copies from a local exchange.
    pub fn inbox(&self) -> Option<String> {
        let is_local = matches!(self.spec.from.side, Side::Local { .. });
        (is_local && matches!(self.rule.intake(), Intake::Exchange { .. })).then(|| queue_name(&self.name, INBOX))
    }

    /// Whether it takes the only copy of a message, and not one more.
    pub fn consumes(&self) -> bool {
        matches!(self.rule.intake(), Intake::Queue(_))
    }
}

fn queue_name(route: &str, role: &str) -> String {
    format!("{ROUTE_QUEUE_PREFIX}{route}.{role}")
}

/// What one thread has counted for one route.
#[derive(Default)]
#[repr(align(64))]
pub struct Counters {
    pub received: Count,
    pub delivered: Count,
    pub filtered: Count,
    pub failed: Count,
    pub diverted: Count,
    pub parked: Count,
    pub looped: Count,
    complained_at: Count,
}

pub struct Tally {
    /// For each shard, and last for the thread of the links.
    counters: Box<[Counters]>,
    last_error: Mutex<Option<(Millis, String)>>,
}

impl Tally {
    /// A thread notes at most one error in this time.
    const QUIET_MS: Millis = 100;

    pub fn new(settings: &Settings) -> Self {
        Self { counters: (0..=settings.shards).map(|_| Counters::default()).collect(), last_error: Mutex::default() }
    }

    #[inline]
    pub(super) fn of_shard(&self, index: usize) -> &Counters {
        &self.counters[index]
    }

    pub fn of_links(&self) -> &Counters {
        &self.counters[self.counters.len() - 1]
    }

    pub fn total(&self, counter: impl Fn(&Counters) -> &Count) -> u64 {
        self.counters.iter().map(|counters| counter(counters).get()).sum()
    }

    pub fn last_error(&self) -> Option<(Millis, String)> {
        self.last_error.lock().clone()
    }
}

impl Route {
    /// Keeps the cause as the last error. It is logged unless the route has had another within a minute.
    pub fn complain(&self, counters: &Counters, now: Millis, cause: &str) {
        if counters.complained_at.get() + Tally::QUIET_MS > now {
            return;
        }
        counters.complained_at.set(now);
        let earlier = self.tally.last_error.lock().replace((now, cause.into()));
        if earlier.is_none_or(|(at, _)| at + 60_000 <= now) {
            tracing::warn!("route {:?}: {}", self.name, cause.escape_debug());
        }
    }
}
