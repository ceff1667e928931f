//! The state that every handler shares, and the one table of routes.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::{Router, middleware};
use corelane_io::Operator;
use corelane_links::Director;

use crate::error::{ApiError, ApiResult};
use crate::{live, request, resources, visitor};

/// The limit of a request's body, unless its route has its own.
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Options {
    /// Shown wherever RabbitMQ shows the name of a node or of the cluster.
    pub node_name: String,
    /// Every listener in the order of opening, under RabbitMQ's name for its protocol, such as `amqp` or `mqtt/ssl`.
    pub listeners: Vec<(String, std::net::SocketAddr)>,
    pub director: Director,
}

#[derive(Clone)]
pub struct Api {
    pub operator: Operator,
    pub options: Arc<Options>,
}

impl Api {
    /// Runs `work` off the server's thread. An operator's calls wait for other threads, or for the disk.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Operator) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        self.run(move |api| work(&api.operator)).await
    }

    /// The same, for work that needs more than the operator.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let api = self.clone();
        tokio::task::spawn_blocking(move || work(&api)).await.map_err(ApiError::internal)?
    }

    pub fn into_router(self) -> Router {
        live::routes()
            .merge(resources::routes())
            .route("/api/corelane/backup", axum::routing::get(crate::backup::download))
            .fallback(async || ApiError::not_found())
            .method_not_allowed_fallback(async || {
                ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "Method Not Allowed")
            })
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(self)
    }
}

/// Adds what a request from the network must pass, and a call through the portal has passed already.
pub fn guarded(routes: Router) -> Router {
    routes
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(visitor::guard))
        .layer(middleware::from_fn(request::keep_connection_usable))
}
