//! Crashes, damaged files and a full disk.

use std::fs;
use std::path::Path;

use mqttbytes::v4::{ConnAck, ConnectReturnCode, Packet, Publish};

use crate::at_two_sizes;
use crate::rig::amqp::{Amqp, method, table};
use crate::rig::link::Link;
use crate::rig::mqtt::{Mqtt, hello, message};
use crate::rig::router::{Launch, Router};
use crate::rig::{KIB, MIB, eventually, heavy_turn, numbered};

pub const BODY_BYTES: usize = 16 * KIB;

/// Each body has the number of its publish. So few are in flight that the router can read them all while it holds.
pub fn fill_until_blocked(publisher: &mut Amqp, queue: &str) {
    let most = publisher.published + 256 * MIB / BODY_BYTES;
    while !publisher.is_blocked {
        assert!(publisher.published < most, "the publisher was never held");
        publisher.send_publish("", queue, &numbered::body(publisher.published + 1, BODY_BYTES));
        publisher.read_until(|publisher| publisher.is_blocked || publisher.unconfirmed.len() < 4);
    }
}

fn numbers(bodies: &[Vec<u8>], bytes: usize) -> Vec<usize> {
    bodies.iter().map(|body| numbered::number(body, bytes)).collect()
}

fn confirmed(publisher: &Amqp) -> impl Iterator<Item = usize> {
    (1..=publisher.published).filter(|n| !publisher.unconfirmed.contains(n) && !publisher.nacked.contains(n))
}

#[track_caller]
fn expect_all_once_in_order(delivered: &[usize], acknowledged: &[usize]) {
    assert_eq!(delivered.windows(2).find(|pair| pair[0] >= pair[1]), None, "repeated or out of order");
    let lost: Vec<_> = acknowledged.iter().filter(|n| delivered.binary_search(n).is_err()).collect();
    assert!(lost.is_empty(), "{} acknowledged messages were lost, from {} on", lost.len(), lost[0]);
}

// D1, as far as a real process can show it: the page cache survives.
at_two_sizes!(what_was_acknowledged_survives_kill_9_under_load, 5, 40);
fn what_was_acknowledged_survives_kill_9_under_load(kills: usize) {
    const BYTES: usize = 2 * KIB;
    const MOST_PER_RUN: usize = 1500;
    const WINDOW: usize = 100;
    // Little memory makes for many checkpoints.
    let launch = Launch::new().flag("memory-limit", "32MiB");
    let mut router = launch.start();
    Amqp::connect(&router).tap("archive", "up");
    Mqtt::leave_session(&router, "gateway", "down");
    let mut random = fastrand::Rng::with_seed(1);
    let (mut acknowledged_up, mut confirmed_down) = (Vec::new(), Vec::new());

    for base in (0..kills).map(|run| run * MOST_PER_RUN) {
        let (mut device, mut backend) = (Mqtt::clean(&router, &format!("device-{base}")), Amqp::connect(&router));
        let read_puback = |device: &mut Mqtt| match device.reply()? {
            Packet::PubAck(ack) => Some(base + usize::from(ack.pkid)),
            other => panic!("got {other:?}"),
        };
        for n in 1..=random.usize(WINDOW..MOST_PER_RUN) {
            let body = numbered::body(base + n, BYTES);
            backend.send_publish("amq.topic", "down", &body);
            device.send(&Publish { pkid: n as u16, ..message("up", body) });
            backend.read_until(|backend| backend.unconfirmed.len() < WINDOW);
            if n > WINDOW {
                acknowledged_up.push(read_puback(&mut device).unwrap());
            }
        }
        drop(router);
        acknowledged_up.extend(std::iter::from_fn(|| read_puback(&mut device)));
        while backend.read().is_some() {}
        confirmed_down.extend(confirmed(&backend).map(|n| base + n));
        router = launch.clone().flag("shards", random.usize(1..=4).to_string()).start();
    }

    let mut backend = Amqp::connect(&router);
    expect_all_once_in_order(&numbers(&backend.drain("archive"), BYTES), &acknowledged_up);
    backend.publish("amq.topic", "down", "");
    let mut gateway = Mqtt::kept(&router, "gateway");
    let bodies = std::iter::repeat_with(|| gateway.receive().payload.to_vec()).take_while(|body| !body.is_empty());
    expect_all_once_in_order(&numbers(&bodies.collect::<Vec<_>>(), BYTES), &confirmed_down);
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Zeroed,
    Emptied,
    BitFlipped,
}

impl Damage {
    fn inflict(self, file: &Path) {
        let mut bytes = fs::read(file).unwrap();
        let middle = bytes.len() / 2;
        match self {
            Self::Zeroed => bytes.fill(0),
            Self::Emptied => bytes.clear(),
            Self::BitFlipped => bytes[middle] ^= 0x10,
        }
        fs::write(file, bytes).unwrap();
    }
}

