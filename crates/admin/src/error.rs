//! A refusal, in the form that RabbitMQ gives it.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    error: &'static str,
    reason: String,
}

impl ApiError {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string() }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    /// The path names nothing.
    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// RabbitMQ answers 401, not 403, also to a known user who lacks a right.
    pub fn not_authorised(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub fn login_failed(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, LOGIN_FAILED, reason)
    }

    pub fn internal(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error", reason)
    }
}

/// What is wrong with a request's body.
impl From<String> for ApiError {
    fn from(reason: String) -> Self {
        Self::bad_request(reason)
    }
}

/// RabbitMQ spells this one with a z.
const LOGIN_FAILED: &str = "not_authorized";

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self.error, "reason": self.reason }))).into_response();
        if self.error == LOGIN_FAILED {
            let challenge = HeaderValue::from_static("Basic realm=\"corelane\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
