//! From the protocol header to `connection.open-ok`.

use std::sync::Arc;
use std::task::Poll;

use bstr::ByteSlice;
use corelane_core::access::{Grant, Login, User};
use corelane_core::{CloseReason, Cx, Local, Party, Token, Topology, trail};
use corelane_wire::amqp::protocol::connection::{self, AMQPMethod};
use corelane_wire::amqp::types::{AMQPValue, FieldTable};
use corelane_wire::amqp::{self, AMQPClass, MIN_FRAME_MAX, Table, Value};

use crate::client::{Client, Profile, method, send};
use crate::fault::{Outcome, fault};

pub const FRAME_MAX: u32 = 128 << 10;
const CHANNEL_MAX: u16 = 2047;
const HEARTBEAT_S: u16 = 60;
const MOST_KEPT_PROPERTIES_BYTES: usize = 4096;

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// The method that the client must send next.
#[derive(Clone)]
pub enum Handshake {
    StartOk,
    TuneOk(Arc<User>, Profile),
    Open(Arc<User>, Profile),
}

pub enum Progress {
    Next(Handshake),
    Open(Client),
    /// The password is being checked, and the method must be read again afterwards.
    Again,
}

impl Handshake {
    pub fn start(token: Token, local: &mut Local) -> Self {
        let mut capabilities = FieldTable::default();
        for name in CAPABILITIES {
            capabilities.insert(name.into(), AMQPValue::Boolean(true));
        }
        let mut server_properties = FieldTable::default();
        server_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
        for (name, text) in [
            ("product", "corelane"),
            ("version", env!("CARGO_PKG_VERSION")),
            ("platform", "Rust"),
            ("cluster_name", "corelane"),
        ] {
            server_properties.insert(name.into(), AMQPValue::LongString(text.into()));
        }
        let has_certificate = local.node.settings.certificate_login && local.ports.peer(token).identity.is_some();
        let mechanisms = if has_certificate { "PLAIN AMQPLAIN ANONYMOUS EXTERNAL" } else { "PLAIN AMQPLAIN ANONYMOUS" };
        let (mechanisms, locales) = (mechanisms.into(), "en_US".into());
        let start = method!(
            Connection,
            connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
        );
        send(local, token, 0, &start);
        Self::StartOk
    }

    pub fn advance(&self, token: Token, method: &AMQPClass, payload: &[u8], cx: &mut Cx<'_>) -> Outcome<Progress> {
        let local = &mut cx.hub.local;
        match (self, method) {
            (Self::StartOk, AMQPClass::Connection(AMQPMethod::StartOk(start_ok))) => {
                let Some(user) = log_in(start_ok, token, local, cx.topology)? else { return Ok(Progress::Again) };
                let properties = amqp::raw_table(payload).unwrap_or_default();
                let capabilities = match properties.get("capabilities") {
                    Some(Value::Table(capabilities)) => capabilities,
                    _ => Table::default(),
                };
                let has = |name| capabilities.get(name).and_then(|value| value.as_bool()) == Some(true);
                let profile = Profile {
                    properties: Some(properties.raw())
                        .filter(|raw| raw.len() <= MOST_KEPT_PROPERTIES_BYTES)
                        .unwrap_or_default()
                        .into(),
                    hears_cancel: has("consumer_cancel_notify"),
                    hears_blocked: has("connection.blocked"),
                    ..Profile::default()
                };
                let (channel_max, frame_max, heartbeat) = (CHANNEL_MAX, FRAME_MAX, HEARTBEAT_S);
                send(local, token, 0, &method!(Connection, connection::Tune { channel_max, frame_max, heartbeat }));
                Ok(Progress::Next(Self::TuneOk(user, profile)))
            }
            (Self::TuneOk(user, profile), AMQPClass::Connection(AMQPMethod::TuneOk(tune_ok))) => {
                let connection::TuneOk { channel_max, frame_max, heartbeat } = *tune_ok;
                check_negotiated("channel_max", channel_max.into(), 1, CHANNEL_MAX.into())?;
                check_negotiated("frame_max", frame_max, MIN_FRAME_MAX, FRAME_MAX)?;
                Ok(Progress::Next(Self::Open(
                    user.clone(),
                    Profile { channel_max, frame_max, heartbeat_s: heartbeat, ..profile.clone() },
                )))
            }
            (Self::Open(user, profile), AMQPClass::Connection(AMQPMethod::Open(open))) => {
                let name = open.virtual_host.as_str();
                let vhost = cx.topology.find_vhost(name.as_bytes());
                let vhost = vhost.ok_or_else(|| fault!(NotAllowed, "vhost {name} not found"))?;
                // The user may have changed since the login, but not into one with another password.
                let current = cx.topology.user(&user.name).filter(|current| current.password == user.password);
                let grant = current.and_then(|user| Grant::new(user.clone(), vhost, None, cx.topology));
                let grant = grant
                    .ok_or_else(|| fault!(NotAllowed, "access to vhost '{name}' refused for user '{}'", user.name))?;
                // RabbitMQ gives up between two and three periods after the last byte.
                local.ports.log_in(token, u64::from(profile.heartbeat_s) * 2500);
                send(local, token, 0, &method!(Connection, connection::OpenOk {}));
                let is_peer = Table::from_validated(&profile.properties).get(trail::HEADER).is_some();
                let profile = Profile { peer_vhost: is_peer.then(|| name.into()), ..profile.clone() };
                Ok(Progress::Open(Client::new(token, vhost, grant, profile, &local.node.settings)))
            }
            _ => Err(fault!(ChannelError, "unexpected method in connection state {}", self.name())),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::StartOk => "starting",
            Self::TuneOk(..) => "tuning",
            Self::Open(..) => "opening",
        }
    }
}

