//! The tree of topics. The address says which branches are open and which topic is chosen.

use std::collections::HashMap;

use maud::{Markup, html};
use serde::Deserialize;

use crate::address::Address;
use crate::failure::Answer;
use crate::layout::{Page, Section};
use crate::pages::vhost_choice::VhostChoice;
use crate::view::{self, Listing, Tone, units};
use crate::visit::Visit;

const TOP_ROWS: u64 = 100;
const BRANCH_ROWS: u64 = 30;
/// Each takes a call, and each row's link names them all. Beyond either limit, the earliest closes.
const MAX_OPEN: usize = 24;
const MAX_OPEN_BYTES: usize = 2048;

#[derive(Deserialize)]
struct Level {
    topics: u64,
    messages: u64,
    retained_topics: u64,
    own: Option<Item>,
    watching_since: Option<u64>,
    sampled: bool,
    full: bool,
    page: u64,
    page_count: u64,
    total_count: u64,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    name: String,
    topic: String,
    has_children: bool,
    topics: u64,
    messages: u64,
    last: Option<Reading>,
    retained: Option<Reading>,
}

#[derive(Deserialize)]
struct Reading {
    payload: String,
    payload_encoding: String,
    bytes: u64,
    qos: u8,
    at: Option<u64>,
}

impl Reading {
    fn decoded(&self) -> Vec<u8> {
        view::decode(&self.payload, &self.payload_encoding)
    }
}

struct Tree<'v> {
    /// The page's address, without the open branches and the chosen topic.
    base: Address,
    vhost: &'v str,
    open: Vec<&'v str>,
    chosen: Option<&'v str>,
    is_search: bool,
    top: Level,
    branches: HashMap<&'v str, Level>,
}

pub async fn show(visit: Visit) -> Answer {
    let vhost = VhostChoice::of(&visit).await?;
    let content = match Tree::fetch(&visit, &vhost.chosen).await {
        Ok(tree) => html! { (tree.notices()) div.explorer { (tree.card()) (tree.detail()) } },
        Err(failure) => view::card(
            "",
            view::empty(
                "These topics cannot be shown",
                html! { (view::text(failure.reason.trim_end_matches('.'))) ". " (failure.advice()) },
            ),
        ),
    };
    let body = html! {
        (super::heading(&visit))
        (Listing::new(&visit, "").search_box("Search topics", vhost.in_toolbar()))
        (view::live("tree", content))
    };
    Ok(Page::new(Section::Topics, "Topics", body))
}

impl<'v> Tree<'v> {
    async fn fetch(visit: &'v Visit, vhost: &'v str) -> Answer<Self> {
        let here = &visit.here;
        let source = Address::api(&["corelane", "topics"]).with("vhost", vhost);
        let top = source.clone().with_any("under", here.all("under").next()).with_any("search", here.get("q"));
        let top = top.with("page_size", TOP_ROWS);
        let top = match visit.get(top.clone().with_any("page", here.get("page"))).await {
            // The tree may have been forgotten since the link to a later page was made.
            Err(_) if here.get("page").is_some() => visit.get(top).await?,
            answer => answer?,
        };
        let (open, chosen): (Vec<_>, _) = (here.all("open").take(MAX_OPEN).collect(), here.all("topic").next());
        let mut branches = HashMap::new();
        for &topic in open.iter().chain(&chosen) {
            if !branches.contains_key(topic) {
                branches.insert(
                    topic,
                    visit.get(source.clone().with("under", topic).with("page_size", BRANCH_ROWS)).await?,
                );
            }
        }
        let base = here.clone().without("open").without("topic");
        Ok(Self { base, vhost, open, chosen, is_search: here.get("q").is_some(), top, branches })
    }

    fn notices(&self) -> Markup {
        html! {
            @if self.top.full {
                (view::notice(Tone::Warn, html! { "There are too many topics to keep. New ones are left out; use the tap." }))
            }
        }
    }

