//! The tap: messages as they are published. Its rows are rendered here, and the script only puts them on the page.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Method, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::address::Address;
use crate::assets;
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::vhost_choice::VhostChoice;
use crate::view::{self, Tone};
use crate::visit::{self, Visit};

/// Nobody reads faster. What does not fit into the tap meanwhile is skipped, at no cost to the shards.
const BATCH_PAUSE: Duration = Duration::from_millis(250);
const MAX_BATCH_ROWS: usize = 100;

#[derive(Deserialize)]
#[serde(untagged)]
enum Line {
    Message { topic: String, payload: String, payload_encoding: String, qos: u8, bytes: u64 },
    Skipped { skipped: u64 },
}

pub async fn show(visit: Visit) -> Answer {
    let vhost = VhostChoice::of(&visit).await?;
    let filter = visit.here.get("filter");
    let body = html! {
        (super::heading(&visit))
        form.toolbar action="/tap" {
            input.mono name="filter" value=(filter.unwrap_or("#")) aria-label="Topic filter" required autocomplete="off"
                spellcheck="false" data-search;
            (vhost.in_toolbar())
            button.primary { "Start tap" }
        }
        @if let Some(filter) = filter {
            noscript { (view::notice(Tone::Warn, html! { "The tap needs JavaScript. Or run " code { "corelane tap" } "." })) }
            section #tap.card.scripted
                data-source=(Address::page("/tap/stream").with("vhost", &vhost.chosen).with("filter", filter)) {
                div.heading {
                    p { span #tap-state role="status" { "Starting…" } " " span #tap-count.muted {} }
                    div.actions {
                        button #tap-pause type="button" { "Pause" }
                        button #tap-clear type="button" { "Clear" }
                    }
                }
                div #tap-rows {}
                (view::empty("No message yet", html! { "Messages that match appear here, the newest first." }))
            }
            script type="module" src=(assets::address("tap.js")) {}
        } @else {
            (view::card("", view::empty("Watch messages as they are published", html! {
                "Type a filter such as " code { "plant/+/temperature" } ", and start the tap. "
                "It takes no message from anyone, and slows no publisher."
            })))
        }
    };
    Ok(Page::new(Section::Topics, "Tap", body))
}

/// One JSON object a line, until the page or the user leaves.
pub async fn stream(visit: Visit) -> Answer<impl IntoResponse> {
    let source = Address::api(&["corelane", "tap"]).with("filter", visit.parameter("filter")?);
    let request = visit::request(Method::GET, &source.with_any("vhost", visit.here.get("vhost")));
    let chunks = visit.call(request, Body::empty()).await?.into_body().into_data_stream();
    let batches = stream::unfold((chunks, visit), async |(mut chunks, visit)| {
        tokio::time::sleep(BATCH_PAUSE).await;
        // Within the process, a chunk is whole lines.
        let lines = chunks.next().await?.ok().filter(|_| visit.is_still_logged_in())?;
        Some((Ok::<_, Infallible>(batch(&String::from_utf8_lossy(&lines))), (chunks, visit)))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(batches)))
}

fn batch(lines: &str) -> String {
    let (mut rows, mut shown) = (String::new(), 0);
    let mut skipped = lines.lines().count().saturating_sub(MAX_BATCH_ROWS) as u64;
    for line in lines.lines().rev().take(MAX_BATCH_ROWS).flat_map(serde_json::from_str) {
        match line {
            Line::Skipped { skipped: count } => skipped += count,
            Line::Message { topic, payload, payload_encoding, qos, bytes } => {
                rows += &row(&topic, &view::decode(&payload, &payload_encoding), bytes, qos).0;
                shown += 1;
            }
        }
    }
    format!("{}\n", json!({ "rows": rows, "shown": shown, "skipped": skipped }))
}

fn row(topic: &str, payload: &[u8], whole_bytes: u64, qos: u8) -> Markup {
    html! {
        details {
            summary {
                time.muted {}
                span.level { (view::name(topic)) }
                code.value { (view::preview(payload, whole_bytes)) }
                small { "QoS " (qos) }
            }
            (view::payload(payload, whole_bytes))
        }
    }
}
