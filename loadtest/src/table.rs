//! Results and workloads, laid out for a person.

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

use crate::report::{Checks, IdleReport, Report, StepReport, TrafficReport};

const ABSENT: &str = "-";
/// A run that reaches less of its fixed rate than this gets a note.
const RATE_KEPT_SHARE: f64 = 0.95;

pub fn catalogue() -> String {
    let rows = crate::catalogue::workloads().into_iter().map(|workload| [workload.name.clone(), workload.to_string()]);
    table(["workload", "shape"], rows).trim_fmt()
}

pub fn results(reports: &[Report]) -> String {
    let (mut traffic_rows, mut idle_rows, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    let mut backlog_rows = Vec::new();
    for report in reports {
        match report {
            Report::Traffic(traffic) => {
                traffic_rows.push(traffic_row(traffic, report.passed()));
                notes.extend(remarks(traffic).iter().map(|remark| format!(" {}: {remark}", traffic.workload.name)));
            }
            Report::Idle(idle) => idle_rows.push(idle_row(idle)),
            Report::Backlog(backlog) => {
                let name = &backlog.workload.name;
                backlog_rows.extend(backlog.fill.iter().map(|fill| step_row(name, "fill", fill, true)));
                backlog_rows.extend(backlog.drain.iter().map(|drain| step_row(name, "drain", drain, report.passed())));
                let published = backlog.workload.backlog.unwrap_or(0) * u64::from(backlog.workload.subscribers);
                notes.extend(findings(&backlog.checks, published).iter().map(|remark| format!(" {name}: {remark}")));
            }
        }
    }
    let sections = [
        figures(
            ["workload", "deliveries/s", "per CPU-s", "payload/s", "p50", "p99", "max", "memory", "checks"],
            traffic_rows,
        ),
        figures(["workload", "connections", "connects/s", "bytes each", "memory"], idle_rows),
        figures(["workload", "step", "messages", "messages/s", "per CPU-s", "peak memory", "checks"], backlog_rows),
        notes.join("\n"),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table
}

fn figures<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut table = table(header, rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

fn traffic_row(report: &TrafficReport, passed: bool) -> [String; 9] {
    let latency = report.latency_us.as_ref();
    [
        report.workload.name.clone(),
        count(report.deliveries_per_s),
        report.deliveries_per_broker_cpu_s.map_or(ABSENT.into(), count),
        size(report.payload_bytes_per_s),
        latency.map_or(ABSENT.into(), |latency| time(latency.p50)),
        latency.map_or(ABSENT.into(), |latency| time(latency.p99)),
        latency.map_or(ABSENT.into(), |latency| time(latency.max)),
        report.broker_memory_bytes.map_or(ABSENT.into(), size),
        verdict(passed),
    ]
}

fn idle_row(report: &IdleReport) -> [String; 5] {
    [
        report.workload.name.clone(),
        count(report.workload.idle.into()),
        count(report.connects_per_s),
        count(report.bytes_per_connection),
        size(report.broker_memory_bytes),
    ]
}

fn step_row(workload: &str, step: &str, report: &StepReport, passed: bool) -> [String; 7] {
    [
        workload.into(),
        step.into(),
        count(report.messages),
        count(report.messages_per_s),
        report.messages_per_broker_cpu_s.map_or(ABSENT.into(), count),
        report.broker_peak_memory_bytes.map_or(ABSENT.into(), size),
        verdict(passed),
    ]
}

fn verdict(passed: bool) -> String {
    if passed { "ok" } else { "FAILED" }.into()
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
        remarks.push(format!("{} {what} ({} published)", count(found), count(published)));
    }
    remarks
}

fn remarks(report: &TrafficReport) -> Vec<String> {
    let mut remarks = findings(&report.checks, report.published);
    if let Some(churn) = &report.churn {
        remarks.push(format!("{} declares, binds and deletes a second", count(churn.operations_per_s)));
    }
    let reached = report.deliveries_per_s / u64::from(report.workload.copies());
    if let Some(rate) = report.workload.rate.filter(|&rate| (reached as f64) < rate as f64 * RATE_KEPT_SHARE) {
        remarks.push(format!("reached {} of the {} messages a second asked for", count(reached), count(rate)));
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

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn time(microseconds: f64) -> String {
    match microseconds {
        ..1e3 => format!("{microseconds:.0} µs"),
        ..1e6 => format!("{:.1} ms", microseconds / 1e3),
        _ => format!("{:.2} s", microseconds / 1e6),
    }
}
