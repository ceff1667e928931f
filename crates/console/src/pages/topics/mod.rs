//! What is being published: a tree of topics with their values, and a tap on the messages themselves.

mod tap;
mod tree;

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};

use crate::address::Address;
use crate::view;
use crate::visit::Visit;

pub fn routes() -> Router {
    Router::new().route("/topics", get(tree::show)).route("/tap", get(tap::show)).route("/tap/stream", get(tap::stream))
}

fn heading(visit: &Visit) -> Markup {
    let tab = |path| Address::page(path).with_any("vhost", visit.here.get("vhost"));
    html! {
        (view::header("Topics", html! {}, html! {}))
        (view::tabs(&visit.here, &[("Tree", tab("/topics")), ("Tap", tab("/tap"))]))
    }
}
