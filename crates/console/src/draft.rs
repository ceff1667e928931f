//! What was typed into a form, and the fields that show it again.
//!
//! A form posts to the address of its own page. If it is refused, that page is the answer, with the text as it was
//! typed and the reason beside it. Its status is 200, because a browser logs any other as an error.

use std::collections::HashMap;

use axum::response::{IntoResponse, Redirect, Response};
use corelane_admin::parse_foreign_json;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::address::Address;
use crate::failure::{Answer, Failure};
use crate::view;

/// The hidden field that tells a page's forms apart.
const FORM: &str = "form";

/// The handlers of a `page` whose form asks for a `change`.
macro_rules! page_with_form {
    ($page:ident, $change:ident) => {{
        use $crate::draft::Draft;
        use $crate::visit::{Form, Visit};

        async fn show(visit: Visit) -> $crate::failure::Answer {
            $page(&visit, Draft::default()).await
        }

        async fn submit(visit: Visit, Form(draft): Form<Draft>) -> axum::response::Response {
            let change = $change(&visit, &draft).await;
            draft.conclude(change, |draft| $page(&visit, draft)).await
        }

        axum::routing::get(show).post(submit)
    }};
}
pub(crate) use page_with_form;

#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Draft {
    fields: HashMap<String, String>,
    #[serde(skip)]
    outcome: Option<Markup>,
}

impl Draft {
    /// Which form was sent.
    pub fn id(&self) -> &str {
        self.get(FORM)
    }

    pub fn get(&self, key: &str) -> &str {
        self.fields.get(key).map_or("", String::as_str)
    }

    pub fn is_checked(&self, key: &str) -> bool {
        !self.get(key).is_empty()
    }

    pub fn required(&self, key: &str, label: &str) -> Answer<&str> {
        Some(self.get(key)).filter(|value| !value.is_empty()).ok_or_else(|| refusal(label, "fill this in"))
    }

    pub fn integer(&self, key: &str, label: &str) -> Answer<Option<i64>> {
        let typed = Some(self.get(key).trim()).filter(|typed| !typed.is_empty());
        typed.map(|typed| typed.parse().map_err(|_| refusal(label, "this must be a whole number"))).transpose()
    }

    /// A field that is empty, or holds a JSON object.
    pub fn object(&self, key: &str, label: &str) -> Answer<Map<String, Value>> {
        match self.get(key).trim() {
            "" => Ok(Map::new()),
            typed => parse_foreign_json(typed.as_bytes()).map_err(|error| {
                refusal(label, &format!("this must be a JSON object, such as {{\"name\": \"value\"}} ({error})"))
            }),
        }
    }

    /// Keeps what came of the form, to show it under the button.
    pub fn answered(self, outcome: Answer<Markup>) -> Self {
        Self { outcome: Some(outcome.unwrap_or_else(Failure::into_notice)), ..self }
    }

    /// Goes on if the change was made, and otherwise shows `page` with the refusal.
    pub async fn conclude(self, change: Answer<Redirect>, page: impl AsyncFnOnce(Self) -> Answer) -> Response {
        match change {
            Ok(onward) => onward.into_response(),
            Err(failure) => page(self.answered(Err(failure))).await.into_response(),
        }
    }

    /// The form of this id: as it was sent if it is the one that was, and otherwise with its defaults.
    pub fn or_new(&self, id: &str, defaults: &[(&str, &str)]) -> Self {
        if self.id() == id {
            return self.clone();
        }
        let fields = defaults.iter().copied().chain([(FORM, id)]);
        Self { fields: fields.map(|(key, value)| (key.into(), value.into())).collect(), outcome: None }
    }

    fn is_answered(&self) -> bool {
        self.outcome.is_some()
    }

    pub fn form(&self, page: &Address, button: &str, fields: Markup) -> Markup {
        html! {
            form.fields method="post" action=(page) autocomplete="off" spellcheck="false" aria-label=(button) {
                input type="hidden" name=(FORM) value=(self.id());
                (fields)
                div.actions { button.primary { (button) } }
            }
            // The focus scrolls it into view, and has a screen reader say it.
            @if let Some(outcome) = &self.outcome { div.outcome tabindex="-1" autofocus { (outcome) } }
        }
    }

    /// A card that stays folded until its form is wanted.
    pub fn folded(&self, title: &str, body: Markup) -> Markup {
        html! { details.card open[self.is_answered()] { summary { (title) } (body) } }
    }

    /// Fields that are rarely needed. They show if one of `keys` is filled in.
    pub fn more<'k>(&self, title: &str, mut keys: impl Iterator<Item = &'k str>, fields: Markup) -> Markup {
        let is_used = keys.any(|key| !self.get(key).is_empty());
        html! { details.wide.more open[is_used] { summary { (title) } div.fields { (fields) } } }
    }

    pub fn text(&self, key: &str, label: &str, hint: &str) -> Markup {
        view::field(label, hint, html! { input name=(key) value=(self.get(key)) autocapitalize="none"; })
    }

    pub fn name(&self, key: &str, label: &str) -> Markup {
        view::field(label, "", html! { input name=(key) value=(self.get(key)) autocapitalize="none" required; })
    }

    pub fn number(&self, key: &str, label: &str, hint: &str) -> Markup {
        view::field(label, hint, html! { input type="number" name=(key) value=(self.get(key)); })
    }

    /// A browser drops a line break that comes first, so it is given one to drop.
    pub fn lines(&self, key: &str, label: &str, hint: &str, rows: u8) -> Markup {
        let control = html! { textarea name=(key) rows=(rows) { "\n" (self.get(key)) } };
        html! { div.wide { (view::field(label, hint, control)) } }
    }

    pub fn choice(&self, key: &str, label: &str, hint: &str, options: &[(&str, &str)]) -> Markup {
        view::field(label, hint, view::select(key, self.get(key), options.iter().copied()))
    }

    pub fn one_of(&self, key: &str, label: &str, names: &[String]) -> Markup {
        self.choice(key, label, "", &names.iter().map(|name| (name.as_str(), name.as_str())).collect::<Vec<_>>())
    }

    pub fn check(&self, key: &str, label: &str, hint: &str) -> Markup {
        html! {
            div.field {
                label.check { input type="checkbox" name=(key) checked[self.is_checked(key)]; (label) }
                small { (hint) }
            }
        }
    }
}

pub fn refusal(label: &str, what: &str) -> Failure {
    Failure::bad_request(format!("{label}: {what}."))
}

pub fn unknown_form() -> Failure {
    Failure::bad_request("This page has no such form. Load it again.")
}
