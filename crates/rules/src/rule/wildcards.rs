//! What a route listens to, and what its named wildcards stand for in one name.

use std::ops::Range;

use corelane_matcher::{Amqp, Filter, Mqtt};
use regex::bytes::Regex;

use super::Intake;

/// A wildcard that has a name.
pub struct Wildcard {
    pub name: String,
    pub spans_levels: bool,
    /// Which level of a filter, which wildcard of a binding key, or which group of a pattern it is.
    pub position: usize,
}

/// What one wildcard stands for.
#[derive(Clone)]
pub enum Capture {
    /// The name does not fit, as a fanout exchange allows, or an optional group took no part.
    Missing,
    /// A `#` matched its parent, which is not the same as one empty level.
    NoLevels,
    Text(Range<usize>),
}

#[derive(Default)]
pub struct Wildcards {
    pub named: Vec<Wildcard>,
    pattern: Pattern,
}

#[derive(Default)]
enum Pattern {
    #[default]
    Levels,
    BindingKey(String),
    Regex(Regex),
}

impl Wildcards {
    pub fn of_filter(written: &str) -> Result<(Self, Intake), String> {
        let (mut named, filter) = take_names(written, '/', '+');
        check_filter(&filter)?;
        if filter.starts_with("$share/") {
            // A topic does not have the two levels that name the group.
            for wildcard in &mut named {
                wildcard.position = wildcard.position.checked_sub(2).ok_or("a group's name cannot be a wildcard")?;
            }
        }
        Ok((Self::new(named, Pattern::Levels)?, Intake::Filters(vec![filter])))
    }

    pub fn of_binding(exchange: &str, written: &str) -> Result<(Self, Intake), String> {
        let (mut named, binding_key) = take_names(written, '.', '*');
        if binding_key.len() > corelane_wire::amqp::MAX_SHORT_STRING_BYTES {
            return Err("a binding key has at most 255 bytes".into());
        }
        for wildcard in &mut named {
            let words_before = binding_key.split('.').take(wildcard.position);
            wildcard.position = words_before.filter(|word| matches!(*word, "*" | "#")).count();
        }
        let wildcards = Self::new(named, Pattern::BindingKey(binding_key.clone()))?;
        Ok((wildcards, Intake::Exchange { name: exchange.into(), binding_key }))
    }

    pub fn of_kafka_pattern(written: &str) -> Result<(Self, Intake), String> {
        let regex = compile_regex(written)?;
        let groups = regex.capture_names().enumerate();
        let named = groups
            .filter_map(|(position, name)| Some(Wildcard { name: name?.into(), spans_levels: false, position }))
            .collect();
        Ok((Self::new(named, Pattern::Regex(regex))?, Intake::KafkaPattern(written.into())))
    }

    fn new(named: Vec<Wildcard>, pattern: Pattern) -> Result<Self, String> {
        for (index, Wildcard { name, .. }) in named.iter().enumerate() {
            if matches!(name.as_str(), "payload" | "headers") {
                return Err(format!("`{name}` already means the message's {name} (give the wildcard another name)"));
            }
            if named[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(format!("two wildcards are named `{name}` (give each its own name)"));
            }
        }
        Ok(Self { named, pattern })
    }

    /// Gives one capture for each named wildcard.
    #[inline]
    pub fn capture(&self, name: &[u8], separator: u8, out: &mut Vec<Capture>) {
        out.clear();
        match &self.pattern {
            _ if self.named.is_empty() => {}
            Pattern::Levels => self.cut_levels(name, separator, out),
            Pattern::BindingKey(key) => {
                let captures = Filter::<Amqp>::parse(key.as_bytes()).ok().and_then(|key| key.captures(name));
                out.extend(self.named.iter().map(|wildcard| {
                    match captures.clone().and_then(|mut captures| captures.nth(wildcard.position)) {
                        None => Capture::Missing,
                        Some([]) if wildcard.spans_levels => Capture::NoLevels,
                        Some([]) => Capture::Text(0..0),
                        Some(words) => {
                            let start = words.as_ptr().addr() - name.as_ptr().addr();
                            Capture::Text(start..start + words.len())
                        }
                    }
                }));
            }
            Pattern::Regex(regex) => {
                let groups = regex.captures(name);
                let group = |wildcard: &Wildcard| Some(Capture::Text(groups.as_ref()?.get(wildcard.position)?.range()));
                out.extend(self.named.iter().map(|wildcard| group(wildcard).unwrap_or(Capture::Missing)));
            }
        }
    }

    /// A topic gets here by matching the filter, so its levels need only be counted.
    fn cut_levels(&self, name: &[u8], separator: u8, out: &mut Vec<Capture>) {
        let end_of_level = |start: usize| {
            let rest = name.get(start..).unwrap_or_default();
            start + rest.iter().position(|&byte| byte == separator).unwrap_or(rest.len())
        };
        let (mut level, mut start) = (0, 0);
        for wildcard in &self.named {
            while level < wildcard.position {
                (level, start) = (level + 1, end_of_level(start) + 1);
            }
            out.push(match (start <= name.len(), wildcard.spans_levels) {
                (false, false) => Capture::Missing,
                (false, true) => Capture::NoLevels,
                (true, true) => Capture::Text(start..name.len()),
                (true, false) => {
                    let range = start..end_of_level(start);
                    (level, start) = (level + 1, range.end + 1);
                    Capture::Text(range)
                }
            });
        }
    }
}

/// The named wildcards by level, and the filter without their names.
fn take_names(written: &str, separator: char, single: char) -> (Vec<Wildcard>, String) {
    let mut named = Vec::new();
    let mut levels = Vec::new();
    for (position, level) in written.split(separator).enumerate() {
        match level.strip_prefix([single, '#']).filter(|name| is_name(name)) {
            Some(name) => {
                named.push(Wildcard { name: name.into(), spans_levels: level.starts_with('#'), position });
                levels.push(&level[..1]);
            }
            None => levels.push(level),
        }
    }
    (named, levels.join(&separator.to_string()))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_numeric()) && text.chars().all(is_name_character)
}

pub fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub fn check_filter(filter: &str) -> Result<(), String> {
    let has_odd_name = filter.split('/').any(|level| level.len() > 1 && level.starts_with(['+', '#']));
    match Filter::<Mqtt>::parse(filter.as_bytes()) {
        Ok(_) if corelane_wire::mqtt::is_text(filter.as_bytes()) => Ok(()),
        Ok(_) => Err("the filter contains a control character".into()),
        Err(_) if has_odd_name => {
            Err("a wildcard is a whole level, and its name is letters, digits and `_` (as in `a/+line_1/#rest`)".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

pub fn compile_regex(written: &str) -> Result<Regex, String> {
    Regex::new(written).map_err(|error| {
        // The lines before the last draw the expression with a caret under it.
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("this is not a regular expression: {cause}")
    })
}
