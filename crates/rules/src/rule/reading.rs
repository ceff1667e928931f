//! Takes one message through a rule: split, `where`, reshape, and then `to` or `otherwise`.

use std::fmt::Write;

use corelane_core::translate::Translator;
use corelane_core::{Message, Millis, Protocol};

use super::field::Scope;
use super::json::{Document, Json, Kind};
use super::output::{Body, OutputBuffers};
use super::reshape::ReshapeBuffers;
use super::signals::{Latest, Signals};
use super::wildcards::Capture;
use super::{Fault, Form, Miss, Outcome, Rule};

/// Buffers that have grown for a message of this size are not kept.
const LARGE_MESSAGE_BYTES: usize = 256 << 10;

/// Each element has its own copy of the properties and the name.
const MOST_ELEMENTS: usize = 100_000;
const MOST_BYTES_ADDED_BY_SPLIT: usize = 64 << 20;

const NOT_AN_OBJECT: Fault<'_> = Fault { subject: "the payload", predicate: "is not a JSON object" };
const NOT_AN_ARRAY: Fault<'_> = Fault { subject: "the payload", predicate: "is not a JSON array" };
const SPLITS_TOO_FAR: Fault<'_> =
    Fault { subject: "the array", predicate: "would make more than 100,000 messages, or grow by more than 64 MiB" };

/// Buffers that the next message uses again.
#[derive(Default)]
pub struct Workbench {
    document: Document,
    names: Translator,
    dotted_topic: Vec<u8>,
    captures: Vec<Capture>,
    tools: Tools,
    has_grown: bool,
}

/// The buffers that are written while a [`Scope`] borrows the others.
#[derive(Default)]
struct Tools {
    output: OutputBuffers,
    reshape: ReshapeBuffers,
    leaf_name: Vec<u8>,
    cause: String,
}

impl Workbench {
    #[inline]
    pub fn read<'a>(&'a mut self, message: &'a Message<'a>, now: Millis) -> Reading<'a> {
        if self.has_grown {
            *self = Self::default();
        }
        Reading { bench: self, message, now, is_parsed: false }
    }
}

/// One message before any number of rules. Its payload is parsed when the first of them needs that.
pub struct Reading<'a> {
    bench: &'a mut Workbench,
    message: &'a Message<'a>,
    now: Millis,
    is_parsed: bool,
}

impl Reading<'_> {
    /// The message is one that the rule's intake matches.
    pub fn apply(&mut self, rule: &Rule, emit: &mut dyn FnMut(Outcome<'_>)) {
        let (scope, tools) = self.scope(rule, true);
        let mut run = Run { rule, tools, emit };
        if rule.splits { run.split(&scope) } else { run.filter_and_send(&scope, Body::Untouched, &mut 0) }
    }

    /// The message is the object of a route's latest signals.
    pub(super) fn send_sample(&mut self, rule: &Rule, emit: &mut dyn FnMut(Outcome<'_>)) {
        let (scope, tools) = self.scope(rule, false);
        let mut run = Run { rule, tools, emit };
        if let Err(fault) = run.send(&scope, None, &mut 0) {
            run.miss(&scope, Body::Untouched, Some(fault));
        }
    }

    /// The message is one that `to` has refused.
    pub(super) fn divert(&mut self, rule: &Rule, emit: &mut dyn FnMut(&Message<'_>)) -> bool {
        let Some(otherwise) = &rule.otherwise else { return false };
        let (scope, tools) = self.scope(rule, false);
        otherwise.send(&scope, Body::Untouched, &mut tools.output, emit).is_ok()
    }

    /// Only a message from the source has levels to capture.
    #[inline]
    fn scope(&mut self, rule: &Rule, is_from_source: bool) -> (Scope<'_>, &mut Tools) {
        let message = self.message;
        let Workbench { document, names, dotted_topic, captures, tools, has_grown } = &mut *self.bench;
        if rule.reads_payload && !std::mem::replace(&mut self.is_parsed, true) {
            document.parse(message.body);
            *has_grown = message.size() >= LARGE_MESSAGE_BYTES;
        }
        let (name, separator) = match rule.form {
            Form::Topic | Form::RemoteTopic => {
                (rule.dotted_topic(message, names, dotted_topic).unwrap_or_else(|| names.topic(message)), b'/')
            }
            Form::RoutingKey | Form::KafkaRecord => (names.whole_routing_key(message), b'.'),
        };
        match (rule.form, message.meta.origin) {
            _ if !is_from_source => captures.clear(),
            // The remote broker matched words, to which a slash is a character like any other.
            (Form::RemoteTopic, Protocol::Amqp) => rule.wildcards.capture(message.name, b'.', captures),
            _ => rule.wildcards.capture(name, separator, captures),
        }
        let payload = if rule.reads_payload { document.root(message.body) } else { None };
        let is_kafka_record = rule.form == Form::KafkaRecord;
        (Scope { message, name, separator, is_kafka_record, captures, payload, now: self.now }, tools)
    }
}

/// One message on its way through one rule.
struct Run<'a> {
    rule: &'a Rule,
    tools: &'a mut Tools,
    emit: &'a mut dyn FnMut(Outcome<'_>),
}

