//! The router as RabbitMQ's API shows a cluster of one node.

use axum::Json;
use corelane_core::DropReason;
use corelane_core::report::Space;
use serde_json::{Value, json};

use super::queues::{load_counters, traffic_counters};
use super::rates::Subject;
use super::scope::Scope;
use super::vitals::{self, VERSION, Vitals};
use crate::caller::Tag;
use crate::error::{ApiError, ApiResult};
use crate::listing::Listing;
use crate::request::Path;

/// The release whose API this is. Tools choose their requests by it.
const RABBITMQ_VERSION: &str = "4.2.5";

fn exchange_types() -> Value {
    let describe = |name| json!({ "name": name, "description": format!("AMQP {name} exchange"), "enabled": true });
    ["direct", "fanout", "headers", "topic"].into_iter().map(describe).collect()
}

fn render_overview(scope: &Scope) -> Value {
    let (operator, name, viewer) = (&scope.api.operator, scope.node_name(), &scope.caller.user.name);
    let (node, [covering, watching]) = (operator.node(), [scope.clone(), scope.clone()]);
    let mut vitals = Vitals::of_part(operator, move |vhost| covering.covers(vhost), move |user| watching.watches(user));
    let (mut unrouted, mut listeners) = (0, Vec::new());
    if scope.caller.has(Tag::Monitoring) {
        vitals.traffic.published = node.total(|stats| &stats.published);
        vitals.traffic.delivered = node.total(|stats| &stats.delivered);
        unrouted = node.total(|stats| stats.drops(DropReason::Unrouted));
        listeners.extend(scope.api.options.listeners.iter().map(|(protocol, address)| {
            json!({ "node": name, "protocol": protocol, "ip_address": address.ip(), "port": address.port() })
        }));
    }
    let traffic = [&traffic_counters(vitals.traffic)[..], &[("drop_unroutable", unrouted)]].concat();
    let exchanges: usize = operator.topology(|topology| {
        // The default exchange counts too.
        topology.vhosts().filter(|&(id, _)| scope.covers(id)).map(|(_, vhost)| vhost.exchanges().len() + 1).sum()
    });
    json!({
        "product_name": "corelane",
        "product_version": VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "node": name,
        "cluster_name": name,
        "cluster_tags": {},
        "node_tags": {},
        "rates_mode": "basic",
        "disable_stats": false,
        "statistics_db_event_queue": 0,
        "exchange_types": exchange_types(),
        "listeners": listeners,
        "contexts": [],
        "message_stats": scope.rates.counters(Subject::Overview(viewer.clone()), &traffic),
        "queue_totals": scope.rates.counters(Subject::Totals(viewer.clone()), &load_counters(vitals.load)),
        "object_totals": {
            "connections": vitals.mqtt_connections + vitals.amqp_connections,
            "channels": vitals.channels,
            "queues": vitals.queues + vitals.session_queues,
            "exchanges": exchanges,
            "consumers": vitals.consumers,
        },
    })
}

fn render_node(scope: &Scope) -> ApiResult<Value> {
    scope.caller.require(Tag::Monitoring)?;
    let node = scope.api.operator.node();
    let disk = node.disk();
    Ok(json!({
        "name": scope.node_name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "rabbitmq_version": RABBITMQ_VERSION,
        "os_pid": std::process::id().to_string(),
        "uptime": vitals::uptime(node).as_millis() as u64,
        "processors": node.settings.shards,
        "mem_used": vitals::resident_bytes(),
        "mem_limit": node.settings.memory_limit_bytes,
        // Short memory sends backlogs to the disk, and holds nobody.
        "mem_alarm": false,
        "disk_free": disk.usage.free_bytes,
        "disk_free_limit": disk.usage.reserve_bytes,
        "disk_free_alarm": disk.usage.space > Space::Ample,
        "io_sync_count": disk.syncs.count(),
        "rates_mode": "basic",
        "exchange_types": exchange_types(),
        "enabled_plugins": ["rabbitmq_management", "rabbitmq_mqtt", "rabbitmq_web_mqtt"],
        "applications": [],
        "cluster_links": [],
    }))
}

pub async fn overview(scope: Scope, listing: Listing) -> ApiResult<Json<Value>> {
    scope.run(move |scope| Ok(Json(listing.select(render_overview(scope))))).await
}

pub async fn nodes(scope: Scope, listing: Listing) -> ApiResult<Json<Value>> {
    listing.respond_with(vec![render_node(&scope)?])
}

pub async fn node(scope: Scope, Path(name): Path<String>, listing: Listing) -> ApiResult<Json<Value>> {
    let node = render_node(&scope)?;
    if name == scope.node_name() { Ok(Json(listing.select(node))) } else { Err(ApiError::not_found()) }
}
