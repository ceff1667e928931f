//! Where a request comes from: this machine, another, or a web page that has no business here.

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::error::ApiError;

const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/// An extension of every request.
#[derive(Clone, Copy)]
pub struct Visitor {
    pub address: SocketAddr,
    /// From loopback, through no proxy, and addressed to a name that DNS cannot point elsewhere.
    pub is_local: bool,
    /// Over TLS, to this server or to a proxy before it.
    pub is_secure: bool,
}

impl Visitor {
    pub fn new(address: SocketAddr, is_tls: bool, headers: &HeaderMap) -> Self {
        let is_forwarded = PROXY_HEADERS.iter().any(|name| headers.contains_key(*name));
        let is_loopback = address.ip().to_canonical().is_loopback();
        Self {
            address,
            is_local: is_loopback && !is_forwarded && headers.get(header::HOST).is_none_or(is_fixed_host),
            is_secure: is_tls || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https"),
        }
    }
}

/// A page that rebinds its own name to 127.0.0.1 arrives from loopback, but under that name.
fn is_fixed_host(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

/// A browser adds the credentials that it remembers to any page's request. Other clients send neither header.
fn is_cross_site(method: &Method, headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some("same-origin" | "none"), _) | (None, None) => false,
        // Following a link changes nothing, and shows the other page nothing.
        (Some(_), _) => method != Method::GET || text("sec-fetch-dest") != Some("document"),
        (None, Some(origin)) => {
            let own = text("x-forwarded-host").or(text("host")).unwrap_or_default();
            !origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(own))
        }
    }
}

pub async fn guard(request: Request, next: Next) -> Response {
    let mut response = if is_cross_site(request.method(), request.headers()) {
        ApiError::new(StatusCode::FORBIDDEN, "forbidden", "Requests from other sites' pages are refused")
            .into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
