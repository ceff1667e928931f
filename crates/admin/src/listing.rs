//! The parameters that every list takes: filtering by name, sorting, paging and the choice of columns.

use std::cmp::Ordering;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::{ApiError, ApiResult};
use crate::request::Query;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// Each is looked up in every item.
const MAX_COLUMNS: usize = 200;
const MAX_REGEX_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    use_regex: String,
    sort: String,
    sort_reverse: String,
    columns: String,
}

pub struct Listing {
    page: Option<usize>,
    page_size: usize,
    name: Option<Regex>,
    /// A field, with dots between the levels of a nested one. Empty to keep the order given.
    sort: String,
    is_reversed: bool,
    columns: Vec<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Listing {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let Query(given) = Query::<Parameters>::from_request_parts(parts, state).await?;
        let page_size = given.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if given.page == Some(0) || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            let reason = format!("Invalid pagination parameters: pages start at 1, and hold up to {MAX_PAGE_SIZE}");
            return Err(ApiError::bad_request(reason));
        }
        let columns: Vec<_> = given.columns.split(',').filter(|column| !column.is_empty()).map(Into::into).collect();
        if columns.len() > MAX_COLUMNS {
            return Err(ApiError::bad_request(format!("'columns' may name up to {MAX_COLUMNS} fields")));
        }
        let pattern = if given.use_regex == "true" { given.name } else { regex::escape(&given.name) };
        Ok(Self {
            page: given.page,
            page_size,
            name: compile(&pattern)?,
            sort: given.sort,
            is_reversed: given.sort_reverse == "true",
            columns,
        })
    }
}

impl Listing {
    /// Sorts by `key` if the caller asked for this field, which spares a long list the rendering of every item.
    pub fn presort<T, K: Ord>(&mut self, items: &mut [T], field: &str, key: impl Fn(&T) -> K) {
        if self.sort == field {
            items.sort_by_cached_key(key);
            self.sort.clear();
        }
    }

    /// For a list that is too long ever to be sent whole.
    pub fn paged(self) -> Self {
        Self { page: self.page.or(Some(1)), ..self }
    }

    /// Answers with `items`, which come in their default order. Only those that the answer needs are rendered.
    pub fn respond<T>(
        &self,
        items: Vec<T>,
        name_of: impl Fn(&T) -> &[u8],
        render: impl Fn(&T) -> Value,
    ) -> ApiResult<Json<Value>> {
        self.respond_with_details(items, name_of, |_| (), |item, ()| render(item))
    }

    /// The same, where rendering needs details that are fetched only for the items that are shown.
    pub fn respond_with_details<T, Details: Default>(
        &self,
        mut items: Vec<T>,
        name_of: impl Fn(&T) -> &[u8],
        fetch: impl Fn(&[T]) -> Details,
        render: impl Fn(&T, &Details) -> Value,
    ) -> ApiResult<Json<Value>> {
        let total_count = items.len();
        if let Some(name) = &self.name {
            items.retain(|item| name.is_match(&String::from_utf8_lossy(name_of(item))));
        }
        match self.sort.as_str() {
            "" => {}
            "name" => items.sort_by(|a, b| name_of(a).cmp(name_of(b))),
            path => {
                let key = |item: &T| field(&render(item, &Details::default()), path).cloned().unwrap_or_default();
                let mut keyed: Vec<_> = items.into_iter().map(|item| (key(&item), item)).collect();
                keyed.sort_by(|(a, _), (b, _)| compare(a, b));
                items = keyed.into_iter().map(|(_, item)| item).collect();
            }
        }
        if self.is_reversed {
            items.reverse();
        }
        let show = |items: &[T]| {
            let details = fetch(items);
            items.iter().map(|item| self.select(render(item, &details))).collect::<Value>()
        };
        let Some(page) = self.page else { return Ok(Json(show(&items))) };
        let shown = match items.chunks(self.page_size).nth(page - 1) {
            Some(shown) => shown,
            None if page == 1 => &[],
            None => {
                let reason =
                    format!("Page out of range, page: {page} page size: {}, len: {}", self.page_size, items.len());
                return Err(ApiError::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
            }
        };
        let mut answer = json!({
            "total_count": total_count,
            "filtered_count": items.len(),
            "item_count": shown.len(),
            "page": page,
            "page_size": self.page_size,
            "page_count": items.len().div_ceil(self.page_size),
        });
        answer["items"] = show(shown);
        Ok(Json(answer))
    }

    /// For a short list, which is cheap to render whole.
    pub fn respond_with(&self, items: Vec<Value>) -> ApiResult<Json<Value>> {
        self.respond(items, |item| item["name"].as_str().unwrap_or_default().as_bytes(), Value::clone)
    }

    /// Keeps the chosen columns of one object.
    pub fn select(&self, item: Value) -> Value {
        if self.columns.is_empty() {
            return item;
        }
        let mut selected = Value::Object(Map::new());
        for column in &self.columns {
            if let Some(value) = field(&item, column) {
                // Each level is an object in `item`, so here it is an object or still null.
                *column.split('.').fold(&mut selected, |level, name| &mut level[name]) = value.clone();
            }
        }
        selected
    }
}

fn compile(pattern: &str) -> ApiResult<Option<Regex>> {
    let build = || RegexBuilder::new(pattern).case_insensitive(true).size_limit(MAX_REGEX_BYTES).build();
    (!pattern.is_empty()).then(build).transpose().map_err(ApiError::bad_request)
}

/// Finds a text in any case. `None` for an empty one, which everything contains.
pub fn search_for(text: &str) -> ApiResult<Option<Regex>> {
    compile(&regex::escape(text))
}

fn field<'v>(item: &'v Value, path: &str) -> Option<&'v Value> {
    path.split('.').try_fold(item, |level, name| level.get(name))
}

/// Missing values come first, then flags, numbers and text.
fn compare(a: &Value, b: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NEG_INFINITY);
    a.as_str().cmp(&b.as_str()).then(number(a).total_cmp(&number(b))).then(a.as_bool().cmp(&b.as_bool()))
}
