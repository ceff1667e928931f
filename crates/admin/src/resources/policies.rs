//! Policies.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use corelane_amqp::declared;
use corelane_core::access::Pattern;
use corelane_core::{ApplyTo, Policy, Vhost};
use corelane_shard::Amendment;
use corelane_wire::amqp::Table;
use serde_json::{Value, json};

use super::{amend, list, put_status};
use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::fields;
use crate::form::Form;
use crate::listing::Listing;
use crate::request::{Body, InVhost, Path};

const TARGETS: [(ApplyTo, &str); 6] = [
    (ApplyTo::All, "all"),
    (ApplyTo::Exchanges, "exchanges"),
    (ApplyTo::Queues, "queues"),
    (ApplyTo::ClassicQueues, "classic_queues"),
    (ApplyTo::QuorumQueues, "quorum_queues"),
    (ApplyTo::Streams, "streams"),
];

const EFFECTIVE_KEYS: &[&str] = &[
    "alternate-exchange",
    "consumer-timeout",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "delivery-limit",
    "expires",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
];

/// These tune RabbitMQ's cluster, storage, streams or federation. They are kept, and do nothing.
const IDLE_KEYS: &[&str] = &[
    "dead-letter-strategy",
    "federation-upstream",
    "federation-upstream-set",
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "initial-cluster-size",
    "max-age",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
];

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/policies", get(all))
        .route("/api/policies/{vhost}", get(all))
        .route("/api/policies/{vhost}/{name}", get(one).put(put).delete(delete))
}

/// With those of its keys that have no effect.
pub fn read(vhost: &str, name: &str, form: &mut Form) -> Result<(Policy, Vec<String>), String> {
    let definition = form.object("definition")?;
    if definition.is_empty() {
        return Err("no policy provided: 'definition' is missing or empty".into());
    }
    let idle: Vec<_> = definition.keys().filter(|key| !EFFECTIVE_KEYS.contains(&key.as_str())).cloned().collect();
    if let Some(key) = idle.iter().find(|key| !IDLE_KEYS.contains(&key.as_str())) {
        return Err(format!("{key:?} is not a recognised policy setting"));
    }
    let target = form.text("apply-to")?.unwrap_or_else(|| "all".into());
    let Some((apply_to, _)) = TARGETS.into_iter().find(|(_, name)| *name == target) else {
        return Err(format!("'apply-to' must be one of {}", TARGETS.map(|(_, name)| name).join(", ")));
    };
    let policy = Policy {
        pattern: Pattern::new(&form.required("pattern")?)?,
        apply_to,
        priority: form.integer("priority")?.unwrap_or(0),
        effect: declared::policy_effect(vhost, name, Table::from_validated(&fields::json_to_table(&definition)?))?,
        definition: Value::Object(definition).to_string(),
    };
    Ok((policy, idle))
}

pub fn show_all(vhost: &Vhost) -> impl Iterator<Item = Value> {
    vhost.policies().iter().map(|(name, policy)| show(vhost, name, policy))
}

fn show(vhost: &Vhost, name: &str, policy: &Policy) -> Value {
    json!({
        "vhost": *vhost.name,
        "name": name,
        "pattern": policy.pattern.as_str(),
        "apply-to": TARGETS.iter().find(|(target, _)| *target == policy.apply_to).map(|(_, name)| name),
        "definition": serde_json::from_str::<Value>(&policy.definition).unwrap_or_default(),
        "priority": policy.priority,
    })
}

/// Only a policymaker may handle a single policy, although any caller may list them.
fn find(api: &Api, caller: &Caller, vhost: &str, name: &str) -> ApiResult<Option<Value>> {
    caller.require(Tag::Policymaker)?;
    api.operator.topology(|topology| {
        let vhost = caller.enter(topology, vhost)?;
        Ok(vhost.policies().get(name).map(|policy| show(vhost, name, policy)))
    })
}

async fn all(
    caller: Caller,
    State(api): State<Api>,
    Path(InVhost { vhost }): Path<InVhost>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    list(&api, listing, move |topology| {
        Ok(caller.scope(topology, vhost.as_deref())?.into_iter().flat_map(show_all).collect())
    })
    .await
}

async fn one(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
) -> ApiResult<Json<Value>> {
    find(&api, &caller, &vhost, &name)?.map(Json).ok_or_else(ApiError::not_found)
}

async fn put(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    Body(mut form): Body<Form>,
) -> ApiResult<StatusCode> {
    let existed = find(&api, &caller, &vhost, &name)?.is_some();
    let (policy, idle_keys) = read(&vhost, &name, &mut form)?;
    if !idle_keys.is_empty() {
        tracing::warn!(?vhost, policy = ?name, ?idle_keys, "some keys of a policy have no effect here");
    }
    amend(&api, vec![Amendment::SetPolicy { vhost, name, policy: Some(policy) }]).await.map(|_| put_status(existed))
}

async fn delete(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    find(&api, &caller, &vhost, &name)?.ok_or_else(ApiError::not_found)?;
    amend(&api, vec![Amendment::SetPolicy { vhost, name, policy: None }]).await
}
