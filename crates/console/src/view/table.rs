//! Tables, and lists that the API searches, sorts and pages. What the user chose is in the page's address.

use maud::{Markup, html};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{empty, name, select, units};
use crate::address::Address;
use crate::failure::Answer;
use crate::visit::Visit;

const PAGE_SIZE: u64 = 50;

#[derive(Clone, Copy)]
pub struct Column {
    label: &'static str,
    /// The API's field to sort by.
    field: Option<&'static str>,
    is_number: bool,
}

impl Column {
    pub const fn text(label: &'static str) -> Self {
        Self { label, field: None, is_number: false }
    }

    /// Its cells are `td.number`.
    pub const fn number(label: &'static str) -> Self {
        Self { label, field: None, is_number: true }
    }

    pub const fn sorted_by(self, field: &'static str) -> Self {
        Self { field: Some(field), ..self }
    }
}

/// A table that shows all its rows, which are `tr` elements.
pub fn table(columns: &[Column], rows: Markup) -> Markup {
    frame(html! { @for column in columns { th.number[column.is_number] scope="col" { (column.label) } } }, rows)
}

fn frame(head: Markup, rows: Markup) -> Markup {
    html! { div.scroll { table { thead { tr { (head) } } tbody { (rows) } } } }
}

#[derive(Deserialize)]
pub struct Paged<T> {
    pub items: Vec<T>,
    pub filtered_count: u64,
    pub page: u64,
    pub page_count: u64,
}

/// Reads the parameters `q`, `sort`, `order` and `page`, and keeps any others in its links.
pub struct Listing<'v> {
    visit: &'v Visit,
    search_parameter: &'static str,
    sort: &'v str,
    is_descending: bool,
}

impl<'v> Listing<'v> {
    pub fn new(visit: &'v Visit, default_sort: &'static str) -> Self {
        let sort = visit.here.get("sort").unwrap_or(default_sort);
        Self { visit, search_parameter: "name", sort, is_descending: visit.here.get("order") == Some("desc") }
    }

    /// For a list whose API searches with another parameter than `name`.
    pub fn searching_by(self, search_parameter: &'static str) -> Self {
        Self { search_parameter, ..self }
    }

    fn search(&self) -> &str {
        self.visit.here.get("q").unwrap_or_default()
    }

    /// A list may have shrunk since its link was made. A page beyond its end is then its last.
    pub async fn fetch<T: DeserializeOwned>(&self, list: Address) -> Answer<Paged<T>> {
        let list = list.with(self.search_parameter, self.search()).with("page_size", PAGE_SIZE);
        let list = list.with("sort", self.sort).with("sort_reverse", self.is_descending);
        let get = |page: u64| self.visit.get::<Paged<T>>(list.clone().with("page", page));
        let page = self.visit.here.get("page").and_then(|page| page.parse().ok()).unwrap_or(1);
        match get(page).await {
            Err(_) if page != 1 => get(get(1).await?.page_count.max(1)).await,
            answer => answer,
        }
    }

    /// Goes above the live part. `filters` are further controls, whose names are parameters of the page.
    pub fn search_box(&self, label: &str, filters: Markup) -> Markup {
        let here = &self.visit.here;
        html! {
            form.toolbar role="search" action=(here.path()) data-instant {
                input type="search" name="q" value=(self.search()) placeholder=(label) aria-label=(label)
                    autocomplete="off" spellcheck="false" data-search;
                (filters)
                @for key in ["sort", "order"] {
                    @if let Some(value) = here.get(key) { input type="hidden" name=(key) value=(value); }
                }
                button.unscripted { "Search" }
            }
        }
    }

    /// A filter for the parameter `vhost`, unless there is nothing to choose.
    pub fn vhost_filter(&self, vhosts: &[String]) -> Markup {
        let options = [("", "All")].into_iter().chain(vhosts.iter().map(|name| (name.as_str(), name.as_str())));
        let chosen = self.visit.here.get("vhost").unwrap_or_default();
        html! { @if vhosts.len() > 1 { label { "Virtual host" (select("vhost", chosen, options)) } } }
    }

    /// `row` gives the cells of one item. `nothing` is shown if the list is empty without a search.
    pub fn table<T>(&self, columns: &[Column], list: &Paged<T>, row: impl Fn(&T) -> Markup, nothing: Markup) -> Markup {
        html! {
            @if !list.items.is_empty() {
                (frame(
                    html! { @for column in columns { (self.heading(column)) } },
                    html! { @for item in &list.items { tr { (row(item)) } } },
                ))
                (self.pager(list))
            } @else if self.search().is_empty() {
                (nothing)
            } @else {
                (empty("Nothing matches", html! { "No name contains “" (name(self.search())) "”. Try a shorter part." }))
            }
        }
    }

    fn heading(&self, column: &Column) -> Markup {
        let is_sorted = column.field == Some(self.sort);
        let order = is_sorted.then_some(if self.is_descending { "descending" } else { "ascending" });
        // Of numbers, the largest are wanted first.
        let next_order =
            if is_sorted && !self.is_descending || !is_sorted && column.is_number { "desc" } else { "asc" };
        html! {
            th.number[column.is_number] scope="col" aria-sort=[order] {
                @if let Some(field) = column.field {
                    a href=(self.visit.here.clone().without("page").with("sort", field).with("order", next_order)) {
                        (column.label)
                    }
                } @else {
                    (column.label)
                }
            }
        }
    }

    fn pager<T>(&self, list: &Paged<T>) -> Markup {
        let before = list.page.saturating_sub(1) * PAGE_SIZE;
        let to = |page: u64| self.visit.here.clone().with("page", page);
        html! {
            nav.pager aria-label="Pages of the list" {
                span {
                    (units::count(before + 1)) "–" (units::count(before + list.items.len() as u64))
                    " of " (units::count(list.filtered_count))
                }
                @if list.page > 2 { a.button href=(to(1)) { "First" } }
                @if list.page > 1 { a.button rel="prev" href=(to(list.page - 1)) { "Previous" } }
                @if list.page < list.page_count { a.button rel="next" href=(to(list.page + 1)) { "Next" } }
                @if list.page + 1 < list.page_count { a.button href=(to(list.page_count)) { "Last" } }
            }
        }
    }
}
