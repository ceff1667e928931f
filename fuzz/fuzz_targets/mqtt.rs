//! MQTT packets, through the codec and then through a router.
#![no_main]

use corelane_core::Protocol;
use corelane_fuzz::conversation::{self, CUT_POWER, HANG_UP, PADDING, WAIT, seed};
use corelane_fuzz::mqtt::framed;
use corelane_wire::mqtt::client::ServerPacket;
use corelane_wire::mqtt::{self, Connect, Packet, Properties, Publish, PublishHead, Version};

/// A first byte and a body. Kinds that have no name mean this too.
const PACKET: u8 = 0;
const RAW: u8 = 4;
const PADDED: u8 = 5;
/// Several packets in one write, with this byte between them.
const BURST: u8 = 6;
const NEXT: u8 = 0xFD;

libfuzzer_sys::fuzz_target!(init: corelane_fuzz::sow("mqtt", seeds()), |input: &[u8]| {
    conversation::steps(input).for_each(|(_, _, packet)| check_codec(packet));
    conversation::check(Protocol::Mqtt, encode, input);
});

fn encode(kind: u8, bytes: &[u8]) -> Vec<u8> {
    match kind {
        RAW => bytes.to_vec(),
        PADDED => framed(&[bytes, PADDING].concat()),
        BURST => bytes.split(|byte| *byte == NEXT).flat_map(framed).collect(),
        _ => framed(bytes),
    }
}

fn check_codec(packet: &[u8]) {
    // A header means the same whatever follows it, and nothing until it is whole.
    if let Ok(Some(frame)) = mqtt::frame(packet) {
        assert_eq!(mqtt::frame(&packet[..frame.header_len]), Ok(Some(frame)));
        assert_eq!(mqtt::frame(&packet[..frame.header_len - 1]), Ok(None));
    }
    let Some((&first_byte, body)) = packet.split_first() else { return };
    if let Ok(connect) = Connect::parse(first_byte, body) {
        check_properties(connect.properties);
        assert!(connect.will.is_none_or(|will| mqtt::is_topic_name(will.topic)));
    }
    for version in [Version::V31, Version::V311, Version::V5] {
        let from_server = ServerPacket::parse(version, first_byte, body);
        match Packet::parse(version, first_byte, body) {
            Ok(Packet::Publish(publish)) => {
                assert_eq!(from_server, Ok(ServerPacket::Publish(publish)));
                check_properties(publish.properties);
                assert_eq!(rewritten(version, &publish), framed(packet));
            }
            Ok(Packet::Subscribe(subscribe)) => assert!(subscribe.filters().count() > 0),
            Ok(Packet::Unsubscribe(unsubscribe)) => assert!(unsubscribe.filters().count() > 0),
            _ => {}
        }
    }
}

fn check_properties(properties: Properties<'_>) {
    let mut block = Vec::new();
    properties.iter().for_each(|property| property.write(&mut block));
    assert_eq!(block, properties.raw());
}

fn rewritten(version: Version, publish: &Publish<'_>) -> Vec<u8> {
    let Publish { qos, retain, dup, packet_id, topic, properties, payload, .. } = *publish;
    let (properties, payload_len) = ([properties.raw(), &[]], payload.len());
    let head = PublishHead { version, qos, retain, dup, packet_id, topic, properties, payload_len };
    let mut out = Vec::new();
    head.write(&mut out);
    out.extend_from_slice(payload);
    assert_eq!(out.len(), head.packet_len());
    out
}

fn seeds() -> Vec<Vec<u8>> {
    let kept = b"\x10\0\x04MQTT\x05\x2c\0\x3c\x10\x11\0\0\x09\0\x21\0\x02\x22\0\x04\x27\0\0\x01\0\0\x01k\
                 \x0a\x18\0\0\0\x05\x02\0\0\0\x09\0\x03a/w\0\x01!";
    let clean = b"\x10\0\x04MQTT\x05\xc2\0\0\x04\x17\x01\x19\x01\0\0\0\x05guest\0\x05guest";
    let older = b"\x10\0\x04MQTT\x04\0\0\x09\0\x01o";
    let oldest = b"\x10\0\x06MQIsdp\x03\x02\0\0\0\x01p";
    let subscribe = b"\x82\0\x01\x02\x0b\x07\0\x03a/#\x0e\0\x0c$share/g/a/+\x01\0\x06$SYS/#\0";
    let publish = b"\x33\0\x03a/b\0\x01\x1d\x26\0\x01k\0\x01v\x23\0\x01\x02\0\0\0\x09\x08\0\x01r\x09\0\x01c\x03\0\x01t\x01\x01body";
    let exactly_once = b"\x34\0\x03a/c\0\x02\0once";
    vec![
        seed(&[
            (0, PACKET, kept),
            (0, PACKET, subscribe),
            (1, PACKET, clean),
            (1, PACKET, publish),
            (0, PACKET, b"\x40\0\x01"),
        ]),
        seed(&[
            (0, PACKET, kept),
            (0, PACKET, subscribe),
            (1, PACKET, clean),
            (1, PACKET, exactly_once),
            (1, PACKET, b"\x62\0\x02"),
            (0, PACKET, b"\x50\0\x01"),
            (0, CUT_POWER, b""),
            (0, PACKET, kept),
            (0, PACKET, b"\x70\0\x01"),
            (0, HANG_UP, b""),
            (0, WAIT, b"\x14"),
        ]),
        seed(&[
            (0, PACKET, clean),
            (0, PADDED, publish),
            (0, PACKET, b"\x30\0\0\x03\x23\0\x01alias"),
            (0, PACKET, subscribe),
        ]),
        seed(&[
            (0, PACKET, kept),
            (0, PACKET, subscribe),
            (0, PACKET, exactly_once),
            (1, PACKET, kept),
            (1, PACKET, b"\xa2\0\x02\0\0\x03a/#"),
        ]),
        seed(&[
            (0, PACKET, kept),
            (0, PACKET, b"\xe0\x04\x05\x11\0\0\0\x07"),
            (1, PACKET, clean),
            (1, PACKET, b"\xf0\x19\x04\x15\0\x01m"),
        ]),
        seed(&[
            (0, PACKET, older),
            (0, BURST, b"\x82\0\x01\0\x01+\x02\xfd\x35\0\x01a\0\x01x\xfd\xc0\xfd\x62\0\x01\xfd\xe0"),
        ]),
        seed(&[(0, PACKET, oldest), (0, RAW, b"\x31\x04\0\x01"), (0, RAW, b"ax\xc0\0")]),
    ]
}
