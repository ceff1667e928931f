//! The part of the router that one request may see.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use corelane_core::{Vhost, VhostId};
use corelane_io::Operator;
use corelane_shard::Shard;

use super::rates::Rates;
use crate::api::Api;
use crate::caller::{Caller, Tag, admit};
use crate::error::{ApiError, ApiResult};
use crate::request::{InVhost, Path};

/// The caller's virtual hosts, or only the one that the path names.
#[derive(Clone)]
pub struct Scope {
    pub api: Api,
    pub caller: Caller,
    pub rates: Rates,
    vhosts: Arc<HashMap<VhostId, Arc<str>>>,
}

/// For what is inside virtual hosts. As in RabbitMQ, the monitoring tag does not open those.
pub struct Entered(pub Scope);

impl FromRequestParts<Api> for Scope {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> ApiResult<Self> {
        Self::new(parts, api, Caller::may_see).await
    }
}

impl FromRequestParts<Api> for Entered {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> ApiResult<Self> {
        Scope::new(parts, api, Caller::may_enter).await.map(Self)
    }
}

impl Scope {
    async fn new(parts: &mut Parts, api: &Api, is_open: fn(&Caller, &Vhost) -> bool) -> ApiResult<Self> {
        let caller = Caller::from_request_parts(parts, api).await?;
        let Path(InVhost { vhost: named }) = Path::from_request_parts(parts, api).await?;
        let vhosts = api.operator.topology(|topology| {
            named.iter().try_for_each(|name| admit(topology, name, |vhost| is_open(&caller, vhost)).map(drop))?;
            let is_meant = |name: &str| named.as_ref().is_none_or(|named| named == name);
            let open = topology.vhosts().filter(|(_, vhost)| is_meant(&vhost.name) && is_open(&caller, vhost));
            ApiResult::Ok(Arc::new(open.map(|(id, vhost)| (id, vhost.name.clone())).collect()))
        })?;
        let rates = parts.extensions.get::<Rates>().cloned().unwrap_or_default();
        Ok(Self { api: api.clone(), caller, rates, vhosts })
    }

    /// Runs a handler's work off the server's thread.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        self.api.clone().blocking(move |_| work(&self)).await
    }

    /// Joins what each shard has to say.
    pub fn gather<T: Send + 'static>(&self, take: impl Fn(&Shard, &Self) -> Vec<T> + Send + Sync + 'static) -> Vec<T> {
        let scope = self.clone();
        self.api.operator.on_shards(move |shard| take(shard, &scope)).into_iter().flatten().collect()
    }

    pub fn covers(&self, vhost: VhostId) -> bool {
        self.vhosts.contains_key(&vhost)
    }

    pub fn covers_name(&self, vhost: &str) -> bool {
        self.vhosts.values().any(|name| **name == *vhost)
    }

    /// Without the virtual hosts that the caller may only watch.
    pub fn entered(&self) -> Self {
        let mut vhosts = HashMap::clone(&self.vhosts);
        self.api.operator.topology(|topology| vhosts.retain(|&id, _| self.caller.may_enter(topology.vhost(id))));
        Self { vhosts: Arc::new(vhosts), ..self.clone() }
    }

    pub fn vhost_name(&self, vhost: VhostId) -> &str {
        self.vhosts.get(&vhost).map_or("", |name| name)
    }

    /// Whether the caller may see the connections of this user.
    pub fn watches(&self, user: &str) -> bool {
        user == self.caller.name() || self.caller.has(Tag::Monitoring)
    }

    pub fn node_name(&self) -> &str {
        &self.api.options.node_name
    }
}

/// The virtual host that a query names, or else the one for MQTT.
pub fn entered_vhost(name: Option<&str>, caller: &Caller, operator: &Operator) -> ApiResult<VhostId> {
    let name = name.unwrap_or(&operator.node().settings.mqtt_vhost);
    operator.topology(|topology| {
        caller.enter(topology, name)?;
        topology.find_vhost(name.as_bytes()).ok_or_else(ApiError::not_found)
    })
}
