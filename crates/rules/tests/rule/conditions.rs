use corelane_core::Message;
use corelane_wire::amqp::Value;
use corelane_wire::mqtt::Property;
use serde_json::json;

use crate::rig::*;

const BODY: &str = r#"{"n": 5, "f": 1.50, "s": "Pr\u00e9ss\n1", "digits": "85", "yes": true, "nil": null, "odd key": 1,
    "list": [1, {"a": [7]}], "order": {"select": 2}, "big": 18446744073709551615, "edge": 9007199254740993,
    "huge": 123456789012345678901234567890, "twice": 1, "twice": 2, "größe": 3}"#;

/// None is unknown: neither the condition nor its negation holds.
pub fn truth(sql: &str, message: &Message<'_>) -> Option<bool> {
    let holds = |sql| {
        run(&rule(json!({ "from": { "topic": "a/+user/#rest" }, "where": sql, "to": {} })), message) != ["filtered"]
    };
    let (is_true, is_false) = (holds(sql.to_owned()), holds(format!("NOT ({sql})")));
    assert!(!(is_true && is_false), "{sql}");
    (is_true || is_false).then_some(is_true)
}

#[track_caller]
fn expect(expected: Option<bool>, message: &Message<'_>, conditions: &[&str]) {
    conditions.iter().for_each(|sql| assert_eq!(truth(sql, message), expected, "{sql}"));
}

#[test]
fn these_are_true() {
    let conditions = [
        "payload.n = 5.0 and payload.n != 6 and payload.n <= 5 and payload.n == 5",
        "payload.f = 1.5 AND payload.f > -1e3",
        "payload.n BETWEEN 5 AND 6 AND payload.n NOT BETWEEN 6 AND 7",
        "payload.n IN (NULL, 5) AND payload.n NOT IN (1, 2)",
        "payload.s LIKE 'Pr_ss%' AND payload.s ILIKE 'PRÉSS_1' AND payload.s NOT LIKE 'pr%'",
        "'5%' LIKE '5!%' ESCAPE '!' AND 'ab' NOT LIKE 'a.'",
        "payload.n / 2 = 2.5 AND payload.n % 2 = 1 AND 2 + payload.n * 2 - 1 = 11",
        "payload.yes AND payload.yes = TRUE AND payload.missing IS NOT TRUE",
        "payload.nil IS NULL AND payload.missing.deeper IS NULL AND payload.list IS NOT NULL",
        "payload.missing IS DISTINCT FROM 1 AND payload.missing IS NOT DISTINCT FROM NULL",
        r#"payload."odd key" = 1 AND payload['odd key'] = 1 AND payload.größe = 3"#,
        "payload.list[0] = 1 AND payload.list[1].a[0] = 7 AND payload.list[2] IS NULL",
        "payload.order.select = 2 AND payload.twice = 2",
        "lower(payload.s) LIKE 'préss%' AND UPPER(rest) = 'X/Y' AND trim(' a ') = 'a'",
        "length(payload.s) = 7 AND length(payload.list) = 2 AND abs(-payload.n) = 5",
        "round(payload.f) = 2 AND floor(payload.f) = 1 AND ceil(payload.f) = 2",
        "coalesce(payload.missing, payload.nil, 3) = 3 AND user || '-' || payload.n = '12-5'",
        "payload.big > 18446744073709551614 AND payload.edge > 9007199254740992 AND payload.edge > 9007199254740992.0",
        "payload.huge = 123456789012345678901234567890 AND payload.huge * payload.huge > 1e58",
        "user = '12' AND user > 9 AND topic = 'a/12/x/y' AND key = topic",
        "now_ms = 1700000000045 AND now > '2023-11'",
        "payload.missing = 1 OR TRUE",
    ];
    expect(Some(true), &mqtt("a/12/x/y", BODY), &conditions);
}

#[test]
fn null_and_mixed_types_are_unknown() {
    let conditions = [
        "payload.missing = 1",
        "payload.nil <> 1",
        "payload.digits > 80",
        "payload.n = '5'",
        "payload.list = 1",
        "payload.n",
        "payload.n / 0 = 1",
        "payload.n % 0 = 1",
        "payload.n IN (1, NULL)",
        "payload.missing LIKE '%'",
        "payload.missing = 1 AND TRUE",
        "payload.missing = 1 OR FALSE",
        "rest > 1",
        "headers.absent <> ''",
    ];
    expect(None, &mqtt("a/12/x/y", BODY), &conditions);
    expect(Some(false), &mqtt("a/12", BODY), &["payload.missing = 1 AND FALSE", "payload.n BETWEEN NULL AND 4"]);
}

#[test]
fn the_payload_itself_is_a_value_if_it_is_json() {
    expect(Some(true), &mqtt("a/b", " 81.5\n"), &["payload > 80"]);
    expect(Some(true), &mqtt("a/b", "\"on\""), &["payload = 'on'"]);
    expect(None, &mqtt("a/b", "on"), &["payload = 'on'", "payload.a = 1"]);
    expect(Some(true), &mqtt("a/b", "on"), &["payload IS NULL", "payload.a = 1 OR user = 'b'"]);
}

#[test]
fn headers_read_alike_in_both_protocols() {
    let conditions = [
        "headers.level > 9 AND headers.level = '10' AND headers.level <> '' AND headers.level LIKE '1%'",
        r#"headers."x-unit" = 'bar' AND headers.LEVEL IS NULL AND headers.ok AND headers.ratio = 0.1"#,
        "topic = 'a/b/c' AND user = 'b'",
    ];
    let mut block = Vec::new();
    for (name, value) in [("level", "10"), ("x-unit", "bar"), ("ok", "true"), ("ratio", "0.1"), ("level", "1")] {
        Property::User(name.as_bytes(), value.as_bytes()).write(&mut block);
    }
    expect(Some(true), &Message { properties: &block, ..mqtt("a/b/c", "") }, &conditions);
    let typed =
        [("level", Value::I32(10)), ("x-unit", string("bar")), ("ok", Value::Bool(1)), ("ratio", Value::F32(0.1))];
    expect(Some(true), &amqp("a.b.c", &headers(&typed), ""), &conditions);
}

#[test]
fn a_chain_may_be_long() {
    let chain: Vec<_> = (0..800).map(|number| format!("payload = {number}")).collect();
    assert_eq!(truth(&chain.join(" OR "), &mqtt("a/b", "799")), Some(true));
}
