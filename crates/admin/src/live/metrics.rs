//! Prometheus's text format.

use std::fmt::{Display, Write};

use axum::extract::{FromRequestParts, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use corelane_core::report::SyncTimes;
use corelane_core::{Count, DropReason, Stats};
use corelane_io::Operator;
use corelane_links::{LinkState, LinkStatus, RouteCounts, RouteState, RouteStatus, Status};

use super::vitals::{self, VERSION, Vitals};
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::ApiResult;
use crate::visitor::Visitor;

pub async fn show(State(api): State<Api>, mut parts: Parts) -> ApiResult<impl IntoResponse> {
    if !parts.extensions.get::<Visitor>().is_some_and(|visitor| visitor.is_local) {
        Caller::from_request_parts(&mut parts, &api).await?.require(Tag::Monitoring)?;
    }
    let text = api.run(|api| Ok(render(&api.operator, &api.options.director.status()))).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Each sample is what follows the name, such as its labels, and its value.
    fn family<V: Display>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, V)>,
    ) {
        _ = writeln!(self.0, "# HELP corelane_{name} {help}\n# TYPE corelane_{name} {kind}");
        samples.into_iter().for_each(|(tail, value)| _ = writeln!(self.0, "corelane_{name}{tail} {value}"));
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, "gauge", help, [(String::new(), value)]);
    }

    fn histogram(&mut self, name: &str, help: &str, times: &SyncTimes) {
        let buckets = times.cumulative().map(|(bound, count)| {
            let bound = bound.map_or("+Inf".into(), |bound| bound.as_secs_f64().to_string());
            (format!("_bucket{}", label("le", bound)), count as f64)
        });
        let totals = [("_sum".into(), times.total.as_secs_f64()), ("_count".into(), times.count() as f64)];
        self.family(name, "histogram", help, buckets.chain(totals));
    }
}

