//! A route that is in force: the tasks that feed it and empty its outboxes, and what it waits for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corelane_core::{RouteId, ShardId, Topology};
use corelane_io::now;
use corelane_rules::{Intake, Rights, Side, SourceKind};
use corelane_shard::routes::{Arrival, Errand, Route};
use smallvec::smallvec;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::backoff::Backoff;
use crate::forwarder::Forwarder;
use crate::gate::Gate;
use crate::local::{Local, NO_ROOM, find_queue, lack, lack_of};
use crate::running_link::RunningLink;

/// What a route takes from a queue at a time. Its rivals there get their turn while it works.
const PREFETCH: u32 = 1024;

pub(crate) struct RunningRoute {
    pub id: RouteId,
    pub route: Arc<Route>,
    pub gate: Arc<Gate>,
    /// They end when this is dropped.
    tasks: JoinSet<()>,
    runtime: Handle,
}

impl RunningRoute {
    pub fn start(
        id: RouteId,
        route: Arc<Route>,
        links: &BTreeMap<String, RunningLink>,
        local: &Local,
        runtime: &Handle,
    ) -> Self {
        let (gate, tasks) = Default::default();
        let mut running = Self { id, route: route.clone(), gate, tasks, runtime: runtime.clone() };
        if !route.spec.enabled {
            return running;
        }
        for (index, exit) in route.exits().enumerate().filter(|(_, exit)| exit.outbox.is_some()) {
            let link = if let Side::Link(name) = &exit.target.side { links.get(name) } else { None };
            let (route, gate, local) = (route.clone(), running.gate.clone(), local.clone());
            let dock = link.map(|link| link.dock.clone());
            running.tasks.spawn_on(Forwarder { route, is_otherwise: index == 1, dock, gate, local }.run(), runtime);
        }
        if let Some(queue) = running.local_source_queue() {
            running.tasks.spawn_on(consume(id, route.clone(), queue, running.gate.clone(), local.clone()), runtime);
        }
        if let SourceKind::Signals { every: Some(period), .. } = route.spec.from.kind {
            running.tasks.spawn_on(sample(route, period, local.clone()), runtime);
        }
        running
    }

    /// Waits for its tasks. One that outlived its id on the shards would acknowledge messages that no route has taken.
    pub fn stop(mut self) {
        self.runtime.block_on(self.tasks.shutdown());
    }

    /// The queue of this router that it consumes.
    pub fn local_source_queue(&self) -> Option<String> {
        match (&self.route.spec.from.side, self.route.rule.intake()) {
            (Side::Local { .. }, Intake::Queue(name)) => Some(name.clone()),
            _ => self.route.inbox(),
        }
    }

    /// What has to be declared or permitted before the route can do all of its work.
    pub fn lack(&self, topology: &Topology) -> Option<String> {
        let route = &*self.route;
        let source = match (&route.spec.from.side, route.rule.intake()) {
            (Side::Local { vhost }, Intake::Queue(name)) => lack(topology, vhost, Some(name), None).or_else(|| {
                let is_exclusive = find_queue(topology, vhost, name).is_none();
                is_exclusive.then(|| format!("queue {name:?} is exclusive to a connection"))
            }),
            (Side::Local { vhost }, Intake::Exchange { name, .. }) => lack(topology, vhost, None, Some(name)),
            _ => lack(topology, &route.home, None, None),
        };
        let destination = || route.exits().find_map(|exit| lack_of(&exit.target, topology));
        source.or_else(destination).or_else(|| {
            let user = route.spec.user.as_ref().filter(|_| !may_take(route, topology))?;
            Some(format!("user {user:?} may not read its source"))
        })
    }

    /// Opens the gate if the destination can take messages. A link always can, through the outbox.
    pub fn review_gate(&self, topology: &Topology) {
        let (route, to) = (&*self.route, &self.route.to.target);
        let is_full = matches!(to.side, Side::Local { .. }) && self.gate.is_stalled(false);
        self.gate.set_open(may_take(route, topology) && !is_full && lack_of(to, topology).is_none());
    }
}

/// Whether the route is to be subscribed to its source.
pub(crate) fn may_take(route: &Route, topology: &Topology) -> bool {
    let is_permitted = match (&route.spec.user, &route.spec.from.side) {
        (Some(user), Side::Local { vhost }) => {
            Rights::of(user, vhost, topology).is_ok_and(|rights| rights.check_intake(route.rule.intake()).is_ok())
        }
        _ => true,
    };
    is_permitted && route.spec.enabled && topology.find_vhost(route.home.as_bytes()).is_some()
}

async fn consume(id: RouteId, route: Arc<Route>, queue: String, gate: Arc<Gate>, local: Local) {
    let mut backoff = Backoff::quick();
    loop {
        gate.until_open_is(true).await;
        let Some(mut pipe) = local.open_pipe(&route.home, &queue, PREFETCH).await else { return };
        while let Some(deliveries) = tokio::select! {
            biased;
            () = gate.until_open_is(false) => None,
            deliveries = pipe.take() => deliveries,
        } {
            let arrive = |(delivery, message)| (delivery, Arrival { routes: smallvec![id], message });
            let (taken, arrivals) = deliveries.into_iter().map(arrive).unzip();
            local.route(pipe.shard, arrivals, false, |_| route.complain(route.tally.of_links(), now(), NO_ROOM)).await;
            pipe.settle(taken, PREFETCH);
            backoff.reset();
        }
        drop(pipe);
        backoff.pause().await;
    }
}

async fn sample(route: Arc<Route>, period: Duration, local: Local) {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        local.run(ShardId(0), Errand::Sample(route.clone())).await;
    }
}
