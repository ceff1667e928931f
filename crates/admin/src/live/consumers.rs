//! Consumers. Each is known on its connection's shard, and the name of its queue on the queue's.

use std::collections::{HashMap, HashSet};

use axum::Json;
use corelane_core::ConnectionId;
use corelane_core::report::{ConnectionReport, ConsumerReport, Dialect, QueueReport};
use serde_json::{Value, json};

use super::channels::channel_name;
use super::connections::Connection;
use super::queues::queue_name;
use super::scope::{Entered, Scope};
use crate::error::ApiResult;
use crate::fields::text;
use crate::listing::Listing;

struct Consumer {
    report: ConsumerReport,
    connection: ConnectionReport,
    queue_name: Vec<u8>,
    status: &'static str,
}

fn gather(
    scope: &Scope,
    is_wanted: impl Fn(ConnectionId, &ConsumerReport) -> bool + Send + Sync + 'static,
) -> Vec<Consumer> {
    let found = scope.gather(move |shard, scope| {
        let mut found = Vec::new();
        for connection in shard.connections().filter(|connection| scope.covers(connection.client.vhost)) {
            let wanted = shard.consumers(connection.id.token).into_iter().filter(|c| is_wanted(connection.id, c));
            found.extend(wanted.map(|consumer| (consumer, connection.clone())));
        }
        found
    });
    // Of a session's two queues the later one stays, which has the backlog.
    let queues = scope.gather(|shard, _| shard.queues().filter(|queue| queue.consumers > 0).collect());
    let queues: HashMap<_, QueueReport> = queues.into_iter().map(|queue| (queue.id, queue)).collect();
    let standby: HashSet<_> = scope.gather(|shard, _| shard.hub().standby_consumers().collect()).into_iter().collect();
    let consumers = found.into_iter().filter_map(|(report, connection)| {
        let queue = queues.get(&report.queue)?;
        let status = match queue.spec.rules.single_active_consumer {
            false => "up",
            true if standby.contains(&report.id) => "waiting",
            true => "single_active",
        };
        Some(Consumer { queue_name: queue_name(queue), report, connection, status })
    });
    let mut consumers: Vec<_> = consumers.collect();
    consumers.sort_unstable_by(|a, b| (&a.queue_name, &a.report.tag).cmp(&(&b.queue_name, &b.report.tag)));
    consumers
}

fn render(Consumer { report, connection, queue_name, status }: &Consumer, scope: &Scope) -> Value {
    let (client, peer) = (&connection.client, connection.peer.address);
    let channel = match client.dialect {
        Dialect::Mqtt { .. } => json!({}),
        Dialect::Amqp { .. } => {
            let connection = Connection::new(connection.clone(), scope);
            json!({
                "name": channel_name(&connection, report.channel),
                "number": report.channel,
                "connection_name": connection.name,
                "node": scope.node_name(),
                "peer_host": peer.ip(),
                "peer_port": peer.port(),
                "user": *client.user,
            })
        }
    };
    json!({
        "consumer_tag": text(&report.tag),
        "queue": { "name": text(queue_name), "vhost": scope.vhost_name(client.vhost) },
        "channel_details": channel,
        "ack_required": report.acknowledges,
        "active": *status != "waiting",
        "activity_status": status,
        "exclusive": report.terms.exclusive,
        "prefetch_count": report.terms.prefetch,
        "consumer_timeout": report.timeout_ms,
        "arguments": if report.terms.priority == 0 { json!({}) } else { json!({ "x-priority": report.terms.priority }) },
    })
}

/// The `consumer_details` of a queue or of a channel.
pub fn details(
    scope: &Scope,
    is_wanted: impl Fn(ConnectionId, &ConsumerReport) -> bool + Send + Sync + 'static,
) -> Value {
    gather(scope, is_wanted).iter().map(|consumer| render(consumer, scope)).collect()
}

pub async fn list(Entered(scope): Entered, listing: Listing) -> ApiResult<Json<Value>> {
    scope.run(move |scope| listing.respond(gather(scope, |_, _| true), |c| &c.report.tag, |c| render(c, scope))).await
}
