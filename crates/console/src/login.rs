//! Logging in and out, and the cookie between the two.

use std::time::Instant;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use corelane_admin::{ApiError, SMALL_BODY_BYTES, Visitor};
use maud::html;
use serde::Deserialize;

use crate::Console;
use crate::address::Address;
use crate::layout::{self, Page};
use crate::view::{self, Tone};
use crate::visit::{Form, Visit};

/// Marks a request that the script makes for a page which is already open.
const REFRESH_HEADER: &str = "x-refresh";

pub fn routes() -> Router<Console> {
    let log_in = post(log_in).route_layer(middleware::from_fn(refuse_large_body));
    Router::new().route("/login", get(show).merge(log_in)).route("/logout", post(log_out))
}

/// Only a few large bodies are read at a time, so a stranger who sent some slowly would hold up every upload.
async fn refuse_large_body(request: Request, next: Next) -> Response {
    if request.body().size_hint().upper().is_some_and(|len| len <= SMALL_BODY_BYTES as u64) {
        return next.run(request).await;
    }
    let refusal = "The form was too large, or came without its length. Log in again.";
    (StatusCode::PAYLOAD_TOO_LARGE, form("", "/", Some(refusal))).into_response()
}

/// Lets only a logged-in user through to a page, and puts the frame around it.
pub async fn admit(
    State(console): State<Console>,
    Extension(visitor): Extension<Visitor>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_refresh = request.headers().contains_key(REFRESH_HEADER);
    let here = Address::of_request(request.uri());
    let Some(visit) = resume(console, visitor, request.headers(), &here) else {
        let is_wanted = request.method() == Method::GET && request.uri() != "/";
        let login = if is_wanted { Address::page("/login").with("next", here) } else { Address::page("/login") };
        return Redirect::to(&login.to_string()).into_response();
    };
    request.extensions_mut().insert(visit.clone());
    let mut response = next.run(request).await;
    let Some(page) = response.extensions_mut().remove::<Page>() else { return response };
    let flash = if is_refresh { None } else { visit.take_flash() };
    // The script finds a failure in the page. A browser would log its status as an error, at every refresh.
    (if is_refresh { StatusCode::OK } else { response.status() }, layout::framed(&page, &visit, flash)).into_response()
}

fn resume(console: Console, visitor: Visitor, headers: &HeaderMap, here: &Address) -> Option<Visit> {
    Visit::resume(console, visitor, token(visitor, headers)?, here.clone())
}

async fn show(State(console): State<Console>, Extension(visitor): Extension<Visitor>, request: Request) -> Response {
    let here = Address::of_request(request.uri());
    let next = own_page(here.get("next").unwrap_or_default());
    match resume(console, visitor, request.headers(), &here) {
        Some(_) => Redirect::to(next).into_response(),
        None => form("", next, None),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Credentials {
    username: String,
    password: String,
    next: String,
}

async fn log_in(
    State(console): State<Console>,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
    Form(given): Form<Credentials>,
) -> Response {
    let next = own_page(&given.next);
    let login = match console.portal.log_in(given.username.clone(), given.password.into(), visitor).await {
        Ok(login) => login,
        Err(error) => return form(&given.username, next, Some(in_words(&error))),
    };
    if let Some(earlier) = token(visitor, &headers) {
        console.sessions.end(earlier);
    }
    match console.sessions.begin(&given.username, login, Instant::now()) {
        Ok(token) => ([(header::SET_COOKIE, cookie(visitor, &headers, &token))], Redirect::to(next)).into_response(),
        Err(error) => form(&given.username, next, Some(&format!("The router cannot make a session: {error}"))),
    }
}

async fn log_out(
    State(console): State<Console>,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
) -> impl IntoResponse {
    if let Some(token) = token(visitor, &headers) {
        console.sessions.end(token);
    }
    ([(header::SET_COOKIE, cookie(visitor, &headers, "") + "; Max-Age=0")], Redirect::to("/login"))
}

/// The API refuses in RabbitMQ's words, which say no next step.
fn in_words(error: &ApiError) -> &str {
    match error.reason() {
        "Not_Authorized" => "The user name or the password is wrong.",
        "Not management user" => "This user may not use the console. An administrator can give it the management tag.",
        "User can only log in via localhost" => {
            "guest works only on the router's own machine, at localhost. Log in as another user."
        }
        other => other,
    }
}

/// A refusal is a page like any other: a browser logs an error for a 401, and may ask for a password itself.
fn form(username: &str, next: &str, refusal: Option<&str>) -> Response {
    let body = html! {
        main.login {
            h1.brand { (layout::logo()) "corelane" }
            form.card.stack method="post" action="/login" {
                @if let Some(refusal) = refusal { (view::notice(Tone::Bad, html! { (refusal) })) }
                input type="hidden" name="next" value=(next);
                (view::field("User name", "", html! {
                    input name="username" value=(username) autocomplete="username" autocapitalize="none" required
                        autofocus[username.is_empty()];
                }))
                (view::field("Password", "", html! {
                    input type="password" name="password" autocomplete="current-password" required
                        autofocus[!username.is_empty()];
                }))
                button.primary { "Log in" }
            }
            p.muted { "A router that was given no user has " code { "guest" } ", with that password, for its own machine." }
        }
    };
    (StatusCode::OK, layout::document("Log in", body)).into_response()
}

/// A browser reads `//host` and `/\host` as another site, and first removes tabs and line breaks.
fn own_page(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') && next.parse::<Uri>().is_ok();
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}

/// A browser sends a host's cookies to all its ports, so each port's has its own name.
fn cookie_name(visitor: Visitor, headers: &HeaderMap) -> String {
    let host = headers.get("x-forwarded-host").or(headers.get(header::HOST));
    let port = host.and_then(|host| Authority::try_from(host.as_bytes()).ok()?.port_u16());
    format!("corelane-{}", port.unwrap_or(if visitor.is_secure { 443 } else { 80 }))
}

fn cookie(visitor: Visitor, headers: &HeaderMap, token: &str) -> String {
    let secure = if visitor.is_secure { "; Secure" } else { "" };
    format!("{}={token}; Path=/; HttpOnly; SameSite=Strict{secure}", cookie_name(visitor, headers))
}

/// Read as bytes, because another program on this host may have set a cookie that is not ASCII.
fn token(visitor: Visitor, headers: &HeaderMap) -> Option<&str> {
    let prefix = cookie_name(visitor, headers) + "=";
    let lines = headers.get_all(header::COOKIE).into_iter();
    let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    str::from_utf8(cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(prefix.as_bytes()))?).ok()
}

#[cfg(test)]
mod tests {
    use super::own_page;

    #[test]
    fn a_login_leads_to_no_other_site() {
        for next in ["//example.org", "/\\example.org", "/\t/example.org", "https://example.org", "javascript:1", ""] {
            assert_eq!(own_page(next), "/");
        }
        assert_eq!(own_page("/queue?vhost=%2F&name=a"), "/queue?vhost=%2F&name=a");
    }
}
