//! The routes that the documentation shows.

use corelane_core::Protocol;
use corelane_rules::Intake;
use corelane_wire::amqp::Properties;
use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn named_wildcards_carry_levels_over() {
    let rule = rule(json!({
        "from": { "topic": "enterprise/+site/+area/+line/+cell/telemetry" },
        "to": { "link": "head-office", "topic": "plants/$site/$area/$line/$cell" },
    }));
    assert_eq!(*rule.intake(), Intake::Filters(vec!["enterprise/+/+/+/+/telemetry".into()]));
    assert!(!rule.reshapes());
    assert_eq!(run(&rule, &mqtt("enterprise/hh/a/1/c7/telemetry", "not json")), ["plants/hh/a/1/c7 not json"]);
}

#[test]
fn orders_come_in_under_another_topic() {
    let rule = rule(json!({
        "from": { "link": "head-office", "topic": "backend/erp/orders" },
        "to": { "topic": "enterprise/backend/erp/orders" },
    }));
    assert_eq!(run(&rule, &mqtt("backend/erp/orders", "7")), ["enterprise/backend/erp/orders 7"]);
}

#[test]
fn overheating_is_filtered_flattened_and_stamped() {
    let rule = rule(json!({
        "from": { "topic": "enterprise/+site/#" },
        "where": "payload.motor.temperature > 80 AND site <> 'lab'",
        "flatten": true,
        "set": { "site": "$site", "timestamp": "${now}" },
        "to": { "exchange": "x.cm.alarm", "routing_key": "$site.overheated" },
    }));
    let hot = r#"{"motor": {"temperature": 80.50}}"#;
    assert_eq!(
        run(&rule, &mqtt("enterprise/hh/m", hot)),
        [r#"hh.overheated {"motor.temperature":80.50,"site":"hh","timestamp":"2023-11-14T22:13:20.045Z"}"#]
    );
    assert_eq!(output(&rule, &mqtt("enterprise/hh", hot)).message().exchange, b"x.cm.alarm");
    assert_eq!(run(&rule, &mqtt("enterprise/lab/m", hot)), ["filtered"]);
    for body in [r#"{"motor": {"temperature": 80}}"#, r#"{"motor": 99}"#, "{}", "hot", ""] {
        assert_eq!(run(&rule, &mqtt("enterprise/hh/m", body)), ["filtered"], "{body}");
    }
}

#[test]
fn an_array_is_split_by_device() {
    let rule = rule(json!({
        "from": { "exchange": "x.connectivity.measurements", "binding_key": "received" },
        "split": true,
        "to": { "topic": "measurements/${payload.deviceId}" },
    }));
    assert_eq!(
        run(&rule, &amqp("received", &[0, 0], r#"[{"deviceId": "a", "v": 1.10}, {}, {"deviceId": 7} ]"#)),
        [
            r#"measurements/a {"deviceId": "a", "v": 1.10}"#,
            "dropped: `${payload.deviceId}` has no value",
            r#"measurements/7 {"deviceId": 7}"#
        ]
    );
}

#[test]
fn only_json_is_batched() {
    let rule = rule(json!({
        "from": { "topic": "measurements/#" },
        "batch": { "max": 500, "within": "200ms" },
        "to": { "exchange": "x.cm.measurement", "routing_key": "created" },
    }));
    assert_eq!(run(&rule, &mqtt("measurements/a", "\u{FEFF} {\"v\": 1e3}\n")), [r#"created {"v": 1e3}"#]);
    for body in ["1,2", "", "{", "1]"] {
        assert_eq!(run(&rule, &mqtt("measurements/a", body)), ["dropped: the payload is not JSON"], "{body}");
    }
}

#[test]
fn signals_go_to_telemetry() {
    let signals = json!(["telemetry.object-1.signal-1", { "regex": r"^press-\d+\.motor\.", "topics": ["+"] }]);
    let rule = rule(json!({ "from": { "signals": signals }, "to": { "link": "head-office" } }));
    assert_eq!(*rule.intake(), Intake::Filters(vec!["+".into(), "telemetry".into()]));
    let body = r#"{"object-1": {"signal-1": 1.0, "signal-2": 2}, "motor": {"rpm": 900}}"#;
    assert_eq!(run(&rule, &mqtt("telemetry", body)), [r#"/telemetry {"signal-1":1.0}"#]);
    assert_eq!(run(&rule, &mqtt("press-12", body)), [r#"/telemetry {"press-12.motor.rpm":900}"#]);
    assert_eq!(run(&rule, &mqtt("oven", body)), ["filtered"]);
}

pub fn jobs() -> Value {
    json!({
        "from": { "link": "events", "pattern": "^mes_iotevent_(dataplatform|factoryautomation)_.*" },
        "where": "headers.IoTEventDefinitionName <> ''",
        "to": { "queue": "events.jobs", "priority": "${headers.Priority:-0}" },
        "otherwise": { "link": "events", "topic": "mes_dp_iotevents_dlq" },
    })
}

#[test]
fn jobs_get_their_priority() {
    let named = ("IoTEventDefinitionName", string("Scrap"));
    for (properties, priority) in [(headers(&[named, ("Priority", string("7"))]), 7), (headers(&[named]), 0)] {
        let job = output(&rule(jobs()), &amqp("mes_iotevent_dataplatform_a", &properties, "job"));
        let job = job.message();
        assert_eq!((text(job.exchange), text(job.name), job.meta.priority), ("", "events.jobs", priority));
        let properties = Properties::parse(job.properties).unwrap();
        assert_eq!((properties.priority, properties.delivery_mode), (Some(priority), Some(2)));
    }
}

#[test]
fn a_dead_letter_keeps_its_key_headers_and_value() {
    for properties in [
        headers(&[("x-kafka-key", string("k/1")), ("IoTEventDefinitionName", string(""))]),
        headers(&[("Other", string("no key"))]),
        headers(&[("IoTEventDefinitionName", string("Scrap")), ("Priority", string("high"))]),
    ] {
        let letter = output(&rule(jobs()), &amqp("mes_iotevent_dataplatform_a", &properties, "\u{1}"));
        let letter = letter.message();
        assert_eq!((letter.meta.origin, text(letter.name)), (Protocol::Amqp, "mes_dp_iotevents_dlq"));
        assert_eq!(letter.body, [1]);
        assert_eq!(
            Properties::parse(letter.properties).unwrap().headers,
            Properties::parse(&properties).unwrap().headers
        );
    }
}
