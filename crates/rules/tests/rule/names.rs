//! Captures, templates, and the promise that values stay values.

use corelane_rules::Intake;
use serde_json::{Value, json};

use crate::rig::*;

fn mapped(from: &str, to: Value, topic: &str) -> String {
    run(&rule(json!({ "from": { "topic": from }, "to": to })), &mqtt(topic, "")).concat()
}

#[test]
fn a_tail_gets_the_separator_of_its_destination() {
    assert_eq!(mapped("a/#rest", json!({ "topic": "b/$rest" }), "a/x/y.z"), "b/x/y.z");
    assert_eq!(mapped("a/#rest", json!({ "exchange": "x", "routing_key": "b.$rest" }), "a/x/y"), "b.x.y");
    assert_eq!(mapped("a/#rest", json!({ "link": "events", "topic": "b.$rest" }), "a/x/y"), "b.x.y");
    assert_eq!(mapped("a/#", json!({ "exchange": "x", "routing_key": "b.$topic" }), "a/v1.2"), "b.a.v1.2");
}

#[test]
fn a_tail_of_no_levels_leaves_no_empty_level() {
    for (to, of_parent, of_empty_level) in
        [("b/$rest", "b", "b/"), ("b/$rest/c", "b/c", "b//c"), ("$rest/c", "c", "/c")]
    {
        assert_eq!(mapped("a/#rest", json!({ "topic": to }), "a"), of_parent);
        assert_eq!(mapped("a/#rest", json!({ "topic": to }), "a/"), of_empty_level);
    }
    assert_eq!(mapped("a/#rest", json!({ "topic": "b/${rest:-all}" }), "a"), "b/all");
}

