//! One `[link.NAME]`.

use std::path::PathBuf;
use std::time::Duration;

use corelane_wire::mqtt::Version;

use super::address::{self, Address, Wire};
use super::entry::{Entry, Table};
use crate::{Compression, KafkaSpec, LinkKind, LinkSpec, Mistake, Sasl, Secret, TlsSpec};

const KEYS: [&str; 8] = ["url", "username", "password", "client_id", "mqtt_version", "keepalive", "tls", "enabled"];
const KAFKA_KEYS: [&str; 5] = ["group", "sasl", "metadata_refresh", "from_beginning", "compression"];
const HINTS: [(&str, &str); 7] = [
    ("vhost", "the virtual host belongs in the URL: amqp://host/vhost"),
    ("host", "the server belongs in `url`"),
    ("port", "the port belongs in `url`"),
    ("heartbeat", "did you mean `keepalive`?"),
    ("version", "did you mean `mqtt_version`?"),
    ("ca", "write tls = { ca = … }"),
    ("verify", "write tls = { verify = … }"),
];

const DEFAULT_KEEPALIVE: Duration = Duration::from_secs(60);
const DEFAULT_METADATA_REFRESH: Duration = Duration::from_secs(300);
const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn read(entry: &Entry<'_>, has_kafka: bool) -> Result<LinkSpec, Mistake> {
    let table = entry.table_with_hints(&[&KEYS[..], &KAFKA_KEYS].concat(), &HINTS)?;
    let url_entry = table.require("url", "\"mqtt://host:1883\"")?;
    let url = url_entry.text()?;
    let address = Address::parse(&url).map_err(|text| url_entry.mistake(text))?;
    if address.wire != Wire::Kafka {
        table.forbid(&KAFKA_KEYS, "only a Kafka link has this key (remove it)")?;
    }
    if matches!(address.wire, Wire::Amqp | Wire::Kafka) {
        table.forbid(&["mqtt_version"], "only an MQTT link has this key (remove it)")?;
    }
    let kind = match address.wire {
        Wire::Mqtt | Wire::WebSocket => {
            LinkKind::Mqtt { version: mqtt_version(&table)?, websocket_path: address.websocket_path() }
        }
        Wire::Amqp => LinkKind::Amqp { vhost: address.vhost().map_err(|text| url_entry.mistake(text))? },
        Wire::Kafka if has_kafka => LinkKind::Kafka(kafka(&table)?),
        Wire::Kafka => {
            return Err(url_entry.mistake("this build has no Kafka support (build with `--features kafka`)"));
        }
    };
    if !matches!(kind, LinkKind::Mqtt { version: Version::V5, .. }) && table.get("username").is_none() {
        table.forbid(&["password"], "a password needs a user (add username = \"…\")")?;
    }
    let keepalive = table.read("keepalive", |entry| entry.duration(Duration::from_secs(1)..=18 * HOUR))?;
    Ok(LinkSpec {
        enabled: table.read("enabled", Entry::flag)?.unwrap_or(true),
        url: address::without_query(&url).into(),
        username: table.read("username", login_text)?,
        password: table.read("password", login_text)?.map(Secret),
        client_id: table.read("client_id", |entry| entry.filled_text().and_then(|_| login_text(entry)))?,
        keepalive: keepalive.unwrap_or(DEFAULT_KEEPALIVE),
        tls: tls(&table, &address)?,
        servers: address.servers,
        kind,
    })
}

fn login_text(entry: &Entry<'_>) -> Result<String, Mistake> {
    let text = entry.text()?;
    if text.len() > u16::MAX.into() || text.contains('\0') {
        return Err(entry.mistake("a login cannot carry it (give UTF-8 text of at most 65,535 bytes, without NUL)"));
    }
    Ok(text)
}

fn mqtt_version(table: &Table<'_>) -> Result<Version, Mistake> {
    let versions = [("3.1", Version::V31), ("3.1.1", Version::V311), ("5", Version::V5)];
    Ok(table.read("mqtt_version", |entry| entry.choice(&versions))?.unwrap_or(Version::V311))
}

fn kafka(table: &Table<'_>) -> Result<KafkaSpec, Mistake> {
    let mechanisms =
        [("plain", Sasl::Plain), ("scram-sha-256", Sasl::ScramSha256), ("scram-sha-512", Sasl::ScramSha512)];
    let codecs = [
        ("none", Compression::None),
        ("gzip", Compression::Gzip),
        ("snappy", Compression::Snappy),
        ("lz4", Compression::Lz4),
        ("zstd", Compression::Zstd),
    ];
    table.forbid(&["keepalive"], "a Kafka link has no keep-alive (remove it)")?;
    let sasl = table.read("sasl", |entry| entry.choice(&mechanisms))?;
    if sasl.is_none() {
        table.forbid(&["username", "password"], "Kafka logs in by SASL (add sasl = \"scram-sha-512\" or \"plain\")")?;
    } else if table.get("password").is_none() {
        table.forbid(&["username"], "SASL needs a password too (add `password`)")?;
    }
    let refresh = table.read("metadata_refresh", |entry| entry.duration(Duration::from_millis(100)..=HOUR))?;
    Ok(KafkaSpec {
        group: table.read("group", Entry::name)?.unwrap_or_else(|| "corelane".into()),
        sasl,
        metadata_refresh: refresh.unwrap_or(DEFAULT_METADATA_REFRESH),
        from_beginning: table.read("from_beginning", Entry::flag)?.unwrap_or(false),
        compression: table.read("compression", |entry| entry.choice(&codecs))?.unwrap_or(Compression::None),
    })
}

fn tls(link: &Table<'_>, address: &Address) -> Result<Option<TlsSpec>, Mistake> {
    let Some(entry) = link.get("tls") else {
        return Ok(address.is_secure.then_some(TlsSpec { ca: None, identity: None, server_name: None, verify: true }));
    };
    let scheme = address.scheme;
    if entry.flag() == Ok(false) {
        let conflict = || entry.mistake(format!("{scheme}:// means TLS (remove this key, or change the URL)"));
        return if address.is_secure { Err(conflict()) } else { Ok(None) };
    }
    let table = entry.table(&["ca", "cert", "key", "server_name", "verify"])?;
    if !address.is_secure && address.wire != Wire::Kafka {
        return Err(entry.mistake(format!("{scheme}:// means no TLS (start the URL with {scheme}s://)")));
    }
    if address.wire == Wire::Kafka {
        table.forbid(&["server_name"], "each Kafka broker must prove the name that it advertises (remove this key)")?;
    }
    let path = |key| table.read(key, |entry| entry.filled_text().map(PathBuf::from));
    let identity = match (path("cert")?, path("key")?) {
        (None, None) => None,
        (Some(cert), Some(key)) => Some((cert, key)),
        _ => return Err(entry.mistake("`cert` and `key` go together (give both; they may be the same file)")),
    };
    Ok(Some(TlsSpec {
        ca: path("ca")?,
        identity,
        server_name: table.read("server_name", Entry::name)?,
        verify: table.read("verify", Entry::flag)?.unwrap_or(true),
    }))
}
