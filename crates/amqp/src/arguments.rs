//! The arguments of queues and consumers: which are valid, what they mean, and when two sets are the same.

use corelane_core::{DeadLetterRoute, Millis, Name, Overflow, PolicyEffect, QueueKind, QueueRules, QueueSpec, Vhost};
use corelane_wire::amqp::protocol::queue::Declare;
use corelane_wire::amqp::{MAX_SHORT_STRING_BYTES, Table, Value, write_field};

use crate::fault::{Outcome, fault};
use crate::fields::{check_same, shown, type_name, unacceptable};
use crate::names::Resource;

/// Ten years, as in RabbitMQ.
const LONGEST_TTL_MS: i64 = 315_360_000_000;
const DEFAULT_DELIVERY_LIMIT: u32 = 20;

/// The values that an argument may have.
#[derive(Clone, Copy)]
enum Domain {
    Flag,
    Integer,
    Count,
    /// A count of at least one.
    Size,
    Ttl,
    Lifetime,
    Priority,
    Version,
    Mode,
    Text,
    /// The name of an exchange, or a routing key.
    ShortText,
    /// One of these words, and what RabbitMQ calls any other.
    Choice(&'static [&'static str], &'static str),
}

/// The types of queue that take an argument.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Any,
    Only(QueueKind),
    Streams,
}

