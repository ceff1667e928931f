//! The pages, one module for each section, and the one table of their addresses.

mod clients;
mod explain;
mod overview;
mod routing;
mod topics;
mod vhost_choice;

use axum::Router;

pub fn routes() -> Router {
    Router::new()
        .merge(overview::routes())
        .merge(clients::routes())
        .merge(topics::routes())
        .merge(explain::routes())
        .merge(routing::routes())
}
