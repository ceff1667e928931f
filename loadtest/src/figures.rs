//! Which figures each kind of workload shows, and how they are written.

use bytesize::ByteSize;
use indicatif::HumanCount;

use crate::entry::Entry;
use crate::report::{Latency, Report, StepReport};
use crate::workload::Kind;

pub struct Column {
    pub title: &'static str,
    pub write: fn(f64) -> String,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// Has a ratio to the first broker.
    Compared,
    /// Has a ratio, and a bar chart with this caption.
    Charted(&'static str),
}

/// One value for each column.
pub struct Row {
    pub step: Option<&'static str>,
    pub values: Vec<Option<f64>>,
}

const PER_CPU: Column = column("per CPU-s", count, Role::Charted("For each second of the broker's CPU"));
const P50: Column = column("p50", time, Role::Plain);
const P99: Column = column("p99", time, Role::Compared);
const MAX: Column = column("max", time, Role::Plain);
const MEMORY: Column = column("memory", size, Role::Plain);

const fn column(title: &'static str, write: fn(f64) -> String, role: Role) -> Column {
    Column { title, write, role }
}

pub fn columns(kind: Kind) -> Vec<Column> {
    use Role::{Charted, Plain};
    match kind {
        Kind::Traffic => {
            let rate = column("deliveries/s", count, Charted("Deliveries a second"));
            vec![rate, PER_CPU, column("payload/s", size, Plain), P50, P99, MAX, MEMORY]
        }
        Kind::Repeat => {
            vec![column("operations/s", count, Charted("Operations a second")), PER_CPU, P50, P99, MAX, MEMORY]
        }
        Kind::Idle => vec![
            column("connections", count, Plain),
            column("connects/s", count, Plain),
            column("bytes each", count, Charted("Bytes for each connection (lower is better)")),
            MEMORY,
        ],
        Kind::Backlog => vec![
            column("messages", count, Plain),
            column("messages/s", count, Charted("Messages a second")),
            PER_CPU,
            column("peak memory", size, Plain),
        ],
    }
}

pub fn rows(report: &Report) -> Vec<Row> {
    let whole = |values: &[Option<u64>]| Vec::from_iter(values.iter().map(|value| value.map(|value| value as f64)));
    let timed = |rates: &[Option<u64>], memory| {
        let at = |pick: fn(&Latency) -> f64| report.latency().map(pick);
        [whole(rates), vec![at(|all| all.p50), at(|all| all.p99), at(|all| all.max)], whole(&[memory])].concat()
    };
    let values = match report {
        Report::Traffic(run) => timed(
            &[Some(run.deliveries_per_s), run.deliveries_per_broker_cpu_s, Some(run.payload_bytes_per_s)],
            run.broker_memory_bytes,
        ),
        Report::Repeat(run) => {
            timed(&[Some(run.operations_per_s), run.operations_per_broker_cpu_s], run.broker_memory_bytes)
        }
        Report::Idle(run) => whole(
            &[run.workload.idle.into(), run.connects_per_s, run.bytes_per_connection, run.broker_memory_bytes]
                .map(Some),
        ),
        Report::Backlog(run) => {
            let row = |step, done: &StepReport| {
                let (cpu, memory) = (done.messages_per_broker_cpu_s, done.broker_peak_memory_bytes);
                Row { step: Some(step), values: whole(&[Some(done.messages), Some(done.messages_per_s), cpu, memory]) }
            };
            let fill = run.fill.iter().map(|fill| row("fill", fill));
            return fill.chain(run.drain.iter().map(|drain| row("drain", drain))).collect();
        }
    };
    vec![Row { step: None, values }]
}

/// Where a figure is in a report's rows.
#[derive(Clone, Copy)]
pub struct Figure {
    pub step: Option<&'static str>,
    pub column: usize,
}

impl Figure {
    pub fn median(self, entry: &Entry) -> Option<f64> {
        self.of(&entry.summary()?)
    }

    /// The lowest and the highest, if there are several runs.
    pub fn range(self, entry: &Entry) -> Option<(f64, f64)> {
        let values = || entry.runs.iter().filter_map(|run| self.of(run));
        values().reduce(f64::min).zip(values().reduce(f64::max)).filter(|_| entry.runs.len() > 1)
    }

    pub fn ratio(self, entry: &Entry, first: &Entry) -> Option<String> {
        let ratio = self.median(entry)? / self.median(first).filter(|&base| base > 0.0)?;
        Some(if ratio < 0.1 { format!("{ratio:.3}×") } else { format!("{ratio:.2}×") })
    }

    fn of(self, report: &Report) -> Option<f64> {
        rows(report).into_iter().find(|row| row.step == self.step)?.values[self.column]
    }
}

pub fn count(number: f64) -> String {
    HumanCount(number as u64).to_string()
}

pub fn size(bytes: f64) -> String {
    ByteSize(bytes as u64).to_string()
}

fn time(microseconds: f64) -> String {
    match microseconds {
        ..1e3 => format!("{microseconds:.0} µs"),
        ..1e6 => format!("{:.1} ms", microseconds / 1e3),
        _ => format!("{:.2} s", microseconds / 1e6),
    }
}
