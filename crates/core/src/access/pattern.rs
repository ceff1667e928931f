//! Regular expressions as RabbitMQ uses them for permissions and policies: unanchored, with lookahead.

use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const LONGEST_SOURCE_BYTES: usize = 16 << 10;
/// A match that needs more steps than this fails, and so refuses.
const MOST_BACKTRACKS: usize = 20_000;

#[derive(Clone, Debug)]
enum Test {
    /// Most patterns are of this kind, and need no regular expression. The empty prefix matches anything.
    Prefix(Box<[u8]>),
    Nothing,
    Regex(Arc<Regex>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    source: Arc<str>,
    test: Test,
}

impl Pattern {
    /// As a permission, the empty pattern allows nothing.
    pub fn new(source: &str) -> Result<Self, String> {
        let test = match literal_prefix(source) {
            _ if source.len() > LONGEST_SOURCE_BYTES => {
                return Err(format!("a pattern may have {LONGEST_SOURCE_BYTES} bytes at most"));
            }
            _ if source.is_empty() => Test::Nothing,
            Some(prefix) => Test::Prefix(prefix.into()),
            None => match RegexBuilder::new(source).backtrack_limit(MOST_BACKTRACKS).build() {
                Ok(regex) => Test::Regex(Arc::new(regex)),
                Err(error) => return Err(format!("{source:?} is not a valid regular expression: {error}")),
            },
        };
        Ok(Self { source: source.into(), test })
    }

    pub fn anything() -> Self {
        Self { source: ".*".into(), test: Test::Prefix(Box::default()) }
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        match &self.test {
            Test::Prefix(prefix) => name.starts_with(prefix),
            Test::Nothing => false,
            Test::Regex(regex) => str::from_utf8(name).is_ok_and(|name| regex.is_match(name).unwrap_or(false)),
        }
    }

    /// What a name must start with, if that is all that the pattern asks.
    #[inline]
    pub(super) fn prefix(&self) -> Option<&[u8]> {
        if let Test::Prefix(prefix) = &self.test { Some(prefix) } else { None }
    }
}

/// The text of a pattern that is `^text`, `^text.*` or `.*`.
fn literal_prefix(source: &str) -> Option<Vec<u8>> {
    let mut rest = source.strip_prefix('^').or((source == ".*").then_some(""))?.as_bytes();
    let mut prefix = Vec::new();
    loop {
        rest = match rest {
            [] | [b'.', b'*'] => return Some(prefix),
            [b'\\', byte, rest @ ..] if br"\.+*?()|[]{}^$#-".contains(byte) => {
                prefix.push(*byte);
                rest
            }
            [byte, rest @ ..] if !br"\.+*?()|[]{}^$".contains(byte) => {
                prefix.push(*byte);
                rest
            }
            _ => return None,
        };
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::new(&source)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.source.to_string()
    }
}

/// A pattern in which `{username}`, `{vhost}` and `{client_id}` stand for those of the connection, as plain text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TopicPattern {
    source: String,
    /// Compiled once for all connections, if it has no variables.
    fixed: Option<Pattern>,
}

const VARIABLES: [&str; 3] = ["{username}", "{vhost}", "{client_id}"];

impl TopicPattern {
    pub fn new(source: &str) -> Result<Self, String> {
        let sample = Pattern::new(&expand(source, [Some("x"); 3]))?;
        Ok(Self { source: source.into(), fixed: (sample.as_str() == source).then_some(sample) })
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// A value that is missing, or that holds a wildcard and so would reach into its neighbours, matches nothing.
    pub(super) fn for_connection(&self, values: [Option<&str>; 3]) -> Pattern {
        let values = values
            .map(|value| value.filter(|value| !value.split(['.', '/']).any(|word| matches!(word, "*" | "#" | "+"))));
        let compile = || Pattern::new(&expand(&self.source, values)).ok();
        self.fixed.clone().or_else(compile).unwrap_or(Pattern { source: "".into(), test: Test::Nothing })
    }
}

/// One pass, so that a value which looks like a variable stays text.
fn expand(mut source: &str, values: [Option<&str>; 3]) -> String {
    let mut expanded = String::new();
    while let Some(first) = source.chars().next() {
        match VARIABLES.iter().zip(values).find_map(|(name, value)| Some((source.strip_prefix(name)?, value))) {
            Some((rest, value)) => {
                expanded += &value.map_or("(?!)".into(), fancy_regex::escape);
                source = rest;
            }
            None => {
                expanded.push(first);
                source = &source[first.len_utf8()..];
            }
        }
    }
    expanded
}

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::new(&source)
    }
}

impl From<TopicPattern> for String {
    fn from(pattern: TopicPattern) -> Self {
        pattern.source
    }
}
