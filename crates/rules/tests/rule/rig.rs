//! Builds a rule from a route's table, and messages to put through it.

use std::io;
use std::path::Path;

use corelane_core::{Message, Millis, Protocol, Stored};
use corelane_rules::{Blueprint, Machine, Miss, Mistake, Outcome, Rule, Surroundings, TlsSpec, Workbench};
use corelane_wire::amqp::{self, Table, write_field};
use serde_json::{Value, json};

/// 2023-11-14T22:13:20.045Z
pub const NOW: Millis = 1_700_000_000_045;

struct BareMachine;

impl Machine for BareMachine {
    fn directory(&self) -> &Path {
        Path::new("/")
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn read(&self, _: &Path) -> io::Result<String> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn check_tls(&self, _: &TlsSpec) -> Result<(), String> {
        Ok(())
    }
}

pub fn try_rule(route: Value) -> Result<Rule, Mistake> {
    let links = json!({
        "head-office": { "url": "mqtt://127.0.0.1" },
        "rabbit": { "url": "amqp://127.0.0.1" },
        "events": { "url": "kafka://127.0.0.1:9092" },
    });
    let document = [("link".into(), links), ("route".into(), json!({ "r": route }))].into_iter().collect();
    let surroundings = Surroundings { mqtt_vhost: "/".into(), has_kafka: true };
    let blueprint = Blueprint::read(document, surroundings, &BareMachine).map_err(|mut all| all.remove(0))?;
    Rule::compile(&blueprint.plan().routes["r"])
}

#[track_caller]
pub fn rule(route: Value) -> Rule {
    try_rule(route).unwrap()
}

pub fn mqtt<'a>(topic: &'a str, body: &'a str) -> Message<'a> {
    Message::new(Protocol::Mqtt, topic.as_bytes(), body.as_bytes())
}

pub fn amqp<'a>(key: &'a str, properties: &'a [u8], body: &'a str) -> Message<'a> {
    Message { properties, ..Message::new(Protocol::Amqp, key.as_bytes(), body.as_bytes()) }
}

/// AMQP properties that have these headers.
pub fn headers(fields: &[(&str, amqp::Value<'_>)]) -> Vec<u8> {
    let mut table = Vec::new();
    fields.iter().for_each(|(name, value)| write_field(&mut table, name, *value));
    written(amqp::Properties { headers: Some(Table::from_validated(&table)), ..<_>::default() })
}

pub fn written(properties: amqp::Properties<'_>) -> Vec<u8> {
    let mut raw = Vec::new();
    properties.write(&mut raw);
    raw
}

pub fn string(text: &str) -> amqp::Value<'_> {
    amqp::Value::String(text.as_bytes())
}

pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

pub fn header<'a>(message: &Message<'a>, name: &str) -> Option<amqp::Value<'a>> {
    amqp::Properties::parse(message.properties).unwrap().headers?.get(name)
}

/// Each outcome as one line.
pub fn run(rule: &Rule, message: &Message<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    Workbench::default().read(message, NOW).apply(rule, &mut |outcome| lines.push(line(outcome)));
    lines
}

pub fn line(outcome: Outcome<'_>) -> String {
    let show = |message: &Message<'_>| format!("{} {}", text(message.name), text(message.body)).trim_end().to_owned();
    match outcome {
        Outcome::To(message) => show(message),
        Outcome::Otherwise(message, _) => format!("otherwise {}", show(message)),
        Outcome::Dropped(Miss::Filtered) => "filtered".into(),
        Outcome::Dropped(Miss::CannotReshape(cause)) => format!("dropped: {cause}"),
    }
}

/// The one message that goes to `to` or to `otherwise`.
#[track_caller]
pub fn output(rule: &Rule, message: &Message<'_>) -> Stored {
    let mut outputs = Vec::new();
    Workbench::default().read(message, NOW).apply(rule, &mut |outcome| match outcome {
        Outcome::To(message) | Outcome::Otherwise(message, _) => outputs.push(Stored::new(message)),
        Outcome::Dropped(miss) => panic!("{miss:?}"),
    });
    assert_eq!(outputs.len(), 1);
    outputs.remove(0)
}
