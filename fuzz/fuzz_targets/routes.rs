//! A route with wildcards, a condition and templates, and a message through it.
//!
//! The first byte picks the source, the destination and the reshaping. The lines after it are the [`Case`].
#![no_main]

use std::io;
use std::path::Path;

use corelane_core::{Message, Millis, Protocol};
use corelane_rules::{Blueprint, Intake, Machine, Outcome, Rule, Surroundings, TlsSpec, Workbench};
use corelane_wire::{amqp, mqtt};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const NOW: Millis = 1_800_000_000_000;
const SOURCE: u8 = 0b11;
const FROM_EXCHANGE: u8 = 1;
const FROM_SIGNALS: u8 = 2;
const TO_EXCHANGE: u8 = 4;
const SPLIT: u8 = 8;
const FLATTEN: u8 = 16;
const BATCH: u8 = 32;

libfuzzer_sys::fuzz_target!(init: corelane_fuzz::sow("routes", seeds()), |input: &[u8]| {
    if let Some(case) = Case::read(input)
        && let Some(rule) = case.rule()
    {
        case.check(&rule);
    }
});

/// A part of the route that is empty is left out.
struct Case<'a> {
    flags: u8,
    filter: &'a str,
    condition: &'a str,
    template: &'a str,
    assignment: &'a str,
    otherwise: &'a str,
    /// What the wildcards match, and the value of the header `h`.
    word: &'a str,
    payload: &'a [u8],
}

/// An outcome that owns its bytes.
#[derive(Debug, PartialEq)]
enum Sent {
    To { name: Vec<u8>, body: Vec<u8> },
    Otherwise { body: Vec<u8> },
    Dropped,
}

