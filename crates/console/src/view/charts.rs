//! Charts and bars. They are SVG, because the content security policy allows no `style` attribute.

use maud::{Markup, html};

use super::{Tone, units};

const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;
/// A chart spans whole minutes, as many as its history needs.
const MINUTE_MS: u64 = 60_000;

pub struct Chart<'a> {
    pub label: &'a str,
    pub note: &'a str,
    pub tone: Tone,
    /// Moments in milliseconds with their values, the oldest first.
    pub points: Vec<(u64, f64)>,
    pub format: fn(f64) -> String,
}

impl maud::Render for Chart<'_> {
    fn render(&self) -> Markup {
        let (first, last) = (self.points.first(), self.points.last());
        let (start_ms, end_ms) = first.zip(last).map_or((0, 0), |(first, last)| (first.0, last.0));
        let minutes = ((end_ms.saturating_sub(start_ms) + MINUTE_MS * 9 / 10) / MINUTE_MS).max(1);
        let peak = self.points.iter().map(|point| point.1).fold(0.0, f64::max);
        let top = round_up(peak);
        let x = |at_ms: u64| WIDTH * (1.0 - end_ms.saturating_sub(at_ms) as f64 / (minutes * MINUTE_MS) as f64);
        let point = |&(at_ms, value): &(u64, f64)| format!("{:.1},{:.1} ", x(at_ms), HEIGHT * (1.0 - value / top));
        let line: String = self.points.iter().map(point).collect();
        let summary = format!("{}: at most {} in the last {minutes} min", self.label, (self.format)(peak));
        html! {
            figure.card.chart.(self.tone.class()) {
                figcaption {
                    h2 { (self.label) }
                    strong { (last.map_or("–".into(), |last| (self.format)(last.1))) }
                    small { (self.note) }
                }
                div.scale aria-hidden="true" { span { (self.axis(top)) } span { (self.axis(top / 2.0)) } span { "0" } }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(summary) {
                    path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    @if self.points.len() > 1 {
                        polygon points={ (x(start_ms)) "," (HEIGHT) " " (line) (WIDTH) "," (HEIGHT) } {}
                        polyline points=(line) {}
                    }
                }
                div.span aria-hidden="true" { span { (minutes) " min ago" } span { "now" } }
            }
        }
    }
}

impl Chart<'_> {
    fn axis(&self, value: f64) -> String {
        match value {
            1e6.. => format!("{}M", units::rounded(value / 1e6)),
            1e3.. => format!("{}k", units::rounded(value / 1e3)),
            _ => units::rounded(value),
        }
    }
}

/// The next number above that is round, and whose half is too.
fn round_up(peak: f64) -> f64 {
    let power = 10_f64.powf(peak.max(1.0).log10().floor());
    [2.0, 4.0, 6.0, 8.0, 10.0].into_iter().map(|step| step * power).find(|&top| top > peak).unwrap_or(10.0 * power)
}

/// A share from 0 to 1. It repeats a number that stands beside it, so a screen reader skips it.
pub fn bar(share: f64, tone: Tone) -> Markup {
    html! {
        svg.bar.(tone.class()) aria-hidden="true" {
            rect width=(format!("{:.1}%", 100.0 * share.clamp(0.0, 1.0))) height="100%" {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::round_up;

    #[test]
    fn a_scale_is_round_and_above_the_peak() {
        assert_eq!([0.0, 2.0, 99.0, 1234.0].map(round_up), [2.0, 4.0, 100.0, 2000.0]);
    }
}
