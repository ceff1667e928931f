//! From the dial to `connection.open-ok`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use corelane_core::trail;
use corelane_rules::{LinkKind, LinkSpec};
use corelane_wire::amqp::types::{AMQPValue, FieldTable, LongString};
use corelane_wire::amqp::{self, AMQPClass, FrameKind, MIN_FRAME_MAX, Value, method, short_string};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connection::{Connection, Socket, Terms, printable};
use crate::dial::{Stream, dial, within_timeout};

/// Asked for where the remote has no lower limit.
const MOST_FRAME_BYTES: u32 = 1 << 20;
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

pub(super) struct Login<'a> {
    pub link_name: &'a str,
    pub spec: &'a LinkSpec,
    pub client_id: &'a str,
}

impl Login<'_> {
    /// `direction` ends the name under which the remote lists the connection.
    pub async fn connect(&self, direction: &str) -> io::Result<(Arc<Connection>, Socket)> {
        let (Some(server), LinkKind::Amqp { vhost }) = (self.spec.servers.first(), &self.spec.kind) else {
            return Err(io::Error::other("the link names no AMQP server"));
        };
        let stream = dial(self.link_name, server, self.spec.tls.as_ref()).await?;
        let mut dialogue = Dialogue { stream, input: Vec::new() };
        let terms = within_timeout(self.negotiate(&mut dialogue, vhost, direction))
            .await
            .map_err(|cause| io::Error::new(cause.kind(), format!("cannot log in to {server}: {cause}")))?;
        Ok(Connection::new(terms, dialogue.stream, dialogue.input))
    }

    async fn negotiate(&self, dialogue: &mut Dialogue, vhost: &str, direction: &str) -> io::Result<Terms> {
        dialogue.stream.write_all(amqp::PROTOCOL_HEADER).await?;
        let start = dialogue.receive_payload().await?;
        let product = amqp::raw_table(&start).and_then(|properties| properties.get("product"));
        let is_corelane = product == Some(Value::String(b"corelane"));
        let method!(Connection, connection::Start { mechanisms, .. }) = read(&start)? else {
            return Err(out_of_turn());
        };

        let (mechanism, response) = self.credentials();
        if !mechanisms.as_bytes().split(|&byte| byte == b' ').any(|offered| offered == mechanism.as_bytes()) {
            return Err(io::Error::other(format!(
                "the remote offers {:?} and not {mechanism} (PLAIN needs a `username`, and EXTERNAL a `tls.cert` alone)",
                String::from_utf8_lossy(mechanisms.as_bytes())
            )));
        }
        let (client_properties, mechanism, locale) = (self.properties(direction), mechanism.into(), "en_US".into());
        dialogue
            .send(&method!(Connection, connection::StartOk { client_properties, mechanism, response, locale }))
            .await?;
        let method!(Connection, connection::Tune { channel_max, frame_max, .. }) = dialogue.receive().await? else {
            return Err(out_of_turn());
        };

        let channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
        let frame_max =
            if frame_max == 0 { MOST_FRAME_BYTES } else { frame_max.clamp(MIN_FRAME_MAX, MOST_FRAME_BYTES) };
        let heartbeat = self.spec.keepalive_s();
        dialogue.send(&method!(Connection, connection::TuneOk { channel_max, frame_max, heartbeat })).await?;
        dialogue.send(&method!(Connection, connection::Open { virtual_host: short_string(vhost) })).await?;
        let method!(Connection, connection::OpenOk { .. }) = dialogue.receive().await? else {
            return Err(out_of_turn());
        };
        let heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
        Ok(Terms { channel_max, frame_max, heartbeat, is_corelane })
    }

    fn credentials(&self) -> (&'static str, LongString) {
        let has_certificate = self.spec.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
        let password = self.spec.password.as_ref().map(|secret| secret.0.as_str());
        let (user, password) = match self.spec.username.as_deref() {
            Some(user) => (user, password.unwrap_or_default()),
            None if has_certificate => return ("EXTERNAL", "".into()),
            None => ("guest", password.unwrap_or("guest")),
        };
        ("PLAIN", format!("\0{user}\0{password}").into())
    }

    fn properties(&self, direction: &str) -> FieldTable {
        let (mut properties, mut capabilities) = (FieldTable::default(), FieldTable::default());
        for name in CAPABILITIES {
            capabilities.insert(name.into(), AMQPValue::Boolean(true));
        }
        properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
        let name = format!("{} ({direction})", self.client_id);
        for (key, text) in [("product", "corelane"), ("version", env!("CARGO_PKG_VERSION")), ("connection_name", &name)]
        {
            properties.insert(key.into(), AMQPValue::LongString(text.into()));
        }
        // With this, another corelane exchanges trails on the connection.
        properties.insert(short_string(&String::from_utf8_lossy(trail::HEADER)), AMQPValue::Boolean(true));
        properties
    }
}

/// A socket on which the two ends still take turns.
struct Dialogue {
    stream: Stream,
    input: Vec<u8>,
}

impl Dialogue {
    async fn send(&mut self, method: &AMQPClass) -> io::Result<()> {
        let mut out = Vec::new();
        amqp::write_method(&mut out, 0, method);
        self.stream.write_all(&out).await
    }

    async fn receive(&mut self) -> io::Result<AMQPClass> {
        read(&self.receive_payload().await?)
    }

    async fn receive_payload(&mut self) -> io::Result<Vec<u8>> {
        const ADVICE: &str = "is this its AMQP port, and does it want `amqps`?";
        self.stream.flush().await?;
        loop {
            let foreign = |_| io::Error::other(format!("the remote does not speak AMQP 0-9-1 ({ADVICE})"));
            if let Some(frame) = amqp::frame(&self.input, MOST_FRAME_BYTES).map_err(foreign)? {
                let (kind, payload, len) = (frame.kind, frame.payload.to_vec(), frame.total_len);
                self.input.drain(..len);
                if kind != FrameKind::Heartbeat {
                    return Ok(payload);
                }
            } else if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::other(format!("the remote hung up ({ADVICE})")));
            }
        }
    }
}

fn read(payload: &[u8]) -> io::Result<AMQPClass> {
    match amqp::parse_method(payload).map_err(io::Error::other)? {
        method!(Connection, connection::Close { reply_text, .. }) => Err(io::Error::other(format!(
            "{} (check the user, the password and the virtual host)",
            printable(&reply_text)
        ))),
        method => Ok(method),
    }
}

fn out_of_turn() -> io::Error {
    io::Error::other("the remote sent a method out of turn")
}
