//! The contract between the router and the client for one link.
//!
//! A client is one `async fn run(link: Link)` that never returns. It is dropped when its link changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelane_core::{DropReason, DropSite, RouteId, ShardId, Stored};
use corelane_rules::{Intake, LinkSpec, Place};
use corelane_shard::routes::Arrival;
use corelane_wire::mqtt::QoS;
use tokio::sync::{mpsc, oneshot, watch};

use crate::health::Health;
use crate::local::{Local, NO_ROOM};

/// Starts the name of a subscription that must leave nothing behind on the remote. No route can have such a name.
pub(crate) const TEMPORARY_PREFIX: &str = "(temporary-";

pub(crate) struct Link {
    pub name: Arc<str>,
    pub spec: LinkSpec,
    /// The user's, or else one that is the same at every start and on no other router.
    pub client_id: String,
    /// Changes when routes do, and when a destination comes or goes.
    pub wishes: watch::Receiver<Wishes>,
    pub inlet: Inlet,
    /// Take from it only while connected.
    pub shipments: mpsc::Receiver<Shipment>,
    pub health: Health,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Wishes {
    pub subscriptions: Vec<Subscription>,
    /// Whether messages can come back through another broker, so that each must carry its trail in a header.
    pub needs_trails: bool,
}

/// What one route takes from the link.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subscription {
    pub route: RouteId,
    /// Unlike the id, it is the same at every start.
    pub route_name: Arc<str>,
    pub intake: Intake,
    pub qos: QoS,
    /// False while the route's destination is missing or full. What is taken nevertheless waits on the local disk.
    pub is_ready: bool,
    /// Where on this link the route puts what it rejects. It must not take that again.
    pub otherwise: Option<Place>,
}

/// The way into the router.
#[derive(Clone)]
pub(crate) struct Inlet {
    pub local: Local,
    pub shard: ShardId,
    pub health: Health,
}

impl Inlet {
    /// Returns when every message is at its destination or on the disk. Only then may the remote be acknowledged.
    ///
    /// It takes as long as the router has no room, so keep the connection alive meanwhile. Order holds if one source
    /// makes one call at a time. Gather the next batch while it runs.
    pub async fn submit(&self, arrivals: Vec<Arrival>) {
        let count = arrivals.len() as u64;
        let mut stuck = BTreeSet::new();
        let tell_stuck = |arrival: &Arrival| {
            for &route in arrival.routes.iter().filter(|&&route| stuck.insert(route)) {
                self.health.report_source(route, Some(&NO_ROOM));
            }
        };
        self.local.route(self.shard, arrivals, true, tell_stuck).await;
        stuck.into_iter().for_each(|route| self.health.report_source(route, None));
        self.health.record().received += count;
    }

    /// Counts messages that the link has dropped for want of room. `topic` is that of one of them.
    pub fn count_dropped(&self, link_name: Arc<str>, count: u64, topic: Vec<u8>) {
        let operator = &self.local.operator;
        let vhost = operator.topology(|topology| {
            let of_mqtt = topology.find_vhost(operator.node().settings.mqtt_vhost.as_bytes());
            of_mqtt.or_else(|| topology.vhosts().next().map(|(id, _)| id))
        });
        let Some(vhost) = vhost else { return };
        operator.tell_shard(self.shard, move |shard| {
            let site = DropSite { vhost, topic: &topic, destination: link_name.as_bytes() };
            shard.hub_mut().local.count_drops(DropReason::NoRoom, count, site);
        });
    }
}

/// Messages of one route for the remote, in order. That route sends no more until these are answered.
pub(crate) struct Shipment {
    pub route_name: Arc<str>,
    /// The kind of destination. Each message has its own exchange and name.
    pub place: Arc<Place>,
    /// These go to an `otherwise`, and get no header for their trail.
    pub is_untouched: bool,
    pub messages: Arc<[Stored]>,
    /// One fate for each message. Those that are missing at the end, or all if this is dropped, are sent again.
    pub reply: oneshot::Sender<Vec<Fate>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fate {
    /// The destination has confirmed it, or at QoS 0 it has been written.
    Delivered,
    /// For good: it is too large, or forbidden.
    Refused(Arc<str>),
    /// The destination is missing or full. After a pause this message and all behind it are sent again.
    Later(Arc<str>),
}

/// Refuses the messages that are barred, and has the others shipped.
pub(crate) async fn ship_all_but<F: Future<Output = Vec<Fate>>>(
    messages: Arc<[Stored]>,
    is_barred: impl FnMut(&Stored) -> bool,
    cause: &str,
    ship: impl FnOnce(Arc<[Stored]>) -> F,
) -> Vec<Fate> {
    let barred: Vec<bool> = messages.iter().map(is_barred).collect();
    if !barred.contains(&true) {
        return ship(messages).await;
    }
    let others = messages.iter().zip(&barred).filter(|&(_, &is_barred)| !is_barred);
    let others: Arc<[_]> = others.map(|(stored, _)| Stored::new(&stored.message())).collect();
    let mut fates = if others.is_empty() { Vec::new() } else { ship(others).await }.into_iter();
    let refusal = Fate::Refused(cause.into());
    barred.into_iter().map_while(|is_barred| if is_barred { Some(refusal.clone()) } else { fates.next() }).collect()
}
