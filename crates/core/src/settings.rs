//! The settings that shape routing and limits. They do not change while the router runs.

use crate::access::Password;
use crate::ids::Millis;

#[derive(Clone, Debug)]
pub struct Settings {
    pub shards: u16,
    /// For the whole process.
    pub memory_limit_bytes: usize,
    /// The largest body or payload.
    pub max_message_bytes: usize,
    pub max_topic_levels: usize,
    pub login_timeout_ms: Millis,
    /// What one connection may send before it has logged in.
    pub max_login_bytes: usize,
    /// How long an AMQP consumer may leave a delivery unacknowledged.
    pub consumer_timeout_ms: Millis,
    /// The backlog past which an MQTT subscriber misses QoS 0 messages.
    pub qos0_backlog_bytes: u64,
    /// The longest that an absent MQTT session is kept.
    pub max_session_expiry_s: Option<u32>,
    /// The limit of each backlog that has none of its own. Its oldest messages make room.
    pub default_backlog_bytes: Option<u64>,
    pub mqtt_exchange: String,
    pub mqtt_vhost: String,
    /// How often `$SYS` topics are refreshed while a client subscribes to them.
    pub sys_interval_ms: Millis,
    /// The administrator of a new data directory, in place of `guest`.
    pub first_user: Option<(String, Password)>,
    /// A client that gives no user name logs in as the common name of its certificate.
    pub certificate_login: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shards: 1,
            memory_limit_bytes: 1 << 30,
            max_message_bytes: 16 << 20,
            max_topic_levels: 256,
            login_timeout_ms: 10_000,
            max_login_bytes: 1 << 20,
            consumer_timeout_ms: 30 * 60_000,
            qos0_backlog_bytes: 1 << 30,
            max_session_expiry_s: None,
            default_backlog_bytes: None,
            mqtt_exchange: "amq.topic".into(),
            mqtt_vhost: "/".into(),
            sys_interval_ms: 10_000,
            first_user: None,
            certificate_login: false,
        }
    }
}

/// How the memory limit is shared out. What is left is for the program, its tables and its connections.
impl Settings {
    /// Each shard's waiting and unacknowledged messages.
    pub fn message_budget_bytes(&self) -> usize {
        self.memory_limit_bytes / 4 / usize::from(self.shards)
    }

    /// Each shard's output that sockets have not taken yet.
    pub fn output_budget_bytes(&self) -> usize {
        self.memory_limit_bytes / 16 / usize::from(self.shards)
    }

    /// Each shard's very large packets that are still arriving.
    pub fn upload_budget_bytes(&self) -> usize {
        self.memory_limit_bytes / 4 / usize::from(self.shards)
    }

    /// What one shard may have on its way to the disk, or along one lane, before it holds the publishers.
    pub fn transit_budget_bytes(&self) -> usize {
        (self.memory_limit_bytes / 32 / usize::from(self.shards).pow(2)).clamp(256 << 10, 8 << 20)
    }

    pub fn store_budget_bytes(&self) -> usize {
        (self.memory_limit_bytes / 4).min(128 << 20)
    }
}