/// `None` while the password is being checked.
fn log_in(
    start_ok: &connection::StartOk,
    token: Token,
    local: &mut Local,
    topology: &Topology,
) -> Outcome<Option<Arc<User>>> {
    let (mechanism, response) = (start_ok.mechanism.as_str(), start_ok.response.as_bytes());
    let malformed = || fault!(SyntaxError, "the response is not valid for mechanism {mechanism}");
    let by_password = |(user, password)| Login::Password { user, password };
    let login = match mechanism {
        "PLAIN" => plain_credentials(response).map(by_password).ok_or_else(malformed)?,
        "AMQPLAIN" => table_credentials(response).map(by_password).ok_or_else(malformed)?,
        "ANONYMOUS" => Login::Anonymous,
        "EXTERNAL" => Login::Certificate,
        _ => return Err(fault!(CommandInvalid, "unknown authentication mechanism '{mechanism}'")),
    };
    let Poll::Ready(outcome) = local.log_in(token, login, topology) else { return Ok(None) };
    outcome.map(Some).map_err(|denial| {
        let user =
            if let Login::Password { user, .. } = login { &user[..user.len().min(255)] } else { mechanism.as_bytes() };
        tracing::info!(
            "refused the AMQP login of {:?} from {}: {denial}",
            user.as_bstr(),
            local.ports.peer(token).address
        );
        let party = Party { user: if let Login::Password { .. } = login { user } else { &[] }, ..Party::default() };
        local.note_closing(token, party, CloseReason::LoginRefused, &format_args!("It was refused: {denial}"));
        fault!(
            AccessRefused,
            "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
        )
    })
}

/// The user and the password, which follow an identity to act as (RFC 4616). RabbitMQ ignores that too.
fn plain_credentials(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let (_identity, credentials) = response.split_once_str(b"\0")?;
    credentials.split_once_str(b"\0")
}

fn table_credentials(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let table = Table::parse(response).ok()?;
    Some((table.get("LOGIN")?.as_bytes()?, table.get("PASSWORD")?.as_bytes()?))
}

fn check_negotiated(field: &str, value: u32, least: u32, most: u32) -> Outcome {
    let (note, comparison, bound) = match value {
        0 => (" (no limit)", "higher than the maximum", most),
        _ if value > most => ("", "higher than the maximum", most),
        _ if value < least => ("", "lower than the minimum", least),
        _ => return Ok(()),
    };
    Err(fault!(NotAllowed, "negotiated {field} = {value}{note} is {comparison} allowed value ({bound})"))
}
