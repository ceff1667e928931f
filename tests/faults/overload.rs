//! More than the router has room for.

use std::time::Duration;

use mqttbytes::QoS::{AtLeastOnce, AtMostOnce};
use mqttbytes::v4::{Connect, LastWill, Packet};

use crate::at_two_sizes;
use crate::disk::{BODY_BYTES, fill_until_blocked};
use crate::rig::amqp::{Amqp, Tuning, method};
use crate::rig::link::{Link, allowed_crowd};
use crate::rig::mqtt::{DISCONNECT, Mqtt, PINGREQ, encode, hello, message};
use crate::rig::router::{Launch, Router};
use crate::rig::{KIB, MIB, eventually, heavy_turn, numbered};

const MEMORY_LIMIT_BYTES: usize = 64 * MIB;
const FLOOD_BODY_BYTES: usize = 4 * KIB;

fn with_little_memory() -> Launch {
    Launch::new().flag("memory-limit", MEMORY_LIMIT_BYTES.to_string())
}

fn flood(router: &Router, count: usize) {
    let messages = (0..count).map(|n| message("flood", numbered::body(n, FLOOD_BODY_BYTES)));
    Mqtt::clean(router, "flooder").publish_all(messages);
}

fn expect_flood(subscriber: &mut Mqtt, count: usize) {
    (0..count).for_each(|n| assert_eq!(numbered::number(&subscriber.receive().payload, FLOOD_BODY_BYTES), n));
}

#[track_caller]
fn expect_within_memory_limit(router: &Router) {
    let peak_bytes = router.peak_memory_bytes();
    println!("memory peaked at {} MiB", peak_bytes / MIB);
    assert!(peak_bytes <= MEMORY_LIMIT_BYTES);
}

// O1
at_two_sizes!(a_subscriber_that_stops_reading_costs_the_others_nothing, 2, 6);
fn a_subscriber_that_stops_reading_costs_the_others_nothing(times_the_limit: usize) {
    let count = times_the_limit * MEMORY_LIMIT_BYTES / FLOOD_BODY_BYTES;
    let router = with_little_memory().start();
    let _stalled_at_qos0 = Mqtt::clean(&router, "stalled-0").subscribed("flood/#", AtMostOnce);
    let mut stalled_at_qos1 = Mqtt::clean(&router, "stalled-1").subscribed("flood", AtLeastOnce);
    let mut healthy = Mqtt::clean(&router, "healthy").subscribed("flood", AtLeastOnce);

    std::thread::scope(|scope| {
        scope.spawn(|| flood(&router, count));
        expect_flood(&mut healthy, count);
    });
    eventually("QoS 0 drops to be counted", || {
        healthy.publish("flood/more", "");
        router.drops("slow_subscriber") > 0
    });
    expect_flood(&mut stalled_at_qos1, count);
    expect_within_memory_limit(&router);
}

// O2
at_two_sizes!(a_backlog_larger_than_memory_survives_a_restart_and_drains_in_order, 2, 10);
fn a_backlog_larger_than_memory_survives_a_restart_and_drains_in_order(times_the_limit: usize) {
    let count = times_the_limit * MEMORY_LIMIT_BYTES / FLOOD_BODY_BYTES;
    let launch = with_little_memory();
    let router = launch.start();
    Mqtt::leave_session(&router, "uplink", "flood");
    flood(&router, count);
    expect_within_memory_limit(&router);
    drop(router);

    let router = launch.start();
    expect_flood(&mut Mqtt::kept(&router, "uplink"), count);
    expect_within_memory_limit(&router);
}

#[test]
fn unacknowledged_gets_cannot_pull_a_backlog_into_memory() {
    const RESOURCE_ERROR: u16 = 506;
    // An eighth of the memory limit is just short of eight of these.
    let bodies = (0..20).map(|n| numbered::body(n, MIB));
    let router = with_little_memory().flag("max-message-size", "2MiB").start();
    let mut client = Amqp::connect(&router);
    client.tap("backlog", "backlog");
    client.publish_all("", "backlog", bodies);
    let get = || method!(Basic, basic::Get { queue: "backlog".into(), no_ack: false });
    (0..8).for_each(|_| _ = client.call(get()));
    client.send(method!(Basic, basic::Ack { delivery_tag: 8, multiple: true }));
    (0..8).for_each(|_| _ = client.call(get()));
    client.send(get());
    assert_eq!(client.last_words(), RESOURCE_ERROR);
    let mut observer = Amqp::connect(&router);
    eventually("the gets to be requeued", || observer.ready_count("backlog") == 12);
}

