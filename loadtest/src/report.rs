//! What a workload measured. The field names are those of `--json`.

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::workload::Workload;

/// A thread this busy had no time left to send faster.
const SATURATED_SHARE: f64 = 0.9;
/// Beyond this share of late messages, the 99th percentile describes the generator.
const TOLERATED_LATE_SHARE: f64 = 0.01;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Report {
    Traffic(TrafficReport),
    Idle(IdleReport),
    Backlog(BacklogReport),
    Repeat(RepeatReport),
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
    /// At each of `curve_nines`.
    #[serde(skip)]
    pub curve: Vec<f64>,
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

#[derive(Debug, Serialize)]
pub struct RepeatReport {
    pub workload: Workload,
    pub measured_s: f64,
    pub operations: u64,
    pub operations_per_s: u64,
    pub operations_per_broker_cpu_s: Option<u64>,
    pub broker_cpus: Option<f64>,
    pub broker_memory_bytes: Option<u64>,
    pub latency_us: Option<Latency>,
}

impl Report {
    pub fn latency(&self) -> Option<&Latency> {
        match self {
            Self::Traffic(TrafficReport { latency_us, .. }) | Self::Repeat(RepeatReport { latency_us, .. }) => {
                latency_us.as_ref()
            }
            Self::Idle(_) | Self::Backlog(_) => None,
        }
    }

    pub fn passed(&self) -> bool {
        match self {
            Self::Traffic(TrafficReport { checks, .. }) | Self::Backlog(BacklogReport { checks, .. }) => {
                *checks == Checks::default()
            }
            Self::Idle(_) | Self::Repeat(_) => true,
        }
    }
}

impl Latency {
    /// From the median to the 99.99th percentile, which has four nines.
    pub fn curve_nines() -> impl Iterator<Item = f64> {
        (3..=40).map(|tenths| f64::from(tenths) / 10.0)
    }

    pub fn of(nanoseconds: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3;
        let curve = Self::curve_nines().map(|nines| at(1.0 - 0.1_f64.powf(nines))).collect();
        (!nanoseconds.is_empty()).then(|| Self {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
            curve,
        })
    }
}

impl Generator {
    pub fn new(threads: usize, busy_share: Option<f64>, late_share: Option<f64>) -> Self {
        let was_the_limit = busy_share > Some(SATURATED_SHARE) || late_share > Some(TOLERATED_LATE_SHARE);
        Self { threads, busy_share, late_share, was_the_limit }
    }
}
