//! The queue, exchange or policy that a page's address names.

use axum::http::{Method, StatusCode};
use axum::response::Redirect;
use maud::{Markup, html};
use serde_json::Value;

use crate::address::Address;
use crate::draft::Draft;
use crate::failure::Answer;
use crate::view::{self, Tone};
use crate::visit::{Visit, request};

#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub vhost: &'a str,
    pub name: &'a str,
}

impl<'a> Resource<'a> {
    pub fn of(visit: &'a Visit) -> Answer<Self> {
        Ok(Self { vhost: visit.parameter("vhost")?, name: visit.parameter("name")? })
    }

    /// The one that a form is to make.
    pub fn typed(form: &'a Draft) -> Answer<Self> {
        Ok(Self { vhost: form.required("vhost", "Virtual host")?, name: form.required("name", "Name")? })
    }

    pub fn at(self, path: &'static str) -> Address {
        Address::page(path).with("vhost", self.vhost).with("name", self.name)
    }

    /// `/api/{kind}/{vhost}/{name}`, and then `rest`.
    pub fn api(self, kind: &str, rest: &[&str]) -> Address {
        Address::api(&[&[kind, self.vhost, self.name], rest].concat())
    }

    /// The line under its title.
    pub fn about(self, kind: &str) -> Markup {
        html! { (kind) " in virtual host “" (view::name(self.vhost)) "” " }
    }
}

/// A list of the API, for the virtual host that the page is narrowed to.
pub fn list_of(kind: &str, visit: &Visit) -> Address {
    visit.here.get("vhost").map_or_else(|| Address::api(&[kind]), |vhost| Address::api(&[kind, vhost]))
}

/// Declares a queue or an exchange, and goes on to its `page`.
pub async fn declare_and_open(visit: &Visit, api: Address, body: Value, page: Address) -> Answer<Redirect> {
    let answer = visit.call(request(Method::PUT, &api), body.to_string().into()).await?;
    Ok(match answer.status() {
        StatusCode::CREATED => visit.redirect(&page, Tone::Good, "Declared. Bind it next, so that messages find it."),
        _ => visit.redirect(&page, Tone::Plain, "It exists already, with the same settings. Nothing was changed."),
    })
}

pub fn quoted(name: &str) -> String {
    format!("“{}”", view::visible(name))
}

/// Ends a change that had a button and no form: `onward` says what was `done`, or `back` why it was not.
pub fn report(visit: &Visit, change: Answer<()>, done: &str, onward: &Address, back: &Address) -> Redirect {
    match change {
        Ok(()) => visit.redirect(onward, Tone::Good, done),
        Err(failure) => visit.redirect(back, Tone::Bad, failure.reason),
    }
}
