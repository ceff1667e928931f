//! Where a message would go, and what would stop it. The router traces the way, and each queue says what it would do.

use std::collections::{BTreeSet, HashMap, HashSet};

use axum::Json;
use axum::extract::State;
use corelane_core::access::{Grant, Trespass};
use corelane_core::report::{Forecast, QueueReport, SubscriptionReport, Trace, Waypoint};
use corelane_core::{Barred, DropReason, Message, Protocol, Publish, QueueId, QueueKind, VhostId, session_queue_name};
use corelane_io::Operator;
use corelane_matcher::{Filter, Mqtt};
use corelane_wire::mqtt::{QoS, is_topic_name};
use serde::{Deserialize, Serialize};

use super::scope::entered_vhost;
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::fields::{check_short, table_to_json, text};
use crate::request::Query;

const DEFAULT_EXCHANGE: &str = "amq.default";

#[derive(Clone, Deserialize)]
pub struct Question {
    topic: String,
    vhost: Option<String>,
    exchange: Option<String>,
    user: Option<String>,
    client_id: Option<String>,
    qos: Option<u8>,
}

impl Question {
    fn message(&self, qos: QoS) -> Message<'_> {
        let origin = if self.exchange.is_some() { Protocol::Amqp } else { Protocol::Mqtt };
        let mut message = Message::new(origin, self.topic.as_bytes(), &[]);
        message.exchange = self.exchange.as_deref().filter(|&name| name != DEFAULT_EXCHANGE).unwrap_or("").as_bytes();
        message.meta.qos = qos;
        message
    }

    fn check(&self) -> Result<QoS, String> {
        match self.exchange {
            Some(_) => check_short("a routing key", &self.topic)?,
            None if is_topic_name(self.topic.as_bytes()) => {}
            None => return Err("a topic is not empty, and has no wildcards".into()),
        }
        QoS::try_from(self.qos.unwrap_or(1)).map_err(|_| "qos must be 0, 1 or 2".into())
    }
}

#[derive(Serialize)]
struct Step {
    depth: usize,
    kind: &'static str,
    text: String,
}

#[derive(Default, Serialize)]
pub struct Explanation {
    steps: Vec<Step>,
    delivered_to: BTreeSet<String>,
    stopped_by: BTreeSet<&'static str>,
}

/// A queue that the message would reach.
struct Arrival {
    queue: QueueReport,
    /// The highest QoS of the subscriptions that match.
    granted: QoS,
    forecast: Forecast,
    subscriptions: Vec<SubscriptionReport>,
}

pub async fn show(
    caller: Caller,
    State(api): State<Api>,
    Query(question): Query<Question>,
) -> ApiResult<Json<Explanation>> {
    let qos = question.check().map_err(ApiError::bad_request)?;
    if question.user.as_ref().is_some_and(|user| user != caller.name()) {
        caller.require(Tag::Administrator)?;
    }
    api.blocking(move |operator| {
        let vhost = entered_vhost(question.vhost.as_deref(), &caller, operator)?;
        let mut explanation = Explanation::default();
        if explanation.admit(&question, vhost, operator)? {
            explanation.route(&question, qos, vhost, operator);
        }
        Ok(Json(explanation))
    })
    .await
}

/// Asks each queue that the trace ends in, with the one copy that it would get.
fn arrivals(trace: &Trace, question: &Question, qos: QoS, operator: &Operator) -> HashMap<QueueId, Arrival> {
    let mut copies = HashMap::new();
    for (_, waypoint) in trace {
        if let Waypoint::Queue(target) | Waypoint::Subscriber(target) = waypoint {
            let highest = copies.entry(target.queue).or_insert(QoS::AtMostOnce);
            *highest = target.terms.max_qos.max(*highest);
        }
    }
    let question = question.clone();
    let found = operator.on_shards(move |shard| {
        let arrive = |(&id, &granted): (&QueueId, &QoS)| {
            let (queue, forecast) = shard.hub().forecast(id, &question.message(qos.min(granted)))?;
            Some((id, Arrival { queue, granted, forecast, subscriptions: shard.subscriptions(id) }))
        };
        copies.iter().filter_map(arrive).collect::<Vec<_>>()
    });
    found.into_iter().flatten().collect()
}

