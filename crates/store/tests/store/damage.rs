//! Files that are zeroed, emptied, cut, missing or have a bit flipped.

use corelane_store::{FakeDisk, LogId, Loss, Options, Store};
use fastrand::Rng;

use crate::crashes::seeds;
use crate::model::{Model, Workload};
use crate::rig::Rig;

/// A closed store, what it holds, and every entry that it ever held.
fn used_disk(seed: u64) -> (FakeDisk, Model, Model) {
    let disk = FakeDisk::new(seed);
    let (mut store, _) = Store::open(disk.clone(), Options::tiny()).unwrap();
    let mut workload = Workload::new(seed);
    for _ in 0..150 {
        store.commit(&mut [workload.batch()]).unwrap();
        store.maintain().unwrap();
    }
    store.close().unwrap();
    (disk, workload.model.after_restart(), workload.ever_placed.after_restart())
}

fn spoil(disk: &FakeDisk, name: &str, len: u64, rng: &mut Rng) {
    match rng.u8(..7) {
        0 => disk.set_contents(name, vec![0; len as usize]),
        1 => disk.set_contents(name, Vec::new()),
        2 => disk.lose_file(name),
        // A journal that is cut is a torn tail.
        3 if name != "journal" => disk.set_contents(name, disk.contents(name)[..rng.usize(..len as usize)].to_vec()),
        _ => disk.flip_bit(name, rng.u64(..len * 8)),
    }
}

#[test]
fn any_one_damaged_file_is_reported_and_yields_no_corrupt_record() {
    for seed in seeds(40) {
        let (whole_disk, owed, ever_placed) = used_disk(seed);
        let mut rng = Rng::with_seed(seed);
        for (name, len) in whole_disk.files().into_iter().filter(|(_, len)| *len > 0) {
            let case = format!("seed {seed}, {name}");
            let disk = whole_disk.fork();
            spoil(&disk, &name, len, &mut rng);

            let (mut store, recovered) = Store::open(disk.clone(), Options::tiny()).expect(&case);
            let found = Model::of(&mut store, &recovered).unwrap();
            while store.maintain().unwrap() {}
            let damage = store.take_damage();
            store.close().unwrap();

            assert!(found.entries.iter().all(|(key, entry)| ever_placed.entries.get(key) == Some(entry)), "{case}");
            assert!(found.keys == owed.keys || name == "journal", "{case}");
            assert!(found == owed || damage.iter().any(|damage| damage.loss != Loss::Nothing), "{case}");
            let mut reported_count = 0;
            for damage in &damage {
                assert_eq!(damage.file, name, "{case}");
                assert!(damage.kept_as.iter().all(|kept| disk.files().iter().any(|file| file.0 == *kept)), "{case}");
                if let Loss::Entries { count, .. } | Loss::EntriesOfUnknownLogs { count } = damage.loss {
                    reported_count += count as usize;
                }
            }
            assert!(found.entries.len() + reported_count >= owed.entries.len() || name == "journal", "{case}");

            let (mut store, recovered) = Store::open(disk, Options::tiny()).unwrap();
            assert!(Model::of(&mut store, &recovered).unwrap() == found, "{case}");
            assert!(store.take_damage().iter().all(|damage| damage.loss == Loss::Nothing), "{case}");
        }
    }
}

#[test]
fn losing_both_manifests_loses_no_entry() {
    for seed in seeds(40) {
        let (disk, owed, ever_placed) = used_disk(seed);
        disk.flip_bit("manifest.a", 100);
        disk.lose_file("manifest.b");

        let (mut store, recovered) = Store::open(disk, Options::tiny()).unwrap();
        let found = Model::of(&mut store, &recovered).unwrap();

        assert!(store.take_damage().iter().any(|damage| damage.loss == Loss::Manifest));
        assert!(owed.entries.keys().all(|key| found.entries.contains_key(key)), "seed {seed}");
        assert!(found.entries.iter().all(|(key, entry)| ever_placed.entries.get(key) == Some(entry)), "seed {seed}");
        found.assert_counted_by(&recovered);
    }
}

#[test]
fn a_store_opens_however_many_files_are_damaged() {
    for seed in seeds(60) {
        let (disk, _, ever_placed) = used_disk(seed);
        let mut rng = Rng::with_seed(seed);
        for (name, len) in disk.files() {
            if len > 0 && name != "format" && rng.bool() {
                spoil(&disk, &name, len, &mut rng);
            }
        }

        let (mut store, recovered) = Store::open(disk, Options::tiny()).unwrap();
        while store.maintain().unwrap() {}
        let found = Model::of(&mut store, &recovered).unwrap();

        assert!(found.entries.iter().all(|(key, entry)| ever_placed.entries.get(key) == Some(entry)), "seed {seed}");
    }
}

#[test]
fn a_bit_that_flips_in_a_running_store_costs_one_extent() {
    let mut rig = Rig::new();
    rig.publish(7, 0..200);
    let (name, _) = rig.disk.files().into_iter().find(|(name, _)| name.starts_with("logs-")).unwrap();
    rig.disk.flip_bit(&name, 800);

    assert_eq!(rig.owed(7), Vec::from_iter(9..200));
    let damage = rig.store.take_damage();
    assert_eq!(damage[0].loss, Loss::Entries { log: LogId(7), seqs: 0..9, count: 9 });
    assert_eq!(
        damage[0].to_string(),
        format!(
            "data file {name} is damaged and was set aside as {name}.damaged: lost 9 entries of log 7, numbered 0 to 8"
        )
    );

    rig.settle(7, 0..200);
    rig.idle();
    assert!(rig.after_power_cut().disk.files().iter().any(|file| file.0 == format!("{name}.damaged")));
}
