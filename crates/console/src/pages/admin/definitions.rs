//! Exporting definitions, and importing them in two steps: the check, and then the import.
//!
//! Between the two the file waits in a hidden field, so the router keeps nothing for an import that is never made.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use corelane_admin::Upload;
use maud::{Markup, html};
use serde::Deserialize;

use super::{require_administrator, tab};
use crate::address::Address;
use crate::draft::{Draft, refusal};
use crate::failure::{Answer, Failure};
use crate::pages::resource::report;
use crate::view::{self, Column, Tone, units};
use crate::visit::{self, Form, Visit};

const PAGE: &str = "/admin/definitions";
const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_FINDINGS_SHOWN: usize = 500;

pub fn routes() -> Router {
    let room_for_base64 = DefaultBodyLimit::max(2 * MAX_FILE_BYTES);
    Router::new()
        .route(PAGE, get(async |visit: Visit| page(&visit, "", html! {}).await).post(submit))
        .route("/admin/definitions/import", post(import))
        .route("/admin/definitions/export", get(export))
        .layer(room_for_base64)
}

#[derive(Deserialize)]
struct Report {
    findings: Vec<Finding>,
    counts: Vec<(String, u64)>,
}

#[derive(Deserialize)]
struct Finding {
    verdict: Verdict,
    entry: String,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Refused,
    Differs,
}

#[derive(Default)]
struct Chosen {
    file: Bytes,
    file_name: String,
    /// Empty for those that the file names.
    vhost: String,
}

fn within(path: &[&str], vhost: &str) -> Address {
    if vhost.is_empty() { Address::api(path) } else { Address::api(&[path, &[vhost]].concat()) }
}

async fn page(visit: &Visit, target: &str, checked: Markup) -> Answer {
    require_administrator(visit)?;
    let vhosts = visit.vhosts().await?;
    let choice = |label, chosen, all| {
        let options = [("", all)].into_iter().chain(vhosts.iter().map(|name| (name.as_str(), name.as_str())));
        view::field(label, "", view::select("vhost", chosen, options))
    };
    let import = html! {
        p.muted { "A file from RabbitMQ or corelane. It is checked first, and nothing changes until you agree." }
        form.fields method="post" action=(PAGE) enctype="multipart/form-data" aria-label="Check the file" {
            (view::field("Definitions file", "", html! { input type="file" name="file" accept=".json" required; }))
            (choice("Into virtual host", target, "As the file says"))
            div.actions { button.primary { "Check the file" } }
        }
        @if !checked.0.is_empty() { div.outcome tabindex="-1" autofocus { (checked) } }
    };
    let export = html! {
        p.muted { "It holds no messages. An export of everything holds the users' password hashes, so keep it safe." }
        form.fields action="/admin/definitions/export" aria-label="Download" {
            (choice("What to export", "", "Everything"))
            div.actions { button.primary { "Download" } }
        }
    };
    let body = html! { (view::card("Import", import)) (view::card("Export", export)) };
    Ok(tab(visit, "Definitions", "Users, virtual hosts, policies, exchanges, queues and bindings, as one file.", body))
}

async fn export(visit: Visit) -> Answer<Response> {
    let source = within(&["definitions"], visit.here.get("vhost").unwrap_or_default());
    let file = visit.call(visit::request(Method::GET, &source), ().into()).await?;
    Ok(([(header::CONTENT_DISPOSITION, "attachment; filename=\"definitions.json\"")], file).into_response())
}

async fn submit(visit: Visit, request: Request) -> Answer {
    require_administrator(&visit)?;
    match read_upload(request).await {
        Ok(chosen) => {
            page(&visit, &chosen.vhost, check(&visit, &chosen).await.unwrap_or_else(Failure::into_notice)).await
        }
        Err(failure) => page(&visit, "", failure.into_notice()).await,
    }
}