    fn card(&self) -> Markup {
        let top = &self.top;
        let page = |page: u64| self.base.clone().with("page", page);
        html! {
            section.card.tree aria-label="Topic tree" {
                p.muted {
                    @if let Some(under) = self.base.all("under").next() {
                        a href=(self.base.clone().without("under").without("page")) { "All topics" }
                        " › " b { (view::name(under)) } " · "
                    }
                    (units::counted(top.topics, "topic")) ", " (units::count(top.retained_topics)) " retained"
                    @if let Some(since) = top.watching_since { " · watched for " (units::since(since)) }
                    @if top.sampled { " " (view::badge(Tone::Warn, "sampled: counts are estimates")) }
                }
                @if !top.items.is_empty() {
                    ul { (self.rows(top)) }
                } @else if self.is_search {
                    (view::empty("No topic matches", html! { "Try a shorter part of its name." }))
                } @else {
                    (view::empty("Waiting for messages", html! {
                        "Topics appear as they are published while this page is open. Try "
                        code { "mosquitto_pub -t plant/test -m 1" } "."
                    }))
                }
                @if top.page_count > 1 {
                    nav.pager aria-label="Pages of the list" {
                        span { "Page " (top.page) " of " (units::count(top.page_count)) }
                        @if top.page > 1 { a.button href=(page(top.page - 1)) { "Previous" } }
                        @if top.page < top.page_count { a.button href=(page(top.page + 1)) { "Next" } }
                    }
                }
            }
        }
    }

    fn rows(&self, level: &Level) -> Markup {
        html! {
            @for item in &level.items {
                @let is_branch = item.has_children && !self.is_search;
                @let branch = self.branches.get(&*item.topic).filter(|_| is_branch && self.open.contains(&&*item.topic));
                li data-key=(item.topic) {
                    a href=(self.after_click(&item.topic, is_branch)) data-in-place
                        aria-expanded=[is_branch.then_some(branch.is_some())]
                        aria-current=[(self.chosen == Some(&item.topic)).then_some("true")] { (self.row(item)) }
                    @if let Some(branch) = branch {
                        ul {
                            (self.rows(branch))
                            @if branch.total_count > BRANCH_ROWS {
                                li.more {
                                    a href=(self.base.clone().without("page").with("under", &item.topic)) {
                                        "Show all " (units::count(branch.total_count))
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    fn row(&self, item: &Item) -> Markup {
        let label = if self.is_search { &item.topic } else { &item.name };
        let reading = item.last.as_ref().or(item.retained.as_ref());
        html! {
            span.level { @if label.is_empty() { i.muted { "empty level" } } @else { (view::name(label)) } }
            @if item.retained.is_some() { (view::badge(Tone::Accent, "retained")) }
            code.value { @if let Some(reading) = reading { (view::preview(&reading.decoded(), reading.bytes)) } }
            small {
                @if item.has_children { (units::counted(item.topics, "topic")) }
                @if item.has_children && item.messages > 0 { " · " }
                @if item.messages > 0 { (units::count(item.messages)) " msg" }
            }
        }
    }

    /// A click chooses a topic, and opens or closes its branch.
    fn after_click(&self, topic: &str, is_branch: bool) -> Address {
        let mut open = self.open.clone();
        if open.contains(&topic) {
            open.retain(|other| {
                other.strip_prefix(topic).is_none_or(|rest| !rest.is_empty() && !rest.starts_with('/'))
            });
        } else if is_branch {
            open.push(topic);
        }
        while open.len() > MAX_OPEN
            || open.len() > 1 && open.iter().map(|topic| topic.len()).sum::<usize>() > MAX_OPEN_BYTES
        {
            // Closing an ancestor would hide the topic that was clicked.
            open.remove(open.iter().position(|other| !topic.starts_with(other)).unwrap_or(0));
        }
        open.into_iter().fold(self.base.clone(), |address, open| address.and("open", open)).and("topic", topic)
    }

    fn detail(&self) -> Markup {
        let Some((topic, level)) = self.chosen.and_then(|topic| Some((topic, self.branches.get(topic)?))) else {
            return view::card("", view::empty("No topic chosen", html! { "Choose one to see its value in full." }));
        };
        let is_branch = level.total_count > 0;
        let filter = if is_branch { format!("{topic}/#") } else { topic.into() };
        let own = level.own.iter().flat_map(|own| [("Last value", &own.last), ("Retained", &own.retained)]);
        html! {
            section.card aria-label="Chosen topic" {
                h2 { (view::name(topic)) }
                p.muted {
                    @if is_branch { (units::counted(level.topics, "topic")) " and " }
                    (units::counted(level.messages, "message")) " seen"
                }
                div.actions {
                    a.button href=(Address::tap(self.vhost, &filter)) { "Tap" }
                    @if !topic.is_empty() { a.button href=(Address::explain(self.vhost, topic)) { "Explain" } }
                }
                @for (title, reading) in own {
                    @if let Some(reading) = reading {
                        div data-key=(title) {
                            h3 {
                                (title) " "
                                small { "QoS " (reading.qos) @if let Some(at) = reading.at { ", " (units::ago(at)) } }
                            }
                            (view::payload(&reading.decoded(), reading.bytes))
                        }
                    }
                }
            }
        }
    }
}
