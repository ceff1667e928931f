//! A link's description as librdkafka's properties.

use std::sync::Arc;
use std::time::Duration;

use corelane_rules::{Compression, KafkaSpec, LinkSpec, Sasl, Server, TlsSpec};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

/// Below this the topic's own limit decides. A broker answers a request of over 100 MiB only by closing the connection.
const MOST_RECORD_BYTES: usize = 64 << 20;

pub(super) struct Settings {
    pub link: Arc<str>,
    pub kafka: KafkaSpec,
    /// It holds the password, and must not be printed.
    connection: ClientConfig,
}

impl Settings {
    pub fn new(link: Arc<str>, spec: &LinkSpec, kafka: &KafkaSpec, client_id: &str) -> Self {
        let protocol = match (kafka.sasl, &spec.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut connection = ClientConfig::new();
        connection
            .set_log_level(RDKafkaLogLevel::Warning)
            .set("bootstrap.servers", spec.servers.iter().map(Server::to_string).collect::<Vec<_>>().join(","))
            .set("client.id", client_id)
            .set("security.protocol", protocol)
            .set("socket.keepalive.enable", "true")
            .set("socket.timeout.ms", "30000")
            .set("reconnect.backoff.max.ms", "5000")
            .set("enable.metrics.push", "false");
        if let Some(sasl) = kafka.sasl {
            connection
                .set("sasl.mechanism", mechanism(sasl))
                .set("sasl.username", spec.username.as_deref().unwrap_or_default())
                .set("sasl.password", spec.password.as_ref().map_or("", |secret| &secret.0));
        }
        if let Some(tls) = &spec.tls {
            set_tls(&mut connection, tls, &link);
        }
        Self { link, kafka: kafka.clone(), connection }
    }

    pub fn for_scout(&self) -> ClientConfig {
        self.connection.clone()
    }

    pub fn for_consumer(&self) -> ClientConfig {
        let mut config = self.with_refresh_within(Duration::from_secs(3600));
        config
            .set("group.id", &self.kafka.group)
            // The default is due to change, and the newer protocol takes none of the next three settings.
            .set("group.protocol", "classic")
            // `range` would give every topic of one partition to the same router.
            .set("partition.assignment.strategy", "roundrobin,range")
            // The least that a broker allows by default. Heartbeats come from a thread that the router never holds up.
            .set("session.timeout.ms", "6000")
            .set("heartbeat.interval.ms", "1000")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            // Where to skip to is decided in `start`. Any other partition without a valid offset is read whole.
            .set("auto.offset.reset", "earliest")
            // Only what the source has stored is committed: at this interval, at a rebalance and on closing.
            .set("enable.auto.offset.store", "false")
            .set("auto.commit.interval.ms", "200")
            .set("queued.min.messages", "10000")
            .set("queued.max.messages.kbytes", "4096")
            .set("fetch.max.bytes", "2097152")
            .set("fetch.queue.backoff.ms", "20");
        config
    }

    pub fn for_producer(&self) -> ClientConfig {
        // A topic that was missing or forbidden counts as such until the next refresh.
        let mut config = self.with_refresh_within(Duration::from_secs(5));
        config
            .set("enable.idempotence", "true")
            .set("acks", "all")
            // The broker must give up on its replicas, and say so, before the socket times out.
            .set("request.timeout.ms", "20000")
            .set("partitioner", "murmur2_random")
            .set("compression.type", codec(self.kafka.compression))
            .set("message.max.bytes", MOST_RECORD_BYTES.to_string())
            // If records timed out one by one, a later one could overtake. The sink gives up on all at once.
            .set("message.timeout.ms", "0")
            .set("topic.metadata.propagation.max.ms", "3000");
        config
    }

    fn with_refresh_within(&self, most: Duration) -> ClientConfig {
        let interval = self.kafka.metadata_refresh.clamp(Duration::from_secs(1), most);
        let mut config = self.connection.clone();
        config.set("topic.metadata.refresh.interval.ms", interval.as_millis().to_string());
        config
    }
}

/// Why a client cannot be made. The error's own text would quote a rejected value, which may be the password.
pub(super) fn creation_failure(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, _, property, _) => format!("the Kafka client does not accept its `{property}`"),
        KafkaError::ClientCreation(cause) => format!("cannot set up the Kafka client: {cause}"),
        other => format!("cannot set up the Kafka client: {other}"),
    }
}

fn set_tls(config: &mut ClientConfig, tls: &TlsSpec, link: &str) {
    if let Some(ca) = &tls.ca {
        config.set("ssl.ca.location", ca.to_string_lossy());
    }
    if let Some((certificate, key)) = &tls.identity {
        config.set("ssl.certificate.location", certificate.to_string_lossy());
        config.set("ssl.key.location", key.to_string_lossy());
    }
    if !tls.verify {
        tracing::warn!("link {link:?} has `verify = false`, so anyone can pose as its brokers");
        config.set("enable.ssl.certificate.verification", "false");
        config.set("ssl.endpoint.identification.algorithm", "none");
    }
}

fn mechanism(sasl: Sasl) -> &'static str {
    match sasl {
        Sasl::Plain => "PLAIN",
        Sasl::ScramSha256 => "SCRAM-SHA-256",
        Sasl::ScramSha512 => "SCRAM-SHA-512",
    }
}

fn codec(compression: Compression) -> &'static str {
    match compression {
        Compression::None => "none",
        Compression::Gzip => "gzip",
        Compression::Snappy => "snappy",
        Compression::Lz4 => "lz4",
        Compression::Zstd => "zstd",
    }
}
