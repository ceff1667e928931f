//! Headers, cards and the other blocks of a page.

use maud::{Markup, html};

use super::name;
use crate::address::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Accent,
    Good,
    Warn,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Accent => "accent",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }
}

/// The title may be a stranger's name. `about` goes under it, and `actions` to its right.
pub fn header(title: &str, about: Markup, actions: Markup) -> Markup {
    html! {
        div.heading {
            div { h1 { (name(title)) } div.about { (about) } }
            div.actions { (actions) }
        }
    }
}

/// The pages of one section. The current one is that with the path of `here`.
pub fn tabs(here: &Address, tabs: &[(&str, Address)]) -> Markup {
    html! {
        nav.tabs aria-label="Pages of this section" {
            @for (label, address) in tabs {
                a href=(address) aria-current=[(address.path() == here.path()).then_some("page")] { (label) }
            }
        }
    }
}

/// Put cards in a `div.columns` to have them side by side.
pub fn card(title: &str, body: Markup) -> Markup {
    html! { section.card { @if !title.is_empty() { h2 { (title) } } (body) } }
}

/// The script keeps this part fresh, by asking for the page's address again. So it belongs only on the answer to a GET.
pub fn live(id: &str, body: Markup) -> Markup {
    html! { div id=(id) data-live { (body) } }
}

/// One large number. Put several in a `div.stats`.
pub fn stat(label: &str, value: &str, note: &str) -> Markup {
    html! { div.stat { span.label { (label) } strong { (value) } span.note { (note) } } }
}

/// A fact whose value is empty is left out.
pub fn facts(facts: &[(&str, Markup)]) -> Markup {
    html! {
        dl.facts { @for (label, value) in facts { @if !value.0.is_empty() { dt { (label) } dd { (value) } } } }
    }
}

pub fn badge(tone: Tone, label: &str) -> Markup {
    html! { span.badge.(tone.class()) { (label) } }
}

pub fn notice(tone: Tone, body: Markup) -> Markup {
    html! { div.notice.(tone.class()) role=(if tone == Tone::Bad { "alert" } else { "status" }) { (body) } }
}

/// Says that there is nothing, and what to do next.
pub fn empty(title: &str, next_step: Markup) -> Markup {
    html! { div.empty { strong { (title) } p { (next_step) } } }
}
