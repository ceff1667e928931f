//! Full disks, and how much disk is used.

use corelane_store::{FakeDisk, LogId, Options, Space};

use crate::rig::{Rig, record};

const LIMIT_BYTES: u64 = 1 << 20;

fn limited() -> Rig {
    Rig::open(FakeDisk::new(1), Options { disk_limit_bytes: Some(LIMIT_BYTES), ..Options::tiny() })
}

/// Publishes to logs 1 and 2 by turns, and a little more for what is in flight. Returns the count in each.
fn exhaust(rig: &mut Rig) -> u64 {
    let mut levels = vec![rig.store.space()];
    let (mut seq, mut in_flight) = (0, 100);
    while in_flight > 0 {
        rig.publish(1, seq..seq + 1);
        rig.publish(2, seq..seq + 1);
        seq += 1;
        levels.push(rig.store.space());
        in_flight -= u32::from(rig.store.space() == Space::Exhausted);
        assert!(rig.disk.used_bytes() <= LIMIT_BYTES + 16_384);
    }
    levels.dedup();
    assert_eq!(levels, [Space::Ample, Space::Near, Space::Full, Space::Exhausted]);
    seq
}

fn restarts_and_recovers_by_consuming(mut rig: Rig, count: u64) {
    for _ in 0..3 {
        rig = rig.after_power_cut();
        assert_eq!(rig.store.space(), Space::Exhausted);
    }
    assert_eq!(rig.owed(1), Vec::from_iter(0..count));
    // Each file has both logs in it, so no space comes back without compaction.
    (0..count).for_each(|seq| rig.settle(1, seq..seq + 1));
    rig.idle();
    assert!(rig.store.space() <= Space::Near);
    rig.publish(1, count..count + 1);
    let mut rig = rig.after_power_cut();
    assert_eq!(rig.owed(1), [count]);
    assert_eq!(rig.owed(2), Vec::from_iter(0..count));
}

#[test]
fn at_the_limit_a_store_restarts_and_consuming_frees_space() {
    let mut rig = limited();
    let count = exhaust(&mut rig);
    restarts_and_recovers_by_consuming(rig, count);
}

#[test]
fn on_a_full_file_system_a_store_restarts_and_consuming_frees_space() {
    let disk = FakeDisk::new(1);
    disk.set_capacity(Some(LIMIT_BYTES));
    let mut rig = Rig::open(disk, Options::tiny());
    let count = exhaust(&mut rig);
    restarts_and_recovers_by_consuming(rig, count);
}

#[test]
fn the_reserve_outlasts_another_program_that_takes_every_free_byte() {
    let mut rig = Rig::new();
    rig.publish(1, 0..5000);
    for seq in 5000..5200 {
        rig.disk.fill_up();
        rig.publish(1, seq..seq + 1);
    }
    assert_eq!(rig.store.space(), Space::Exhausted);
    rig.disk.fill_up();
    let mut rig = rig.after_power_cut();
    assert_eq!(rig.recovered.logs[0].count, 5200);

    rig.commit(|batch| batch.drop_log(LogId(1)));
    rig.idle();
    assert_eq!(rig.store.space(), Space::Ample);
}

#[test]
fn an_idle_store_notices_space_that_another_program_takes_and_frees() {
    let mut rig = Rig::new();
    rig.disk.fill_up();
    rig.idle();
    assert_eq!(rig.store.space(), Space::Exhausted);
    rig.disk.set_capacity(None);
    rig.idle();
    assert_eq!(rig.store.space(), Space::Ample);
}

#[test]
fn deleting_keys_frees_space_at_the_limit() {
    let mut rig = limited();
    for n in 0.. {
        rig.commit(|batch| batch.put(format!("retained/{n}").as_bytes(), &record(n)));
        if rig.store.space() == Space::Exhausted {
            break;
        }
    }
    rig.commit(|batch| batch.delete_prefix(b"retained/"));
    rig.idle();

    assert_eq!(rig.store.space(), Space::Ample);
    assert_eq!(rig.after_power_cut().recovered.entries.len(), 0);
}

#[test]
fn disk_use_follows_what_is_owed_and_not_what_has_flowed() {
    // Gaps that are never settled, and a consumer so far behind that every entry reaches a file.
    for step in [1, 3] {
        let mut rig = Rig::new();
        let is_forgotten = |n: u64| n.is_multiple_of(400);
        for n in 0..40_000 {
            rig.publish(1, n * step..n * step + 1);
            if let Some(old) = n.checked_sub(300).filter(|old| !is_forgotten(*old)) {
                rig.settle(1, old * step..old * step + 1);
            }
            rig.commit(|batch| batch.put(&[n as u8 % 16], &record(n)));
            assert!(rig.store.used_bytes() < 200_000, "{:?}", rig.disk.files());
        }
        assert!(rig.disk.files().len() < 60);
        rig.idle();

        let owed = (0..40_000).filter(|n| is_forgotten(*n) || *n >= 39_700).map(|n| n * step);
        assert_eq!(rig.after_power_cut().owed(1), Vec::from_iter(owed));
    }
}

#[test]
fn a_large_record_for_many_logs_is_stored_once() {
    let mut rig = Rig::open(FakeDisk::new(1), Options::default());
    rig.commit(|batch| {
        batch.append(&[&vec![7; 1 << 20]], 0);
        (0..1000).for_each(|log| batch.place(LogId(log), 0, &[], true));
    });
    let mut rig = rig.after_power_cut();
    (1..1000).for_each(|log| rig.settle(log, 0..1));
    rig.idle();

    assert!(rig.store.used_bytes() < 4 << 20);
    let batch = rig.commit(|batch| batch.read(LogId(0), 0, 1, 0));
    assert!(batch.pages().next().unwrap().entries().next().unwrap().record == vec![7; 1 << 20]);
}
