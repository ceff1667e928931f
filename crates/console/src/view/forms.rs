//! Fields and the step before a change that cannot be undone.
//!
//! A `form.fields` lays its fields out in a grid, where a `.wide` one or a `div.actions` takes a whole row. A checkbox
//! is `label.check { input type="checkbox"; "Label" }`. A rarely used form folds into a `details.card`.

use std::hash::{DefaultHasher, Hash, Hasher};

use maud::{Markup, html};

use super::visible;
use crate::address::Address;

pub fn field(label: &str, hint: &str, control: Markup) -> Markup {
    html! {
        div.field {
            label { span { (label) } (control) }
            @if !hint.is_empty() { small { (hint) } }
        }
    }
}

/// Options are pairs of a value and its label.
pub fn select<'a>(name: &str, chosen: &str, options: impl IntoIterator<Item = (&'a str, &'a str)>) -> Markup {
    html! {
        select name=(name) {
            @for (value, label) in options { option value=(value) selected[value == chosen] { (visible(label)) } }
        }
    }
}

/// A button that asks first, and then posts to `action`. It needs no script, and cannot be inside another form.
pub fn confirm(label: &str, question: Markup, action: &Address) -> Markup {
    let mut hasher = DefaultHasher::new();
    action.to_string().hash(&mut hasher);
    let id = format!("confirm-{:x}", hasher.finish());
    html! {
        button.danger type="button" popovertarget=(id) { (label) "…" }
        div.dialog id=(id) popover role="alertdialog" aria-label=(label) {
            form method="post" action=(action) {
                h2 { (label) "?" }
                p { (question) }
                div.actions {
                    button type="button" popovertarget=(id) popovertargetaction="hide" autofocus { "Cancel" }
                    button.danger.primary { (label) }
                }
            }
        }
    }
}
