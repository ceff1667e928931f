//! The HTTP request that opens a WebSocket, and its response.

use std::io::Write;

use tungstenite::Error;
use tungstenite::error::ProtocolError;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;
use tungstenite::http::{HeaderValue, StatusCode};

use super::origin;

/// Leaves room for the cookies that a browser sends along.
pub(super) const MAX_REQUEST_BYTES: usize = 16 * 1024;
const PATHS: [&str; 2] = ["/ws", "/mqtt"];
const SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];

pub(super) struct Upgrade {
    pub request_bytes: usize,
    pub is_foreign_page: bool,
}

/// The text is both the response's body and the log line.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the request is not valid HTTP/1.1 (this port is for MQTT over WebSocket: check the scheme and the port)")]
    Malformed,
    #[error("the request's headers are too large (send fewer cookies)")]
    TooLarge,
    #[error("the method is not GET (this port is for MQTT over WebSocket)")]
    Method,
    #[error("the path is unknown (MQTT over WebSocket is at /ws and /mqtt)")]
    Path,
    #[error("the request does not ask for WebSocket version 13 (a proxy must pass on Upgrade and Connection)")]
    NotWebSocket,
    #[error("the request offers no known subprotocol (offer mqtt in Sec-WebSocket-Protocol)")]
    Subprotocol,
}

/// Appends the response, once the request is whole or cannot become valid.
pub(super) fn answer(request: &[u8], response: &mut Vec<u8>) -> Result<Option<Upgrade>, Refusal> {
    accept(request, response).inspect_err(|refusal| refusal.write(response))
}

fn accept(bytes: &[u8], out: &mut Vec<u8>) -> Result<Option<Upgrade>, Refusal> {
    let Some((request_bytes, request)) = Request::try_parse(bytes)? else {
        return if bytes.len() < MAX_REQUEST_BYTES { Ok(None) } else { Err(Refusal::TooLarge) };
    };
    if !PATHS.contains(&request.uri().path()) {
        return Err(Refusal::Path);
    }
    let mut response = create_response(&request)?;
    let subprotocol = subprotocol(&request).ok_or(Refusal::Subprotocol)?;
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(subprotocol));
    write_response(out, &response)?;
    Ok(Some(Upgrade { request_bytes, is_foreign_page: origin::is_foreign(request.headers()) }))
}

/// The client's first choice among ours.
fn subprotocol(request: &Request) -> Option<&'static str> {
    let lists = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    let mut offers = lists.flat_map(|list| list.split(','));
    offers.find_map(|offer| SUBPROTOCOLS.into_iter().find(|known| *known == offer.trim()))
}

impl Refusal {
    fn write(self, out: &mut Vec<u8>) {
        let (status, headers) = match self {
            Self::Malformed | Self::Subprotocol => (StatusCode::BAD_REQUEST, ""),
            Self::TooLarge => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, ""),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, "Allow: GET\r\n"),
            Self::Path => (StatusCode::NOT_FOUND, ""),
            Self::NotWebSocket => (StatusCode::UPGRADE_REQUIRED, "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"),
        };
        let body = format!("{self}\n");
        // Writing to a vector cannot fail.
        let _ = write!(
            out,
            "HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Type: text/plain\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Capacity(_) => Self::TooLarge,
            Error::Protocol(ProtocolError::WrongHttpMethod) => Self::Method,
            Error::Protocol(
                ProtocolError::MissingConnectionUpgradeHeader
                | ProtocolError::MissingUpgradeWebSocketHeader
                | ProtocolError::MissingSecWebSocketVersionHeader,
            ) => Self::NotWebSocket,
            _ => Self::Malformed,
        }
    }
}
