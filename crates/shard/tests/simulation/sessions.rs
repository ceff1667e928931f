//! How MQTT connections and sessions begin and end: takeovers, wills, silence and expiry.

use corelane_core::{DropReason, Settings};
use corelane_wire::mqtt::Property::{SessionExpiryInterval, WillDelayInterval};
use corelane_wire::mqtt::Version;

use crate::net::Net;
use crate::net::amqp::delete;
use crate::net::packet::{Packet, Publish, block, connect, disconnect, publish, unblock};

fn will_after(delay_s: u32) -> Publish {
    publish("status", "gone").qos1(0).with(WillDelayInterval(delay_s))
}

/// M2.
#[test]
fn a_takeover_publishes_the_will_first_unless_the_session_goes_on_within_its_delay() {
    let kept = connect("press").kept();
    for (old, delay_s, new, expected) in [
        (kept.clone(), 0, kept.clone(), &["gone", "back"][..]),
        (connect("press").kept_for(0), 5, kept.clone(), &["gone", "back"]),
        (kept.clone(), 5, kept.clone().clean_start(), &["gone", "back"]),
        (kept.clone(), 5, kept.clone(), &["back"]),
    ] {
        let net = Net::with_shards(3);
        let watcher = net.mqtt("watcher").subscribed("status", 1);
        let old = net.connect(old.will(will_after(delay_s)));

        net.dial_mqtt(new).send(publish("status", "back"));
        net.advance(60_000);

        assert_eq!(watcher.bodies(), expected);
        assert_eq!(old.received(), [disconnect(0x8E)]);
        assert!(!old.plug.is_open());
    }
}

/// M3.
#[test]
fn a_silent_device_is_closed_after_one_and_a_half_keep_alives() {
    let net = Net::with_shards(2);
    let watcher = net.mqtt("watcher").subscribed("status", 0);
    let device = net.connect(connect("press").keep_alive(4).will(will_after(0)));

    net.advance(5000);
    assert!(device.plug.is_open() && watcher.bodies().is_empty());
    net.advance(2000);

    assert_eq!(device.received(), [disconnect(0x8D)]);
    assert!(!device.plug.is_open());
    assert_eq!(watcher.bodies(), ["gone"]);
}

/// M3.
#[test]
fn pings_or_a_keep_alive_of_zero_keep_a_connection_open() {
    let net = Net::with_shards(2);
    let (pinging, timeless) = (net.connect(connect("a").keep_alive(4)), net.mqtt("b"));
    for _ in 0..100 {
        net.advance(5000);
        pinging.send(Packet::PingReq);
        assert_eq!(pinging.received(), [Packet::PingResp]);
    }
    assert!(timeless.plug.is_open());
}

/// M4.
#[test]
fn deleting_a_sessions_queue_ends_the_session() {
    let net = Net::with_shards(3);
    let device = net.connect(connect("press").kept()).subscribed("orders", 1);

    net.amqp().after([delete("mqtt-subscription-pressqos1", false)]);

    assert_eq!(device.received(), [disconnect(0x98)]);
    net.crash(2);
    assert!(!net.connect(connect("press").kept()).session_present);
}

/// M13.
#[test]
fn qos_bits_on_connect_are_accepted_only_from_mqtt_3_1() {
    let net = Net::with_shards(2);
    for version in [Version::V31, Version::V311, Version::V5] {
        let mut bytes = connect("press").version(version).encode();
        bytes[0] |= 2;
        let client = net.dial_raw(version, &bytes);

        let is_accepted = matches!(client.received()[..], [Packet::ConnAck { reason: 0, .. }]);
        assert_eq!([is_accepted, client.plug.is_open()], [version == Version::V31; 2]);
    }
}

#[test]
fn a_socket_that_never_logs_in_is_closed() {
    let net = Net::with_shards(2);
    let stranger = net.dial_raw(Version::V5, &[0x10]);
    net.advance(9000);
    assert!(stranger.plug.is_open());
    net.advance(1000);
    assert!(!stranger.plug.is_open());
}

#[test]
fn a_session_expires_on_time_also_across_a_restart() {
    for (away_ms, is_present) in [(9999, true), (10_000, false)] {
        let net = Net::with_shards(2);
        net.connect(connect("press").kept_for(10)).subscribed("orders", 1).disconnect();
        net.mqtt("erp").send(publish("orders", "17").qos1(1));

        net.advance(5000);
        net.crash(3);
        net.advance(away_ms - 5000);

        let device = net.connect(connect("press").kept_for(10));
        assert_eq!((device.session_present, device.bodies().len()), (is_present, is_present.into()));
        assert_eq!(net.drops(DropReason::QueueGone), u64::from(!is_present));
    }
}

