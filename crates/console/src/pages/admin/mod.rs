//! Users, permissions, virtual hosts, policies and definitions.

mod definitions;
mod permissions;
mod policies;
mod users;
mod vhosts;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::get;
use corelane_admin::Tag;
use maud::{Markup, html};
use serde::de::IgnoredAny;

use crate::address::Address;
use crate::draft::refusal;
use crate::failure::{Answer, Failure};
use crate::layout::{Page, Section};
use crate::view;
use crate::visit::Visit;

const TABS: [(&str, &str); 5] = [
    ("Users", "/admin/users"),
    ("Permissions", "/admin/permissions"),
    ("Virtual hosts", "/admin/vhosts"),
    ("Policies", "/admin/policies"),
    ("Definitions", "/admin/definitions"),
];

pub fn routes() -> Router {
    let parts = [definitions::routes(), permissions::routes(), policies::routes(), users::routes(), vhosts::routes()];
    parts.into_iter().fold(Router::new().route("/admin", get(first_tab)), Router::merge)
}

async fn first_tab(visit: Visit) -> Redirect {
    Redirect::to(if visit.has(Tag::Administrator) { "/admin/users" } else { "/admin/policies" })
}

fn tab(visit: &Visit, title: &str, about: &str, body: Markup) -> Page {
    let body = html! {
        (view::header(title, html! { (about) }, html! {}))
        @if visit.has(Tag::Administrator) {
            (view::tabs(&visit.here, &TABS.map(|(label, path)| (label, Address::page(path)))))
        }
        (body)
    };
    Page::new(Section::Admin, title, body)
}

/// The API's `PUT` also replaces, which someone who is adding does not expect.
async fn require_new(visit: &Visit, address: Address) -> Answer<()> {
    match visit.get::<IgnoredAny>(address).await {
        Ok(_) => Err(refusal("Name", "this one exists already. Open it in the list to change it")),
        Err(failure) if failure.status == StatusCode::NOT_FOUND => Ok(()),
        Err(failure) => Err(failure),
    }
}

/// For a page that anyone could be shown, but whose every form the API would refuse.
fn require_administrator(visit: &Visit) -> Answer<()> {
    let refused = || Failure::new(StatusCode::FORBIDDEN, "This page needs the administrator tag.");
    visit.has(Tag::Administrator).then_some(()).ok_or_else(refused)
}
