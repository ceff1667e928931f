//! Watches a run from outside the event loops: takes the measurements, shows progress, and says when it is over.

use std::thread;
use std::time::Duration;

use indicatif::HumanCount;

use super::board::Board;
use crate::broker::Broker;
use crate::error::Error;
use crate::interrupt::CHECK_INTERVAL;
use crate::process::Process;
use crate::progress::Progress;
use crate::workload::Workload;

/// What happened between the end of the warm-up and the end of publishing.
#[derive(Default)]
pub struct Observation {
    pub elapsed: Duration,
    pub deliveries: u64,
    pub broker_cpu: Option<Duration>,
    pub broker_memory_bytes: Option<u64>,
    pub stalled: bool,
}

pub fn watch(board: &Board, broker: &Broker, workload: &Workload, progress: &Progress) -> Result<Observation, Error> {
    let mut referee = Referee { board, broker, workload, progress, movement: 0, moved_at_ns: 0 };
    progress.begin("warming up", board.publish_until_ns);
    if !referee.wait_until(board.measure_from_ns, "warming up")? {
        return Ok(Observation { stalled: true, ..Observation::default() });
    }

    let cpu_time = || broker.process.and_then(Process::cpu_time);
    let (cpu_before, from_ns, delivered_before) = (cpu_time(), board.now_ns(), board.totals().delivered);
    let mut stalled = !referee.wait_until(board.publish_until_ns, "measuring")?;
    while !stalled && board.is_prolonged() {
        referee.pause(CHECK_INTERVAL)?;
        stalled = referee.is_stalled();
    }
    let observation = Observation {
        elapsed: Duration::from_nanos(board.now_ns() - from_ns),
        deliveries: board.totals().delivered - delivered_before,
        broker_cpu: cpu_time().zip(cpu_before).map(|(after, before)| after.saturating_sub(before)),
        broker_memory_bytes: broker.process.and_then(Process::resident_bytes),
        stalled,
    };
    if !stalled {
        referee.wait_for_stragglers()?;
    }
    Ok(observation)
}

struct Referee<'a> {
    board: &'a Board,
    broker: &'a Broker,
    workload: &'a Workload,
    progress: &'a Progress,
    /// Deliveries and acknowledgements so far, and when that last changed.
    movement: u64,
    moved_at_ns: u64,
}

impl Referee<'_> {
    /// Returns false if the broker stalled first.
    fn wait_until(&mut self, end_ns: u64, activity: &str) -> Result<bool, Error> {
        let (from_ns, delivered_before) = (self.board.now_ns(), self.board.totals().delivered);
        while let Some(remaining_ns) = end_ns.checked_sub(self.board.now_ns()) {
            self.pause(CHECK_INTERVAL.min(Duration::from_nanos(remaining_ns)))?;
            if self.is_stalled() {
                return Ok(false);
            }
            let now_ns = self.board.now_ns();
            let per_s = (self.board.totals().delivered - delivered_before) as f64 * 1e9 / (now_ns - from_ns) as f64;
            self.progress.show(now_ns, format!("{activity}: {} deliveries/s", HumanCount(per_s as u64)));
        }
        Ok(true)
    }

    fn wait_for_stragglers(&mut self) -> Result<(), Error> {
        loop {
            let totals = self.board.totals();
            let missing = totals.undelivered(self.workload);
            let is_complete = totals.publishing_is_over && missing == 0 && totals.unacknowledged() == 0;
            self.progress.show(self.board.publish_until_ns, format!("waiting for {} deliveries", HumanCount(missing)));
            // Also once complete: a duplicate of the last message may be on its way.
            self.pause(CHECK_INTERVAL)?;
            if is_complete || self.is_stalled() {
                return Ok(());
            }
        }
    }

    fn is_stalled(&mut self) -> bool {
        let (totals, now_ns) = (self.board.totals(), self.board.now_ns());
        // At QoS 0 publishing counts as acknowledging, but the window soon puts an end to that.
        let movement = totals.delivered + totals.acknowledged;
        let owes_nothing = totals.undelivered(self.workload) == 0 && totals.unacknowledged() == 0;
        if movement != self.movement || (owes_nothing && totals.published > 0) {
            (self.movement, self.moved_at_ns) = (movement, now_ns);
        }
        Duration::from_nanos(now_ns - self.moved_at_ns) > self.broker.timeout
    }

    /// Fails on Ctrl-C, and when an event loop has failed, whose own error is then the one reported.
    fn pause(&self, time: Duration) -> Result<(), Error> {
        thread::sleep(time);
        if self.broker.interrupt.is_raised() || self.board.is_stopped() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
