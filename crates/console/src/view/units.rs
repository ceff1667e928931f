//! Numbers as people read them.

use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};

/// The last moment that RFC 3339 can write.
const MAX_TIME_MS: u64 = 253_402_300_799_000;

pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Such as "1 queue" and "2 queues".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.max(1).ilog(1024);
    format!("{} {}", rounded(bytes as f64 / 1024_f64.powi(power as i32)), UNITS[power as usize])
}

pub fn rate(per_second: f64) -> String {
    format!("{}/s", rounded(per_second))
}

/// With one decimal while that matters.
pub fn rounded(number: f64) -> String {
    if number < 99.95 { format!("{number:.1}").trim_end_matches(".0").into() } else { count(number.round() as u64) }
}

pub fn duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        3600..86_400 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} d {} h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// How long something has lasted that began at a moment since the Unix epoch.
pub fn since(at_ms: u64) -> String {
    duration(elapsed_s(at_ms))
}

fn elapsed_s(at_ms: u64) -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(at_ms)).as_secs()
}

/// How long ago a moment since the Unix epoch was, with the moment itself as a tooltip.
pub fn ago(at_ms: u64) -> Markup {
    let at = UNIX_EPOCH + Duration::from_millis(at_ms.min(MAX_TIME_MS));
    let exact = humantime::format_rfc3339_seconds(at).to_string();
    let seconds = elapsed_s(at_ms);
    html! { time datetime=(exact) title=(exact) { @if seconds == 0 { "now" } @else { (duration(seconds)) " ago" } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_grouped() {
        assert_eq!([count(0), count(1_234_567), rate(0.26), rate(12_345.6)], ["0", "1,234,567", "0.3/s", "12,346/s"]);
        assert_eq!([bytes(0), bytes(1536), bytes(10 << 20), bytes(u64::MAX)], ["0 B", "1.5 KiB", "10 MiB", "16 EiB"]);
    }
}
