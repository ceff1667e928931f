//! Why a message did or did not arrive: the way that it would take, and what was dropped lately.

mod diagram;
mod drops;

use axum::Router;
use axum::routing::get;
use corelane_admin::Tag;
use maud::{Markup, html};

use super::vhost_choice::VhostChoice;
use crate::address::Address;
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::view::{self, Tone};
use crate::visit::Visit;

/// The form's fields beside the topic, which are also the API's parameters.
const OPTIONS: [&str; 5] = ["exchange", "qos", "user", "client_id", "payload"];
/// The payload is part of the page's address, which has to fit into a request's head.
const MAX_PAYLOAD_CHARS: usize = 6000;

pub fn routes() -> Router {
    Router::new().route("/explain", get(show))
}

async fn show(visit: Visit) -> Answer {
    let (here, vhost) = (&visit.here, VhostChoice::of(&visit).await?);
    // A routing key may be empty, and a topic may not.
    let way = if here.get("topic").or(here.get("exchange")).is_some() {
        let question = Address::api(&["corelane", "explain"]).with("vhost", &vhost.chosen);
        let question = question.with("topic", here.get("topic").unwrap_or_default());
        let question = OPTIONS.iter().fold(question, |question, key| question.with_any(key, here.get(key)));
        match visit.get(question).await {
            Ok(explanation) => diagram::draw(&explanation, &vhost.chosen),
            Err(failure) => {
                view::notice(Tone::Bad, html! { strong { "Cannot explain this: " } (view::text(&failure.reason)) })
            }
        }
    } else {
        html! {}
    };
    let body = html! {
        (view::header("Explain", html! { "See where a message would go, and what would stop it. Nothing is sent." }, html! {}))
        (form(&visit, &vhost))
        (way)
        (view::live("drops", drops::card(&visit).await?))
    };
    Ok(Page::new(Section::Explain, "Explain", body))
}

fn form(visit: &Visit, vhost: &VhostChoice) -> Markup {
    let given = |key| visit.here.get(key).unwrap_or_default();
    let input = |key, placeholder| html! { input name=(key) value=(given(key)) placeholder=(placeholder); };
    let user_hint = if visit.has(Tag::Administrator) { "Checks this user's permissions" } else { "Only your own name" };
    html! {
        form.card.question action="/explain" {
            div.toolbar {
                input.mono name="topic" value=(given("topic")) aria-label="Topic" placeholder="plant/press-01/temperature"
                    autocomplete="off" spellcheck="false" data-search;
                (vhost.in_toolbar())
                button.primary { "Explain" }
            }
            details open[OPTIONS.iter().any(|key| !given(key).is_empty())] {
                summary { "Payload, exchange, QoS and user" }
                div.fields {
                    (view::field("Payload", "", html! {
                        textarea name="payload" rows="2" maxlength=(MAX_PAYLOAD_CHARS)
                            placeholder="For the conditions and templates of routes" { (given("payload")) }
                    }))
                    (view::field("Exchange", "The topic is then an AMQP routing key", input("exchange", "none: publish over MQTT")))
                    (view::field("QoS", "", view::select("qos", given("qos"), [("", "1"), ("0", "0"), ("2", "2")])))
                    (view::field("User", user_hint, input("user", "")))
                    (view::field("Client id", "For topic permissions that use it", input("client_id", "")))
                }
            }
        }
    }
}
