//! Writes a new payload: one JSON object, with the route's `set` applied.

use std::ops::Range;

use super::field::{Field, Scope, Vocabulary};
use super::json::{Kind, write_string};
use super::template::{Part, Template};
use super::{Fault, at};
use crate::Mistake;

/// Flattening repeats each key for all that is under it, so a small payload could make a huge one.
const MOST_GROWTH: usize = 64;
const MOST_ADDED_BYTES: usize = 16 << 20;
const ALWAYS_ALLOWED_BYTES: usize = 64 << 10;

/// The length that the keys and values made of a payload of this length may reach.
pub fn most_bytes_from(payload_len: usize) -> usize {
    ALWAYS_ALLOWED_BYTES + payload_len + (payload_len * MOST_GROWTH).min(MOST_ADDED_BYTES)
}

pub const TOO_LARGE: Fault<'_> = Fault { subject: "the payload", predicate: "would grow too much" };

/// A route's `set`.
pub struct Assignments(Vec<(String, Vec<Piece>)>);

/// A part of a value's JSON.
enum Piece {
    Fixed(String),
    String(Template),
}

#[derive(Default)]
pub struct ReshapeBuffers {
    object: Vec<u8>,
    values: Vec<u8>,
    /// Where the value of each assignment is, until it has been written.
    pending: Vec<Option<Range<usize>>>,
    text: Vec<u8>,
}

impl Assignments {
    pub fn compile(set: &[(String, serde_json::Value)], vocabulary: &mut Vocabulary<'_>) -> Result<Self, Mistake> {
        let compile = |(key, value): &(String, serde_json::Value)| {
            let mut pieces = Vec::new();
            add_pieces(value, vocabulary, &mut pieces).map_err(at(&["set", key]))?;
            Ok((key.clone(), pieces))
        };
        set.iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Begins an object that is made of the payload in `scope`.
    pub fn open<'a, 'b>(
        &'a self,
        scope: &Scope<'a>,
        buffers: &'b mut ReshapeBuffers,
    ) -> Result<ObjectWriter<'a, 'b>, Fault<'a>> {
        let ReshapeBuffers { object, values, pending, text } = &mut *buffers;
        values.clear();
        pending.clear();
        for (_, pieces) in &self.0 {
            let start = values.len();
            for piece in pieces {
                match piece {
                    Piece::Fixed(json) => values.extend_from_slice(json.as_bytes()),
                    Piece::String(template) => write_template(template, scope, text, values)?,
                }
            }
            pending.push(Some(start..values.len()));
        }
        object.clear();
        object.push(b'{');
        let most_bytes = most_bytes_from(scope.payload.map_or(0, |payload| payload.raw().len())) + values.len();
        Ok(ObjectWriter { assignments: self, buffers, most_bytes })
    }
}

fn add_pieces(value: &serde_json::Value, vocabulary: &mut Vocabulary<'_>, out: &mut Vec<Piece>) -> Result<(), String> {
    let comma = |index| if index == 0 { "" } else { "," };
    match value {
        serde_json::Value::String(written) => out.push(Piece::String(Template::compile(written, vocabulary)?)),
        serde_json::Value::Array(elements) => {
            out.push(Piece::Fixed("[".into()));
            for (index, element) in elements.iter().enumerate() {
                out.push(Piece::Fixed(comma(index).into()));
                add_pieces(element, vocabulary, out)?;
            }
            out.push(Piece::Fixed("]".into()));
        }
        serde_json::Value::Object(members) => {
            out.push(Piece::Fixed("{".into()));
            for (index, (key, member)) in members.iter().enumerate() {
                out.push(Piece::Fixed(format!("{}{}:", comma(index), serde_json::Value::from(key.as_str()))));
                add_pieces(member, vocabulary, out)?;
            }
            out.push(Piece::Fixed("}".into()));
        }
        scalar => out.push(Piece::Fixed(scalar.to_string())),
    }
    Ok(())
}

/// A template that is one field of the payload and nothing else keeps that field's type. Any other is a string.
fn write_template<'a>(
    template: &'a Template,
    scope: &Scope<'a>,
    text: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<(), Fault<'a>> {
    text.clear();
    if let [Part::Slot(slot)] = &template.parts[..] {
        let typed = match &slot.field {
            Field::NowMs => return template.render(scope, out),
            Field::Payload(path) => match (scope.json(path), &slot.default) {
                (Some(value), None) => Some(value.raw()),
                (Some(value), _) if value.kind() != Kind::Null && !value.content().is_empty() => Some(value.raw()),
                (_, default) => default.as_deref().filter(|default| is_json_scalar(default)).map(str::as_bytes),
            },
            _ => None,
        };
        if let Some(json) = typed {
            out.extend_from_slice(json);
            return Ok(());
        }
    }
    template.render(scope, text)?;
    write_string(text, out).then_some(()).ok_or(Fault { subject: "a value of `set`", predicate: "is not UTF-8" })
}

fn is_json_scalar(text: &str) -> bool {
    matches!(text, "true" | "false" | "null") || text.parse::<serde_json::Number>().is_ok()
}

pub struct ObjectWriter<'a, 'b> {
    assignments: &'a Assignments,
    buffers: &'b mut ReshapeBuffers,
    most_bytes: usize,
}

impl<'b> ObjectWriter<'_, 'b> {
    /// A key that is assigned keeps its place, and gets the new value.
    pub fn add(&mut self, key: &[u8], json: &[u8]) -> Result<(), Fault<'static>> {
        match self.assignments.0.iter().position(|(assigned, _)| assigned.as_bytes() == key) {
            Some(index) => self.add_assigned(index),
            None => write_member(key, json, &mut self.buffers.object),
        }
        if self.buffers.object.len() > self.most_bytes { Err(TOO_LARGE) } else { Ok(()) }
    }

    pub fn close(mut self) -> &'b [u8] {
        (0..self.assignments.0.len()).for_each(|index| self.add_assigned(index));
        self.buffers.object.push(b'}');
        &self.buffers.object
    }

    fn add_assigned(&mut self, index: usize) {
        let ReshapeBuffers { object, values, pending, .. } = &mut *self.buffers;
        if let Some(value) = pending[index].take() {
            write_member(self.assignments.0[index].0.as_bytes(), &values[value], object);
        }
    }
}

/// Appends to an object that has been opened.
pub fn write_member(key: &[u8], json: &[u8], object: &mut Vec<u8>) {
    if object.len() > 1 {
        object.push(b',');
    }
    // A signal's key has a routing key in it, which need not be UTF-8.
    if !write_string(key, object) {
        write_string(String::from_utf8_lossy(key).as_bytes(), object);
    }
    object.push(b':');
    object.extend_from_slice(json);
}
