//! The listeners: their settings, their certificates, and opening them.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use corelane_admin::HttpListener;
use corelane_core::Protocol;
use corelane_io::{CertificateFiles, Certificates, ClientCertificate, Listener, Tls, Transport};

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
    /// The web console, the management API and /metrics [default: 15672, if it is free]
    #[arg(long, env = "CORELANE_HTTP", value_name = "ADDR", value_parser = parse_address)]
    http: Option<Address>,
    /// MQTT over TLS [default with a certificate: 8883]
    #[arg(long, env = "CORELANE_MQTTS", value_name = "ADDR", value_parser = parse_address)]
    mqtts: Option<Address>,
    /// AMQP over TLS [default with a certificate: 5671]
    #[arg(long, env = "CORELANE_AMQPS", value_name = "ADDR", value_parser = parse_address)]
    amqps: Option<Address>,
    /// MQTT over WebSocket over TLS [default with a certificate: 15676, if it is free]
    #[arg(long, env = "CORELANE_WSS", value_name = "ADDR", value_parser = parse_address)]
    wss: Option<Address>,
    /// The web console, the management API and /metrics over TLS [default with a certificate: 15671, if it is free]
    #[arg(long, env = "CORELANE_HTTPS", value_name = "ADDR", value_parser = parse_address)]
    https: Option<Address>,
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
    /// Let MQTT clients with no user name, and AMQP's EXTERNAL, log in as their certificate's common name
    #[arg(long, env = "CORELANE_TLS_CERT_LOGIN", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    tls_cert_login: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TlsListener {
    Mqtts,
    Amqps,
    Wss,
    Https,
}

#[derive(Default)]
pub struct Listeners {
    pub messaging: Vec<Listener>,
    pub http: Vec<HttpListener>,
    pub opened: Vec<Opened>,
}

pub struct Opened {
    pub flag: &'static str,
    pub rabbitmq_name: &'static str,
    pub address: SocketAddr,
}

#[derive(Clone, Copy)]
enum Service {
    Plain(Protocol),
    WebSocket,
    Http,
}

struct Planned {
    listener: Opened,
    service: Service,
    tls: Option<Tls>,
    /// Someone who runs a second router and never asked for this listener should not have to think of it.
    is_dispensable: bool,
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

    pub fn certificate_login(&self) -> Result<bool> {
        if self.tls_cert_login && self.tls_client_ca.is_none() {
            bail!("--tls-cert-login needs the authority that signs client certificates (give it with --tls-client-ca)");
        }
        Ok(self.tls_cert_login)
    }

    /// All that can be known without taking a port.
    pub fn check(&self) -> Result<()> {
        self.plan(self.load_certificates()?.as_ref()).map(drop)
    }

    pub fn open(&self, certificates: Option<&Certificates>) -> Result<Listeners> {
        let mut listeners = Listeners::default();
        for Planned { listener, service, tls, is_dispensable } in self.plan(certificates)? {
            let socket = match listen(&listener) {
                Err(complaint) if is_dispensable => {
                    tracing::warn!("going on without the {} listener: {complaint}", listener.flag.to_uppercase());
                    continue;
                }
                outcome => outcome?,
            };
            listeners.opened.push(Opened { address: socket.local_addr()?, ..listener });
            let (protocol, websocket) = match service {
                Service::Plain(protocol) => (protocol, false),
                Service::WebSocket => (Protocol::Mqtt, true),
                Service::Http => {
                    listeners.http.push(HttpListener { socket, tls });
                    continue;
                }
            };
            listeners.messaging.push(Listener { socket, protocol, transport: Transport { tls, websocket } });
        }
        Ok(listeners)
    }

    fn plan(&self, certificates: Option<&Certificates>) -> Result<Vec<Planned>> {
        use Protocol::{Amqp, Mqtt};
        use Service::{Http, Plain, WebSocket};
        let mut plan = Vec::new();
        for (flag, rabbitmq_name, given, default_port, service, secure) in [
            ("mqtt", "mqtt", self.mqtt, 1883, Plain(Mqtt), None),
            ("amqp", "amqp", self.amqp, 5672, Plain(Amqp), None),
            ("ws", "http/web-mqtt", self.ws, 15675, WebSocket, None),
            ("http", "http", self.http, 15672, Http, None),
            ("mqtts", "mqtt/ssl", self.mqtts, 8883, Plain(Mqtt), Some(TlsListener::Mqtts)),
            ("amqps", "amqp/ssl", self.amqps, 5671, Plain(Amqp), Some(TlsListener::Amqps)),
            ("wss", "https/web-mqtt", self.wss, 15676, WebSocket, Some(TlsListener::Wss)),
            ("https", "https", self.https, 15671, Http, Some(TlsListener::Https)),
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
            let is_dispensable = given.is_none() && !matches!(service, Plain(_));
            plan.push(Planned { listener: Opened { flag, rabbitmq_name, address }, service, tls, is_dispensable });
        }
        Ok(plan)
    }
}

fn listen(&Opened { flag, address, .. }: &Opened) -> Result<TcpListener> {
    corelane_io::listen(address).map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::AddrInUse => "address in use (is another broker running?".into(),
            _ => format!("{error} (is it an address of this machine that you may use?"),
        };
        anyhow!("cannot listen on {address}: {cause} choose one with --{flag})")
    })
}
