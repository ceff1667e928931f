//! A store on a fake disk, driven as the disk thread drives it.

use std::ops::Range;

use corelane_store::{Batch, FakeDisk, LogId, Options, Recovered, Store};

pub struct Rig {
    pub disk: FakeDisk,
    pub store: Store<FakeDisk>,
    pub recovered: Recovered,
    options: Options,
}

pub fn record(seq: u64) -> Vec<u8> {
    format!("{seq:0100}").into_bytes()
}

impl Rig {
    pub fn new() -> Self {
        Self::open(FakeDisk::new(1), Options::tiny())
    }

    pub fn open(disk: FakeDisk, options: Options) -> Self {
        let (store, recovered) = Store::open(disk.clone(), options.clone()).unwrap();
        Self { disk, store, recovered, options }
    }

    pub fn after_power_cut(self) -> Self {
        self.disk.cut_power();
        Self::open(self.disk, self.options)
    }

    pub fn commit(&mut self, fill: impl FnOnce(&mut Batch)) -> Batch {
        let mut batch = Batch::default();
        fill(&mut batch);
        self.store.commit(std::slice::from_mut(&mut batch)).unwrap();
        self.store.maintain().unwrap();
        batch
    }

    /// One batch for each entry.
    pub fn publish(&mut self, log: u64, seqs: Range<u64>) {
        for seq in seqs {
            self.commit(|batch| {
                batch.append(&[&record(seq)], 100);
                batch.place(LogId(log), seq, &[], true);
            });
        }
    }

    pub fn settle(&mut self, log: u64, seqs: Range<u64>) {
        self.commit(|batch| batch.settle(LogId(log), seqs));
    }

    pub fn idle(&mut self) {
        self.store.handle_idle().unwrap();
        while self.store.maintain().unwrap() {}
    }

    /// The seqs in `log`, each with its record checked.
    pub fn owed(&mut self, log: u64) -> Vec<u64> {
        let batch = self.commit(|batch| batch.read(LogId(log), 0, usize::MAX, 0));
        let page = batch.pages().next().unwrap();
        assert!(page.is_last);
        page.entries().inspect(|entry| assert_eq!(entry.record, record(entry.seq))).map(|entry| entry.seq).collect()
    }
}
