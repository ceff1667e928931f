//! Binding and unbinding, of queues and of exchanges.

use bstr::ByteSlice;
use corelane_core::{Binding, Change, Destination, ExchangeKind, Name, QueueId, ReplayFilter, Terms, is_route_queue};
use corelane_wire::amqp::types::ShortString;
use corelane_wire::amqp::{AMQPClass, Table, Value};

use super::exchanges::check_not_default;
use super::{Call, Progress, Step};
use crate::fault::{Outcome, fault};
use crate::fields::{self, shown, type_name};
use crate::names::{self, GROUP_PREFIX, Resource};

const REPLAY_RETAINED: &str = "x-replay-retained";
/// Each is searched for among the headers of every message.
const MOST_MATCHED_HEADERS: usize = 256;

/// The retained messages that a new binding has asked for.
pub struct Replay {
    queue: QueueId,
    key: Name,
}

pub(super) fn to_exchange(
    source: &ShortString,
    target: &ShortString,
    key: &ShortString,
    arguments: Table<'_>,
) -> Binding {
    Binding {
        source: names::read(source),
        destination: Destination::Exchange(names::read(target)),
        key: key.as_str().as_bytes().into(),
        arguments: fields::sorted(arguments),
    }
}

impl Call<'_, '_> {
    /// With neither a queue nor a key, both are the name of the last queue declared.
    pub(super) fn binding_to_queue(
        &self,
        source: &ShortString,
        queue: &ShortString,
        key: &ShortString,
        arguments: Table<'_>,
    ) -> Outcome<Binding> {
        let (name, key) = (self.queue_name(queue)?, key.as_str());
        Ok(Binding {
            source: names::read(source),
            key: if queue.as_str().is_empty() && key.is_empty() { name.clone() } else { key.as_bytes().into() },
            destination: Destination::Queue(name),
            arguments: fields::sorted(arguments),
        })
    }

    pub(super) fn bind(&mut self, binding: Binding, reply: Option<AMQPClass>) -> Progress {
        let (vhost, arguments) = (self.vhost(), Table::from_validated(&binding.arguments));
        check_ends(&binding)?;
        self.require_for_binding(&binding)?;
        let source = vhost.exchange(&binding.source);
        let source = source.ok_or_else(|| Resource::exchange(&binding.source, vhost).not_found())?;
        let queue = match &binding.destination {
            Destination::Queue(name) if is_route_queue(name) => {
                let queue = Resource::queue(name, vhost);
                return Err(fault!(AccessRefused, "{queue} belongs to a route, and cannot be bound"));
            }
            Destination::Queue(name) => {
                Some(vhost.queue(name).ok_or_else(|| Resource::queue(name, vhost).not_found())?.id)
            }
            Destination::Exchange(name) if vhost.exchange(name).is_some() => None,
            Destination::Exchange(name) => return Err(Resource::exchange(name, vhost).not_found()),
        };
        if source.spec.kind == ExchangeKind::Headers {
            check_matched_headers(arguments)?;
        }
        self.check_unlocked(&binding.destination)?;
        let replay = self.replay_for(&binding, queue)?;
        if source.has_binding(&binding) {
            return self.finish(reply);
        }
        let step = match replay {
            Some(replay) => Step::Replay(replay, reply),
            None => Step::Reply(reply),
        };
        self.change(Change::Bind(binding), step)
    }

    fn replay_for(&self, binding: &Binding, queue: Option<QueueId>) -> Outcome<Option<Replay>> {
        let Some(value) = Table::from_validated(&binding.arguments).get(REPLAY_RETAINED) else { return Ok(None) };
        let source = Resource::exchange(&binding.source, self.vhost());
        let mqtt_exchange = &self.cx.hub.local.node.settings.mqtt_exchange;
        match (value.as_bool(), queue) {
            (None, _) => Err(source.invalid_argument(REPLAY_RETAINED, fields::unacceptable(value))),
            (Some(false), _) => Ok(None),
            (_, Some(queue)) if *binding.source == *mqtt_exchange.as_bytes() => {
                Ok(Some(Replay { queue, key: binding.key.clone() }))
            }
            _ => {
                let reason = format_args!("only a queue that is bound to '{mqtt_exchange}' can get retained messages");
                Err(source.invalid_argument(REPLAY_RETAINED, reason))
            }
        }
    }

    pub(super) fn replay(&mut self, Replay { queue, key }: Replay, reply: Option<AMQPClass>) -> Progress {
        self.cx.hub.replay_retained(queue, ReplayFilter::Binding(key), Terms::UNCHANGED);
        self.finish_everywhere(reply)
    }

    pub(super) fn unbind(&mut self, binding: Binding, reply: Option<AMQPClass>) -> Progress {
        check_ends(&binding)?;
        self.require_for_binding(&binding)?;
        if !self.vhost().exchange(&binding.source).is_some_and(|source| source.has_binding(&binding)) {
            return self.finish(reply);
        }
        self.check_unlocked(&binding.destination)?;
        self.change(Change::Unbind(binding), Step::Reply(reply))
    }

    fn check_unlocked(&self, destination: &Destination) -> Outcome {
        match destination {
            Destination::Queue(name) => self.find_usable_queue(name).map(drop),
            Destination::Exchange(_) => Ok(()),
        }
    }
}

pub(super) fn check_ends(binding: &Binding) -> Outcome {
    match &binding.destination {
        Destination::Exchange(name) => check_not_default(name)?,
        // Its members would get keys that their filter does not match, or that are no topics at all [MQTT-3.3.2-3].
        Destination::Queue(name) if name.starts_with(GROUP_PREFIX.as_bytes()) => {
            let name = name.as_bstr();
            return Err(fault!(AccessRefused, "queue '{name}' is a shared subscription, and cannot be bound"));
        }
        Destination::Queue(_) => {}
    }
    check_not_default(&binding.source)
}

/// For a binding to a headers exchange.
pub(super) fn check_matched_headers(arguments: Table<'_>) -> Outcome {
    if arguments.iter().count() > MOST_MATCHED_HEADERS {
        return Err(fault!(PreconditionFailed, "a binding may match at most {MOST_MATCHED_HEADERS} headers"));
    }
    match arguments.get("x-match") {
        None | Some(Value::String(b"all" | b"any" | b"all-with-x" | b"any-with-x")) => Ok(()),
        Some(mode @ Value::String(_)) => Err(fault!(
            PreconditionFailed,
            "Invalid x-match field value <<\"{}\">>; expected all, any, all-with-x, or any-with-x",
            shown(mode)
        )),
        Some(other) => Err(fault!(
            PreconditionFailed,
            "Invalid x-match field type {} (value {}); expected longstr",
            type_name(other),
            shown(other)
        )),
    }
}
