//! The files that pages load, which are part of the binary, and the policy that lets them load no other.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("console.css", STYLE, include_str!("../assets/console.css")),
    ("traffic.css", STYLE, include_str!("../assets/traffic.css")),
    ("tap.js", SCRIPT, include_str!("../assets/tap.js")),
    ("theme.js", SCRIPT, include_str!("../assets/theme.js")),
    ("console.js", SCRIPT, include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// Changes with the files, so that a browser may keep them for good.
static VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    hasher.finish()
});

pub fn address(name: &str) -> String {
    format!("/assets/{name}?v={:x}", *VERSION)
}

pub fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(name, kind, text)| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        routes.route(&format!("/assets/{name}"), get(async move || (headers.clone(), text)))
    })
}

pub async fn forbid_outside_content(mut response: Response) -> Response {
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    // With `no-referrer`, a browser would send its forms with `Origin: null`, which is refused.
    response.headers_mut().insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}
