//! Links, routes, and the overlay that remote control has laid over them.

use std::collections::HashSet;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use corelane_links::{LinkStatus, RouteStatus};
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::listing::Listing;
use crate::request::Path;

/// These block, and check the caller's rights.
impl Api {
    /// A link belongs to no virtual host, so only monitoring sees any.
    pub fn links(&self, caller: &Caller) -> Vec<LinkStatus> {
        if caller.has(Tag::Monitoring) { self.options.director.status().links } else { Vec::new() }
    }

    pub fn routes(&self, caller: &Caller) -> Vec<RouteStatus> {
        let mut routes = self.options.director.status().routes;
        // Monitoring also sees a route that waits for its virtual host to be made.
        if !caller.has(Tag::Monitoring) {
            let open: HashSet<_> = self.operator.topology(|topology| {
                let open = topology.vhosts().filter(|(_, vhost)| caller.may_see(vhost));
                open.map(|(_, vhost)| vhost.name.clone()).collect()
            });
            routes.retain(|route| open.contains(&*route.vhost));
        }
        routes
    }

    pub fn overlay(&self, caller: &Caller) -> ApiResult<Option<Value>> {
        caller.require(Tag::Monitoring)?;
        Ok(self.options.director.status().overlay)
    }

    pub fn clear_overlay(&self, caller: &Caller) -> ApiResult<()> {
        caller.require(Tag::Administrator)?;
        if self.options.director.clear_overlay()? {
            tracing::info!(user = ?caller.name(), "an administrator cleared the overlay");
        }
        Ok(())
    }
}

type Answer = ApiResult<Json<Value>>;

pub async fn list_links(caller: Caller, State(api): State<Api>, listing: Listing) -> Answer {
    api.run(move |api| listing.respond(api.links(&caller), |link| link.name.as_bytes(), render)).await
}

pub async fn show_link(caller: Caller, State(api): State<Api>, Path(name): Path<String>) -> Answer {
    api.run(move |api| found(api.links(&caller).iter().find(|link| link.name == name))).await
}

pub async fn list_routes(caller: Caller, State(api): State<Api>, listing: Listing) -> Answer {
    api.run(move |api| listing.respond(api.routes(&caller), |route| route.name.as_bytes(), render)).await
}

pub async fn show_route(caller: Caller, State(api): State<Api>, Path(name): Path<String>) -> Answer {
    api.run(move |api| found(api.routes(&caller).iter().find(|route| route.name == name))).await
}

/// No overlay is the patch that changes nothing.
pub async fn show_overlay(caller: Caller, State(api): State<Api>) -> Answer {
    api.run(move |api| Ok(Json(api.overlay(&caller)?.unwrap_or_else(|| json!({}))))).await
}

pub async fn clear_overlay(caller: Caller, State(api): State<Api>) -> ApiResult<StatusCode> {
    api.run(move |api| api.clear_overlay(&caller).map(|()| StatusCode::NO_CONTENT)).await
}

fn render(item: &impl Serialize) -> Value {
    json!(item)
}

fn found(item: Option<&impl Serialize>) -> Answer {
    item.map(render).map(Json).ok_or_else(ApiError::not_found)
}
