//! Everything that is in force, and how it follows a new plan and a changing topology.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelane_core::{RouteId, ShardId};
use corelane_rules::{Intake, Plan, Side};
use corelane_shard::Amendment;
use corelane_shard::routes::{Marker, Route, Taker, Takers, Tally};
use corelane_wire::mqtt::QoS;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::leftovers::delete_if_empty;
use crate::link::{Subscription, Wishes};
use crate::local::Local;
use crate::running_link::RunningLink;
use crate::running_route::{RunningRoute, may_take};
use crate::switchboard::{News, Tell};
use crate::wiring::Wirer;

pub(crate) struct Watcher {
    pub side: Side,
    pub name: Arc<str>,
    pub filters: Vec<String>,
    pub tell: Arc<Tell>,
}

/// By name.
type Routes = BTreeMap<String, (RouteId, Arc<Route>)>;

pub(crate) struct Board {
    pub local: Local,
    pub links: BTreeMap<String, RunningLink>,
    pub routes: BTreeMap<String, RunningRoute>,
    watchers: BTreeMap<RouteId, Watcher>,
    marker: Marker,
    wirer: Arc<Mutex<Wirer>>,
    last_id: u32,
}

impl Board {
    pub fn new(local: Local) -> Self {
        let wirer = Arc::<Mutex<Wirer>>::default();
        let (for_control, changes) = (wirer.clone(), local.changes.clone());
        local.operator.follow_topology(Box::new(move |topology| for_control.lock().rewire(topology)), move || {
            changes.send_replace(());
        });
        let (links, routes, watchers) = Default::default();
        Self { local, links, routes, watchers, marker: Marker::new(fastrand::u64(..)), wirer, last_id: 0 }
    }

    /// With no runtime, the plan must be empty.
    pub fn apply(&mut self, plan: &Plan, runtime: Option<&Handle>) -> Result<(), String> {
        let (old, new) = (self.running(), self.compile(plan)?);
        let client_ids = self.client_ids(plan)?;
        // The subscriptions change in one step. Until then, the shards know both the old routes and the new.
        self.install(old.values().chain(new.values()));
        self.rewire(&new)?;
        self.links.retain(|name, _| plan.links.contains_key(name));
        let is_kept = |name: &String, running: &RunningRoute| {
            new.get(name).is_some_and(|(_, route)| Arc::ptr_eq(route, &running.route))
        };
        self.routes.extract_if(.., |name, running| !is_kept(name, running)).for_each(|(_, running)| running.stop());
        if let Some(runtime) = runtime {
            self.start(plan, &new, client_ids, runtime);
        }
        self.install(new.values());
        self.delete_spare_queues();
        Ok(())
    }

    fn start(&mut self, plan: &Plan, routes: &Routes, client_ids: Vec<String>, runtime: &Handle) {
        let mut changed = Vec::new();
        for (index, ((name, spec), client_id)) in plan.links.iter().zip(client_ids).enumerate() {
            if self.links.get(name).is_none_or(|link| link.spec != *spec) {
                let link =
                    self.links.entry(name.clone()).or_insert_with(|| RunningLink::new(name, spec.clone(), runtime));
                link.spec = spec.clone();
                changed.push((name, client_id, ShardId(index as u16 % self.local.operator.node().settings.shards)));
            }
        }
        self.links.iter().for_each(|(name, link)| link.dock.reserved.set(name, plan));
        for (name, (id, route)) in routes {
            let start = || RunningRoute::start(*id, route.clone(), &self.links, &self.local, runtime);
            self.routes.entry(name.clone()).or_insert_with(start);
        }
        // A client must know its routes before a kept session brings their messages.
        self.review_sources();
        for (name, client_id, shard) in changed {
            self.links
                .get_mut(name)
                .into_iter()
                .for_each(|link| link.connect(client_id.clone(), shard, &self.local, runtime));
        }
    }

    pub fn add_watcher(&mut self, watcher: Watcher) -> RouteId {
        let id = self.next_id();
        self.watchers.insert(id, watcher);
        self.install(self.running().values());
        self.review();
        id
    }

    pub fn remove_watcher(&mut self, id: RouteId) {
        self.watchers.remove(&id);
        self.review();
        self.install(self.running().values());
    }

    /// Catches up with the topology, and with destinations that have filled or emptied.
    pub fn review(&self) {
        // It fails only when the router is stopping.
        _ = self.rewire(&self.running());
        self.review_sources();
    }

    fn next_id(&mut self) -> RouteId {
        self.last_id += 1;
        RouteId(self.last_id)
    }

    fn running(&self) -> Routes {
        self.routes.iter().map(|(name, running)| (name.clone(), (running.id, running.route.clone()))).collect()
    }

    fn compile(&mut self, plan: &Plan) -> Result<Routes, String> {
        let (mut routes, node) = (Routes::new(), self.local.operator.node().clone());
        for (name, spec) in &plan.routes {
            let old = self.routes.get(name).map(|running| (running.id, running.route.clone()));
            if let Some(unchanged) = old.clone().filter(|(_, route)| route.spec == *spec) {
                routes.insert(name.clone(), unchanged);
                continue;
            }
            let tally =
                old.as_ref().map_or_else(|| Arc::new(Tally::new(&node.settings)), |(_, route)| route.tally.clone());
            let route = Route::new(name, spec, tally, &self.marker, &node.settings);
            let mut route = route.map_err(|mistake| format!("route {name:?}: {mistake}"))?;
            // Until the change is in force, the old route can add to an outbox that is empty now.
            let was_in_use = |outbox: &str| old.as_ref().is_some_and(|(_, old)| old.has_outbox(outbox));
            route.keep_outboxes(|outbox| was_in_use(outbox) || !self.local.vhosts_with_backlog(outbox).is_empty());
            // What a link has already taken for the old route goes through the new one.
            let heir =
                old.filter(|(_, old)| matches!(spec.from.side, Side::Link(_)) && old.spec.from.side == spec.from.side);
            routes.insert(name.clone(), (heir.map_or_else(|| self.next_id(), |(id, _)| id), Arc::new(route)));
        }
        Ok(routes)
    }

