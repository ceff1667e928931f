//! The report as one HTML file, with no script and nothing loaded from elsewhere.

mod charts;
mod method;

use std::fs::{self, File};
use std::io;
use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::args::BenchArgs;
use crate::contender::Contender;
use crate::entry::{Entry, Setback};
use crate::error::Error;
use crate::figures::{self, count};
use crate::remarks;
use crate::report::Report;
use crate::sheet::{self, Sheet};

pub struct Run<'a> {
    pub args: &'a BenchArgs,
    pub contenders: &'a [Contender],
    pub entries: &'a [Entry<'a>],
    /// What ended the run early.
    pub error: Option<&'a Error>,
}

/// Finds a bad path before the measuring, and leaves an earlier report as it is.
pub fn check_writable(path: &Path) -> Result<(), Error> {
    File::options().create(true).append(true).open(path).map(drop).map_err(blame(path))
}

pub fn write(path: &Path, run: &Run) -> Result<(), Error> {
    fs::write(path, page(run).into_string()).map_err(blame(path))
}

fn blame(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Html { path: path.into(), cause }
}

fn page(run: &Run) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "corelane bench" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "corelane bench" }
                (outcome(run))
                @for rivals in sheet::by_workload(run.entries) { (workload(rivals)) }
                h2 { "Figures" }
                @for sheet in sheet::sheets(run.entries) { (table(&sheet)) }
                h2 { "Checks" }
                (checks(run.entries))
                (method::describe(run))
            }
        }
    }
}

fn outcome(run: &Run) -> Markup {
    let failures = run.entries.iter().filter(|entry| !entry.passed()).count();
    let tried = run.entries.iter().filter(|entry| !matches!(entry.setback, Some(Setback::Skipped(_)))).count();
    html! {
        p {
            @if let Some(error) = run.error {
                span.bad { "The run ended early: " (error) ". " }
            } @else if failures == 0 {
                span.good { "Every check passed. " }
            }
            @if failures > 0 { span.bad { (failures) " of " (tried) " measurements failed. " } }
            @if run.args.runs > 1 {
                "Bars are medians of " (run.args.runs) " runs, and a thin line spans the lowest to the highest. "
            }
            @if let [Contender { name: Some(first), .. }, _, ..] = run.contenders { "Ratios are to " b { (first) } "." }
        }
    }
}

fn workload(rivals: &[Entry]) -> Markup {
    let workload = rivals[0].workload;
    let rows = rivals.iter().find_map(Entry::summary).map(|report| figures::rows(&report)).unwrap_or_default();
    let columns = figures::columns(workload.kind());
    html! {
        section {
            h2 { (workload.name) }
            p.quiet { (workload) }
            div.charts {
                @for row in &rows {
                    div {
                        @for (index, column) in columns.iter().enumerate() {
                            (charts::bars(rivals, column, figures::Figure { step: row.step, column: index }))
                        }
                    }
                }
                (charts::latency(rivals))
            }
            @for entry in rivals {
                @for remark in remarks::about(entry) {
                    p.remark.bad[!entry.passed()] { @if let Some(name) = entry.broker { b { (name) } ": " } (remark) }
                }
            }
        }
    }
}

fn table(sheet: &Sheet) -> Markup {
    let is_figure = |index| index >= sheet.names;
    html! {
        div.scroll { table {
            tr { @for (index, title) in sheet.header.iter().enumerate() { th.figure[is_figure(index)] { (title) } } }
            @for row in &sheet.rows {
                tr {
                    @for (index, text) in row.iter().enumerate() {
                        @let is_failure = is_figure(index) && matches!(text.as_str(), "FAILED" | "ERROR");
                        td.figure[is_figure(index)].bad[is_failure] { (text) }
                    }
                }
            }
        } }
    }
}

fn checks(entries: &[Entry]) -> Markup {
    let finding = |entry: &Entry| match (&entry.setback, entry.summary()) {
        (Some(Setback::Skipped(reason)), _) => reason.clone(),
        _ if !entry.passed() => remarks::about(entry).join("; "),
        (_, Some(Report::Traffic(all))) => format!("{} deliveries checked", count(all.delivered as f64)),
        (_, Some(Report::Repeat(all))) => format!("{} operations answered", count(all.operations as f64)),
        (_, Some(Report::Backlog(all))) => match all.drain {
            Some(drain) => format!("{} deliveries checked", count(drain.messages as f64 * entry.runs.len() as f64)),
            None => "every message acknowledged".into(),
        },
        _ => "every connection stayed open".into(),
    };
    html! {
        p.quiet { "Every delivery is checked for loss, duplication, order, size and addressee, in the warm-up too." }
        div.scroll { table {
            @for entry in entries {
                tr {
                    td { (entry.workload.name) }
                    @if let Some(name) = entry.broker { td { (name) } }
                    td.bad[!entry.passed()].good[entry.passed() && entry.setback.is_none()] { (sheet::verdict(entry)) }
                    td.prose { (finding(entry)) }
                }
            }
        } }
    }
}
