//! Declaring, deleting and purging queues. `live` shows them, with their counters.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing;

use super::{Conditions, put_status, with_client};
use crate::amqp_client::{method, short, table};
use crate::api::Api;
use crate::caller::Caller;
use crate::error::ApiResult;
use crate::form::Form;
use crate::request::{Body, Path, Query};

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/queues/{vhost}/{name}", routing::put(put).delete(delete))
        .route("/api/queues/{vhost}/{name}/contents", routing::delete(purge))
}

fn is_declared(api: &Api, caller: &Caller, vhost: &str, name: &str) -> ApiResult<bool> {
    api.operator.topology(|topology| Ok(caller.enter(topology, vhost)?.queue(name.as_bytes()).is_some()))
}

async fn put(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
    Body(mut form): Body<Form>,
) -> ApiResult<StatusCode> {
    let existed = is_declared(&api, &caller, &vhost, &name)?;
    let declare = method!(
        Queue,
        queue::Declare {
            queue: short(&name)?,
            durable: form.flag("durable")?.unwrap_or(false),
            auto_delete: form.flag("auto_delete")?.unwrap_or(false),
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
    Query(Conditions { if_unused, if_empty }): Query<Conditions>,
) -> ApiResult<StatusCode> {
    let (is_declared, queue) = (is_declared(&api, &caller, &vhost, &name)?, short(&name)?);
    with_client(&api, caller, vhost, move |client| {
        // AMQP deletes a missing queue without complaint, and only a shard knows whether the name is a session's.
        if !is_declared {
            client
                .call(&method!(Queue, queue::Declare { queue: queue.clone(), passive: true, ..Default::default() }))?;
        }
        client.call(&method!(Queue, queue::Delete { queue, if_unused, if_empty, nowait: false }))?;
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

async fn purge(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, name)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    let purge = method!(Queue, queue::Purge { queue: short(&name)?, nowait: false });
    with_client(&api, caller, vhost, move |client| client.call(&purge)).await.map(|_| StatusCode::NO_CONTENT)
}
