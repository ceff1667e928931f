//! The checks that load balancers and monitors poll, and the facts that tools ask for before anything else.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use corelane_core::report::Space;
use serde_json::{Value, json};

use crate::api::Api;
use crate::caller::{Administrator, Caller, Tag};
use crate::error::ApiResult;
use crate::request::Path;

type Verdict = (StatusCode, Json<Value>);

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/health/checks/alarms", get(alarms))
        .route("/api/health/checks/local-alarms", get(alarms))
        .route("/api/health/checks/virtual-hosts", get(serving))
        .route("/api/health/checks/is-in-service", get(serving))
        .route("/api/health/checks/ready-to-serve-clients", get(serving))
        .route("/api/health/checks/below-node-connection-limit", get(serving))
        .route("/api/health/checks/node-is-quorum-critical", get(serving))
        .route("/api/health/checks/port-listener/{port}", get(port_listener))
        .route("/api/health/checks/protocol-listener/{protocols}", get(protocol_listener))
        .route("/api/aliveness-test/{vhost}", get(aliveness))
        .route("/api/cluster-name", get(cluster_name))
        .route("/api/operator-policies", get(nothing))
        .route("/api/vhost-limits", get(nothing))
        .route("/api/vhost-limits/{vhost}", get(nothing_in_vhost))
        .route("/api/user-limits", get(|Administrator(caller)| nothing(caller)))
        .route("/api/feature-flags", get(nothing))
        .route("/api/deprecated-features", get(nothing))
        .route("/api/deprecated-features/used", get(nothing))
        .route("/api/parameters", get(no_parameters))
        .route("/api/global-parameters", get(no_parameters))
}

fn verdict(failure: Option<&str>, mut facts: Value) -> Verdict {
    let Some(reason) = failure else {
        facts["status"] = "ok".into();
        return (StatusCode::OK, Json(facts));
    };
    facts["status"] = "failed".into();
    facts["reason"] = reason.into();
    (StatusCode::SERVICE_UNAVAILABLE, Json(facts))
}

/// Passes once every shard has answered.
async fn serving(_: Caller, State(api): State<Api>) -> ApiResult<Verdict> {
    api.blocking(|operator| Ok(operator.on_shards(|_| ()))).await?;
    Ok(verdict(None, json!({})))
}

/// Memory raises no alarm, because what does not fit goes to the disk.
async fn alarms(_: Caller, State(api): State<Api>) -> Verdict {
    if api.operator.node().disk().usage.space == Space::Ample {
        return verdict(None, json!({}));
    }
    let alarms = json!({ "alarms": [{ "node": api.options.node_name, "resource": "disk" }] });
    verdict(Some("There are alarms in effect in the cluster"), alarms)
}

async fn aliveness(caller: Caller, State(api): State<Api>, Path(vhost): Path<String>) -> ApiResult<Verdict> {
    api.operator.topology(|topology| caller.enter(topology, &vhost).map(drop))?;
    serving(caller, State(api)).await
}

async fn port_listener(_: Caller, State(api): State<Api>, Path(port): Path<u16>) -> Verdict {
    let ports: Vec<_> = api.options.listeners.iter().map(|(_, address)| address.port()).collect();
    if ports.contains(&port) {
        return verdict(None, json!({ "port": port }));
    }
    verdict(Some("No active listener"), json!({ "missing": port, "ports": ports }))
}

async fn protocol_listener(_: Caller, State(api): State<Api>, Path(wanted): Path<String>) -> Verdict {
    let protocols: Vec<_> = api.options.listeners.iter().map(|(protocol, _)| protocol.as_str()).collect();
    let wanted = wanted.to_lowercase();
    let missing: Vec<_> = wanted.split(',').map(listener_name).filter(|name| !protocols.contains(name)).collect();
    if missing.is_empty() {
        return verdict(None, json!({ "protocols": protocols }));
    }
    verdict(Some("No active listener"), json!({ "missing": missing, "protocols": protocols }))
}

fn listener_name(protocol: &str) -> &str {
    match protocol {
        "amqp091" | "amqp0-9-1" => "amqp",
        "amqps" => "amqp/ssl",
        "mqtts" => "mqtt/ssl",
        "web-mqtt" => "http/web-mqtt",
        other => other,
    }
}

async fn cluster_name(_: Caller, State(api): State<Api>) -> Json<Value> {
    Json(json!({ "name": api.options.node_name }))
}

/// A list of things that corelane does not have. Inventory scripts expect it to be there.
async fn nothing(_: Caller) -> Json<Value> {
    Json(json!([]))
}

async fn nothing_in_vhost(caller: Caller, State(api): State<Api>, Path(vhost): Path<String>) -> ApiResult<Json<Value>> {
    api.operator.topology(|topology| caller.enter(topology, &vhost).map(drop))?;
    Ok(nothing(caller).await)
}

async fn no_parameters(caller: Caller) -> ApiResult<Json<Value>> {
    caller.require(Tag::Policymaker)?;
    Ok(nothing(caller).await)
}
