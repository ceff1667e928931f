//! Whole shards without sockets. A time is for one message, and is the sum of the work of all shards that it meets.

#[allow(dead_code, reason = "the simulation uses the rest")]
#[path = "../crates/shard/tests/net/mod.rs"]
mod net;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../crates/shard/tests/pipeline/mod.rs"]
mod pipeline;

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use pipeline::{Path, Pipeline};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn paths(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("shard");
    group.throughput(Throughput::Elements(1));
    for path in Path::all() {
        let mut pipeline = None;
        group.bench_function(path.to_string(), |bencher| {
            let pipeline = pipeline.get_or_insert_with(|| Pipeline::warmed_up(path));
            bencher.iter_custom(|messages| {
                let (chunks, started) = (messages.div_ceil(path.chunk as u64), Instant::now());
                (0..chunks).for_each(|_| pipeline.run_chunk());
                started.elapsed().mul_f64(messages as f64 / (chunks * path.chunk as u64) as f64)
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = paths
}
criterion_main!(benches);
