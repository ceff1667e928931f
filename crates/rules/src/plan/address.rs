//! A link's URL. No complaint quotes any of it, because a mistyped one can have its password anywhere.
//!
//! It is taken apart here because a URL parser accepts no list of servers.

use percent_encoding::percent_decode_str;
use url::Host;

use crate::Server;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wire {
    Mqtt,
    WebSocket,
    Amqp,
    Kafka,
}

/// Each scheme, whether it means TLS, and its default port.
const SCHEMES: [(&str, Wire, bool, u16); 7] = [
    ("mqtt", Wire::Mqtt, false, 1883),
    ("mqtts", Wire::Mqtt, true, 8883),
    ("ws", Wire::WebSocket, false, 80),
    ("wss", Wire::WebSocket, true, 443),
    ("amqp", Wire::Amqp, false, 5672),
    ("amqps", Wire::Amqp, true, 5671),
    ("kafka", Wire::Kafka, false, 9092),
];

const NO_SCHEME: &str = "start the URL with mqtt://, mqtts://, ws://, wss://, amqp://, amqps:// or kafka://";

pub(super) struct Address {
    pub scheme: &'static str,
    pub wire: Wire,
    pub is_secure: bool,
    pub servers: Vec<Server>,
    /// From the end of the servers on.
    pub path: String,
}

/// The URL without its user name and password, and those two.
pub(super) fn split_login(url: &str) -> Result<(String, [Option<String>; 2]), &'static str> {
    let (scheme, rest) = url.trim().split_once("://").ok_or(NO_SCHEME)?;
    let Some((login, rest)) = rest.rsplit_once('@') else { return Ok((url.trim().into(), [None, None])) };
    if login.contains(['/', '?']) {
        return Err("it is unclear where the server starts (in a password write / as %2F and ? as %3F, \
                    and in a path write @ as %40)");
    }
    let (username, password) = login.split_once(':').map_or((login, None), |(name, password)| (name, Some(password)));
    let username = Some(username).filter(|name| !name.is_empty());
    Ok((format!("{scheme}://{rest}"), [username.map(decode).transpose()?, password.map(decode).transpose()?]))
}

/// A query may hold a token.
pub(crate) fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(before, _)| before)
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = url.split_once("://").ok_or(NO_SCHEME)?;
        let &(scheme, wire, is_secure, default_port) =
            SCHEMES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(scheme)).ok_or(NO_SCHEME)?;
        let (servers, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let servers: Vec<_> =
            servers.split(',').map(|server| parse_server(server.trim(), default_port)).collect::<Result<_, _>>()?;
        match wire {
            _ if servers.len() > 1 && wire != Wire::Kafka => Err("only a Kafka link has several servers (give one)"),
            Wire::Mqtt | Wire::Kafka if !matches!(path, "" | "/") => {
                Err("this kind of URL ends after the port (a topic belongs in a route, and an option in a key)")
            }
            Wire::Amqp if path.contains('?') => Err("the URL takes no options (use keys such as `keepalive`)"),
            Wire::WebSocket if !path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') => {
                Err("the path has a space or a special character (percent-encode it)")
            }
            _ => Ok(Self { scheme, wire, is_secure, servers, path: path.into() }),
        }
    }

    pub fn vhost(&self) -> Result<String, &'static str> {
        match decode(self.path.get(1..).unwrap_or_default())? {
            vhost if vhost.is_empty() => Ok("/".into()),
            vhost if vhost.len() > 255 => Err("the virtual host is too long (AMQP allows 255 bytes)"),
            vhost => Ok(vhost),
        }
    }

    pub fn websocket_path(&self) -> Option<String> {
        let prefix = if self.path.starts_with('/') { "" } else { "/mqtt" };
        (self.wire == Wire::WebSocket).then(|| format!("{prefix}{}", self.path))
    }
}

fn parse_server(text: &str, default_port: u16) -> Result<Server, &'static str> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok().filter(|port| *port != 0)),
        _ => (text, Some(default_port)),
    };
    let host = match Host::parse(host) {
        Ok(Host::Ipv6(address)) => address.to_string(),
        Ok(host) => host.to_string(),
        Err(_) => return Err("the server is not a name or an address (write host:port, or [::1]:port for IPv6)"),
    };
    Ok(Server { host, port: port.ok_or("the port is not a number from 1 to 65535 (write host:port)")? })
}

fn decode(text: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "its percent-encoding is not UTF-8 (write a % itself as %25)")
}
