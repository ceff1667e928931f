//! The totals behind the overview, the status and the metrics.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use corelane_core::report::{Dialect, Load, Pace, Space, Traffic};
use corelane_core::{Millis, Node, VhostId};
use corelane_io::Operator;
use serde_json::{Value, json};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Default)]
pub struct Vitals {
    pub mqtt_connections: u64,
    pub amqp_connections: u64,
    pub channels: u64,
    pub held_publishers: u64,
    /// Without those of MQTT sessions.
    pub queues: u64,
    pub session_queues: u64,
    pub consumers: u64,
    pub load: Load,
    pub traffic: Traffic,
    /// For each shard, how long it took to turn to the question.
    pub lags: Vec<Duration>,
}

impl Vitals {
    /// Counts the queues of the virtual hosts that are covered, and the connections of the users who are watched.
    pub fn of_part(
        operator: &Operator,
        covers: impl Fn(VhostId) -> bool + Send + Sync + 'static,
        watches: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        let asked_at = Instant::now();
        let parts = operator.on_shards(move |shard| {
            let mut part = Self { lags: vec![asked_at.elapsed()], ..Self::default() };
            for connection in shard.connections().filter(|c| covers(c.client.vhost) && watches(&c.client.user)) {
                part.held_publishers += u64::from(connection.pace == Pace::Blocked);
                match connection.client.dialect {
                    Dialect::Mqtt { .. } => part.mqtt_connections += 1,
                    Dialect::Amqp { channels, .. } => {
                        part.amqp_connections += 1;
                        part.channels += channels as u64;
                    }
                }
            }
            for queue in shard.queues().filter(|queue| covers(queue.vhost)) {
                *if queue.session.is_some() { &mut part.session_queues } else { &mut part.queues } += 1;
                part.consumers += u64::from(queue.consumers);
                part.load += queue.load;
                part.traffic += queue.traffic;
            }
            part
        });
        parts.into_iter().fold(Self::default(), Self::join)
    }

    pub fn of_all(operator: &Operator) -> Self {
        Self::of_part(operator, |_| true, |_| true)
    }

    fn join(mut self, other: Self) -> Self {
        self.mqtt_connections += other.mqtt_connections;
        self.amqp_connections += other.amqp_connections;
        self.channels += other.channels;
        self.held_publishers += other.held_publishers;
        self.queues += other.queues;
        self.session_queues += other.session_queues;
        self.consumers += other.consumers;
        self.load += other.load;
        self.traffic += other.traffic;
        self.lags.extend(other.lags);
        self
    }
}

/// 0 on a system without `/proc`.
pub fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse().ok());
    kilobytes.unwrap_or(0_u64) << 10
}

pub fn uptime(node: &Node) -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_millis(node.started_at)).unwrap_or_default()
}

pub fn now(node: &Node) -> Millis {
    node.started_at + uptime(node).as_millis() as Millis
}

pub fn render_backlog(load: Load) -> Value {
    json!({ "messages": load.ready, "unacknowledged": load.unacknowledged, "bytes": load.ready_bytes })
}

pub fn render_memory(node: &Node) -> Value {
    json!({ "used_bytes": resident_bytes(), "limit_bytes": node.settings.memory_limit_bytes })
}

pub fn render_disk(node: &Node) -> Value {
    let usage = node.disk().usage;
    json!({
        "used_bytes": usage.used_bytes,
        "free_bytes": usage.free_bytes,
        "limit_bytes": usage.limit_bytes,
        "space": space_name(usage.space),
    })
}

fn space_name(space: Space) -> &'static str {
    match space {
        Space::Ample => "ample",
        Space::Near => "near",
        Space::Full => "full",
        Space::Exhausted => "exhausted",
    }
}
