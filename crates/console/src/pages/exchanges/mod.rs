//! Exchanges: their list, and one exchange's page.

mod detail;
mod list;

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use serde::Deserialize;

use super::arguments::Arguments;
use super::publish;
use crate::address::Address;
use crate::view::{self, Tone};

pub fn routes() -> Router {
    Router::new()
        .route("/exchanges", list::handlers())
        .route("/exchange", get(detail::show).post(detail::submit).layer(publish::BODY_LIMIT))
        .route("/exchange/delete", post(detail::delete))
}

#[derive(Deserialize)]
struct Exchange {
    name: String,
    vhost: String,
    #[serde(rename = "type")]
    kind: String,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    arguments: Arguments,
    policy: Option<String>,
}

impl Exchange {
    fn badges(&self) -> Markup {
        html! {
            (view::badge(Tone::Plain, if self.durable { "durable" } else { "transient" }))
            @if self.auto_delete { " " (view::badge(Tone::Plain, "auto-delete")) }
            @if self.internal { " " (view::badge(Tone::Plain, "internal")) }
        }
    }
}

fn label(name: &str) -> &str {
    if name.is_empty() { "(default)" } else { name }
}

pub fn link(vhost: &str, name: &str) -> Markup {
    view::link(&Address::exchange(vhost, name), label(name))
}
