//! Measures how fast clients can come and go, or subscribe and unsubscribe. Each waits for its last answer.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::error::{Error, Fault};
use crate::process::Process;
use crate::report::{Latency, RepeatReport};
use crate::setup::Setup;
use crate::traffic::Schedule;
use crate::visits::visit_each;
use crate::workload::{Operation, Protocol};
use crate::{amqp, mqtt};

const SIGNIFICANT_DIGITS: u8 = 3;

pub fn measure(setup: &Setup, schedule: Schedule, operation: Operation) -> Result<RepeatReport, Error> {
    let Setup { broker, workload, .. } = *setup;
    repeat_for(setup, operation, "warming up", schedule.warmup)?;

    let cpu_time = || broker.process.and_then(Process::cpu_time);
    let (started, cpu_before) = (Instant::now(), cpu_time());
    let latency_ns = repeat_for(setup, operation, "measuring", schedule.duration)?;
    let elapsed = started.elapsed();
    let cpu = cpu_time().zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
    let cpu = cpu.filter(|cpu| !cpu.is_zero());

    let per = |time: Duration| (latency_ns.len() as f64 / time.as_secs_f64()) as u64;
    Ok(RepeatReport {
        workload: workload.clone(),
        measured_s: elapsed.as_secs_f64(),
        operations: latency_ns.len(),
        operations_per_s: per(elapsed),
        operations_per_broker_cpu_s: cpu.map(per),
        broker_cpus: cpu.map(|cpu| cpu.div_duration_f64(elapsed)),
        broker_memory_bytes: broker.process.and_then(Process::resident_bytes),
        latency_us: Latency::of(&latency_ns),
    })
}

/// Returns the nanoseconds that each operation took.
fn repeat_for(
    setup: &Setup,
    operation: Operation,
    activity: &'static str,
    time: Duration,
) -> Result<Histogram<u64>, Error> {
    let Setup { workload, progress, .. } = *setup;
    progress.begin(activity, time.as_millis() as u64);
    let started = Instant::now();
    let new_histogram = || Histogram::<u64>::new(SIGNIFICANT_DIGITS).expect("a precision that it supports");
    let visit = |index, latency_ns: &mut Histogram<u64>| {
        let keep_going = |took: Duration| {
            latency_ns.record(took.as_nanos() as u64).expect("it grows as needed");
            if index == 0 {
                progress.advance_to(started.elapsed().as_millis() as u64);
            }
            started.elapsed() < time
        };
        let blame = |fault| Error::Client { client: format!("{} client {index}", workload.to), fault };
        run_client(setup, operation, index, keep_going).map(|()| true).map_err(blame)
    };
    Ok(visit_each(workload.subscribers, workload.subscribers, new_histogram, visit)?.into_iter().sum())
}

fn run_client(
    setup: &Setup,
    operation: Operation,
    index: u32,
    keep_going: impl FnMut(Duration) -> bool,
) -> Result<(), Fault> {
    let Setup { broker, workload, ref names, .. } = *setup;
    let log_in = || mqtt::Session::clean(broker, workload.mqtt_version, &names.subscriber(index));
    match (operation, workload.to) {
        (Operation::Connect, Protocol::Mqtt) => time_each(keep_going, |_| {
            let session = log_in()?;
            session.connection.reset_on_close()?;
            session.disconnect()
        }),
        (Operation::Connect, Protocol::Amqp) => time_each(keep_going, |_| {
            let channel = amqp::Channel::open(broker)?;
            channel.connection.reset_on_close()?;
            channel.close()
        }),
        (Operation::Subscribe, _) => {
            let mut session = log_in()?;
            time_each(keep_going, |turn| {
                let filter = names.passing_filter(index, turn);
                session.subscribe(std::slice::from_ref(&filter), workload.qos)?;
                session.unsubscribe(&filter)
            })?;
            session.disconnect()
        }
    }
}

fn time_each(
    mut keep_going: impl FnMut(Duration) -> bool,
    mut operate: impl FnMut(u64) -> Result<(), Fault>,
) -> Result<(), Fault> {
    for turn in 0.. {
        let started = Instant::now();
        operate(turn)?;
        if !keep_going(started.elapsed()) {
            break;
        }
    }
    Ok(())
}
