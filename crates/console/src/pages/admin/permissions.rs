//! Permissions and topic permissions: everyone's as a list, and one user's with the forms that set them.

use std::collections::HashMap;

use axum::Router;
use axum::http::Method;
use axum::response::Redirect;
use axum::routing::{get, post};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{tab, users};
use crate::address::Address;
use crate::draft::{Draft, unknown_form};
use crate::failure::Answer;
use crate::pages::resource::{quoted, report};
use crate::view::{self, Column, Listing, Tone};
use crate::visit::Visit;

const ANYTHING: &str = ".*";

pub fn routes() -> Router {
    Router::new().route("/admin/permissions", get(list)).route("/admin/permissions/revoke", post(revoke))
}

/// A permission has `configure`, and a topic permission has `exchange`.
#[derive(Deserialize)]
struct Grant {
    user: String,
    vhost: String,
    exchange: Option<String>,
    configure: Option<String>,
    write: String,
    read: String,
}

fn columns(is_for_topics: bool) -> [Column; 4] {
    ["Virtual host", if is_for_topics { "Exchange" } else { "Configure" }, "Write", "Read"].map(Column::text)
}

impl Grant {
    fn cells(&self) -> Markup {
        html! {
            td { (view::name(&self.vhost)) }
            @if let Some(exchange) = &self.exchange { td { (view::name(exchange)) } }
            @for pattern in self.configure.iter().chain([&self.write, &self.read]) {
                td {
                    @if pattern.is_empty() { span.muted { "Nothing" } } @else { code { (view::name(pattern)) } }
                }
            }
        }
    }

    /// A page's address, with what tells this grant from the user's others.
    fn at(&self, page: Address) -> Address {
        self.exchange.iter().fold(page.with("vhost", &self.vhost), |page, exchange| page.with("exchange", exchange))
    }

    fn buttons(&self) -> Markup {
        let (user, vhost) = (view::name(&self.user), view::name(&self.vhost));
        let question = html! {
            @if let Some(exchange) = &self.exchange {
                b { (user) } " will no longer be limited to certain topics on " b { (view::name(exchange)) } "."
            } @else {
                b { (user) } " can then do nothing in " b { (vhost) } "."
            }
        };
        let revoke = self.at(Address::page("/admin/permissions/revoke").with("name", &self.user));
        html! {
            a.button href=(self.at(users::address(&self.user))) { "Edit" } " "
            (view::confirm("Remove", question, &revoke))
        }
    }
}

pub async fn vhosts_by_user(visit: &Visit) -> Answer<HashMap<String, Vec<String>>> {
    let mut vhosts = HashMap::<_, Vec<_>>::new();
    for grant in visit.get::<Vec<Grant>>(Address::api(&["permissions"])).await? {
        vhosts.entry(grant.user).or_default().push(grant.vhost);
    }
    Ok(vhosts)
}

async fn list(visit: Visit) -> Answer {
    let is_for_topics = visit.here.get("kind") == Some("topics");
    let kind = if is_for_topics { "topic-permissions" } else { "permissions" };
    let source =
        visit.here.get("vhost").map_or_else(|| Address::api(&[kind]), |vhost| Address::api(&["vhosts", vhost, kind]));
    let listing = Listing::new(&visit, "user");
    let grants = listing.fetch::<Grant>(source).await?;
    let columns = [&[Column::text("User").sorted_by("user")], &columns(is_for_topics)[..]].concat();
    let cells =
        |grant: &Grant| html! { td { (view::link(&users::address(&grant.user), &grant.user)) } (grant.cells()) };
    let nothing = view::empty("None are set", html! { "Open a " a href="/admin/users" { "user" } " to set some." });
    let kinds = [("", "Queues and exchanges"), ("topics", "Topics")];
    let body = html! {
        form.toolbar action="/admin/permissions" data-instant {
            label { "Permissions for" (view::select("kind", visit.here.get("kind").unwrap_or_default(), kinds)) }
            (listing.vhost_filter(&visit.vhosts().await?))
            button.unscripted { "Show" }
        }
        (view::card("", view::live("grants", listing.table(&columns, &grants, cells, nothing))))
    };
    Ok(tab(&visit, "Permissions", "Who may do what, as regular expressions. Open a user to change them.", body))
}

