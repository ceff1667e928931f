//! The frame around every page: its head, the navigation, and the user's corner.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use corelane_admin::Tag;
use maud::{DOCTYPE, Markup, html};

use crate::assets;
use crate::view::{self, Tone};
use crate::visit::Visit;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    None,
    Overview,
    Connections,
    Queues,
    Exchanges,
    Topics,
    Explain,
    Routes,
    Admin,
}

struct Entry {
    section: Section,
    label: &'static str,
    path: &'static str,
    /// Pressed after `g`.
    key: char,
    /// An outline on a grid of 16 by 16.
    icon: &'static str,
}

#[rustfmt::skip]
const NAVIGATION: [Entry; 8] = [
    Entry { section: Section::Overview, label: "Overview", path: "/", key: 'o', icon: "M1 8h3l2-5 4 10 2-5h3" },
    Entry { section: Section::Connections, label: "Connections", path: "/connections", key: 'c', icon: "M6 1v3M10 1v3M4 4h8v3a4 4 0 0 1-8 0zM8 11v4" },
    Entry { section: Section::Queues, label: "Queues", path: "/queues", key: 'q', icon: "M2 4h12v8H2zM6 4v8M10 4v8" },
    Entry { section: Section::Exchanges, label: "Exchanges", path: "/exchanges", key: 'e', icon: "M1 8h14M5 8l5-5h5M5 8l5 5h5" },
    Entry { section: Section::Topics, label: "Topics", path: "/topics", key: 't', icon: "M2 3h8M4 3v10h10M4 8h8" },
    Entry { section: Section::Explain, label: "Explain", path: "/explain", key: 'x', icon: "M2 7a5 5 0 1 0 10 0A5 5 0 0 0 2 7M11 11l3 3" },
    Entry { section: Section::Routes, label: "Routes and links", path: "/routes", key: 'r', icon: "M2 5h11l-3-3M14 11H3l3 3" },
    Entry { section: Section::Admin, label: "Admin", path: "/admin", key: 'a', icon: "M2 4h12M2 12h12M6 2v4M10 10v4" },
];

/// What a handler answers with. The frame is added on the way out, where the user is known.
#[derive(Clone)]
pub struct Page {
    section: Section,
    title: String,
    pub body: Markup,
    status: StatusCode,
}

impl Page {
    pub fn new(section: Section, title: &str, body: Markup) -> Self {
        Self { section, title: view::visible(title), body, status: StatusCode::OK }
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}

pub fn document(title: &str, body: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · corelane" }
                link rel="icon" type="image/svg+xml" href=(assets::address("icon.svg"));
                link rel="stylesheet" href=(assets::address("console.css"));
                link rel="stylesheet" href=(assets::address("traffic.css"));
                script src=(assets::address("theme.js")) {}
                script type="module" src=(assets::address("console.js")) {}
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}

pub fn framed(page: &Page, visit: &Visit, flash: Option<(Tone, String)>) -> Html<String> {
    let entries = || NAVIGATION.iter().filter(|entry| entry.section != Section::Admin || visit.has(Tag::Policymaker));
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.side {
            a.brand href="/" { (logo()) "corelane" }
            nav aria-label="Sections" {
                @for entry in entries() {
                    a href=(entry.path) data-go=(entry.key)
                        aria-current=[(entry.section == page.section).then_some("page")] {
                        svg.icon viewBox="0 0 16 16" aria-hidden="true" { path d=(entry.icon) {} }
                        (entry.label)
                    }
                }
            }
            div.corner {
                span.who title=(visit.node_name()) { (view::name(visit.user())) }
                button #theme.quiet.scripted type="button" { "Theme" }
                button.quiet.scripted type="button" popovertarget="keys" { "Keys" }
                form method="post" action="/logout" { button.quiet { "Log out" } }
            }
        }
        main #main tabindex="-1" {
            div #stale.notice.warn role="alert" hidden {}
            @if let Some((tone, text)) = flash { div #flash { (view::notice(tone, view::text(&text))) } }
            (page.body)
        }
        div #keys.dialog popover role="dialog" aria-label="Keyboard shortcuts" {
            h2 { "Keyboard shortcuts" }
            dl.facts {
                dt { kbd { "/" } } dd { "Search" }
                @for entry in entries() { dt { kbd { "g" } " " kbd { (entry.key) } } dd { (entry.label) } }
                dt { kbd { "?" } } dd { "This list" }
            }
        }
    };
    document(&page.title, body)
}

pub fn logo() -> Markup {
    html! { img src=(assets::address("icon.svg")) alt="" width="24" height="24"; }
}
