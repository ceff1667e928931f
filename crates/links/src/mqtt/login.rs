//! Connects and logs in, and learns what the remote allows.

use std::io;
use std::time::Duration;

use corelane_mqtt::peer;
use corelane_wire::mqtt::client::{self, Login, ServerPacket};
use corelane_wire::mqtt::{MAX_PACKET_BYTES, Property, QoS, Version};

use super::ending::Ending;
use super::socket::Socket;
use super::websocket::WebSocket;
use crate::dial::{dial, within_timeout};
use crate::link::Link;

pub(super) const GREETING_PACKET_ID: u16 = u16::MAX;

/// The most unacknowledged messages that the remote may send.
const RECEIVE_MAXIMUM: u16 = 4096;

/// As in MQTT 3, the session never expires.
const SESSION_EXPIRY_S: u32 = u32::MAX;

/// What holds on one connection.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub version: Version,
    /// Whether the remote still has the session. MQTT 3.1 does not say.
    pub has_session: Option<bool>,
    pub has_greeted: bool,
    /// Zero if neither side wants one.
    pub keepalive: Duration,
    pub max_qos: QoS,
    pub receive_maximum: u16,
    pub max_packet_bytes: usize,
    pub can_retain: bool,
}

pub(super) async fn log_in(
    link: &Link,
    version: Version,
    websocket_path: Option<&str>,
    greets: bool,
) -> Result<(Socket, Terms), Ending> {
    let mut socket = open(link, version, websocket_path).await?;
    let keep_alive = link.spec.keepalive_s();
    let login = Login {
        version,
        keep_alive,
        client_id: &link.client_id,
        username: link.spec.username.as_deref(),
        password: link.spec.password.as_ref().map(|secret| &*secret.0),
        properties: &[Property::SessionExpiryInterval(SESSION_EXPIRY_S), Property::ReceiveMaximum(RECEIVE_MAXIMUM)],
    };
    login.write(&mut socket.output);
    if greets {
        client::write_unsubscribe(&mut socket.output, version, GREETING_PACKET_ID, peer::GREETING);
    }
    let answer = within_timeout(async { Ok(first_packet(&mut socket).await) }).await;
    let (first_byte, body) = answer.map_err(Ending::Io).flatten().map_err(|cause| Ending::NoLogin(cause.into()))?;
    let packet =
        ServerPacket::parse(version, first_byte, &body).map_err(|error| Ending::NoLogin(Box::new(error.into())));
    let (session_present, properties) = match packet? {
        ServerPacket::ConnAck { reason, .. } | ServerPacket::Disconnect(reason) if reason.is_error() => {
            return Err(Ending::LoginRefused(reason));
        }
        ServerPacket::ConnAck { session_present, properties, .. } => (session_present, properties),
        _ => return Err(Ending::NoLogin(Ending::MisplacedConnAck.into())),
    };
    let mut terms = Terms {
        version,
        has_session: (version != Version::V31).then_some(session_present),
        has_greeted: greets,
        keepalive: Duration::from_secs(keep_alive.into()),
        max_qos: QoS::ExactlyOnce,
        receive_maximum: u16::MAX,
        max_packet_bytes: MAX_PACKET_BYTES - 1,
        can_retain: true,
    };
    properties.iter().for_each(|property| terms.obey(property));
    Ok((socket, terms))
}

async fn open(link: &Link, version: Version, websocket_path: Option<&str>) -> io::Result<Socket> {
    let server = link.spec.servers.first().ok_or_else(|| io::Error::other("`url` names no server"))?;
    let mut stream = dial(&link.name, server, link.spec.tls.as_ref()).await?;
    let Some(path) = websocket_path else { return Ok(Socket::new(stream, None)) };
    // The port is left out where it is the usual one, since proxies match the `Host` header as text.
    let (authority, usual_port) = (server.to_string(), if link.spec.tls.is_some() { ":443" } else { ":80" });
    let host = authority.strip_suffix(usual_port).unwrap_or(&authority);
    match within_timeout(WebSocket::open(&mut stream, host, path, version)).await {
        Ok(websocket) => Ok(Socket::new(stream, Some(websocket))),
        Err(cause) => Err(io::Error::other(format!(
            "the WebSocket handshake failed: {cause} (check the port and the path of `url`)"
        ))),
    }
}

async fn first_packet(socket: &mut Socket) -> Result<(u8, bytes::Bytes), Ending> {
    loop {
        match socket.take_packet()? {
            Some(packet) => return Ok(packet),
            None => socket.exchange(true).await?,
        };
    }
}

impl Terms {
    fn obey(&mut self, property: Property<'_>) {
        match property {
            Property::MaximumQoS(level) => self.max_qos = QoS::try_from(level).unwrap_or(self.max_qos),
            Property::ReceiveMaximum(count) => self.receive_maximum = count,
            Property::MaximumPacketSize(bytes) => self.max_packet_bytes = self.max_packet_bytes.min(bytes as usize),
            Property::RetainAvailable(flag) => self.can_retain = flag != 0,
            // Pings may always come more often than the remote asks.
            Property::ServerKeepAlive(seconds @ 1..) => {
                let asked = Duration::from_secs(seconds.into());
                self.keepalive = if self.keepalive.is_zero() { asked } else { asked.min(self.keepalive) };
            }
            _ => {}
        }
    }
}
