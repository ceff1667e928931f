//! corelane's matcher beside two others. See the README of the benchmarks.

mod matchers;
#[path = "../../../crates/matcher/benches/matcher/plant.rs"]
mod plant;

use matchers::{Corelane, Matcher, Quill, Rmqtt};

#[cfg(not(feature = "memory"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Workload {
    name: &'static str,
    filters: Vec<String>,
    /// Each matches one filter.
    topics: Vec<String>,
    /// The sum of the positions of those filters.
    checksum: usize,
}

impl Workload {
    /// Wildcards at every depth, and a search that stays in the cache.
    fn plant(count: usize) -> Self {
        let topics = plant::topics();
        let checksum = (0..topics.len()).map(|n| n % plant::SITES).sum();
        Self { name: "plant", filters: plant::filters(count).collect(), topics, checksum }
    }

    /// A filter for each device, and topics that jump among all of them.
    fn fleet(count: usize) -> Self {
        let device = |n: usize| format!("devices/{:016x}/commands", (n as u64).wrapping_mul(u64::MAX / 1_000_003));
        let addressed = (0..200_000).map(|n| n * 7_919 % count);
        let topics = addressed.clone().map(|n| device(n) + "/reboot").collect();
        let filters = (0..count).map(|n| device(n) + "/#").collect();
        Self { name: "fleet", filters, topics, checksum: addressed.sum() }
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], u32)> {
        self.filters.iter().map(String::as_bytes).zip(0..)
    }

    fn insert_all(&self, matcher: &mut impl Matcher) {
        self.entries().for_each(|(filter, value)| matcher.add(filter, value));
    }

    fn match_all<M: Matcher>(&self, matcher: &M) {
        let (mut matches, mut sum) = (0, 0);
        for topic in &self.topics {
            matcher.visit(topic.as_bytes(), |value| (matches, sum) = (matches + 1, sum + value as usize));
        }
        assert_eq!((matches, sum), (self.topics.len(), self.checksum), "{} finds other matches", M::NAME);
    }
}

/// Each time is the lowest of several passes, except that a million filters are inserted and removed once.
#[cfg(not(feature = "memory"))]
fn measure<M: Matcher>(workload: &Workload) -> String {
    let time = |lowest_ns: &mut f64, operations: usize, work: &mut dyn FnMut()| {
        let started = std::time::Instant::now();
        work();
        *lowest_ns = lowest_ns.min(started.elapsed().as_nanos() as f64 / operations as f64);
    };
    let (filters, [mut search, mut insert, mut remove]) = (workload.filters.len(), [f64::MAX; 3]);
    for pass in 0..20_000_usize.div_ceil(filters) {
        let mut matcher = M::default();
        time(&mut insert, filters, &mut || workload.insert_all(&mut matcher));
        if pass == 0 {
            (0..3).for_each(|_| time(&mut search, workload.topics.len(), &mut || workload.match_all(&matcher)));
        }
        time(&mut remove, filters, &mut || assert!(workload.entries().all(|(filter, n)| matcher.take(filter, n))));
    }
    format!("match {search:>6.0} ns   insert {insert:>6.0} ns   remove {remove:>6.0} ns")
}

#[cfg(feature = "memory")]
fn measure<M: Matcher>(workload: &Workload) -> String {
    let mut matcher = M::default();
    let bytes = allocation_counter::measure(|| workload.insert_all(&mut matcher)).bytes_current as f64;
    let allocations = allocation_counter::measure(|| workload.match_all(&matcher)).count_total as f64;
    assert!(workload.entries().all(|(filter, n)| matcher.take(filter, n)));
    let (bytes, allocations) = (bytes / workload.filters.len() as f64, allocations / workload.topics.len() as f64);
    format!("{bytes:>6.0} bytes a filter   {allocations:>5.1} allocations a match")
}

fn report<M: Matcher>(workload: &Workload) {
    println!("{} {:>7}  {:<18}{}", workload.name, workload.filters.len(), M::NAME, measure::<M>(workload));
}

fn main() {
    for count in [1_000, 1_000_000] {
        for workload in [Workload::plant(count), Workload::fleet(count)] {
            report::<Corelane>(&workload);
            report::<Rmqtt>(&workload);
            report::<Quill>(&workload);
        }
    }
}
