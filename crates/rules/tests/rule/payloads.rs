//! `split`, `flatten` and `set`.

use corelane_core::Message;
use corelane_rules::{Rule, Workbench};
use serde_json::{Value, json};

use crate::rig::*;

pub fn reshaping(mut route: Value) -> Rule {
    route["from"] = json!({ "topic": "a/+site" });
    route["to"] = json!({ "topic": "b" });
    rule(route)
}

fn reshaped(route: Value, body: &str) -> Vec<String> {
    run(&reshaping(route), &mqtt("a/hh", body))
}

#[test]
fn numbers_keep_their_digits() {
    for number in ["1.10", "1e3", "-0", "-0.0E+00", "123456789012345678901234567890", "0.1000000000000000000000001"] {
        let route = json!({ "flatten": true, "set": { "copy": "${payload.a.n}", "text": "n=${payload.a.n}" } });
        let expected = format!(r#"b {{"a.n":{number},"copy":{number},"text":"n={number}"}}"#);
        assert_eq!(reshaped(route, &format!(r#"{{"a": {{"n": {number} }} }}"#)), [expected]);
    }
}

#[test]
fn flatten_keeps_order_arrays_and_empty_objects() {
    let body = "\u{FEFF}{\"z\": {\"y\": {\"x\\\"\": null}, \"e\": {}}, \"a\": [{\"b\": 1}], \"\": {\"\": \"\\u00e9\"}}";
    let expected = r#"b {"z.y.x\"":null,"z.e":{},"a":[{"b": 1}],".":"\u00e9"}"#;
    assert_eq!(reshaped(json!({ "flatten": true }), body), [expected]);
}

#[test]
fn set_replaces_in_place_and_adds_at_the_end() {
    let route = json!({ "set": { "a": [1, "$site", { "k": true }], "site": "$site" } });
    assert_eq!(
        reshaped(route, r#"{"site": 1, "z": 2, "site": 3}"#),
        [r#"b {"site":"hh","z":2,"a":[1,"hh",{"k":true}]}"#]
    );
}

#[test]
fn one_field_alone_keeps_its_type() {
    for (template, expected) in [
        ("${payload.o}", r#"{"k":"\""}"#),
        ("${payload.nil}", "null"),
        ("${payload.nil:-0}", "0"),
        ("${payload.missing:-n/a}", r#""n/a""#),
        ("${now_ms}", "1700000000045"),
        ("<${payload.o.k}>", r#""<\">""#),
        ("", r#""""#),
    ] {
        let lines = reshaped(json!({ "set": { "v": template } }), r#"{"o":{"k":"\""},"nil":null}"#);
        assert_eq!(lines, [format!(r#"b {{"o":{{"k":"\""}},"nil":null,"v":{expected}}}"#)]);
    }
}

#[test]
fn each_element_meets_the_condition_and_otherwise_gets_it_untouched() {
    let route =
        json!({ "split": true, "where": "payload.v > 1", "set": { "s": "$site" }, "otherwise": { "topic": "low" } });
    assert_eq!(
        reshaped(route.clone(), r#"[{"v": 1}, {"v": 2}]"#),
        [r#"otherwise low {"v": 1}"#, r#"b {"v":2,"s":"hh"}"#]
    );
    assert_eq!(reshaped(route.clone(), r#"{"v": 2}"#), [r#"otherwise low {"v": 2}"#]);
    assert!(reshaped(route, "[]").is_empty());
}

#[test]
fn a_payload_of_the_wrong_shape_is_dropped_with_the_cause() {
    assert_eq!(reshaped(json!({ "split": true }), "{}"), ["dropped: the payload is not a JSON array"]);
    assert_eq!(reshaped(json!({ "flatten": true }), "[]"), ["dropped: the payload is not a JSON object"]);
    assert_eq!(reshaped(json!({ "set": { "a": 1 } }), "{"), ["dropped: the payload is not JSON"]);
    assert_eq!(reshaped(json!({ "set": { "a": "${payload.b}" } }), "{}"), ["dropped: `${payload.b}` has no value"]);
    let binary = Message { body: b"{\"a\":\"\xFF\"}", ..mqtt("a/hh", "") };
    assert_eq!(run(&reshaping(json!({ "flatten": true })), &binary), ["dropped: the payload is not JSON"]);
}

#[test]
fn nesting_ends_at_128() {
    let flattened =
        |depth| reshaped(json!({ "flatten": true }), &format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth)));
    assert_eq!(flattened(128), [format!(r#"b {{"{}a":1}}"#, "a.".repeat(127))]);
    assert_eq!(flattened(129), ["dropped: the payload is not JSON"]);
    assert_eq!(flattened(100_000), ["dropped: the payload is not JSON"]);
}

#[test]
fn growth_is_bounded() {
    let wide =
        |key_bytes, leaves| format!(r#"{{"{}":{{{}"z":0}}}}"#, "k".repeat(key_bytes), r#""a":0,"#.repeat(leaves));
    assert_eq!(
        reshaped(json!({ "flatten": true }), &wide(50_000, 10_000)),
        ["dropped: the payload would grow too much"]
    );

    let many = format!("[{}0]", "0,".repeat(100_000));
    assert!(reshaped(json!({ "split": true }), &many).concat().starts_with("dropped: the array would make more"));

    let growing = format!("[{}]", vec![wide(600, 120); 1500].join(","));
    let lines = reshaped(json!({ "split": true, "flatten": true }), &growing);
    assert_eq!(lines.len(), 1500);
    assert!(lines[0].starts_with("b {") && lines[1499].starts_with("dropped: the array"));
    assert!(lines.iter().map(String::len).sum::<usize>() < 68 << 20);
}

#[test]
fn rules_and_messages_share_a_workbench_without_a_trace() {
    let rules = [json!({ "set": { "a": 2 } }), json!({}), json!({ "where": "payload.a = 1" })].map(reshaping);
    let large = format!(r#"{{"a":1,"b":"{}"}}"#, "x".repeat(300_000));
    let mut bench = Workbench::default();
    for body in [r#"{"a":1}"#, "oops", &large, r#"{"a":3}"#] {
        let (message, mut lines) = (mqtt("a/hh", body), Vec::new());
        let mut reading = bench.read(&message, NOW);
        rules.iter().for_each(|rule| reading.apply(rule, &mut |outcome| lines.push(line(outcome))));
        assert_eq!(lines, rules.iter().flat_map(|rule| run(rule, &message)).collect::<Vec<_>>());
    }
}