/// The two cards of a user's page. With `vhost` and perhaps `exchange` in the address, a form starts from that grant.
pub async fn of_user(visit: &Visit, user: &str, draft: &Draft) -> Answer<Markup> {
    let (vhosts, page) = (visit.vhosts().await?, users::address(user));
    let grants: Vec<Grant> = visit.get(Address::api(&["users", user, "permissions"])).await?;
    let topics: Vec<Grant> = visit.get(Address::api(&["users", user, "topic-permissions"])).await?;
    let (form, topic_form) =
        (start(visit, draft, "permissions", &grants), start(visit, draft, "topic-permissions", &topics));
    let fields = html! {
        (form.one_of("vhost", "Virtual host", &vhosts))
        (form.text("configure", "Configure", "Names it may declare and delete"))
        (form.text("write", "Write", "Exchanges it may publish to"))
        (form.text("read", "Read", "What it may consume or bind from"))
    };
    let topic_fields = html! {
        (topic_form.one_of("vhost", "Virtual host", &vhosts))
        (topic_form.name("exchange", "Exchange"))
        (topic_form.text("write", "Write", "Routing keys it may publish"))
        (topic_form.text("read", "Read", "Keys it may subscribe to"))
    };
    Ok(html! {
        (view::card("Permissions", html! {
            p.muted { "Each is a regular expression: " code { (ANYTHING) } " allows all, and an empty one nothing." }
            (table(&grants, false, "None yet, so this user cannot connect."))
            (form.form(&page, "Set permissions", fields))
        }))
        (view::card("Topic permissions", html! {
            p.muted {
                "These narrow a topic exchange, and match keys with dots, such as " code { r"^plant\.{client_id}" }
            }
            (table(&topics, true, "None, so every topic is allowed."))
            (topic_form.form(&page, "Set topic permissions", topic_fields))
        }))
    })
}

fn start(visit: &Visit, draft: &Draft, id: &str, grants: &[Grant]) -> Draft {
    let vhost = visit.here.get("vhost").unwrap_or("/");
    let exchange = visit.here.get("exchange").unwrap_or("amq.topic");
    let is_chosen = |grant: &&Grant| grant.vhost == vhost && grant.exchange.as_ref().is_none_or(|own| own == exchange);
    let edited = grants.iter().find(is_chosen);
    let values = match edited {
        Some(Grant { vhost, exchange, configure, write, read, .. }) => {
            [vhost, exchange.as_deref().unwrap_or_default(), configure.as_deref().unwrap_or_default(), write, read]
        }
        None => [vhost, exchange, ANYTHING, ANYTHING, ANYTHING],
    };
    draft.or_new(id, &["vhost", "exchange", "configure", "write", "read"].into_iter().zip(values).collect::<Vec<_>>())
}

fn table(grants: &[Grant], is_for_topics: bool, if_none: &str) -> Markup {
    let columns = [&columns(is_for_topics)[..], &[Column::text("")]].concat();
    let rows = html! { @for grant in grants { tr { (grant.cells()) td.number { (grant.buttons()) } } } };
    if grants.is_empty() {
        html! { p { (if_none) } }
    } else {
        view::table(&columns, rows)
    }
}

pub async fn set(visit: &Visit, user: &str, form: &Draft) -> Answer<Redirect> {
    let own_field = match form.id() {
        "permissions" => "configure",
        "topic-permissions" => "exchange",
        _ => return Err(unknown_form()),
    };
    let vhost = form.required("vhost", "Virtual host")?;
    let body = json!({ own_field: form.get(own_field), "write": form.get("write"), "read": form.get("read") });
    visit.send::<()>(Method::PUT, Address::api(&[form.id(), vhost, user]), body).await?;
    let done = format!("Set the {} in {}.", form.id().replace('-', " "), quoted(vhost));
    Ok(visit.redirect(&users::address(user), Tone::Good, done))
}

async fn revoke(visit: Visit) -> Answer<Redirect> {
    let (user, vhost) = (visit.parameter("name")?, visit.parameter("vhost")?);
    // The default exchange's name is empty, which `get` would take for no exchange at all.
    let grant = match visit.here.parameters().find(|&(key, _)| key == "exchange") {
        Some((_, exchange)) => Address::api(&["topic-permissions", vhost, user, exchange]),
        None => Address::api(&["permissions", vhost, user]),
    };
    let page = users::address(user);
    Ok(report(&visit, visit.delete(grant).await, "Removed.", &page, &page))
}
