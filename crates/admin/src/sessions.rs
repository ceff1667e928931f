//! Ending an MQTT session, which frees its client id for another user.

use axum::extract::State;
use axum::http::StatusCode;

use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};
use crate::request::Path;

pub async fn end(
    caller: Caller,
    State(api): State<Api>,
    Path((vhost, client_id)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    caller.require(Tag::Administrator)?;
    api.blocking(move |operator| {
        if !operator.end_session(&vhost, &client_id) {
            return Err(ApiError::not_found());
        }
        tracing::info!(user = ?caller.name(), ?vhost, ?client_id, "an administrator ended an MQTT session");
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
