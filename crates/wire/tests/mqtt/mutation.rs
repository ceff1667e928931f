//! No bytes make a parser panic.

use corelane_wire::mqtt::{self, Connect, Packet, Properties, Version};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::seeded;

/// First bytes and bodies that are legal in MQTT 5. Random bytes seldom get past the first field.
const PACKETS: &[&[u8]] = &[
    b"\x10\0\x04MQTT\x05\xec\0\x3c\x08\x11\0\0\0\x09\x21\0\x08\0\x01c\x05\x18\0\0\0\x05\0\x01w\0\x01!\0\x01u\0\x01p",
    b"\x32\0\x03a/b\0\x01\x13\x26\0\x01k\0\x01v\x23\0\x01\x02\0\0\0\x09\x08\0\x01rpayload",
    b"\x40\0\x01\x80\x04\x1f\0\x01!",
    b"\x82\0\x01\x03\x0b\x80\x01\0\x01#\x1e\0\x01a\0",
    b"\xa2\0\x01\0\0\x01#\0\x01a",
    b"\xe0\x04\x05\x11\0\0\0\x07",
    b"\xf0\x18\x08\x15\0\x01m\x16\0\x01d",
];

/// Whether any parser accepted the packet.
fn parse_every_way(bytes: &[u8]) -> bool {
    let _ = mqtt::frame(bytes);
    let _ = Properties::from_validated(bytes).iter().count();
    let Some((&first_byte, body)) = bytes.split_first() else { return false };
    let mut accepted = Connect::parse(first_byte, body).is_ok();
    for version in [Version::V31, Version::V311, Version::V5] {
        let Ok(packet) = Packet::parse(version, first_byte, body) else { continue };
        accepted = true;
        match packet {
            Packet::Subscribe(subscribe) => assert!(subscribe.filters().count() > 0),
            Packet::Unsubscribe(unsubscribe) => assert!(unsubscribe.filters().count() > 0),
            Packet::Publish(publish) => {
                let mut block = Vec::new();
                publish.properties.iter().for_each(|property| property.write(&mut block));
                assert_eq!(block, publish.properties.raw());
            }
            _ => {}
        }
    }
    accepted
}

#[test]
fn packets_cut_short() {
    for packet in PACKETS {
        assert!(parse_every_way(packet), "{packet:x?}");
        for len in 0..packet.len() {
            parse_every_way(&packet[..len]);
        }
    }
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn arbitrary_bytes(bytes: Vec<u8>) {
        parse_every_way(&bytes);
    }

    #[test]
    fn mutated_packets(packet in select(PACKETS), edits in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let mut bytes = packet.to_vec();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        parse_every_way(&bytes);
    }
}
