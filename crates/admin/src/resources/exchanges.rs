//! Exchanges.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use corelane_amqp::declared::exchange_kind_name;
use corelane_core::{ExchangeKind, ExchangeSpec, Vhost};
use serde_json::{Value, json};

use super::{Conditions, put_status, with_client};
use crate::amqp_client::{method, short, table};
use crate::api::Api;
use crate::caller::Caller;
use crate::error::{ApiError, ApiResult};
use crate::fields::{exchange_named, table_to_json, text};
use crate::form::Form;
use crate::listing::Listing;
use crate::request::{Body, InVhost, Path, Query};

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/exchanges", get(all))
        .route("/api/exchanges/{vhost}", get(all))
        .route("/api/exchanges/{vhost}/{name}", get(one).put(put).delete(delete))
}

pub fn show(vhost: &Vhost, name: &[u8], spec: &ExchangeSpec) -> Value {
    json!({
        "name": text(name),
        "vhost": *vhost.name,
        "type": exchange_kind_name(spec.kind),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": table_to_json(&spec.arguments),
    })
}

/// The default exchange too, and with the policy that applies.
fn describe(vhost: &Vhost, name: &[u8]) -> Option<Value> {
    if name.is_empty() {
        return Some(show(vhost, name, &ExchangeSpec::durable(ExchangeKind::Direct)));
    }
    let mut shown = show(vhost, name, &vhost.exchange(name)?.spec);
    if let Some((policy, _)) = vhost.policy_for(name, None) {
        shown["policy"] = policy.into();
    }
    Some(shown)
}

fn respond(vhosts: Vec<&Vhost>, mut listing: Listing) -> ApiResult<Json<Value>> {
    let (default, mut exchanges) = (ExchangeSpec::durable(ExchangeKind::Direct), Vec::new());
    for vhost in vhosts {
        let (first, named) =
            (exchanges.len(), vhost.exchanges().map(|(name, exchange)| (vhost, &**name, &exchange.spec)));
        exchanges.extend(named.chain([(vhost, &[][..], &default)]));
        exchanges[first..].sort_unstable_by_key(|&(_, name, _)| name);
    }
    listing.presort(&mut exchanges, "vhost", |&(vhost, ..)| &vhost.name);
    listing.presort(&mut exchanges, "type", |(.., spec)| exchange_kind_name(spec.kind));
    listing.presort(&mut exchanges, "durable", |(.., spec)| spec.durable);
    listing.respond(exchanges, |&(_, name, _)| name, |&(vhost, name, _)| describe(vhost, name).unwrap_or_default())
}

fn find(api: &Api, caller: &Caller, vhost: &str, name: &str) -> ApiResult<Option<Value>> {
    api.operator.topology(|topology| Ok(describe(caller.enter(topology, vhost)?, exchange_named(name).as_bytes())))
}

async fn all(
    caller: Caller,
    State(api): State<Api>,
    Path(InVhost { vhost }): Path<InVhost>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    api.blocking(move |operator| {
        operator.topology(|topology| respond(caller.scope(topology, vhost.as_deref())?, listing))
    })
    .await
}

async fn one(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> ApiResult<Json<Value>> {
    find(&api, &caller, &vhost, &name)?.map(|shown| Json(listing.select(shown))).ok_or_else(ApiError::not_found)
}

async fn put(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    Body(mut form): Body<Form>,
) -> ApiResult<StatusCode> {
    let existed = find(&api, &caller, &vhost, &name)?.is_some();
    let declare = method!(
        Exchange,
        exchange::Declare {
            exchange: short(exchange_named(&name))?,
            kind: short(form.text("type")?.as_deref().unwrap_or("direct"))?,
            durable: form.flag("durable")?.unwrap_or(false),
            auto_delete: form.flag("auto_delete")?.unwrap_or(false),
            internal: form.flag("internal")?.unwrap_or(false),
            arguments: table(&form.table("arguments")?)?,
            ..Default::default()
        }
    );
    with_client(&api, caller, vhost, move |client| client.call(&declare)).await.map(|_| put_status(existed))
}

async fn delete(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    Query(Conditions { if_unused, .. }): Query<Conditions>,
) -> ApiResult<StatusCode> {
    find(&api, &caller, &vhost, &name)?.ok_or_else(ApiError::not_found)?;
    let exchange = short(exchange_named(&name))?;
    let delete = method!(Exchange, exchange::Delete { exchange, if_unused, nowait: false });
    with_client(&api, caller, vhost, move |client| client.call(&delete)).await.map(|_| StatusCode::NO_CONTENT)
}
