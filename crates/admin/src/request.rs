//! The parts of a request that handlers read. Unlike axum's own extractors, these refuse with an [`ApiError`].

use std::time::Duration;

use axum::body::{self, Bytes, HttpBody};
use axum::extract::rejection::BytesRejection;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use corelane_rules::parse_foreign_json;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::error::{ApiError, ApiResult};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// The most of a body that is read before its sender has logged in.
pub const SMALL_BODY_BYTES: usize = 64 << 10;
/// Bounds the memory in larger bodies, however many connections send one.
static LARGE_BODY_TURNS: Semaphore = Semaphore::const_new(4);

/// The decoded segments that a route captures.
pub struct Path<T>(pub T);

/// A path that may narrow a request to one virtual host.
#[derive(Deserialize)]
pub struct InVhost {
    pub vhost: Option<String>,
}

pub struct Query<T>(pub T);

/// The whole body, within the route's limit.
pub struct Upload(pub Bytes);

/// A JSON body, whatever its content type says. An empty one is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(ApiError::bad_request)?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        Ok(Self(extract::Query::try_from_uri(&parts.uri).map_err(ApiError::bad_request)?.0))
    }
}

impl<S: Send + Sync> FromRequest<S> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let refused = |refusal: BytesRejection| ApiError::new(refusal.status(), "bad_request", refusal);
        in_time(async { Bytes::from_request(request, state).await.map(Self).map_err(refused) }).await
    }
}

/// An answer that leaves a body unread ends the connection, which the client may be using again by then. So a small
/// body is read first, and the refusal of a large one announces the end.
pub async fn keep_connection_usable(request: Request, next: Next) -> ApiResult<Response> {
    if request.body().size_hint().upper().is_some_and(|len| len <= SMALL_BODY_BYTES as u64) {
        let (parts, body) = request.into_parts();
        let bytes = in_time(async { body::to_bytes(body, SMALL_BODY_BYTES).await.map_err(ApiError::bad_request) });
        return Ok(next.run(Request::from_parts(parts, bytes.await?.into())).await);
    }
    let _turn = LARGE_BODY_TURNS.acquire().await.map_err(ApiError::internal)?;
    let mut response = next.run(request).await;
    if !response.status().is_success() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// Bounds the reading of a body.
pub async fn in_time<T>(read: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "bad_request", "The body did not arrive in time");
    tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(late)?
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let Upload(bytes) = Upload::from_request(request, state).await?;
        let json = if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes[..] };
        parse_foreign_json(json).map(Self).map_err(ApiError::bad_request)
    }
}