#[test]
fn templates_have_braces_defaults_and_dollars() {
    assert_eq!(mapped("+/+a/+/+b", json!({ "topic": "$$x/${b}_$a/${headers.h:-none}" }), "1/2/3/4"), "$x/4_2/none");
    assert_eq!(mapped("+key/#topic", json!({ "topic": "$topic/$key" }), "1/2/3"), "2/3/1");
    let rule = rule(json!({ "from": { "topic": "a" }, "to": { "topic": r#"${payload."a.b}"[1]}/${payload.c-1}"# } }));
    let body = r#"{"a.b}":[0,1.10],"c-1":true}"#;
    assert_eq!(run(&rule, &mqtt("a", body)), [format!("1.10/true {body}")]);
}

#[test]
fn a_shared_subscription_captures_from_its_filter() {
    let rule = rule(json!({ "from": { "link": "head-office", "topic": "$share/g/a/+x" }, "to": { "topic": "b/$x" } }));
    assert_eq!(run(&rule, &mqtt("a/1", "")), ["b/1"]);
}

#[test]
fn a_routing_key_is_bridged_to_a_filter() {
    let local = rule(json!({ "from": { "topic": "a/+x/#rest" }, "to": { "topic": "$x/to/$rest" } }));
    assert_eq!(run(&local, &amqp("a.1/2.3", &[0, 0], "")), ["1/to/2/3"]);
    let remote = rule(json!({ "from": { "link": "rabbit", "topic": "a/+/+x" }, "to": { "topic": "b/$x" } }));
    assert_eq!(run(&remote, &amqp("a.1/2.3", &[0, 0], "")), ["b/3"]);
}

#[test]
fn a_binding_key_has_named_wildcards() {
    let from = json!({ "exchange": "x", "binding_key": "*.*site.#path.alarm" });
    let rule = rule(json!({ "from": from, "to": { "topic": "$site/$path" } }));
    assert_eq!(*rule.intake(), Intake::Exchange { name: "x".into(), binding_key: "*.*.#.alarm".into() });
    assert_eq!(run(&rule, &amqp("eu.hh.hall.oven.alarm", &[0, 0], "")), ["hh/hall/oven"]);
    assert_eq!(run(&rule, &mqtt("eu/hh/alarm", "")), ["hh"]);
    assert_eq!(run(&rule, &amqp("eu.h/h.alarm", &[0, 0], "")), ["dropped: `$site` would add a level"]);
    assert_eq!(run(&rule, &amqp("fanned-out", &[0, 0], "")), ["dropped: `$site` has no value"]);
}

#[test]
fn a_kafka_pattern_has_named_groups_and_a_key_may_span_levels() {
    let from = json!({ "link": "events", "pattern": "^mes_(a|b)_(?<line>.*)" });
    let rule = rule(json!({ "from": from, "to": { "topic": "$line/$key" } }));
    let keyed = |key| run(&rule, &amqp("mes_a_7", &headers(&[("x-kafka-key", string(key))]), ""));
    assert_eq!(keyed("p/v1.2"), ["7/p/v1.2"]);
    assert_eq!(keyed("p/#"), ["dropped: `$key` would add a wildcard"]);
    assert_eq!(run(&rule, &amqp("mes_a_7", &[0, 0], "")), ["dropped: `$key` has no value"]);
}

#[test]
fn values_stay_values() {
    let (long, very_long) = ("x".repeat(256), "x".repeat(65_536));
    let cases = [
        (json!({ "topic": "${payload}" }), vec!["a/b", "+", "a#", "\0", "\n", "", "$SYS", &very_long], "a.b*"),
        (json!({ "exchange": "x", "routing_key": "${payload}" }), vec!["a.b", "*", "#", "\0", &long], "a/b+"),
        (json!({ "exchange": "amq.topic", "routing_key": "${payload}" }), vec!["a.b", "a/b", "*"], "ä"),
        (json!({ "link": "rabbit", "topic": "${payload}" }), vec!["a.b", "a/b", "*", &long], "ä"),
        (json!({ "link": "events", "topic": "${payload}" }), vec!["a/b", "a b", "ä", "..", "", &long], "a.B_-1"),
    ];
    for (to, refused, accepted) in cases {
        let rule = rule(json!({ "from": { "topic": "a" }, "to": to, "otherwise": { "topic": "bad" } }));
        for body in refused.iter().map(|value| json!(value)).chain([json!([1]), json!({}), json!(null)]) {
            assert_eq!(run(&rule, &mqtt("a", &body.to_string())), [format!("otherwise bad {body}")], "{to}");
        }
        assert_eq!(text(output(&rule, &mqtt("a", &json!(accepted).to_string())).message().name), accepted);
    }
}

#[test]
fn a_captured_level_cannot_add_words_to_a_key() {
    let to = json!({ "exchange": "x", "routing_key": "$site.$rest" });
    assert_eq!(mapped("+site/#rest", to.clone(), "a.b/c"), "dropped: `$site` would add a level");
    assert_eq!(mapped("+site/#rest", to.clone(), "a/b/c.d"), "dropped: `$rest` would add a level");
    assert_eq!(mapped("+site/#rest", to, "a/*"), "dropped: `$rest` would add a wildcard");
}

#[test]
fn a_kept_name_is_translated_and_has_to_be_legal() {
    assert_eq!(mapped("#", json!({ "exchange": "x" }), "a/b"), "a.b");
    assert_eq!(mapped("#", json!({ "link": "events" }), "a/b"), "a.b");
    assert!(mapped("#", json!({ "link": "events" }), "a b").starts_with("dropped: the Kafka topic must be"));
    assert!(mapped("$SYS/#", json!({}), "$SYS/broker/uptime").starts_with("dropped"));
    assert_eq!(mapped("$SYS/#", json!({ "topic": "gw/$topic" }), "$SYS/broker/uptime"), "gw/$SYS/broker/uptime");
    let rule = rule(json!({ "from": { "queue": "q" }, "to": {} }));
    assert_eq!(run(&rule, &amqp("a.b", &[0, 0], "")), ["a/b"]);
    for key in ["", "a.#"] {
        assert!(run(&rule, &amqp(key, &[0, 0], ""))[0].starts_with("dropped: the topic must be"));
    }
}

#[test]
fn a_message_with_no_name_at_otherwise_is_dropped_with_both_causes() {
    let to = json!({ "topic": "${payload.a}" });
    let rule = rule(json!({ "from": { "topic": "a" }, "to": to, "otherwise": { "topic": "${headers.b}" } }));
    let expected = "dropped: the payload is not JSON, and for `otherwise` `${headers.b}` has no value";
    assert_eq!(run(&rule, &mqtt("a", "secret")), [expected]);
}
