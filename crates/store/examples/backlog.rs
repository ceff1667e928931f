//! Measures the store on a real disk, one phase to a process so that each has its own peak memory.
//!
//! `backlog DIR fill LOGS ENTRIES_EACH`, then `backlog DIR drain`; or `backlog DIR flow LOGS ENTRIES_EACH`,
//! which settles each batch with the next.

use std::error::Error;
use std::time::{Duration, Instant};

use corelane_store::{Batch, Directory, LogId, Options, Recovered, Store};

const BATCH_ENTRIES: u64 = 2000;
const PAGE_BYTES: usize = 256 << 10;

struct Run {
    store: Store<Directory>,
    batch: [Batch; 1],
    longest_step: Duration,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [directory, phase, counts @ ..] = &arguments[..] else { return Err("usage: see the top of this file".into()) };
    let start = Instant::now();
    let (store, recovered) = Store::open(Directory::open(directory)?, Options::default())?;
    println!("opened {} logs in {:.1?}", recovered.logs.len(), start.elapsed());

    let mut run = Run { store, batch: Default::default(), longest_step: Duration::ZERO };
    let start = Instant::now();
    let entries = match counts {
        [logs, each] => run.publish(logs.parse()?, each.parse()?, phase == "flow")?,
        _ => run.drain(&recovered)?,
    };
    let elapsed = start.elapsed();
    while run.store.maintain()? {}
    println!(
        "{entries} entries in {elapsed:.2?}: {:.2} million a second; longest commit and step {:.1?}; {} MiB on disk",
        entries as f64 / elapsed.as_secs_f64() / 1e6,
        run.longest_step,
        run.store.used_bytes() >> 20,
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|line| println!("{line}"));
    Ok(run.store.close()?)
}

impl Run {
    fn publish(&mut self, logs: u64, each: u64, settles: bool) -> Result<u64, corelane_store::Error> {
        let total = logs * each;
        for start in (0..total).step_by(BATCH_ENTRIES as usize) {
            let [batch] = &mut self.batch;
            batch.clear();
            for n in start..total.min(start + BATCH_ENTRIES) {
                batch.append(&[&[1; 62], &[2; 128]], 128);
                batch.place(LogId(n % logs), n / logs, &[0], true);
            }
            for n in (start.saturating_sub(BATCH_ENTRIES)..start).filter(|_| settles) {
                batch.settle(LogId(n % logs), n / logs..n / logs + 1);
            }
            self.commit()?;
        }
        Ok(total)
    }

    fn drain(&mut self, recovered: &Recovered) -> Result<u64, corelane_store::Error> {
        let mut total = 0;
        for state in &recovered.logs {
            let mut from_seq = 0;
            loop {
                self.batch[0].clear();
                self.batch[0].settle(state.log, 0..from_seq);
                self.batch[0].read(state.log, from_seq, PAGE_BYTES, 0);
                self.commit()?;
                let before = total;
                for entry in self.batch[0].pages().flat_map(|page| page.entries()) {
                    (from_seq, total) = (entry.seq + 1, total + 1);
                }
                if total == before {
                    break;
                }
            }
        }
        Ok(total)
    }

    fn commit(&mut self) -> Result<(), corelane_store::Error> {
        let start = Instant::now();
        self.store.commit(&mut self.batch)?;
        self.store.maintain()?;
        self.longest_step = self.longest_step.max(start.elapsed());
        Ok(())
    }
}
