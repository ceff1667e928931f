//! The pages, one module for each section, and the one table of their addresses.

mod overview;

use axum::Router;

pub fn routes() -> Router {
    Router::new().merge(overview::routes())
}
