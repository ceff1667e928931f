//! Instructions for each message, counted by callgrind and compared with `counts.txt`. See README.md.

#[allow(dead_code, reason = "the simulation uses the rest")]
#[path = "../crates/shard/tests/net/mod.rs"]
mod net;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../crates/shard/tests/pipeline/mod.rs"]
mod pipeline;

use std::collections::BTreeMap;
use std::process::{Command, ExitCode};
use std::{env, fs};

use pipeline::{Layout, Path, Pipeline};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/counts.txt");
const MOST_RISE_PERCENT: f64 = 3.0;
const MESSAGES: usize = 2048;
/// A hash table's random keys can make a run unlucky, so a failure or a new baseline is the lowest of this many.
const TRIES: usize = 3;

type Counts = BTreeMap<String, f64>;
/// Has callgrind count some work, under a name, as this many messages or turns.
type Count<'a> = dyn FnMut(String, usize, &mut dyn FnMut()) + 'a;

fn run_cases(count: &mut Count<'_>) {
    for path in Path::all() {
        count_messages(count, path.to_string(), path, &mut Pipeline::warmed_up(path));
    }
    for (lanes, uses_every_lane) in [("fresh", false), ("used", true)] {
        for shards in [2, 4, 16, 64] {
            let name = |what: &dyn std::fmt::Display| format!("{what}/{lanes}-lanes/{shards:02}-shards");
            for layout in [Layout::Stays, Layout::Crosses] {
                // One message for each turn, so that nothing which a turn costs is spread thin.
                let path = Path { layout, chunk: 1, ..Path::ACKED };
                let mut pipeline = Pipeline::among_shards(path, shards, uses_every_lane);
                count_messages(count, name(&path), path, &mut pipeline);
                if layout == Layout::Crosses {
                    count(name(&"idle-turn"), MESSAGES, &mut || (0..MESSAGES).for_each(|_| pipeline.run_idle_turn()));
                }
            }
        }
    }
}

fn count_messages(count: &mut Count<'_>, name: String, path: Path, pipeline: &mut Pipeline) {
    count(name, MESSAGES * path.consumers(), &mut || (0..MESSAGES / path.chunk).for_each(|_| pipeline.run_chunk()));
}

/// Callgrind counts only inside this function, and writes a file each time it returns.
#[inline(never)]
fn measured(work: &mut dyn FnMut()) {
    work();
    // Keeps the call from becoming a jump.
    std::hint::black_box(());
}

/// Runs this program again under callgrind, where it prints a line for each case. Keeps each lowest count.
fn count_instructions(counts: &mut Counts) {
    let directory = format!("{}/counts", env!("CARGO_TARGET_TMPDIR"));
    _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    let child = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", "--toggle-collect=counts::measured", "--dump-after=counts::measured"])
        .arg(format!("--callgrind-out-file={directory}/profile"))
        .arg(env::current_exe().unwrap())
        .arg("--under-callgrind")
        .output()
        .expect("cannot run valgrind (is it installed?)");
    assert!(child.status.success(), "the cases failed: {}", String::from_utf8_lossy(&child.stderr));

    for (index, (name, units)) in str::from_utf8(&child.stdout).unwrap().lines().map(parse_line).enumerate() {
        let dump = format!("{directory}/profile.{}", index + 1);
        let profile = fs::read_to_string(&dump).unwrap();
        let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<f64>().ok());
        let each = total.filter(|&total| total > 0.0).expect("callgrind has counted nothing") / units;
        fs::rename(dump, format!("{directory}/{}", name.replace('/', "."))).unwrap();
        let lowest = counts.entry(name).or_insert(each);
        *lowest = each.min(*lowest);
    }
}

fn parse_line(line: &str) -> (String, f64) {
    let (name, number) = line.split_once(' ').expect("a line has a name and a number");
    (name.into(), number.trim().parse().expect("a line ends with a number"))
}

/// A case that has no baseline has risen without limit.
fn rise_percent(name: &str, count: f64, baseline: &Counts) -> f64 {
    (count / baseline.get(name).unwrap_or(&0.0) - 1.0) * 100.0
}

fn keeps_to(baseline: &Counts, counts: &Counts) -> bool {
    counts.keys().eq(baseline.keys())
        && counts.iter().all(|(name, &count)| rise_percent(name, count, baseline) <= MOST_RISE_PERCENT)
}

fn print_table(baseline: &Counts, counts: &Counts) {
    println!("{:<58}{:>9}{:>9}{:>9}", "instructions", "baseline", "now", "change");
    for (name, &count) in counts {
        let (before, rise) = (baseline.get(name).unwrap_or(&0.0), rise_percent(name, count, baseline));
        let verdict = if rise > MOST_RISE_PERCENT { "  TOO HIGH" } else { "" };
        println!("{name:<58}{before:>9.1}{count:>9.1}{rise:>+8.1}%{verdict}");
    }
    baseline.keys().filter(|&name| !counts.contains_key(name)).for_each(|name| println!("{name} is no longer counted"));
}

fn main() -> ExitCode {
    let has_flag = |flag| env::args().any(|argument| argument == flag);
    if has_flag("--under-callgrind") {
        run_cases(&mut |name, units, work| {
            println!("{name} {units}");
            measured(work);
        });
        return ExitCode::SUCCESS;
    }
    // `cargo test --all-targets` runs this too, unoptimised.
    if !has_flag("--bench") {
        return ExitCode::SUCCESS;
    }
    let (baseline, mut counts) =
        (fs::read_to_string(BASELINE).unwrap().lines().map(parse_line).collect(), Counts::new());
    let has_held = (0..TRIES).any(|_| {
        count_instructions(&mut counts);
        keeps_to(&baseline, &counts) && !has_flag("--record")
    });
    print_table(&baseline, &counts);
    if has_flag("--record") {
        let lines: String = counts.iter().map(|(name, count)| format!("{name:<58}{count:>9.1}\n")).collect();
        fs::write(BASELINE, lines).unwrap();
    } else if !has_held {
        eprintln!("the counts do not keep to benches/counts.txt (if that is intended, run again with `-- --record`)");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
