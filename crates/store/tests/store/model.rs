//! What a store should hold, and random batches that change both it and the store.

use std::collections::BTreeMap;

use corelane_store::{Batch, Disk, Error, LogId, LogState, Recovered, Store};
use fastrand::Rng;

const LOGS: u64 = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owed {
    pub note: Vec<u8>,
    pub record: Vec<u8>,
    pub durable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    pub entries: BTreeMap<(LogId, u64), Owed>,
    pub keys: BTreeMap<Vec<u8>, Vec<u8>>,
}

fn weight_of(record: &[u8]) -> u32 {
    record.len() as u32 / 2 + 1
}

impl Model {
    pub fn after_restart(&self) -> Self {
        let mut model = self.clone();
        model.entries.retain(|_, owed| owed.durable);
        model
    }

    /// Reads everything from a store that was just opened.
    pub fn of<D: Disk>(store: &mut Store<D>, recovered: &Recovered) -> Result<Self, Error> {
        let mut model = Self { keys: recovered.entries.clone(), ..Self::default() };
        for log in (0..LOGS).map(LogId) {
            let mut from_seq = Some(0);
            while let Some(seq) = from_seq {
                let mut batches = [Batch::default()];
                batches[0].read(log, seq, 3000, 0);
                store.commit(&mut batches)?;
                let page = batches[0].pages().next().unwrap();
                for entry in page.entries() {
                    let owed = Owed { note: entry.note.to_vec(), record: entry.record.to_vec(), durable: true };
                    assert!(model.entries.insert((log, entry.seq), owed).is_none());
                }
                from_seq = page.entries().last().filter(|_| !page.is_last).map(|entry| entry.seq + 1);
            }
        }
        Ok(model)
    }

    pub fn assert_counted_by(&self, recovered: &Recovered) {
        let mut expected = BTreeMap::new();
        for (&(log, seq), owed) in &self.entries {
            let next_seq = recovered.logs.iter().find(|state| state.log == log).unwrap().next_seq;
            assert!(seq < next_seq);
            let state = expected.entry(log).or_insert(LogState { log, count: 0, weight: 0, record_bytes: 0, next_seq });
            state.count += 1;
            state.weight += u64::from(weight_of(&owed.record));
            state.record_bytes += owed.record.len() as u64;
        }
        assert_eq!(recovered.logs, expected.into_values().collect::<Vec<_>>());
    }

    pub fn assert_answered(&self, batch: &Batch) {
        for page in batch.pages() {
            let mut expected = self.entries.range((page.log, page.from_seq)..=(page.log, u64::MAX));
            let mut sizes = Vec::new();
            for entry in page.entries() {
                let ((_, seq), owed) = expected.next().expect("the page has an entry too many");
                assert_eq!((entry.seq, entry.note, entry.record), (*seq, &owed.note[..], &owed.record[..]));
                sizes.push(entry.record.len() as u64);
            }
            assert_eq!(page.is_last, expected.next().is_none());
            assert!(page.is_last || !sizes.is_empty());
            assert!(sizes.len() == 1 || sizes.iter().sum::<u64>() <= page.cookie);
        }
    }
}