impl<'a> Run<'a> {
    fn split(&mut self, scope: &Scope<'a>) {
        let array = match splittable(scope) {
            Ok(array) => array,
            Err(fault) => return self.miss(scope, Body::Untouched, Some(fault)),
        };
        let most_bytes = scope.message.body.len() + MOST_BYTES_ADDED_BY_SPLIT;
        let mut sent_bytes = 0;
        for element in array.elements() {
            let (scope, body) = (Scope { payload: Some(element), ..*scope }, Body::Json(element.raw()));
            if sent_bytes > most_bytes {
                self.miss(&scope, body, Some(SPLITS_TOO_FAR));
            } else {
                self.filter_and_send(&scope, body, &mut sent_bytes);
            }
        }
    }

    /// `original` is what `otherwise` gets.
    #[inline]
    fn filter_and_send(&mut self, scope: &Scope<'a>, original: Body<'_>, sent_bytes: &mut usize) {
        let rule = self.rule;
        let is_taken = match (&rule.signals, &rule.latest) {
            _ if rule.condition.as_ref().is_some_and(|condition| !condition.holds(scope)) => Ok(false),
            (Some(signals), Some(latest)) => self.remember(scope, signals, latest),
            (signals, _) => self.send(scope, signals.as_ref(), sent_bytes),
        };
        if !matches!(is_taken, Ok(true)) {
            self.miss(scope, original, is_taken.err());
        }
    }

    /// False if the message holds none of the signals.
    #[inline]
    fn send(
        &mut self,
        scope: &Scope<'a>,
        signals: Option<&Signals>,
        sent_bytes: &mut usize,
    ) -> Result<bool, Fault<'a>> {
        let rule = self.rule;
        let Tools { output, reshape, leaf_name, .. } = &mut *self.tools;
        let body = if !rule.reshapes {
            Body::Untouched
        } else if let Some(signals) = signals {
            let payload = scope.payload.ok_or(Fault::NOT_JSON)?;
            let mut object = match rule.set.open(scope, reshape) {
                Ok(object) => object,
                // A message without signals was never meant to have what `set` asks for.
                Err(fault) if signals.pick(scope.name, payload, leaf_name, |_, _| Ok(()))? => return Err(fault),
                Err(_) => return Ok(false),
            };
            if !signals.pick(scope.name, payload, leaf_name, |key, json| object.add(key, json))? {
                return Ok(false);
            }
            Body::Json(object.close())
        } else {
            Body::Json(reshaped(rule, scope, reshape, leaf_name)?)
        };
        rule.to.send(scope, body, output, |message| {
            *sent_bytes += message.size();
            (self.emit)(Outcome::To(message));
        })?;
        Ok(true)
    }

    /// A signal that has no room does not keep the others from being brought up to date.
    fn remember(&mut self, scope: &Scope<'a>, signals: &Signals, latest: &Latest) -> Result<bool, Fault<'a>> {
        let payload = scope.payload.ok_or(Fault::NOT_JSON)?;
        let mut latest = latest.lock();
        let mut has_room = true;
        let is_any = signals.pick(scope.name, payload, &mut self.tools.leaf_name, |key, json| {
            has_room &= latest.keep(key, json);
            Ok(())
        })?;
        let full = Fault { subject: "the latest signals", predicate: "would be more than 100,000, or more than 8 MiB" };
        if has_room { Ok(is_any) } else { Err(full) }
    }

    /// Without a fault, the message was filtered.
    fn miss(&mut self, scope: &Scope<'a>, body: Body<'_>, fault: Option<Fault<'_>>) {
        let Tools { output, cause, .. } = &mut *self.tools;
        cause.clear();
        // Writing to a string cannot fail.
        let _ = fault.map(|fault| write!(cause, "{fault}"));
        let miss = if fault.is_some() { Miss::CannotReshape(cause) } else { Miss::Filtered };
        let Some(otherwise) = &self.rule.otherwise else { return (self.emit)(Outcome::Dropped(miss)) };
        if let Err(fault) =
            otherwise.send(scope, body, output, |message| (self.emit)(Outcome::Otherwise(message, miss)))
        {
            let joint = if cause.is_empty() { "" } else { ", and " };
            let _ = write!(cause, "{joint}for `otherwise` {fault}");
            (self.emit)(Outcome::Dropped(Miss::CannotReshape(cause)));
        }
    }
}

fn splittable<'a>(scope: &Scope<'a>) -> Result<Json<'a>, Fault<'static>> {
    let array = scope.payload.ok_or(Fault::NOT_JSON)?;
    let (count, repeated_bytes) = (array.elements().count(), scope.message.size() - scope.message.body.len());
    if array.kind() != Kind::Array {
        Err(NOT_AN_ARRAY)
    } else if count > MOST_ELEMENTS || count.saturating_mul(repeated_bytes) > MOST_BYTES_ADDED_BY_SPLIT {
        Err(SPLITS_TOO_FAR)
    } else {
        Ok(array)
    }
}

/// The payload after `flatten` and `set`.
fn reshaped<'a: 'b, 'b>(
    rule: &'a Rule,
    scope: &Scope<'a>,
    buffers: &'b mut ReshapeBuffers,
    leaf_name: &mut Vec<u8>,
) -> Result<&'b [u8], Fault<'a>> {
    let payload = scope.payload.ok_or(Fault::NOT_JSON)?;
    if !rule.flattens && rule.set.is_empty() {
        return Ok(payload.raw());
    }
    if payload.kind() != Kind::Object {
        return Err(NOT_AN_OBJECT);
    }
    let mut object = rule.set.open(scope, buffers)?;
    if rule.flattens {
        leaf_name.clear();
        payload.each_leaf(leaf_name, &mut |key, value| object.add(key, value.raw()))?;
    } else {
        payload.members().try_for_each(|(key, value)| object.add(key, value.raw()))?;
    }
    Ok(object.close())
}
