//! Where a message would go, and what would stop it. The router traces the way, and each queue says what it would do.

use std::collections::{BTreeSet, HashMap, HashSet};

use axum::Json;
use axum::extract::State;
use corelane_core::access::{Grant, Trespass};
use corelane_core::report::{Forecast, QueueReport, SubscriptionReport, Trace, Waypoint};
use corelane_core::{Barred, DropReason, Message, Protocol, Publish, QueueId, QueueKind, VhostId, session_queue_name};
use corelane_io::Operator;
use corelane_matcher::{Filter, Mqtt};
use corelane_wire::mqtt::QoS;
use serde::{Deserialize, Serialize};

use super::question::{DEFAULT_EXCHANGE, Question};
use super::rehearsal::{Rehearsal, Stage};
use super::scope::entered_vhost;
use super::vitals;
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::fields::{table_to_json, text};
use crate::form::Form;
use crate::request::{Body, Query};

#[derive(Serialize)]
pub struct Step {
    pub depth: usize,
    pub kind: &'static str,
    pub text: String,
}

#[derive(Default, Serialize)]
pub struct Explanation {
    pub steps: Vec<Step>,
    pub delivered_to: BTreeSet<String>,
    pub stopped_by: BTreeSet<&'static str>,
    pub routes: Vec<Rehearsal>,
}

/// A queue that the message would reach.
struct Arrival {
    queue: QueueReport,
    /// The highest QoS of the subscriptions that match.
    granted: QoS,
    forecast: Forecast,
    subscriptions: Vec<SubscriptionReport>,
}

#[derive(Deserialize)]
pub struct InQuery {
    payload: Option<String>,
}

/// A short text can be in the query. Any other payload, and headers, are in the body.
pub async fn show(
    caller: Caller,
    State(api): State<Api>,
    Query(question): Query<Question>,
    Query(InQuery { payload }): Query<InQuery>,
    Body(mut form): Body<Form>,
) -> ApiResult<Json<Explanation>> {
    let body = if form.has("payload") { form.payload()? } else { payload.unwrap_or_default().into_bytes() };
    let question = question.with_content(body, &form.object("headers")?)?;
    api.run(move |api| api.explain(&caller, &question).map(Json)).await
}

impl Api {
    /// It blocks, and checks the caller's rights.
    pub fn explain(&self, caller: &Caller, question: &Question) -> ApiResult<Explanation> {
        let (operator, qos) = (&self.operator, question.check()?);
        if question.user.as_ref().is_some_and(|user| user != caller.name()) {
            caller.require(Tag::Administrator)?;
        }
        let vhost = entered_vhost(question.vhost.as_deref(), caller, operator)?;
        let mut explanation = Explanation::default();
        if explanation.admit(question, vhost, operator)? {
            explanation.route(question, qos, vhost, operator);
            let (message, now) = (question.message(qos), vitals::now(operator.node()));
            for route in self.options.director.switchboard().routes_for(vhost, &message) {
                explanation.routes.push(Stage { caller, operator, now }.rehearse(
                    &route.name,
                    &route.spec,
                    &message,
                )?);
            }
        }
        Ok(explanation)
    }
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
        if message.body.len() > settings.max_message_bytes {
            self.stop(0, "too_large", format!("no message may be larger than {} bytes", settings.max_message_bytes));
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
        let is_unrouted =
            arrivals.is_empty() && !trace.iter().any(|(_, waypoint)| matches!(waypoint, Waypoint::Route(_)));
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
