//! The history that a dead letter carries.

use corelane_wire::amqp::{Array, Properties, Table, Value, write_field};
use corelane_wire::mqtt::QoS;

use crate::definition::DeadLetterRoute;
use crate::ids::Millis;
use crate::message::{Message, Meta, NEVER};
use crate::stats::DropReason;
use crate::translate::Translator;

/// One entry for each queue and reason, the latest first.
const HISTORY: &[u8] = b"x-death";
const FIRST_DEATH: [&[u8]; 3] = [b"x-first-death-queue", b"x-first-death-reason", b"x-first-death-exchange"];
const LAST_DEATH: [&[u8]; 3] = [b"x-last-death-queue", b"x-last-death-reason", b"x-last-death-exchange"];
const MORE_KEYS: &[u8] = b"CC";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl DeathReason {
    pub fn as_drop(self) -> DropReason {
        match self {
            Self::Rejected => DropReason::Rejected,
            Self::Expired => DropReason::Expired,
            Self::MaxLength => DropReason::QueueFull,
            Self::DeliveryLimit => DropReason::DeliveryLimit,
        }
    }

    fn name(self) -> &'static [u8] {
        match self {
            Self::Rejected => b"rejected",
            Self::Expired => b"expired",
            Self::MaxLength => b"maxlen",
            Self::DeliveryLimit => b"delivery_limit",
        }
    }
}

pub(crate) struct Death<'a> {
    pub queue: &'a [u8],
    pub reason: DeathReason,
    pub route: &'a DeadLetterRoute,
    pub at: Millis,
}

impl Death<'_> {
    fn repeats(&self, entry: Table<'_>) -> bool {
        text(entry, "queue") == Some(self.queue) && text(entry, "reason") == Some(self.reason.name())
    }
}

pub(crate) struct Dead<'a> {
    pub message: Message<'a>,
    pub more_keys: Vec<&'a [u8]>,
    history: Array<'a>,
}

impl<'a> Dead<'a> {
    /// The queues that it must not go to, because it would circle with no client's action in between.
    pub fn cycle_queues(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        entries(self.history)
            .take_while(|entry| text(*entry, "reason") != Some(DeathReason::Rejected.name()))
            .filter_map(|entry| text(entry, "queue"))
    }
}

/// Buffers for a dead letter's properties, from the outermost to the innermost.
#[derive(Default)]
pub(crate) struct Undertaker {
    translator: Translator,
    properties: Vec<u8>,
    headers: Vec<u8>,
    history: History,
}

impl Undertaker {
    pub fn lay_out<'a>(&'a mut self, message: &Message<'a>, death: &Death<'a>, mqtt_exchange: &'a [u8]) -> Dead<'a> {
        let message = self.translator.for_amqp(message, mqtt_exchange);
        let properties = Properties::parse(message.properties).unwrap_or_default();
        let old_headers = properties.headers.unwrap_or_default();
        let history = self.history.record(death, &message, &properties);
        let is_first = array(old_headers, HISTORY).is_empty();
        let new_key = death.route.key.as_deref();

        let summaries = if is_first { &[FIRST_DEATH, LAST_DEATH][..] } else { &[LAST_DEATH] };
        let is_replaced = |name: &[u8]| {
            name == HISTORY || summaries.as_flattened().contains(&name) || (name == MORE_KEYS && new_key.is_some())
        };
        self.headers.clear();
        for (name, value) in old_headers.iter().filter(|(name, _)| !is_replaced(name)) {
            write_field(&mut self.headers, name, value);
        }
        write_field(&mut self.headers, HISTORY, Value::Array(history));
        for names in summaries {
            for (name, value) in names.iter().zip([death.queue, death.reason.name(), message.exchange]) {
                write_field(&mut self.headers, name, Value::String(value));
            }
        }

        let headers = Table::from_validated(&self.headers);
        self.properties.clear();
        Properties { headers: Some(headers), expiration: None, ..properties }.write(&mut self.properties);
        let qos = message.meta.qos.min(QoS::AtLeastOnce);
        let message = Message {
            meta: Meta { qos, retain: false, expires_at: NEVER, ..message.meta },
            exchange: &death.route.exchange,
            name: new_key.unwrap_or(message.name),
            properties: &self.properties,
            subscription_ids: &[],
            // A consumer that rejects a message may mean it to go round again.
            trail: if death.reason == DeathReason::Rejected { &[] } else { message.trail },
            ..message
        };
        Dead { message, more_keys: more_keys(headers).collect(), history }
    }
}

#[derive(Default)]
struct History {
    entries: Vec<u8>,
    entry: Vec<u8>,
    keys: Vec<u8>,
}

impl History {
    /// The message's history with this death at its head.
    fn record(&mut self, death: &Death<'_>, message: &Message<'_>, properties: &Properties<'_>) -> Array<'_> {
        let earlier = entries(array(properties.headers.unwrap_or_default(), HISTORY));
        self.entry.clear();
        match earlier.clone().find(|entry| death.repeats(*entry)) {
            Some(entry) => self.count_again(entry),
            None => self.describe(death, message, properties),
        }
        self.entries.clear();
        Value::Table(Table::from_validated(&self.entry)).write(&mut self.entries);
        earlier.filter(|entry| !death.repeats(*entry)).for_each(|entry| Value::Table(entry).write(&mut self.entries));
        Array::from_validated(&self.entries)
    }

    fn count_again(&mut self, entry: Table<'_>) {
        let count = entry.get("count").and_then(|count| count.as_i64()).unwrap_or(1);
        write_field(&mut self.entry, "count", Value::I64(count.saturating_add(1)));
        for (name, value) in entry.iter().filter(|(name, _)| *name != b"count") {
            write_field(&mut self.entry, name, value);
        }
    }

    fn describe(&mut self, death: &Death<'_>, message: &Message<'_>, properties: &Properties<'_>) {
        self.keys.clear();
        for key in [message.name].into_iter().chain(more_keys(properties.headers.unwrap_or_default())) {
            Value::String(key).write(&mut self.keys);
        }
        let entry = &mut self.entry;
        write_field(entry, "count", Value::I64(1));
        write_field(entry, "reason", Value::String(death.reason.name()));
        write_field(entry, "queue", Value::String(death.queue));
        write_field(entry, "time", Value::Timestamp(death.at / 1000));
        write_field(entry, "exchange", Value::String(message.exchange));
        write_field(entry, "routing-keys", Value::Array(Array::from_validated(&self.keys)));
        if let Some(expiration) = properties.expiration {
            write_field(entry, "original-expiration", Value::String(expiration));
        }
    }
}

/// A publisher may have put anything under these names, so what has another type is passed over.
fn array<'a>(headers: Table<'a>, name: &[u8]) -> Array<'a> {
    match headers.get(name) {
        Some(Value::Array(array)) => array,
        _ => Array::default(),
    }
}

fn entries(history: Array<'_>) -> impl Iterator<Item = Table<'_>> + Clone {
    history.iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None })
}

fn more_keys(headers: Table<'_>) -> impl Iterator<Item = &[u8]> {
    array(headers, MORE_KEYS).iter().filter_map(|key| key.as_bytes())
}

fn text<'a>(entry: Table<'a>, name: &str) -> Option<&'a [u8]> {
    entry.get(name)?.as_bytes()
}
