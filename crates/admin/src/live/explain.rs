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

use super::drops::cause;
use super::question::Question;
use super::queues::kind_of;
use super::rehearsal::{Rehearsal, Stage};
use super::scope::entered_vhost;
use super::vitals;
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::fields::{exchange_label, table_to_json, text};
use crate::form::Form;
use crate::request::{Body, Query};

#[derive(Serialize)]
pub struct Step {
    pub depth: usize,
    pub kind: &'static str,
    pub text: String,
    pub subject: Option<Subject>,
    /// What the text says apart from the subject.
    pub detail: Option<String>,
    /// Why the message stops here.
    pub reason: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Subject {
    pub kind: &'static str,
    pub name: String,
}

impl Step {
    fn about(&mut self, kind: &'static str, name: impl Into<String>, detail: Option<String>) {
        (self.subject, self.detail) = (Some(Subject { kind, name: name.into() }), detail);
    }
}

#[derive(Default, Serialize)]
pub struct Explanation {
    pub vhost: String,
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
        let name = question.vhost.as_ref().unwrap_or(&operator.node().settings.mqtt_vhost);
        let mut explanation = Explanation { vhost: name.clone(), ..Explanation::default() };
        if explanation.admit(question, vhost, operator)? {
            explanation.route(question, qos, vhost, operator);
            let (message, now) = (question.message(qos), vitals::now(operator.node()));
            for route in self.options.director.routes_for(vhost, &message) {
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
    fn step(&mut self, depth: usize, kind: &'static str, text: String) -> &mut Step {
        let index = self.steps.len();
        self.steps.push(Step { depth, kind, detail: Some(text.clone()), text, subject: None, reason: None });
        &mut self.steps[index]
    }

    fn stop(&mut self, depth: usize, reason: &'static str, text: String) -> &mut Step {
        self.stopped_by.insert(reason);
        let step = self.step(depth, "stop", text);
        step.reason = Some(reason);
        step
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
        let name = exchange_label(exchange);
        let has_topics = operator.topology(|topology| topology.vhost(vhost).has_topics(exchange));
        let check = |mut grant: Grant| match grant.check_publish(exchange, message.name, message.meta.origin) {
            Err(Trespass::Topic) if !has_topics => Ok(()),
            outcome => outcome,
        };
        let lack = match grant.map(check) {
            Some(Ok(())) => {
                self.step(0, "permission", format!("user {user:?} may publish this")).about(
                    "user",
                    user,
                    Some("may publish this".into()),
                );
                return Ok(true);
            }
            None => "has no permissions in this virtual host".into(),
            Some(Err(Trespass::Exchange)) => format!("has no write permission on exchange {name:?}"),
            Some(Err(Trespass::Topic)) => format!("has no topic permission to write this on exchange {name:?}"),
        };
        self.stop(0, "permission", format!("user {user:?} {lack}")).about("user", user, Some(lack));
        Ok(false)
    }

    fn route(&mut self, question: &Question, qos: QoS, vhost: VhostId, operator: &Operator) {
        let message = question.message(qos);
        let name = exchange_label(message.exchange);
        let trace = match operator.topology(|topology| topology.vhost(vhost).trace(&Publish::new(vhost, message))) {
            Ok(trace) => trace,
            Err(Barred::NoExchange) => {
                self.stop(0, "no_exchange", format!("there is no exchange {name:?}"));
                return;
            }
            Err(Barred::Internal) => {
                let step = self.stop(0, "internal_exchange", format!("exchange {name:?} is internal"));
                return step.about("exchange", name, Some("is internal".into()));
            }
        };
        let (arrivals, mut reached) = (arrivals(&trace, question, qos, operator), HashSet::new());
        let is_unrouted =
            arrivals.is_empty() && !trace.iter().any(|(_, waypoint)| matches!(waypoint, Waypoint::Route(_)));
        for (depth, waypoint) in trace {
            match waypoint {
                Waypoint::Exchange(name, kind) => {
                    let (name, kind) = (exchange_label(&name), format!("{kind:?}").to_lowercase());
                    self.step(depth, "exchange", format!("exchange {name:?} ({kind})")).about(
                        "exchange",
                        name,
                        Some(kind),
                    );
                }
                Waypoint::Revisit(name) => {
                    let step = self.step(depth, "exchange", format!("exchange {:?}: see above", text(&name)));
                    step.about("exchange", text(&name), Some("see above".into()));
                }
                Waypoint::Binding(binding) => {
                    let key = text(&binding.key);
                    let arguments =
                        (!binding.arguments.is_empty()).then(|| table_to_json(&binding.arguments).to_string());
                    let words = format!("binding {key:?} {}", arguments.as_deref().unwrap_or_default());
                    self.step(depth, "binding", words.trim_end().into()).about("binding", key, arguments);
                }
                Waypoint::Alternate => {
                    _ = self.step(depth, "binding", "nothing matches, so on to the alternate".into())
                }
                Waypoint::Queue(target) => match arrivals.get(&target.queue) {
                    Some(arrival) if reached.insert(target.queue) => self.arrive(depth, arrival),
                    Some(Arrival { queue, .. }) => {
                        let step = self.step(depth, "queue", "a queue that is named above, and gets one copy".into());
                        step.about(kind_of(queue), text(&queue.name), Some("see above: it gets one copy".into()));
                    }
                    None => _ = self.step(depth, "queue", "a queue that has just been deleted".into()),
                },
                Waypoint::Subscriber(target) => {
                    if let Some(arrival) = arrivals.get(&target.queue).filter(|_| reached.insert(target.queue)) {
                        self.subscribe(depth, arrival, &message);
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
                Waypoint::DeadEnd => _ = self.step(depth, "binding", cause(DropReason::Unrouted).into()),
            }
        }
    }

    fn subscribe(&mut self, depth: usize, arrival: &Arrival, message: &Message<'_>) {
        let found = matching(arrival, message);
        let Some((first, others)) = found.split_first() else {
            let step = self.step(depth, "subscription", "shared subscription".into());
            return step.about("subscription", text(&arrival.queue.name), Some("shared".into()));
        };
        let others = others.iter().map(|other| format!(" and {:?} at QoS {}", text(&other.filter), other.qos as u8));
        let (filter, detail) =
            (text(&first.filter), format!("at QoS {}{}", first.qos as u8, others.collect::<String>()));
        self.step(depth, "subscription", format!("subscription {filter:?} {detail}")).about(
            "subscription",
            filter,
            Some(detail),
        );
    }

    fn arrive(&mut self, depth: usize, Arrival { queue, granted, forecast, .. }: &Arrival) {
        let (noun, name) = match queue.spec.kind {
            QueueKind::Session => ("MQTT client", session_queue_name(&queue.name, *granted as u8)),
            _ => ("queue", queue.name.to_vec()),
        };
        let (subject, ready) = (format!("{noun} {:?}", text(&queue.name)), queue.load.ready);
        let fate = match *forecast {
            Forecast::Refused(reason) => format!("refused, because {}", cause(reason)),
            Forecast::Dropped(reason) => format!("dropped, because {}", cause(reason)),
            Forecast::Delivered => "delivered at once".into(),
            Forecast::Displaces => format!("full with {ready} messages, so its oldest makes room"),
            Forecast::Queued | Forecast::Holds if queue.consumers == 0 => {
                format!("waits behind {ready} messages, and nobody is consuming")
            }
            Forecast::Queued | Forecast::Holds => format!("waits behind {ready} messages"),
        };
        let step = if let Forecast::Refused(reason) | Forecast::Dropped(reason) = *forecast {
            self.stop(depth, reason.name(), format!("{subject}: {fate}"))
        } else {
            self.delivered_to.insert(text(&name).into_owned());
            self.step(depth, kind_of(queue), format!("{subject}: {fate}"))
        };
        step.about(kind_of(queue), text(&queue.name), Some(fate));
        if *forecast == Forecast::Holds {
            self.stop(depth + 1, "disk_held", "the disk is near its limit, so the publisher is then held".into());
        }
    }
}

/// In the order of their filters. A shared subscription is not among them.
fn matching<'a>(arrival: &'a Arrival, message: &Message<'_>) -> Vec<&'a SubscriptionReport> {
    let matches = |subscription: &&SubscriptionReport| {
        let slashed = corelane_core::translate::without_dots(&subscription.filter)
            .filter(|_| message.meta.origin == Protocol::Amqp);
        Filter::<Mqtt>::parse(slashed.as_deref().unwrap_or(&subscription.filter)).is_ok_and(|filter| {
            match message.meta.origin {
                Protocol::Mqtt => filter.matches(message.name),
                Protocol::Amqp => filter.matches_bridged(message.name),
            }
        })
    };
    let mut found: Vec<_> = arrival.subscriptions.iter().filter(matches).collect();
    found.sort_unstable_by_key(|subscription| &subscription.filter);
    found
}
