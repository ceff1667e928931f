//! Getting messages from a queue, to look at them.

use axum::http::Method;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::address::Address;
use crate::draft::{Draft, refusal};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::resource::Resource;
use crate::pages::{arguments, exchanges};
use crate::view::{self, Tone, units};
use crate::visit::Visit;

pub const FORM: &str = "get";
const MAX_COUNT: i64 = 100;
const MAX_PAYLOAD_BYTES: usize = 64 << 10;
const PUT_BACK: &str = "ack_requeue_true";
const FATES: [(&str, &str); 3] = [
    (PUT_BACK, "Put them back"),
    ("ack_requeue_false", "Remove them for good"),
    ("reject_requeue_false", "Reject them: dead-letter or drop"),
];

#[derive(Deserialize)]
struct Message {
    exchange: String,
    routing_key: String,
    redelivered: bool,
    /// An object, or `[]` if there are none.
    properties: Value,
    payload: String,
    payload_encoding: String,
    payload_bytes: u64,
}

pub fn card(draft: &Draft, page: &Address) -> Markup {
    // A choice that removes messages is made anew each time.
    let form = draft.or_new(FORM, &[("count", "1")]);
    let fields = html! {
        (form.number("count", "How many", ""))
        (view::field("Afterwards", "", view::select("ackmode", PUT_BACK, FATES)))
        p.wide.muted {
            "Messages that are put back keep their place, and are marked as redelivered. "
            "In a quorum queue, that counts toward the delivery limit. "
            "Of a large message only the start is shown, so removing it loses the rest."
        }
    };
    view::card("Get messages", form.form(page, "Get messages", fields))
}

pub async fn get(visit: &Visit, queue: Resource<'_>, form: &Draft) -> Answer<Markup> {
    let count = form.integer("count", "How many")?.filter(|count| (1..=MAX_COUNT).contains(count));
    let count = count.ok_or_else(|| refusal("How many", &format!("choose from 1 to {MAX_COUNT}")))?;
    let fate = form.get("ackmode");
    let request = json!({ "count": count, "ackmode": fate, "encoding": "auto", "truncate": MAX_PAYLOAD_BYTES });
    let messages: Vec<Message> = visit.send(Method::POST, queue.api("queues", &["get"]), request).await?;
    if messages.is_empty() {
        return Ok(view::empty("No message is ready", html! { "The queue is empty, or its consumers have them all." }));
    }
    let got = units::counted(messages.len() as u64, "message");
    Ok(html! {
        @if fate == PUT_BACK {
            (view::notice(Tone::Good, html! { "Got " (got) ", still in the queue." }))
        } @else {
            (view::notice(Tone::Warn, html! { "Got " (got) ", now removed from the queue." }))
        }
        @for message in messages { (show(queue.vhost, message)) }
    })
}

/// If the queue's page cannot be made, what was `got` still shows: it may be all that is left of the messages.
pub fn shown_in_any_case(page: Answer, queue: &str, got: Markup) -> Page {
    page.unwrap_or_else(|failure| {
        let body = html! {
            (view::header(queue, html! {}, html! {}))
            (view::notice(Tone::Bad, html! { "The queue cannot be shown. " (view::text(&failure.reason)) }))
            (view::card("Get messages", got))
        };
        Page::new(Section::Queues, queue, body)
    })
}

fn show(vhost: &str, mut message: Message) -> Markup {
    let headers = message.properties.as_object_mut().and_then(|properties| properties.remove("headers"));
    let pairs = |value: &Value| value.as_object().map(arguments::show).unwrap_or_default();
    let facts = [
        ("Routing key", html! { code { (view::name(&message.routing_key)) } }),
        ("Exchange", exchanges::link(vhost, &message.exchange)),
        ("Redelivered", html! { @if message.redelivered { "Yes" } }),
        ("Properties", pairs(&message.properties)),
        ("Headers", pairs(&headers.unwrap_or_default())),
    ];
    html! {
        article.message {
            (view::facts(&facts))
            (view::payload(&view::decode(&message.payload, &message.payload_encoding), message.payload_bytes))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Failure;

    #[test]
    fn removed_messages_show_although_their_queue_has_gone() {
        let page = shown_in_any_case(Err(Failure::bad_request("It has gone.")), "jobs", html! { "the only copy" });
        let body = page.body.into_string();
        assert!(body.contains("the only copy") && body.contains("It has gone."), "{body}");
    }
}
