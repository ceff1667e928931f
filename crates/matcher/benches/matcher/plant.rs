//! The topics and filters of a made-up plant.

pub const SITES: usize = 16;
const LINES: usize = 16;
const CELLS: usize = 125;

pub fn topics() -> Vec<String> {
    let topic = |n| format!("acme/site{}/assembly/line-{}/cell-{}/telemetry", n % SITES, n / SITES % LINES, n % CELLS);
    (0..SITES * LINES * CELLS).map(topic).collect()
}

/// One filter for each site, and then filters that lead a search astray and match nothing.
pub fn filters(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| {
        let (site, line, cell) = (n / 4 % SITES, n / 64 % LINES, n / 4 % CELLS);
        match n % 4 {
            _ if n < SITES => format!("acme/site{n}/+/+/+/telemetry"),
            0 => format!("acme/site{site}/+/line-{line}/+/alarm{n}"),
            1 => format!("acme/+/assembly/line-{line}/cell-{cell}/state{n}"),
            2 => format!("acme/site{site}/assembly/other-{n}/#"),
            _ => format!("acme/+/+/+/cell-{cell}/event{n}"),
        }
    })
}
