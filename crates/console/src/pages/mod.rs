//! The pages, one module for each section, and the one table of their addresses.

mod admin;
mod arguments;
mod bindings;
mod clients;
mod exchanges;
mod explain;
mod overview;
mod publish;
mod queues;
mod resource;
mod routing;
mod topics;
mod vhost_choice;

use axum::Router;

pub fn routes() -> Router {
    Router::new()
        .merge(overview::routes())
        .merge(queues::routes())
        .merge(exchanges::routes())
        .merge(bindings::routes())
        .merge(admin::routes())
        .merge(clients::routes())
        .merge(topics::routes())
        .merge(explain::routes())
        .merge(routing::routes())
}
