use corelane_rules::{Outcome, Workbench};
use serde_json::json;

use crate::examples::jobs;
use crate::rig::*;

#[test]
fn a_warm_workbench_allocates_nothing() {
    let properties = headers(&[("IoTEventDefinitionName", string("Scrap")), ("Priority", string("7"))]);
    let body = r#"{"motor": {"temperature": 80.5, "state": "on"}, "list": [1, 2, 3]}"#;
    let from = json!({ "topic": "a/+site/#rest" });
    let sql = "payload.motor.temperature > 80 AND site <> 'lab' AND payload.motor.state LIKE 'o%'";
    for (route, message) in [
        (json!({ "from": from, "to": { "topic": "b/$site/$rest" } }), mqtt("a/hh/x/y", body)),
        (json!({ "from": from, "where": sql, "to": { "exchange": "x" } }), mqtt("a/hh/x/y", body)),
        (json!({ "from": from, "flatten": true, "set": { "s": "$site" }, "to": {} }), mqtt("a/hh/x/y", body)),
        (jobs(), amqp("mes_iotevent_dataplatform_a", &properties, body)),
    ] {
        let (rule, mut bench, mut sent) = (rule(route.clone()), Workbench::default(), 0);
        let mut pass =
            || bench.read(&message, NOW).apply(&rule, &mut |it| sent += u32::from(matches!(it, Outcome::To(_))));
        (0..3).for_each(|_| pass());
        assert_eq!(allocation_counter::measure(pass).count_total, 0, "{route}");
        assert_eq!(sent, 4);
    }
}

#[test]
fn a_payload_that_no_rule_reads_is_not_copied() {
    let rule = rule(json!({ "from": { "topic": "+site" }, "where": "site = 'a'", "to": { "topic": "b" } }));
    let body = "1".repeat(100_000);
    let cold =
        allocation_counter::measure(|| Workbench::default().read(&mqtt("a", &body), NOW).apply(&rule, &mut |_| {}));
    assert!(cold.bytes_total < 2000, "{cold:?}");
}
