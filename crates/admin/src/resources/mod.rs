//! What is declared: users, virtual hosts, exchanges and the rest, one file for each.
//!
//! Each file has its routes, how its thing is read from JSON, and how it is shown. Definitions files use the same
//! two forms.

pub mod bindings;
pub mod exchanges;
mod health;
mod messages;
pub mod permissions;
pub mod policies;
mod queues;
mod transfer;
pub mod users;
pub mod vhosts;

use axum::http::StatusCode;
use axum::{Json, Router};
use corelane_core::Topology;
use corelane_shard::Amendment;
use serde::Deserialize;
use serde_json::Value;

use crate::amqp_client::AmqpClient;
use crate::api::Api;
use crate::caller::Caller;
use crate::error::ApiResult;
use crate::listing::Listing;

pub fn routes() -> Router<Api> {
    let parts = [
        bindings::routes(),
        exchanges::routes(),
        health::routes(),
        messages::routes(),
        permissions::routes(),
        policies::routes(),
        queues::routes(),
        transfer::routes(),
        users::routes(),
        vhosts::routes(),
    ];
    parts.into_iter().fold(Router::new(), Router::merge)
}

async fn list(
    api: &Api,
    listing: Listing,
    read: impl FnOnce(&Topology) -> ApiResult<Vec<Value>> + Send + 'static,
) -> ApiResult<Json<Value>> {
    api.blocking(move |operator| listing.respond_with(operator.topology(read)?)).await
}

async fn amend(api: &Api, amendments: Vec<Amendment>) -> ApiResult<StatusCode> {
    api.blocking(|operator| Ok(operator.amend(amendments)?)).await.map(|()| StatusCode::NO_CONTENT)
}

async fn with_client<T: Send + 'static>(
    api: &Api,
    caller: Caller,
    vhost: String,
    work: impl FnOnce(&mut AmqpClient) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    api.blocking(move |operator| work(&mut AmqpClient::open(operator, &caller, &vhost)?)).await
}

fn put_status(existed: bool) -> StatusCode {
    if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }
}

/// The conditions of a delete.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Conditions {
    if_unused: bool,
    if_empty: bool,
}
