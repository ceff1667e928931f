//! Drops by reason, with their latest examples.

use std::cmp::Reverse;

use maud::{Markup, html};
use serde::Deserialize;

use crate::address::Address;
use crate::failure::Answer;
use crate::view::{self, Column, units};
use crate::visit::Visit;

#[derive(Deserialize)]
struct Drops {
    reason: String,
    count: u64,
    examples: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    at: u64,
    vhost: Option<String>,
    topic: String,
    destination: String,
}

pub async fn card(visit: &Visit) -> Answer<Markup> {
    let mut drops: Vec<Drops> = visit.get(Address::api(&["corelane", "drops"])).await?;
    drops.sort_by_key(|drops| Reverse(drops.count));
    let rows = html! {
        @for Drops { reason, count, examples } in &drops {
            tr data-key=(reason) {
                td { b { (reason.replace('_', " ")) } small.below { (meaning(reason)) } }
                td.number { (units::count(*count)) }
                td {
                    @for each in examples { (example(each)) }
                    @if examples.is_empty() { span.muted { "None that you may read" } }
                }
            }
        }
    };
    let body = if drops.is_empty() {
        view::empty(
            "Nothing has been dropped",
            html! { "If a message is missing all the same, explain its topic above." },
        )
    } else {
        view::table(&[Column::text("Reason"), Column::number("Since the start"), Column::text("Latest")], rows)
    };
    Ok(view::card("Recent drops", body))
}

fn example(example: &Example) -> Markup {
    let explained = Address::explain(example.vhost.as_deref().unwrap_or_default(), &example.topic);
    html! {
        div.dropped {
            span {
                @if example.topic.is_empty() { i.muted { "no topic" } } @else { (view::link(&explained, &example.topic)) }
                @if !example.destination.is_empty() { span.muted { " → " (view::name(&example.destination)) } }
            }
            small { (units::ago(example.at)) }
        }
    }
}

fn meaning(reason: &str) -> &'static str {
    match reason {
        "unrouted" => "No binding or subscription matched",
        "queue_gone" => "Its queue or session ended",
        "offline" => "It was QoS 0, and its subscriber was absent",
        "slow_subscriber" => "It was QoS 0, and its subscriber did not keep up",
        "too_large_for_subscriber" => "It exceeded the subscriber's Maximum Packet Size",
        "illegal_topic" => "Its routing key is not a legal MQTT topic",
        "expired" => "Its time to live ran out",
        "queue_full" => "Its queue reached a length or byte limit",
        "rejected" => "A consumer rejected it, and there is no dead-letter exchange",
        "delivery_limit" => "It was returned to its queue too often",
        "dead_letter_cycle" => "It came back to a queue that it had died in",
        "purged" => "Its queue was purged",
        "not_permitted" => "Its user may not publish it",
        "cannot_reshape" => "A route could not make its output",
        "route_loop" => "Routes had taken it there before",
        "no_room" => "The disk, or the room for retained messages, was full",
        "damaged" => "Its file was damaged",
        _ => "",
    }
}
