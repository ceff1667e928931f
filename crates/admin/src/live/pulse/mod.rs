//! All that an overview shows, in one answer.
//!
//! `sampling` asks the shards on behalf of all viewers, `view` keeps what one caller may see of that, and `troubles`
//! says what is wrong in it.

mod sampling;
mod troubles;
mod view;

use axum::{Extension, Json};
use corelane_core::report::QueueReport;
use corelane_shard::survey::Survey;
use serde_json::{Value, json};

use super::scope::Scope;
use super::vitals::{self, VERSION};
use crate::error::ApiResult;
pub use sampling::Recorder;
use sampling::{Flow, INTERVAL, Point, Record};
use troubles::Subject;
use view::View;

fn rounded(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}

fn render_point(point: &Point, view: &View<'_>) -> Value {
    let add = |sum: Flow, &(_, flow): &(_, Flow)| Flow {
        incoming: sum.incoming + flow.incoming,
        outgoing: sum.outgoing + flow.outgoing,
        backlog: sum.backlog + flow.backlog,
    };
    let own = point.vhosts.iter().filter(|&&(id, _)| view.scope.covers(id));
    let flow = if view.is_monitor { point.whole } else { own.fold(Flow::default(), add) };
    json!({
        "at": point.at,
        "in": rounded(flow.incoming),
        "out": rounded(flow.outgoing),
        "dropped": view.is_monitor.then(|| rounded(point.dropped)),
        "unrouted": view.is_monitor.then(|| rounded(point.unrouted)),
        "backlog": flow.backlog,
    })
}

fn render_backlog(queue: &QueueReport, view: &View<'_>) -> Value {
    let mut shown = json!(Subject::of_backlog(queue, view));
    shown["messages"] = queue.load.ready.into();
    shown["bytes"] = queue.load.ready_bytes.into();
    shown["consumers"] = queue.consumers.into();
    shown
}

fn render(Record { latest, history }: &Record, scope: &Scope) -> Value {
    let (node, view) = (scope.api.operator.node(), View::new(latest, scope));
    let shard = |(index, survey): (usize, &Survey)| {
        let load = history.back().and_then(|point| *point.shard_loads.get(index)?);
        let connections: u64 = survey.clients.values().map(|counts| counts.mqtt + counts.amqp).sum();
        json!({ "load": load.map(rounded), "connections": connections })
    };
    json!({
        "at": latest.at,
        "interval_ms": INTERVAL.as_millis() as u64,
        "version": VERSION,
        "uptime_s": vitals::uptime(node).as_secs(),
        "troubles": troubles::find(&view),
        "history": history.iter().map(|point| render_point(point, &view)).collect::<Value>(),
        "connections": { "mqtt": view.clients.mqtt, "amqp": view.clients.amqp },
        "sessions": view.sessions,
        "queues": view.queues,
        "held_publishers": view.clients.held,
        "backlog": vitals::render_backlog(view.load),
        "largest_backlogs": view.largest.iter().map(|queue| render_backlog(queue, &view)).collect::<Value>(),
        "memory": view.is_monitor.then(|| vitals::render_memory(node)),
        "disk": view.is_monitor.then(|| vitals::render_disk(node)),
        "shards": latest.surveys.iter().enumerate().filter(|_| view.is_monitor).map(shard).collect::<Value>(),
        "links": view.links,
        "routes": view.routes,
    })
}

pub async fn show(scope: Scope, Extension(recorder): Extension<Recorder>) -> ApiResult<Json<Value>> {
    scope.run(move |scope| Ok(Json(render(&recorder.read(&scope.api), scope)))).await
}
