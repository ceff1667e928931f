//! Virtual hosts: adding, changing and deleting one.

use axum::Router;
use axum::http::Method;
use axum::response::Redirect;
use axum::routing::post;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{require_administrator, require_new, tab};
use crate::address::Address;
use crate::draft::{Draft, page_with_form};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::resource::{quoted, report};
use crate::view::{self, Column, Listing, Tone};
use crate::visit::Visit;

pub fn routes() -> Router {
    Router::new()
        .route("/admin/vhosts", page_with_form!(list, add))
        .route("/admin/vhost", page_with_form!(detail, change))
        .route("/admin/vhost/delete", post(delete))
}

#[derive(Deserialize)]
struct Vhost {
    name: String,
    description: String,
    tags: Vec<String>,
    default_queue_type: String,
}

fn address(name: &str) -> Address {
    Address::page("/admin/vhost").with("name", name)
}

async fn list(visit: &Visit, draft: Draft) -> Answer {
    require_administrator(visit)?;
    let listing = Listing::new(visit, "name");
    let vhosts = listing.fetch::<Vhost>(Address::api(&["vhosts"])).await?;
    let columns = [Column::text("Name").sorted_by("name"), Column::text("Description"), Column::text("Contents")];
    let cells = |vhost: &Vhost| {
        html! {
            td { (view::link(&address(&vhost.name), &vhost.name)) }
            td { (view::name(&vhost.description)) }
            td { (contents(&vhost.name)) }
        }
    };
    let form = draft.or_new("add", &[]);
    let fields = html! { (form.name("name", "Name")) (settings(&form)) };
    let nothing = view::empty("No virtual hosts", html! { "Add one above. No client can connect without one." });
    let body = html! {
        (form.folded("Add a virtual host", form.form(&visit.here, "Add virtual host", fields)))
        (listing.search_box("Search virtual hosts", html! {}))
        (view::card("", view::live("vhosts", listing.table(&columns, &vhosts, cells, nothing))))
    };
    Ok(tab(visit, "Virtual hosts", "Each has its own exchanges, queues, topics and permissions.", body))
}

async fn detail(visit: &Visit, draft: Draft) -> Answer {
    let vhost: Vhost = visit.get(Address::api(&["vhosts", visit.parameter("name")?])).await?;
    let question = html! {
        b { (view::name(&vhost.name)) } " is deleted for good, with all its queues, messages, exchanges and sessions."
    };
    let delete = view::confirm("Delete", question, &Address::page("/admin/vhost/delete").with("name", &vhost.name));
    let tags = vhost.tags.join(", ");
    let form = draft
        .or_new("change", &[("description", &vhost.description), ("tags", &tags), ("type", &vhost.default_queue_type)]);
    let body = html! {
        (view::header(&vhost.name, html! { "Virtual host · " (contents(&vhost.name)) }, delete))
        (view::card("Settings", form.form(&visit.here, "Save", settings(&form))))
    };
    Ok(Page::new(Section::Admin, &vhost.name, body))
}

fn contents(vhost: &str) -> Markup {
    let to = |path| Address::page(path).with("vhost", vhost);
    html! {
        a href=(to("/queues")) { "Queues" } " · " a href=(to("/exchanges")) { "Exchanges" } " · "
        a href=(to("/admin/permissions")) { "Permissions" } " · " a href=(to("/admin/policies")) { "Policies" }
    }
}

fn settings(form: &Draft) -> Markup {
    html! {
        (form.text("description", "Description", ""))
        (form.text("tags", "Tags", "With commas between them"))
        (form.choice("type", "Default queue type", "", &[("classic", "Classic"), ("quorum", "Quorum")]))
    }
}

async fn put(visit: &Visit, name: &str, form: &Draft) -> Answer<()> {
    let (description, tags) = (form.get("description"), form.get("tags"));
    let body = json!({ "description": description, "tags": tags, "default_queue_type": form.get("type") });
    visit.send(Method::PUT, Address::api(&["vhosts", name]), body).await
}

async fn add(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    let name = form.required("name", "Name")?;
    require_new(visit, Address::api(&["vhosts", name])).await?;
    put(visit, name, form).await?;
    Ok(visit.redirect(&visit.here, Tone::Good, format!("Added {}. Only you have permissions in it.", quoted(name))))
}

async fn change(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    put(visit, visit.parameter("name")?, form).await?;
    Ok(visit.redirect(&visit.here, Tone::Good, "Saved."))
}

async fn delete(visit: Visit) -> Answer<Redirect> {
    let name = visit.parameter("name")?;
    let (change, list) = (visit.delete(Address::api(&["vhosts", name])).await, Address::page("/admin/vhosts"));
    Ok(report(&visit, change, &format!("Deleted the virtual host {}.", quoted(name)), &list, &list))
}
