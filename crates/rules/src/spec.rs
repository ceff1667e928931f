//! Links and routes as the user has described them, checked and with their defaults filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use corelane_wire::mqtt::{QoS, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub links: BTreeMap<String, LinkSpec>,
    pub routes: BTreeMap<String, RouteSpec>,
    pub remote_control: Option<RemoteControlSpec>,
}

/// A password that has been read from wherever it is kept. It cannot be printed by accident.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LinkSpec {
    pub enabled: bool,
    /// Without any user name or password, so it may be shown.
    pub url: String,
    /// Only Kafka has more than one.
    pub servers: Vec<Server>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// With none, the router makes one that is the same at every start.
    pub client_id: Option<String>,
    /// MQTT's keep-alive, or AMQP's heartbeat.
    pub keepalive: Duration,
    pub tls: Option<TlsSpec>,
    pub kind: LinkKind,
}

impl LinkSpec {
    /// As both protocols send it.
    pub fn keepalive_s(&self) -> u16 {
        self.keepalive.as_millis().div_ceil(1000).try_into().unwrap_or(u16::MAX)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsSpec {
    /// With none, the system's roots are trusted.
    pub ca: Option<PathBuf>,
    /// The client's certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<String>,
    pub verify: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LinkKind {
    Mqtt { version: Version, websocket_path: Option<String> },
    Amqp { vhost: String },
    Kafka(KafkaSpec),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaSpec {
    pub group: String,
    pub sasl: Option<Sasl>,
    pub metadata_refresh: Duration,
    pub from_beginning: bool,
    pub compression: Compression,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sasl {
    Plain,
    ScramSha256,
    ScramSha512,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RouteSpec {
    pub enabled: bool,
    pub from: Source,
    /// `where`.
    pub condition: Option<String>,
    pub split: bool,
    pub flatten: bool,
    /// A string is a template.
    pub set: Vec<(String, serde_json::Value)>,
    pub batch: Option<Batching>,
    pub to: Target,
    pub otherwise: Option<Target>,
    /// A route that was made or changed from afar has this user's permissions.
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batching {
    pub max: usize,
    pub within: Duration,
}

/// Which broker one end of a route is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    Local { vhost: String },
    Link(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub side: Side,
    pub qos: QoS,
    pub kind: SourceKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SourceKind {
    /// An MQTT filter whose wildcards may have names. On an AMQP link it stands for a binding to `amq.topic`.
    Topic(String),
    Exchange {
        name: String,
        binding_key: String,
    },
    Queue(String),
    KafkaTopic(String),
    /// A regular expression over Kafka's topic names.
    KafkaPattern(String),
    Signals {
        signals: Vec<SignalSpec>,
        every: Option<Duration>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum SignalSpec {
    /// `field` is a dotted path into the payload.
    Named {
        topic: String,
        field: String,
    },
    Regex {
        regex: String,
        topics: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub side: Side,
    /// A topic becomes a routing key there, so a dot in a value would add a word.
    pub is_amqp_link: bool,
    pub qos: QoS,
    /// With none, the source's flag is kept.
    pub retain: Option<bool>,
    /// A template.
    pub priority: Option<String>,
    pub place: Place,
}

/// Each `Option` is a template. With none, the source's is kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// On an AMQP link it stands for a routing key on `amq.topic`.
    Topic(Option<String>),
    Exchange {
        name: String,
        routing_key: Option<String>,
    },
    Queue(String),
    Kafka {
        topic: Option<String>,
        key: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteControlSpec {
    pub side: Side,
    pub user: String,
    pub allow_links: bool,
    pub twin_topic: String,
    /// The topics of the requests, and of the responses.
    pub task_topics: Option<(String, String)>,
}

impl RemoteControlSpec {
    pub fn topics(&self) -> impl Iterator<Item = &String> {
        let task_topics = self.task_topics.iter().flat_map(|(requests, responses)| [requests, responses]);
        task_topics.chain([&self.twin_topic])
    }
}

/// Something wrong with a link or a route.
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    /// The keys that lead to it, such as `route`, `jobs`, `where`.
    pub path: Vec<String>,
    /// The cause, and the likely fix.
    pub text: String,
}

impl Mistake {
    pub(crate) fn at<const N: usize>(path: [&str; N], text: impl Into<String>) -> Self {
        Self { path: path.map(String::from).into(), text: text.into() }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}", self.path.join(".").escape_debug(), self.text)
    }
}

impl std::error::Error for Mistake {}
