//! Mixed traffic with churn, for long enough to show what never gets freed. Every name is used once.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use amq_protocol::types::AMQPValue;
use mqttbytes::QoS::{AtLeastOnce, AtMostOnce};
use mqttbytes::v4::{Connect, LastWill};
use rustls::ClientConfig;

use crate::rig::amqp::{Amqp, method, table};
use crate::rig::authority::Authority;
use crate::rig::link::Link;
use crate::rig::mqtt::{Mqtt, hello, message, retained};
use crate::rig::router::{Launch, Router};
use crate::rig::{KIB, MIB, numbered};

const BODY_BYTES: usize = 200;
const BURST: usize = 100;
const PERIODS: usize = 10;
const ROUTE: &str = r#"
[route.hot]
from = { topic = "sensors/+device" }
where = "payload.celsius > 80"
to = { topic = "alarms/$device" }
"#;

/// One kind of user, who does a numbered round of work and checks its results.
type Habit<'a> = Box<dyn FnMut(usize) + Send + 'a>;

#[test]
#[ignore = "takes half an hour"]
fn memory_descriptors_and_disk_level_off() {
    let seconds = std::env::var("CORELANE_SOAK_SECONDS").map_or(1800, |seconds| seconds.parse().unwrap());
    let authority = Authority::new();
    let trust = authority.issue();
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, ROUTE).unwrap();
    let launch = authority.launch().flag("memory-limit", "128MiB").flag("config", config.path());
    let router = launch.start();
    let habits = [
        ("bridged bursts", 100, bridge(&router)),
        ("visiting devices", 20, visiting_devices(&router, &trust)),
        ("visiting back ends", 50, visiting_back_ends(&router)),
        ("returning sessions", 100, returning_sessions(&router)),
        ("retained and routed", 20, retained_and_routed(&router)),
        ("dead letters", 100, dead_letters(&router)),
        ("backlogs on disk", 10_000, backlogs(&router)),
        ("broken clients", 100, broken_clients(&router)),
        ("operators", 1000, operators(&router)),
    ];

    let end = Instant::now() + Duration::from_secs(seconds);
    let floors = thread::scope(|scope| {
        for (name, pause_ms, mut habit) in habits {
            scope.spawn(move || {
                let rounds = (0..).take_while(|_| Instant::now() < end).map(|round| {
                    habit(round);
                    thread::sleep(Duration::from_millis(pause_ms));
                });
                println!("{name}: {} rounds", rounds.count());
            });
        }
        println!("least and most of: memory in KiB, descriptors, disk in KiB");
        [(); PERIODS].map(|()| watch(&launch, &router, Duration::from_secs(seconds) / PERIODS as u32))
    });

    // A leak raises the least that is used, whatever the bursts do.
    for (at, (name, slack)) in [("memory", 6 * KIB), ("descriptors", 16), ("disk", 32 * KIB)].into_iter().enumerate() {
        let least = |periods: &[[usize; 3]]| periods.iter().map(|floor| floor[at]).min().unwrap();
        let (early, late) = (least(&floors[2..5]), least(&floors[PERIODS - 3..]));
        assert!(late <= early + slack, "{name} grew from {early} to {late}");
    }
    router.stop();
}

/// Returns the least memory, descriptors and disk that the router used.
fn watch(launch: &Launch, router: &Router, period: Duration) -> [usize; 3] {
    let (start, mut ranges) = (Instant::now(), [(usize::MAX, 0); 3]);
    while start.elapsed() < period {
        let sample = [router.memory_bytes() / KIB, router.descriptors(), launch.disk_bytes() / KIB];
        ranges = std::array::from_fn(|at| (ranges[at].0.min(sample[at]), ranges[at].1.max(sample[at])));
        thread::sleep(Duration::from_millis(250));
    }
    println!("{ranges:?}");
    ranges.map(|(least, _)| least)
}

fn burst(round: usize) -> impl Iterator<Item = Vec<u8>> {
    (round * BURST..).take(BURST).map(|n| numbered::body(n, BODY_BYTES))
}

/// Connections that last throughout, with durable traffic both ways.
fn bridge(router: &Router) -> Habit<'_> {
    let mut gateway = Mqtt::kept(router, "gateway").subscribed("$share/gateways/down/#", AtLeastOnce);
    let mut backend = Amqp::connect(router);
    backend.tap("up", "up.#");
    backend.consume("up", 50);
    Box::new(move |round| {
        gateway.publish_all(burst(round).map(|body| message(&format!("up/{round}"), body)));
        burst(round).for_each(|body| assert_eq!(backend.receive().body, body));
        backend.publish_all("amq.topic", &format!("down.{round}"), burst(round));
        burst(round).for_each(|body| assert_eq!(gateway.receive().payload, body));
    })
}

