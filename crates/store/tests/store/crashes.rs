//! Random work on a disk that fails at any operation, compared with a model after each restart.

use corelane_store::{Error, FakeDisk, Options, Store};

use crate::model::{Model, Workload};

/// `STORE_SEEDS=100000` makes a soak test of it.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("STORE_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

struct Trial {
    disk: FakeDisk,
    options: Options,
    workload: Workload,
    /// The states that a crash may leave: the one at the last sync, and each since.
    allowed: Vec<Model>,
}

impl Trial {
    /// `Err` names the promise that was broken.
    fn run(seed: u64, disk: FakeDisk) -> Result<(), String> {
        // The store never refuses a batch for its limit, but it maintains itself differently near it.
        let options = Options {
            disk_limit_bytes: seed.is_multiple_of(3).then_some(50_000 + seed % 7 * 40_000),
            ..Options::tiny()
        };
        let mut trial = Self { disk, options, workload: Workload::new(seed), allowed: vec![Model::default()] };
        for _ in 0..8 {
            let most_operations = [30, 150, 1500][trial.workload.rng.usize(..3)];
            trial.disk.fail_after(trial.workload.rng.u64(..most_operations));
            if let Ok(verdict) = trial.live() {
                verdict?;
            }
            if trial.workload.rng.u8(..4) == 0 { trial.disk.stop_failing() } else { trial.disk.cut_power() }
        }
        trial.live().map_err(|error| error.to_string())?
    }

    fn live(&mut self) -> Result<Result<(), String>, Error> {
        let (mut store, recovered) = Store::open(self.disk.clone(), self.options.clone())?;
        let found = Model::of(&mut store, &recovered)?;
        if let Some(damage) = store.take_damage().first() {
            return Ok(Err(format!("a crash was taken for damage: {damage}")));
        }
        if !self.allowed.iter().any(|model| model.after_restart() == found) {
            return Ok(Err("what survived is not a prefix that has every synced batch".to_owned()));
        }
        found.assert_counted_by(&recovered);
        self.allowed = vec![found.clone()];
        self.workload.restart(found, &recovered);
        for _ in 0..self.workload.rng.u32(..150) {
            self.commit(&mut store)?;
        }
        if self.workload.rng.bool() {
            store.close()?;
            self.allowed = vec![self.workload.model.clone()];
        }
        Ok(Ok(()))
    }

    fn commit(&mut self, store: &mut Store<FakeDisk>) -> Result<(), Error> {
        let mut batches = Vec::new();
        for _ in 0..self.workload.rng.u8(1..4) {
            batches.push(self.workload.batch());
            self.allowed.push(self.workload.model.clone());
        }
        store.commit(&mut batches)?;
        let first = self.allowed.len() - batches.len();
        batches.iter().zip(&self.allowed[first..]).for_each(|(batch, model)| model.assert_answered(batch));
        if let Some(synced) = batches.iter().rposition(|batch| batch.needs_sync()) {
            self.allowed.drain(..first + synced);
        }
        match self.workload.rng.u8(..20) {
            0 => store.handle_idle()?,
            1 => finish_maintenance(store)?,
            2..12 => drop(store.maintain()?),
            _ => {}
        }
        assert_eq!(store.take_damage(), []);
        Ok(())
    }
}

fn finish_maintenance(store: &mut Store<FakeDisk>) -> Result<(), Error> {
    for _ in 0..5000 {
        if !store.maintain()? {
            return Ok(());
        }
    }
    panic!("maintenance does not end");
}

#[test]
fn a_crash_at_any_moment_keeps_a_prefix_with_every_synced_batch() {
    for seed in seeds(150) {
        let outcome = std::panic::catch_unwind(|| Trial::run(seed, FakeDisk::new(seed)));
        assert_eq!(outcome.ok(), Some(Ok(())), "seed {seed}");
    }
}

#[test]
fn the_crash_test_fails_when_syncs_do_nothing() {
    let fails = |seed: &u64| {
        let disk = FakeDisk::new(*seed);
        disk.ignore_syncs(true);
        Trial::run(*seed, disk).is_err()
    };
    assert!((0..20).filter(fails).count() >= 18);
}
