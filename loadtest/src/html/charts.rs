//! Bars and curves as inline SVG. A broker has the same colour in all of them.

use std::ops::Range;

use maud::{Markup, html};

use crate::entry::Entry;
use crate::figures::{Column, Figure, Role};
use crate::report::Latency;
use crate::sheet;

/// As many as the style sheet has.
const COLOURS: usize = 6;
const PERCENTILES: [(f64, &str); 5] = [(0.5, "50%"), (0.9, "90%"), (0.99, "99%"), (0.999, "99.9%"), (0.9999, "99.99%")];
/// Starts a little before the median, to keep its label clear of the other axis.
const NINES: Range<f64> = 0.2..4.0;
/// The edges of the plot, within a picture of 480 by 220.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 456.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 196.0;

/// Nothing, unless the column is one to chart and some broker has the figure.
pub fn bars(rivals: &[Entry], column: &Column, figure: Figure) -> Markup {
    let highest = |entry| figure.range(entry).map(|(_, high)| high).or(figure.median(entry));
    let (Role::Charted(caption), Some(full)) = (column.role, rivals.iter().filter_map(highest).reduce(f64::max)) else {
        return html! {};
    };
    let has_rival = rivals.iter().filter_map(highest).count() > 1;
    let share = |value: f64| format!("{:.2}%", value / full.max(1.0) * 100.0);
    html! {
        figure {
            figcaption { (caption) @if let Some(step) = figure.step { ", " (step) } }
            div.bars {
                @for entry in rivals {
                    span.name { (entry.broker.unwrap_or_default()) }
                    @if let Some(median) = figure.median(entry) {
                        svg class=(colour(entry)) height="18" aria-hidden="true" {
                            rect width=(share(median)) height="18" rx="2" {}
                            @if let Some((low, high)) = figure.range(entry) {
                                line.range x1=(share(low)) x2=(share(high)) y1="9" y2="9" {}
                            }
                        }
                        span.figure.bad[!entry.passed()] { ((column.write)(median)) }
                        span.figure.quiet { @if let Some(ratio) = figure.ratio(entry, &rivals[0]).filter(|_| has_rival) { (ratio) } }
                    } @else {
                        span.absent.quiet.bad[!entry.passed()] {
                            @if entry.runs.is_empty() { (sheet::verdict(entry)) } @else { "not measured" }
                        }
                    }
                }
            }
        }
    }
}

/// Both axes are logarithmic, so that the tail gets as much room as the median.
pub fn latency(rivals: &[Entry]) -> Markup {
    let curve =
        |entry: &Entry| Some(Vec::from_iter(entry.summary()?.latency()?.curve.iter().map(|us| us.max(1.0).log10())));
    let curves: Vec<_> = rivals.iter().filter_map(|entry| Some((entry, curve(entry)?))).collect();
    let powers = || curves.iter().flat_map(|(_, curve)| curve).copied();
    let Some((low, high)) = powers().reduce(f64::min).zip(powers().reduce(f64::max)) else { return html! {} };
    let (low, high) = (low.floor(), high.floor() + 1.0);

    let x = |nines: f64| (LEFT + (RIGHT - LEFT) * (nines - NINES.start) / (NINES.end - NINES.start)).round();
    let y = |power: f64| ((BOTTOM - (BOTTOM - TOP) * (power - low) / (high - low)) * 10.0).round() / 10.0;
    let points = |curve: &[f64]| {
        Vec::from_iter(Latency::curve_nines().zip(curve).map(|(nines, &power)| format!("{},{}", x(nines), y(power))))
            .join(" ")
    };
    html! {
        figure {
            figcaption { "Latency by percentile (lower is better)" }
            svg.curves viewBox="0 0 480 220" role="img" aria-label="Latency by percentile" {
                @for power in low as u32..=high as u32 {
                    @let y = y(power.into());
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
                    text x=(LEFT - 6.0) y=(y + 4.0) text-anchor="end" { (power_of_ten_us(power)) }
                }
                @for (quantile, label) in PERCENTILES {
                    @let x = x(-(1.0 - quantile).log10());
                    line.grid x1=(x) x2=(x) y1=(TOP) y2=(BOTTOM) {}
                    text x=(x) y=(BOTTOM + 17.0) text-anchor="middle" { (label) }
                }
                @for (entry, curve) in &curves { polyline class=(colour(entry)) points=(points(curve)) {} }
            }
            div.legend {
                @for (entry, _) in &curves {
                    @if let Some(name) = entry.broker {
                        span { svg width="26" height="8" { polyline class=(colour(entry)) points="0,4 26,4" {} } (name) }
                    }
                }
            }
        }
    }
}

fn colour(entry: &Entry) -> String {
    format!("broker{}", entry.place % COLOURS)
}

fn power_of_ten_us(power: u32) -> String {
    match power {
        ..3 => format!("{} µs", 10_u64.pow(power)),
        3..6 => format!("{} ms", 10_u64.pow(power - 3)),
        _ => format!("{} s", 10_u64.pow(power - 6)),
    }
}
