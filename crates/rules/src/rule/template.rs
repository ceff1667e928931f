//! Text with `$name` and `${path:-default}` in it.

use std::borrow::Cow;

use super::Fault;
use super::field::{Field, Scope, Vocabulary};
use super::json::Step;
use super::wildcards::is_name_character;

pub struct Template {
    pub parts: Vec<Part>,
}

pub enum Part {
    Literal(String),
    Slot(Slot),
}

pub struct Slot {
    pub field: Field,
    /// Stands in for a field that is missing, null or empty.
    pub default: Option<String>,
    /// As it was written, for the cause of a failure.
    label: String,
}

impl Template {
    pub fn compile(written: &str, vocabulary: &mut Vocabulary<'_>) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = written;
        while let Some((before, after)) = rest.split_once('$') {
            literal += before;
            if let Some(after) = after.strip_prefix('$') {
                literal.push('$');
                rest = after;
                continue;
            }
            let slot;
            (slot, rest) = match after.strip_prefix('{') {
                Some(inside) => braced(inside, vocabulary)?,
                None => bare(after, vocabulary)?,
            };
            parts.extend((!literal.is_empty()).then(|| Part::Literal(std::mem::take(&mut literal))));
            parts.push(Part::Slot(slot));
        }
        literal += rest;
        parts.extend((!literal.is_empty()).then_some(Part::Literal(literal)));
        Ok(Self { parts })
    }

    /// Appends the text, with every value as it is.
    pub fn render<'a>(&'a self, scope: &Scope<'a>, out: &mut Vec<u8>) -> Result<(), Fault<'a>> {
        for part in &self.parts {
            match part {
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Slot(slot) => match slot.fill(scope)? {
                    Filling::Value(text) => out.extend_from_slice(&text),
                    Filling::Default(text) => out.extend_from_slice(text.as_bytes()),
                },
            }
        }
        Ok(())
    }

    /// What the user wrote, with the defaults in their slots and `stand_in` in the others.
    pub fn example(&self, stand_in: &str) -> String {
        let texts = self.parts.iter().map(|part| match part {
            Part::Literal(text) => text.as_str(),
            Part::Slot(slot) => slot.default.as_deref().filter(|text| !text.is_empty()).unwrap_or(stand_in),
        });
        texts.collect()
    }
}

pub enum Filling<'a> {
    Value(Cow<'a, [u8]>),
    Default(&'a str),
}

impl Slot {
    #[inline]
    pub fn fill<'a>(&'a self, scope: &Scope<'a>) -> Result<Filling<'a>, Fault<'a>> {
        match (scope.text(&self.field), &self.default) {
            (Some(text), default) if !text.is_empty() || default.is_none() => Ok(Filling::Value(text)),
            (_, Some(default)) => Ok(Filling::Default(default)),
            _ if matches!(self.field, Field::Payload(_)) && scope.payload.is_none() => Err(Fault::NOT_JSON),
            _ => Err(self.fault("has no value")),
        }
    }

    pub fn fault(&self, predicate: &'static str) -> Fault<'_> {
        Fault { subject: &self.label, predicate }
    }
}

/// Reads what follows a `$`, and returns the text after it too.
fn bare<'t>(text: &'t str, vocabulary: &mut Vocabulary<'_>) -> Result<(Slot, &'t str), String> {
    let (name, rest) = text.split_at(text.find(|character| !is_name_character(character)).unwrap_or(text.len()));
    if name.is_empty() || name == "SYS" && !vocabulary.knows(name) {
        return Err(format!("`${name}` is not a name (write `$${name}` for a dollar sign)"));
    }
    if name == "headers" || name == "payload" && rest.starts_with(['.', '[']) {
        return Err(format!("a field of `${name}` goes in braces, as in `${{{name}.id}}`"));
    }
    let field = vocabulary.resolve(name, Vec::new()).map_err(|unknown| {
        match vocabulary.names().find(|known| name.strip_prefix(known).is_some_and(|rest| rest.starts_with('_'))) {
            Some(known) => format!("`${name}` is not known (did you mean `${{{known}}}{}`?)", &name[known.len()..]),
            None => format!("{}; a dollar sign is written `$$`", unknown.replacen('`', "`$", 1)),
        }
    })?;
    Ok((Slot { field, default: None, label: format!("`${name}`") }, rest))
}

/// Reads what follows a `${`, and returns the text after the `}` too.
fn braced<'t>(text: &'t str, vocabulary: &mut Vocabulary<'_>) -> Result<(Slot, &'t str), String> {
    const MALFORMED: &str = "a `${` is not closed, or holds no path (one looks like `${payload.list[0].id:-default}`)";
    let (name, mut rest) = key(text).ok_or(MALFORMED)?;
    let mut path = Vec::new();
    while let Some((step, after)) = step(rest) {
        path.push(step);
        rest = after;
    }
    let label = format!("`${{{}}}`", &text[..text.len() - rest.len()]);
    let (ending, rest) = rest.split_once('}').ok_or(MALFORMED)?;
    let default = match ending.strip_prefix(":-") {
        Some(default) if default.contains("${") => return Err("a default is plain text, with no `${` in it".into()),
        Some(default) => Some(default.into()),
        None if ending.is_empty() => None,
        None => return Err(MALFORMED.into()),
    };
    Ok((Slot { field: vocabulary.resolve(name, path)?, default, label }, rest))
}

fn step(text: &str) -> Option<(Step, &str)> {
    if let Some(after) = text.strip_prefix('.') {
        return key(after).map(|(key, rest)| (Step::Key(key.into()), rest));
    }
    let (index, rest) = text.strip_prefix('[')?.split_once(']')?;
    Some((Step::Index(index.parse().ok()?), rest))
}

fn key(text: &str) -> Option<(&str, &str)> {
    match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"'),
        None => Some(text.split_at(text.find(['.', '[', ':', '}', '$', '{'])?)).filter(|(key, _)| !key.is_empty()),
    }
}
