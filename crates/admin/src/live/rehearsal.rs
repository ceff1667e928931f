//! What a route would do with a message. Nothing is sent, counted or remembered.

use corelane_core::access::{Grant, Right};
use corelane_core::translate::binding_key_of;
use corelane_core::{Message, Millis, Protocol, Topology};
use corelane_io::Operator;
use corelane_rules::{Miss, Outcome, Place, RouteSpec, Rule, Side, SourceKind, Target, Workbench};
use serde::Serialize;

use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::fields::{excerpt_as_text, text};

/// For each route. A split can give any number.
const MOST_RESULTS: usize = 100;
const MOST_PAYLOAD_BYTES: usize = 16 << 10;

#[derive(Serialize)]
pub struct Rehearsal {
    pub name: String,
    /// When its outputs go, if not at once.
    pub timing: Option<String>,
    pub results: Vec<Effect>,
    /// How many results were left out.
    pub omitted: usize,
}

#[derive(Serialize)]
pub struct Effect {
    pub verdict: Verdict,
    /// Why it cannot be reshaped.
    pub cause: Option<String>,
    /// Where it goes. With any verdict but `sent`, that is the route's `otherwise`.
    pub destination: Option<String>,
    pub target: Option<Address>,
    /// Also absent if the caller may not read at the destination.
    pub output: Option<Output>,
}

/// A destination, in parts.
#[derive(Serialize)]
pub struct Address {
    pub kind: &'static str,
    /// Absent if it is the name of an output that is not shown.
    pub name: Option<String>,
    pub vhost: Option<String>,
    pub link: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Sent,
    Filtered,
    CannotReshape,
}

#[derive(Serialize)]
pub struct Output {
    /// The topic, the routing key or the queue.
    pub name: String,
    pub payload: String,
    pub payload_encoding: &'static str,
    /// Of the whole payload, which may have been cut.
    pub bytes: usize,
}

pub struct Stage<'a> {
    pub caller: &'a Caller,
    pub operator: &'a Operator,
    pub now: Millis,
}

impl Stage<'_> {
    pub fn rehearse(&self, name: &str, spec: &RouteSpec, message: &Message<'_>) -> ApiResult<Rehearsal> {
        // The running rule would keep this message's signals, and could show the values that it has from others.
        let rule = Rule::compile(spec).map_err(ApiError::internal)?;
        let mut rehearsal = Rehearsal { name: name.into(), timing: timing(spec), results: Vec::new(), omitted: 0 };
        let mut note = |outcome: Outcome<'_>| match rehearsal.results.len() {
            MOST_RESULTS => rehearsal.omitted += 1,
            _ => rehearsal.results.push(self.effect(spec, outcome)),
        };
        let mut bench = Workbench::default();
        bench.read(message, self.now).apply(&rule, &mut note);
        rule.sample(&mut bench, self.now, &mut note);
        Ok(rehearsal)
    }

    fn effect(&self, spec: &RouteSpec, outcome: Outcome<'_>) -> Effect {
        let (miss, sent) = match outcome {
            Outcome::To(message) => (None, Some((&spec.to, message))),
            Outcome::Otherwise(message, miss) => (Some(miss), spec.otherwise.as_ref().zip(Some(message))),
            Outcome::Dropped(miss) => (Some(miss), None),
        };
        let (verdict, cause) = match miss {
            None => (Verdict::Sent, None),
            Some(Miss::Filtered) => (Verdict::Filtered, None),
            Some(Miss::CannotReshape(cause)) => (Verdict::CannotReshape, Some(cause.into())),
        };
        let readable = sent
            .filter(|(target, message)| self.operator.topology(|topology| self.may_read(target, message, topology)));
        Effect {
            verdict,
            cause,
            destination: sent.map(|(target, _)| destination(target)),
            target: sent.map(|(target, _)| address(target, readable.map(|(_, message)| message.name))),
            output: readable.map(|(_, message)| show(message)),
        }
    }

    /// An output holds what the route adds, so it is shown only to those who could receive it or who watch its link.
    fn may_read(&self, target: &Target, output: &Message<'_>, topology: &Topology) -> bool {
        let caller = self.caller;
        let Side::Local { vhost } = &target.side else { return caller.has(Tag::Monitoring) };
        let vhost = topology.find_vhost(vhost.as_bytes());
        let grant = vhost.and_then(|vhost| Grant::new(caller.user.clone(), vhost, None, topology));
        let (exchange, key) = match output.meta.origin {
            Protocol::Mqtt => (topology.mqtt_exchange().as_bytes(), binding_key_of(output.name)),
            Protocol::Amqp => (output.exchange, output.name.to_vec()),
        };
        caller.has(Tag::Administrator)
            || grant.is_some_and(|grant| match exchange {
                b"" => grant.allows(Right::Read, &key),
                _ => grant.allows(Right::Read, exchange) && grant.may_read_topic(exchange, &key),
            })
    }
}

fn timing(spec: &RouteSpec) -> Option<String> {
    let every = match spec.from.kind {
        SourceKind::Signals { every, .. } => every,
        _ => None,
    };
    let every = every.map(|period| format!("every {period:?}, with the latest values of its other signals"));
    let batch = spec.batch.map(|batch| format!("in an array of up to {}, within {:?}", batch.max, batch.within));
    every.into_iter().chain(batch).reduce(|first, second| format!("{first}, {second}"))
}

fn address(target: &Target, output_name: Option<&[u8]>) -> Address {
    let output_name = output_name.map(|name| text(name).into_owned());
    let (kind, name) = match &target.place {
        Place::Topic(_) | Place::Kafka { .. } => ("topic", output_name),
        Place::Exchange { name, .. } => ("exchange", Some(name.clone())),
        Place::Queue(_) => ("queue", output_name),
    };
    match &target.side {
        Side::Local { vhost } => Address { kind, name, vhost: Some(vhost.clone()), link: None },
        Side::Link(link) => Address { kind, name, vhost: None, link: Some(link.clone()) },
    }
}

fn destination(target: &Target) -> String {
    let place = match &target.place {
        Place::Topic(_) | Place::Kafka { .. } => "a topic".into(),
        Place::Exchange { name, .. } => format!("exchange {name:?}"),
        Place::Queue(_) => "a queue".into(),
    };
    match &target.side {
        Side::Local { vhost } => format!("{place} in virtual host {vhost:?}"),
        Side::Link(link) => format!("{place} on link {link:?}"),
    }
}

fn show(message: &Message<'_>) -> Output {
    let start = message.body.get(..MOST_PAYLOAD_BYTES).unwrap_or(message.body);
    let (payload, payload_encoding) = excerpt_as_text(start, message.body.len());
    Output { name: text(message.name).into(), payload, payload_encoding, bytes: message.body.len() }
}