impl Explanation {
    fn step(&mut self, depth: usize, kind: &'static str, text: String) {
        self.steps.push(Step { depth, kind, text });
    }

    fn stop(&mut self, depth: usize, cause: &'static str, text: String) {
        self.stopped_by.insert(cause);
        self.step(depth, "stop", text);
    }

    /// False if the publish would be refused before it is routed.
    fn admit(&mut self, question: &Question, vhost: VhostId, operator: &Operator) -> ApiResult<bool> {
        let (message, settings) = (question.message(QoS::AtMostOnce), &operator.node().settings);
        let is_mqtt = message.meta.origin == Protocol::Mqtt;
        if is_mqtt && let Err(reason) = corelane_mqtt::check_limits(message.name, &[], settings) {
            self.stop(0, DropReason::IllegalTopic.name(), format!("no client may publish to this topic: {reason}"));
            return Ok(false);
        }
        let Some(user) = &question.user else { return Ok(true) };
        let grant = operator.topology(|topology| {
            let known =
                topology.user(user).ok_or_else(|| ApiError::bad_request(format!("no user is named {user:?}")))?;
            ApiResult::Ok(Grant::new(known.clone(), vhost, question.client_id.as_deref().map(str::as_bytes), topology))
        })?;
        let exchange = if is_mqtt { settings.mqtt_exchange.as_bytes() } else { message.exchange };
        let name = exchange_name(exchange);
        let has_topics = operator.topology(|topology| topology.vhost(vhost).has_topics(exchange));
        let check = |mut grant: Grant| match grant.check_publish(exchange, message.name, message.meta.origin) {
            Err(Trespass::Topic) if !has_topics => Ok(()),
            outcome => outcome,
        };
        let lack = match grant.map(check) {
            Some(Ok(())) => {
                self.step(0, "permission", format!("user {user:?} may publish this"));
                return Ok(true);
            }
            None => "has no permissions in this virtual host".into(),
            Some(Err(Trespass::Exchange)) => format!("has no write permission on exchange {name:?}"),
            Some(Err(Trespass::Topic)) => format!("has no topic permission to write this on exchange {name:?}"),
        };
        self.stop(0, "permission", format!("user {user:?} {lack}"));
        Ok(false)
    }

    fn route(&mut self, question: &Question, qos: QoS, vhost: VhostId, operator: &Operator) {
        let message = question.message(qos);
        let name = exchange_name(message.exchange);
        let trace = match operator.topology(|topology| topology.vhost(vhost).trace(&Publish::new(vhost, message))) {
            Ok(trace) => trace,
            Err(Barred::NoExchange) => return self.stop(0, "no_exchange", format!("there is no exchange {name:?}")),
            Err(Barred::Internal) => {
                return self.stop(0, "internal_exchange", format!("exchange {name:?} is internal"));
            }
        };
        let (mut arrivals, mut subscribers) = (arrivals(&trace, question, qos, operator), HashSet::new());
        let is_unrouted = arrivals.is_empty();
        for (depth, waypoint) in trace {
            match waypoint {
                Waypoint::Exchange(name, kind) => {
                    let kind = format!("{kind:?}").to_lowercase();
                    self.step(depth, "exchange", format!("exchange {:?} ({kind})", exchange_name(&name)));
                }
                Waypoint::Revisit(name) => {
                    self.step(depth, "exchange", format!("exchange {:?}: see above", text(&name)))
                }
                Waypoint::Binding(binding) => {
                    let arguments =
                        (!binding.arguments.is_empty()).then(|| format!(" {}", table_to_json(&binding.arguments)));
                    self.step(
                        depth,
                        "binding",
                        format!("binding {:?}{}", text(&binding.key), arguments.unwrap_or_default()),
                    );
                }
                Waypoint::Alternate => self.step(depth, "binding", "nothing matches, so on to the alternate".into()),
                Waypoint::Queue(target) => match arrivals.remove(&target.queue) {
                    Some(arrival) => self.arrive(depth, &arrival),
                    None => self.step(depth, "queue", "a queue that is named above, and gets one copy".into()),
                },
                Waypoint::Subscriber(target) => {
                    if let Some(arrival) = arrivals.get(&target.queue).filter(|_| subscribers.insert(target.queue)) {
                        self.step(depth, "subscription", subscription_text(arrival, &message));
                        self.arrive(depth + 1, arrival);
                    }
                }
                Waypoint::Route(_) => {}
                Waypoint::IllegalTopic(count) => {
                    let reason = DropReason::IllegalTopic;
                    self.stop(depth, reason.name(), format!("{count} MQTT subscriptions match, but {}", cause(reason)));
                }
                Waypoint::DeadEnd if is_unrouted => {
                    self.stop(depth, DropReason::Unrouted.name(), cause(DropReason::Unrouted).into());
                }
                Waypoint::DeadEnd => self.step(depth, "binding", cause(DropReason::Unrouted).into()),
            }
        }
    }

