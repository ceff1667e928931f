//! What a commit costs, and what becomes of the journal's tail.

use corelane_store::{Batch, Error, FakeDisk, LogId, Loss, Options};

use crate::rig::{Rig, record};

/// Where the frame that ends with the placement of `seq` ends.
fn end_of_frame(journal: &[u8], seq: u64) -> usize {
    const PLACE_BYTES: usize = 21;
    journal.windows(100).position(|bytes| bytes == record(seq)).unwrap() + 100 + PLACE_BYTES
}

/// D2.
#[test]
fn a_torn_tail_loses_no_whole_batch() {
    let mut first_run = Rig::new();
    first_run.publish(1, 0..3);
    let journal = first_run.disk.contents("journal");
    for cut_at in end_of_frame(&journal, 1)..=end_of_frame(&journal, 2) {
        for len in [cut_at, journal.len()] {
            let mut torn = journal[..cut_at].to_vec();
            torn.resize(len, 0);
            let is_whole = torn.starts_with(&journal[..end_of_frame(&journal, 2)]);
            let disk = first_run.disk.fork();
            disk.set_contents("journal", torn);

            let mut rig = Rig::open(disk, Options::tiny());
            assert_eq!(rig.store.take_damage(), []);
            rig.publish(1, 3..5);
            let mut rig = rig.after_power_cut();

            assert_eq!(rig.owed(1), if is_whole { &[0, 1, 2, 3, 4][..] } else { &[0, 1, 3, 4] });
            assert_eq!(rig.store.take_damage(), []);
        }
    }
}

#[test]
fn an_old_settlement_swallows_no_new_entry() {
    for later_entries in [1, 500] {
        let mut rig = Rig::new();
        rig.commit(|batch| {
            batch.append(&[&record(0)], 0);
            batch.place(LogId(1), 0, &[], false);
            batch.settle(LogId(1), 0..u64::MAX);
            batch.require_sync();
        });
        let mut rig = rig.after_power_cut();
        rig.publish(1, 0..later_entries);

        assert_eq!(rig.after_power_cut().owed(1), Vec::from_iter(0..later_entries));
    }
}

#[test]
fn a_settlement_whose_entry_was_damaged_swallows_no_new_entry() {
    let mut rig = Rig::new();
    rig.publish(1, 0..1);
    rig.settle(1, 0..1);
    rig.idle();
    rig.disk.flip_bit("journal", 8 * (end_of_frame(&rig.disk.contents("journal"), 0) as u64 - 50));
    let mut rig = rig.after_power_cut();
    assert_eq!(rig.store.take_damage()[0].loss, Loss::Batches);
    rig.publish(1, 0..1);

    assert_eq!(rig.after_power_cut().owed(1), [0]);
}

#[test]
fn damage_in_the_journal_spares_the_batches_after_it() {
    let mut rig = Rig::new();
    rig.publish(1, 0..5);
    rig.disk.flip_bit("journal", 8 * (end_of_frame(&rig.disk.contents("journal"), 2) as u64 - 50));
    let mut rig = rig.after_power_cut();

    assert_eq!(rig.owed(1), [0, 1, 3, 4]);
    assert_eq!(rig.store.take_damage()[0].kept_as.as_deref(), Some("journal.damaged"));
}

#[test]
fn a_commit_is_one_write_and_a_sync_only_if_one_is_needed() {
    let mut rig = Rig::open(FakeDisk::new(1), Options::default());
    let mut cost = |seq, durable| {
        let mut batches = [Batch::default(), Batch::default()];
        batches[0].append(&[b"record"], 0);
        batches[0].place(LogId(1), seq, &[], durable);
        batches[1].settle(LogId(1), 0..seq);
        let before = (rig.disk.operations(), rig.disk.syncs());
        rig.store.commit(&mut batches).unwrap();
        (rig.disk.operations() - before.0, rig.disk.syncs() - before.1)
    };

    assert_eq!(cost(0, false), (1, 0));
    assert_eq!(cost(1, true), (2, 1));
}

#[test]
fn an_idle_store_leaves_the_disk_alone() {
    let mut rig = Rig::new();
    rig.publish(1, 0..300);
    rig.settle(1, 0..200);
    rig.idle();
    let operations = rig.disk.operations();

    assert!(!rig.store.maintain().unwrap());
    assert_eq!(rig.disk.operations(), operations);
}

#[test]
fn a_seq_that_goes_back_is_refused_before_it_reaches_the_disk() {
    let mut rig = Rig::new();
    rig.publish(1, 5..6);
    let mut batch = Batch::default();
    batch.append(&[&record(5)], 0);
    batch.place(LogId(1), 5, &[], true);

    assert!(matches!(rig.store.commit(&mut [batch]), Err(Error::SeqOutOfOrder { seq: 5, .. })));
    assert_eq!(rig.after_power_cut().owed(1), [5]);
}

#[test]
fn adjacent_settlements_become_one() {
    let (mut many, mut one) = (Batch::default(), Batch::default());
    (0..100).for_each(|seq| many.settle(LogId(1), seq..seq + 1));
    one.settle(LogId(1), 0..100);

    assert_eq!(many.len(), one.len());
}
