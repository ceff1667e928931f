//! Very large packets, which take turns to arrive.

use corelane_core::Settings;

use crate::net::Net;
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Packet, publish};

const MIB: usize = 1 << 20;

/// A router that has room for one upload at a time.
fn small_router() -> Net {
    Net::with_settings(Settings { memory_limit_bytes: 8 * MIB, ..Settings::default() })
}

/// Sends the first half of an upload, and returns the second.
fn begin_upload(device: &MqttClient) -> Vec<u8> {
    let mut packet = Packet::from(publish("logs", "x".repeat(2 * MIB)).qos1(1)).encode(device.version);
    let rest = packet.split_off(MIB);
    device.plug.write(&packet);
    assert_eq!(device.received(), []);
    rest
}

fn is_acknowledged(device: &MqttClient) -> bool {
    matches!(device.received()[..], [Packet::PubAck(1, _)])
}

#[test]
fn an_upload_waits_for_those_before_it_and_small_packets_do_not() {
    let net = small_router();
    let [first, leaver, last, sensor] = ["first", "leaver", "last", "sensor"].map(|id| net.mqtt(id));
    let rest = begin_upload(&first);
    begin_upload(&leaver);
    last.plug.write(&begin_upload(&last));
    sensor.send(publish("status", "x".repeat(MIB / 2)).qos1(1));
    assert!(is_acknowledged(&sensor) && !is_acknowledged(&last));

    first.plug.write(&rest);
    assert!(is_acknowledged(&first));
    leaver.plug.close();
    assert!(is_acknowledged(&last));
}

#[test]
fn a_slow_upload_is_overtaken_and_a_stalled_one_that_is_in_the_way_is_ended() {
    let net = small_router();
    let [slow, quick, stalled, last] = ["slow", "quick", "stalled", "last"].map(|id| net.mqtt(id));
    let rest = begin_upload(&slow);
    net.advance(600_000);
    quick.plug.write(&begin_upload(&quick));
    assert!(!is_acknowledged(&quick));
    net.advance(30_000);
    assert!(is_acknowledged(&quick));

    // Together these two fill the budget.
    begin_upload(&stalled);
    last.plug.write(&begin_upload(&last));
    for piece in rest.chunks(100_000).take(2) {
        assert!(stalled.plug.is_open() && !is_acknowledged(&last));
        slow.plug.write(piece);
        net.advance(30_000);
    }
    assert!(slow.plug.is_open() && !stalled.plug.is_open() && is_acknowledged(&last));
}