    /// For each link. One that the router makes up is kept in the data directory, and is short enough for MQTT 3.1.
    fn client_ids(&self, plan: &Plan) -> Result<Vec<String>, String> {
        let (operator, mut amendments) = (&self.local.operator, Vec::new());
        let mut made_up = |link: &str| {
            let name = format!("client id of {link}");
            let kept = operator.topology(|topology| topology.memo(&name).map(|id| String::from_utf8_lossy(id).into()));
            kept.unwrap_or_else(|| {
                let id = format!("corelane{:012x}", fastrand::u64(..1 << 48));
                amendments.push(Amendment::PutMemo { name, value: Some(id.clone().into()) });
                id
            })
        };
        let ids =
            plan.links.iter().map(|(name, spec)| spec.client_id.clone().unwrap_or_else(|| made_up(name))).collect();
        if !amendments.is_empty() {
            operator.amend(amendments)?;
        }
        Ok(ids)
    }

    fn install<'a>(&self, routes: impl Iterator<Item = &'a (RouteId, Arc<Route>)>) {
        let mut takers: Takers = routes.map(|(id, route)| (*id, Taker::Route(route.clone()))).collect();
        for (id, Watcher { tell, .. }) in &self.watchers {
            let tell = tell.clone();
            let watcher = move |message: &corelane_core::Message<'_>, is_from_administrator| {
                tell(News::Message { message, is_from_administrator });
            };
            takers.insert(*id, Taker::Watcher(Arc::new(watcher)));
        }
        let (takers, marker) = (Arc::new(takers), self.marker.clone());
        self.local.operator.on_shards(move |shard| shard.set_takers(takers.clone(), marker.clone()));
    }

    fn rewire(&self, routes: &Routes) -> Result<(), String> {
        let local_watchers = self.watchers.iter().filter_map(|(id, watcher)| match &watcher.side {
            Side::Local { vhost } => Some((*id, vhost.clone(), watcher.filters.clone())),
            Side::Link(_) => None,
        });
        let (operator, mut wirer) = (&self.local.operator, self.wirer.lock());
        (wirer.routes, wirer.watchers) = (routes.values().cloned().collect(), local_watchers.collect());
        let is_in_line = operator.topology(|topology| wirer.catch_up(topology));
        drop(wirer);
        // The control thread asks the wirer for the rest of any list.
        if is_in_line { Ok(()) } else { operator.amend(Vec::new()) }
    }

    /// Opens and closes the routes' gates, and tells each link what is wanted of it.
    fn review_sources(&self) {
        let mut wanted = BTreeMap::<&Side, Vec<Subscription>>::new();
        self.local.operator.topology(|topology| {
            for running @ RunningRoute { id, route, gate, .. } in self.routes.values() {
                running.review_gate(topology);
                let from = &route.spec.from;
                if matches!(from.side, Side::Link(_)) && may_take(route, topology) {
                    let otherwise = route.spec.otherwise.as_ref().filter(|otherwise| otherwise.side == from.side);
                    wanted.entry(&from.side).or_default().push(Subscription {
                        route: *id,
                        route_name: route.name.clone(),
                        intake: route.rule.intake().clone(),
                        qos: from.qos,
                        is_ready: gate.is_open(),
                        otherwise: otherwise.map(|otherwise| otherwise.place.clone()),
                    });
                }
            }
        });
        let needs_trails = !wanted.is_empty();
        for (name, link) in &self.links {
            let side = Side::Link(name.clone());
            let watchers = || self.watchers.iter().filter(|(_, watcher)| watcher.side == side);
            link.dock.health.record().watchers = watchers().map(|(_, watcher)| watcher.tell.clone()).collect();
            let watched = watchers().map(|(id, watcher)| Subscription {
                route: *id,
                route_name: watcher.name.clone(),
                intake: Intake::Filters(watcher.filters.clone()),
                qos: QoS::AtLeastOnce,
                is_ready: true,
                otherwise: None,
            });
            let subscriptions = wanted.get(&side).into_iter().flatten().cloned().chain(watched).collect();
            let wishes = Wishes { subscriptions, needs_trails };
            link.wishes.send_if_modified(|old| std::mem::replace(old, wishes.clone()) != wishes);
        }
    }

    /// One that still holds messages stays, for an operator to look at.
    fn delete_spare_queues(&self) {
        let operator = &self.local.operator;
        let wirer = self.wirer.lock();
        let spare = operator.topology(|topology| wirer.spare_queues(topology));
        drop(wirer);
        for (name, queue) in spare {
            let is_in_use =
                self.routes.values().any(|RunningRoute { route, .. }| route.parking == name || route.has_outbox(&name));
            let delete = move |shard: &mut corelane_shard::Shard| delete_if_empty(shard, queue);
            if !is_in_use && operator.on_shard(queue.shard, delete) == Some(false) {
                tracing::warn!("no route empties {name:?} any more (bring the route back, or delete the queue)");
            }
        }
    }
}
