//! Random input against simple models. A failure names its seed.

use corelane_core::Message;
use corelane_rules::{Outcome, Workbench};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::conditions::truth;
use crate::payloads::reshaping;
use crate::rig::*;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn word(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pick(rng, pieces)).collect()
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    let string = |rng: &mut Rng| word(rng, &["a", "b", "\"", "\\", "\n", "é", "😀", "{", "]", ",", ":", " ", "\0"], 40);
    match rng.u8(..if depth == 0 { 5 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (f64::from(rng.i32(..)) / 8.0).into(),
        4 => string(rng).into(),
        5 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect::<Vec<_>>().into(),
        _ => Value::Object((0..rng.u8(..4)).map(|_| (string(rng), value(rng, depth - 1))).collect()),
    }
}

fn flatten(prefix: &str, object: &Value, flat: &mut Map<String, Value>) {
    for (key, member) in object.as_object().unwrap() {
        match member.as_object() {
            Some(members) if !members.is_empty() => flatten(&format!("{prefix}{key}."), member, flat),
            _ => drop(flat.insert(format!("{prefix}{key}"), member.clone())),
        }
    }
}

#[test]
fn split_and_flatten_agree_with_serde_json() {
    let rule = reshaping(json!({ "split": true, "flatten": true }));
    let mut bench = Workbench::default();
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let elements: Vec<_> = (0..rng.u8(..4)).map(|_| json!({ "k": value(rng, 4), "l": value(rng, 2) })).collect();
        let body = if rng.bool() { format!("{:#}", json!(elements)) } else { json!(elements).to_string() };
        let mut outputs = Vec::new();
        bench.read(&mqtt("a/b", &body), NOW).apply(&rule, &mut |outcome| match outcome {
            Outcome::To(sent) => outputs.push(serde_json::from_slice::<Map<_, _>>(sent.body).unwrap()),
            other => panic!("seed {seed}: {other:?}"),
        });
        let mut expected = vec![Map::new(); elements.len()];
        elements.iter().zip(&mut expected).for_each(|(element, flat)| flatten("", element, flat));
        assert_eq!(outputs, expected, "seed {seed}");
    }
}

#[test]
fn a_damaged_payload_is_batched_only_if_it_is_still_json() {
    let rule = reshaping(json!({ "batch": { "max": 2 } }));
    let mut bench = Workbench::default();
    for seed in 0..30_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut body = value(rng, 2).to_string().into_bytes();
        let (at, byte) = (rng.usize(..body.len()), pick(rng, b"\"\\{}[],:.-e01 tn\0\t\x0C\xFF"));
        match rng.u8(..4) {
            0 => body[at] = byte,
            1 => body.insert(at + rng.usize(..2), byte),
            2 => drop(body.remove(at)),
            _ => body.truncate(at),
        }
        let mut sent = None;
        bench.read(&Message { body: &body, ..mqtt("a/b", "") }, NOW).apply(&rule, &mut |outcome| {
            if let Outcome::To(message) = outcome {
                sent = Some(serde_json::from_slice::<Value>(message.body).map_err(|error| error.to_string()));
            }
        });
        assert_eq!(sent, serde_json::from_slice(&body).ok().map(Ok), "seed {seed}: {}", body.escape_ascii());
    }
}

#[test]
fn a_name_that_is_sent_has_the_levels_of_its_template() {
    let targets = [
        (json!({ "topic": "x/$a/${payload}/y" }), '/', ['+', '#']),
        (json!({ "exchange": "x", "routing_key": "x.$a.${payload}.y" }), '.', ['*', '#']),
    ];
    for (to, separator, [single, multi]) in targets {
        let rule = rule(json!({ "from": { "topic": "t/+a" }, "to": to }));
        for seed in 0..3000 {
            let rng = &mut Rng::with_seed(seed);
            let level = word(rng, &["a", "é", ".", "*", "$"], 3);
            let field = word(rng, &["a", "é", " ", ".", "*", "/", "+", "#", "\0"], 3);
            let body = json!(field).to_string();
            let lines = run(&rule, &mqtt(&format!("t/{level}"), &body));
            if format!("{level}{field}").contains([separator, single, multi, '\0']) {
                assert!(lines[0].starts_with("dropped"), "seed {seed}: {lines:?}");
            } else {
                assert_eq!(lines, [["x", &level, &field, "y "].join(&separator.to_string()) + &body], "seed {seed}");
            }
        }
    }
}

/// With false as 0, unknown as 1 and true as 2, AND is the least and OR the greatest.
fn logic(rng: &mut Rng, depth: u8) -> (String, u8) {
    if depth == 0 {
        let (sql, rank) = pick(rng, &[("payload.a > 1", 0), ("payload.b = 1", 1), ("payload.a IN (1, 2)", 2)]);
        return (sql.into(), rank);
    }
    let ((left, left_rank), (right, right_rank)) = (logic(rng, depth - 1), logic(rng, depth - 1));
    match rng.u8(..5) {
        0 | 1 => (format!("({left} AND {right})"), left_rank.min(right_rank)),
        2 | 3 => (format!("({left} OR {right})"), left_rank.max(right_rank)),
        _ => (format!("(NOT {left})"), 2 - left_rank),
    }
}

#[test]
fn logic_has_three_values() {
    for seed in 0..200 {
        let (sql, rank) = logic(&mut Rng::with_seed(seed), 3);
        assert_eq!(truth(&sql, &mqtt("a/b", r#"{"a": 1}"#)), (rank != 1).then_some(rank == 2), "seed {seed}: {sql}");
    }
}

#[test]
fn any_text_is_a_rule_or_a_mistake() {
    let pieces = ["$", "${", "}", "payload", "site", ".", "[", "]", "0", "\"", "'", ":-", "é", " ", "=", "(", ")", "-"];
    let mut accepted = 0;
    for seed in 0..4000 {
        let text = word(&mut Rng::with_seed(seed), &pieces, 6);
        for (key, value) in [("where", json!(text)), ("otherwise", json!({ "topic": text }))] {
            if let Ok(rule) =
                try_rule(json!({ "from": { "topic": "+site" }, "to": { "topic": "${payload}" }, key: value }))
            {
                assert_eq!(run(&rule, &mqtt("a", "[1]")).len(), 1, "seed {seed}");
                accepted += 1;
            }
        }
    }
    assert!(accepted > 100);
}
