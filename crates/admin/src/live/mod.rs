//! What is happening now: connections, counters and traffic.
//!
//! A handler copies small reports from the shards, and builds JSON off them, only for the page that was asked for.

mod channels;
mod closed;
mod connections;
mod consumers;
mod drops;
mod explain;
mod metrics;
mod overview;
mod pulse;
mod question;
mod queues;
mod rates;
mod rehearsal;
mod routing;
mod scope;
mod session_queues;
mod sessions;
mod status;
mod subscriptions;
mod tap;
mod topics;
mod vitals;

use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Router};

use crate::api::Api;

pub use session_queues::session_queues;

/// Paths are whole, `/api` included.
pub fn routes() -> Router<Api> {
    Router::new()
        .route("/api/overview", get(overview::overview))
        .route("/api/nodes", get(overview::nodes))
        .route("/api/nodes/{name}", get(overview::node))
        .route("/api/connections", get(connections::list))
        .route("/api/connections/{name}", get(connections::show).delete(connections::close))
        .route("/api/connections/{name}/channels", get(channels::of_connection))
        .route("/api/connections/username/{user}", get(connections::of_user).delete(connections::close_of_user))
        .route("/api/vhosts/{vhost}/connections", get(connections::list))
        .route("/api/vhosts/{vhost}/channels", get(channels::list))
        .route("/api/channels", get(channels::list))
        .route("/api/channels/{name}", get(channels::show))
        .route("/api/consumers", get(consumers::list))
        .route("/api/consumers/{vhost}", get(consumers::list))
        .route("/api/queues", get(queues::list))
        .route("/api/queues/detailed", get(queues::list))
        .route("/api/queues/{vhost}", get(queues::list))
        .route("/api/queues/{vhost}/{name}", get(queues::show))
        .route("/api/links", get(routing::list_links))
        .route("/api/links/{name}", get(routing::show_link))
        .route("/api/routes", get(routing::list_routes))
        .route("/api/routes/{name}", get(routing::show_route))
        .route("/api/corelane/overlay", get(routing::show_overlay).delete(routing::clear_overlay))
        .route("/api/corelane/status", get(status::show))
        .route("/api/corelane/pulse", get(pulse::show))
        .route("/api/corelane/sessions", get(sessions::list))
        .route("/api/corelane/sessions/{vhost}", get(sessions::list))
        .route("/api/corelane/sessions/{vhost}/{client_id}", get(sessions::show).delete(sessions::end))
        .route("/api/corelane/closed", get(closed::list))
        .route("/api/corelane/topics", get(topics::list))
        .route("/api/corelane/drops", get(drops::list))
        .route("/api/corelane/explain", get(explain::show).post(explain::show))
        .route("/api/corelane/tap", get(tap::open))
        .route("/metrics", get(metrics::show))
        .layer(Extension(rates::Rates::default()))
        .layer(Extension(pulse::Recorder::default()))
        .layer(Extension(Arc::new(topics::Watches::default())))
        .layer(Extension(tap::Places::default()))
}
