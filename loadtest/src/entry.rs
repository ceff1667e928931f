//! What came of one workload on one broker, over all of its runs.

use serde::Serialize;

use crate::median;
use crate::report::Report;
use crate::workload::Workload;

pub struct Entry<'a> {
    pub workload: &'a Workload,
    pub broker: Option<&'a str>,
    /// The broker's place on the command line.
    pub place: usize,
    pub runs: Vec<Report>,
    pub setback: Option<Setback>,
}

/// Why there are no more runs.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Setback {
    Skipped(String),
    Error(String),
}

impl Entry<'_> {
    /// The median of each figure, and the findings of all runs together.
    pub fn summary(&self) -> Option<Report> {
        median::of_reports(&self.runs)
    }

    pub fn passed(&self) -> bool {
        !matches!(self.setback, Some(Setback::Error(_))) && self.runs.iter().all(Report::passed)
    }
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    broker: Option<&'a str>,
    /// A summary has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<&'a Workload>,
    #[serde(flatten)]
    summary: Option<Report>,
    #[serde(flatten)]
    setback: Option<&'a Setback>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<&'a [Report]>,
}

pub fn json(entries: &[Entry]) -> String {
    let records = entries.iter().map(|entry| Record {
        broker: entry.broker,
        workload: entry.runs.is_empty().then_some(entry.workload),
        summary: entry.summary(),
        setback: entry.setback.as_ref(),
        runs: (entry.runs.len() > 1).then_some(&entry.runs),
    });
    serde_json::to_string_pretty(&Vec::from_iter(records)).expect("reports hold only numbers and strings")
}
