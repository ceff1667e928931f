//! What there is to say about a definitions file, entry by entry.

use std::fmt::{self, Display};

use serde::Serialize;

pub(super) const WHOLE_FILE: &str = "the file";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It stops the whole import.
    Refused,
    /// It is imported or left out, and does not do what it does in RabbitMQ.
    Differs,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// Such as `queues[3] "jobs"`.
    pub entry: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// How many entries of each section are not refused.
    pub counts: Vec<(&'static str, usize)>,
}

impl Report {
    pub fn is_refused(&self) -> bool {
        self.findings.iter().any(|finding| finding.verdict == Verdict::Refused)
    }

    pub(super) fn add(&mut self, verdict: Verdict, entry: &str, reason: String) {
        self.findings.push(Finding { verdict, entry: entry.into(), reason });
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.verdict == Verdict::Refused { "refused" } else { "differs" };
        write!(f, "{verdict}: {}: {}", self.entry, self.reason)
    }
}

/// A line for each finding, and one that sums up.
impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        if self.is_refused() {
            return write!(f, "a file with a refused entry is not imported");
        }
        let counts: Vec<_> = self.counts.iter().map(|(section, count)| format!("{section} {count}")).collect();
        write!(f, "accepted: {}", if counts.is_empty() { "no entries".into() } else { counts.join(", ") })
    }
}

impl std::error::Error for Report {}
