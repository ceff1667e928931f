//! The routes that export, check and import definitions.

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use axum::http::{StatusCode, header};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;

use crate::api::Api;
use crate::caller::Administrator;
use crate::definitions::{self, Mode, Report};
use crate::error::{ApiError, ApiResult};
use crate::request::{InVhost, Path, Upload, in_time};

const MAX_FILE_BYTES: usize = 64 << 20;

pub fn routes() -> Router<Api> {
    let both = get(export).post(import).layer(DefaultBodyLimit::max(MAX_FILE_BYTES));
    let checking = post(check).layer(DefaultBodyLimit::max(MAX_FILE_BYTES));
    Router::new()
        .route("/api/definitions", both.clone())
        .route("/api/definitions/{vhost}", both)
        .route("/api/corelane/check-definitions", checking.clone())
        .route("/api/corelane/check-definitions/{vhost}", checking)
}

async fn export(
    Administrator(caller): Administrator,
    State(api): State<Api>,
    Path(InVhost { vhost }): Path<InVhost>,
) -> ApiResult<Json<Value>> {
    api.blocking(move |operator| {
        let topology = operator.topology(|topology| topology.definitions());
        Ok(Json(match vhost {
            Some(name) => definitions::export_vhost(caller.enter(&topology, &name)?),
            None => definitions::export(&topology),
        }))
    })
    .await
}

async fn check(
    Administrator(caller): Administrator,
    State(api): State<Api>,
    Path(InVhost { vhost }): Path<InVhost>,
    request: Request,
) -> ApiResult<Json<Report>> {
    api.operator.topology(|topology| caller.scope(topology, vhost.as_deref()).map(drop))?;
    let file = read_file(request).await?;
    api.blocking(move |operator| Ok(Json(definitions::rehearse(operator, &file, vhost.as_deref())))).await
}

async fn import(
    Administrator(caller): Administrator,
    State(api): State<Api>,
    Path(InVhost { vhost }): Path<InVhost>,
    request: Request,
) -> ApiResult<StatusCode> {
    api.operator.topology(|topology| caller.scope(topology, vhost.as_deref()).map(drop))?;
    let file = read_file(request).await?;
    api.blocking(move |operator| {
        let outcome = definitions::import_into(operator, &file, Mode::Replace, vhost.as_deref());
        let report = outcome.map_err(ApiError::bad_request)?;
        report.findings.iter().for_each(|finding| tracing::warn!("imported definitions: {finding}"));
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

/// The body, or the field `file` of a form, as `curl -F file=@…` sends it.
async fn read_file(request: Request) -> ApiResult<Bytes> {
    let kind = request.headers().get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/form-data")) {
        return Ok(Upload::from_request(request, &()).await?.0);
    }
    in_time(async {
        let mut form = Multipart::from_request(request, &()).await.map_err(ApiError::bad_request)?;
        while let Some(field) = form.next_field().await.map_err(ApiError::bad_request)? {
            if field.name() == Some("file") {
                return field.bytes().await.map_err(ApiError::bad_request);
            }
        }
        Err(ApiError::bad_request("the form has no field 'file'"))
    })
    .await
}
