//! The bindings on a queue's or an exchange's page, and making and removing one.

use axum::Router;
use axum::http::Method;
use axum::response::Redirect;
use axum::routing::post;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::arguments::{self, Arguments};
use super::queues::Owner;
use super::resource::{Resource, quoted, report};
use crate::address::Address;
use crate::draft::Draft;
use crate::failure::Answer;
use crate::view::{self, Column, Listing, Tone};
use crate::visit::Visit;

pub const FORM: &str = "bind";

pub fn routes() -> Router {
    Router::new().route("/unbind", post(unbind))
}

#[derive(Deserialize)]
pub struct Binding {
    vhost: String,
    source: String,
    destination: String,
    destination_type: String,
    routing_key: String,
    arguments: Arguments,
    properties_key: String,
}

/// The end of a binding whose page it is shown on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Source,
    Destination,
}

impl End {
    pub fn columns(self) -> [Column; 4] {
        let far_end = if self == Self::Source { "To" } else { "From exchange" };
        [far_end, "Binding key", "Arguments", ""].map(Column::text)
    }
}

impl Binding {
    pub fn cells(&self, seen_from: End) -> Markup {
        let is_to_queue = self.destination_type == "queue";
        let is_subscription = is_to_queue && matches!(Owner::of(&self.destination), Owner::Session(_));
        html! {
            td {
                @if seen_from == End::Destination {
                    (super::exchanges::link(&self.vhost, &self.source))
                } @else {
                    (view::link(&destination_page(&self.vhost, self.kind(), &self.destination), &self.destination))
                    @if !is_to_queue { " " (view::badge(Tone::Plain, "exchange")) }
                }
            }
            td { code { (view::name(&self.routing_key)) } }
            td { (arguments::show(&self.arguments)) }
            td.number {
                @if self.source.is_empty() {
                    span.muted { "Every queue has this" }
                } @else if is_subscription {
                    span.muted { "MQTT subscription" }
                } @else {
                    (self.unbind_button(seen_from))
                }
            }
        }
    }

    fn kind(&self) -> &'static str {
        if self.destination_type == "queue" { "q" } else { "e" }
    }

    fn unbind_button(&self, seen_from: End) -> Markup {
        let action = Resource { vhost: &self.vhost, name: &self.destination }.at("/unbind");
        let action = action.with("source", &self.source).with("kind", self.kind()).with("key", &self.properties_key);
        let question = html! {
            b { (view::name(&self.destination)) } " will no longer get messages from " b { (view::name(&self.source)) }
            " for the key “" (view::name(&self.routing_key)) "”."
        };
        view::confirm(
            "Unbind",
            question,
            &if seen_from == End::Source { action.with("back", "source") } else { action },
        )
    }
}

fn destination_page(vhost: &str, kind: &str, name: &str) -> Address {
    if kind == "q" { Address::queue(vhost, name) } else { Address::exchange(vhost, name) }
}

/// One page of the API's `list` of bindings.
pub async fn table(visit: &Visit, list: Address, seen_from: End, nothing: Markup) -> Markup {
    let listing = Listing::new(visit, "");
    match listing.fetch::<Binding>(list).await {
        Ok(found) => listing.table(&seen_from.columns(), &found, |binding| binding.cells(seen_from), nothing),
        Err(failure) => view::notice(Tone::Warn, view::text(&failure.reason)),
    }
}

pub fn form(draft: &Draft, page: &Address, seen_from: End) -> Markup {
    let form = draft.or_new(FORM, &[]);
    let fields = html! {
        @if seen_from == End::Source {
            (form.choice("kind", "To a", "", &[("q", "Queue"), ("e", "Exchange")]))
            (form.name("far_end", "Destination"))
        } @else {
            (view::field("From exchange", "amq.topic has MQTT's messages", html! {
                input name="far_end" value=(form.get("far_end")) list="built-in" autocapitalize="none" required;
            }))
            datalist #built-in { @for kind in ["topic", "direct", "fanout", "headers"] { option { "amq." (kind) } } }
        }
        (form.text("key", "Binding key", "* is one word, # any number"))
        (form.text(arguments::OTHERS, "Arguments", "JSON, for a headers exchange"))
    };
    form.form(page, "Bind", fields)
}

pub async fn bind(visit: &Visit, own: Resource<'_>, seen_from: End, form: &Draft) -> Answer<Redirect> {
    let far_end = form.required("far_end", "The other end")?;
    let (source, kind, destination) = match seen_from {
        End::Source => (own.name, form.get("kind"), far_end),
        End::Destination => (far_end, "q", own.name),
    };
    let body = json!({ "routing_key": form.get("key"), "arguments": form.object(arguments::OTHERS, "Arguments")? });
    visit
        .send::<()>(Method::POST, Address::api(&["bindings", own.vhost, "e", source, kind, destination]), body)
        .await?;
    Ok(visit.redirect(&visit.here, Tone::Good, format!("Bound {} to {}.", quoted(destination), quoted(source))))
}

async fn unbind(visit: Visit) -> Answer<Redirect> {
    let Resource { vhost, name } = Resource::of(&visit)?;
    let (source, kind, key) = (visit.parameter("source")?, visit.parameter("kind")?, visit.parameter("key")?);
    let change = visit.delete(Address::api(&["bindings", vhost, "e", source, kind, name, key])).await;
    let back = match visit.here.get("back") {
        Some("source") => Address::exchange(vhost, source),
        _ => destination_page(vhost, kind, name),
    };
    Ok(report(&visit, change, &format!("Unbound {} from {}.", quoted(name), quoted(source)), &back, &back))
}
