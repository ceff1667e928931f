//! Whether a WebSocket speaks for somebody other than the machine that it comes from.

use std::net::IpAddr;

use tungstenite::http::HeaderMap;
use tungstenite::http::header::ORIGIN;

const PROXY_HEADERS: [&str; 3] = ["forwarded", "x-forwarded-for", "x-real-ip"];

/// Host is never consulted: after DNS rebinding a foreign page's origin equals it. A client that is no browser gives
/// the address that it dialled as its origin, and so passes when that is loopback.
pub(super) fn is_foreign(headers: &HeaderMap) -> bool {
    PROXY_HEADERS.iter().any(|name| headers.contains_key(*name))
        || headers.get_all(ORIGIN).iter().any(|origin| !origin.to_str().is_ok_and(is_loopback))
}

fn is_loopback(origin: &str) -> bool {
    let Some((_scheme, authority)) = origin.split_once("://") else { return false };
    // Paho leaves the brackets off an IPv6 address, which a URI parser would refuse.
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost") || address.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
