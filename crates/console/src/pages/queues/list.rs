//! The list of queues, and declaring one.

use axum::response::Redirect;
use axum::routing::MethodRouter;
use maud::{Markup, html};
use serde_json::json;

use super::Queue;
use crate::address::Address;
use crate::draft::{Draft, page_with_form};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::arguments;
use crate::pages::resource::{Resource, declare_and_open, list_of};
use crate::view::{self, Column, Listing, units};
use crate::visit::Visit;

const COLUMNS: [Column; 8] = [
    Column::text("Name").sorted_by("name"),
    Column::text("Virtual host").sorted_by("vhost"),
    Column::text("Kind"),
    Column::number("Ready").sorted_by("messages_ready"),
    Column::number("Unacked").sorted_by("messages_unacknowledged"),
    Column::number("Consumers").sorted_by("consumers"),
    Column::number("In").sorted_by("message_stats.publish_details.rate"),
    Column::number("Out").sorted_by("message_stats.deliver_get_details.rate"),
];

pub fn handlers() -> MethodRouter {
    page_with_form!(page, declare)
}

async fn page(visit: &Visit, draft: Draft) -> Answer {
    let (listing, vhosts) = (Listing::new(visit, "name"), visit.vhosts().await?);
    let queues = listing.fetch(list_of("queues", visit)).await?;
    let nothing = view::empty("No queues yet", html! { "Declare one above, or subscribe with an MQTT client." });
    let body = html! {
        (view::header("Queues", html! { "Where messages wait: for applications, MQTT sessions and routes." }, html! {}))
        (form(visit, &draft, &vhosts))
        (listing.search_box("Search queues", listing.vhost_filter(&vhosts)))
        (view::card("", view::live("queues", listing.table(&COLUMNS, &queues, cells, nothing))))
    };
    Ok(Page::new(Section::Queues, "Queues", body))
}

fn cells(queue: &Queue) -> Markup {
    html! {
        td { (view::link(&Address::queue(&queue.vhost, &queue.name), &queue.name)) }
        td { (view::name(&queue.vhost)) }
        td { (queue.badges()) }
        td.number { (units::count(queue.messages_ready)) }
        td.number { (units::count(queue.messages_unacknowledged)) }
        td.number { (units::count(queue.consumers)) }
        td.number { (units::rate(queue.message_stats.publish_details.rate)) }
        td.number { (units::rate(queue.message_stats.deliver_get_details.rate)) }
    }
}

fn form(visit: &Visit, draft: &Draft, vhosts: &[String]) -> Markup {
    let form = draft.or_new("declare", &[("vhost", visit.here.get("vhost").unwrap_or("/")), ("durable", "on")]);
    let limits = html! {
        (arguments::limit_fields(&form))
        (form.lines(arguments::OTHERS, "Other arguments", r#"JSON, such as {"x-max-priority": 5}"#, 2))
    };
    let types = [("", "The virtual host's default"), ("classic", "Classic"), ("quorum", "Quorum")];
    let fields = html! {
        (form.name("name", "Name"))
        (form.one_of("vhost", "Virtual host", vhosts))
        (form.choice("type", "Type", "", &types))
        div.wide.checks {
            (form.check("durable", "Durable", "Survives a restart"))
            (form.check("auto_delete", "Auto-delete", "Goes when its last consumer leaves"))
        }
        (form.more("Limits and arguments", arguments::limit_keys(), limits))
    };
    form.folded("Declare a queue", form.form(&visit.here, "Declare queue", fields))
}

async fn declare(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    let queue = Resource::typed(form)?;
    let mut arguments = arguments::read_limits(form, "x-", "Other arguments")?;
    if !form.get("type").is_empty() {
        arguments.insert("x-queue-type".into(), form.get("type").into());
    }
    let (durable, auto_delete) = (form.is_checked("durable"), form.is_checked("auto_delete"));
    let body = json!({ "durable": durable, "auto_delete": auto_delete, "arguments": arguments });
    declare_and_open(visit, queue.api("queues", &[]), body, queue.at("/queue")).await
}
