//! Queues with their counters. MQTT sessions are among them, under the names that RabbitMQ gives them.

use axum::Json;
use corelane_core::report::{Load, QueueReport, SessionFace, Traffic};
use corelane_core::{QueueKind, session_queue_name};
use serde_json::{Value, json};

use super::consumers;
use super::rates::Subject;
use super::scope::{Entered, Scope};
use crate::error::{ApiError, ApiResult};
use crate::fields::{table_to_json, text};
use crate::listing::Listing;
use crate::request::Path;

struct Queue {
    name: Vec<u8>,
    report: QueueReport,
}

pub fn queue_name(report: &QueueReport) -> Vec<u8> {
    report.session.map_or_else(|| report.name.to_vec(), |face| session_queue_name(&report.name, face.qos))
}

/// What a backlog belongs to, where a session is named by its client id.
pub fn kind_of(report: &QueueReport) -> &'static str {
    if report.spec.kind == QueueKind::Session { "session" } else { "queue" }
}

pub fn load_counters(load: Load) -> [(&'static str, u64); 3] {
    [
        ("messages", load.ready + load.unacknowledged),
        ("messages_ready", load.ready),
        ("messages_unacknowledged", load.unacknowledged),
    ]
}

pub fn traffic_counters(traffic: Traffic) -> [(&'static str, u64); 4] {
    [
        ("publish", traffic.published),
        ("deliver_get", traffic.delivered),
        ("redeliver", traffic.redelivered),
        ("ack", traffic.acknowledged),
    ]
}

fn gather(scope: &Scope, is_wanted: impl Fn(&QueueReport) -> bool + Send + Sync + 'static) -> Vec<Queue> {
    let reports = scope.gather(move |shard, scope| {
        shard.queues().filter(|queue| scope.covers(queue.vhost) && is_wanted(queue)).collect()
    });
    let mut queues: Vec<_> = reports.into_iter().map(|report| Queue { name: queue_name(&report), report }).collect();
    queues.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    queues.sort_by_cached_key(|queue| scope.vhost_name(queue.report.vhost));
    queues
}

/// The name and the definition of the policy that applies.
fn policy(report: &QueueReport, scope: &Scope) -> (Option<String>, Value) {
    // A session has one backlog, which obeys the policy of its queue for QoS 1.
    let name = report.session.map_or_else(|| report.name.to_vec(), |_| session_queue_name(&report.name, 1));
    let found = scope.api.operator.topology(|topology| {
        let (name, policy) = topology.vhost(report.vhost).policy_for(&name, Some(report.spec.kind))?;
        Some((Some(name.to_owned()), serde_json::from_str(&policy.definition).ok()?))
    });
    found.unwrap_or((None, json!({})))
}

fn type_name(report: &QueueReport) -> &'static str {
    match report.session {
        Some(SessionFace { qos: 0, expiry_s: Some(0) }) => "rabbit_mqtt_qos0_queue",
        _ if report.spec.kind == QueueKind::Quorum => "quorum",
        _ => "classic",
    }
}

fn face_qos(report: &QueueReport) -> Option<u8> {
    report.session.map(|face| face.qos)
}

fn is_durable(report: &QueueReport) -> bool {
    report.spec.durable || report.session.is_some()
}

fn render(Queue { name, report }: &Queue, scope: &Scope) -> Value {
    let (spec, node, (policy, definition)) = (&report.spec, scope.node_name(), policy(report, scope));
    let (is_exclusive, arguments) = match report.session.map(|face| face.expiry_s) {
        None => (spec.owner.is_some(), table_to_json(&spec.arguments)),
        Some(Some(expiry_s @ 1..)) => (false, json!({ "x-expires": u64::from(expiry_s) * 1000 })),
        Some(expiry_s) => (expiry_s.is_some(), json!({})),
    };
    let qos = face_qos(report);
    let mut shown = json!({
        "name": text(name),
        "vhost": scope.vhost_name(report.vhost),
        "node": node,
        "type": type_name(report),
        "state": "running",
        "durable": is_durable(report),
        "auto_delete": spec.auto_delete,
        "exclusive": is_exclusive,
        "arguments": arguments,
        "policy": policy,
        "operator_policy": null,
        "effective_policy_definition": definition,
        "consumers": report.consumers,
        "memory": report.load.memory_bytes,
        "message_bytes": report.load.ready_bytes,
        "message_bytes_ready": report.load.ready_bytes,
        "message_stats": scope.rates.counters(Subject::Traffic(report.id, qos), &traffic_counters(report.traffic)),
    });
    let load = scope.rates.counters(Subject::Load(report.id, qos), &load_counters(report.load));
    load.into_iter().for_each(|(name, value)| shown[name] = value);
    if spec.kind == QueueKind::Quorum {
        (shown["leader"], shown["members"], shown["online"]) = (json!(node), json!([node]), json!([node]));
    }
    shown
}

pub async fn list(Entered(scope): Entered, mut listing: Listing) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let mut queues = gather(scope, |_| true);
            for (index, (field, _)) in load_counters(Load::default()).into_iter().enumerate() {
                listing.presort(&mut queues, field, |queue| load_counters(queue.report.load)[index].1);
                listing.presort(&mut queues, &format!("{field}_details.rate"), |Queue { report, .. }| {
                    scope.rates.rank(Subject::Load(report.id, face_qos(report)), &load_counters(report.load), index)
                });
            }
            listing.presort(&mut queues, "consumers", |queue| queue.report.consumers);
            listing.presort(&mut queues, "message_bytes", |queue| queue.report.load.ready_bytes);
            listing.presort(&mut queues, "message_bytes_ready", |queue| queue.report.load.ready_bytes);
            listing.presort(&mut queues, "memory", |queue| queue.report.load.memory_bytes);
            listing.presort(&mut queues, "vhost", |queue| scope.vhost_name(queue.report.vhost));
            listing.presort(&mut queues, "type", |queue| type_name(&queue.report));
            listing.presort(&mut queues, "durable", |queue| is_durable(&queue.report));
            listing.presort(&mut queues, "policy", |queue| policy(&queue.report, scope).0);
            for (index, (field, _)) in traffic_counters(Traffic::default()).into_iter().enumerate() {
                let field = format!("message_stats.{field}");
                listing.presort(&mut queues, &field, |queue| traffic_counters(queue.report.traffic)[index].1);
                listing.presort(&mut queues, &format!("{field}_details.rate"), |Queue { report, .. }| {
                    scope.rates.rank(
                        Subject::Traffic(report.id, face_qos(report)),
                        &traffic_counters(report.traffic),
                        index,
                    )
                });
            }
            ["state", "node"].into_iter().for_each(|same_for_all| listing.presort(&mut queues, same_for_all, |_| ()));
            listing.respond(queues, |queue| &queue.name, |queue| render(queue, scope))
        })
        .await
}

pub async fn show(
    Entered(scope): Entered,
    Path((_, name)): Path<(String, String)>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    scope
        .run(move |scope| {
            let found = gather(scope, move |queue| match queue.session {
                Some(face) => corelane_amqp::session_of(name.as_bytes()) == Some((&queue.name, face.qos)),
                None => *queue.name == *name.as_bytes(),
            });
            let queue = found.first().ok_or_else(ApiError::not_found)?;
            let (mut shown, id) = (render(queue, scope), queue.report.id);
            shown["consumer_details"] = consumers::details(scope, move |_, consumer| consumer.queue == id);
            Ok(Json(listing.select(shown)))
        })
        .await
}