    fn arrive(&mut self, depth: usize, Arrival { queue, granted, forecast, .. }: &Arrival) {
        let (kind, noun, name) = match queue.spec.kind {
            QueueKind::Session => ("session", "MQTT client", session_queue_name(&queue.name, *granted as u8)),
            _ => ("queue", "queue", queue.name.to_vec()),
        };
        let (subject, ready) = (format!("{noun} {:?}", text(&queue.name)), queue.load.ready);
        let fate = match *forecast {
            Forecast::Refused(reason) => {
                return self.stop(depth, reason.name(), format!("{subject}: refused, because {}", cause(reason)));
            }
            Forecast::Dropped(reason) => {
                return self.stop(depth, reason.name(), format!("{subject}: dropped, because {}", cause(reason)));
            }
            Forecast::Delivered => "delivered at once".into(),
            Forecast::Displaces => format!("full with {ready} messages, so its oldest makes room"),
            Forecast::Queued | Forecast::Holds if queue.consumers == 0 => {
                format!("waits behind {ready} messages, and nobody is consuming")
            }
            Forecast::Queued | Forecast::Holds => format!("waits behind {ready} messages"),
        };
        self.delivered_to.insert(text(&name).into_owned());
        self.step(depth, kind, format!("{subject}: {fate}"));
        if *forecast == Forecast::Holds {
            self.stop(depth + 1, "disk_held", "the disk is near its limit, so the publisher is then held".into());
        }
    }
}

fn exchange_name(name: &[u8]) -> std::borrow::Cow<'_, str> {
    if name.is_empty() { DEFAULT_EXCHANGE.into() } else { text(name) }
}

fn subscription_text(arrival: &Arrival, message: &Message<'_>) -> String {
    let matches = |subscription: &&SubscriptionReport| {
        Filter::<Mqtt>::parse(&subscription.filter).is_ok_and(|filter| match message.meta.origin {
            Protocol::Mqtt => filter.matches(message.name),
            Protocol::Amqp => filter.matches_bridged(message.name),
        })
    };
    let describe = |own: &SubscriptionReport| format!("{:?} at QoS {}", text(&own.filter), own.qos as u8);
    let mut filters: Vec<_> = arrival.subscriptions.iter().filter(matches).map(describe).collect();
    filters.sort_unstable();
    if filters.is_empty() { "shared subscription".into() } else { format!("subscription {}", filters.join(" and ")) }
}

fn cause(reason: DropReason) -> &'static str {
    match reason {
        DropReason::Unrouted => "no binding or subscription matches",
        DropReason::IllegalTopic => "the routing key is not a legal MQTT topic",
        DropReason::Offline => "QoS 0 is not kept for an absent client",
        DropReason::SlowSubscriber => "its QoS 0 backlog is too large, or has stopped moving",
        DropReason::QueueFull => "it is at its limit",
        DropReason::NoRoom => "the disk is full",
        other => other.name(),
    }
}
