//! What `mqttbytes` writes is read here, and the reverse.

use bytes::BytesMut;
use corelane_wire::mqtt::{Connect, Packet, Property, Publish, PublishHead, QoS, Version};
use mqttbytes::{v4, v5};
use proptest::prelude::*;

use crate::{seeded, split};

const TOPIC: &str = "[a-z/.$ äπ]{1,60}";

/// Sizes on both sides of where the remaining length grows a byte.
fn payload() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![0..200usize, 16_200..16_400usize].prop_map(|len| (0..len).map(|at| at as u8).collect())
}

fn encode(publish: &Publish, version: Version, properties: [&[u8]; 2]) -> Vec<u8> {
    let Publish { qos, retain, dup, packet_id, topic, payload, .. } = *publish;
    let head = PublishHead { version, qos, retain, dup, packet_id, topic, properties, payload_len: payload.len() };
    let mut out = Vec::new();
    head.write(&mut out);
    out.extend_from_slice(payload);
    assert_eq!(head.packet_len(), out.len());
    out
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_311_publish_is_the_same_both_ways(
        topic in TOPIC, payload in payload(), qos in 0..3u8, id in 1u16.., retain: bool, dup: bool,
    ) {
        let mut theirs = v4::Publish::new(&topic, mqttbytes::qos(qos).unwrap(), payload.clone());
        (theirs.pkid, theirs.retain, theirs.dup) = (if qos == 0 { 0 } else { id }, retain, dup && qos > 0);
        let mut bytes = BytesMut::new();
        theirs.write(&mut bytes).unwrap();

        let (first_byte, body) = split(&bytes);
        let ours = Publish::parse(Version::V311, first_byte, body)?;
        prop_assert_eq!((ours.topic, ours.payload, ours.qos as u8), (topic.as_bytes(), &payload[..], qos));
        prop_assert_eq!((ours.packet_id, ours.retain, ours.dup), (theirs.pkid, retain, theirs.dup));
        prop_assert_eq!(&encode(&ours, Version::V311, [b"\x01\x01", b""])[..], &bytes[..]);
    }

    #[test]
    fn a_5_publish_is_the_same_both_ways(
        topic in TOPIC, payload in payload(), expiry: Option<u32>, alias in prop::option::of(1u16..),
        response_topic in prop::option::of(TOPIC), users in prop::collection::vec((TOPIC, TOPIC), 0..3),
        cut: prop::sample::Index,
    ) {
        let mut theirs = v5::Publish::new(topic, mqttbytes::QoS::AtLeastOnce, payload.clone());
        theirs.pkid = 1;
        theirs.properties = Some(v5::PublishProperties {
            payload_format_indicator: Some(0),
            message_expiry_interval: expiry,
            topic_alias: alias,
            response_topic,
            correlation_data: Some(vec![0, 0xFF].into()),
            user_properties: users,
            subscription_identifiers: Vec::new(),
            content_type: Some("text/plain".into()),
        });
        let mut bytes = BytesMut::new();
        theirs.write(&mut bytes).unwrap();

        let (first_byte, body) = split(&bytes);
        let ours = Publish::parse(Version::V5, first_byte, body)?;
        prop_assert_eq!((ours.message_expiry, ours.topic_alias, ours.payload), (expiry, alias, &payload[..]));
        let mut block = Vec::new();
        ours.properties.iter().for_each(|property| property.write(&mut block));
        prop_assert_eq!(ours.properties.iter().map(|property| property.encoded_len()).sum::<usize>(), block.len());
        prop_assert_eq!(&encode(&ours, Version::V5, block.split_at(cut.index(block.len())).into())[..], &bytes[..]);
    }

    #[test]
    fn a_subscription_identifier_of_any_width_is_read_back(width in 0..28u32, low_bits in 0..2u32) {
        let id = (1 << width) - low_bits.min(width);
        let mut block = Vec::new();
        Property::SubscriptionIdentifier(id).write(&mut block);
        prop_assert_eq!(block.len(), Property::SubscriptionIdentifier(id).encoded_len());
        let body = [&[0, 1, block.len() as u8][..], &block, b"\0\x01a\0"].concat();
        let Packet::Subscribe(subscribe) = Packet::parse(Version::V5, 0x82, &body)? else { panic!() };
        prop_assert_eq!(subscribe.subscription_id, Some(id));
    }

    #[test]
    fn a_311_connect_is_read(id in TOPIC, keep_alive: u16, clean: bool, will in TOPIC, login in (TOPIC, TOPIC)) {
        let mut theirs = v4::Connect::new(&id);
        (theirs.keep_alive, theirs.clean_session) = (keep_alive, clean);
        theirs.last_will = Some(v4::LastWill::new(&will, "gone", mqttbytes::QoS::ExactlyOnce, true));
        theirs.set_login(&login.0, &login.1);
        let mut bytes = BytesMut::new();
        theirs.write(&mut bytes).unwrap();

        let (first_byte, body) = split(&bytes);
        let ours = Connect::parse(first_byte, body)?;
        prop_assert_eq!((ours.client_id, ours.keep_alive, ours.clean_start), (&id[..], keep_alive, clean));
        prop_assert_eq!((ours.username, ours.password), (Some(&login.0[..]), Some(login.1.as_bytes())));
        let ours = ours.will.unwrap();
        prop_assert_eq!((ours.topic, ours.payload, ours.qos), (will.as_bytes(), &b"gone"[..], QoS::ExactlyOnce));
    }

    #[test]
    fn a_311_subscribe_is_read(filters in prop::collection::vec((TOPIC, 0..3u8), 1..5)) {
        let their_filter = |(path, qos): &(String, u8)| v4::SubscribeFilter::new(path.clone(), mqttbytes::qos(*qos).unwrap());
        let mut bytes = BytesMut::new();
        v4::Subscribe { pkid: 7, filters: filters.iter().map(their_filter).collect() }.write(&mut bytes).unwrap();

        let (first_byte, body) = split(&bytes);
        let Packet::Subscribe(ours) = Packet::parse(Version::V311, first_byte, body)? else { panic!() };
        let ours: Vec<_> = ours.filters().map(|(path, options)| (path.to_owned(), options.qos as u8)).collect();
        prop_assert_eq!(ours, filters);
    }
}
