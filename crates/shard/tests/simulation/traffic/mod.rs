//! Random clients of both protocols, checked against the router's promises.

mod ledger;
mod publishers;
mod subscriber;
mod worker;

use corelane_core::{DropReason, Settings};
use corelane_store::Options;
use corelane_wire::mqtt::Version;
use fastrand::Rng;

use crate::net::Net;
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Connect, connect};
use crate::seeds::for_each_seed;
use ledger::{Kind, Ledger};
use publishers::{Device, Producer};
use subscriber::Subscriber;
use worker::Worker;

const TOPICS: usize = 3;
const ROUNDS: usize = 1200;

#[test]
fn mixed_traffic_keeps_the_promises() {
    for_each_seed(40, |seed| assert_eq!(run(seed, Weather::Fair), [""; 0]));
}

/// D1.
#[test]
fn what_was_acknowledged_survives_power_cuts() {
    for_each_seed(60, |seed| assert_eq!(run(seed, Weather::PowerCuts), [""; 0]));
}

/// D1 can fail.
#[test]
fn a_disk_that_ignores_syncs_is_caught_losing_messages() {
    let loses = |seed| run(seed, Weather::IgnoredSyncs).iter().any(|breach| breach.contains("never got"));
    assert!((0..20).any(loses));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weather {
    Fair,
    PowerCuts,
    IgnoredSyncs,
}

/// What every client can reach.
struct Scene {
    net: Net,
    rng: Rng,
    ledger: Ledger,
    /// The run is ending: clients publish nothing new, break nothing, and finish what they have begun.
    is_calm: bool,
    /// One action in this many ends a client's connection.
    cut_odds: u32,
}

impl Scene {
    /// True once in `odds` times, and never in the calm.
    fn dares(&mut self, odds: u32) -> bool {
        !self.is_calm && self.rng.u32(..odds) == 0
    }

    /// True except once in `odds` times, and always in the calm.
    fn bothers(&mut self, odds: u32) -> bool {
        !self.dares(odds)
    }

    fn cuts(&mut self) -> bool {
        self.dares(self.cut_odds)
    }

    fn lost_bytes(&mut self) -> usize {
        [0, self.rng.usize(..200), usize::MAX][self.rng.usize(..3)]
    }

    fn pick_connect(&mut self, client_id: &str, is_kept: bool) -> Connect {
        let version = [Version::V31, Version::V311, Version::V5, Version::V5][self.rng.usize(..4)];
        let connect = connect(client_id).version(version);
        if is_kept { connect.kept() } else { connect }
    }

    /// Whether an MQTT connection is over. One that is only abandoned gets taken over by the next.
    fn ends(&mut self, client: &MqttClient) -> bool {
        let is_cut = self.cuts();
        if is_cut && self.rng.bool() {
            client.plug.cut(self.lost_bytes());
        }
        is_cut || client.plug.has_ended()
    }
}

trait Actor {
    fn act(&mut self, scene: &mut Scene);

    /// Reads what a router that has gone had sent, so that it is not taken for later than what the next one sends.
    fn catch_up(&mut self, _: &mut Scene) {}
}

/// Returns the promises that were broken.
fn run(seed: u64, weather: Weather) -> Vec<String> {
    let mut rng = Rng::with_seed(seed);
    let memory_limit_bytes = [32 << 10, 256 << 10, 1 << 30][rng.usize(..3)];
    let settings = Settings { shards: rng.u16(1..=4), memory_limit_bytes, ..Settings::default() };
    let net = Net::new(seed, settings, Options::tiny());
    let cut_odds = [10, 40, 200][rng.usize(..3)];
    let mut scene = Scene { net: net.clone(), rng, ledger: Ledger::default(), is_calm: false, cut_odds };
    let mut actors = cast(&mut scene);
    net.disk().ignore_syncs(weather == Weather::IgnoredSyncs);

    let most_steps = [4, 15, 60][scene.rng.usize(..3)];
    for _ in 0..ROUNDS {
        let actor = scene.rng.usize(..actors.len());
        actors[actor].act(&mut scene);
        net.stir(most_steps);
        net.tick(scene.rng.u64(..4));
        if weather != Weather::Fair {
            endanger(&mut scene, &mut actors);
        }
    }

    scene.is_calm = true;
    net.disk().stop_failing();
    let mut quiet_rounds = 0;
    while quiet_rounds < 8 {
        let before = scene.ledger.events;
        actors.iter_mut().for_each(|actor| actor.act(&mut scene));
        net.advance(10);
        quiet_rounds = if scene.ledger.events == before { quiet_rounds + 1 } else { 0 };
    }
    scene.ledger.expect(net.drops(DropReason::Damaged) == 0, || "messages were dropped as damaged".into());
    net.stop();
    scene.ledger.close()
}

fn cast(scene: &mut Scene) -> Vec<Box<dyn Actor>> {
    let mut actors: Vec<Box<dyn Actor>> = Vec::new();
    for number in 0..scene.rng.usize(1..=4) {
        actors.push(if scene.rng.u32(..3) == 0 { Box::new(Producer::default()) } else { Device::new(number, scene) });
    }
    for number in 0..scene.rng.usize(..=3) {
        actors.push(Subscriber::alone(format!("subscriber-{number}"), scene));
    }
    if scene.rng.bool() {
        let group = scene.ledger.add_sink("group", Kind::Group);
        for number in 0..scene.rng.usize(1..=3) {
            actors.push(Subscriber::member(format!("member-{number}"), group, scene));
        }
    }
    for number in 0..scene.rng.usize(..=2) {
        actors.extend(Worker::crew(&format!("queue-{number}"), scene));
    }
    actors
}

/// Stops the router now and then, in every way, and starts it again with another number of shards.
fn endanger(scene: &mut Scene, actors: &mut [Box<dyn Actor>]) {
    let net = scene.net.clone();
    match scene.rng.u32(..600) {
        _ if !net.is_running() => {}
        0 => net.stop(),
        1 => net.cut_power(),
        2..=5 => net.disk().fail_after(scene.rng.u64(..40)),
        _ => {}
    }
    while !net.is_running() {
        actors.iter_mut().for_each(|actor| actor.catch_up(scene));
        scene.ledger.note_restart();
        if scene.dares(3) {
            net.disk().fail_after(scene.rng.u64(..60));
        }
        net.start(scene.rng.u16(1..=4));
    }
}
