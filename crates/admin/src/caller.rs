//! Who sent a request, and what RabbitMQ's tags let them do.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use corelane_core::access::{Denial, User};
use corelane_core::{Topology, Vhost};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::api::Api;
use crate::error::{ApiError, ApiResult};
use crate::visitor::Visitor;

/// A stranger could otherwise fill the log with names as long as a request's head.
const MAX_LOGGED_NAME_CHARS: usize = 255;
/// Keeps wrong passwords from taking every blocking thread. A caller who leaves while waiting here costs no hash.
static LOGIN_TURNS: Semaphore = Semaphore::const_new(4);
/// Only one login of each user waits for a turn, so that a flood under one name delays no other.
static LOGIN_LINES: Mutex<BTreeMap<String, Arc<Mutex<()>>>> = Mutex::const_new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Tag {
    /// The tags that include this one, and what a user with none of them is told.
    fn rule(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Management => (&["management", "policymaker", "monitoring", "administrator"], "Not management user"),
            Self::Policymaker => (&["policymaker", "administrator"], "User not authorised to access object"),
            Self::Monitoring => (&["monitoring", "administrator"], "Not monitor user"),
            Self::Administrator => (&["administrator"], "Not administrator user"),
        }
    }
}

/// A user who has logged in and has at least [`Tag::Management`]. Every handler takes one, as its first extractor.
#[derive(Clone)]
pub struct Caller {
    pub user: Arc<User>,
}

impl Caller {
    pub fn name(&self) -> &str {
        &self.user.name
    }

    pub fn has(&self, tag: Tag) -> bool {
        self.user.tags.iter().any(|own| tag.rule().0.contains(&&**own))
    }

    pub fn require(&self, tag: Tag) -> ApiResult<()> {
        if self.has(tag) { Ok(()) } else { Err(ApiError::not_authorised(tag.rule().1)) }
    }

    /// Whether the caller is an administrator, or has permissions in the virtual host, however narrow.
    pub fn may_enter(&self, vhost: &Vhost) -> bool {
        self.has(Tag::Administrator) || self.user.permissions.contains_key(&*vhost.name)
    }

    /// Whether the caller may watch the virtual host: its name, its connections and its counters.
    pub fn may_see(&self, vhost: &Vhost) -> bool {
        self.has(Tag::Monitoring) || self.may_enter(vhost)
    }

    /// The virtual host that a path names, if the caller [may enter](Self::may_enter) it.
    pub fn enter<'t>(&self, topology: &'t Topology, name: &str) -> ApiResult<&'t Vhost> {
        admit(topology, name, |vhost| self.may_enter(vhost))
    }

    /// What a list covers: the virtual host that its path names, or else all that the caller may enter.
    pub fn scope<'t>(&self, topology: &'t Topology, name: Option<&str>) -> ApiResult<Vec<&'t Vhost>> {
        match name {
            Some(name) => Ok(vec![self.enter(topology, name)?]),
            None => Ok(topology.vhosts().map(|(_, vhost)| vhost).filter(|vhost| self.may_enter(vhost)).collect()),
        }
    }
}

pub fn admit<'t>(topology: &'t Topology, name: &str, is_allowed: impl Fn(&Vhost) -> bool) -> ApiResult<&'t Vhost> {
    match topology.find_vhost(name.as_bytes()).map(|id| topology.vhost(id)) {
        Some(vhost) if is_allowed(vhost) => Ok(vhost),
        Some(_) => Err(ApiError::not_authorised("User not authorised to access virtual host")),
        None => Err(ApiError::not_found()),
    }
}

/// A caller with [`Tag::Administrator`].
pub struct Administrator(pub Caller);

impl FromRequestParts<Api> for Administrator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> ApiResult<Self> {
        let caller = Caller::from_request_parts(parts, api).await?;
        caller.require(Tag::Administrator).map(|()| Self(caller))
    }
}

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> ApiResult<Self> {
        // Only the portal adds this extension.
        if let Some(caller) = parts.extensions.get::<Self>() {
            return Ok(caller.clone());
        }
        let (name, password) = basic_credentials(parts).ok_or_else(failed)?;
        let visitor = *parts.extensions.get::<Visitor>().ok_or_else(failed)?;
        log_in(api, name, password, visitor).await
    }
}

fn failed() -> ApiError {
    ApiError::login_failed("Not_Authorized")
}

pub async fn log_in(api: &Api, name: String, password: Vec<u8>, visitor: Visitor) -> ApiResult<Caller> {
    let turn = if api.operator.is_login_slow(&name, &password) { Some(login_turn(&name).await?) } else { None };
    let user = api.blocking(move |operator| {
        let _turn = turn;
        operator.log_in(&name, &password, visitor.is_local).map_err(|denial| {
            let claimed: String = name.chars().take(MAX_LOGGED_NAME_CHARS).collect();
            tracing::warn!(user = ?claimed, peer = %visitor.address, "refused an HTTP login: {denial}");
            match denial {
                Denial::NotLocal => ApiError::login_failed("User can only log in via localhost"),
                _ => failed(),
            }
        })
    });
    let caller = Caller { user: user.await? };
    caller.require(Tag::Management)?;
    Ok(caller)
}

async fn login_turn(user: &str) -> ApiResult<SemaphorePermit<'static>> {
    let line = LOGIN_LINES.lock().await.entry(user.into()).or_default().clone();
    let _first = line.lock().await;
    LOGIN_TURNS.acquire().await.map_err(ApiError::internal)
}

fn basic_credentials(parts: &Parts) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let mut halves = decoded.splitn(2, |&byte| byte == b':');
    Some((str::from_utf8(halves.next()?).ok()?.into(), halves.next()?.into()))
}