// O3
#[test]
fn held_publishers_are_timed_out_only_if_they_are_dead() {
    const PERIOD_S: u16 = 3;
    const CONNECTION_FORCED: u16 = 320;
    let _turn = heavy_turn();
    let router = Launch::new().flag("disk-limit", "32MiB").start();
    let mut watcher = Mqtt::clean(&router, "watcher").subscribed("status", AtLeastOnce);
    // Its own consumer is the only one, so only acknowledgements on a held connection can lift the block.
    let mut worker = Amqp::connect(&router);
    worker.tap("backlog", "backlog");
    worker.consume("backlog", 8);
    fill_until_blocked(&mut worker, "backlog");

    let body = numbered::body(0, BODY_BYTES);
    let [mut live, mut dead, mut unheard] = [(); 3].map(|()| {
        let mut client = Amqp::tuned(&router, Tuning { heartbeat_s: PERIOD_S, ..Tuning::default() });
        client.send_publish("", "backlog", &body);
        client.read_until(|client| client.is_blocked);
        client
    });
    let [mut live_device, mut dead_device] = ["live", "dead"].map(|name| {
        let last_will = Some(LastWill::new("status", name, AtLeastOnce, false));
        let mut device = Mqtt::connect(&router, &Connect { keep_alive: PERIOD_S, last_will, ..hello(name) });
        device.send(&message("backlog", &body[..]));
        device
    });
    let unheard_count = 64;
    let total = worker.published + 5 + unheard_count;

    std::thread::scope(|scope| {
        // It sends more than the router will read ahead, so no heartbeat of its own could get through.
        scope.spawn(|| unheard.publish_all("", "backlog", vec![body.clone(); unheard_count]));
        for _ in 0..5 * PERIOD_S * 4 {
            std::thread::sleep(Duration::from_millis(250));
            live.send_heartbeat();
            live_device.link.send(&PINGREQ);
            while live_device.reply().expect("a live device stays connected") != Packet::PingResp {}
        }
        live.read_until(|live| live.heartbeats >= 5);
        assert!(live.is_blocked);
        live_device.ping();
        live_device.link.send(&DISCONNECT);
        assert_eq!(watcher.receive_text(), "dead");
        while dead_device.reply().is_some() {}
        assert_eq!(dead.last_words(), CONNECTION_FORCED);

        // The two dead ones' messages need not arrive.
        for _ in 0..total - 2 {
            live.send_heartbeat();
            worker.receive();
        }
        worker.read_until(|worker| !worker.is_blocked && worker.unconfirmed.is_empty());
        live.read_until(|live| !live.is_blocked && live.unconfirmed.is_empty());
    });
}

// O5
at_two_sizes!(sockets_that_never_log_in_are_timed_out_and_cost_little, (300, "3s"), (10_000, "10s"));
fn sockets_that_never_log_in_are_timed_out_and_cost_little((crowd, login_timeout): (usize, &str)) {
    let router = Launch::new().flag("login-timeout", login_timeout).start();
    let mut bystander = Mqtt::clean(&router, "bystander");
    let allowed_bytes = router.memory_bytes() + 16 * MIB + crowd * 4 * KIB;

    let listeners = ["MQTT", "AMQP", "WS"].map(|listener| router.address(listener));
    let mut silent: Vec<_> = listeners.into_iter().cycle().take(allowed_crowd(crowd)).map(Link::tcp).collect();
    bystander.ping();
    silent.iter_mut().for_each(|link| drop(link.rest()));

    bystander.ping();
    assert!(router.peak_memory_bytes() < allowed_bytes, "{} of {allowed_bytes} bytes", router.peak_memory_bytes());
}

#[test]
fn running_out_of_descriptors_refuses_newcomers_and_harms_nothing_else() {
    const LIMIT: usize = 200;
    let count = MEMORY_LIMIT_BYTES / FLOOD_BODY_BYTES;
    let _turn = heavy_turn();
    let router = with_little_memory().flag("login-timeout", "5m").after_shell_command("ulimit -n 200").start();
    Mqtt::leave_session(&router, "uplink", "flood");
    let mut publisher = Mqtt::clean(&router, "flooder");

    let crowd: Vec<_> = (0..LIMIT).map(|_| Link::tcp(router.address("MQTT"))).collect();
    assert_eq!(Link::tcp(router.address("MQTT")).rest(), b"");
    router.expect_log("out of file descriptors");
    router.command("status").succeeds();
    let idle_operators: Vec<_> = (0..LIMIT).map(|_| Link::tcp(router.address("HTTP"))).collect();
    // A backlog of this size makes the store write many new files.
    publisher.publish_all((0..count).map(|n| message("flood", numbered::body(n, FLOOD_BODY_BYTES))));

    drop((crowd, idle_operators));
    eventually("descriptors to be given back", || router.descriptors() < LIMIT / 2);
    expect_flood(&mut Mqtt::kept(&router, "uplink"), count);
}

#[test]
fn a_fleet_that_uploads_all_at_once_takes_turns() {
    const DEVICES: usize = 24;
    const BYTES: usize = 8 * MIB;
    let _turn = heavy_turn();
    let router = with_little_memory().flag("shards", "1").start();
    let mut bystander = Mqtt::clean(&router, "bystander");
    let packet = encode(|out| message("logs", vec![7; BYTES]).write(out));
    let (most, end) = packet.split_at(packet.len() - 1);

    std::thread::scope(|scope| {
        for n in 0..DEVICES {
            let mut device = Mqtt::clean(&router, &format!("device-{n}"));
            scope.spawn(move || {
                device.link.send(most);
                std::thread::sleep(Duration::from_millis(200));
                device.link.send(end);
                device.expect_puback(1);
            });
        }
        bystander.publish("status", vec![7; MIB / 2]);
    });
    expect_within_memory_limit(&router);
}
