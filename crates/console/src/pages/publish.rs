//! Publishing a message by hand, from an exchange's page or a queue's.

use axum::extract::DefaultBodyLimit;
use axum::http::Method;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::resource::Resource;
use crate::address::Address;
use crate::draft::Draft;
use crate::failure::Answer;
use crate::view::{self, Tone};
use crate::visit::Visit;

pub const FORM: &str = "publish";
/// As much as the API takes.
pub const BODY_LIMIT: DefaultBodyLimit = DefaultBodyLimit::max(24 << 20);

/// A queue's page has no `key_hint`, because the queue's name is the key.
pub fn card(draft: &Draft, page: &Address, key_hint: Option<&str>) -> Markup {
    let form = draft.or_new(FORM, &[("persistent", "on")]);
    let extras = html! {
        (form.text("content_type", "Content type", "Such as application/json"))
        (form.lines("headers", "Headers", r#"JSON, such as {"site": "hamburg"}"#, 2))
        (form.lines("properties", "Other properties", r#"JSON, such as {"correlation_id": "17", "priority": 5}"#, 2))
    };
    let fields = html! {
        @if let Some(hint) = key_hint { div.wide { (form.text("routing_key", "Routing key", hint)) } }
        (form.lines("payload", "Payload", "", 4))
        (form.choice("encoding", "Written as", "", &[("string", "Text"), ("base64", "Base64")]))
        (form.check("persistent", "Persistent", "Kept on disk in durable queues"))
        (form.more("Headers and properties", ["content_type", "headers", "properties"].into_iter(), extras))
    };
    view::card("Publish a message", form.form(page, "Publish", fields))
}

pub async fn send(visit: &Visit, exchange: Resource<'_>, routing_key: &str, form: &Draft) -> Answer<Markup> {
    #[derive(Deserialize)]
    struct Published {
        routed: bool,
    }
    let mut properties = form.object("properties", "Other properties")?;
    let headers = form.object("headers", "Headers")?;
    properties.entry("delivery_mode").or_insert(if form.is_checked("persistent") { 2 } else { 1 }.into());
    if !headers.is_empty() {
        properties.insert("headers".into(), headers.into());
    }
    if !form.get("content_type").is_empty() {
        properties.insert("content_type".into(), form.get("content_type").into());
    }
    // A browser sends each line break as CR LF, whatever was typed.
    let payload = match form.get("encoding") {
        "base64" => form.get("payload").split_whitespace().collect(),
        _ => form.get("payload").replace("\r\n", "\n"),
    };
    let message = json!({
        "routing_key": routing_key,
        "properties": properties,
        "payload": payload,
        "payload_encoding": form.get("encoding"),
    });
    let Published { routed } = visit.send(Method::POST, exchange.api("exchanges", &["publish"]), message).await?;
    if routed {
        return Ok(view::notice(Tone::Good, html! { "Published, and routed to at least one queue or subscriber." }));
    }
    let why = Address::page("/explain").with("vhost", exchange.vhost).with("exchange", exchange.name);
    let words = html! {
        "Published, but not routed: no binding or subscription matches, so it was dropped. "
        a href=(why.with("topic", routing_key)) { "Explain why" }
    };
    Ok(view::notice(Tone::Warn, words))
}
