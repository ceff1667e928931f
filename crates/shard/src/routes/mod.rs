//! Routes on a shard. A message goes through them while it is published, so its acknowledgement waits for their outputs.

mod errands;
mod marker;
mod passage;
mod route;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::sync::Arc;

use corelane_core::access::Grant;
use corelane_core::translate::Translator;
use corelane_core::{Detours, Hub, Publish, RouteId, Site, Topology, Verdict, trail};
use corelane_rules::Workbench;
use foldhash::HashMap;

pub(crate) use errands::Errands;
pub use errands::{Aim, Arrival, Errand, Progress};
pub use marker::Marker;
pub use route::{Counters, Exit, Route, Taker, Tally, Watcher};

use crate::Shard;
use passage::Passage;

pub type Takers = HashMap<RouteId, Taker>;

struct Engine {
    takers: Arc<Takers>,
    marker: Marker,
    tools: Tools,
}

/// What the next message uses again.
#[derive(Default)]
struct Tools {
    /// One is in use for each route in a chain.
    #[expect(clippy::vec_box, reason = "a desk is large, and is taken and put back for each message")]
    desks: Vec<Box<Desk>>,
    translator: Translator,
    new_name: Vec<u8>,
    /// The rights of routes that were made from afar, by the seed of a side and the name of a route.
    grants: HashMap<(u64, Arc<str>), Grant>,
}

#[derive(Default)]
struct Desk {
    bench: Workbench,
    routes: Vec<RouteId>,
    trail: Vec<u8>,
}

impl Detours for Engine {
    fn follow(&mut self, publish: &Publish<'_>, verdict: &mut Verdict, site: Site<'_, '_>) {
        let mut passage = Passage::new(&self.takers, &mut self.tools, site);
        passage.publisher = publish.publisher;
        passage.verdict = Verdict { ticket: verdict.ticket.or(publish.ticket), ..*verdict };
        if !passage.follow_renaming(publish.vhost, &publish.message) {
            passage.follow_matched(&publish.message, publish.user);
        }
        *verdict = passage.verdict;
    }

    fn is_echo(&mut self, publish: &Publish<'_>, topology: &Topology) -> bool {
        let vhost = topology.vhost(publish.vhost);
        let seed = self.marker.seed_of_vhost(&vhost.name);
        let here = marker::place_of(&publish.message, seed, topology.mqtt_exchange(), &mut self.tools.translator);
        trail::marks(publish.message.trail).any(|mark| mark == here)
    }
}

impl Shard {
    /// Says what each id stands for. A subscription with any other id is passed over.
    pub fn set_takers(&mut self, takers: Arc<Takers>, marker: Marker) {
        let for_peers = marker.clone();
        self.world.mqtt.set_topic_marker(Box::new(move |vhost, topic| for_peers.place_of_topic(vhost, topic)));
        let (for_peers, mut translator) = (marker.clone(), Default::default());
        let mqtt_exchange = self.world.hub.local.node.settings.mqtt_exchange.clone();
        self.world.amqp.set_place_marker(Box::new(move |vhost, message| {
            marker::place_of(message, for_peers.seed_of_vhost(vhost), &mqtt_exchange, &mut translator)
        }));
        self.world.hub.detours = Some(Box::new(Engine { takers, marker, tools: Tools::default() }));
    }

    /// For pipes, and for questions to queues.
    pub fn hub_mut(&mut self) -> &mut Hub {
        &mut self.world.hub
    }
}

fn take_engine(hub: &mut Hub) -> Option<Box<Engine>> {
    let detours: Box<dyn Any> = hub.detours.take()?;
    detours.downcast().ok()
}
