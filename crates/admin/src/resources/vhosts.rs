//! Virtual hosts.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use corelane_amqp::declared::queue_kind_name;
use corelane_core::access::Permission;
use corelane_core::{QueueKind, Vhost, VhostSpec};
use corelane_shard::Amendment;
use serde_json::{Value, json};

use super::{amend, list, put_status};
use crate::api::Api;
use crate::caller::{Administrator, Caller};
use crate::error::ApiResult;
use crate::form::Form;
use crate::listing::Listing;
use crate::request::{Body, Path};

pub fn routes() -> Router<Api> {
    Router::new().route("/api/vhosts", get(all)).route("/api/vhosts/{vhost}", get(one).put(put).delete(delete))
}

/// An export has each setting at the top, under `metadata`, or in both places.
pub fn read(form: &mut Form) -> Result<VhostSpec, String> {
    let mut metadata = Form(form.object("metadata")?);
    let kind = form.text("default_queue_type")?.or(form.text("defaultqueuetype")?);
    Ok(VhostSpec {
        description: form.text("description")?.or(metadata.text("description")?).unwrap_or_default(),
        tags: form.words("tags")?.or(metadata.words("tags")?).unwrap_or_default(),
        default_queue_kind: match kind.or(metadata.text("default_queue_type")?).as_deref() {
            None | Some("undefined" | "") => None,
            Some("classic" | "rabbit_classic_queue") => Some(QueueKind::Classic),
            Some("quorum" | "rabbit_quorum_queue") => Some(QueueKind::Quorum),
            Some(_) => return Err("'default_queue_type' must be classic or quorum".into()),
        },
    })
}

pub fn show(vhost: &Vhost) -> Value {
    let VhostSpec { description, tags, default_queue_kind } = &vhost.spec;
    let kind = queue_kind_name(default_queue_kind.unwrap_or_default());
    json!({
        "name": *vhost.name,
        "description": description,
        "tags": tags,
        "default_queue_type": kind,
        "metadata": { "description": description, "tags": tags, "default_queue_type": kind },
    })
}

fn show_running(vhost: &Vhost, node: &str) -> Value {
    let mut shown = show(vhost);
    shown["cluster_state"] = json!({ node: "running" });
    shown["tracing"] = false.into();
    shown["protected_from_deletion"] = false.into();
    shown
}

async fn all(caller: Caller, State(api): State<Api>, listing: Listing) -> ApiResult<Json<Value>> {
    let options = api.options.clone();
    list(&api, listing, move |topology| {
        let visible = topology.vhosts().filter(|(_, vhost)| caller.may_see(vhost));
        Ok(visible.map(|(_, vhost)| show_running(vhost, &options.node_name)).collect())
    })
    .await
}

async fn one(
    Administrator(caller): Administrator,
    State(api): State<Api>,
    Path(name): Path<String>,
) -> ApiResult<Json<Value>> {
    api.operator.topology(|topology| Ok(Json(show_running(caller.enter(topology, &name)?, &api.options.node_name))))
}

/// As in RabbitMQ, whoever makes a virtual host may use it.
async fn put(
    Administrator(caller): Administrator,
    State(api): State<Api>,
    Path(name): Path<String>,
    Body(mut form): Body<Form>,
) -> ApiResult<StatusCode> {
    let existed = api.operator.topology(|topology| topology.find_vhost(name.as_bytes()).is_some());
    let mut amendments = vec![Amendment::PutVhost { name: name.clone(), spec: read(&mut form)? }];
    if !existed {
        let (user, permission) = (caller.name().into(), Some(Permission::everything()));
        amendments.push(Amendment::SetPermission { vhost: name, user, permission });
    }
    amend(&api, amendments).await.map(|_| put_status(existed))
}

async fn delete(
    Administrator(caller): Administrator,
    State(api): State<Api>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    api.operator.topology(|topology| caller.enter(topology, &name).map(drop))?;
    amend(&api, vec![Amendment::DeleteVhost(name)]).await
}
