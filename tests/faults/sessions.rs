//! MQTT sessions: takeover, keep-alive and deletion.

use std::time::{Duration, Instant};

use mqttbytes::QoS::AtLeastOnce;
use mqttbytes::v4::{Connect, LastWill};

use crate::at_two_sizes;
use crate::rig::amqp::Amqp;
use crate::rig::eventually;
use crate::rig::mqtt::{Mqtt, hello};
use crate::rig::router::Router;

// M1
at_two_sizes!(a_client_that_reconnects_over_its_open_socket_gets_each_message_once, 100, 1000);
fn a_client_that_reconnects_over_its_open_socket_gets_each_message_once(times: usize) {
    let router = Router::start();
    let mut publisher = Mqtt::clean(&router, "publisher");
    for connect in [Mqtt::clean, Mqtt::kept] {
        let mut old = connect(&router, "press");
        for round in 0..times {
            let mut new = connect(&router, "press").subscribed("orders", AtLeastOnce);
            publisher.publish("orders", round.to_string());
            assert_eq!(new.receive_text(), round.to_string());
            old.expect_closed();
            drop(old);

            publisher.publish("orders", "after the clean-up");
            assert_eq!(new.receive_text(), "after the clean-up");
            // The router has the PUBACKs before the next takeover, so it has no cause to send again.
            new.ping();
            old = new;
        }
        old.disconnect();
    }
}

// M3
#[test]
fn a_silent_device_is_closed_with_its_will_after_one_and_a_half_keep_alives() {
    let router = Router::start();
    let mut watcher = Mqtt::clean(&router, "watcher").subscribed("status", AtLeastOnce);
    let last_will = Some(LastWill::new("status", "gone", AtLeastOnce, false));
    let connect = Connect { keep_alive: 4, last_will, ..hello("device") };

    // A busy machine can make one try late, but never early.
    let was_on_time = (0..5).any(|_| {
        let began = Instant::now();
        Mqtt::connect(&router, &connect).expect_closed();
        assert!(began.elapsed() > Duration::from_secs(5));
        assert_eq!(watcher.receive_text(), "gone");
        began.elapsed() < Duration::from_secs(7)
    });
    assert!(was_on_time);
}

// M3
#[test]
fn a_device_without_keep_alive_is_probed_by_tcp() {
    const KEEPALIVE_TIMER: &str = "02:";
    const TICKS_PER_S: u64 = 100;
    let router = Router::start();
    let device = Mqtt::clean(&router, "device");
    let ends = [router.address("MQTT"), device.link.socket.local_addr().unwrap()];
    let [local, remote] = ends.map(|end| format!(":{:04X}", end.port()));

    eventually("a keepalive timer of under five minutes on the router's socket", || {
        std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let ticks = fields[5].strip_prefix(KEEPALIVE_TIMER).map(|ticks| u64::from_str_radix(ticks, 16).unwrap());
            fields[1].ends_with(&local)
                && fields[2].ends_with(&remote)
                && ticks.is_some_and(|ticks| ticks < 300 * TICKS_PER_S)
        })
    });
}

// M4
#[test]
fn deleting_a_sessions_queue_disconnects_the_client_and_ends_the_session() {
    let router = Router::start();
    let mut operator = Amqp::connect(&router);
    for client_id in ["a", "b", "c", "d", "e", "f"] {
        let mut device = Mqtt::kept(&router, client_id).subscribed("orders", AtLeastOnce);
        operator.delete(&format!("mqtt-subscription-{client_id}qos1"));
        device.expect_closed();
        assert!(!Mqtt::kept(&router, client_id).session_present);
    }
}
