//! The steady state allocates nothing. This is a binary of its own because it replaces the allocator.

#[allow(dead_code, reason = "the simulation uses the rest")]
mod net;
#[allow(dead_code, reason = "the benchmarks use the rest")]
mod pipeline;

use corelane_core::{Revision, Settings, Topology};
use pipeline::{Path, Pipeline};

#[test]
fn no_path_allocates_for_a_message() {
    let allocations = |path| {
        let mut pipeline = Pipeline::warmed_up(path);
        // Long enough for packet ids to wrap, and for the queues' timers to come due.
        let mut count = || allocation_counter::measure(|| (0..2200).for_each(|_| pipeline.run_chunk())).count_total;
        // A hash table may grow one last time, at a moment that depends on its random keys.
        if count() == 0 { 0 } else { count() }
    };
    // The fake disk copies every write.
    let paths = Path::all().into_iter().filter(|path| !path.is_durable());
    let counts = paths.map(|path| (path.to_string(), allocations(path)));
    assert_eq!(counts.filter(|&(_, count)| count > 0).collect::<Vec<_>>(), []);
}

#[test]
fn a_deleted_virtual_host_keeps_only_its_number() {
    let mut topology = Topology::new(&Settings::default());
    let kept = allocation_counter::measure(|| {
        for tenant in 0..1000 {
            let id = topology.add_vhost(&format!("tenant-{tenant}"));
            topology.revise(&Revision::RemoveVhost(id));
            assert!(topology.is_deleted(id) && topology.vhost(id).exchange(b"amq.topic").is_none());
        }
    });
    assert!(kept.bytes_current < 16 * 1000, "{} bytes were kept", kept.bytes_current);
}
