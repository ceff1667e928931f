//! The first page.

use axum::Router;
use axum::routing::get;
use maud::html;

use crate::layout::{Page, Section};
use crate::view;
use crate::visit::Visit;

pub fn routes() -> Router {
    Router::new().route("/", get(show))
}

async fn show(visit: Visit) -> Page {
    Page::new(Section::Overview, "Overview", view::header("Overview", html! { (visit.node_name()) }, html! {}))
}
