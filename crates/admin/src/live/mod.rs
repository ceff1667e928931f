//! What is happening now: connections, counters and traffic.

use axum::Router;

use crate::api::Api;

/// Paths are whole, `/api` included.
pub fn routes() -> Router<Api> {
    Router::new()
}
