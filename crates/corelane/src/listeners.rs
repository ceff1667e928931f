//! The listeners: their settings, their certificates, and opening them.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::ValueEnum;
use corelane_core::Protocol;
use corelane_io::{CertificateFiles, Certificates, ClientCertificate, Listener, Transport};

#[derive(clap::Args)]
pub struct ListenerOptions {
    /// The address of every listener that has none of its own
    #[arg(long, env = "CORELANE_BIND", value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// MQTT: HOST:PORT, a port, or `off` [default: 1883]
    #[arg(long, env = "CORELANE_MQTT", value_name = "ADDR", value_parser = parse_address)]
    mqtt: Option<Address>,
    /// AMQP 0-9-1 [default: 5672]
    #[arg(long, env = "CORELANE_AMQP", value_name = "ADDR", value_parser = parse_address)]
    amqp: Option<Address>,
    /// MQTT over WebSocket, on /ws and /mqtt [default: 15675, if it is free]
    #[arg(long, env = "CORELANE_WS", value_name = "ADDR", value_parser = parse_address)]
    ws: Option<Address>,
    /// MQTT over TLS [default with a certificate: 8883]
    #[arg(long, env = "CORELANE_MQTTS", value_name = "ADDR", value_parser = parse_address)]
    mqtts: Option<Address>,
    /// AMQP over TLS [default with a certificate: 5671]
    #[arg(long, env = "CORELANE_AMQPS", value_name = "ADDR", value_parser = parse_address)]
    amqps: Option<Address>,
    /// MQTT over WebSocket over TLS [default with a certificate: 15676, if it is free]
    #[arg(long, env = "CORELANE_WSS", value_name = "ADDR", value_parser = parse_address)]
    wss: Option<Address>,
    /// The server's certificate, then its intermediates, in PEM; read again when it changes
    #[arg(long, env = "CORELANE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "CORELANE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authorities that sign client certificates, in PEM
    #[arg(long, env = "CORELANE_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// The listeners that refuse a client with no certificate, such as mqtts,amqps
    #[arg(long, env = "CORELANE_TLS_REQUIRE_CLIENT_CERT", value_name = "LISTENERS", value_delimiter = ',')]
    #[arg(ignore_case = true, requires = "tls_client_ca")]
    tls_require_client_cert: Vec<TlsListener>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TlsListener {
    Mqtts,
    Amqps,
    Wss,
}

#[derive(Clone, Copy)]
enum Address {
    Off,
    Port(u16),
    Whole(SocketAddr),
}

fn parse_address(text: &str) -> Result<Address, &'static str> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("off") {
        return Ok(Address::Off);
    }
    let whole = || text.to_socket_addrs().ok()?.next().map(Address::Whole);
    let port = text.trim_start_matches(':').parse().ok().map(Address::Port);
    port.or_else(whole).ok_or("give HOST:PORT, a port, or `off`")
}

impl ListenerOptions {
    pub fn load_certificates(&self) -> Result<Option<Certificates>> {
        let pair = self.tls_cert.clone().zip(self.tls_key.clone());
        let files = pair.map(|(chain, key)| CertificateFiles { chain, key, client_ca: self.tls_client_ca.clone() });
        Ok(files.map(Certificates::load).transpose()?)
    }

    /// Opens the listeners. Each comes with the name of its flag.
    pub fn open(&self, certificates: Option<&Certificates>) -> Result<Vec<(&'static str, Listener)>> {
        use Protocol::{Amqp, Mqtt};
        let mut listeners = Vec::new();
        for (flag, given, default_port, protocol, websocket, secure) in [
            ("mqtt", self.mqtt, 1883, Mqtt, false, None),
            ("amqp", self.amqp, 5672, Amqp, false, None),
            ("ws", self.ws, 15675, Mqtt, true, None),
            ("mqtts", self.mqtts, 8883, Mqtt, false, Some(TlsListener::Mqtts)),
            ("amqps", self.amqps, 5671, Amqp, false, Some(TlsListener::Amqps)),
            ("wss", self.wss, 15676, Mqtt, true, Some(TlsListener::Wss)),
        ] {
            let address = match given.unwrap_or(Address::Port(default_port)) {
                Address::Off => continue,
                Address::Port(port) => (self.bind, port).into(),
                Address::Whole(address) => address,
            };
            let tls = match (secure, certificates) {
                (None, _) => None,
                (Some(_), None) if given.is_none() => continue,
                (Some(_), None) => bail!("--{flag} needs a certificate (give one with --tls-cert and --tls-key)"),
                (Some(listener), Some(certificates)) => {
                    let is_required = self.tls_require_client_cert.contains(&listener);
                    let client = if is_required { ClientCertificate::Required } else { ClientCertificate::Optional };
                    Some(certificates.tls(client)?)
                }
            };
            let cause = match corelane_io::listen(address) {
                Ok(socket) => {
                    listeners.push((flag, Listener { socket, protocol, transport: Transport { tls, websocket } }));
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    "address in use (is another broker running?".into()
                }
                Err(error) => format!("{error} (is it an address of this machine that you may use?"),
            };
            let complaint = format!("cannot listen on {address}: {cause} choose one with --{flag})");
            // Someone who runs a second router and never asked for WebSocket should not have to think of it.
            if !websocket || given.is_some() {
                bail!(complaint);
            }
            tracing::warn!("going on without WebSocket: {complaint}");
        }
        Ok(listeners)
    }
}