impl<'a> Case<'a> {
    fn read(input: &'a [u8]) -> Option<Self> {
        let (&flags, rest) = input.split_first()?;
        let mut lines = rest.splitn(7, |byte| *byte == b'\n');
        let mut text = || str::from_utf8(lines.next()?).ok();
        let (filter, condition, template, assignment, otherwise, word) =
            (text()?, text()?, text()?, text()?, text()?, text()?);
        Some(Self { flags, filter, condition, template, assignment, otherwise, word, payload: lines.next()? })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn rule(&self) -> Option<Rule> {
        let from = match self.flags & SOURCE {
            FROM_EXCHANGE => json!({ "exchange": "in", "binding_key": self.filter }),
            FROM_SIGNALS => json!({ "signals": self.filter.split(',').collect::<Vec<_>>() }),
            _ => json!({ "topic": self.filter }),
        };
        let to = match self.has(TO_EXCHANGE) {
            true => json!({ "exchange": "out", "routing_key": self.template, "priority": "${headers.p:-1}" }),
            false => json!({ "topic": self.template }),
        };
        let optional = [
            (!self.condition.is_empty(), "where", json!(self.condition)),
            (!self.assignment.is_empty(), "set", json!({ "a": self.assignment })),
            (!self.otherwise.is_empty(), "otherwise", json!({ "topic": self.otherwise })),
            (self.has(SPLIT), "split", json!(true)),
            (self.has(FLATTEN), "flatten", json!(true)),
            (self.has(BATCH), "batch", json!({ "max": 2 })),
        ];
        let mut route = json!({ "from": from, "to": to });
        optional.into_iter().filter(|(is_used, ..)| *is_used).for_each(|(_, key, value)| route[key] = value);
        let document = [("route".into(), json!({ "r": route }))].into_iter().collect();
        let surroundings = Surroundings { mqtt_vhost: "/".into(), has_kafka: false };
        let blueprint = Blueprint::read(document, surroundings, &BareMachine).ok()?;
        Some(Rule::compile(&blueprint.plan().routes["r"]).expect("a route that was accepted compiles"))
    }

    /// A legal name that the rule's source matches.
    fn name(&self, rule: &Rule) -> Option<(Protocol, String)> {
        let (origin, pattern, separator, single) = match rule.intake() {
            Intake::Filters(filters) => (Protocol::Mqtt, filters.first()?, "/", "+"),
            Intake::Exchange { binding_key, .. } => (Protocol::Amqp, binding_key, ".", "*"),
            _ => return None,
        };
        let levels = pattern.split(separator).filter_map(|level| match level {
            "#" => Some(self.word).filter(|word| !word.is_empty()),
            _ if level == single => self.word.split(separator).next(),
            _ => Some(level),
        });
        let name = levels.collect::<Vec<_>>().join(separator);
        let is_hidden = name.starts_with('$') && !pattern.starts_with('$');
        let is_legal = match origin {
            Protocol::Mqtt => mqtt::is_topic_name(name.as_bytes()) && !is_hidden,
            Protocol::Amqp => name.len() <= amqp::MAX_SHORT_STRING_BYTES,
        };
        is_legal.then_some((origin, name))
    }

    fn properties(&self, origin: Protocol) -> Vec<u8> {
        let word = self.word.as_bytes();
        match origin {
            Protocol::Amqp => corelane_fuzz::amqp::with_table(b"\xa0\0\x01t", &[("h", amqp::Value::String(word))]),
            Protocol::Mqtt if !mqtt::is_text(word) => Vec::new(),
            Protocol::Mqtt => [b"\x03\0\x01t\x26\0\x01h", &(word.len() as u16).to_be_bytes()[..], word].concat(),
        }
    }

    fn check(&self, rule: &Rule) {
        let Some((origin, name)) = self.name(rule) else { return };
        let properties = &self.properties(origin);
        let message = Message { properties, ..Message::new(origin, name.as_bytes(), self.payload) };
        let mut bench = Workbench::default();
        let sent = apply(rule, &message, &mut bench);

        // Nothing of one message is left on the bench for the next.
        apply(rule, &Message { body: br#"[{"a": {"b": "\n"}}, 2]"#, ..message }, &mut bench);
        assert_eq!(apply(rule, &message, &mut bench), sent);

        assert!(self.has(SPLIT) || sent.len() == 1);
        for sent in &sent {
            match sent {
                Sent::To { body, .. } if rule.reshapes() => assert!(is_json(body), "{}", body.escape_ascii()),
                Sent::Otherwise { .. } if self.has(SPLIT) => {}
                Sent::To { body, .. } | Sent::Otherwise { body } => assert_eq!(body, self.payload),
                Sent::Dropped => {}
            }
        }
        let mut renamed = Vec::new();
        if rule.renaming().is_some_and(|renaming| renaming.rename(message.name, &mut renamed)) {
            assert_eq!(sent, [Sent::To { name: renamed, body: self.payload.to_vec() }], "the short way differs");
        }
        if self.flags & (SOURCE | SPLIT | FLATTEN) == SPLIT && self.assignment.is_empty() {
            self.check_split(&sent);
        }
    }

    /// The elements are those that another parser finds.
    fn check_split(&self, sent: &[Sent]) {
        let Ok(Value::Array(elements)) = serde_json::from_slice(self.payload) else { return };
        assert_eq!(sent.len(), elements.len());
        for (sent, element) in sent.iter().zip(elements) {
            if let Sent::To { body, .. } | Sent::Otherwise { body } = sent {
                assert_eq!(serde_json::from_slice::<Value>(body).unwrap(), element);
            }
        }
    }
}

fn apply(rule: &Rule, message: &Message<'_>, bench: &mut Workbench) -> Vec<Sent> {
    let mut sent = Vec::new();
    bench.read(message, NOW).apply(rule, &mut |outcome| {
        if let Outcome::To(message) | Outcome::Otherwise(message, _) = outcome {
            assert_legal(message);
        }
        sent.push(match outcome {
            Outcome::To(message) => Sent::To { name: message.name.to_vec(), body: message.body.to_vec() },
            Outcome::Otherwise(message, _) => Sent::Otherwise { body: message.body.to_vec() },
            Outcome::Dropped(_) => Sent::Dropped,
        });
    });
    sent
}

fn assert_legal(message: &Message<'_>) {
    let is_legal = match message.meta.origin {
        Protocol::Mqtt => mqtt::is_topic_name(message.name),
        Protocol::Amqp => {
            message.name.len() <= amqp::MAX_SHORT_STRING_BYTES && amqp::Properties::parse(message.properties).is_ok()
        }
    };
    assert!(is_legal, "{message:?}");
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(bytes).is_ok()
}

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

fn seeds() -> Vec<Vec<u8>> {
    let object =
        r#"{"a": {"b": -1.5e3, "c": [true, null]}, "s": "x\u00e9\n", "n": 170141183460469231731687303715884105727}"#;
    let arithmetic =
        "abs(payload.n) + 1 > round(payload.a.b) * -payload.n / 7 % 3 - floor(1.5) OR ceil(now_ms) IS NULL";
    let text = "lower(site) || upper(headers.h) NOT LIKE 'a%!__' ESCAPE '!' AND trim(payload.s) ILIKE '%X_%'";
    let tests = "length(payload.a) BETWEEN 1 AND 2 AND coalesce(payload.a.c[1], 1) IN (1, 'a') IS DISTINCT FROM FALSE";
    let cases = [
        (0, ["p/+site/#rest", "", "q/$site/$rest", "", "", "a/b", "x"]),
        (0, ["p/+site", arithmetic, "$$q/${payload.s:-none}/$topic", "${payload.a}", "e/$site", "a", object]),
        (
            FLATTEN | TO_EXCHANGE,
            ["+site/#rest", text, "q.$rest.${headers.h}", "$now at ${payload.\"s\"}", "", "a", object],
        ),
        (FROM_EXCHANGE | BATCH, ["p.*site.#rest.z", tests, "q/$key/$rest", "${payload.z:-1}", "e", "a.b", object]),
        (SPLIT, ["p/#", "", "q/${payload[0]:-0}", "", "e", "", r#"[[1], {"a": "]"}, "\"", 1.10]"#]),
        (FROM_SIGNALS, ["p.a,p.a.c.0,p.s", "", "q", "${now_ms}", "", "", object]),
    ];
    cases.into_iter().map(|(flags, lines)| [&[flags], lines.join("\n").as_bytes()].concat()).collect()
}
