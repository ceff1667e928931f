//! What an output has besides its name and its payload.

use corelane_core::{Message, Meta, Protocol};
use corelane_rules::Workbench;
use corelane_wire::amqp::{self, Properties, Table, write_field};
use corelane_wire::mqtt::{self, Property, QoS};
use serde_json::json;

use crate::rig::*;

#[test]
fn amqp_properties_pass_byte_for_byte_and_become_persistent() {
    let mut table = Vec::new();
    write_field(&mut table, "z", amqp::Value::SpecI16(-1));
    write_field(&mut table, "a", amqp::Value::Bool(7));
    let transient = Properties {
        content_type: Some(b"text/plain"),
        headers: Some(Table::from_validated(&table)),
        delivery_mode: Some(1),
        priority: Some(3),
        message_id: Some(b"m"),
        ..<_>::default()
    };
    for (qos, delivery_mode) in [(0, 1), (1, 2), (2, 2)] {
        let rule = rule(json!({ "from": { "queue": "a" }, "to": { "queue": "b", "qos": qos } }));
        let sent = output(&rule, &amqp("k", &written(transient), "x"));
        assert_eq!(sent.message().properties, written(Properties { delivery_mode: Some(delivery_mode), ..transient }));
        assert_eq!(sent.message().meta.qos as u8, qos);
    }
}

#[test]
fn retain_expiry_and_the_trail_are_kept_and_subscription_ids_are_not() {
    let plain = mqtt("a", "x");
    let meta = Meta { retain: true, expires_at: 99, ..plain.meta };
    let source = Message { meta, trail: b"12345678", subscription_ids: &[0x0B, 1], ..plain };
    for (to, retain) in [(json!({ "topic": "b" }), true), (json!({ "topic": "b", "retain": false }), false)] {
        let sent = output(&rule(json!({ "from": { "topic": "a" }, "to": to })), &source);
        let Message { meta, trail, subscription_ids, .. } = sent.message();
        assert_eq!((meta.retain, meta.expires_at, meta.qos), (retain, 99, QoS::AtLeastOnce));
        assert_eq!((text(trail), text(subscription_ids)), ("12345678", ""));
    }
}

#[test]
fn properties_are_translated_and_a_new_payload_is_typed_as_json() {
    let mut block = Vec::new();
    [Property::ContentType(b"text/plain"), Property::User(b"u", b"1")].iter().for_each(|it| it.write(&mut block));
    let source = Message { properties: &block, ..mqtt("a", "{}") };
    for (flatten, content_type) in [(false, &b"text/plain"[..]), (true, b"application/json")] {
        let to = |to| rule(json!({ "from": { "topic": "a" }, "flatten": flatten, "to": to }));
        let as_amqp = output(&to(json!({ "exchange": "x" })), &source);
        assert_eq!(Properties::parse(as_amqp.message().properties).unwrap().content_type, Some(content_type));
        assert_eq!(header(&as_amqp.message(), "u"), Some(string("1")));
        for source in [source, as_amqp.message()] {
            let as_mqtt = output(&to(json!({ "topic": "b" })), &source);
            assert_eq!(as_mqtt.message().meta.origin, Protocol::Mqtt);
            let properties: Vec<_> = mqtt::Properties::from_validated(as_mqtt.message().properties).iter().collect();
            assert_eq!(properties, [Property::ContentType(content_type), Property::User(b"u", b"1")]);
        }
        assert_eq!(output(&to(json!({ "topic": "b" })), &mqtt("a", "{}")).message().properties, b"");
    }
}

#[test]
fn a_kafka_key_is_the_template_or_the_record_s_or_the_source_s_name() {
    let to_kafka = |from, to| rule(json!({ "from": from, "to": to }));
    let by_name = to_kafka(json!({ "topic": "#" }), json!({ "link": "events", "topic": "all" }));
    assert_eq!(header(&output(&by_name, &mqtt("a/v1.2", "")).message(), "x-kafka-key"), Some(string("a/v1.2")));
    let keyed = headers(&[("x-kafka-key", string("old"))]);
    assert_eq!(header(&output(&by_name, &amqp("a", &keyed, "")).message(), "x-kafka-key"), Some(string("old")));
    let by_field = to_kafka(json!({ "queue": "q" }), json!({ "link": "events", "key": "${payload}" }));
    assert_eq!(
        header(&output(&by_field, &amqp("a", &keyed, r##""#/+""##)).message(), "x-kafka-key"),
        Some(string("#/+"))
    );
}

#[test]
fn a_shared_body_is_let_go_when_the_payload_changes() {
    let stored = corelane_core::Stored::new(&mqtt("a", &format!("{{\"a\":\"{}\"}}", "x".repeat(5000))));
    for flatten in [false, true] {
        let rule = rule(json!({ "from": { "topic": "a" }, "flatten": flatten, "to": { "topic": "b" } }));
        let mut is_shared = None;
        Workbench::default().read(&stored.message(), NOW).apply(&rule, &mut |outcome| {
            if let corelane_rules::Outcome::To(sent) = outcome {
                is_shared = Some(sent.shared.is_some());
            }
        });
        assert_eq!(is_shared, Some(!flatten));
    }
}

#[test]
fn what_was_refused_is_diverted_unless_otherwise_needs_the_source() {
    let diverted = |otherwise| {
        let rule = rule(json!({ "from": { "topic": "a/+x" }, "to": { "queue": "q" }, "otherwise": otherwise }));
        let mut names = Vec::new();
        let refused = amqp("q", &[0, 0], r#"{"id":7}"#);
        let is_sent =
            rule.divert(&refused, &mut Workbench::default(), NOW, &mut |sent| names.push(text(sent.name).to_owned()));
        assert_eq!(is_sent, !names.is_empty());
        names.concat()
    };
    assert_eq!(diverted(json!({ "topic": "bad/${payload.id}" })), "bad/7");
    assert_eq!(diverted(json!({ "topic": "bad/${x:-refused}" })), "bad/refused");
    assert_eq!(diverted(json!({ "topic": "bad/$x" })), "");
}
