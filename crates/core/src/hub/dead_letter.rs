//! Messages that have died in a queue, on their way to its dead-letter exchange.

use std::sync::Arc;

use corelane_store::{LogId, Space};

use super::{Hub, Publish};
use crate::death::{Death, DeathReason};
use crate::definition::QueueSpec;
use crate::frontend::Outlets;
use crate::ids::{Name, VhostId};
use crate::message::Stored;
use crate::stats::DropReason;
use crate::tickets::Verdict;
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

/// A stored dead letter that waits for its destinations' answers.
pub(super) struct Burial {
    place: (LogId, u64),
    /// `Hub::refusals_for_room` when it was sent.
    refusals: u64,
}

impl Hub {
    /// A disk with no room would refuse them, so they wait for as long as memory allows.
    pub(super) fn has_due_dead_letters(&self) -> bool {
        let local = &self.local;
        !local.dead_letters.is_empty() && (local.space != Space::Exhausted || !local.pool.is_below_quarters(4))
    }

    /// Sends the dead letters so far. Those that they cause wait for the next turn, so a loop cannot hang the shard.
    pub(super) fn send_dead_letters(&mut self, topology: &Topology, outlets: &mut Outlets<'_>) {
        if !self.has_due_dead_letters() {
            return;
        }
        let refusals = self.refusals_for_room();
        for _ in 0..self.local.dead_letters.len() {
            let Some(letter) = self.local.dead_letters.pop_front() else { break };
            let mut verdict = self.send_dead_letter(&letter, topology, outlets);
            if let Some(place) = letter.place {
                verdict.ticket = verdict.ticket.or_else(|| Some(self.local.barrier()));
                self.buried.push(Burial { place, refusals }, verdict);
            }
            self.local.pool.release(letter.stored);
        }
    }

    fn send_dead_letter(&mut self, letter: &DeadLetter, topology: &Topology, outlets: &mut Outlets<'_>) -> Verdict {
        let mut verdict = Verdict::default();
        let Some(route) = &letter.spec.rules.dead_letter else { return verdict };
        let (node, vhost) = (self.local.node.clone(), topology.vhost(letter.vhost));
        let death = Death { queue: &letter.queue, reason: letter.reason, route, at: self.local.now };
        let (mut undertaker, original) = (std::mem::take(&mut self.undertaker), letter.stored.message());
        let dead = undertaker.lay_out(&original, &death, node.settings.mqtt_exchange.as_bytes());
        let publish = Publish { more_keys: &dead.more_keys, ..Publish::new(letter.vhost, dead.message) };
        if self.search.route(vhost, &publish).is_err() {
            self.local.count_drop(DropReason::Unrouted, publish.drop_site(topology));
        } else {
            let before = self.search.targets.len();
            for cycle in dead.cycle_queues().filter_map(|name| vhost.queue(name)) {
                self.search.targets.retain(|target| target.queue != cycle.id);
            }
            let skipped = before - self.search.targets.len();
            self.local.count_drops(DropReason::DeadLetterCycle, skipped as u64, publish.drop_site(topology));
            if skipped == 0 || skipped < before {
                verdict = self.send_to_routed(&publish, topology, outlets);
            }
        }
        drop(dead);
        self.undertaker = undertaker;
        verdict
    }

    /// On all shards. They hear of a full disk at different times, so this shard's own view cannot explain a refusal.
    fn refusals_for_room(&self) -> u64 {
        self.local.node.total(|stats| stats.drops(DropReason::NoRoom))
    }

    pub(super) fn forget_buried(&mut self) {
        while let Some((Burial { place: (log, seq), refusals }, verdict)) = self.buried.pop(&self.local) {
            // One that a full disk has refused stays at its source, and dies again after the next start.
            if !verdict.refused || self.refusals_for_room() == refusals {
                self.local.journal.settle(log, seq..seq + 1);
            }
        }
    }
}
