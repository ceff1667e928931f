//! The timetable of a fixed rate. Publishers take turns, and nothing that the broker does can move it.

/// A message that the generator comes to later than this counts against the generator.
const LATE_NS: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Timetable {
    pub rate: u64,
    pub publishers: u32,
}

impl Timetable {
    pub fn due_ns(self, publisher: u32, sequence: u64) -> u64 {
        let place = u128::from(sequence) * u128::from(self.publishers) + u128::from(publisher);
        (place * 1_000_000_000 / u128::from(self.rate)) as u64
    }
}

/// Walks the timetable for the publishers of one thread.
pub struct Pacer {
    timetable: Timetable,
    publishers: Vec<u32>,
    slot: usize,
    sequence: u64,
    released: u64,
    late: u64,
}

impl Pacer {
    /// `publishers` is ascending and not empty.
    pub fn new(timetable: Timetable, publishers: Vec<u32>) -> Self {
        Self { timetable, publishers, slot: 0, sequence: 0, released: 0, late: 0 }
    }

    pub fn next_due_ns(&self) -> u64 {
        self.timetable.due_ns(self.publishers[self.slot], self.sequence)
    }

    /// The place in `publishers` of the next one to have a message due.
    pub fn poll_due(&mut self, now_ns: u64) -> Option<usize> {
        let delay_ns = now_ns.checked_sub(self.next_due_ns())?;
        self.released += 1;
        self.late += u64::from(delay_ns > LATE_NS);
        let slot = self.slot;
        self.slot = (slot + 1) % self.publishers.len();
        self.sequence += u64::from(self.slot == 0);
        Some(slot)
    }

    pub fn forget_lateness(&mut self) {
        (self.released, self.late) = (0, 0);
    }

    pub fn late_share(&self) -> f64 {
        self.late as f64 / self.released.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_wakes_late_finds_every_turn_that_it_missed() {
        let mut pacer = Pacer::new(Timetable { rate: 1000, publishers: 4 }, vec![1, 3]);
        assert_eq!(pacer.poll_due(999_999), None);

        let due: Vec<_> = std::iter::from_fn(|| pacer.poll_due(7_000_000)).collect();
        assert_eq!(due, [0, 1, 0, 1]);
        assert_eq!((pacer.next_due_ns(), pacer.late_share()), (9_000_000, 0.75));
    }
}