pub struct Workload {
    pub rng: Rng,
    pub model: Model,
    pub ever_placed: Model,
    next_seqs: BTreeMap<LogId, u64>,
    /// Each seed has its own mix, so that some fill up, some drain and some only change keys.
    mix: [u32; 6],
    logs: u64,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mix = [30, 30, 2, 12, 4, 6].map(|most| rng.u32(1..=most));
        let (model, ever_placed) = Default::default();
        Self { logs: rng.u64(1..=LOGS), rng, model, ever_placed, next_seqs: BTreeMap::new(), mix }
    }

    /// Goes on from the lowest seqs that the store allows, as a shard that knows nothing else would.
    pub fn restart(&mut self, model: Model, recovered: &Recovered) {
        self.model = model;
        self.next_seqs = recovered.logs.iter().map(|state| (state.log, state.next_seq)).collect();
    }

    /// The cookie of each read is its `max_bytes`.
    pub fn batch(&mut self) -> Batch {
        let mut batch = Batch::default();
        let most_ops = if self.rng.u8(..50) == 0 { 80 } else { 6 };
        for _ in 0..self.rng.u32(1..most_ops) {
            let log = LogId(self.rng.u64(..self.logs));
            let mut roll = self.rng.u32(..self.mix.iter().sum::<u32>());
            match self.mix.iter().position(|share| roll.checked_sub(*share).map(|rest| roll = rest).is_none()) {
                Some(0) => self.publish(&mut batch, log),
                Some(1) => self.settle(&mut batch, log),
                Some(2) if self.rng.u8(..4) == 0 => {
                    batch.drop_log(log);
                    self.model.entries.retain(|(owner, _), _| *owner != log);
                }
                Some(3) => {
                    let (key, value) = (self.key(1), self.bytes(200));
                    batch.put(&key, &value);
                    self.model.keys.insert(key, value);
                }
                Some(4) => self.delete(&mut batch),
                _ => {
                    let max_bytes = self.rng.usize(..4000);
                    batch.read(log, self.rng.u64(..=self.next_seq(log)), max_bytes, max_bytes as u64);
                }
            }
        }
        batch
    }

    fn publish(&mut self, batch: &mut Batch, log: LogId) {
        let most_bytes = if self.rng.u8(..8) == 0 { 2000 } else { 120 };
        let record = self.bytes(most_bytes);
        let (head, body) = record.split_at(record.len() / 3);
        batch.append(&[head, body], weight_of(&record));
        let receivers = if self.rng.u8(..4) == 0 { self.logs } else { 1 };
        for n in 0..receivers {
            let log = LogId((log.0 + n) % self.logs);
            let seq = self.next_seq(log) + if log.0.is_multiple_of(2) { 0 } else { self.rng.u64(..4) };
            let owed = Owed { note: self.bytes(5), record: record.clone(), durable: self.rng.u8(..5) > 0 };
            batch.place(log, seq, &owed.note, owed.durable);
            self.next_seqs.insert(log, seq + 1);
            self.ever_placed.entries.insert((log, seq), owed.clone());
            self.model.entries.insert((log, seq), owed);
        }
    }

    fn settle(&mut self, batch: &mut Batch, log: LogId) {
        let from = if self.rng.bool() { 0 } else { self.rng.u64(..=self.next_seq(log)) };
        let owed = self.model.entries.range((log, from)..=(log, u64::MAX));
        let owed: Vec<_> = owed.map(|(key, _)| key.1).take(self.rng.usize(1..6)).collect();
        let ranges = match self.rng.u8(..40) {
            0 => vec![from..u64::MAX; 1],
            1..8 => vec![from..from + self.rng.u64(..20); 2],
            _ => owed.into_iter().map(|seq| seq..seq + 1).collect(),
        };
        for seqs in ranges {
            batch.settle(log, seqs.clone());
            self.model.entries.retain(|(owner, seq), _| *owner != log || !seqs.contains(seq));
        }
    }

    fn delete(&mut self, batch: &mut Batch) {
        let shortest = usize::from(self.rng.u8(..10) > 0);
        let key = self.key(shortest);
        if self.rng.bool() {
            batch.delete(&key);
            self.model.keys.remove(&key);
        } else {
            batch.delete_prefix(&key);
            self.model.keys.retain(|held, _| !held.starts_with(&key));
        }
    }

    fn next_seq(&self, log: LogId) -> u64 {
        self.next_seqs.get(&log).copied().unwrap_or(0)
    }

    fn key(&mut self, shortest: usize) -> Vec<u8> {
        (0..self.rng.usize(shortest..5)).map(|_| [0, b'a', b'b', 255][self.rng.usize(..4)]).collect()
    }

    fn bytes(&mut self, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.rng.usize(..most)];
        self.rng.fill(&mut bytes);
        bytes
    }
}
