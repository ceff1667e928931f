//! Runs a test once for each seed. `CORELANE_SEEDS=5000` or `CORELANE_SEEDS=5000..9000` chooses them, and
//! `CORELANE_SEED=17` replays one.

use std::env::var;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

const PROGRESS_SEEDS: u64 = 1000;

fn number(text: &str) -> u64 {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a seed or a number of seeds"))
}

pub fn replayed_seed() -> Option<u64> {
    var("CORELANE_SEED").ok().map(|text| number(&text))
}

pub fn chosen_seeds() -> Option<Range<u64>> {
    replayed_seed().map(|seed| seed..seed + 1).or_else(|| {
        let text = var("CORELANE_SEEDS").ok()?;
        let (first, end) = text.split_once("..").unwrap_or(("0", &text));
        Some(number(first)..number(end))
    })
}

/// Goes on past a seed that fails.
pub fn for_each_seed(default_count: u64, mut test: impl FnMut(u64)) {
    let (thread, mut failed) = (std::thread::current(), Vec::new());
    let name = thread.name().unwrap_or_default();
    for (done, seed) in (1..).zip(chosen_seeds().unwrap_or(0..default_count)) {
        if catch_unwind(AssertUnwindSafe(|| test(seed))).is_err() {
            eprintln!("seed {seed} failed: CORELANE_SEED={seed} cargo test --test simulation {name}");
            failed.push(seed);
        }
        if done % PROGRESS_SEEDS == 0 {
            eprintln!("{done} seeds run, {} failed", failed.len());
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
}
