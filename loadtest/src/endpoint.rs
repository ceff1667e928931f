//! An address from the command line: where to connect, and through what.

use std::net::{SocketAddr, ToSocketAddrs};

use tungstenite::http::Uri;

use crate::error::Error;
use crate::transport::{TlsArgs, TlsTarget};
use crate::workload::Protocol;

const DEFAULT_WEBSOCKET_PATH: &str = "/ws";

struct Scheme {
    name: &'static str,
    protocol: Protocol,
    default_port: u16,
    tls: bool,
    websocket: bool,
}

const SCHEMES: [Scheme; 6] = [
    Scheme { name: "mqtt", protocol: Protocol::Mqtt, default_port: 1883, tls: false, websocket: false },
    Scheme { name: "mqtts", protocol: Protocol::Mqtt, default_port: 8883, tls: true, websocket: false },
    Scheme { name: "ws", protocol: Protocol::Mqtt, default_port: 15675, tls: false, websocket: true },
    Scheme { name: "wss", protocol: Protocol::Mqtt, default_port: 15676, tls: true, websocket: true },
    Scheme { name: "amqp", protocol: Protocol::Amqp, default_port: 5672, tls: false, websocket: false },
    Scheme { name: "amqps", protocol: Protocol::Amqp, default_port: 5671, tls: true, websocket: false },
];

#[derive(Clone, Default)]
pub struct Endpoint {
    /// Every address that the name resolved to, tried in turn.
    pub addresses: Vec<SocketAddr>,
    pub tls: Option<TlsTarget>,
    /// The URL to ask for.
    pub websocket: Option<String>,
}

impl Endpoint {
    pub fn resolve(address: &str, protocol: Protocol, tls: &TlsArgs) -> Result<Self, Error> {
        let unresolved = |cause| Error::Address { address: without_secrets(address), cause };
        let unusable = |reason: &str| Error::Url { address: without_secrets(address), reason: reason.into() };
        let Some((name, _)) = address.split_once("://") else {
            return Ok(Self { addresses: address.to_socket_addrs().map_err(unresolved)?.collect(), ..Self::default() });
        };
        let schemes = SCHEMES.iter().filter(|scheme| scheme.protocol == protocol);
        let scheme = schemes.clone().find(|scheme| scheme.name == name).ok_or_else(|| {
            let names: Vec<_> = schemes.map(|scheme| scheme.name).collect();
            unusable(&format!("the schemes for {protocol} are {}", names.join(", ")))
        })?;

        let url: Uri = address.parse().map_err(|_| unusable("it is not a URL"))?;
        let (authority, host) = (url.authority().map_or("", |all| all.as_str()), url.host().unwrap_or_default());
        let port = match authority.strip_prefix(host).filter(|_| !authority.contains('@')) {
            Some("") => scheme.default_port,
            Some(_) => url.port_u16().ok_or_else(|| unusable("its port is not a number up to 65535"))?,
            None => return Err(unusable("give the login with --username and --password")),
        };
        if !scheme.websocket && url.path() != "/" {
            return Err(unusable("only WebSocket has a path (give a virtual host with --vhost)"));
        }
        let (place, query) = address.split_at(address.find('?').unwrap_or(address.len()));
        let path = if place.ends_with(&format!("://{authority}")) { DEFAULT_WEBSOCKET_PATH } else { "" };
        let host = host.trim_matches(['[', ']']);
        Ok(Self {
            tls: scheme.tls.then(|| tls.target(host, unusable)).transpose()?,
            addresses: (host, port).to_socket_addrs().map_err(unresolved)?.collect(),
            websocket: scheme.websocket.then(|| format!("{place}{path}{query}")),
        })
    }
}

pub fn protocol_of(url: &str) -> Option<Protocol> {
    let (name, _) = url.split_once("://")?;
    SCHEMES.iter().find(|scheme| scheme.name == name).map(|scheme| scheme.protocol)
}

/// Leaves out a login, and a query, which may hold a token.
pub fn without_secrets(address: &str) -> String {
    let (scheme, rest) = address.split_at(address.find("://").map_or(0, |start| start + "://".len()));
    let (before_query, query) = rest.split_once('?').unwrap_or((rest, ""));
    // Then either a password has a `?` or a token has an `@`, and no part is sure to be the host.
    let place = if query.contains('@') { "…" } else { before_query.rsplit('@').next().unwrap_or_default() };
    format!("{scheme}{place}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(address: &str) -> Result<Endpoint, Error> {
        Endpoint::resolve(address, Protocol::Mqtt, &TlsArgs::default())
    }

    #[test]
    fn a_url_has_a_default_port_and_path() {
        for (address, socket, websocket) in [
            ("127.0.0.1:9", "127.0.0.1:9", None),
            ("mqtt://127.0.0.1", "127.0.0.1:1883", None),
            ("ws://[::1]", "[::1]:15675", Some("ws://[::1]/ws")),
            ("ws://127.0.0.1:9?a=b", "127.0.0.1:9", Some("ws://127.0.0.1:9/ws?a=b")),
            ("ws://127.0.0.1:9/", "127.0.0.1:9", Some("ws://127.0.0.1:9/")),
        ] {
            let endpoint = resolve(address).unwrap();
            assert_eq!((endpoint.addresses, endpoint.websocket.as_deref()), (vec![socket.parse().unwrap()], websocket));
        }
    }

    #[test]
    fn an_unusable_url_says_what_to_change() {
        for (address, advice) in [
            ("amqp://127.0.0.1", "mqtt, mqtts, ws, wss"),
            ("mqtts://127.0.0.1", "--ca-cert"),
            ("mqtt://me:secret@127.0.0.1", "--username"),
            ("mqtt://127.0.0.1/plant?token=secret", "--vhost"),
            ("mqtt://127.0.0.1/plant?token=a@secret", "--vhost"),
            ("amqp://me:secret?@127.0.0.1", "schemes"),
            ("mqtt://127.0.0.1:99999", "65535"),
        ] {
            let message = resolve(address).err().unwrap().to_string();
            assert!(message.contains(advice) && !message.contains("secret"), "{address}: {message}");
        }
    }
}
