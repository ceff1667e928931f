//! Counters with RabbitMQ's `_details`. A rate comes from earlier reads, so nothing is sampled while nobody looks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use corelane_core::{ConnectionId, QueueId};
use serde_json::json;

use crate::fields::Object;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
const MEMORY: Duration = Duration::from_secs(120);

#[derive(PartialEq, Eq, Hash)]
pub enum Subject {
    /// Each user has their own, as each sees other virtual hosts.
    Overview(Arc<str>),
    Totals(Arc<str>),
    /// With the QoS that tells the two queues of a session apart.
    Traffic(QueueId, Option<u8>),
    Load(QueueId, Option<u8>),
    Connection(ConnectionId),
}

#[derive(Clone)]
struct Sample {
    at: Instant,
    counts: Vec<u64>,
}

#[derive(Default)]
struct History {
    /// The older sample, and the newer.
    samples: HashMap<Subject, [Sample; 2]>,
    swept_at: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct Rates(Arc<Mutex<History>>);

impl Rates {
    /// A field for each counter, and one for its rate. A subject's counters are always the same, in the same order.
    pub fn counters(&self, subject: Subject, counters: &[(&str, u64)]) -> Object {
        let rates = self.measure(subject, counters);
        let fields = counters.iter().zip(rates).flat_map(|(&(name, count), rate)| {
            [(name.into(), count.into()), (format!("{name}_details"), json!({ "rate": rate }))]
        });
        fields.collect()
    }

    /// The rate of the counter at `index`, as a key to sort by.
    pub fn rank(&self, subject: Subject, counters: &[(&str, u64)], index: usize) -> i64 {
        (self.measure(subject, counters)[index] * 10.0).round() as i64
    }

    fn measure(&self, subject: Subject, counters: &[(&str, u64)]) -> Vec<f64> {
        let now = Sample { at: Instant::now(), counts: counters.iter().map(|&(_, count)| count).collect() };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).rates(subject, now)
    }
}

impl History {
    fn rates(&mut self, subject: Subject, now: Sample) -> Vec<f64> {
        if self.swept_at.is_none_or(|at| now.at - at >= SAMPLE_INTERVAL) {
            self.samples.retain(|_, [_, newer]| now.at - newer.at < MEMORY);
            self.swept_at = Some(now.at);
        }
        let [older, newer] = self.samples.entry(subject).or_insert_with(|| [now.clone(), now.clone()]);
        if now.at - newer.at >= SAMPLE_INTERVAL {
            *older = std::mem::replace(newer, now.clone());
        }
        let seconds = (now.at - older.at).as_secs_f64().max(0.001);
        let rate = |(&count, &earlier): (&u64, &u64)| ((count as f64 - earlier as f64) / seconds * 10.0).round() / 10.0;
        now.counts.iter().zip(&older.counts).map(rate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_recent_reads_and_forgets_old_ones() {
        let (mut history, start) = (History::default(), Instant::now());
        let rates = [(0, 100), (5, 150), (10, 150), (500, 9000)].map(|(seconds, count)| {
            let now = Sample { at: start + Duration::from_secs(seconds), counts: vec![count] };
            history.rates(Subject::Overview("ops".into()), now)[0]
        });
        assert_eq!(rates, [0.0, 10.0, 0.0, 0.0]);
    }
}
