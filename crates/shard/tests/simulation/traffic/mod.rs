//! Random clients of both protocols and random faults, checked against the router's promises.

mod audit;
mod ledger;
mod publishers;
mod routes;
mod scene;
mod sink;
mod subscriber;
mod tally;
mod weather;
mod worker;

use corelane_core::{DropReason, Millis};
use fastrand::Rng;

use crate::seeds::{chosen_seeds, for_each_seed};
use publishers::{Device, Producer};
use scene::{Actor, Scene};
use sink::Kind;
use subscriber::Subscriber;
use tally::Tally;
use weather::Weather;
use worker::Worker;

const TOPICS: usize = 3;
const ROUNDS: usize = 800;
/// Longer than the router waits for a closing connection, or to look at its disk again.
const PATIENCE_MS: Millis = 6000;
const MOST_CALM_ROUNDS: usize = 5000;

/// D1, D5 and M10 are among them.
#[test]
fn mixed_traffic_keeps_the_promises() {
    let mut tally = Tally::default();
    for_each_seed(150, |seed| {
        let scene = run(seed, Syncs::Honoured);
        tally.add(&scene.ledger.tally);
        assert!(scene.ledger.breaches.is_empty(), "{}", scene.ledger.breaches.join("\n"));
    });
    eprintln!("{tally}");
    assert!(chosen_seeds().is_some() || tally.missing().is_empty(), "these never happened: {:?}", tally.missing());
}

#[test]
fn a_seed_replays_exactly() {
    let digest = |seed| run(seed, Syncs::Honoured).net.digest();
    for_each_seed(12, |seed| assert_eq!(digest(seed), digest(seed)));
}

/// D1 can fail.
#[test]
fn a_disk_that_ignores_syncs_is_caught_losing_messages() {
    let loses = |seed| run(seed, Syncs::Ignored).ledger.breaches.iter().any(|breach| breach.contains("never got"));
    assert!((0..20).any(loses));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syncs {
    Honoured,
    Ignored,
}

type Cast = Vec<Box<dyn Actor>>;

fn run(seed: u64, syncs: Syncs) -> Scene {
    let mut rng = Rng::with_seed(seed);
    let weather = Weather::pick(&mut rng);
    let mut scene = Scene::new(weather.build_net(seed, &mut rng), rng);
    let (net, mut cast) = (scene.net.clone(), cast(&mut scene));
    net.disk().ignore_syncs(syncs == Syncs::Ignored);

    let (most_steps, mut gauge) = (scene.pick([4, 15, 60]), audit::Gauge::default());
    for round in 0..ROUNDS {
        let actor = scene.rng.usize(..cast.len());
        cast[actor].act(&mut scene);
        net.stir(most_steps);
        net.tick(scene.rng.u64(..4));
        weather.strike(&mut scene, &mut cast);
        if round % 8 == 0 {
            gauge.check(&mut scene);
        }
    }

    scene.is_calm = true;
    net.disk().stop_failing();
    net.disk().set_capacity(None);
    calm_down(&mut scene, &mut cast);
    // A dead letter that a full disk has refused dies again at the next start.
    if scene.drops(DropReason::NoRoom) > 0 || scene.rng.u32(..4) == 0 {
        net.stop();
        weather.restart(&mut scene, &mut cast);
    }
    scene.ledger.calm_since = scene.ledger.tick(format_args!("calm"));
    cast.push(Subscriber::latecomer(&mut scene));
    calm_down(&mut scene, &mut cast);
    audit::check_rest(&mut scene, &cast);
    net.stop();
    audit::check_losses(&mut scene);
    scene
}

fn cast(scene: &mut Scene) -> Cast {
    let mut cast = Cast::new();
    for number in 0..scene.rng.usize(1..=4) {
        cast.push(if scene.rng.u32(..3) == 0 { Box::new(Producer::default()) } else { Device::new(number, scene) });
    }
    for number in 0..scene.rng.usize(..=3) {
        cast.push(Subscriber::alone(&format!("subscriber-{number}"), scene));
    }
    if scene.rng.bool() {
        let group = scene.ledger.add_sink(subscriber::GROUP, Kind::Group);
        for number in 0..scene.rng.usize(1..=3) {
            cast.push(Subscriber::member(number, group, scene));
        }
    }
    for number in 0..scene.rng.usize(..=2) {
        cast.extend(Worker::crew(&format!("queue-{number}"), scene));
    }
    cast
}

/// Lets the clients finish, until they hear nothing more however long they wait.
fn calm_down(scene: &mut Scene, cast: &mut Cast) {
    let mut quiet_rounds = 0;
    let comes_to_rest = (0..MOST_CALM_ROUNDS).any(|_| {
        let before = scene.packets_heard;
        cast.iter_mut().for_each(|actor| actor.act(scene));
        scene.lull(if quiet_rounds == 2 { PATIENCE_MS } else { 10 });
        quiet_rounds = if scene.packets_heard == before { quiet_rounds + 1 } else { 0 };
        quiet_rounds == 5
    });
    scene.ledger.expect(comes_to_rest, || "the clients never come to rest".into());
}
