//! The arguments of queues, exchanges and bindings, and the definitions of policies: as fields, and as text.

use maud::{Markup, html};
use serde_json::{Map, Value};

use crate::draft::Draft;
use crate::failure::Answer;
use crate::view;

pub type Arguments = Map<String, Value>;

enum Kind {
    Number,
    Text,
    Choice(&'static [(&'static str, &'static str)]),
}

/// A common setting, which has a field of its own. `key` is a policy's; a queue's argument has `x-` before it.
struct Limit {
    key: &'static str,
    label: &'static str,
    hint: &'static str,
    kind: Kind,
}

const OVERFLOWS: &[(&str, &str)] = &[
    ("", "Default (drop the oldest)"),
    ("drop-head", "Drop the oldest"),
    ("reject-publish", "Refuse new ones"),
    ("reject-publish-dlx", "Refuse and dead-letter new ones"),
];

#[rustfmt::skip]
const LIMITS: [Limit; 7] = [
    Limit { key: "max-length", label: "Most messages", hint: "", kind: Kind::Number },
    Limit { key: "max-length-bytes", label: "Most bytes", hint: "", kind: Kind::Number },
    Limit { key: "overflow", label: "When full", hint: "", kind: Kind::Choice(OVERFLOWS) },
    Limit { key: "message-ttl", label: "Message lifetime", hint: "In milliseconds", kind: Kind::Number },
    Limit { key: "expires", label: "Delete when unused for", hint: "In milliseconds", kind: Kind::Number },
    Limit { key: "dead-letter-exchange", label: "Dead-letter exchange", hint: "Takes what expires or is rejected", kind: Kind::Text },
    Limit { key: "dead-letter-routing-key", label: "Dead-letter routing key", hint: "Empty keeps the message's own", kind: Kind::Text },
];

/// The field that takes, as JSON, whatever has no field of its own.
pub const OTHERS: &str = "arguments";

pub fn limit_keys() -> impl Iterator<Item = &'static str> {
    LIMITS.iter().map(|limit| limit.key).chain([OTHERS])
}

pub fn limit_fields(form: &Draft) -> Markup {
    html! {
        @for Limit { key, label, hint, kind } in &LIMITS {
            @match kind {
                Kind::Number => (form.number(key, label, hint)),
                Kind::Text => (form.text(key, label, hint)),
                Kind::Choice(options) => (form.choice(key, label, hint, options)),
            }
        }
    }
}

/// The limits that were filled in, each with `prefix` before its key, and the others.
pub fn read_limits(form: &Draft, prefix: &str, others_label: &str) -> Answer<Arguments> {
    let mut arguments = form.object(OTHERS, others_label)?;
    for Limit { key, label, kind, .. } in LIMITS.iter().filter(|limit| !form.get(limit.key).is_empty()) {
        let value = match kind {
            Kind::Number => form.integer(key, label)?.into(),
            Kind::Text | Kind::Choice(_) => form.get(key).into(),
        };
        arguments.insert(format!("{prefix}{key}"), value);
    }
    Ok(arguments)
}

/// What to put into the fields so that `read_limits` gives this definition.
pub fn as_typed(definition: &Arguments) -> Vec<(&'static str, String)> {
    let (mut typed, mut others) = (Vec::new(), Arguments::new());
    for (key, value) in definition {
        match (LIMITS.iter().find(|limit| limit.key == key), plain(value)) {
            // An empty field means no setting, but an empty dead-letter exchange is the default exchange.
            (Some(limit), text) if !text.is_empty() => typed.push((limit.key, text)),
            _ => drop(others.insert(key.clone(), value.clone())),
        }
    }
    typed.extend((!others.is_empty()).then(|| (OTHERS, Value::Object(others).to_string())));
    typed
}

/// Empty if there are none.
pub fn show(arguments: &Arguments) -> Markup {
    html! {
        @for (key, value) in arguments {
            div.pair { span.muted { (view::name(key)) ": " } bdi { (view::text(&plain(value))) } }
        }
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
