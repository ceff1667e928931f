//! The checks that look inside the router: its memory, its counters, and what it holds when all is over.

use corelane_core::DropReason;
use corelane_core::report::QueueReport;
use corelane_store::Space;

use super::Cast;
use super::scene::Scene;
use crate::net::packet::disconnect;

/// What one read of the disk may bring into memory, with the overhead of its messages.
const PAGE_BYTES: u64 = 512 << 10;
/// The queue itself, and what a message's buffer may have to spare.
const OVERHEAD_BYTES: u64 = 10_000;

fn queues(scene: &Scene) -> Vec<QueueReport> {
    let reports = |router: &mut crate::net::Router| {
        router.shards.iter().flat_map(|shard| shard.hub().report_queues()).map(|(queue, _)| queue).collect()
    };
    scene.net.with_router(reports)
}

/// A backlog that nobody has read takes a quarter of its shard's budget, and one message more. One that is read, or
/// that the router found on the disk, may take the whole budget and a page.
pub fn check_memory(scene: &mut Scene) {
    let budget_bytes = scene.net.with_router(|router| router.node.settings.message_budget_bytes()) as u64;
    let message_bytes = scene.ledger.most_padding() as u64 + OVERHEAD_BYTES;
    for QueueReport { name, load, traffic, consumers, spec, .. } in queues(scene) {
        let is_paged = load.ready_bytes > load.memory_bytes;
        let is_unread = scene.runs.len() == 1
            && consumers == 0
            && traffic.delivered == 0
            && spec.rules.max_length.is_none()
            && spec.rules.message_ttl_ms.is_none()
            && scene.ledger.sinks.iter().any(|sink| *sink.name.as_bytes() == *name && sink.attended_at.is_none());
        let share_bytes = if is_unread { budget_bytes / 4 } else { budget_bytes + PAGE_BYTES };
        scene.ledger.tally.note_if(is_paged, "paged backlog");
        scene.ledger.tally.note_if(is_paged && is_unread, "unread backlog at its memory bound");
        scene.ledger.expect(load.memory_bytes <= share_bytes + message_bytes, || {
            format!("{} has {load:?} under a budget of {budget_bytes}", String::from_utf8_lossy(&name))
        });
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