fn label(name: &str, value: impl Display) -> String {
    let value = value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{{{name}=\"{value}\"}}")
}

fn render(operator: &Operator, routing: &Status) -> String {
    let (node, vitals, mut out) = (operator.node(), Vitals::of_all(operator), Exposition::default());
    let (disk, driver) = (node.disk(), operator.driver());
    let build = format!("{{version=\"{VERSION}\",driver=\"{driver}\"}}");
    out.family("build_info", "gauge", "The version, and the I/O driver in use.", [(build, 1)]);

    let mut by_shard = |name, help, counter: fn(&Stats) -> &Count| {
        let counts = node.by_shard(counter).enumerate().map(|(shard, count)| (label("shard", shard), count));
        out.family(name, "counter", help, counts);
    };
    by_shard("messages_published_total", "Messages published.", |stats| &stats.published);
    by_shard("messages_delivered_total", "Messages delivered to clients.", |stats| &stats.delivered);
    by_shard("received_bytes_total", "Bytes received from clients.", |stats| &stats.bytes_received);
    by_shard("sent_bytes_total", "Bytes sent to clients.", |stats| &stats.bytes_sent);
    let drops = DropReason::ALL.map(|(reason, name)| (label("reason", name), node.total(|stats| stats.drops(reason))));
    out.family("messages_dropped_total", "counter", "Messages that did not reach a subscriber or a queue.", drops);

    let connections = [("mqtt", vitals.mqtt_connections), ("amqp", vitals.amqp_connections)];
    let connections = connections.map(|(protocol, count)| (label("protocol", protocol), count));
    out.family("connections", "gauge", "Clients that have logged in.", connections);
    for (name, help, value) in [
        ("start_time_seconds", "When the router started, since the Unix epoch.", node.started_at / 1000),
        ("sessions", "MQTT sessions, also of absent clients.", node.total(|stats| &stats.mqtt_sessions)),
        ("subscriptions", "MQTT subscriptions.", node.total(|stats| &stats.mqtt_subscriptions)),
        ("retained_messages", "Retained messages.", node.retained_count() as u64),
        ("queues", "AMQP queues and shared subscriptions.", vitals.queues),
        ("backlog_messages", "Messages that wait in queues and sessions.", vitals.load.ready),
        ("backlog_bytes", "The bodies of the messages that wait.", vitals.load.ready_bytes),
        ("unacknowledged_messages", "Deliveries that await an acknowledgement.", vitals.load.unacknowledged),
        ("held_publishers", "Connections held because the disk is near its limit.", vitals.held_publishers),
        ("memory_used_bytes", "Resident memory.", vitals::resident_bytes()),
        ("memory_limit_bytes", "The limit on memory.", node.settings.memory_limit_bytes as u64),
        ("disk_used_bytes", "The size of the store's files.", disk.usage.used_bytes),
        ("disk_free_bytes", "Free space on the store's file system.", disk.usage.free_bytes),
        ("disk_space_level", "0 ample, 1 near the limit, 2 full, 3 exhausted.", disk.usage.space as u64),
    ] {
        out.gauge(name, help, value);
    }
    if let Some(limit_bytes) = disk.usage.limit_bytes {
        out.gauge("disk_limit_bytes", "The limit on the store's files.", limit_bytes);
    }
    out.histogram("sync_duration_seconds", "The time to write and sync one group of batches.", &disk.syncs);
    let lags = vitals.lags.iter().enumerate().map(|(shard, lag)| (label("shard", shard), lag.as_secs_f64()));
    out.family("shard_loop_lag_seconds", "gauge", "How long this scrape waited for the shard's turn.", lags);
    render_links(&mut out, &routing.links);
    render_routes(&mut out, &routing.routes);
    out.0
}

fn render_links(out: &mut Exposition, links: &[LinkStatus]) {
    if links.is_empty() {
        return;
    }
    let mut each = |name, kind, help, value: fn(&LinkStatus) -> u64| {
        out.family(name, kind, help, links.iter().map(|link| (label("link", &link.name), value(link))));
    };
    each("link_up", "gauge", "1 while the link is connected.", |link| (link.state == LinkState::Up).into());
    each("link_paused", "gauge", "1 if the link is not enabled.", |link| (link.state == LinkState::Paused).into());
    each("link_backlog_messages", "gauge", "Messages that wait for the link.", |link| link.backlog);
    each("link_connects_total", "counter", "Connections that the link has made.", |link| link.connects);
    each("link_sent_total", "counter", "Messages sent over the link.", |link| link.sent);
    each("link_received_total", "counter", "Messages received over the link.", |link| link.received);
}

fn render_routes(out: &mut Exposition, routes: &[RouteStatus]) {
    if routes.is_empty() {
        return;
    }
    let mut gauge = |name, help, value: fn(&RouteStatus) -> u64| {
        out.family(name, "gauge", help, routes.iter().map(|route| (label("route", &route.name), value(route))));
    };
    gauge("route_waiting", "1 while the route waits for one of its ends.", |route| {
        (route.state == RouteState::Waiting).into()
    });
    gauge("route_paused", "1 if the route is not enabled.", |route| (route.state == RouteState::Paused).into());
    gauge("route_backlog_messages", "Messages in the route's own queues.", |route| {
        route.queues.iter().map(|queue| queue.messages).sum()
    });
    let mut counter = |name, help, value: fn(&RouteCounts) -> u64| {
        let samples = routes.iter().map(|route| (label("route", &route.name), value(&route.counts)));
        out.family(name, "counter", help, samples);
    };
    counter("route_received_total", "Messages taken from the source.", |counts| counts.received);
    counter("route_delivered_total", "Messages accepted by the destination.", |counts| counts.delivered);
    counter("route_filtered_total", "Messages for which the condition was not true.", |counts| counts.filtered);
    counter("route_failed_total", "Messages that could not be reshaped, or were not permitted.", |counts| {
        counts.failed
    });
    counter("route_diverted_total", "Messages sent to `otherwise`.", |counts| counts.diverted);
    counter("route_parked_total", "Messages put into the parking queue.", |counts| counts.parked);
    counter("route_looped_total", "Messages stopped because they were in a loop.", |counts| counts.looped);
}
