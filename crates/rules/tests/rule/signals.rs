use corelane_rules::{Rule, Workbench};
use serde_json::json;

use crate::rig::*;

fn sample(rule: &Rule) -> Vec<String> {
    let mut lines = Vec::new();
    rule.sample(&mut Workbench::default(), NOW, &mut |outcome| lines.push(line(outcome)));
    lines
}

#[test]
fn last_parts_that_clash_become_whole_names() {
    let rule = rule(json!({ "from": { "signals": ["a.m.speed", "b.m.speed", "a.m.load", "a.m.load"] } }));
    let body = r#"{"m": {"speed": 1, "load": 0.50, "other": 3}}"#;
    assert_eq!(run(&rule, &mqtt("a", body)), [r#"/telemetry {"a.m.speed":1,"load":0.50}"#]);
    assert_eq!(run(&rule, &mqtt("b", body)), [r#"/telemetry {"b.m.speed":1}"#]);
    assert_eq!(run(&rule, &mqtt("b", "{}")), ["filtered"]);
    assert_eq!(run(&rule, &mqtt("b", "?")), ["dropped: the payload is not JSON"]);
}

#[test]
fn a_field_may_be_flat_already_or_in_an_array_or_an_object() {
    let signals = json!([{ "topic": "v1.2/x", "field": "m.speed" }, "t.list.1.v", "t.motor"]);
    let rule = rule(json!({ "from": { "signals": signals }, "to": { "exchange": "x" } }));
    assert_eq!(run(&rule, &mqtt("v1.2/x", r#"{"m": 0, "m.speed": null}"#)), [r#"telemetry {"speed":null}"#]);
    let body = r#"{"list": [0, {"v": 2}], "motor": {"a": {"b": 3}}}"#;
    assert_eq!(run(&rule, &mqtt("t", body)), [r#"telemetry {"v":2,"motor.a.b":3}"#]);
}

#[test]
fn a_regex_keeps_to_its_own_topics_and_repeats_no_named_signal() {
    let rule = rule(json!({ "from": { "signals": ["a.x", "b/c.x", { "regex": "[xy]$", "topics": ["+"] }] } }));
    let body = r#"{"x": 1, "y": 2, "z": 3}"#;
    assert_eq!(run(&rule, &mqtt("a", body)), [r#"/telemetry {"a.x":1,"a.y":2}"#]);
    assert_eq!(run(&rule, &mqtt("b/c", body)), [r#"/telemetry {"b/c.x":1}"#]);
}

#[test]
fn where_and_set_see_the_source() {
    let set = json!({ "id": "${payload.id}" });
    let rule = rule(json!({ "from": { "signals": ["a.x"] }, "where": "payload.ok", "set": set }));
    assert_eq!(run(&rule, &mqtt("a", r#"{"x": 1, "ok": true, "id": 7}"#)), [r#"/telemetry {"x":1,"id":7}"#]);
    assert_eq!(run(&rule, &mqtt("a", r#"{"x": 1, "id": 7}"#)), ["filtered"]);
    assert_eq!(run(&rule, &mqtt("a", r#"{"ok": true}"#)), ["filtered"]);
}

#[test]
fn every_gives_the_latest_from_all_threads() {
    let rule = rule(json!({ "from": { "signals": ["a.x", "b.y"], "every": "1s" }, "set": { "at": "${now_ms}" } }));
    assert!(sample(&rule).is_empty());
    assert!(run(&rule, &mqtt("a", r#"{"x": 1}"#)).is_empty());
    assert_eq!(sample(&rule), [r#"/telemetry {"x":1,"at":1700000000045}"#]);
    std::thread::scope(|threads| {
        threads.spawn(|| run(&rule, &mqtt("a", r#"{"x": 2.0}"#)));
        threads.spawn(|| run(&rule, &mqtt("b", r#"{"y": "on"}"#)));
    });
    for _ in 0..2 {
        assert_eq!(sample(&rule), [r#"/telemetry {"x":2.0,"y":"on","at":1700000000045}"#]);
    }
}

#[test]
fn the_latest_are_bounded_and_those_that_are_kept_stay_current() {
    let rule = rule(json!({ "from": { "signals": [{ "regex": ".", "topics": ["#"] }], "every": "1s" } }));
    let large = format!(r#"{{"v": "{}"}}"#, "x".repeat(3 << 20));
    assert!(["a", "b"].iter().all(|topic| run(&rule, &mqtt(topic, &large)).is_empty()));
    assert!(run(&rule, &mqtt("c", &large))[0].starts_with("dropped: the latest signals would be more"));
    assert!(["a", "b"].iter().all(|topic| run(&rule, &mqtt(topic, r#"{"v": 1}"#)).is_empty()));
    assert_eq!(sample(&rule), [r#"/telemetry {"a.v":1,"b.v":1}"#]);
}
