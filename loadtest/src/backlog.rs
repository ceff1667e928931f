//! Fills queues or kept sessions while their consumers are away, and drains them.
//!
//! One publisher deals its messages to the subscribers in turn, so a drain knows what to expect from the flags alone.

use std::time::Instant;

use clap::{Args, ValueEnum, value_parser};

use crate::client::{Arrivals, BATCH_BYTES};
use crate::connection::READ_BYTES;
use crate::error::{Error, Fault};
use crate::process::Process;
use crate::report::{BacklogReport, Checks, StepReport};
use crate::setup::Setup;
use crate::traffic::{Findings, Stream};
use crate::visits::visit_each;

#[derive(Debug, Args)]
#[command(next_help_heading = "Backlogs")]
pub struct BacklogArgs {
    /// Only fill or only drain, so that the broker can be restarted in between
    #[arg(long, requires = "tag", requires = "address")]
    pub step: Option<Step>,
    /// Subscribers that are connected at a time
    #[arg(long, value_name = "N", default_value = "16", value_parser = value_parser!(u32).range(1..=1000))]
    pub connections: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Step {
    Fill,
    Drain,
}

pub fn measure(setup: &Setup, args: &BacklogArgs, messages_each: u64) -> Result<BacklogReport, Error> {
    let backlog = Backlog { setup, messages_each, connections: args.connections };
    let mut checks = Checks::default();
    let fill = (args.step != Some(Step::Drain)).then(|| backlog.fill()).transpose()?;
    let drain = (args.step != Some(Step::Fill)).then(|| backlog.drain(&mut checks)).transpose()?;
    if drain.is_none() {
        setup.keep_leftovers();
    }
    Ok(BacklogReport { workload: setup.workload.clone(), fill, drain, checks })
}

struct Backlog<'a> {
    setup: &'a Setup<'a>,
    messages_each: u64,
    connections: u32,
}

/// What a thread carries from one subscriber to the next.
struct Visitor {
    scratch: Vec<u8>,
    arrivals: Arrivals,
    findings: Findings,
}

impl Backlog<'_> {
    fn fill(&self) -> Result<StepReport, Error> {
        let Setup { workload, progress, .. } = *self.setup;
        progress.begin("subscribing", workload.subscribers.into());
        self.visit_subscribers(|index, visitor| {
            let mut client = self.setup.subscriber(index, &[self.setup.names.idle_filter(index)])?;
            client.leave_and_wait(&mut visitor.scratch, &mut visitor.arrivals)?;
            progress.step();
            Ok(true)
        })?;

        let total = self.total();
        progress.begin("filling", total);
        let mut client = self.setup.publisher(0)?;
        let window = u64::from(workload.window.min(client.codec.max_unacknowledged()));
        let max_batch = BATCH_BYTES.div_ceil(workload.payload_bytes) as u64;
        let (mut published, mut acknowledged, mut scratch) = (0, 0, vec![0; READ_BYTES]);
        let finish = self.start_step();
        while acknowledged < total {
            let end = total.min(acknowledged + window).min(published + max_batch);
            if end > published {
                client.codec.publish(published..end, 0, &mut client.connection.out);
                published = end;
                client.connection.send(&[])
            } else {
                client.connection.exchange(&mut scratch, |input, out| client.codec.handle_input(input, out))
            }
            .map_err(|fault| client.blame(fault))?;
            acknowledged = client.codec.acknowledged().unwrap_or(published);
            progress.advance_to(acknowledged);
        }
        client.leave();
        Ok(finish(total))
    }

    fn drain(&self, checks: &mut Checks) -> Result<StepReport, Error> {
        let Setup { workload, progress, .. } = *self.setup;
        (0..workload.subscribers).for_each(|index| self.setup.remove_later(self.setup.names.subscriber(index)));
        progress.begin("draining", self.total());
        let finish = self.start_step();
        let visitors = self.visit_subscribers(|index, visitor| self.drain_one(index, visitor))?;

        let sum = |count: fn(&Visitor) -> u64| visitors.iter().map(count).sum::<u64>();
        let delivered = sum(|visitor| visitor.findings.delivered);
        *checks = Checks {
            lost: self.total() - delivered,
            duplicated: sum(|visitor| visitor.findings.duplicated),
            out_of_order: sum(|visitor| visitor.findings.out_of_order),
            stray: sum(|visitor| visitor.findings.stray + visitor.arrivals.misshapen),
            unacknowledged: 0,
            stalled: delivered < self.total(),
        };
        Ok(finish(delivered))
    }

    /// Returns false if the broker fell silent with messages still owed.
    fn drain_one(&self, index: u32, visitor: &mut Visitor) -> Result<bool, Error> {
        let Visitor { scratch, arrivals, findings } = visitor;
        let subscribers = u64::from(self.setup.workload.subscribers);
        let mut stream = Stream::default();
        let mut check = |arrivals: &mut Arrivals, findings: &mut Findings| {
            self.setup.progress.advance_by(arrivals.stamps.len() as u64);
            for stamp in arrivals.stamps.drain(..) {
                let (place, addressee) = (stamp.sequence / subscribers, stamp.sequence % subscribers);
                if addressee == u64::from(index) && place < self.messages_each {
                    stream.check(place, findings);
                } else {
                    findings.stray += 1;
                }
            }
        };

        // No filters: the broker must have kept the subscription.
        let mut client = self.setup.subscriber(index, &[])?;
        let goal = findings.delivered + self.messages_each;
        while findings.delivered < goal {
            match client.connection.exchange(scratch, |input, out| client.codec.handle_input(input, out, arrivals)) {
                Ok(()) => check(arrivals, findings),
                Err(Fault::Silent(_)) => return Ok(false),
                Err(fault) => return Err(client.blame(fault)),
            }
        }
        client.leave_and_wait(scratch, arrivals)?;
        check(arrivals, findings);
        Ok(true)
    }

    fn visit_subscribers(
        &self,
        visit: impl Fn(u32, &mut Visitor) -> Result<bool, Error> + Sync,
    ) -> Result<Vec<Visitor>, Error> {
        let workload = self.setup.workload;
        let new_visitor = || Visitor {
            scratch: vec![0; READ_BYTES],
            arrivals: Arrivals::expecting(workload.payload_bytes),
            findings: Findings::new(),
        };
        visit_each(workload.subscribers, self.connections, new_visitor, visit)
    }

    fn total(&self) -> u64 {
        self.messages_each * u64::from(self.setup.workload.subscribers)
    }

    /// Starts the clocks. The result stops them, given the messages that were moved.
    fn start_step(&self) -> impl FnOnce(u64) -> StepReport {
        let process = self.setup.broker.process;
        let cpu_time = move || process.and_then(Process::cpu_time);
        let (started, cpu_before) = (Instant::now(), cpu_time());
        move |messages| {
            let measured_s = started.elapsed().as_secs_f64();
            let cpu = cpu_time().zip(cpu_before).map(|(after, before)| after.saturating_sub(before).as_secs_f64());
            let per = |seconds: f64| (messages as f64 / seconds) as u64;
            StepReport {
                messages,
                measured_s,
                messages_per_s: per(measured_s),
                messages_per_broker_cpu_s: cpu.filter(|&seconds| seconds > 0.0).map(per),
                broker_peak_memory_bytes: process.and_then(Process::peak_resident_bytes),
            }
        }
    }
}
