//! What a table cannot say: errors, findings, and reasons to doubt a figure.

use indicatif::HumanCount;

use crate::entry::{Entry, Setback};
use crate::report::{Checks, Report, TrafficReport};

/// A run that reaches less of its fixed rate than this gets a note.
const RATE_KEPT_SHARE: f64 = 0.95;

pub fn about(entry: &Entry) -> Vec<String> {
    let mut remarks = match entry.summary() {
        Some(Report::Traffic(report)) => traffic(&report),
        Some(Report::Backlog(report)) => {
            let each_run = entry.workload.backlog.unwrap_or(0) * u64::from(entry.workload.subscribers);
            findings(&report.checks, each_run * entry.runs.len() as u64)
        }
        _ => Vec::new(),
    };
    if let Some(Setback::Error(error)) = &entry.setback {
        remarks.push(error.clone());
    }
    remarks
}

fn findings(checks: &Checks, published: u64) -> Vec<String> {
    let Checks { lost, duplicated, out_of_order, stray, unacknowledged, stalled } = *checks;
    let mut remarks = Vec::new();
    if stalled {
        remarks.push("stopped early, because nothing moved for the whole --timeout".into());
    }
    let findings = [
        (lost, "lost"),
        (duplicated, "duplicated"),
        (out_of_order, "out of order"),
        (stray, "stray"),
        (unacknowledged, "never acknowledged"),
    ];
    for (found, what) in findings.into_iter().filter(|(found, _)| *found > 0) {
        remarks.push(format!("{} {what} ({} published)", HumanCount(found), HumanCount(published)));
    }
    remarks
}

fn traffic(report: &TrafficReport) -> Vec<String> {
    let mut remarks = findings(&report.checks, report.published);
    if let Some(churn) = &report.churn {
        remarks.push(format!("{} declares, binds and deletes a second", HumanCount(churn.operations_per_s)));
    }
    let reached = report.deliveries_per_s / u64::from(report.workload.copies());
    if let Some(rate) = report.workload.rate.filter(|&rate| (reached as f64) < rate as f64 * RATE_KEPT_SHARE) {
        remarks.push(format!(
            "reached {} of the {} messages a second asked for",
            HumanCount(reached),
            HumanCount(rate)
        ));
    }
    if report.generator.was_the_limit {
        let percent = |share: f64| (share * 100.0).round();
        remarks.extend(report.generator.busy_share.map(percent).map(|busy| {
            format!("the generator was the limit ({busy}% busy); give it more --threads, or CPUs of its own")
        }));
        remarks.extend(report.generator.late_share.map(percent).map(|late| {
            format!("the generator was late with {late}% of messages, which adds to the latency; give it a free CPU")
        }));
    }
    remarks
}
