//! The settings of `corelane serve`. Each field here is a flag, an environment variable and a key of the file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use corelane_core::Settings;
use corelane_core::access::Password;
use corelane_io::Driver;
use sysinfo::{MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::first_user::FirstUserOptions;
use crate::listeners::ListenerOptions;
use crate::logging;

const MOST_SHARDS: u16 = 1024;
const LEAST_MEMORY: ByteSize = ByteSize::mib(32);
const LEAST_DISK: ByteSize = ByteSize::mib(16);
/// The most that an MQTT packet can carry, with room for its topic and properties.
const LARGEST_MESSAGE: ByteSize = ByteSize::mib(255);

#[derive(clap::Args)]
pub struct ServeOptions {
    /// A TOML file of these settings; a flag beats the environment, which beats the file
    #[arg(long, env = "CORELANE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Users, virtual hosts, queues and the rest to import at the start, in the JSON that RabbitMQ exports
    #[arg(long, env = "CORELANE_DEFINITIONS", value_name = "FILE")]
    pub definitions: Option<PathBuf>,
    /// Where messages, sessions and definitions are kept
    #[arg(long, env = "CORELANE_DATA_DIR", value_name = "DIR", default_value = "./corelane-data")]
    pub data_dir: PathBuf,
    /// Threads that route messages [default: one for each CPU that the process may use]
    #[arg(long, env = "CORELANE_SHARDS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_SHARDS.into()))]
    shards: Option<u16>,
    /// How sockets are driven: auto, uring, epoll or glommio
    #[arg(long, env = "CORELANE_IO", value_name = "DRIVER", default_value = "auto", value_parser = parse_driver)]
    pub io: DriverChoice,
    /// The least severe lines to log: error, warn, info or debug
    #[arg(long, env = "CORELANE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// Lines for people, or a JSON object a line
    #[arg(long, env = "CORELANE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: logging::Format,
    #[command(flatten, next_help_heading = "Listeners")]
    pub listeners: ListenerOptions,
    #[command(flatten, next_help_heading = "First administrator")]
    first_user: FirstUserOptions,
    #[command(flatten, next_help_heading = "Limits")]
    pub limits: LimitOptions,
    #[command(flatten, next_help_heading = "MQTT")]
    mqtt: MqttOptions,
}

#[derive(clap::Args)]
pub struct LimitOptions {
    /// Memory for messages and buffers; backlogs beyond it wait on disk [default: 40% of the cgroup's or the machine's]
    #[arg(long, env = "CORELANE_MEMORY_LIMIT", value_name = "SIZE", value_parser = |text: &str| parse_size(text, LEAST_MEMORY, ByteSize(u64::MAX)))]
    memory_limit: Option<ByteSize>,
    /// The most that the data directory may hold [default: what the file system has]
    #[arg(long, env = "CORELANE_DISK_LIMIT", value_name = "SIZE", value_parser = |text: &str| parse_size(text, LEAST_DISK, ByteSize(u64::MAX)))]
    pub disk_limit: Option<ByteSize>,
    /// The largest message body
    #[arg(long, env = "CORELANE_MAX_MESSAGE_SIZE", value_name = "SIZE", default_value = "16MiB", value_parser = |text: &str| parse_size(text, ByteSize(1), LARGEST_MESSAGE))]
    max_message_size: ByteSize,
    /// The most levels in an MQTT topic or filter
    #[arg(long, env = "CORELANE_MAX_TOPIC_LEVELS", value_name = "N", default_value = "256", value_parser = clap::value_parser!(u16).range(1..))]
    max_topic_levels: u16,
    /// How long a connection may take to log in
    #[arg(long, env = "CORELANE_LOGIN_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    login_timeout: Duration,
    /// What a connection may send before it has logged in
    #[arg(long, env = "CORELANE_MAX_LOGIN_SIZE", value_name = "SIZE", default_value = "1MiB", value_parser = |text: &str| parse_size(text, ByteSize::kib(8), LARGEST_MESSAGE))]
    max_login_size: ByteSize,
    /// How long an AMQP consumer may leave a delivery unacknowledged
    #[arg(long, env = "CORELANE_CONSUMER_TIMEOUT", value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    consumer_timeout: Duration,
    /// The size of any backlog with no limit of its own; its oldest messages make room [default: none]
    #[arg(long, env = "CORELANE_DEFAULT_BACKLOG_LIMIT", value_name = "SIZE", value_parser = parse_any_size)]
    default_backlog_limit: Option<ByteSize>,
}

#[derive(clap::Args)]
struct MqttOptions {
    /// The topic exchange that MQTT publishes to and subscribes on
    #[arg(long, env = "CORELANE_MQTT_EXCHANGE", value_name = "NAME", default_value = "amq.topic", value_parser = parse_name)]
    mqtt_exchange: String,
    /// The virtual host of MQTT clients whose login names none
    #[arg(long, env = "CORELANE_MQTT_VHOST", value_name = "NAME", default_value = "/", value_parser = parse_name)]
    mqtt_vhost: String,
    /// The longest that an absent session is kept [default: as long as its client asks]
    #[arg(long, env = "CORELANE_MQTT_MAX_SESSION_EXPIRY", value_name = "TIME", value_parser = parse_duration)]
    mqtt_max_session_expiry: Option<Duration>,
    /// The backlog past which a subscriber misses QoS 0 messages
    #[arg(long, env = "CORELANE_MQTT_QOS0_BACKLOG_LIMIT", value_name = "SIZE", default_value = "1GiB", value_parser = parse_any_size)]
    mqtt_qos0_backlog_limit: ByteSize,
    /// How often $SYS topics are refreshed while a client subscribes to them
    #[arg(long, env = "CORELANE_MQTT_SYS_INTERVAL", value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    mqtt_sys_interval: Duration,
}

impl ServeOptions {
    pub fn settings(&self) -> Result<Settings> {
        let (limits, mqtt) = (&self.limits, &self.mqtt);
        let memory_limit = limits.memory_limit.map_or_else(default_memory_limit, Ok)?;
        let first_user = self.first_user.credentials()?;
        Ok(Settings {
            shards: self.shards.unwrap_or_else(|| corelane_io::default_shard_count().min(MOST_SHARDS.into()) as u16),
            memory_limit_bytes: memory_limit.as_u64().try_into().unwrap_or(usize::MAX),
            max_message_bytes: limits.max_message_size.as_u64() as usize,
            max_topic_levels: limits.max_topic_levels.into(),
            login_timeout_ms: limits.login_timeout.as_millis() as u64,
            max_login_bytes: limits.max_login_size.as_u64() as usize,
            consumer_timeout_ms: limits.consumer_timeout.as_millis() as u64,
            qos0_backlog_bytes: mqtt.mqtt_qos0_backlog_limit.as_u64(),
            max_session_expiry_s: mqtt.mqtt_max_session_expiry.map(|expiry| expiry.as_secs() as u32),
            default_backlog_bytes: limits.default_backlog_limit.map(|limit| limit.as_u64()),
            mqtt_exchange: mqtt.mqtt_exchange.clone(),
            mqtt_vhost: mqtt.mqtt_vhost.clone(),
            sys_interval_ms: mqtt.mqtt_sys_interval.as_millis() as u64,
            first_user: first_user.map(|(name, password)| (name, Password::hash(password.as_bytes()))),
            certificate_login: self.listeners.certificate_login()?,
        })
    }
}

fn default_memory_limit() -> Result<ByteSize> {
    let total = usable_memory_bytes()
        .map_err(|cause| anyhow!("cannot tell how much memory there is: {cause} (give --memory-limit)"))?;
    Ok(ByteSize(total / 5 * 2).max(LEAST_MEMORY))
}

/// A service's limit is on its own cgroup or one above it, which the system's figures leave out.
fn usable_memory_bytes() -> Result<u64, sysinfo::Error> {
    let (mut system, pid) = (System::new()?, sysinfo::get_current_pid()?);
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let limits = system.process(pid).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
    Ok(limits.map_or(system.total_memory(), |limits| limits.total_memory))
}

/// With no driver, the best that works.
#[derive(Clone, Copy)]
pub struct DriverChoice(pub Option<Driver>);

fn parse_driver(text: &str) -> Result<DriverChoice, &'static str> {
    match &*text.trim().to_lowercase() {
        "auto" => Ok(DriverChoice(None)),
        name => {
            name.parse().map(|driver| DriverChoice(Some(driver))).map_err(|_| "choose auto, uring, epoll or glommio")
        }
    }
}

fn parse_any_size(text: &str) -> Result<ByteSize, String> {
    text.trim().parse().map_err(|_| "give a size such as 512MiB or 2GB".into())
}

fn parse_size(text: &str, least: ByteSize, most: ByteSize) -> Result<ByteSize, String> {
    match parse_any_size(text)? {
        size if size < least => Err(format!("{size} is too small: the least is {least}")),
        size if size > most => Err(format!("{size} is too large: the most is {most}")),
        size => Ok(size),
    }
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..Duration::from_secs(u32::MAX.into());
    let duration = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    duration
        .filter(|duration| allowed.contains(duration))
        .ok_or("give a time with its unit, such as 30s or 7d, of 100ms or more")
}

pub fn parse_name(text: &str) -> Result<String, &'static str> {
    (1..=255).contains(&text.len()).then(|| text.to_owned()).ok_or("a name has 1 to 255 bytes")
}
