//! Messages that have died in a queue, on their way to its dead-letter exchange.

use std::sync::Arc;

use corelane_store::LogId;

use super::{Hub, Publish};
use crate::death::{Death, DeathReason};
use crate::definition::QueueSpec;
use crate::frontend::Outlets;
use crate::ids::{Name, VhostId};
use crate::message::Stored;
use crate::stats::DropReason;
use crate::topology::Topology;

pub(crate) struct DeadLetter {
    pub vhost: VhostId,
    pub queue: Name,
    pub spec: Arc<QueueSpec>,
    pub reason: DeathReason,
    /// Where the store has it, until its destinations have it.
    pub place: Option<(LogId, u64)>,
    pub stored: Stored,
}

impl Hub {
    /// Sends the dead letters so far. Those that they cause wait for the next turn, so a loop cannot hang the shard.
    pub(super) fn send_dead_letters(&mut self, topology: &Topology, outlets: &mut Outlets<'_>) {
        for _ in 0..self.local.dead_letters.len() {
            let Some(letter) = self.local.dead_letters.pop_front() else { break };
            self.send_dead_letter(&letter, topology, outlets);
            if let Some((log, seq)) = letter.place {
                self.buried.push_back((self.local.barrier(), log, seq));
            }
            self.local.pool.release(letter.stored);
        }
    }

    fn send_dead_letter(&mut self, letter: &DeadLetter, topology: &Topology, outlets: &mut Outlets<'_>) {
        let Some(route) = &letter.spec.rules.dead_letter else { return };
        let (node, vhost) = (self.local.node.clone(), topology.vhost(letter.vhost));
        let death = Death { queue: &letter.queue, reason: letter.reason, route, at: self.local.now };
        let (mut undertaker, original) = (std::mem::take(&mut self.undertaker), letter.stored.message());
        let dead = undertaker.lay_out(&original, &death, node.settings.mqtt_exchange.as_bytes());
        let publish = Publish { more_keys: &dead.more_keys, ..Publish::new(letter.vhost, dead.message) };
        if self.router.route(vhost, &publish).is_err() {
            self.local.count_drop(DropReason::Unrouted, publish.drop_site(topology));
        } else {
            let before = self.router.targets.len();
            for cycle in dead.cycle_queues().filter_map(|name| vhost.queue(name)) {
                self.router.targets.retain(|target| target.queue != cycle.id);
            }
            let skipped = before - self.router.targets.len();
            self.local.count_drops(DropReason::DeadLetterCycle, skipped as u64, publish.drop_site(topology));
            if skipped == 0 || skipped < before {
                self.send_to_routed(&publish, topology, outlets);
            }
        }
        drop(dead);
        self.undertaker = undertaker;
    }

    pub(super) fn forget_buried(&mut self) {
        while let Some((_, log, seq)) = self.buried.pop_front_if(|(ticket, ..)| self.local.is_done(*ticket)) {
            self.local.journal.settle(log, seq..seq + 1);
        }
    }
}
