//! The API for pages that are served beside it: a login that lasts, and calls that cross no socket.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use corelane_core::access::{self, Password};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::api::Api;
use crate::caller::{self, Caller, Tag};
use crate::error::ApiResult;
use crate::visitor::Visitor;

#[derive(Clone)]
pub struct Portal {
    api: Api,
    routes: Router,
}

/// Proof that someone knew a user's password. It holds no rights: those are looked up for each request.
#[derive(Clone)]
pub struct Login {
    name: Arc<str>,
    password: Password,
}

impl Portal {
    pub(crate) fn new(api: Api) -> Self {
        Self { routes: api.clone().into_router(), api }
    }

    pub(crate) fn routes(&self) -> Router {
        self.routes.clone()
    }

    pub fn node_name(&self) -> &str {
        &self.api.options.node_name
    }

    pub fn mqtt_vhost(&self) -> &str {
        &self.api.operator.node().settings.mqtt_vhost
    }

    /// Checks, throttles and logs as for a request to the API.
    pub async fn log_in(&self, name: String, password: Vec<u8>, visitor: Visitor) -> ApiResult<Login> {
        let Caller { user } = caller::log_in(&self.api, name, password, visitor).await?;
        Ok(Login { name: user.name.clone(), password: user.password.clone() })
    }

    /// The user as they are now, if the same password would still let them in from there.
    pub fn resume(&self, login: &Login, visitor: Visitor) -> Option<Caller> {
        let user = self.api.operator.topology(|all| access::candidate(login.name.as_bytes(), visitor.is_local, all));
        let caller = Caller { user: user.ok()? };
        (caller.user.password == login.password && caller.has(Tag::Management)).then_some(caller)
    }

    pub async fn call(&self, caller: &Caller, mut request: Request) -> Response {
        request.extensions_mut().insert(caller.clone());
        let Ok(response) = TowerToHyperService::new(self.routes()).call(request).await;
        response
    }
}
