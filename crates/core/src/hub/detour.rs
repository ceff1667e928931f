//! Where a publish meets the routes that take it.
//!
//! A route is a subscriber in the same trie as any other, so one that does not match costs no second search.

use corelane_store::Space;

use super::{Hub, Publish};
use crate::frontend::Outlets;
use crate::ids::{QueueId, RouteId};
use crate::tickets::Verdict;
use crate::topology::{Target, Terms, Topology};

/// What the names of the queues start with that routes have for themselves.
pub const ROUTE_QUEUE_PREFIX: &str = "amq.route.";

/// Only its route may put anything into such a queue, since what is there goes on with the router's own rights.
#[inline]
pub fn is_route_queue(name: &[u8]) -> bool {
    name.starts_with(ROUTE_QUEUE_PREFIX.as_bytes())
}

/// Runs the routes on one shard.
pub trait Detours: std::any::Any + Send {
    /// Takes the message through [`Hub::matched_routes`], and adds what becomes of their outputs to its verdict.
    fn follow(&mut self, publish: &Publish<'_>, verdict: &mut Verdict, site: Site<'_, '_>);

    /// Whether a link has brought the message back to where this router took it from.
    fn is_echo(&mut self, publish: &Publish<'_>, topology: &Topology) -> bool;
}

/// All that a publish may touch.
pub struct Site<'a, 'o> {
    pub hub: &'a mut Hub,
    pub topology: &'a Topology,
    pub outlets: &'a mut Outlets<'o>,
}

impl Hub {
    /// Puts a message into one queue, past every exchange.
    pub fn enqueue(
        &mut self,
        queue: QueueId,
        publish: &Publish<'_>,
        topology: &Topology,
        outlets: &mut Outlets<'_>,
    ) -> Verdict {
        self.search.targets.clear();
        self.search.targets.push(Target { queue, terms: Terms::UNCHANGED });
        let publish = Publish { mandatory: true, ..*publish };
        let verdict = self.send_to_targets(&publish, false, topology, outlets);
        Verdict { refused: verdict.refused || !verdict.routed, ..verdict }
    }

    /// Whether the disk may take more from a source that can be left waiting.
    pub fn has_disk_room(&self) -> bool {
        self.local.space < Space::Full
    }

    /// For moving messages from one queue to another. That may use the disk's reserve: a window bounds it, and
    /// delivering is what frees the disk.
    pub fn with_disk_reserve<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let space = self.local.space;
        self.local.space = space.min(Space::Full);
        let result = work(self);
        self.local.space = space;
        result
    }

    /// Moves the routes among the targets to `matched_routes`, each once.
    pub(super) fn set_routes_aside(&mut self, targets: &mut Vec<Target>) {
        targets.retain(|target| {
            let route: Option<RouteId> = target.route();
            self.matched_routes.extend(route);
            route.is_none()
        });
        if self.matched_routes.len() > 1 {
            self.matched_routes.sort_unstable();
            self.matched_routes.dedup();
        }
    }

    /// While the routes run they are not here, and look after what their own outputs match.
    pub(super) fn follow_routes(
        &mut self,
        publish: &Publish<'_>,
        verdict: &mut Verdict,
        topology: &Topology,
        outlets: &mut Outlets<'_>,
    ) {
        if let Some(mut detours) = self.detours.take() {
            detours.follow(publish, verdict, Site { hub: self, topology, outlets });
            self.detours = Some(detours);
        }
    }

    #[cold]
    pub(super) fn is_echo(&mut self, publish: &Publish<'_>, topology: &Topology) -> bool {
        self.detours.as_mut().is_some_and(|detours| detours.is_echo(publish, topology))
    }
}