fn visiting_devices<'a>(router: &'a Router, trust: &'a Arc<ClientConfig>) -> Habit<'a> {
    let mut watcher = Mqtt::clean(router, "watcher").subscribed("wills/#", AtLeastOnce);
    Box::new(move |round| {
        let (id, topic) = (format!("visitor-{round}"), format!("visitors/{round}/commands"));
        let link = match round % 8 {
            0 => Link::tcp(router.address("MQTTS")).tls(trust),
            1 => Link::tcp(router.address("WS")).websocket(None),
            _ => Link::tcp(router.address("MQTT")),
        };
        let last_will = Some(LastWill::new(format!("wills/{round}"), id.as_str(), AtLeastOnce, false));
        let connect = Connect { keep_alive: 600, last_will, ..hello(&id) };
        let mut device = Mqtt::greet(link, &connect).accepted().subscribed(&topic, AtLeastOnce);
        device.publish(&topic, "hello");
        assert_eq!(device.receive_text(), "hello");
        match round % 3 {
            0 => return device.disconnect(),
            1 => drop(device),
            _ => Mqtt::clean(router, &id).disconnect(),
        }
        assert_eq!(watcher.receive_text(), id);
    })
}

fn visiting_back_ends(router: &Router) -> Habit<'_> {
    Box::new(move |round| {
        let (mut worker, queue) = (Amqp::connect(router), format!("jobs-{round}"));
        worker.tap(&queue, &format!("jobs.{round}.*"));
        worker.publish_all("amq.topic", &format!("jobs.{round}.new"), burst(round).take(5));
        worker.consume(&queue, 2);
        worker.take();
        drop(worker);
        let mut successor = Amqp::connect(router);
        successor.consume(&queue, 2);
        successor.receive();
        successor.cancel(&queue);
        successor.delete(&queue);
    })
}

fn returning_sessions(router: &Router) -> Habit<'_> {
    let mut dispatcher = Mqtt::clean(router, "dispatcher");
    Box::new(move |round| {
        let (id, topic) = (format!("truck-{round}"), format!("trucks/{round}"));
        Mqtt::leave_session(router, &id, &topic);
        dispatcher.publish_all(burst(round).map(|body| message(&topic, body)));
        let mut truck = Mqtt::kept(router, &id);
        burst(round).take(BURST / 2).for_each(|body| assert_eq!(truck.receive().payload, body));
        Mqtt::clean(router, &id).disconnect();
    })
}

fn retained_and_routed(router: &Router) -> Habit<'_> {
    let mut sensor = Mqtt::clean(router, "sensor").subscribed("alarms/+", AtMostOnce);
    Box::new(move |round| {
        sensor.publish_all([retained(&format!("state/{round}"), "on"), retained(&format!("state/{round}"), "")]);
        sensor.publish(&format!("sensors/{round}"), r#"{"celsius": 91}"#);
        assert_eq!(sensor.receive().topic, format!("alarms/{round}"));
    })
}

fn dead_letters(router: &Router) -> Habit<'_> {
    let mut client = Amqp::connect(router);
    let text = |text: &str| AMQPValue::LongString(text.into());
    let ttl = ("x-message-ttl", AMQPValue::LongInt(10));
    client.declare(
        "delay",
        table([ttl, ("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("due"))]),
    );
    client.declare("due", table([]));
    client.consume("due", 0);
    Box::new(move |round| {
        client.publish_all("", "delay", burst(round).take(20));
        burst(round).take(20).for_each(|body| assert_eq!(client.receive().body, body));
    })
}

/// More than a backlog keeps in memory, in small and large messages. It is drained and purged in turn.
fn backlogs(router: &Router) -> Habit<'_> {
    let mut client = Amqp::connect(router);
    client.tap("archive", "archive");
    let mut uploader = Mqtt::clean(router, "uploader");
    Box::new(move |round| {
        let bodies = || (0..1000).map(|n| numbered::body(n, if n % 250 == 0 { 2 * MIB } else { 8 * KIB }));
        uploader.publish_all(bodies().map(|body| message("archive", body)));
        if round % 2 == 0 {
            assert!(client.drain("archive").into_iter().eq(bodies()));
        } else {
            client.call(method!(Queue, queue::Purge { queue: "archive".into(), nowait: false }));
        }
    })
}

fn broken_clients(router: &Router) -> Habit<'_> {
    Box::new(move |round| {
        let mut stranger = Link::tcp(router.address(["MQTT", "AMQP", "WS", "MQTTS", "HTTP"][round % 5]));
        stranger.send(b"\xff\xff\xff\xff\xff no protocol at all\r\n\r\n");
        let mut quitter = Mqtt::clean(router, &format!("quitter-{round}"));
        quitter.link.send(b"\x30\xff\xff\x03\0\x01a and no more");
    })
}

fn operators(router: &Router) -> Habit<'_> {
    Box::new(move |round| {
        let name = format!("tenant-{round}");
        for line in [
            format!("vhost add {name}"),
            format!("permission set guest -p {name} --configure .* --write .* --read .*"),
            format!("queue declare orders -p {name}"),
            "queue list".into(),
            "status".into(),
            format!("vhost delete {name}"),
        ] {
            router.command(&line).succeeds();
        }
    })
}
