use serde_json::{Value, json};

use crate::rig::*;

#[track_caller]
fn expect(key: &str, value: Value, path: &str, advice: &str) {
    let mut route = json!({ "from": { "topic": "a/+site" }, "to": { "topic": "b" } });
    route[key] = value;
    let Err(mistake) = try_rule(route.clone()) else { panic!("accepted {route}") };
    assert_eq!(mistake.path.join("."), format!("route.r.{path}"), "{mistake}");
    assert!(mistake.text.contains(advice), "{mistake}");
}

#[test]
fn a_condition_s_mistake_comes_with_its_fix() {
    for (sql, advice) in [
        ("paylod.a > 1", "did you mean `payload`?"),
        ("header.a > 1", "did you mean `headers`?"),
        ("sight = 'a'", "this route knows site, payload"),
        ("temperature > 80", "`payload.temperature`"),
        (r#"site = "lab""#, "`'lab'`"),
        ("$site = 'lab'", "without `$`"),
        ("payload.signal-1 > 1", r#"`"signal-1"`"#),
        ("headers.x-unit = 'a'", r#"`"x-unit"`"#),
        ("lowr(site) = 'a'", "did you mean `lower`?"),
        ("abs(1, 2) = 1", "takes one value"),
        ("payload.a >", "not a SQL condition"),
        ("site = 'lab", "not a SQL condition"),
        ("site = 'a' site = 'b'", "AND or OR"),
        ("payload.a + 1", "true or false"),
        ("payload.a = NULL", "IS NULL"),
        ("site.x = 1", "has no fields"),
        ("site IN (SELECT 1)", "cannot have this SQL"),
        ("site LIKE topic", "single quotes"),
    ] {
        expect("where", json!(sql), "where", advice);
    }
}

#[test]
fn a_condition_cannot_exhaust_the_stack() {
    let nested = |opening: &str, closing: &str| format!("{}TRUE{}", opening.repeat(2000), closing.repeat(2000));
    for sql in [nested("(", ")"), nested("abs(", ")"), nested("1+", ""), nested("1+1+1+1+", ""), nested("- ", "")] {
        expect("where", json!(sql), "where", "nests more than");
    }
    // sqlparser has other readings to try for these, and may report one of them instead.
    for sql in [nested("NOT ", ""), nested("CASE ", ""), nested("(SELECT", ")"), nested("site[", "]")] {
        expect("where", json!(sql), "where", "");
    }
    expect("where", json!(nested("((((((", "))))))")), "where", "longer than");
}

#[test]
fn a_template_s_mistake_comes_with_its_fix() {
    for (topic, advice) in [
        ("b/$sit", "`$sit` is not known (did you mean `site`?)"),
        ("b/$site_x", "`${site}_x`"),
        ("$SYS/b", "`$$SYS`"),
        ("$aws/things", "`$$`"),
        ("b/$", "`$$`"),
        ("b/$payload.id", "`${payload.id}`"),
        ("b/${payload.id", "not closed"),
        ("b/${payload..id}", "holds no path"),
        ("b/${headers.a:-${site}}", "plain text"),
        ("b/+site", "write `$site` here"),
        ("b/${headers.a:-#}", "without `+` or `#`"),
    ] {
        expect("to", json!({ "topic": topic }), "to.topic", advice);
    }
    expect("otherwise", json!({ "link": "events", "topic": "a/b" }), "otherwise.topic", "Kafka topic");
    expect("to", json!({ "queue": "q", "priority": "${headers.p:-high}" }), "to.priority", "0 to 255");
    expect("set", json!({ "k": ["$nope"] }), "set.k", "`$nope`");
}

#[test]
fn a_source_s_mistake_comes_with_its_fix() {
    for (topic, advice) in [
        ("a/+x/+x", "two wildcards"),
        ("a/#rest/b", "last level"),
        ("a/+my-site", "letters"),
        ("+payload", "another name"),
    ] {
        expect("from", json!({ "topic": topic }), "from.topic", advice);
    }
    expect("from", json!({ "link": "events", "pattern": "(" }), "from.pattern", "unclosed group");
    expect("from", json!({ "signals": ["a/+.x"] }), "from.signals.0", "regex");
}
