//! Users: adding one, and its page with password, tags and permissions.

use axum::Router;
use axum::http::Method;
use axum::response::Redirect;
use axum::routing::post;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{permissions, require_new, tab};
use crate::address::Address;
use crate::draft::{Draft, page_with_form, refusal};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::resource::{quoted, report};
use crate::view::{self, Column, Listing, Tone};
use crate::visit::Visit;

const TAGS: [(&str, &str); 4] = [
    ("management", "Uses the console in its virtual hosts"),
    ("policymaker", "Also sets policies"),
    ("monitoring", "Also sees every connection"),
    ("administrator", "May do everything"),
];

pub fn routes() -> Router {
    Router::new()
        .route("/admin/users", page_with_form!(list, add))
        .route("/admin/user", page_with_form!(detail, change))
        .route("/admin/user/delete", post(delete))
}

#[derive(Deserialize)]
struct User {
    name: String,
    tags: Vec<String>,
    password_hash: String,
}

pub fn address(name: &str) -> Address {
    Address::page("/admin/user").with("name", name)
}

async fn list(visit: &Visit, draft: Draft) -> Answer {
    let listing = Listing::new(visit, "name");
    let users = listing.fetch::<User>(Address::api(&["users"])).await?;
    let granted = permissions::vhosts_by_user(visit).await?;
    let columns = [Column::text("Name").sorted_by("name"), Column::text("Tags"), Column::text("Virtual hosts")];
    let cells = |user: &User| {
        html! {
            td { (view::link(&address(&user.name), &user.name)) }
            td { (badges(user)) }
            td {
                @match granted.get(&user.name) {
                    Some(vhosts) => (view::name(&vhosts.join(", "))),
                    None => (view::badge(Tone::Warn, "no permissions")),
                }
            }
        }
    };
    let form = draft.or_new("add", &[]);
    let fields = html! { (form.name("name", "Name")) (password_fields("Password")) (tag_fields(&form)) };
    let body = html! {
        (form.folded("Add a user", form.form(&visit.here, "Add user", fields)))
        (listing.search_box("Search users", html! {}))
        (view::card("", view::live("users", listing.table(&columns, &users, cells, html! {}))))
    };
    Ok(tab(visit, "Users", "Devices, applications and people. Only a user with a tag can use the console.", body))
}

async fn detail(visit: &Visit, draft: Draft) -> Answer {
    let user: User = visit.get(Address::api(&["users", visit.parameter("name")?])).await?;
    let is_own = user.name == visit.user();
    let question =
        html! { b { (view::name(&user.name)) } " is deleted with its permissions, and its connections close." };
    let delete = view::confirm("Delete", question, &Address::page("/admin/user/delete").with("name", &user.name));
    let (known, others): (Vec<_>, Vec<_>) =
        user.tags.iter().map(String::as_str).partition(|tag| TAGS.iter().any(|(known, _)| known == tag));
    let others = others.join(", ");
    let checked: Vec<_> = known.into_iter().map(|tag| (tag, "on")).chain([("other_tags", others.as_str())]).collect();
    let (tags, password) = (draft.or_new("tags", &checked), draft.or_new("password", &[]));
    let about = html! { @if is_own { "You " } @else { "User " } (badges(&user)) };
    let body = html! {
        (view::header(&user.name, about, if is_own { html! {} } else { delete }))
        (permissions::of_user(visit, &user.name, &draft).await?)
        (view::card("Tags", tags.form(&visit.here, "Save tags", tag_fields(&tags))))
        (view::card("Password", password.form(&visit.here, "Change password", password_fields("New password"))))
    };
    Ok(Page::new(Section::Admin, &user.name, body))
}

fn badges(user: &User) -> Markup {
    html! {
        @for tag in &user.tags { (view::badge(Tone::Accent, &view::visible(tag))) " " }
        @if user.password_hash.is_empty() { (view::badge(Tone::Plain, "no password")) }
    }
}

/// What was typed here is never sent back.
fn password_fields(label: &str) -> Markup {
    let control = |key| html! { input type="password" name=(key) autocomplete="new-password" required; };
    html! { (view::field(label, "", control("password"))) (view::field("Once more", "", control("repeated"))) }
}

fn read_password(form: &Draft) -> Answer<&str> {
    let password = form.required("password", "Password")?;
    if password == form.get("repeated") { Ok(password) } else { Err(refusal("Password", "the two differ")) }
}

fn tag_fields(form: &Draft) -> Markup {
    html! {
        div.wide.checks { @for (tag, hint) in TAGS { (form.check(tag, tag, hint)) } }
        (form.text("other_tags", "Other tags", "With commas between them"))
    }
}

fn read_tags(form: &Draft) -> Vec<&str> {
    let others = form.get("other_tags").split(',').map(str::trim).filter(|tag| !tag.is_empty());
    TAGS.into_iter().map(|(tag, _)| tag).filter(|tag| form.is_checked(tag)).chain(others).collect()
}

async fn add(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    let name = form.required("name", "Name")?;
    let (user, body) =
        (Address::api(&["users", name]), json!({ "password": read_password(form)?, "tags": read_tags(form) }));
    require_new(visit, user.clone()).await?;
    visit.send::<()>(Method::PUT, user, body).await?;
    Ok(visit.redirect(&address(name), Tone::Good, "Added. Give it permissions next, or it cannot connect."))
}

async fn change(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    let address = Address::api(&["users", visit.parameter("name")?]);
    let user: User = visit.get(address.clone()).await?;
    let (body, done) = match form.id() {
        "password" => (json!({ "password": read_password(form)?, "tags": user.tags }), "Changed the password."),
        "tags" if user.name == visit.user() && !form.is_checked("administrator") => {
            return Err(refusal(
                "Tags",
                "you would lock yourself out. Another administrator can take this tag from you",
            ));
        }
        "tags" => (json!({ "tags": read_tags(form) }), "Saved the tags."),
        _ => return permissions::set(visit, &user.name, form).await,
    };
    visit.send::<()>(Method::PUT, address, body).await?;
    Ok(visit.redirect(&visit.here, Tone::Good, done))
}

async fn delete(visit: Visit) -> Answer<Redirect> {
    let name = visit.parameter("name")?;
    if name == visit.user() {
        return Err(refusal("Delete", "you would lock yourself out. Another administrator can delete this user"));
    }
    let (change, list) = (visit.delete(Address::api(&["users", name])).await, Address::page("/admin/users"));
    Ok(report(&visit, change, &format!("Deleted the user {}.", quoted(name)), &list, &list))
}
