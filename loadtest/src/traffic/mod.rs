//! One run with messages flowing: connects the clients, deals them to event loops, and sums up.

mod audit;
mod board;
mod churn;
mod pacer;
mod publisher;
mod referee;
#[cfg(test)]
mod tests;
mod worker;

use std::thread;
use std::time::Duration;

use mio::Poll;

use crate::error::Error;
use crate::report::{Checks, Generator, Latency, TrafficReport};
use crate::setup::Setup;
use crate::workload::Workload;
use audit::Ledger;
pub use audit::{Findings, Stream};
use board::Board;
use publisher::Publisher;
use referee::Observation;
use worker::{Crew, Summary, Worker};

#[derive(Clone, Copy)]
pub struct Schedule {
    pub warmup: Duration,
    pub duration: Duration,
    pub threads: usize,
}

pub fn measure(setup: &Setup, schedule: Schedule) -> Result<TrafficReport, Error> {
    let Setup { broker, workload, progress, .. } = *setup;
    let threads = schedule.threads.min(workload.publishers.max(workload.subscribers) as usize);
    let crews = connect(setup, threads)?;
    let no_event_loop = Error::system("start an event loop");
    let polls = (0..threads).map(|_| Poll::new()).collect::<Result<Vec<_>, _>>().map_err(&no_event_loop)?;
    let board = &Board::new(&polls, schedule).map_err(&no_event_loop)?;
    board.prolong(workload.features.churn.is_some());

    thread::scope(|scope| {
        let spawn = |(index, (crew, poll))| {
            let work = move || {
                let summary = Worker::new(index, crew, poll, workload, board).and_then(Worker::run);
                board.stop();
                summary
            };
            thread::Builder::new().name(format!("bench-{index}")).spawn_scoped(scope, work)
        };
        let workers = crews.into_iter().zip(polls).enumerate().map(spawn).collect::<Result<Vec<_>, _>>();
        let workers = workers.inspect_err(|_| board.stop()).map_err(&no_event_loop)?;

        let churn = workload.features.churn.map(|queues| {
            scope.spawn(move || {
                let churn = churn::run(setup, queues, board).inspect_err(|_| board.stop());
                board.prolong(false);
                churn.map_err(|fault| Error::Client { client: "AMQP queue churn".into(), fault })
            })
        });

        let observation = referee::watch(board, broker, workload, progress);
        board.stop();
        let summaries = workers.into_iter().map(|worker| worker.join().expect("an event loop panicked"));
        let summaries = summaries.collect::<Result<Vec<_>, _>>()?;
        let churn = churn.map(|churn| churn.join().expect("the queue churn panicked")).transpose()?;
        let observation = observation?;
        // A stall cuts the churn short, which leaves its rate meaningless.
        let churn = churn.filter(|_| !observation.stalled);
        Ok(TrafficReport { churn, ..report(workload, board, &observation, &summaries) })
    })
}

/// Client `n` of either kind goes to thread `n % threads`, which keeps a pair together.
/// The members of a shared subscription follow the first of them.
fn connect(setup: &Setup, threads: usize) -> Result<Vec<Crew>, Error> {
    let Setup { workload, progress, .. } = *setup;
    let mut crews: Vec<Crew> = (0..threads).map(|_| Crew::default()).collect();

    if workload.unmatched_filters > 0 {
        progress.begin("subscribing to unmatched filters", 1);
        let filters: Vec<_> = (0..workload.unmatched_filters).map(|n| setup.names.unmatched_filter(n)).collect();
        let client = setup.subscriber(workload.subscribers, &filters)?;
        crews[0].enlist(vec![client], Ledger::expecting_nothing());
    }
    progress.begin("connecting", u64::from(workload.subscribers + workload.publishers));
    let ledgers = workload.groups() * workload.copies();
    for first in 0..ledgers {
        let (crew, group) = (&mut crews[first as usize % threads], first % workload.groups());
        // Replies come through the default exchange, and need no binding.
        let filter = (!workload.features.rpc).then(|| setup.names.group_filter(group));
        let indices = (first..workload.subscribers).step_by(ledgers as usize).inspect(|_| progress.step());
        let members = indices.map(|index| setup.subscriber(index, filter.as_slice())).collect::<Result<_, _>>()?;
        crew.enlist(members, Ledger::new(workload, group));
        if workload.features.rpc {
            crew.enlist(vec![setup.responder(group)?], Ledger::expecting_nothing());
        }
    }
    for index in 0..workload.publishers {
        crews[index as usize % threads].publishers.push(Publisher::new(setup.publisher(index)?, index, workload));
        progress.step();
    }
    Ok(crews)
}

fn report(workload: &Workload, board: &Board, seen: &Observation, summaries: &[Summary]) -> TrafficReport {
    let totals = board.totals();
    let per = |time: Duration| (seen.deliveries as f64 / time.as_secs_f64()) as u64;
    let found = |kind: fn(&Findings) -> u64| summaries.iter().map(|summary| kind(&summary.findings)).sum();
    let deliveries_per_s = per(seen.elapsed);
    let broker_cpu = seen.broker_cpu.filter(|cpu| !cpu.is_zero());
    TrafficReport {
        workload: workload.clone(),
        measured_s: seen.elapsed.as_secs_f64(),
        published: totals.published,
        delivered: totals.delivered,
        deliveries_per_s,
        payload_bytes_per_s: deliveries_per_s.saturating_mul(workload.payload_bytes as u64),
        deliveries_per_broker_cpu_s: broker_cpu.map(per),
        broker_cpus: broker_cpu.map(|cpu| cpu.div_duration_f64(seen.elapsed)),
        broker_memory_bytes: seen.broker_memory_bytes,
        latency_us: latency(summaries),
        checks: Checks {
            lost: totals.undelivered(workload),
            duplicated: found(|findings| findings.duplicated),
            out_of_order: found(|findings| findings.out_of_order),
            stray: found(|findings| findings.stray) + totals.delivered.saturating_sub(totals.owed(workload)),
            unacknowledged: totals.unacknowledged(),
            stalled: seen.stalled,
        },
        generator: generator(workload, summaries),
        churn: None,
    }
}

fn latency(summaries: &[Summary]) -> Option<Latency> {
    Latency::of(&summaries.iter().map(|summary| summary.findings.latency_ns.clone()).sum())
}

fn generator(workload: &Workload, summaries: &[Summary]) -> Generator {
    let worst = |share: fn(&Summary) -> f64| summaries.iter().map(share).fold(0.0, f64::max);
    let busy_share = workload.rate.is_none().then(|| worst(|summary| summary.busy_share));
    let late_share = workload.rate.is_some().then(|| worst(|summary| summary.late_share));
    Generator::new(summaries.len(), busy_share, late_share)
}