#[test]
fn a_disconnect_can_change_the_session_expiry() {
    let net = Net::with_shards(2);
    for (expiry_s, is_present) in [(0, false), (100, true)] {
        net.connect(connect("press").kept_for(10))
            .send(Packet::Disconnect(0, block(&[SessionExpiryInterval(expiry_s)])));
        net.advance(50_000 * u64::from(is_present));
        net.crash(2);
        assert_eq!(net.connect(connect("press").kept_for(10)).session_present, is_present);
    }
}

#[test]
fn a_session_resumed_without_expiry_ends_with_that_connection_even_in_a_crash() {
    let net = Net::with_shards(2);
    net.connect(connect("press").kept()).disconnect();
    assert!(net.connect(connect("press").kept_for(0)).session_present);
    net.crash(2);
    assert!(!net.connect(connect("press").kept()).session_present);
}

#[test]
fn a_session_that_gains_an_expiry_in_a_takeover_is_a_new_one_and_is_kept() {
    let net = Net::with_shards(2);
    net.mqtt("press").subscribed("orders", 1);
    assert!(!net.connect(connect("press").kept()).session_present);
    net.crash(1);
    assert!(net.connect(connect("press").kept()).session_present);
}

#[test]
fn the_longest_session_expiry_binds_every_version() {
    for version in [Version::V311, Version::V5] {
        let net = Net::with_settings(Settings { shards: 2, max_session_expiry_s: Some(60), ..Settings::default() });
        let forever = connect("press").version(version).kept();
        let device = net.connect(forever.clone());
        assert_eq!(unblock(&device.granted).contains(&SessionExpiryInterval(60)), version == Version::V5);
        device.disconnect();

        for (away_ms, is_present) in [(59_000, true), (60_000, false)] {
            net.advance(away_ms);
            let device = net.connect(forever.clone());
            assert_eq!(device.session_present, is_present);
            device.disconnect();
        }
    }
}

#[test]
fn a_will_waits_for_its_delay_or_the_end_of_the_session() {
    for (expiry_s, delay_s) in [(100, 5), (5, 100)] {
        let net = Net::with_shards(2);
        let watcher = net.mqtt("watcher").subscribed("status", 1);
        net.connect(connect("press").kept_for(expiry_s).will(will_after(delay_s))).plug.close();

        net.advance(4999);
        assert!(watcher.bodies().is_empty());
        net.advance(1);
        assert_eq!(watcher.bodies(), ["gone"]);
        net.advance(200_000);
        assert!(watcher.bodies().is_empty());
    }
}

#[test]
fn returning_within_the_delay_cancels_the_will() {
    let net = Net::with_shards(2);
    let watcher = net.mqtt("watcher").subscribed("status", 1);
    net.connect(connect("press").kept().will(will_after(5))).plug.close();
    net.advance(4000);
    net.connect(connect("press").kept());
    net.advance(10_000);
    assert!(watcher.bodies().is_empty());
}

#[test]
fn a_kept_sessions_will_outlives_a_power_cut_and_goes_out_once() {
    let net = Net::with_shards(2);
    net.connect(connect("watcher").kept()).subscribed("status", 1);
    net.connect(connect("press").kept().will(will_after(5)));

    net.crash(3);
    net.advance(5000);
    net.crash(1);
    net.advance(5000);

    assert_eq!(net.connect(connect("watcher").kept()).bodies(), ["gone"]);
}

#[test]
fn mqtt_3_3_2_5_a_message_that_waits_for_a_session_expires_across_a_restart() {
    let net = Net::with_shards(2);
    net.connect(connect("screen").kept()).subscribed("state", 1).disconnect();
    let device = net.mqtt("device");
    device.send(publish("state", "stale").qos1(1).with(corelane_wire::mqtt::Property::MessageExpiryInterval(5)));
    device.send(publish("state", "lasting").qos1(2));
    net.crash(2);
    net.advance(5000);
    assert_eq!(net.connect(connect("screen").kept()).bodies(), ["lasting"]);
}

#[test]
fn a_crowd_of_sessions_takes_turns_to_read_large_messages_from_the_disk() {
    let net = Net::with_settings(Settings { shards: 2, memory_limit_bytes: 1 << 20, ..Settings::default() });
    let logins: Vec<_> = (0..30).map(|screen| connect(&format!("screen-{screen}")).kept()).collect();
    logins.iter().for_each(|login| net.connect(login.clone()).subscribed("image", 1).disconnect());
    let (camera, images) = (net.mqtt("camera"), ["a", "b", "a"].map(|pixel| pixel.repeat(40_000)));
    images.iter().zip(1..).for_each(|(image, id)| camera.send(publish("image", image).qos1(id)));
    net.crash(2);

    let screens: Vec<_> = logins.into_iter().map(|login| net.dial_mqtt(login)).collect();
    for screen in screens {
        assert!(screen.accepted().bodies() == images);
    }
}