/// The body is read as an `Upload` first, which bounds the time that it may take.
async fn read_upload(request: Request) -> Answer<Chosen> {
    let (head, body) = request.into_parts();
    let Upload(bytes) = Upload::from_request(Request::from_parts(head.clone(), body), &()).await?;
    let form = Multipart::from_request(Request::from_parts(head, bytes.into()), &()).await;
    let (mut form, mut chosen) = (form.map_err(Failure::bad_request)?, Chosen::default());
    while let Some(field) = form.next_field().await.map_err(Failure::bad_request)? {
        if field.name() == Some("vhost") {
            chosen.vhost = field.text().await.map_err(Failure::bad_request)?;
        } else {
            chosen.file_name = field.file_name().unwrap_or_default().into();
            chosen.file = field.bytes().await.map_err(Failure::bad_request)?;
        }
    }
    if chosen.file.len() > MAX_FILE_BYTES {
        let limit = units::bytes(MAX_FILE_BYTES as u64);
        return Err(refusal("Definitions file", &format!("it is over {limit}. Import it with the corelane command")));
    }
    Ok(chosen)
}

async fn check(visit: &Visit, chosen: &Chosen) -> Answer<Markup> {
    let request = visit::request(Method::POST, &within(&["corelane", "check-definitions"], &chosen.vhost));
    let Report { mut findings, counts } = visit::read(visit.call(request, chosen.file.clone().into()).await?).await?;
    findings.sort_by_key(|finding| finding.verdict);
    let worst = findings.first().map(|finding| finding.verdict);
    let (tone, verdict) = match worst {
        Some(Verdict::Refused) => {
            (Tone::Bad, " cannot be imported. Correct or remove what is refused, and check again.")
        }
        Some(Verdict::Differs) => (Tone::Warn, " can be imported, but some of it works differently than in RabbitMQ."),
        None => (Tone::Good, " can be imported, and all of it works as in RabbitMQ."),
    };
    let counts: Vec<_> =
        counts.iter().map(|(section, count)| format!("{} ({count})", section.replace('_', " "))).collect();
    Ok(html! {
        (view::notice(tone, html! { b { (view::name(&chosen.file_name)) } (verdict) }))
        @if worst.is_some() { (findings_table(&findings)) }
        @if worst != Some(Verdict::Refused) {
            p { "It holds " @if counts.is_empty() { "nothing" } @else { (counts.join(", ")) } "." }
            p.muted { "Its users, permissions and policies replace those of the same names. Nothing is deleted." }
            form method="post" action=(Address::page("/admin/definitions/import").with("vhost", &chosen.vhost)) {
                input type="hidden" name="file" value=(BASE64_URL_SAFE_NO_PAD.encode(&chosen.file));
                div.actions { button.primary { "Import" } a.button href=(PAGE) { "Cancel" } }
            }
        }
    })
}

fn findings_table(findings: &[Finding]) -> Markup {
    let rows = html! {
        @for finding in findings.iter().take(MAX_FINDINGS_SHOWN) {
            tr {
                td {
                    @match finding.verdict {
                        Verdict::Refused => (view::badge(Tone::Bad, "refused")),
                        Verdict::Differs => (view::badge(Tone::Warn, "differs")),
                    }
                }
                td { (view::name(&finding.entry)) }
                td { (view::text(&finding.reason)) }
            }
        }
    };
    html! {
        (view::table(&["Verdict", "Entry", "Why"].map(Column::text), rows))
        @if findings.len() > MAX_FINDINGS_SHOWN { p.muted { "And " (findings.len() - MAX_FINDINGS_SHOWN) " more." } }
    }
}

async fn import(visit: Visit, Form(form): Form<Draft>) -> Answer<Redirect> {
    let file = BASE64_URL_SAFE_NO_PAD.decode(form.get("file")).map_err(Failure::bad_request)?;
    let target = within(&["definitions"], visit.here.get("vhost").unwrap_or_default());
    let change = visit.call(visit::request(Method::POST, &target), file.into()).await.map(drop);
    let page = Address::page(PAGE);
    Ok(report(&visit, change, "Imported the definitions.", &page, &page))
}
