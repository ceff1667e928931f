//! What routes need in the topology: subscriptions, queues of their own, and bindings to those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use corelane_core::{Binding, Destination, Edit, QueueId, RouteId, Target, Topology, Vhost, VhostId, is_route_queue};
use corelane_rules::{Intake, Side};
use corelane_shard::Amendment;
use corelane_shard::routes::Route;

use crate::local::own_queue;
use crate::running_route::may_take;

/// Keeps the topology as the routes need it. The control thread asks it in the same step as any amendment, so no
/// message sees a new virtual host without its routes.
#[derive(Default)]
pub(crate) struct Wirer {
    pub routes: Vec<(RouteId, Arc<Route>)>,
    /// Each with its virtual host and its filters.
    pub watchers: Vec<(RouteId, String, Vec<String>)>,
    made: Wiring,
}

impl Wirer {
    /// For the control thread, which must then make these amendments.
    pub fn rewire(&mut self, topology: &Topology) -> Vec<Amendment> {
        let old = std::mem::take(&mut self.made);
        self.made = self.wanted(topology);
        self.made.amendments_from(&old, topology)
    }

    /// False if that takes amendments.
    pub fn catch_up(&mut self, topology: &Topology) -> bool {
        let wanted = self.wanted(topology);
        let is_in_line = wanted.amendments_from(&self.made, topology).is_empty();
        if is_in_line {
            self.made = wanted;
        }
        is_in_line
    }

    /// The queues of routes that have gone, and parking queues that were made on demand.
    pub fn spare_queues(&self, topology: &Topology) -> Vec<(String, QueueId)> {
        let of_vhost = |(vhost, tables): (VhostId, &Vhost)| {
            let own = tables.queues().filter(|(name, _)| is_route_queue(name));
            let own = own.map(|(name, queue)| (String::from_utf8_lossy(name).into_owned(), queue.id));
            own.filter(|(name, _)| !self.made.queues.contains(&(vhost, name.clone()))).collect::<Vec<_>>()
        };
        topology.vhosts().flat_map(of_vhost).collect()
    }

    fn wanted(&self, topology: &Topology) -> Wiring {
        let mut wiring = Wiring::default();
        self.routes.iter().for_each(|(id, route)| wiring.add_route(*id, route, topology));
        for (id, vhost, filters) in &self.watchers {
            if let Some(vhost) = topology.find_vhost(vhost.as_bytes()) {
                wiring.subscribe(vhost, filters, *id);
            }
        }
        wiring
    }
}

#[derive(Default)]
struct Wiring {
    subscriptions: BTreeSet<(VhostId, String, RouteId)>,
    queues: BTreeSet<(VhostId, String)>,
    /// Each is made as soon as its exchange exists.
    standing: BTreeMap<VhostId, Vec<Binding>>,
    /// Those of them whose exchange exists. Having been made once more, they are in the store.
    saved: foldhash::HashSet<(VhostId, Binding)>,
}

impl Wiring {
    fn add_route(&mut self, id: RouteId, route: &Route, topology: &Topology) {
        let Some(home) = topology.find_vhost(route.home.as_bytes()) else { return };
        let outboxes = route.exits().filter_map(|exit| exit.outbox.clone());
        let parking = route.consumes().then(|| route.parking.clone());
        self.queues.extend(outboxes.chain(route.inbox()).chain(parking).map(|name| (home, name)));
        if matches!(route.spec.from.side, Side::Link(_)) || !may_take(route, topology) {
            return;
        }
        match (route.rule.intake(), route.inbox()) {
            (Intake::Filters(filters), _) => self.subscribe(home, filters, id),
            (Intake::Exchange { name, binding_key }, Some(inbox)) => {
                let binding = Binding {
                    source: name.as_bytes().into(),
                    destination: Destination::Queue(inbox.as_bytes().into()),
                    key: binding_key.as_bytes().into(),
                    arguments: <_>::default(),
                };
                self.saved.extend(topology.vhost(home).exchange(&binding.source).map(|_| (home, binding.clone())));
                self.standing.entry(home).or_default().push(binding);
            }
            _ => {}
        }
    }

    fn subscribe(&mut self, vhost: VhostId, filters: &[String], id: RouteId) {
        self.subscriptions.extend(filters.iter().map(|filter| (vhost, filter.clone(), id)));
    }

    /// What turns the old wiring into this one, and mends what an operator has deleted.
    fn amendments_from(&self, old: &Self, topology: &Topology) -> Vec<Amendment> {
        let is_missing = |(vhost, name): &&(VhostId, String)| topology.vhost(*vhost).queue(name.as_bytes()).is_none();
        let queues =
            self.queues.iter().filter(is_missing).map(|(vhost, name)| own_queue(&topology.vhost(*vhost).name, name));

        let mut edits = Vec::new();
        for (vhost, filter, id) in old.subscriptions.difference(&self.subscriptions) {
            edits.push((*vhost, Edit::Unsubscribe(filter.as_bytes().into(), Target::of_route(*id))));
        }
        for (vhost, filter, id) in self.subscriptions.difference(&old.subscriptions) {
            edits.push((*vhost, Edit::Subscribe(filter.as_bytes().into(), Target::of_route(*id))));
        }
        for vhost in old.standing.keys().chain(self.standing.keys()).collect::<BTreeSet<_>>() {
            if self.standing.get(vhost) != old.standing.get(vhost) {
                edits.push((*vhost, Edit::SetStanding(self.standing.get(vhost).cloned().unwrap_or_default())));
            }
        }
        for saved @ (vhost, binding) in &self.saved {
            let exchange = topology.vhost(*vhost).exchange(&binding.source);
            if !(old.saved.contains(saved) && exchange.is_some_and(|exchange| exchange.has_binding(binding))) {
                edits.push((*vhost, Edit::AddBinding(binding.clone())));
            }
        }
        for (vhost, tables) in topology.vhosts() {
            let bindings =
                tables.queues().filter(|(name, _)| is_route_queue(name)).flat_map(|(_, queue)| queue.inbound());
            let stale = bindings.filter(|&binding| !self.saved.contains(&(vhost, binding.clone())));
            edits.extend(stale.map(|binding| (vhost, Edit::RemoveBinding(binding.clone()))));
        }
        queues.chain(edits.into_iter().map(|(vhost, edit)| Amendment::Rewire(vhost, edit))).collect()
    }
}
