//! One request of a logged-in user: what it carries, and the calls that it makes to the API as that user.

use std::fmt::Display;
use std::time::Instant;

use axum::body::{self, Body};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{self, Method};
use axum::response::{Redirect, Response};
use corelane_admin::{Caller, Tag, Upload, Visitor};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Console;
use crate::address::Address;
use crate::failure::{Answer, Failure};
use crate::view::Tone;

/// Above the largest answer that the API gives, which is a `get` of 32 MiB with every byte escaped.
const MAX_ANSWER_BYTES: usize = 320 << 20;
/// A short field takes many times its size to keep.
const MAX_FORM_FIELDS: usize = 100;

/// Every page takes one, as its first extractor.
#[derive(Clone)]
pub struct Visit {
    console: Console,
    caller: Caller,
    visitor: Visitor,
    token: String,
    pub here: Address,
}

impl Visit {
    /// `None` if the token's session has ended, or its user may no longer log in.
    pub fn resume(console: Console, visitor: Visitor, token: &str, here: Address) -> Option<Self> {
        let login = console.sessions.resume(token, Instant::now())?;
        let Some(caller) = console.portal.resume(&login, visitor) else {
            console.sessions.end(token);
            return None;
        };
        Some(Self { console, caller, visitor, token: token.into(), here })
    }

    /// For an answer that goes on for long.
    pub fn is_still_logged_in(&self) -> bool {
        Self::resume(self.console.clone(), self.visitor, &self.token, self.here.clone()).is_some()
    }

    pub fn user(&self) -> &str {
        self.caller.name()
    }

    /// For leaving out what the API would refuse. It is the API that decides.
    pub fn has(&self, tag: Tag) -> bool {
        self.caller.has(tag)
    }

    pub fn has_permissions_in(&self, vhost: &str) -> bool {
        self.caller.user.permissions.contains_key(vhost)
    }

    pub fn mqtt_vhost(&self) -> &str {
        self.console.portal.mqtt_vhost()
    }

    pub fn node_name(&self) -> &str {
        self.console.portal.node_name()
    }

    /// A parameter of this page's address that it cannot do without.
    pub fn parameter(&self, key: &str) -> Answer<&str> {
        self.here.get(key).ok_or_else(|| Failure::bad_request(format!("The address lacks the parameter \"{key}\".")))
    }

    pub async fn get<T: DeserializeOwned>(&self, address: Address) -> Answer<T> {
        read(self.call(request(Method::GET, &address), Body::empty()).await?).await
    }

    /// Read the answer as `()` if it has no body, and as `Value` to ignore one.
    pub async fn send<T: DeserializeOwned>(&self, method: Method, address: Address, json: Value) -> Answer<T> {
        read(self.call(request(method, &address), json.to_string().into()).await?).await
    }

    pub async fn delete(&self, address: Address) -> Answer<()> {
        self.call(request(Method::DELETE, &address), Body::empty()).await.map(drop)
    }

    /// For headers, streams and bodies that are not JSON. A refusal is a failure.
    pub async fn call(&self, head: http::request::Builder, body: Body) -> Answer<Response> {
        #[derive(Deserialize)]
        struct Refusal {
            reason: String,
        }
        let response = self.console.portal.call(&self.caller, head.body(body).map_err(Failure::bad_request)?).await;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let reason = read::<Refusal>(response).await.map_or_else(|_| status.to_string(), |refusal| refusal.reason);
        Err(Failure::of_api(status, &reason))
    }

    /// The names of the virtual hosts that the user may see.
    pub async fn vhosts(&self) -> Answer<Vec<String>> {
        #[derive(Deserialize)]
        struct Vhost {
            name: String,
        }
        let vhosts: Vec<Vhost> = self.get(Address::api(&["vhosts"]).with("columns", "name")).await?;
        Ok(vhosts.into_iter().map(|vhost| vhost.name).collect())
    }

    /// Goes on to a page, which says once what has happened.
    pub fn redirect(&self, to: &Address, tone: Tone, text: impl Display) -> Redirect {
        self.console.sessions.set_flash(&self.token, tone, &text.to_string());
        Redirect::to(&to.to_string())
    }

    pub fn take_flash(&self) -> Option<(Tone, String)> {
        self.console.sessions.take_flash(&self.token)
    }
}

pub fn request(method: Method, address: &Address) -> http::request::Builder {
    Request::builder().method(method).uri(address.to_string())
}

pub async fn read<T: DeserializeOwned>(response: Response) -> Answer<T> {
    let bytes = body::to_bytes(response.into_body(), MAX_ANSWER_BYTES).await.map_err(Failure::internal)?;
    let json = if bytes.is_empty() { "null".into() } else { String::from_utf8_lossy(&bytes) };
    serde_json::from_str(&json)
        .map_err(|error| Failure::internal(format!("The console cannot read the API's answer: {error}")))
}

impl<S: Send + Sync> FromRequestParts<S> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Failure::internal("This page is outside the login."))
    }
}

/// A form's fields, within the route's limit of size.
pub struct Form<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Form<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let Upload(bytes) = Upload::from_request(request, state).await?;
        if bytes.split(|&byte| byte == b'&').nth(MAX_FORM_FIELDS).is_some() {
            return Err(Failure::bad_request(format!("A form has at most {MAX_FORM_FIELDS} fields.")));
        }
        serde_urlencoded::from_bytes(&bytes).map(Self).map_err(Failure::bad_request)
    }
}
