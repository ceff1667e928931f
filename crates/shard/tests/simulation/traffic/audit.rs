//! The checks that look inside the router: its memory, its counters, and what it holds when all is over.

use corelane_core::report::QueueReport;
use corelane_core::{DropReason, QueueId};
use corelane_store::Space;

use super::Cast;
use super::scene::Scene;
use crate::net::packet::disconnect;

/// What one read of the disk may bring into memory, with the overhead of its messages.
const PAGE_BYTES: u64 = 512 << 10;
/// The queue itself, which its report includes.
const OVERHEAD_BYTES: u64 = 1000;

fn queues(scene: &Scene) -> Vec<QueueReport> {
    let reports = |router: &mut crate::net::Router| {
        router.shards.iter().flat_map(|shard| shard.hub().report_queues()).map(|(queue, _)| queue).collect()
    };
    scene.net.with_router(reports)
}

/// Watches the memory of each backlog.
#[derive(Default)]
pub struct Gauge {
    /// The starts and the purged messages so far. Either lets a backlog begin anew.
    epoch: (usize, u64),
    /// The backlogs that were over the budget at the last look, with their memory.
    over_budget: Vec<(QueueId, u64)>,
}

impl Gauge {
    /// A backlog goes over its shard's budget by a page and a message at most. If it never needs another head, it
    /// then does not grow at all.
    pub fn check(&mut self, scene: &mut Scene) {
        let budget_bytes = scene.net.with_router(|router| router.node.settings.message_budget_bytes()) as u64;
        let most_bytes = budget_bytes + OVERHEAD_BYTES + PAGE_BYTES + scene.ledger.most_padding() as u64;
        let before = std::mem::replace(
            self,
            Self { epoch: (scene.runs.len(), scene.drops(DropReason::Purged)), over_budget: Vec::new() },
        );
        for QueueReport { id, name, load, traffic, spec, .. } in queues(scene) {
            let rules = &spec.rules;
            let has_limit = rules.max_length.or(rules.max_bytes).or(rules.message_ttl_ms).is_some();
            let keeps_head =
                before.epoch == self.epoch && traffic.delivered == 0 && !has_limit && rules.max_priority == 0;
            let ceiling =
                before.over_budget.iter().find(|&&(other, _)| keeps_head && other == id).map(|&(_, bytes)| bytes);
            scene.ledger.tally.note_if(load.ready_bytes > load.memory_bytes, "paged backlog");
            scene.ledger.tally.note_if(ceiling.is_some(), "unread backlog at its memory bound");
            scene.ledger.expect(load.memory_bytes <= ceiling.unwrap_or(most_bytes), || {
                format!("{} has grown to {load:?} under a budget of {budget_bytes}", String::from_utf8_lossy(&name))
            });
            self.over_budget
                .extend((load.memory_bytes > budget_bytes + OVERHEAD_BYTES).then_some((id, load.memory_bytes)));
        }
    }
}

/// Once the faults have ended, nobody is left waiting, and nothing is left behind.
pub fn check_rest(scene: &mut Scene, cast: &Cast) {
    for name in cast.iter().filter_map(|actor| actor.waiting()) {
        scene.ledger.expect(false, || format!("{name} is still waiting for an answer"));
    }
    for client in &scene.abandoned {
        scene.ledger.expect(client.plug.has_ended(), || "a connection outlived its takeover".into());
        scene.ledger.tally.note_if(client.poll().contains(&disconnect(0x8E)), "takeover");
    }
    for QueueReport { name, load, .. } in queues(scene) {
        let is_empty = load.ready + load.unacknowledged == 0;
        scene.ledger.expect(is_empty, || format!("{} is left with {load:?}", String::from_utf8_lossy(&name)));
    }
    let bytes: usize =
        scene.net.with_router(|router| router.shards.iter().map(|shard| shard.hub().message_bytes()).sum());
    scene.ledger.expect(bytes == 0, || format!("no message is left, and they take {bytes} bytes"));
    let space = scene.net.space();
    let files = scene.net.disk().files();
    scene.ledger.expect(space == Space::Ample, || format!("no message is left, and {files:?} make the disk {space:?}"));
}

pub fn check_losses(scene: &mut Scene) {
    use DropReason::{Expired, NoRoom, Offline, Purged, QueueFull, QueueGone, Rejected, SlowSubscriber, Unrouted};
    let counts = DropReason::ALL.map(|(reason, _)| scene.drops(reason));
    for ((reason, name), count) in DropReason::ALL.into_iter().zip(counts) {
        let has_cause = match reason {
            NoRoom => scene.ledger.may_lack_disk,
            Expired | Offline | Purged | QueueFull | QueueGone | Rejected | SlowSubscriber | Unrouted => true,
            _ => false,
        };
        scene.ledger.tally.note_many(name, count);
        scene.ledger.expect(has_cause || count == 0, || format!("{count} messages were dropped as {name}"));
    }
    scene.ledger.check_losses(|reason| counts[reason as usize]);
}