type Known = (&'static str, Domain, Scope);

const CLASSIC: Scope = Scope::Only(QueueKind::Classic);
const QUORUM: Scope = Scope::Only(QueueKind::Quorum);
const OVERFLOW: Domain = Domain::Choice(&["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow");
const STRATEGY: Domain = Domain::Choice(&["at-most-once", "at-least-once"], "invalid_dlx_strategy");
const LOCATOR: Domain =
    Domain::Choice(&["client-local", "balanced", "random", "least-leaders"], "invalid_queue_locator_arg");

/// A redeclaration must repeat these. Those that tune RabbitMQ's storage or its cluster have no effect here.
const QUEUE_ARGUMENTS: &[Known] = &[
    ("x-expires", Domain::Lifetime, Scope::Any),
    ("x-message-ttl", Domain::Ttl, Scope::Any),
    ("x-dead-letter-exchange", Domain::ShortText, Scope::Any),
    ("x-dead-letter-routing-key", Domain::ShortText, Scope::Any),
    ("x-dead-letter-strategy", STRATEGY, QUORUM),
    ("x-max-length", Domain::Count, Scope::Any),
    ("x-max-length-bytes", Domain::Count, Scope::Any),
    ("x-max-in-memory-length", Domain::Count, QUORUM),
    ("x-max-in-memory-bytes", Domain::Count, QUORUM),
    ("x-max-priority", Domain::Priority, CLASSIC),
    ("x-overflow", OVERFLOW, Scope::Any),
    ("x-queue-mode", Domain::Mode, CLASSIC),
    ("x-queue-version", Domain::Version, CLASSIC),
    ("x-single-active-consumer", Domain::Flag, Scope::Any),
    ("x-quorum-initial-group-size", Domain::Size, QUORUM),
    ("x-delivery-limit", Domain::Integer, QUORUM),
    ("x-max-age", Domain::Text, Scope::Streams),
    ("x-stream-max-segment-size-bytes", Domain::Count, Scope::Streams),
    ("x-initial-cluster-size", Domain::Count, Scope::Streams),
    ("x-queue-leader-locator", LOCATOR, Scope::Any),
];

const CONSUMER_TIMEOUT: Known = ("x-consumer-timeout", Domain::Count, Scope::Any);

const CONSUMER_ARGUMENTS: &[Known] = &[
    ("x-priority", Domain::Integer, Scope::Any),
    ("x-cancel-on-ha-failover", Domain::Flag, Scope::Any),
    ("x-stream-offset", Domain::Integer, Scope::Streams),
];

pub fn queue_kind(arguments: Table<'_>, queue: Resource<'_>) -> Outcome<QueueKind> {
    const NAME: &str = "x-queue-type";
    match arguments.get(NAME) {
        None | Some(Value::String(b"classic")) => Ok(QueueKind::Classic),
        Some(Value::String(b"quorum")) => Ok(QueueKind::Quorum),
        Some(Value::String(b"stream")) => {
            Err(queue.invalid_argument(NAME, "streams are not supported; declare a classic or a quorum queue"))
        }
        Some(other @ Value::String(_)) => Err(queue.invalid_argument(NAME, unsupported("type", other))),
        Some(other) => Err(queue.invalid_argument(NAME, unacceptable(other))),
    }
}

/// The arguments with the type that the virtual host gives to a queue that could be of it, if that changes them.
pub fn with_default_type(arguments: Table<'_>, declare: &Declare, vhost: &Vhost) -> Option<Vec<u8>> {
    let could_be_quorum =
        declare.durable && !declare.exclusive && !declare.auto_delete && !declare.queue.as_str().is_empty();
    let is_classic =
        vhost.queue(declare.queue.as_str().as_bytes()).is_some_and(|queue| queue.spec.kind != QueueKind::Quorum);
    let is_typed = is_classic || arguments.get("x-queue-type").is_some();
    (vhost.spec.default_queue_kind == Some(QueueKind::Quorum) && could_be_quorum && !is_typed).then(|| {
        let mut raw = arguments.raw().to_vec();
        write_field(&mut raw, b"x-queue-type", Value::String(b"quorum"));
        raw
    })
}

pub fn kind_name(kind: QueueKind) -> &'static str {
    if kind == QueueKind::Quorum { "quorum" } else { "classic" }
}

pub fn queue_rules(arguments: Table<'_>, kind: QueueKind, queue: Resource<'_>) -> Outcome<QueueRules> {
    check(QUEUE_ARGUMENTS, arguments, kind, queue)?;
    check(&[CONSUMER_TIMEOUT], arguments, kind, queue)?;
    let text = |name| arguments.get(name).and_then(|value| value.as_bytes());
    let dead_letter = match (text("x-dead-letter-exchange"), text("x-dead-letter-routing-key")) {
        (Some(exchange), key) => Some(DeadLetterRoute { exchange: exchange.into(), key: key.map(Name::from) }),
        (None, None) => None,
        (None, _) => return Err(queue.invalid_argument("x-dead-letter-routing-key", "routing_key_but_no_dlx_defined")),
    };
    let delivery_limit = match arguments.get("x-delivery-limit") {
        Some(_) => count(arguments, "x-delivery-limit").map(|limit| limit.try_into().unwrap_or(u32::MAX)),
        // With nowhere to send a message, a limit that the user never set would destroy it.
        None => (kind == QueueKind::Quorum && dead_letter.is_some()).then_some(DEFAULT_DELIVERY_LIMIT),
    };
    Ok(QueueRules {
        max_length: count(arguments, "x-max-length"),
        max_bytes: count(arguments, "x-max-length-bytes"),
        overflow: text("x-overflow").map(overflow_named).unwrap_or_default(),
        message_ttl_ms: count(arguments, "x-message-ttl"),
        expires_ms: count(arguments, "x-expires"),
        max_priority: count(arguments, "x-max-priority").map_or(0, |most| most as u8),
        dead_letter,
        single_active_consumer: is_set(arguments, "x-single-active-consumer"),
        delivery_limit,
    })
}

fn overflow_named(name: &[u8]) -> Overflow {
    match name {
        b"reject-publish" => Overflow::Reject,
        b"reject-publish-dlx" => Overflow::RejectAndDeadLetter,
        _ => Overflow::DropHead,
    }
}

/// A policy's keys are the names of arguments without the `x-`, and take the same values.
pub fn policy_effect(definition: Table<'_>, policy: Resource<'_>) -> Outcome<PolicyEffect> {
    for (name, domain, _) in QUEUE_ARGUMENTS.iter().chain([&CONSUMER_TIMEOUT]) {
        let key = name.trim_start_matches("x-");
        definition.get(key).map_or(Ok(()), |value| domain.check(key, value, policy))?;
    }
    let text = |key| definition.get(key).and_then(|value| value.as_bytes());
    // A negative limit is no limit.
    let delivery_limit = definition.get("delivery-limit").and_then(|limit| limit.as_i64());
    Ok(PolicyEffect {
        max_length: count(definition, "max-length"),
        max_bytes: count(definition, "max-length-bytes"),
        overflow: text("overflow").map(overflow_named),
        message_ttl_ms: count(definition, "message-ttl"),
        expires_ms: count(definition, "expires"),
        dead_letter_exchange: text("dead-letter-exchange").map(Name::from),
        dead_letter_key: text("dead-letter-routing-key").map(Name::from),
        delivery_limit: delivery_limit.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
        consumer_timeout_ms: count(definition, "consumer-timeout"),
        alternate: alternate(definition, policy)?,
    })
}

pub fn consumer_timeout_ms(queue_arguments: &[u8]) -> Option<Millis> {
    count(Table::from_validated(queue_arguments), CONSUMER_TIMEOUT.0)
}

pub fn consumer_priority(arguments: Table<'_>, kind: QueueKind, queue: Resource<'_>) -> Outcome<i32> {
    check(CONSUMER_ARGUMENTS, arguments, kind, queue)?;
    let priority = arguments.get("x-priority").and_then(|value| value.as_i64()).unwrap_or(0);
    Ok(priority.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

/// The name of the exchange that takes what this one cannot route.
pub fn alternate(arguments: Table<'_>, exchange: Resource<'_>) -> Outcome<Option<Name>> {
    const NAME: &str = "alternate-exchange";
    let Some(value) = arguments.get(NAME) else { return Ok(None) };
    Domain::ShortText.check(NAME, value, exchange)?;
    Ok(value.as_bytes().map(Name::from))
}

fn is_set(arguments: Table<'_>, name: &str) -> bool {
    arguments.get(name).and_then(|value| value.as_bool()) == Some(true)
}

fn count(arguments: Table<'_>, name: &str) -> Option<u64> {
    arguments.get(name)?.as_i64()?.try_into().ok()
}

fn check(known: &[Known], arguments: Table<'_>, kind: QueueKind, queue: Resource<'_>) -> Outcome {
    for &(name, domain, scope) in known {
        let Some(value) = arguments.get(name) else { continue };
        if !scope.includes(kind) {
            let kind = kind_name(kind);
            return Err(fault!(
                PreconditionFailed,
                "invalid arg '{name}' for {queue} of queue type rabbit_{kind}_queue"
            ));
        }
        domain.check(name, value, queue)?;
    }
    Ok(())
}

impl Scope {
    fn includes(self, kind: QueueKind) -> bool {
        self == Self::Any || self == Self::Only(kind)
    }
}

impl Domain {
    /// The reasons are in RabbitMQ's words.
    fn check(self, name: &str, value: Value<'_>, resource: Resource<'_>) -> Outcome {
        let is_among = |words: &[&str], word| words.iter().any(|known| known.as_bytes() == word);
        let checked = match (self, value, value.as_i64()) {
            (Self::Flag, Value::Bool(_), _) | (Self::Text, Value::String(_), _) | (Self::Integer, _, Some(_)) => Ok(()),
            (Self::ShortText, Value::String(text), _) if text.len() <= MAX_SHORT_STRING_BYTES => Ok(()),
            (Self::ShortText, Value::String(_), _) => Err(format!("longer than {MAX_SHORT_STRING_BYTES} bytes")),
            (Self::ShortText, ..) if name.ends_with("-exchange") => {
                let kind = type_name(value);
                return Err(fault!(PreconditionFailed, "invalid type '{kind}' for arg '{name}' in {resource}"));
            }
            (Self::Choice(words, _), Value::String(word), _) if is_among(words, word) => Ok(()),
            (Self::Choice(_, reason), Value::String(_), _) => Err(reason.into()),
            (Self::Mode, Value::String(b"default" | b"lazy"), _) | (Self::Version, _, Some(1 | 2)) => Ok(()),
            (Self::Mode, Value::String(_), _) => Err(unsupported("mode", value)),
            (Self::Version, _, Some(0..)) => Err(unsupported("version", value)),
            (Self::Flag | Self::Text | Self::ShortText | Self::Choice(..) | Self::Mode, ..) => Err(unacceptable(value)),
            (_, _, None) => Err(format!("\"expected integer, got {}\"", type_name(value))),
            (Self::Lifetime | Self::Size, _, Some(0)) => Err("{value_zero,0}".into()),
            (Self::Ttl | Self::Lifetime, _, Some(number)) => ttl_ms(number).map(drop),
            (Self::Priority, _, Some(number @ 256..)) => Err(format!("{{max_value_exceeded,{number}}}")),
            (Self::Count | Self::Size | Self::Priority | Self::Version, _, Some(number)) => {
                non_negative(number).map(drop)
            }
        };
        checked.map_err(|reason| resource.invalid_argument(name, reason))
    }
}

fn unsupported(aspect: &str, value: Value<'_>) -> String {
    format!("\"unsupported queue {aspect} '{}'\"", shown(value))
}

pub fn ttl_ms(number: i64) -> Result<Millis, String> {
    if number > LONGEST_TTL_MS { Err(format!("{{value_too_large,{number}}}")) } else { non_negative(number) }
}

fn non_negative(number: i64) -> Result<u64, String> {
    number.try_into().map_err(|_| format!("{{value_negative,{number}}}"))
}

pub fn check_same_for_queue(received: Table<'_>, current: &QueueSpec, queue: Resource<'_>) -> Outcome {
    let mut relevant = QUEUE_ARGUMENTS.iter().filter(|(.., scope)| scope.includes(current.kind));
    relevant.try_for_each(|(name, ..)| check_same(name, received, &current.arguments, queue))
}
