//! From the protocol header to `connection.open-ok`.

use bstr::ByteSlice;
use corelane_core::access::{self, Denial};
use corelane_core::{Cx, Local, Token};
use corelane_wire::amqp::protocol::connection::{self, AMQPMethod};
use corelane_wire::amqp::types::{AMQPValue, FieldTable};
use corelane_wire::amqp::{self, AMQPClass, MIN_FRAME_MAX, Table, Value};

use crate::client::{Client, Profile, method, send};
use crate::fault::{Outcome, fault};

pub const FRAME_MAX: u32 = 128 << 10;
const CHANNEL_MAX: u16 = 2047;
const HEARTBEAT_S: u16 = 60;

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
#[derive(Clone, Copy)]
pub enum Handshake {
    StartOk,
    TuneOk(Profile),
    Open(Profile),
}

pub enum Progress {
    Next(Handshake),
    Open(Client),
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
        let (mechanisms, locales) = ("PLAIN AMQPLAIN ANONYMOUS".into(), "en_US".into());
        let start = method!(
            Connection,
            connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
        );
        send(local, token, 0, &start);
        Self::StartOk
    }

    pub fn advance(self, token: Token, method: &AMQPClass, payload: &[u8], cx: &mut Cx<'_>) -> Outcome<Progress> {
        let local = &mut cx.hub.local;
        match (self, method) {
            (Self::StartOk, AMQPClass::Connection(AMQPMethod::StartOk(start_ok))) => {
                let capabilities = match amqp::raw_table(payload).and_then(|table| table.get("capabilities")) {
                    Some(Value::Table(capabilities)) => capabilities,
                    _ => Table::default(),
                };
                let has = |name| capabilities.get(name).and_then(|value| value.as_bool()) == Some(true);
                let profile = Profile {
                    user: log_in(start_ok, token, local)?,
                    hears_cancel: has("consumer_cancel_notify"),
                    hears_blocked: has("connection.blocked"),
                    ..Profile::default()
                };
                let (channel_max, frame_max, heartbeat) = (CHANNEL_MAX, FRAME_MAX, HEARTBEAT_S);
                send(local, token, 0, &method!(Connection, connection::Tune { channel_max, frame_max, heartbeat }));
                Ok(Progress::Next(Self::TuneOk(profile)))
            }
            (Self::TuneOk(profile), AMQPClass::Connection(AMQPMethod::TuneOk(tune_ok))) => {
                let connection::TuneOk { channel_max, frame_max, heartbeat } = *tune_ok;
                check_negotiated("channel_max", channel_max.into(), 1, CHANNEL_MAX.into())?;
                check_negotiated("frame_max", frame_max, MIN_FRAME_MAX, FRAME_MAX)?;
                Ok(Progress::Next(Self::Open(Profile { channel_max, frame_max, heartbeat_s: heartbeat, ..profile })))
            }
            (Self::Open(profile), AMQPClass::Connection(AMQPMethod::Open(open))) => {
                let name = open.virtual_host.as_str();
                let vhost = cx.topology.find_vhost(name.as_bytes());
                let vhost = vhost.ok_or_else(|| fault!(NotAllowed, "vhost {name} not found"))?;
                // RabbitMQ gives up between two and three periods after the last byte.
                local.ports.log_in(token, u64::from(profile.heartbeat_s) * 2500);
                send(local, token, 0, &method!(Connection, connection::OpenOk {}));
                Ok(Progress::Open(Client::new(token, vhost, profile, &local.node.settings)))
            }
            _ => Err(fault!(ChannelError, "unexpected method in connection state {}", self.name())),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::StartOk => "starting",
            Self::TuneOk(_) => "tuning",
            Self::Open(_) => "opening",
        }
    }
}

fn log_in(start_ok: &connection::StartOk, token: Token, local: &Local) -> Outcome<&'static str> {
    let (mechanism, response) = (start_ok.mechanism.as_str(), start_ok.response.as_bytes());
    let malformed = || fault!(SyntaxError, "the response is not valid for mechanism {mechanism}");
    let credentials = match mechanism {
        "PLAIN" => Some(plain_credentials(response).ok_or_else(malformed)?),
        "AMQPLAIN" => Some(table_credentials(response).ok_or_else(malformed)?),
        "ANONYMOUS" => None,
        _ => return Err(fault!(CommandInvalid, "unknown authentication mechanism '{mechanism}'")),
    };
    let peer = local.ports.peer(token);
    access::log_in(peer, credentials).map_err(|denial| {
        let user = credentials.map_or(&b"anonymous"[..], |(user, _)| &user[..user.len().min(255)]).as_bstr();
        let reason = match denial {
            Denial::BadCredentials => "wrong user name or password",
            Denial::NotLocal => "this user can log in only from the router's own machine",
        };
        tracing::warn!("refused the AMQP login of {user:?} from {}: {reason}", peer.address);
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
