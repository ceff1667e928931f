//! Policies: limits for every queue or exchange whose name matches.

use axum::Router;
use axum::http::Method;
use axum::response::Redirect;
use axum::routing::post;
use corelane_admin::Tag;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{require_new, tab};
use crate::address::Address;
use crate::draft::{Draft, page_with_form, refusal};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::arguments::{self, Arguments};
use crate::pages::resource::{Resource, list_of, quoted, report};
use crate::view::{self, Column, Listing, Tone};
use crate::visit::Visit;

const COLUMNS: [Column; 6] = [
    Column::text("Name").sorted_by("name"),
    Column::text("Virtual host").sorted_by("vhost"),
    Column::text("Pattern"),
    Column::text("Applies to"),
    Column::text("Definition"),
    Column::number("Priority").sorted_by("priority"),
];
const TARGETS: [(&str, &str); 6] = [
    ("queues", "Queues"),
    ("classic_queues", "Classic queues"),
    ("quorum_queues", "Quorum queues"),
    ("exchanges", "Exchanges"),
    ("all", "Queues and exchanges"),
    ("streams", "Streams (no effect)"),
];

pub fn routes() -> Router {
    Router::new()
        .route("/admin/policies", page_with_form!(list, add))
        .route("/admin/policy", page_with_form!(detail, change))
        .route("/admin/policy/delete", post(delete))
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Policy {
    name: String,
    vhost: String,
    pattern: String,
    apply_to: String,
    priority: i64,
    definition: Arguments,
}

async fn list(visit: &Visit, draft: Draft) -> Answer {
    let (listing, vhosts) = (Listing::new(visit, "name"), visit.vhosts().await?);
    let policies = listing.fetch(list_of("policies", visit)).await?;
    let may_set = visit.has(Tag::Policymaker);
    let form = draft.or_new("add", &[("vhost", visit.here.get("vhost").unwrap_or("/")), ("priority", "0")]);
    let fields =
        html! { (form.name("name", "Name")) (form.one_of("vhost", "Virtual host", &vhosts)) (settings(&form)) };
    let nothing =
        view::empty("No policies", html! { "Add one to limit many queues at once, such as all MQTT sessions." });
    let table = listing.table(&COLUMNS, &policies, |policy| cells(policy, may_set), nothing);
    let body = html! {
        @if may_set {
            (form.folded("Add a policy", form.form(&visit.here, "Add policy", fields)))
        } @else {
            (view::notice(Tone::Plain, html! { "Changing policies needs the policymaker tag." }))
        }
        (listing.search_box("Search policies", listing.vhost_filter(&vhosts)))
        (view::card("", view::live("policies", table)))
    };
    Ok(tab(visit, "Policies", "Limits by name. Of those that match, only the highest priority applies.", body))
}

fn cells(policy: &Policy, may_set: bool) -> Markup {
    let page = Resource { vhost: &policy.vhost, name: &policy.name }.at("/admin/policy");
    html! {
        td { @if may_set { (view::link(&page, &policy.name)) } @else { (view::name(&policy.name)) } }
        td { (view::name(&policy.vhost)) }
        td { code { (view::name(&policy.pattern)) } }
        td { (policy.apply_to.replace('_', " ")) }
        td { (arguments::show(&policy.definition)) }
        td.number { (policy.priority) }
    }
}

async fn detail(visit: &Visit, draft: Draft) -> Answer {
    let named = Resource::of(visit)?;
    let policy: Policy = visit.get(named.api("policies", &[])).await?;
    let mut typed = arguments::as_typed(&policy.definition);
    typed.extend([
        ("pattern", policy.pattern),
        ("apply-to", policy.apply_to),
        ("priority", policy.priority.to_string()),
    ]);
    let form = draft.or_new("change", &typed.iter().map(|(key, value)| (*key, value.as_str())).collect::<Vec<_>>());
    let question = html! { "The limits of " b { (view::name(named.name)) } " stop applying at once." };
    let delete = view::confirm("Delete", question, &named.at("/admin/policy/delete"));
    let body = html! {
        (view::header(named.name, named.about("Policy"), delete))
        (view::card("Settings", form.form(&visit.here, "Save", settings(&form))))
    };
    Ok(Page::new(Section::Admin, named.name, body))
}

fn settings(form: &Draft) -> Markup {
    html! {
        (form.text("pattern", "Pattern", "For names, such as ^mqtt-subscription-"))
        (form.choice("apply-to", "Applies to", "", &TARGETS))
        (form.number("priority", "Priority", ""))
        p.wide.muted { "Limits take effect at once, also on the messages that are waiting." }
        (arguments::limit_fields(form))
        (form.lines(arguments::OTHERS, "Other keys", r#"JSON, such as {"delivery-limit": 5}"#, 2))
    }
}

async fn put(visit: &Visit, policy: Resource<'_>, form: &Draft) -> Answer<Redirect> {
    // An empty pattern matches every name, so one that was forgotten could drop every queue's messages.
    if form.get("pattern").is_empty() {
        return Err(refusal("Pattern", "fill this in. To match every name, write .*"));
    }
    let body = json!({
        "pattern": form.get("pattern"),
        "apply-to": form.get("apply-to"),
        "priority": form.integer("priority", "Priority")?,
        "definition": arguments::read_limits(form, "", "Other keys")?,
    });
    visit.send::<()>(Method::PUT, policy.api("policies", &[]), body).await?;
    let done = format!("Saved the policy {}.", quoted(policy.name));
    Ok(visit.redirect(&Address::page("/admin/policies"), Tone::Good, done))
}

async fn add(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    let policy = Resource::typed(form)?;
    require_new(visit, policy.api("policies", &[])).await?;
    put(visit, policy, form).await
}

async fn change(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    put(visit, Resource::of(visit)?, form).await
}

async fn delete(visit: Visit) -> Answer<Redirect> {
    let policy = Resource::of(&visit)?;
    let (change, list) = (visit.delete(policy.api("policies", &[])).await, Address::page("/admin/policies"));
    Ok(report(&visit, change, &format!("Deleted the policy {}.", quoted(policy.name)), &list, &list))
}
