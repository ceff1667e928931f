//! Starting, declining to start, stopping and starting again.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use mqttbytes::QoS::AtLeastOnce;
use rustix::process::Signal;

use crate::rig::amqp::{Amqp, method, table};
use crate::rig::heavy_turn;
use crate::rig::link::Link;
use crate::rig::mqtt::{Mqtt, Mqtt5, retained};
use crate::rig::router::{BINARY, Launch, Router};

#[test]
fn a_restart_with_another_number_of_shards_keeps_everything() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let launch = Launch::new();
    let mut router = launch.start();
    for name in names {
        let mut backend = Amqp::connect(&router);
        let (exchange, kind) = (name.into(), "fanout".into());
        backend.call(method!(Exchange, exchange::Declare { exchange, kind, durable: true, ..Default::default() }));
        backend.declare(name, table([]));
        backend.bind(name, name, "");
        Mqtt::leave_session(&router, name, &format!("state/{name}"));
    }

    let shard_counts = ["1", "3", "7", "4"];
    for shards in shard_counts {
        for name in names {
            Amqp::connect(&router).publish(name, "", shards);
            Mqtt::clean(&router, "writer").publish_all([retained(&format!("state/{name}"), shards)]);
        }
        router.stop();
        router = launch.clone().flag("shards", shards).start();
        let mut reader = Mqtt::clean(&router, "reader").subscribed("state/+", AtLeastOnce);
        assert_eq!(names.map(|_| reader.receive_text()), names.map(|_| shards));
    }

    for name in names {
        assert_eq!(Amqp::connect(&router).drain(name), shard_counts.map(str::as_bytes));
        let mut device = Mqtt::kept(&router, name);
        assert!(device.session_present);
        assert_eq!(shard_counts.map(|_| device.receive_text()), shard_counts);
    }
}

#[test]
fn a_signal_tells_the_clients_and_ends_the_process_with_success() {
    const SERVER_SHUTTING_DOWN: u8 = 0x8b;
    const CONNECTION_FORCED: u16 = 320;
    for signal in [Signal::INT, Signal::TERM] {
        let router = Router::start();
        let mut stranger = Link::tcp(router.address("MQTT"));
        let (mut old, mut new) = (Mqtt::kept(&router, "old"), Mqtt5::connect(&router, "new"));
        let mut backend = Amqp::connect(&router);

        router.stop_with(signal);

        assert_eq!(new.last_words(), SERVER_SHUTTING_DOWN);
        assert_eq!(backend.last_words(), CONNECTION_FORCED);
        old.expect_closed();
        assert_eq!(stranger.rest(), b"");
    }
}

#[test]
fn a_second_process_on_a_data_directory_is_refused() {
    let launch = Launch::new();
    let first = launch.start();
    assert!(launch.complaint().contains("in use by another process"));
    Mqtt::kept(&first, "device").ping();
}

#[test]
fn a_data_directory_of_a_newer_format_is_refused_and_left_untouched() {
    let launch = Launch::new();
    launch.start().stop();
    fs::write(launch.data_dir().join("format"), "corelane data format 999\n".repeat(2)).unwrap();
    let state =
        || Vec::from_iter(launch.files().into_iter().map(|file| (file.metadata().unwrap().modified().ok(), file)));
    let before = state();

    assert!(launch.complaint().contains("has format 999, which is newer"));
    assert_eq!(state(), before);
}

#[test]
fn a_port_in_use_is_named_with_the_flag_that_moves_it() {
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupant.local_addr().unwrap().to_string();
    for flag in ["mqtt", "amqp", "ws", "http"] {
        let complaint = Launch::new().flag(flag, &address).complaint();
        assert!([&address, "in use", &format!("--{flag}")].iter().all(|part| complaint.contains(part)), "{complaint}");
    }
}

#[test]
fn a_bad_flag_is_named_in_one_line() {
    for (flag, value) in [
        ("shards", "0"),
        ("io", "kqueue"),
        ("memory-limit", "lots"),
        ("memory-limit", "1KiB"),
        ("mqtt", "99999"),
        ("mqtts", "0"),
        ("shrads", "2"),
    ] {
        let complaint = Launch::new().flag(flag, value).complaint();
        assert!(complaint.contains(&format!("--{flag}")), "{complaint}");
    }
}

#[test]
fn the_bench_starts_its_own_router_and_reports_in_json() {
    let _turn = heavy_turn();
    let workloads = ["mqtt-pairs-q1", "amqp-acked", "bridge-up", "bridge-down"];
    let brief = ["--json", "--warmup", "100ms", "--duration", "500ms", "--timeout", "60s"];
    // As in the container of a router with TLS.
    let foreign = [("CORELANE_MQTTS", "127.0.0.1:0"), ("CORELANE_TLS_CERT", "absent.pem")];
    let output = Command::new(BINARY).arg("bench").args(workloads).args(brief).envs(foreign).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let reports: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(Vec::from_iter(reports.iter().map(|report| report["workload"]["name"].as_str().unwrap())), workloads);
    for report in reports {
        assert!(report["delivered"].as_u64().unwrap() > 0 && report["delivered"] == report["published"], "{report}");
    }
}

#[test]
fn the_bench_makes_every_shape_that_crosses_the_bridge_or_publishes_nothing() {
    let _turn = heavy_turn();
    let bench = |line: &str| -> Vec<serde_json::Value> {
        let brief = ["--json", "--warmup", "0", "--duration", "300ms", "--timeout", "60s"];
        let output = Command::new(BINARY).arg("bench").args(line.split(' ')).args(brief).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    };
    let counts = |line, field: &str| Vec::from_iter(bench(line).iter().map(|run| run[field].as_u64() > Some(0)));
    assert_eq!(counts("mqtt-connect mqtt-subscribe amqp-connect", "operations"), [true; 3]);
    assert_eq!(counts("bridge-up-properties bridge-down-properties --levels 32", "delivered"), [true; 2]);
    assert_eq!(counts("bridge-devices --publishers 50 --levels 2", "delivered"), [true]);
}
