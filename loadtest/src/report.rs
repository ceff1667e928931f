//! What a workload measured. The field names are those of `--json`.

use serde::Serialize;

use crate::workload::Workload;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Report {
    Traffic(TrafficReport),
    Idle(IdleReport),
    Backlog(BacklogReport),
}

/// Counts cover the whole run; rates and latencies leave out the warm-up.
#[derive(Debug, Serialize)]
pub struct TrafficReport {
    pub workload: Workload,
    pub measured_s: f64,
    pub published: u64,
    pub delivered: u64,
    pub deliveries_per_s: u64,
    pub payload_bytes_per_s: u64,
    pub deliveries_per_broker_cpu_s: Option<u64>,
    pub broker_cpus: Option<f64>,
    pub broker_memory_bytes: Option<u64>,
    pub latency_us: Option<Latency>,
    pub checks: Checks,
    pub generator: Generator,
    pub churn: Option<Churn>,
}

/// A declare, a bind and a delete are one operation each.
#[derive(Debug, Serialize)]
pub struct Churn {
    pub operations: u64,
    pub measured_s: f64,
    pub operations_per_s: u64,
}

#[derive(Debug, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// All zero in a run that passed.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Checks {
    pub lost: u64,
    pub duplicated: u64,
    /// Arrived after a later message of the same publisher.
    pub out_of_order: u64,
    /// Of the wrong size, or not meant for the subscriber that got it.
    pub stray: u64,
    pub unacknowledged: u64,
    /// The run was cut short, because nothing moved for the whole timeout.
    pub stalled: bool,
}

#[derive(Debug, Serialize)]
pub struct Generator {
    pub threads: usize,
    /// The share of the time that the busiest thread was not asleep. Absent at a fixed rate, where threads spin.
    pub busy_share: Option<f64>,
    /// At a fixed rate, the share of messages that the generator came to over a millisecond late.
    pub late_share: Option<f64>,
    pub was_the_limit: bool,
}

#[derive(Debug, Serialize)]
pub struct IdleReport {
    pub workload: Workload,
    pub bytes_per_connection: u64,
    pub connects_per_s: u64,
    pub broker_memory_before_bytes: u64,
    pub broker_memory_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct BacklogReport {
    pub workload: Workload,
    pub fill: Option<StepReport>,
    pub drain: Option<StepReport>,
    pub checks: Checks,
}

#[derive(Debug, Serialize)]
pub struct StepReport {
    pub messages: u64,
    pub measured_s: f64,
    pub messages_per_s: u64,
    pub messages_per_broker_cpu_s: Option<u64>,
    pub broker_peak_memory_bytes: Option<u64>,
}

impl Report {
    pub fn passed(&self) -> bool {
        match self {
            Self::Traffic(TrafficReport { checks, .. }) | Self::Backlog(BacklogReport { checks, .. }) => {
                *checks == Checks::default()
            }
            Self::Idle(_) => true,
        }
    }
}

pub fn json(reports: &[Report]) -> String {
    serde_json::to_string_pretty(reports).expect("reports hold only numbers and strings")
}
