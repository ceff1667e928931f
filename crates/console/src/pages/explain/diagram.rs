//! A message's way, as boxes that branch from left to right. It is nested lists, which the stylesheet joins with lines.

use maud::{Markup, html};
use serde::Deserialize;

use crate::address::Address;
use crate::view::{self, Tone, units};

/// A topic can have thousands of subscribers. What stops a message is drawn first.
const MAX_BRANCHES: usize = 40;
const MAX_DEPTH: usize = 64;

#[derive(Deserialize)]
pub struct Explanation {
    steps: Vec<Step>,
    delivered_to: Vec<String>,
    stopped_by: Vec<String>,
    routes: Vec<Rehearsal>,
}

#[derive(Deserialize)]
struct Step {
    depth: usize,
    kind: String,
    text: String,
    subject: Option<Subject>,
    detail: Option<String>,
}

#[derive(Deserialize)]
struct Subject {
    kind: String,
    name: String,
}

#[derive(Deserialize)]
struct Rehearsal {
    name: String,
    timing: Option<String>,
    omitted: u64,
    results: Vec<Effect>,
}

#[derive(Deserialize)]
struct Effect {
    verdict: String,
    cause: Option<String>,
    destination: Option<String>,
    output: Option<Output>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    payload: String,
    payload_encoding: String,
    bytes: u64,
}

pub fn draw(explanation: &Explanation, vhost: &str) -> Markup {
    let routes = html! { @for route in &explanation.routes { (route_branch(route)) } };
    // A permission that is granted comes before the exchange, at the same depth.
    let way = match explanation.steps.split_first() {
        Some((first, rest)) if first.kind == "permission" => {
            branch(step_node(first, vhost), branches(rest, vhost, routes))
        }
        _ => branches(&explanation.steps, vhost, routes),
    };
    html! {
        section.card {
            (verdict(explanation))
            div.flow tabindex="0" role="group" aria-label="The message's way" { ul { (way) } }
        }
    }
}

fn verdict(explanation: &Explanation) -> Markup {
    let goes_on = |route: &&Rehearsal| route.results.iter().any(|effect| effect.destination.is_some());
    let receivers = (explanation.delivered_to.len() as u64, "receiver");
    let routes = (explanation.routes.iter().filter(goes_on).count() as u64, "route");
    let reached = [receivers, routes].into_iter().filter(|(count, _)| *count > 0);
    let reached: Vec<_> = reached.map(|(count, noun)| units::counted(count, noun)).collect();
    html! {
        h2 {
            @if reached.is_empty() { span.toned.bad { "It would reach nobody" } }
            @else { "It would reach " (reached.join(" and ")) }
            @for reason in &explanation.stopped_by { " " (view::badge(Tone::Bad, &reason.replace('_', " "))) }
        }
    }
}

/// `steps` are siblings, each followed by those below it. `extra` joins the branches of the first.
fn branches(steps: &[Step], vhost: &str, mut extra: Markup) -> Markup {
    let Some(depth) = steps.first().map(|first| first.depth).filter(|&depth| depth < MAX_DEPTH) else { return extra };
    let mut siblings: Vec<_> = steps.chunk_by(|_, next| next.depth > depth).filter_map(<[_]>::split_first).collect();
    if siblings.len() > MAX_BRANCHES {
        siblings.sort_by_key(|(step, below)| !below.iter().chain([*step]).any(|step| step.kind == "stop"));
    }
    html! {
        @for (step, below) in siblings.iter().take(MAX_BRANCHES) {
            (branch(step_node(step, vhost), html! { (branches(below, vhost, html! {})) (std::mem::take(&mut extra)) }))
        }
        @if siblings.len() > MAX_BRANCHES { (more((siblings.len() - MAX_BRANCHES) as u64)) }
    }
}

fn branch(node: Markup, below: Markup) -> Markup {
    html! { li { (node) @if !below.0.is_empty() { ul { (below) } } } }
}

fn more(count: u64) -> Markup {
    html! { li { div.node.plain { "and " (units::count(count)) " more" } } }
}

fn node(tone: Tone, kind: &str, name: Markup, detail: Markup) -> Markup {
    html! { div.node.(tone.class()) { span.kind { (kind) } b { (name) } div.detail { (detail) } } }
}

fn step_node(step: &Step, vhost: &str) -> Markup {
    let tone = match step.kind.as_str() {
        "stop" => Tone::Bad,
        "queue" | "session" => Tone::Good,
        "exchange" => Tone::Accent,
        _ => Tone::Plain,
    };
    let Some(Subject { kind, name }) = &step.subject else {
        return node(tone, &step.kind, html! {}, view::text(&step.text));
    };
    let name = match Address::of_subject(kind, vhost, name) {
        Some(address) => view::link(&address, name),
        None if name.is_empty() => html! { i { "no key" } },
        None => html! { code { (view::name(name)) } },
    };
    let kind = if kind == "session" { "MQTT client" } else { kind };
    node(tone, kind, name, view::text(step.detail.as_deref().unwrap_or_default()))
}

fn route_branch(route: &Rehearsal) -> Markup {
    let name = view::link(&Address::route(&route.name), &route.name);
    let effects = html! {
        @for effect in &route.results { (effect_branch(effect)) }
        @if route.omitted > 0 { (more(route.omitted)) }
    };
    branch(node(Tone::Accent, "route", name, view::text(route.timing.as_deref().unwrap_or_default())), effects)
}

fn effect_branch(effect: &Effect) -> Markup {
    let output = html! {
        @if let Some(destination) = &effect.destination {
            @let name = html! { @if let Some(output) = &effect.output { code { (view::name(&output.name)) } } };
            li {
                (node(Tone::Good, if effect.verdict == "sent" { "sent to" } else { "otherwise" }, name, html! {
                    (view::text(destination))
                    @if let Some(output) = effect.output.as_ref().filter(|output| output.bytes > 0) {
                        (view::payload(&view::decode(&output.payload, &output.payload_encoding), output.bytes))
                    }
                }))
            }
        }
    };
    match effect.verdict.as_str() {
        "sent" => output,
        "filtered" => {
            branch(node(Tone::Warn, "filtered", html! {}, html! { "The route's condition is not true" }), output)
        }
        _ => {
            let cause = view::text(effect.cause.as_deref().unwrap_or_default());
            branch(node(Tone::Bad, "cannot reshape", html! {}, cause), output)
        }
    }
}
