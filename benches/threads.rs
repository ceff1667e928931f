//! Messages a second on real threads: one shard against several, each with traffic of its own. See README.md.

#[allow(dead_code, reason = "the simulation uses the rest")]
#[path = "../crates/shard/tests/net/mod.rs"]
mod net;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../crates/shard/tests/pipeline/mod.rs"]
mod pipeline;

use std::process::ExitCode;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, thread};

use corelane_core::Protocol::Amqp;
use pipeline::{Path, Pipeline};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(80);
const MESSAGES_BETWEEN_CLOCK_READS: usize = 1024;
/// 1.7 times as fast on two shards.
const LEAST_GAIN_FOR_EACH_SHARD: f64 = 0.85;

/// Runs each pipeline on a thread of its own, and sums their rates.
fn messages_per_second(path: Path, pipelines: Vec<Pipeline>) -> f64 {
    let start = Barrier::new(pipelines.len());
    let run = |mut pipeline: Pipeline| {
        pipeline.warm_up();
        start.wait();
        let (started, mut messages) = (Instant::now(), 0);
        while started.elapsed() < ROUND {
            (0..MESSAGES_BETWEEN_CLOCK_READS / path.chunk).for_each(|_| pipeline.run_chunk());
            messages += MESSAGES_BETWEEN_CLOCK_READS;
        }
        messages as f64 / started.elapsed().as_secs_f64()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = pipelines.into_iter().map(|pipeline| scope.spawn(|| run(pipeline))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

fn median(mut rates: [f64; ROUNDS]) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[ROUNDS / 2]
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, unoptimised.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let shards = thread::available_parallelism().unwrap().get();
    let amqp = Path { from: Amqp, to: Amqp, ..Path::ACKED };
    let mut has_scaled = true;
    println!("{:<36}{:>10}{:>7} shards{:>8}{:>18}", "messages a second", "1 shard", shards, "gain", "separate routers");
    for path in [Path::PLAIN, Path::ACKED, amqp, Path { chunk: 1, ..Path::ACKED }, Path { chunk: 1, ..amqp }] {
        // Separate routers share nothing, so they show what the machine allows.
        let rate = |routers, shards| {
            messages_per_second(path, (0..routers).flat_map(|_| Pipeline::side_by_side(path, shards)).collect())
        };
        let rounds = [(); ROUNDS].map(|()| [rate(1, 1), rate(1, shards), rate(shards, 1)]);
        let [one, all, separate] = [0, 1, 2].map(|column| median(rounds.map(|round| round[column] / 1e6)));
        println!("{path:<36}{one:>9.2}M{all:>13.2}M{:>7.2}x{:>17.2}x", all / one, separate / one);
        has_scaled &= all / one >= LEAST_GAIN_FOR_EACH_SHARD * shards as f64;
    }
    if has_scaled {
        return ExitCode::SUCCESS;
    }
    eprintln!("a shard adds less than {LEAST_GAIN_FOR_EACH_SHARD} of the first (is the machine quiet?)");
    ExitCode::FAILURE
}