/// Damages the first file whose name has the prefix, in each way in turn, and checks how many messages are lost.
fn with_damaged_file(prefix: &str, check_loss: impl Fn(usize) -> bool) {
    let count = 8 * MIB / BODY_BYTES;
    for damage in [Damage::Zeroed, Damage::Emptied, Damage::BitFlipped] {
        let launch = Launch::new().flag("memory-limit", "32MiB");
        let router = launch.start();
        let mut publisher = Amqp::connect(&router);
        publisher.declare("archive", table([]));
        publisher.publish_all("", "archive", (0..count).map(|n| numbered::body(n, BODY_BYTES)));
        router.stop();
        let names = || launch.files().into_iter().map(|file| file.file_name().unwrap().to_str().unwrap().to_owned());
        let name = names().find(|name| name.starts_with(prefix)).unwrap();
        damage.inflict(&launch.data_dir().join(&name));

        let router = launch.start();
        let delivered = numbers(&Amqp::connect(&router).drain("archive"), BODY_BYTES);
        expect_all_once_in_order(&delivered, &[]);
        assert!(check_loss(count - delivered.len()), "{name} was {damage:?}, and {} arrived", delivered.len());
        router.expect_log(&format!("data file {name} is damaged"));
        assert!(names().any(|kept| kept.starts_with(&name) && kept.ends_with(".damaged")), "{name} was not kept");
    }
}

// D4
#[test]
fn a_damaged_message_file_is_reported_and_costs_only_its_own_messages() {
    with_damaged_file("logs-", |lost| lost > 0 && lost * BODY_BYTES < 6 * MIB);
}

// D4
#[test]
fn a_damaged_copy_of_the_manifest_or_the_definitions_costs_nothing() {
    ["manifest", "keys-"].into_iter().for_each(|prefix| with_damaged_file(prefix, |lost| lost == 0));
}

// D4
#[test]
fn after_damage_to_the_users_only_this_machine_logs_in_until_an_operator_has_looked() {
    let launch = Launch::new();
    let router = launch.start();
    router.command("user add gateway").input("secret\n").succeeds();
    router.command("permission set gateway --configure .* --write .* --read .*").succeeds();
    router.stop();
    for file in launch.files().iter().filter(|file| file.file_name().unwrap().to_str().unwrap().starts_with("manifest"))
    {
        Damage::Zeroed.inflict(file);
    }
    // A page from another origin counts as another machine.
    let lets_in = |router: &Router, origin| {
        let mut connect = hello("gateway");
        connect.set_login("gateway", "secret");
        let reply = Mqtt::greet(Link::tcp(router.address("WS")).websocket(origin), &connect).reply();
        reply == Some(Packet::ConnAck(ConnAck::new(ConnectReturnCode::Success, false)))
    };
    let elsewhere = Some("https://plant.example");

    let router = launch.start();
    router.expect_log("only this machine may log in");
    assert!(lets_in(&router, None) && !lets_in(&router, elsewhere));
    router.stop();
    let router = launch.start();
    assert!(!lets_in(&router, elsewhere), "a restart is no check");
    router.command("user add auditor").input("secret\n").succeeds();
    assert!(lets_in(&router, elsewhere));
}

// D5
#[test]
fn a_full_disk_holds_publishers_until_consuming_or_purging_makes_room() {
    const LIMIT_BYTES: usize = 32 * MIB;
    let _turn = heavy_turn();
    let launch = Launch::new().flag("disk-limit", LIMIT_BYTES.to_string());
    let router = launch.start();
    let mut first = Amqp::connect(&router);
    first.declare("forgotten", table([]));
    fill_until_blocked(&mut first, "forgotten");
    router.expect_log("\"forgotten\"");
    assert!(launch.disk_bytes() <= LIMIT_BYTES);

    let mut plant = Amqp::connect(&router);
    plant.declare("small", table([]));
    (0..10).for_each(|_| plant.publish("", "small", "one forgotten queue does not stop the plant"));
    drop(router);

    let router = launch.start();
    let mut second = Amqp::connect(&router);
    fill_until_blocked(&mut second, "forgotten");
    let mut consumer = Amqp::connect(&router);
    consumer.consume("forgotten", 100);
    confirmed(&first).for_each(|n| assert_eq!(numbered::number(&consumer.receive().body, BODY_BYTES), n));
    second.read_until(|second| !second.is_blocked && second.unconfirmed.is_empty());
    drop(consumer);

    fill_until_blocked(&mut second, "forgotten");
    assert!(launch.disk_bytes() <= LIMIT_BYTES);
    Amqp::connect(&router).call(method!(Queue, queue::Purge { queue: "forgotten".into(), nowait: false }));
    second.read_until(|second| !second.is_blocked);
    second.publish("", "forgotten", "room again");
}

// D6
at_two_sizes!(disk_use_follows_what_is_owed_and_not_what_has_flowed, 16, 64);
fn disk_use_follows_what_is_owed_and_not_what_has_flowed(waves: usize) {
    // Each wave is large enough to leave the journal for files of its own.
    const WAVE: usize = 8 * MIB / BODY_BYTES;
    let launch = Launch::new().flag("memory-limit", "32MiB");
    let router = launch.start();
    let (mut publisher, mut holder) = (Amqp::connect(&router), Amqp::connect(&router));
    publisher.declare("jobs", table([]));
    publisher.publish("", "jobs", "old");
    holder.consume("jobs", 1);
    holder.take();
    // The journal grows to 32 MiB.
    let allowed_bytes = launch.disk_bytes() + 64 * MIB;

    for _ in 0..waves {
        publisher.publish_all("", "jobs", (0..WAVE).map(|n| numbered::body(n, BODY_BYTES)));
        assert_eq!(publisher.drain("jobs").len(), WAVE);
        eventually("the disk to be given back", || launch.disk_bytes() < allowed_bytes);
    }
    router.stop();
    assert_eq!(Amqp::connect(&launch.start()).drain("jobs"), [b"old"]);
}
