//! Tests named for the clause that they check. Numbers are MQTT 5's unless the name says otherwise.

use corelane_wire::mqtt::Version::{V5, V31, V311};
use corelane_wire::mqtt::*;

use crate::split;

fn refusal(version: Version, first_byte: u8, body: &[u8]) -> Error {
    Packet::parse(version, first_byte, body).unwrap_err()
}

fn connect_refusal(body: &[u8]) -> (Error, Option<(Version, ReasonCode)>) {
    let refusal = Connect::parse(0x10, body).unwrap_err();
    (refusal.error, refusal.connack())
}

fn publish_with(properties: &[u8]) -> Vec<u8> {
    [b"\0\x01t", &[properties.len() as u8][..], properties].concat()
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

#[test]
fn a_packets_size_is_known_before_its_body_arrives() {
    let header = b"\x30\xff\xff\xff\x7f";
    (0..header.len()).for_each(|len| assert_eq!(frame(&header[..len]), Ok(None)));
    let frame = frame(header).unwrap().unwrap();
    assert_eq!((frame.header_len, frame.total_len, frame.body(header)), (5, MAX_PACKET_BYTES, None));
}

#[test]
fn mqtt_1_5_4_1_and_2_strings_are_utf8_without_nul_controls_or_non_characters() {
    for bad in ["\0", "\x1f", "\x7f", "\u{9f}", "\u{fdd0}", "\u{ffff}", "\u{1fffe}"] {
        assert!(!is_text(bad.as_bytes()), "{bad:?}");
    }
    assert!(!is_text(b"\xed\xa0\x80") && !is_text(b"\xc0\x80") && !is_text(&[b'a'; 65_536]));
    assert!(is_text(b"") && is_text("\u{feff}größe \u{2a6d4}".as_bytes()));
}

#[test]
fn mqtt_1_5_5_1_variable_byte_integers_are_minimal_and_at_most_four_bytes() {
    assert_eq!(frame(b"\x30\x80\x00"), Err(Error::VarIntNotMinimal));
    assert_eq!(frame(b"\x30\x80\x80\x80\x80"), Err(Error::VarIntTooLong));
    assert_eq!(refusal(V5, 0x30, b"\0\x01t\x80\0"), Error::VarIntNotMinimal);
}

#[test]
fn mqtt_2_1_2_reserved_and_server_packets_are_refused() {
    assert_eq!(frame(b"\x0a"), Err(Error::ReservedPacketType(0)));
    assert_eq!(refusal(V311, 0xF0, b""), Error::ReservedPacketType(15));
    for kind in [2, 9, 11, 13] {
        assert_eq!(refusal(V5, kind << 4, b""), Error::ServerOnlyPacket(kind));
    }
}

#[test]
fn mqtt_2_1_3_1_reserved_flags_are_checked_except_in_3_1() {
    for first_byte in [0x41, 0x52, 0x60, 0x78, 0x8A, 0xA0, 0xC1, 0xE4] {
        assert_eq!(refusal(V311, first_byte, b"\0\x01"), Error::ReservedFlags);
    }
    assert!(Packet::parse(V31, 0x8A, b"\0\x01\0\x01a\0").is_ok());
    assert!(Connect::parse(0x14, b"\0\x06MQIsdp\x03\x02\0\0\0\x01c").is_ok());
    assert_eq!(Connect::parse(0x14, b"\0\x04MQTT\x04\x02\0\0\0\x01c").unwrap_err().error, Error::ReservedFlags);
}

#[test]
fn mqtt_2_2_1_3_packet_identifiers_are_not_zero() {
    assert_eq!(refusal(V311, 0x32, b"\0\x01t\0\0"), Error::ZeroPacketId);
    for first_byte in [0x40, 0x50, 0x62, 0x70, 0x82, 0xA2] {
        assert_eq!(refusal(V311, first_byte, b"\0\0"), Error::ZeroPacketId);
    }
}

#[test]
fn mqtt_2_2_2_2_properties_are_known_in_place_single_and_in_range() {
    for (block, error) in [
        (&b"\x04\0"[..], Error::UnknownProperty(0x04)),
        (b"\x11\0\0\0\x01", Error::MisplacedProperty(0x11)),
        (b"\x01\0\x01\0", Error::DuplicateProperty(0x01)),
        (b"\x01\x02", Error::InvalidPropertyValue(0x01)),
        (b"\x08\0\x01#", Error::InvalidPropertyValue(0x08)),
        (b"\x26\0\x01k\0\x01\0", Error::InvalidText),
        (b"\x02\0\0", Error::Truncated),
    ] {
        assert_eq!(refusal(V5, 0x30, &publish_with(block)), error);
    }
    assert_eq!(refusal(V5, 0x82, b"\0\x01\x02\x0b\0\0\x01a\0"), Error::InvalidPropertyValue(0x0B));
    assert_eq!(connect_refusal(b"\0\x04MQTT\x05\x02\0\0\x03\x21\0\0\0\0").0, Error::InvalidPropertyValue(0x21));
}

#[test]
fn mqtt_3_1_0_1_and_2_connect_comes_first_and_once() {
    assert_eq!(Connect::parse(0xC0, b"").unwrap_err().error, Error::ExpectedConnect);
    assert_eq!(refusal(V5, 0x10, b""), Error::SecondConnect);
}

#[test]
fn mqtt_3_1_2_1_and_2_only_a_known_name_is_told_that_its_version_is_unsupported() {
    assert_eq!(connect_refusal(b"\0\x04MQTU\x04"), (Error::UnknownProtocolName, None));
    let unsupported = Some((V311, ReasonCode::UnsupportedProtocolVersion));
    assert_eq!(connect_refusal(b"\0\x04MQTT\x06"), (Error::UnsupportedVersion(6), unsupported));
}

#[test]
fn mqtt_3_1_2_3_bad_connect_flags_are_answered_only_in_5() {
    assert_eq!(connect_refusal(b"\0\x04MQTT\x04\x03"), (Error::ReservedConnectFlag, None));
    let malformed = Some((V5, ReasonCode::MalformedPacket));
    assert_eq!(connect_refusal(b"\0\x04MQTT\x05\x0a"), (Error::WillFlagsWithoutWill, malformed));
}

#[test]
fn mqtt_311_3_1_2_22_a_password_needs_a_user_name_before_5() {
    assert_eq!(connect_refusal(b"\0\x04MQTT\x04\x42").0, Error::PasswordWithoutUsername);
    let connect = Connect::parse(0x10, b"\0\x04MQTT\x05\x42\0\0\0\0\0\0\x06secret").unwrap();
    assert_eq!(connect.password, Some(&b"secret"[..]));
    assert!(!format!("{connect:?}").contains("password"));
}

#[test]
fn mqtt_311_3_1_3_8_an_empty_client_id_needs_a_clean_session() {
    let rejected = |version| (Error::EmptyClientId, Some((version, ReasonCode::ClientIdentifierNotValid)));
    assert_eq!(connect_refusal(b"\0\x04MQTT\x04\0\0\0\0\0"), rejected(V311));
    assert_eq!(connect_refusal(b"\0\x06MQIsdp\x03\x02\0\0\0\0"), rejected(V31));
    assert!(Connect::parse(0x10, b"\0\x04MQTT\x04\x02\0\0\0\0").is_ok());
}

#[test]
fn mqtt_3_1_2_11_connect_properties_become_fields() {
    let body = b"\0\x04MQTT\x05\x2c\0\x3c\x12\x11\0\0\0\x09\x21\0\x08\x27\0\0\x01\0\x22\0\x07\x17\0\0\x01c\
        \x0c\x18\0\0\0\x05\x02\0\0\0\x06\x01\x01\0\x01w\0\x03bye";
    let connect = Connect::parse(0x10, body).unwrap();
    assert_eq!((connect.session_expiry, connect.receive_maximum, connect.topic_alias_maximum), (9, 8, 7));
    assert_eq!((connect.maximum_packet_size, connect.request_problem_information), (Some(256), false));
    let will = connect.will.unwrap();
    assert_eq!((will.qos, will.retain, will.delay, will.message_expiry), (QoS::AtLeastOnce, true, 5, Some(6)));
    assert_eq!(written(|out| will.properties.write_forwarded(out)), b"\x01\x01");
}

#[test]
fn mqtt_3_2_2_6_only_an_accepted_client_hears_of_a_session() {
    let connack =
        |version, reason| written(|out| write_connack(out, version, true, reason, &[Property::MaximumQoS(1)]));
    assert_eq!(connack(V5, ReasonCode::Success), b"\x20\x05\x01\0\x02\x24\x01");
    assert_eq!(connack(V311, ReasonCode::Success), b"\x20\x02\x01\0");
    assert_eq!(connack(V311, ReasonCode::NotAuthorized), b"\x20\x02\0\x05");
    assert_eq!(connack(V31, ReasonCode::Success), b"\x20\x02\0\0");
}

#[test]
fn mqtt_3_3_1_2_and_4_publish_flags_make_sense() {
    assert_eq!(refusal(V311, 0x38, b"\0\x01t"), Error::DupAtQoS0);
    assert_eq!(refusal(V311, 0x36, b"\0\x01t\0\x01"), Error::InvalidQoS);
}

#[test]
fn mqtt_3_3_2_2_a_bad_byte_is_found_anywhere_in_a_topic_name() {
    for len in 1..50 {
        for at in 0..len {
            for byte in 0..=255 {
                let mut topic = vec![b'a'; len];
                topic[at] = byte;
                assert_eq!(is_topic_name(&topic), (0x20..0x7F).contains(&byte) && !b"+#".contains(&byte), "{topic:?}");
            }
        }
    }
}

#[test]
fn mqtt_3_3_2_8_only_a_non_zero_alias_stands_for_an_empty_topic() {
    assert_eq!(Publish::parse(V5, 0x30, b"\0\0\x03\x23\0\x01").unwrap().topic_alias, Some(1));
    assert_eq!(refusal(V5, 0x30, b"\0\0\x03\x23\0\0").reason_code(), ReasonCode::TopicAliasInvalid);
    assert_eq!(refusal(V5, 0x30, b"\0\0\0"), Error::EmptyTopic);
}

#[test]
fn mqtt_3_3_2_18_user_properties_are_forwarded_in_order() {
    let body = publish_with(b"\x26\0\x01k\0\x012\x23\0\x01\x02\0\0\0\x09\x26\0\x01k\0\x011");
    let publish = Publish::parse(V5, 0x30, &body).unwrap();
    assert_eq!(publish.message_expiry, Some(9));
    let forwarded = written(|out| publish.properties.write_forwarded(out));
    let forwarded: Vec<_> = Properties::from_validated(&forwarded).iter().collect();
    assert_eq!(forwarded, [Property::User(b"k", b"2"), Property::User(b"k", b"1")]);
}

#[test]
fn mqtt_3_3_4_6_a_client_cannot_publish_a_subscription_identifier() {
    assert_eq!(refusal(V5, 0x30, &publish_with(b"\x0b\x01")), Error::MisplacedProperty(0x0B));
}

#[test]
fn mqtt_3_4_2_1_acknowledgements_carry_their_own_reasons_and_only_in_5() {
    let reason = ReasonCode::PacketIdentifierNotFound;
    assert_eq!(Packet::parse(V5, 0x62, b"\0\x01\x92"), Ok(Packet::PubRel(Ack { packet_id: 1, reason })));
    assert_eq!(refusal(V5, 0x40, b"\0\x01\x92"), Error::InvalidReasonCode(0x92));
    assert_eq!(refusal(V311, 0x40, b"\0\x01\0"), Error::TrailingBytes);
    assert_eq!(written(|out| write_pubrel(out, V5, 1, reason)), b"\x62\x03\0\x01\x92");
    assert_eq!(written(|out| write_pubcomp(out, V311, 1, reason)), b"\x70\x02\0\x01");
    assert_eq!(written(|out| write_pubrec(out, V5, 1, ReasonCode::Success)), b"\x50\x02\0\x01");
    assert_eq!(written(|out| write_puback(out, V5, 258, ReasonCode::Success)), b"\x40\x02\x01\x02");
}

#[test]
fn mqtt_3_8_3_subscriptions_have_a_filter_and_legal_options() {
    let Ok(Packet::Subscribe(subscribe)) = Packet::parse(V5, 0x82, b"\0\x01\x03\x0b\x80\x01\0\x01#\x1e") else {
        panic!()
    };
    let retain_handling = RetainHandling::IfNew;
    let options =
        SubscribeOptions { qos: QoS::ExactlyOnce, no_local: true, retain_as_published: true, retain_handling };
    assert_eq!((subscribe.subscription_id, subscribe.filters().collect()), (Some(128), vec![("#", options)]));

    assert_eq!(refusal(V311, 0x82, b"\0\x01"), Error::NoFilters);
    assert_eq!(refusal(V311, 0xA2, b"\0\x01\0\x01a\0\0"), Error::EmptyFilter);
    assert_eq!(refusal(V311, 0x82, b"\0\x01\0\x01a\x04"), Error::ReservedSubscribeOptions);
    assert_eq!(refusal(V5, 0x82, b"\0\x01\0\0\x01a\x30"), Error::InvalidRetainHandling);
}

#[test]
fn mqtt_3_9_3_and_3_11_3_older_versions_get_fewer_codes() {
    let reasons = [ReasonCode::granted(QoS::AtLeastOnce), ReasonCode::NotAuthorized];
    assert_eq!(written(|out| write_suback(out, V5, 1, &reasons)), b"\x90\x05\0\x01\0\x01\x87");
    assert_eq!(written(|out| write_suback(out, V311, 1, &reasons)), b"\x90\x04\0\x01\x01\x80");
    assert_eq!(written(|out| write_unsuback(out, V5, 1, &reasons[1..])), b"\xb0\x04\0\x01\0\x87");
    assert_eq!(written(|out| write_unsuback(out, V311, 1, &reasons[1..])), b"\xb0\x02\0\x01");
}

#[test]
fn mqtt_3_14_2_disconnect_may_leave_out_its_reason_and_properties() {
    let disconnect = |body| match Packet::parse(V5, 0xE0, body) {
        Ok(Packet::Disconnect(disconnect)) => (disconnect.reason, disconnect.session_expiry),
        other => panic!("{other:?}"),
    };
    assert_eq!(disconnect(b""), (ReasonCode::Success, None));
    assert_eq!(disconnect(b"\x04"), (ReasonCode::DisconnectWithWill, None));
    assert_eq!(disconnect(b"\0\x05\x11\0\0\0\x07"), (ReasonCode::Success, Some(7)));
    assert_eq!(refusal(V5, 0xE0, b"\x8e"), Error::InvalidReasonCode(0x8E));
}

#[test]
fn any_text_makes_a_legal_reason_string() {
    let disconnect = |text| written(|out| write_disconnect(out, ReasonCode::ProtocolError, text));
    assert_eq!(disconnect(None), b"\xe0\x01\x82");
    assert_eq!(disconnect(Some("a\nb")), b"\xe0\x07\x82\x05\x1f\0\x02ab");
    let long = "ä".repeat(40_000);
    let packet = disconnect(Some(&long));
    assert!(Packet::parse(V5, 0xE0, split(&packet).1).is_ok());
}

#[test]
fn mqtt_3_15_2_a_clients_auth_names_its_method_and_does_not_claim_success() {
    assert_eq!(refusal(V5, 0xF0, b"\x18"), Error::MissingAuthenticationMethod);
    assert_eq!(refusal(V5, 0xF0, b"\0"), Error::InvalidReasonCode(0));
}
