//! The list of exchanges, and declaring one.

use axum::response::Redirect;
use axum::routing::MethodRouter;
use maud::{Markup, html};
use serde_json::json;

use super::{Exchange, link};
use crate::draft::{Draft, page_with_form};
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::arguments;
use crate::pages::resource::{Resource, declare_and_open, list_of};
use crate::view::{self, Column, Listing};
use crate::visit::Visit;

const COLUMNS: [Column; 5] = [
    Column::text("Name").sorted_by("name"),
    Column::text("Virtual host").sorted_by("vhost"),
    Column::text("Type").sorted_by("type"),
    Column::text("Features"),
    Column::text("Policy").sorted_by("policy"),
];
const TYPES: [(&str, &str); 4] = [
    ("topic", "Topic: by pattern"),
    ("direct", "Direct: by exact key"),
    ("fanout", "Fanout: to all"),
    ("headers", "Headers: by header values"),
];
const ALTERNATE: &str = "alternate-exchange";

pub fn handlers() -> MethodRouter {
    page_with_form!(page, declare)
}

async fn page(visit: &Visit, draft: Draft) -> Answer {
    let (listing, vhosts) = (Listing::new(visit, "name"), visit.vhosts().await?);
    let exchanges = listing.fetch(list_of("exchanges", visit)).await?;
    let nothing = view::empty("No exchanges", html! { "Ask an administrator for permissions in a virtual host." });
    let body = html! {
        (view::header("Exchanges", html! { "Where messages are published, and routed to queues." }, html! {}))
        (form(visit, &draft, &vhosts))
        (listing.search_box("Search exchanges", listing.vhost_filter(&vhosts)))
        (view::card("", view::live("exchanges", listing.table(&COLUMNS, &exchanges, cells, nothing))))
    };
    Ok(Page::new(Section::Exchanges, "Exchanges", body))
}

fn cells(exchange: &Exchange) -> Markup {
    html! {
        td { (link(&exchange.vhost, &exchange.name)) }
        td { (view::name(&exchange.vhost)) }
        td { (exchange.kind) }
        td { (exchange.badges()) }
        td { (view::name(exchange.policy.as_deref().unwrap_or_default())) }
    }
}

fn form(visit: &Visit, draft: &Draft, vhosts: &[String]) -> Markup {
    let form = draft.or_new("declare", &[("vhost", visit.here.get("vhost").unwrap_or("/")), ("durable", "on")]);
    let extras = html! {
        (form.text(ALTERNATE, "Alternate exchange", "Takes what no binding matches"))
        (form.lines(arguments::OTHERS, "Other arguments", "A JSON object", 2))
    };
    let fields = html! {
        (form.name("name", "Name"))
        (form.one_of("vhost", "Virtual host", vhosts))
        (form.choice("type", "Type", "", &TYPES))
        div.wide.checks {
            (form.check("durable", "Durable", "Survives a restart"))
            (form.check("auto_delete", "Auto-delete", "Goes with its last binding"))
            (form.check("internal", "Internal", "Only other exchanges publish to it"))
        }
        (form.more("Arguments", [ALTERNATE, arguments::OTHERS].into_iter(), extras))
    };
    form.folded("Declare an exchange", form.form(&visit.here, "Declare exchange", fields))
}

async fn declare(visit: &Visit, form: &Draft) -> Answer<Redirect> {
    let exchange = Resource::typed(form)?;
    let mut arguments = form.object(arguments::OTHERS, "Other arguments")?;
    if !form.get(ALTERNATE).is_empty() {
        arguments.insert(ALTERNATE.into(), form.get(ALTERNATE).into());
    }
    let body = json!({
        "type": form.get("type"),
        "durable": form.is_checked("durable"),
        "auto_delete": form.is_checked("auto_delete"),
        "internal": form.is_checked("internal"),
        "arguments": arguments,
    });
    declare_and_open(visit, exchange.api("exchanges", &[]), body, exchange.at("/exchange")).await
}
