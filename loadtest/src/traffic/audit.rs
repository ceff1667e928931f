//! Checks each delivery against its publisher's order, and records how long it took.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use crate::stamp::Stamp;
use crate::workload::Workload;

const MAX_LATENCY_NS: u64 = 3600 * 1_000_000_000;

/// What one thread's subscribers have seen.
pub struct Findings {
    /// Each message counts once for each subscriber, however often it came.
    pub delivered: u64,
    pub duplicated: u64,
    pub out_of_order: u64,
    pub stray: u64,
    pub latency_ns: Histogram<u64>,
}

impl Findings {
    pub fn new() -> Self {
        let latency_ns = Histogram::new_with_max(MAX_LATENCY_NS, 3).expect("valid bounds");
        Self { delivered: 0, duplicated: 0, out_of_order: 0, stray: 0, latency_ns }
    }

    pub fn record_latencies(&mut self, stamps: &[Stamp], now_ns: u64) {
        // Messages sent in one write share a time, and need only one visit to the histogram.
        for batch in stamps.chunk_by(|a, b| a.due_ns == b.due_ns) {
            self.latency_ns.saturating_record_n(now_ns.saturating_sub(batch[0].due_ns), batch.len() as u64);
        }
    }
}

/// Copies of a publisher's messages that are no longer in flight, which frees that much of its window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Credit {
    pub publisher: u32,
    pub copies: u64,
}

/// What one subscriber, or the members of one shared subscription, have had from each publisher that feeds them.
pub struct Ledger {
    group: u32,
    groups: u32,
    streams: Vec<Feed>,
    priorities: u64,
}

impl Ledger {
    pub fn new(workload: &Workload, group: u32) -> Self {
        let groups = workload.groups();
        let publishers = (group..workload.publishers).step_by(groups as usize);
        let priorities = workload.features.priorities.unwrap_or(1);
        let feed = |_| match usize::from(priorities) * (workload.fanout / workload.copies()) as usize {
            1 => Feed::Ordered(Stream::default()),
            lanes => Feed::Interleaved(Lanes { next: vec![0; lanes], ..Lanes::default() }),
        };
        Self { group, groups, streams: publishers.map(feed).collect(), priorities: priorities.into() }
    }

    pub fn expecting_nothing() -> Self {
        Self { group: 0, groups: 1, streams: Vec::new(), priorities: 1 }
    }

    pub fn check(&mut self, member: usize, stamps: &[Stamp], findings: &mut Findings, credits: &mut Vec<Credit>) {
        for batch in stamps.chunk_by(|a, b| a.publisher == b.publisher) {
            let publisher = batch[0].publisher;
            let stream = self.streams.get_mut((publisher / self.groups) as usize);
            let Some(stream) = stream.filter(|_| publisher % self.groups == self.group) else {
                findings.stray += batch.len() as u64;
                continue;
            };
            let copies = match stream {
                Feed::Ordered(stream) => {
                    let before = stream.next;
                    batch.iter().for_each(|stamp| stream.check(stamp.sequence, findings));
                    // Skipped messages earn credit too, or every loss would shrink the window for good.
                    stream.next - before
                }
                Feed::Interleaved(lanes) => {
                    let before = findings.delivered;
                    for Stamp { sequence, .. } in batch {
                        // Only AMQP has priorities and only MQTT has members, so one of the two is zero.
                        lanes.check(member + (sequence % self.priorities) as usize, *sequence, findings);
                    }
                    findings.delivered - before
                }
            };
            credits.push(Credit { publisher, copies });
        }
    }
}

enum Feed {
    Ordered(Stream),
    Interleaved(Lanes),
}

/// A publisher's messages where order holds only within each priority, or for each member of a shared subscription.
#[derive(Default)]
struct Lanes {
    next: Vec<u64>,
    /// A bit for each message, by blocks of 64. Blocks before `first_open_block` are complete, and dropped.
    seen: BTreeMap<u64, u64>,
    first_open_block: u64,
}

impl Lanes {
    fn check(&mut self, lane: usize, sequence: u64, findings: &mut Findings) {
        let (block, bit) = (sequence / 64, 1 << (sequence % 64));
        let bits = (block >= self.first_open_block).then(|| self.seen.entry(block).or_default());
        let Some(bits) = bits.filter(|bits| **bits & bit == 0) else {
            findings.duplicated += 1;
            return;
        };
        *bits |= bit;
        while self.seen.first_key_value() == Some((&self.first_open_block, &u64::MAX)) {
            self.seen.pop_first();
            self.first_open_block += 1;
        }
        findings.delivered += 1;
        findings.out_of_order += u64::from(sequence < self.next[lane]);
        self.next[lane] = self.next[lane].max(sequence + 1);
    }
}

/// Messages that should arrive in the order of their numbers.
#[derive(Default)]
pub struct Stream {
    next: u64,
    /// Start and end of each run of skipped numbers: what tells a late message from a repeated one.
    gaps: BTreeMap<u64, u64>,
}

impl Stream {
    #[inline]
    pub fn check(&mut self, sequence: u64, findings: &mut Findings) {
        if sequence >= self.next {
            if sequence > self.next {
                self.gaps.insert(self.next, sequence);
            }
            self.next = sequence + 1;
            findings.delivered += 1;
        } else if self.fill_gap(sequence) {
            findings.out_of_order += 1;
            findings.delivered += 1;
        } else {
            findings.duplicated += 1;
        }
    }

    #[cold]
    fn fill_gap(&mut self, sequence: u64) -> bool {
        let Some((&start, &end)) = self.gaps.range(..=sequence).next_back().filter(|(_, end)| sequence < **end) else {
            return false;
        };
        self.gaps.remove(&start);
        self.gaps.extend([(start, sequence), (sequence + 1, end)].into_iter().filter(|(start, end)| start < end));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Protocol;

    #[test]
    fn late_repeated_and_misrouted_messages_are_told_apart() {
        let workload = Workload { publishers: 2, subscribers: 2, ..Workload::custom(Protocol::Mqtt) };
        let stamps = [(1, 0), (1, 4), (1, 2), (1, 2), (1, 4), (1, 1), (0, 0), (3, 0)]
            .map(|(publisher, sequence)| Stamp { publisher, sequence, due_ns: 0 });
        let (mut findings, mut credits) = (Findings::new(), Vec::new());

        Ledger::new(&workload, 1).check(0, &stamps, &mut findings, &mut credits);

        let Findings { delivered, duplicated, out_of_order, stray, .. } = findings;
        assert_eq!((delivered, duplicated, out_of_order, stray), (4, 2, 2, 2));
        assert_eq!(credits, [Credit { publisher: 1, copies: 5 }]);
    }

    #[test]
    fn order_holds_within_a_priority_and_not_across_them() {
        let mut workload = Workload::custom(Protocol::Amqp);
        workload.features.priorities = Some(2);
        let sequences = (1..100).step_by(2).chain((0..100).step_by(2)).chain([5, 99, 102, 100]);
        let stamps: Vec<_> = sequences.map(|sequence| Stamp { publisher: 0, sequence, due_ns: 0 }).collect();
        let mut findings = Findings::new();

        Ledger::new(&workload, 0).check(0, &stamps, &mut findings, &mut Vec::new());

        assert_eq!((findings.delivered, findings.duplicated, findings.out_of_order), (102, 2, 1));
    }
}
