//! The names that conditions and templates may use, and what they stand for in one message.

use std::borrow::Cow;

use corelane_core::{Message, Millis, Protocol};
use corelane_wire::{amqp, mqtt};

use super::json::{Json, Kind, Step};
use super::value::Value;
use super::wildcards::{Capture, Wildcard};
use crate::kafka;
use crate::spelling::did_you_mean;

#[derive(Clone, Debug)]
pub enum Field {
    Payload(Vec<Step>),
    Header(String),
    Topic,
    Key,
    Captured { index: usize, spans_levels: bool },
    Now,
    NowMs,
}

const BUILT_IN: [&str; 6] = ["payload", "headers", "topic", "key", "now", "now_ms"];

/// The names that one route knows. It notes whether any part of the route asks for the payload.
pub struct Vocabulary<'a> {
    wildcards: &'a [Wildcard],
    pub reads_payload: bool,
}

impl<'a> Vocabulary<'a> {
    pub fn new(wildcards: &'a [Wildcard]) -> Self {
        Self { wildcards, reads_payload: false }
    }

    pub fn knows(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.wildcards.iter().map(|wildcard| wildcard.name.as_str()).chain(BUILT_IN)
    }

    pub fn resolve(&mut self, name: &str, path: Vec<Step>) -> Result<Field, String> {
        let field = match (self.wildcards.iter().position(|wildcard| wildcard.name == name), name) {
            (Some(index), _) => Field::Captured { index, spans_levels: self.wildcards[index].spans_levels },
            (_, "payload") => {
                self.reads_payload = true;
                return Ok(Field::Payload(path));
            }
            (_, "headers") => return header_name(&path).map(Field::Header),
            (_, "topic") => Field::Topic,
            (_, "key") => Field::Key,
            (_, "now") => Field::Now,
            (_, "now_ms") => Field::NowMs,
            _ => return Err(format!("`{name}` is not known ({})", self.likely_fix(name))),
        };
        if path.is_empty() { Ok(field) } else { Err(format!("`{name}` has no fields (`payload` and `headers` have)")) }
    }

    fn likely_fix(&self, name: &str) -> String {
        did_you_mean(name, self.names()).unwrap_or_else(|| {
            format!(
                "a field of the payload is `payload.{name}`, and a wildcard gets its name in `from`, as in `+{name}`; \
                 this route knows {}",
                self.names().collect::<Vec<_>>().join(", ")
            )
        })
    }
}

/// Headers do not nest, so a dot is part of the name.
fn header_name(path: &[Step]) -> Result<String, String> {
    let keys = path.iter().map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None });
    let keys = keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
    keys.map(|keys| keys.join(".")).ok_or_else(|| "`headers` takes the name of one, as in `headers.Priority`".into())
}

/// One message, or one element of it, as a route sees it.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub message: &'a Message<'a>,
    /// The message's name in the form of the route's source, whichever protocol it was published with.
    pub name: &'a [u8],
    pub separator: u8,
    pub is_kafka_record: bool,
    pub captures: &'a [Capture],
    /// None if it is not JSON, or if the route does not read it.
    pub payload: Option<Json<'a>>,
    pub now: Millis,
}

impl<'a> Scope<'a> {
    pub fn value(&self, field: &Field) -> Value<'a> {
        let loose = |text| Value::Loose(Cow::Borrowed(text));
        match field {
            Field::Payload(path) => self.json(path).map_or(Value::Null, Value::of_json),
            Field::Header(name) => self.header(name.as_bytes()),
            Field::Key if self.is_kafka_record => self.header(kafka::KEY),
            Field::Topic | Field::Key => loose(self.name),
            Field::Captured { index, .. } => self.captured(*index).map_or(Value::Null, loose),
            Field::Now => {
                let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(self.now);
                Value::Text(humantime::format_rfc3339_millis(time).to_string().into_bytes().into())
            }
            Field::NowMs => Value::integer(self.now),
        }
    }

    /// The field as it is put into a template. A number of the payload keeps its digits.
    #[inline]
    pub fn text(&self, field: &Field) -> Option<Cow<'a, [u8]>> {
        match field {
            Field::Captured { index, .. } => self.captured(*index).map(Cow::Borrowed),
            Field::Payload(path) => {
                self.json(path).filter(|value| value.kind() != Kind::Null).map(|it| it.content().into())
            }
            _ => self.value(field).into_text(),
        }
    }

    pub fn json(&self, path: &[Step]) -> Option<Json<'a>> {
        self.payload?.at(path)
    }

    #[inline]
    fn captured(&self, index: usize) -> Option<&'a [u8]> {
        match self.captures.get(index)? {
            Capture::Missing => None,
            Capture::NoLevels => Some(&[]),
            Capture::Text(range) => self.name.get(range.clone()),
        }
    }

    /// The first of that name, which is also the one that a translation keeps.
    fn header(&self, name: &[u8]) -> Value<'a> {
        let raw = self.message.properties;
        let found = match self.message.meta.origin {
            Protocol::Mqtt => mqtt::Properties::from_validated(raw).iter().find_map(|property| match property {
                mqtt::Property::User(found, value) if found == name => Some(amqp::Value::String(value)),
                _ => None,
            }),
            Protocol::Amqp => amqp::Properties::parse(raw).ok().and_then(|properties| properties.headers?.get(name)),
        };
        found.map_or(Value::Null, Value::of_header)
    }
}
