//! Permissions, and topic permissions.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, delete, get};
use axum::{Json, Router};
use corelane_core::Topology;
use corelane_core::access::{Pattern, Permission, TopicPattern, TopicPermission, User};
use corelane_shard::Amendment;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{amend, list, put_status};
use crate::api::Api;
use crate::caller::Administrator;
use crate::error::{ApiError, ApiResult};
use crate::form::Form;
use crate::listing::Listing;
use crate::request::{Body, Path};

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/permissions", listed(Selection::show))
        .route("/api/users/{user}/permissions", listed(Selection::show))
        .route("/api/vhosts/{vhost}/permissions", listed(Selection::show))
        .route("/api/permissions/{vhost}/{user}", get(one).put(put).delete(revoke))
        .route("/api/topic-permissions", listed(Selection::show_topics))
        .route("/api/users/{user}/topic-permissions", listed(Selection::show_topics))
        .route("/api/vhosts/{vhost}/topic-permissions", listed(Selection::show_topics))
        .route("/api/topic-permissions/{vhost}/{user}", get(some_topics).put(put_topics).delete(revoke_topics))
        .route("/api/topic-permissions/{vhost}/{user}/{exchange}", delete(revoke_topics))
}

pub fn read(form: &mut Form) -> Result<Permission, String> {
    let mut pattern = |name| Pattern::new(&form.required(name)?);
    Ok(Permission { configure: pattern("configure")?, write: pattern("write")?, read: pattern("read")? })
}

/// With the name of the exchange.
pub fn read_topics(form: &mut Form) -> Result<(String, TopicPermission), String> {
    let exchange = form.required("exchange")?;
    let mut pattern = |name| TopicPattern::new(&form.required(name)?);
    Ok((exchange, TopicPermission { write: pattern("write")?, read: pattern("read")? }))
}

/// What a path narrows the permissions to.
#[derive(Default, Deserialize)]
pub struct Selection {
    vhost: Option<String>,
    user: Option<String>,
    exchange: Option<String>,
}

/// Renders one of the two kinds of permission.
type Show = fn(&Selection, &Topology) -> Vec<Value>;

impl Selection {
    fn exists(&self, topology: &Topology) -> bool {
        self.vhost.as_ref().is_none_or(|vhost| topology.find_vhost(vhost.as_bytes()).is_some())
            && self.user.as_ref().is_none_or(|user| topology.user(user).is_some())
    }

    fn users<'t>(&self, topology: &'t Topology) -> Vec<&'t User> {
        match &self.user {
            Some(name) => topology.user(name).map(|user| &**user).into_iter().collect(),
            None => topology.users().map(|user| &**user).collect(),
        }
    }

    fn covers(&self, vhost: &str, exchange: &str) -> bool {
        self.vhost.as_ref().is_none_or(|own| own == vhost) && self.exchange.as_ref().is_none_or(|own| own == exchange)
    }

    pub fn show(&self, topology: &Topology) -> Vec<Value> {
        let mut shown = Vec::new();
        for user in self.users(topology) {
            for (vhost, permission) in user.permissions.iter().filter(|(vhost, _)| self.covers(vhost, "")) {
                shown.push(json!({
                    "user": *user.name,
                    "vhost": vhost,
                    "configure": permission.configure.as_str(),
                    "write": permission.write.as_str(),
                    "read": permission.read.as_str(),
                }));
            }
        }
        shown
    }

    pub fn show_topics(&self, topology: &Topology) -> Vec<Value> {
        let mut shown = Vec::new();
        for user in self.users(topology) {
            let covered = user.topic_permissions.iter().filter(|((vhost, exchange), _)| self.covers(vhost, exchange));
            for ((vhost, exchange), permission) in covered {
                shown.push(json!({
                    "user": *user.name,
                    "vhost": vhost,
                    "exchange": exchange,
                    "write": permission.write.as_str(),
                    "read": permission.read.as_str(),
                }));
            }
        }
        shown
    }

    /// Whether a put would replace something.
    fn is_taken(&self, api: &Api, show: Show) -> ApiResult<bool> {
        let taken = api.operator.topology(|topology| self.exists(topology).then(|| !show(self, topology).is_empty()));
        taken.ok_or_else(|| ApiError::bad_request("vhost_or_user_not_found"))
    }

    /// For the routes that name both.
    fn vhost_and_user(&self) -> (String, String) {
        (self.vhost.clone().unwrap_or_default(), self.user.clone().unwrap_or_default())
    }
}

fn listed(show: Show) -> MethodRouter<Api> {
    get(
        move |_: Administrator, State(api): State<Api>, Path(selection): Path<Selection>, listing: Listing| async move {
            let read = move |topology: &Topology| {
                selection.exists(topology).then(|| show(&selection, topology)).ok_or_else(ApiError::not_found)
            };
            list(&api, listing, read).await
        },
    )
}

async fn one(_: Administrator, State(api): State<Api>, Path(selection): Path<Selection>) -> ApiResult<Json<Value>> {
    api.operator.topology(|topology| selection.show(topology)).pop().map(Json).ok_or_else(ApiError::not_found)
}

async fn put(
    _: Administrator,
    State(api): State<Api>,
    Path(selection): Path<Selection>,
    Body(mut form): Body<Form>,
) -> ApiResult<StatusCode> {
    let (existed, (vhost, user)) = (selection.is_taken(&api, Selection::show)?, selection.vhost_and_user());
    amend(&api, vec![Amendment::SetPermission { vhost, user, permission: Some(read(&mut form)?) }]).await?;
    Ok(put_status(existed))
}

async fn revoke(_: Administrator, State(api): State<Api>, Path(selection): Path<Selection>) -> ApiResult<StatusCode> {
    api.operator.topology(|topology| selection.show(topology)).first().ok_or_else(ApiError::not_found)?;
    let (vhost, user) = selection.vhost_and_user();
    amend(&api, vec![Amendment::SetPermission { vhost, user, permission: None }]).await
}

async fn some_topics(
    _: Administrator,
    State(api): State<Api>,
    Path(selection): Path<Selection>,
) -> ApiResult<Json<Vec<Value>>> {
    let shown = api.operator.topology(|topology| selection.show_topics(topology));
    if shown.is_empty() { Err(ApiError::not_found()) } else { Ok(Json(shown)) }
}

async fn put_topics(
    _: Administrator,
    State(api): State<Api>,
    Path(selection): Path<Selection>,
    Body(mut form): Body<Form>,
) -> ApiResult<StatusCode> {
    let (existed, (vhost, user)) = (selection.is_taken(&api, Selection::show_topics)?, selection.vhost_and_user());
    let (exchange, permission) = read_topics(&mut form)?;
    amend(&api, vec![Amendment::SetTopicPermission { vhost, user, exchange, permission: Some(permission) }]).await?;
    Ok(put_status(existed))
}

async fn revoke_topics(
    admin: Administrator,
    State(api): State<Api>,
    Path(selection): Path<Selection>,
) -> ApiResult<StatusCode> {
    let (vhost, user) = selection.vhost_and_user();
    let Json(shown) = some_topics(admin, State(api.clone()), Path(selection)).await?;
    let revocations = shown.iter().filter_map(|entry| entry["exchange"].as_str()).map(|exchange| {
        let (vhost, user, exchange) = (vhost.clone(), user.clone(), exchange.into());
        Amendment::SetTopicPermission { vhost, user, exchange, permission: None }
    });
    let revocations = revocations.collect();
    amend(&api, revocations).await
}
