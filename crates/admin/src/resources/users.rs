//! Users and their passwords.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use corelane_core::access::{Password, RabbitHash, User};
use corelane_shard::Amendment;
use serde_json::{Value, json};

use super::{amend, list, put_status};
use crate::api::Api;
use crate::caller::{Administrator, Caller};
use crate::error::{ApiError, ApiResult};
use crate::form::Form;
use crate::listing::Listing;
use crate::request::{Body, Path};

/// Each with RabbitMQ's name for it, and the length of a salt and a digest.
const HASHES: [(RabbitHash, &str, usize); 3] = [
    (RabbitHash::Sha256, "rabbit_password_hashing_sha256", 36),
    (RabbitHash::Sha512, "rabbit_password_hashing_sha512", 68),
    (RabbitHash::Md5, "rabbit_password_hashing_md5", 20),
];
const ARGON2_PREFIX: &str = "$argon2id$";

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/whoami", get(whoami))
        .route("/api/users", get(all))
        .route("/api/users/without-permissions", get(without_permissions))
        .route("/api/users/bulk-delete", post(delete_many))
        .route("/api/users/{user}", get(one).put(put).delete(delete))
}

/// A password as it was given. Hashing is slow, so it waits until the whole request has been checked.
pub enum Secret {
    Clear(String),
    Hashed(Password),
}

impl Secret {
    pub fn read(form: &mut Form) -> Result<Option<Self>, String> {
        let algorithm = form.text("hashing_algorithm")?;
        match (form.text("password")?, form.text("password_hash")?) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err("both_password_and_password_hash_are_provided".into()),
            (Some(text), None) | (None, Some(text)) if text.is_empty() => Ok(Some(Self::Hashed(Password::None))),
            (Some(password), None) => Ok(Some(Self::Clear(password))),
            (None, Some(hash)) => Ok(Some(Self::Hashed(read_hash(&hash, algorithm.as_deref())?))),
        }
    }

    pub fn into_password(self) -> Password {
        match self {
            Self::Clear(password) => Password::hash(password.as_bytes()),
            Self::Hashed(password) => password,
        }
    }
}

fn read_hash(encoded: &str, algorithm: Option<&str>) -> Result<Password, String> {
    let hash = BASE64_STANDARD.decode(encoded.trim()).map_err(|_| "'password_hash' is not base64")?;
    if let Some(argon2) = as_argon2(&hash) {
        return Ok(Password::Argon2(argon2.into()));
    }
    // Exports from before RabbitMQ 3.6 name no algorithm, but the length tells.
    let is_meant = |name: &str, len| algorithm.map_or(len == hash.len(), |algorithm| algorithm == name);
    match HASHES.into_iter().find(|&(_, name, len)| is_meant(name, len)) {
        Some((kind, _, len)) if len == hash.len() => Ok(Password::Rabbit(kind, hash)),
        None if algorithm.is_some() => {
            Err("'hashing_algorithm' must be rabbit_password_hashing_sha256, _sha512 or _md5".into())
        }
        _ => Err("'password_hash' has the wrong length for its algorithm".into()),
    }
}

fn as_argon2(hash: &[u8]) -> Option<&str> {
    str::from_utf8(hash).ok().filter(|text| text.starts_with(ARGON2_PREFIX))
}

/// Whether this `password_hash` is one that RabbitMQ cannot check.
pub fn is_argon2(encoded: &str) -> bool {
    BASE64_STANDARD.decode(encoded).is_ok_and(|hash| as_argon2(&hash).is_some())
}

/// An argon2 hash is labelled SHA-256. RabbitMQ then stores it, matches no password against it, and exports it intact.
pub fn show(user: &User) -> Value {
    let (kind, hash) = match &user.password {
        Password::None => (RabbitHash::Sha256, &[][..]),
        Password::Argon2(hash) => (RabbitHash::Sha256, hash.as_bytes()),
        Password::Rabbit(kind, hash) => (*kind, &hash[..]),
    };
    json!({
        "name": *user.name,
        "password_hash": BASE64_STANDARD.encode(hash),
        "hashing_algorithm": HASHES.iter().find(|(known, ..)| *known == kind).map(|(_, name, _)| name),
        "tags": user.tags,
        "limits": {},
    })
}

async fn whoami(caller: Caller) -> Json<Value> {
    Json(json!({ "name": caller.name(), "tags": caller.user.tags, "is_internal_user": true }))
}

async fn all(_: Administrator, State(api): State<Api>, listing: Listing) -> ApiResult<Json<Value>> {
    list(&api, listing, |topology| Ok(topology.users().map(|user| show(user)).collect())).await
}

async fn without_permissions(_: Administrator, State(api): State<Api>, listing: Listing) -> ApiResult<Json<Value>> {
    list(&api, listing, |topology| {
        Ok(topology.users().filter(|user| user.permissions.is_empty()).map(|user| show(user)).collect())
    })
    .await
}

async fn one(_: Administrator, State(api): State<Api>, Path(name): Path<String>) -> ApiResult<Json<Value>> {
    api.operator.topology(|topology| topology.user(&name).map(|user| Json(show(user)))).ok_or_else(ApiError::not_found)
}

async fn put(
    _: Administrator,
    State(api): State<Api>,
    Path(name): Path<String>,
    Body(mut form): Body<Form>,
) -> ApiResult<StatusCode> {
    let tags = form.words("tags")?.ok_or_else(|| ApiError::bad_request("tags_not_present"))?;
    let secret = Secret::read(&mut form)?;
    api.blocking(move |operator| {
        let existed = operator.topology(|topology| topology.user(&name).is_some());
        operator.amend(vec![Amendment::PutUser { name, password: secret.map(Secret::into_password), tags }])?;
        Ok(put_status(existed))
    })
    .await
}

async fn delete(_: Administrator, State(api): State<Api>, Path(name): Path<String>) -> ApiResult<StatusCode> {
    api.operator.topology(|topology| topology.user(&name).map(drop)).ok_or_else(ApiError::not_found)?;
    amend(&api, vec![Amendment::DeleteUser(name)]).await
}

async fn delete_many(_: Administrator, State(api): State<Api>, Body(mut form): Body<Form>) -> ApiResult<StatusCode> {
    let mut names = form.words("users")?.ok_or_else(|| ApiError::bad_request("'users' is missing"))?;
    api.operator.topology(|topology| names.retain(|name| topology.user(name).is_some()));
    amend(&api, names.into_iter().map(Amendment::DeleteUser).collect()).await
}
