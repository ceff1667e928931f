//! Makes a destination's topic or routing key, in which values stay values.

use corelane_wire::amqp::MAX_SHORT_STRING_BYTES;
use corelane_wire::mqtt::is_topic_name;

use super::Fault;
use super::field::{Field, Scope, Vocabulary};
use super::json::Kind;
use super::template::{Filling, Part, Slot, Template};
use super::wildcards::Capture;

/// The rules for one kind of name.
pub struct Grammar {
    separator: u8,
    /// What begins another level for some receiver, and what is a wildcard, as sets of ASCII characters.
    dividers: u128,
    wildcards: u128,
    is_legal: fn(&[u8]) -> bool,
    illegal: Fault<'static>,
}

pub const TOPIC: Grammar = Grammar {
    separator: b'/',
    dividers: set_of(b"/"),
    wildcards: set_of(b"+#"),
    is_legal: is_topic_name,
    illegal: Fault { subject: "the topic", predicate: "must be 1 to 65,535 bytes of text, without `+` or `#`" },
};

/// A topic that an AMQP link turns into a routing key.
pub const TOPIC_OVER_AMQP: Grammar = Grammar {
    dividers: set_of(b"/."),
    wildcards: set_of(b"+#*"),
    is_legal: |name| name.len() <= MAX_SHORT_STRING_BYTES && is_topic_name(name),
    illegal: Fault { subject: "the topic", predicate: "must be 1 to 255 bytes of text, without `+` or `#`" },
    ..TOPIC
};

pub const ROUTING_KEY: Grammar = Grammar {
    separator: b'.',
    dividers: set_of(b"."),
    wildcards: set_of(b"*#"),
    is_legal: |name| name.len() <= MAX_SHORT_STRING_BYTES && !name.contains(&0) && str::from_utf8(name).is_ok(),
    illegal: Fault { subject: "the routing key", predicate: "must be at most 255 bytes of text" },
};

/// A routing key that MQTT subscribers see as a topic.
pub const BRIDGED_KEY: Grammar = Grammar { dividers: set_of(b"./"), ..ROUTING_KEY };

pub const KAFKA_TOPIC: Grammar = Grammar {
    separator: b'.',
    dividers: 0,
    wildcards: 0,
    is_legal: crate::kafka::is_topic_name,
    illegal: Fault {
        subject: "the Kafka topic",
        predicate: "must be 1 to 249 of the letters a-z, digits, `.`, `_` and `-`",
    },
};

const fn set_of(characters: &[u8]) -> u128 {
    match characters {
        [] => 0,
        [first, rest @ ..] => 1 << *first | set_of(rest),
    }
}

impl Grammar {
    #[inline]
    pub fn check(&self, name: &[u8]) -> Result<(), Fault<'static>> {
        if (self.is_legal)(name) { Ok(()) } else { Err(self.illegal) }
    }
}

/// A template for one kind of name.
pub struct Naming {
    pub template: Template,
    grammar: &'static Grammar,
    /// The characters that no single level may have.
    is_special: Box<[bool; 256]>,
}

impl Naming {
    pub fn compile(written: &str, grammar: &'static Grammar, vocabulary: &mut Vocabulary<'_>) -> Result<Self, String> {
        let template = Template::compile(written, vocabulary)?;
        if let Err(fault) = grammar.check(template.example("x").as_bytes()) {
            let has_wildcard = written.contains(['+', '#']);
            let fix =
                if has_wildcard { " (name the wildcard in `from`, as `+site`, and write `$site` here)" } else { "" };
            return Err(format!("{fault}{fix}"));
        }
        let special = grammar.dividers | grammar.wildcards;
        let is_special = Box::new(std::array::from_fn(|byte| byte < 128 && special >> byte & 1 == 1));
        Ok(Self { template, grammar, is_special })
    }

    #[inline]
    pub fn render<'a>(&'a self, scope: &Scope<'a>, out: &mut Vec<u8>) -> Result<(), Fault<'a>> {
        out.clear();
        // A `#` that took no levels takes a separator with it, so that `a` maps to `b` and not to `b/`.
        let mut skips_separator = false;
        let separator = [self.grammar.separator];
        for part in &self.template.parts {
            match part {
                Part::Literal(text) if std::mem::take(&mut skips_separator) => {
                    let rest = text.as_bytes().strip_prefix(&separator);
                    match rest {
                        Some(rest) if out.is_empty() || out.ends_with(&separator) => out.extend_from_slice(rest),
                        _ => out.extend_from_slice(text.as_bytes()),
                    }
                }
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Slot(slot) => match slot.fill(scope)? {
                    Filling::Default(text) => out.extend_from_slice(text.as_bytes()),
                    Filling::Value(text) if text.is_empty() => skips_separator = took_no_levels(slot, scope),
                    Filling::Value(text) => {
                        skips_separator = false;
                        self.add_value(slot, &text, scope, out)?;
                    }
                },
            }
        }
        if skips_separator && out.ends_with(&separator) {
            out.pop();
        }
        self.grammar.check(out)
    }

    #[inline]
    fn add_value<'a>(
        &self,
        slot: &'a Slot,
        text: &[u8],
        scope: &Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault<'a>> {
        let (source_separator, may_divide) = match &slot.field {
            Field::Key if scope.is_kafka_record => (None, true),
            Field::Topic | Field::Key => (Some(scope.separator), true),
            Field::Captured { spans_levels: true, .. } => (Some(scope.separator), false),
            Field::Payload(path)
                if matches!(text, [b'[' | b'{', ..])
                    && scope.json(path).is_some_and(|value| value.kind() != Kind::String) =>
            {
                return Err(slot.fault("is an array or an object"));
            }
            _ => (None, false),
        };
        // Wildcards do not match such a topic, and brokers take some of them as commands.
        if out.is_empty() && text[0] == b'$' && self.grammar.separator == b'/' && !matches!(slot.field, Field::Topic) {
            return Err(slot.fault("would begin the topic with `$`"));
        }
        let start = out.len();
        out.extend_from_slice(text);
        for byte in &mut out[start..] {
            if Some(*byte) == source_separator {
                *byte = self.grammar.separator;
            } else if self.is_special[usize::from(*byte)] {
                if self.grammar.wildcards >> *byte & 1 == 1 {
                    return Err(slot.fault("would add a wildcard"));
                } else if !may_divide {
                    return Err(slot.fault("would add a level"));
                }
            }
        }
        Ok(())
    }
}

fn took_no_levels(slot: &Slot, scope: &Scope<'_>) -> bool {
    matches!(slot.field, Field::Captured { index, .. } if matches!(scope.captures.get(index), Some(Capture::NoLevels)))
}
