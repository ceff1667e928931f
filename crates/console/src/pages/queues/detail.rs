//! One queue: its counters, consumers and bindings, and what can be done to it.

use axum::response::{IntoResponse, Redirect, Response};
use corelane_admin::Tag;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Owner, Queue, messages};
use crate::address::Address;
use crate::draft::{Draft, unknown_form};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::bindings::{self, End};
use crate::pages::resource::{Resource, quoted, report};
use crate::pages::{arguments, publish};
use crate::view::{self, Column, Tone, units};
use crate::visit::{Form, Visit};

const MAX_CONSUMERS_SHOWN: usize = 50;

#[derive(Deserialize)]
pub struct Consumer {
    consumer_tag: String,
    channel_details: Channel,
    ack_required: bool,
    active: bool,
    prefetch_count: u64,
}

/// An MQTT client has none.
#[derive(Deserialize)]
struct Channel {
    connection_name: Option<String>,
    user: Option<String>,
}

pub async fn show(visit: Visit) -> Answer {
    page(&visit, Draft::default()).await
}

pub async fn submit(visit: Visit, Form(draft): Form<Draft>) -> Answer<Response> {
    let queue = Resource::of(&visit)?;
    let outcome = match draft.id() {
        bindings::FORM => match bindings::bind(&visit, queue, End::Destination, &draft).await {
            Ok(onward) => return Ok(onward.into_response()),
            Err(failure) => Err(failure),
        },
        messages::FORM => match messages::get(&visit, queue, &draft).await {
            Ok(got) => {
                let page = page(&visit, draft.answered(Ok(got.clone()))).await;
                return Ok(messages::shown_in_any_case(page, queue.name, got).into_response());
            }
            Err(failure) => Err(failure),
        },
        publish::FORM => publish::send(&visit, Resource { name: "amq.default", ..queue }, queue.name, &draft).await,
        _ => return Err(unknown_form()),
    };
    Ok(page(&visit, draft.answered(outcome)).await.into_response())
}

pub async fn purge(visit: Visit) -> Answer<Redirect> {
    let queue = Resource::of(&visit)?;
    let (change, page) = (visit.delete(queue.api("queues", &["contents"])).await, queue.at("/queue"));
    Ok(report(&visit, change, &format!("Purged {}.", quoted(queue.name)), &page, &page))
}

pub async fn delete(visit: Visit) -> Answer<Redirect> {
    let queue = Resource::of(&visit)?;
    let change = visit.delete(queue.api("queues", &[])).await;
    let done = format!("Deleted the queue {}.", quoted(queue.name));
    Ok(report(&visit, change, &done, &Address::page("/queues"), &queue.at("/queue")))
}

async fn page(visit: &Visit, draft: Draft) -> Answer {
    let named = Resource::of(visit)?;
    let queue: Queue = visit.get(named.api("queues", &[])).await?;
    let (owner, here) = (Owner::of(&queue.name), named.at("/queue"));
    let unbound = view::empty("No bindings", html! { "No exchange sends messages to this queue." });
    let bound = bindings::table(visit, named.api("queues", &["bindings"]), End::Destination, unbound).await;
    let body = html! {
        (view::header(&queue.name, html! { (named.about("Queue")) (queue.badges()) }, actions(named, owner)))
        (ownership(named.vhost, owner))
        (view::live("counters", counters(&queue)))
        div.columns {
            (view::card("Consumers", view::live("consumers", consumers(visit, &queue))))
            (settings(&queue))
        }
        (view::card("Bindings", html! {
            (bound)
            @if owner == Owner::Application { (bindings::form(&draft, &here, End::Destination)) }
        }))
        @if !matches!(owner, Owner::Session(_)) { (messages::card(&draft, &here)) }
        @if owner == Owner::Application { (publish::card(&draft, &here, None)) }
    };
    Ok(Page::new(Section::Queues, &queue.name, body))
}

fn actions(queue: Resource, owner: Owner) -> Markup {
    let name = html! { b { (view::name(queue.name)) } };
    let purge = html! { "Every message that is ready in " (name) " is dropped for good." };
    let delete = html! { (name) " is deleted for good, with its messages and bindings. Its consumers are cancelled." };
    html! {
        (view::confirm("Purge", purge, &queue.at("/queue/purge")))
        @if !matches!(owner, Owner::Session(_)) { (view::confirm("Delete", delete, &queue.at("/queue/delete"))) }
    }
}

fn ownership(vhost: &str, owner: Owner) -> Markup {
    let words = match owner {
        Owner::Application => return html! {},
        Owner::Session(id) => html! {
            "This is the backlog of the MQTT session " (view::link(&Address::session(vhost, id), id))
            ". Its bindings are the client's subscriptions, and only the client can take its messages."
        },
        Owner::Route(name) => html! {
            "This queue belongs to the route " (view::link(&Address::route(name), name))
            ". Nothing else can publish to it or bind it."
        },
    };
    view::notice(Tone::Plain, words)
}

fn counters(queue: &Queue) -> Markup {
    let (traffic, in_all) = (&queue.message_stats, |count| format!("{} in all", units::count(count)));
    html! {
        div.stats {
            (view::stat("Ready", &units::count(queue.messages_ready), &units::bytes(queue.message_bytes)))
            (view::stat("Unacknowledged", &units::count(queue.messages_unacknowledged), "with consumers"))
            (view::stat("In", &units::rate(traffic.publish_details.rate), &in_all(traffic.publish)))
            (view::stat("Out", &units::rate(traffic.deliver_get_details.rate), &in_all(traffic.deliver_get)))
            (view::stat("Consumers", &units::count(queue.consumers), ""))
        }
    }
}

fn consumers(visit: &Visit, queue: &Queue) -> Markup {
    let columns = [Column::text("Consumer"), Column::text("Acknowledges"), Column::number("Prefetch")];
    let rows = html! {
        @for consumer in queue.consumer_details.iter().take(MAX_CONSUMERS_SHOWN) {
            tr {
                td {
                    (view::name(&consumer.consumer_tag))
                    small.below { (connection(visit, &consumer.channel_details)) }
                }
                td {
                    @if consumer.ack_required { "Yes" } @else { "No" }
                    @if !consumer.active { " " (view::badge(Tone::Plain, "standby")) }
                }
                td.number { @if consumer.prefetch_count == 0 { "No limit" } @else { (consumer.prefetch_count) } }
            }
        }
    };
    html! {
        @match queue.consumer_details.len() {
            0 => p.muted { "No client is consuming. Messages wait here until one does." },
            1..=MAX_CONSUMERS_SHOWN => (view::table(&columns, rows)),
            count => { (view::table(&columns, rows)) p.muted { "And " (count - MAX_CONSUMERS_SHOWN) " more." } },
        }
    }
}

/// Only a monitor may open the connection of another user.
fn connection(visit: &Visit, channel: &Channel) -> Markup {
    let Some(name) = &channel.connection_name else { return html! { "MQTT" } };
    let may_open = visit.has(Tag::Monitoring) || channel.user.as_deref() == Some(visit.user());
    if may_open { view::link(&Address::connection(name), name) } else { view::name(name) }
}

fn settings(queue: &Queue) -> Markup {
    let facts = [
        ("Type", html! { (queue.kind) }),
        ("Arguments", arguments::show(&queue.arguments)),
        ("Policy", view::name(queue.policy.as_deref().unwrap_or("None"))),
        ("From the policy", arguments::show(&queue.effective_policy_definition)),
    ];
    view::card("Settings", view::facts(&facts))
}
