//! Runs a test once for each seed. `CORELANE_SEEDS=5000` sets how many there are, and `CORELANE_SEED=17` replays one.

use std::panic::{RefUnwindSafe, catch_unwind};

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn for_each_seed(default_count: u64, test: impl Fn(u64) + RefUnwindSafe) {
    let all = 0..variable("CORELANE_SEEDS").unwrap_or(default_count);
    let seeds = variable("CORELANE_SEED").map_or(all, |seed| seed..seed + 1);
    let failed: Vec<u64> = seeds.filter(|&seed| catch_unwind(|| test(seed)).is_err()).take(5).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed: replay one with CORELANE_SEED={}", failed[0]);
}
