//! One exchange: publishing to it, and the bindings that lead from it and to it.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::{Exchange, label};
use crate::address::Address;
use crate::draft::{Draft, unknown_form};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::bindings::{self, Binding, End};
use crate::pages::resource::{Resource, quoted, report};
use crate::pages::{arguments, publish};
use crate::view::{self, Paged, Tone, units};
use crate::visit::{Form, Visit};

pub async fn show(visit: Visit) -> Answer {
    page(&visit, Draft::default()).await
}

pub async fn submit(visit: Visit, Form(draft): Form<Draft>) -> Answer<Response> {
    let exchange = Resource::of(&visit)?;
    match draft.id() {
        bindings::FORM => {
            let change = bindings::bind(&visit, exchange, End::Source, &draft).await;
            Ok(draft.conclude(change, |draft| page(&visit, draft)).await)
        }
        publish::FORM => {
            let outcome = publish::send(&visit, exchange, draft.get("routing_key"), &draft).await;
            Ok(page(&visit, draft.answered(outcome)).await.into_response())
        }
        _ => Err(unknown_form()),
    }
}

pub async fn delete(visit: Visit) -> Answer<Redirect> {
    let exchange = Resource::of(&visit)?;
    let change = visit.delete(exchange.api("exchanges", &[])).await;
    let done = format!("Deleted the exchange {}.", quoted(exchange.name));
    Ok(report(&visit, change, &done, &Address::page("/exchanges"), &exchange.at("/exchange")))
}

async fn page(visit: &Visit, draft: Draft) -> Answer {
    let named = Resource::of(visit)?;
    let exchange: Exchange = visit.get(named.api("exchanges", &[])).await?;
    let (here, is_default) = (named.at("/exchange"), exchange.name.is_empty());
    let about = html! { (named.about("Exchange")) (view::badge(Tone::Accent, &exchange.kind)) " " (exchange.badges()) };
    let key_hint = match exchange.kind.as_str() {
        _ if is_default => "The name of a queue",
        "topic" => "Words with dots between them. MQTT's plant/press is plant.press here.",
        "direct" => "Must equal a binding's key",
        _ => "This type of exchange ignores it",
    };
    let settings = [
        ("Arguments", arguments::show(&exchange.arguments)),
        ("Policy", exchange.policy.as_deref().map(view::name).unwrap_or_default()),
    ];
    let body = html! {
        (view::header(label(&exchange.name), about, actions(named)))
        @if exchange.internal {
            (view::notice(Tone::Plain, html! { "It is internal: only other exchanges can publish to it." }))
        } @else {
            (publish::card(&draft, &here, Some(key_hint)))
        }
        @if is_default {
            (view::card("Bindings", html! { p.muted { "Every queue is bound here by its name." } }))
        } @else {
            (view::card("Bindings", html! {
                (outbound(visit, named).await)
                (bindings::form(&draft, &here, End::Source))
            }))
            (inbound(visit, named).await)
        }
        @if !exchange.arguments.is_empty() || exchange.policy.is_some() {
            (view::card("Settings", view::facts(&settings)))
        }
    };
    Ok(Page::new(Section::Exchanges, label(&exchange.name), body))
}

/// The exchanges that are built in cannot be deleted.
fn actions(exchange: Resource) -> Markup {
    let question = html! {
        b { (view::name(exchange.name)) } " is deleted with its bindings. A client that publishes to it gets an error."
    };
    html! {
        @if !exchange.name.starts_with("amq.") { (view::confirm("Delete", question, &exchange.at("/exchange/delete"))) }
    }
}

async fn outbound(visit: &Visit, exchange: Resource<'_>) -> Markup {
    let nothing = view::empty("Nothing is bound", html! { "Bind a queue below, and it gets what is published here." });
    html! {
        form.toolbar role="search" action="/exchange" {
            input type="hidden" name="vhost" value=(exchange.vhost);
            input type="hidden" name="name" value=(exchange.name);
            input type="search" name="q" value=[visit.here.get("q")] placeholder="Search destinations"
                aria-label="Search destinations" data-search;
            button { "Search" }
        }
        (bindings::table(visit, exchange.api("exchanges", &["bindings", "source"]), End::Source, nothing).await)
    }
}

/// Empty unless another exchange leads here. Whoever may not read these is told so by the other table.
async fn inbound(visit: &Visit, exchange: Resource<'_>) -> Markup {
    let list = exchange.api("exchanges", &["bindings", "destination"]).with("page", 1);
    let found = visit.get::<Paged<Binding>>(list).await.ok();
    let Some(found) = found.filter(|found| !found.items.is_empty()) else { return html! {} };
    let rows = html! { @for binding in &found.items { tr { (binding.cells(End::Destination)) } } };
    let body = html! {
        (view::table(&End::Destination.columns(), rows))
        @if found.page_count > 1 {
            p.muted { "The first " (found.items.len()) " of " (units::count(found.filtered_count)) "." }
        }
    };
    view::card("Bindings from other exchanges", body)
}
