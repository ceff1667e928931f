//! The machine that a seed gets, and what befalls it.

use corelane_core::Settings;
use corelane_store::{Options, Space};
use fastrand::Rng;

use super::Cast;
use super::scene::Scene;
use crate::net::Net;

/// More than a run can have in flight, as the real reserve is.
const RESERVE_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Disk {
    Roomy,
    /// `--disk-limit`.
    Limited(u64),
    /// Another program fills it, and empties it again.
    Shared,
}

pub struct Weather {
    disk: Disk,
    stops: bool,
    fails_in_recovery: bool,
}

impl Weather {
    pub fn pick(rng: &mut Rng) -> Self {
        let disk = [Disk::Roomy, Disk::Roomy, Disk::Limited(rng.u64(300 << 10..1 << 20)), Disk::Shared][rng.usize(..4)];
        Self { disk, stops: rng.u32(..3) > 0, fails_in_recovery: rng.u32(..3) == 0 }
    }

    pub fn build_net(&self, seed: u64, rng: &mut Rng) -> Net {
        let memory_limit_bytes = [32 << 10, 256 << 10, 1 << 30][rng.usize(..3)];
        let settings = Settings { shards: rng.u16(1..=4), memory_limit_bytes, ..Settings::default() };
        let disk_limit_bytes = if let Disk::Limited(bytes) = self.disk { Some(bytes) } else { None };
        let store = [Options::tiny(), Options { memory_bytes: 512 << 10, journal_bytes: 128 << 10, ..Options::tiny() }];
        let net = Net::new(
            seed,
            settings,
            Options { disk_limit_bytes, reserve_bytes: RESERVE_BYTES, ..store[rng.usize(..2)].clone() },
        );
        net.settle();
        net
    }

    /// Now and then does some harm. The router runs afterwards.
    pub fn strike(&self, scene: &mut Scene, cast: &mut Cast) {
        let net = scene.net.clone();
        scene.ledger.may_lack_disk |= matches!(self.disk, Disk::Limited(_));
        match scene.rng.u32(..600) {
            _ if !net.is_running() => {}
            0 if self.stops => {
                scene.ledger.note("clean stop");
                net.stop();
            }
            1 if self.stops => {
                scene.ledger.note("power cut");
                net.cut_power();
            }
            2..5 if self.stops => {
                scene.ledger.note("power cut within a disk operation");
                net.disk().fail_after(scene.rng.u64(..40));
            }
            5..9 if self.disk == Disk::Shared => fill_disk(scene),
            9..11 => net.disk().set_capacity(None),
            11..15 => {
                let ms = scene.pick([0, 0, 300, 1500, 11_000]);
                scene.lull(ms);
            }
            15..25 => net.hold_up().into_iter().for_each(|delay| scene.ledger.note(delay)),
            25..45 => net.let_go(),
            _ => {}
        }
        self.restart(scene, cast);
        let space = net.space();
        for (level, event) in
            [(Space::Near, "disk near"), (Space::Full, "disk full"), (Space::Exhausted, "disk exhausted")]
        {
            scene.ledger.tally.note_if(space == level, event);
        }
    }

    /// Starts a router that has stopped, with any number of shards.
    pub fn restart(&self, scene: &mut Scene, cast: &mut Cast) {
        let net = scene.net.clone();
        while !net.is_running() {
            cast.iter_mut().for_each(|actor| actor.catch_up(scene));
            scene.ledger.note_restart();
            if self.fails_in_recovery && scene.dares(2) {
                net.disk().fail_after(scene.rng.u64(..60));
            }
            let shards = scene.rng.u16(1..=4);
            net.start(shards);
            if net.is_running() {
                let is_changed = scene.runs.last().is_some_and(|node| node.settings.shards != shards);
                scene.ledger.tally.note_if(is_changed, "restart with other shards");
                scene.runs.push(net.with_router(|router| router.node.clone()));
            } else {
                scene.ledger.note("power cut during recovery");
                scene.ledger.has_lost_counters = true;
            }
        }
    }
}

/// Leaves the store its reserve, and perhaps a little more than one of its levels needs.
fn fill_disk(scene: &mut Scene) {
    let (reserves, more_bytes) = (scene.pick([1, 1, 2, 3]), scene.pick([0, 20_000]));
    let used_bytes = scene.net.with_router(|router| router.store.used_bytes());
    scene.net.disk().set_capacity(Some(used_bytes + reserves * RESERVE_BYTES + more_bytes));
    scene.ledger.may_lack_disk = true;
    scene.ledger.note("disk filled by another program");
}
