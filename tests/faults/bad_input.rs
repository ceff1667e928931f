//! Bytes that break a protocol's rules end one connection, with that protocol's error.

use amq_protocol::frame::AMQPFrame;
use mqttbytes::QoS::AtLeastOnce;

use crate::rig::MIB;
use crate::rig::amqp::{Amqp, content_header, encode, method};
use crate::rig::link::Link;
use crate::rig::mqtt::{Mqtt, Mqtt5};
use crate::rig::router::Router;

const MALFORMED_PACKET: u8 = 0x81;
const PROTOCOL_ERROR: u8 = 0x82;
const PACKET_TOO_LARGE: u8 = 0x95;
const PRECONDITION_FAILED: u16 = 406;
const FRAME_ERROR: u16 = 501;
const CHANNEL_ERROR: u16 = 504;
const UNEXPECTED_FRAME: u16 = 505;

/// Checks that clients which were there before a story still work after it.
fn among_bystanders(story: impl FnOnce(&Router)) {
    let router = Router::start();
    let mut subscribers = ["a", "b", "c", "d"].map(|id| Mqtt::clean(&router, id).subscribed("news", AtLeastOnce));
    let mut publishers = [(); 4].map(|()| Amqp::connect(&router));
    story(&router);
    for publisher in &mut publishers {
        publisher.publish("amq.topic", "news", "still here");
        subscribers.iter_mut().for_each(|subscriber| assert_eq!(subscriber.receive_text(), "still here"));
    }
}

fn expect_mqtt_refusal(router: &Router, bytes: &[u8], reason: u8) {
    let mut new = Mqtt5::connect(router, "new");
    new.link.send(bytes);
    assert_eq!(new.last_words(), reason, "{bytes:02x?}");
    let mut old = Mqtt::clean(router, "old");
    old.link.send(bytes);
    old.expect_closed();
}

fn expect_amqp_refusal(router: &Router, bytes: &[u8], code: u16) {
    let mut client = Amqp::connect(router);
    client.link.send(bytes);
    assert_eq!(client.last_words(), code, "{bytes:02x?}");
}

fn answer_to_stranger(router: &Router, listener: &str, bytes: &[u8]) -> Vec<u8> {
    let mut link = Link::tcp(router.address(listener));
    link.send(bytes);
    link.rest()
}

fn announce_content(client: &mut Amqp, body_bytes: usize) {
    client.send(method!(Basic, basic::Publish { ..Default::default() }));
    client.link.send(&encode(&content_header(body_bytes)));
}

#[test]
fn a_malformed_packet_closes_only_its_connection() {
    among_bystanders(|router| {
        let five_length_bytes = b"\x30\xff\xff\xff\xff\x01";
        let qos_3 = b"\x36\x06\x00\x01a\x00\x01\x00";
        let topic_past_the_end = b"\x30\x03\x00\x09a";
        let topic_not_utf8 = b"\x30\x04\x00\x01\xff\x00";
        for bytes in [&five_length_bytes[..], qos_3, topic_past_the_end, topic_not_utf8] {
            expect_mqtt_refusal(router, bytes, MALFORMED_PACKET);
        }
        let connack = b"\x20\x02\x00\x00";
        expect_mqtt_refusal(router, connack, PROTOCOL_ERROR);
    });
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    among_bystanders(|router| {
        let wrong_end = b"\x08\x00\x00\x00\x00\x00\x00\x00";
        let unknown_type = b"\x09\x00\x01\x00\x00\x00\x00\xce";
        expect_amqp_refusal(router, wrong_end, FRAME_ERROR);
        expect_amqp_refusal(router, unknown_type, FRAME_ERROR);
        expect_amqp_refusal(router, &encode(&AMQPFrame::Body(1, vec![1])), UNEXPECTED_FRAME);
        let second_open = AMQPFrame::Method(1, method!(Channel, channel::Open {}));
        expect_amqp_refusal(router, &encode(&second_open), CHANNEL_ERROR);
    });
}

#[test]
fn a_client_of_another_protocol_is_turned_away() {
    among_bystanders(|router| {
        let request = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
        assert_eq!(answer_to_stranger(router, "MQTT", request), b"");
        assert_eq!(answer_to_stranger(router, "AMQP", request), b"AMQP\0\0\x09\x01");
        assert!(answer_to_stranger(router, "WS", request).starts_with(b"HTTP/1.1 4"));
    });
}

// O5
#[test]
fn a_header_that_announces_256_mb_is_refused_before_any_of_it_comes() {
    among_bystanders(|router| {
        assert_eq!(answer_to_stranger(router, "MQTT", b"\x10\xff\xff\xff\x7f"), b"");
        expect_mqtt_refusal(router, b"\x30\xff\xff\xff\x7f", PACKET_TOO_LARGE);
        expect_amqp_refusal(router, b"\x01\x00\x01\x10\x00\x00\x00", FRAME_ERROR);
        let mut client = Amqp::connect(router);
        announce_content(&mut client, 256 * MIB);
        assert_eq!(client.outcome(), Err(PRECONDITION_FAILED));
    });
}

// O5
#[test]
fn a_body_that_is_announced_takes_no_memory_until_it_comes() {
    let router = Router::start();
    let allowed_bytes = router.memory_bytes() + 32 * MIB;
    let announce = |n| {
        let (mut device, mut backend) = (Mqtt::clean(&router, &format!("device-{n}")), Amqp::connect(&router));
        let publish_of_14_mib = b"\x30\x80\x80\x80\x07\x00\x01a";
        device.link.send(publish_of_14_mib);
        announce_content(&mut backend, 14 * MIB);
        (device, backend)
    };
    let _waiting: Vec<_> = (0..50).map(announce).collect();
    assert!(router.peak_memory_bytes() < allowed_bytes, "{} of {allowed_bytes} bytes", router.peak_memory_bytes());
}
