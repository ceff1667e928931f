//! The words in the result tables, for the terminal and for HTML alike.

use crate::entry::{Entry, Setback};
use crate::figures::{self, Figure, Role};
use crate::workload::Kind;

const ABSENT: &str = "-";

pub struct Sheet {
    pub header: Vec<String>,
    /// The columns at the front that hold names.
    pub names: usize,
    pub rows: Vec<Vec<String>>,
}

/// One sheet for each kind of workload that ran.
pub fn sheets(entries: &[Entry]) -> Vec<Sheet> {
    [Kind::Traffic, Kind::Repeat, Kind::Idle, Kind::Backlog]
        .into_iter()
        .filter_map(|kind| sheet(kind, entries))
        .collect()
}

/// The entries of each workload, of which the first is that of the first broker.
pub fn by_workload<'a, 'b>(entries: &'a [Entry<'b>]) -> impl Iterator<Item = &'a [Entry<'b>]> {
    entries.chunk_by(|one, next| one.place < next.place)
}

pub fn verdict(entry: &Entry) -> &'static str {
    match entry.setback {
        Some(Setback::Skipped(_)) => "skipped",
        Some(Setback::Error(_)) => "ERROR",
        None if entry.passed() => "ok",
        None => "FAILED",
    }
}

fn sheet(kind: Kind, entries: &[Entry]) -> Option<Sheet> {
    let layout = Layout {
        kind,
        has_ratios: entries.iter().any(|entry| entry.place > 0),
        has_spread: entries.iter().any(|entry| entry.runs.len() > 1),
    };
    let mut lines = Vec::new();
    for rivals in by_workload(entries).filter(|rivals| rivals[0].workload.kind() == kind) {
        for entry in rivals {
            let steps =
                entry.summary().map_or(vec![None], |all| figures::rows(&all).iter().map(|row| row.step).collect());
            lines.extend(steps.into_iter().map(|step| layout.cells(entry, &rivals[0], step)));
        }
    }
    Some(Sheet {
        header: lines.first()?.iter().map(|(title, _)| (*title).into()).collect(),
        names: if entries[0].broker.is_some() { 2 } else { 1 },
        rows: lines
            .into_iter()
            .map(|line| line.into_iter().map(|(_, text)| text.unwrap_or(ABSENT.into())).collect())
            .collect(),
    })
}

struct Layout {
    kind: Kind,
    has_ratios: bool,
    has_spread: bool,
}

impl Layout {
    /// Each with the title of its column.
    fn cells(&self, entry: &Entry, first: &Entry, step: Option<&'static str>) -> Vec<(&'static str, Option<String>)> {
        let mut cells = vec![("workload", Some(entry.workload.name.clone()))];
        cells.extend(entry.broker.map(|name| ("broker", Some(name.into()))));
        if self.kind == Kind::Backlog {
            cells.push(("step", step.map(Into::into)));
        }
        let columns = figures::columns(self.kind);
        let main = columns.iter().position(|column| column.role != Role::Plain);
        for (index, column) in columns.iter().enumerate() {
            let figure = Figure { step, column: index };
            let median = figure.median(entry);
            cells.push((column.title, median.map(column.write)));
            if self.has_spread && main == Some(index) {
                let known = figure.range(entry).zip(median.filter(|&median| median > 0.0));
                cells.push((
                    "spread",
                    known.map(|((low, high), median)| format!("{:.0}%", (high - low) / median * 100.0)),
                ));
            }
            if self.has_ratios && column.role != Role::Plain {
                cells.push(("ratio", figure.ratio(entry, first)));
            }
        }
        if self.kind != Kind::Idle || entry.broker.is_some() {
            // Only a drain has findings.
            cells.push(("checks", Some(if step == Some("fill") { "ok" } else { verdict(entry) }.into())));
        }
        cells
    }
}
