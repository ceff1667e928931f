//! A load generator for any MQTT or AMQP 0-9-1 broker: the library behind `corelane bench`.
//!
//! It shares no codec with the router, so that one mistake cannot hide on both ends of a socket.

mod amqp;
mod args;
mod backlog;
mod broker;
mod catalogue;
mod client;
mod connection;
mod contender;
mod endpoint;
mod entry;
mod error;
mod features;
mod figures;
mod html;
mod idle;
mod interrupt;
mod median;
mod mqtt;
mod names;
mod own_router;
mod process;
mod progress;
mod remarks;
mod repeat;
mod report;
mod setup;
mod shape;
mod sheet;
mod stamp;
mod table;
mod traffic;
mod transport;
mod visits;
mod workload;

use std::io::Write;
use std::process::ExitCode;

pub use args::BenchArgs;
pub use error::{Error, Fault};

use contender::Contender;
use entry::{Entry, Setback};
use interrupt::Interrupt;
use own_router::OwnRouter;
use progress::Progress;
use report::Report;
use setup::Setup;
use workload::Workload;

/// What a shell reports for a program that Ctrl-C ended.
const EXIT_INTERRUPTED: u8 = 130;

/// Runs the workloads and prints their results.
///
/// The exit code is a failure if a message was lost, repeated or out of order, or if the broker stalled.
/// When a workload ends in an error, the results of those before it are still printed.
/// The error of a broker that `--broker` named goes into its row instead, and the run goes on.
pub fn run(args: BenchArgs) -> Result<ExitCode, Error> {
    if args.list {
        print(&table::catalogue())?;
        return Ok(ExitCode::SUCCESS);
    }
    let (contenders, workloads) = (args.contenders()?, args.workloads()?);
    args.html.as_deref().map_or(Ok(()), html::check_writable)?;
    let interrupt = Interrupt::on_signals().map_err(Error::system("watch for Ctrl-C"))?;
    process::raise_descriptor_limit();

    let mut entries = Vec::new();
    let ending = workloads.iter().try_for_each(|workload| {
        let mut rivals = entries_for(workload, &contenders);
        let ending = take_turns(&mut rivals, &contenders, &args, &interrupt);
        entries.extend(rivals.into_iter().filter(|entry| !entry.runs.is_empty() || entry.setback.is_some()));
        ending
    });

    if !entries.is_empty() {
        print(&if args.json { entry::json(&entries) } else { table::results(&entries) })?;
    }
    if let Some(path) = &args.html {
        html::write(
            path,
            &html::Run { args: &args, contenders: &contenders, entries: &entries, error: ending.as_ref().err() },
        )?;
    }
    match ending {
        // Ctrl-C reaches our own router too, so it can surface as any error.
        Err(_) if interrupt.is_raised() => Ok(ExitCode::from(EXIT_INTERRUPTED)),
        Err(error) => Err(error),
        Ok(()) if entries.iter().all(Entry::passed) => Ok(ExitCode::SUCCESS),
        Ok(()) => Ok(ExitCode::FAILURE),
    }
}

fn entries_for<'a>(workload: &'a Workload, contenders: &'a [Contender]) -> Vec<Entry<'a>> {
    let entry = |(place, contender): (usize, &'a Contender)| {
        let setback = contender.obstacle(workload).map(Setback::Skipped);
        Entry { workload, broker: contender.name.as_deref(), place, runs: Vec::new(), setback }
    };
    contenders.iter().enumerate().map(entry).collect()
}

/// One run on each broker, then the next, so that a change in the machine's load meets them all.
fn take_turns(
    rivals: &mut [Entry],
    contenders: &[Contender],
    args: &BenchArgs,
    interrupt: &Interrupt,
) -> Result<(), Error> {
    for _ in 0..args.runs {
        for entry in rivals.iter_mut().filter(|entry| entry.setback.is_none()) {
            match measure(entry.workload, &contenders[entry.place], args, interrupt) {
                Ok(report) => entry.runs.push(report),
                Err(error) if entry.broker.is_none() || interrupt.is_raised() => return Err(error),
                Err(error) => entry.setback = Some(Setback::Error(error.to_string())),
            }
        }
    }
    Ok(())
}

fn measure(
    workload: &Workload,
    contender: &Contender,
    args: &BenchArgs,
    interrupt: &Interrupt,
) -> Result<Report, Error> {
    let progress = Progress::new(&workload.name_on(contender.name.as_deref()));
    let mut broker = args.broker(contender, workload, interrupt)?;
    // A fresh router each time, so that no workload inherits another's heap.
    let own_router = contender.is_own_router().then(|| OwnRouter::start(&mut broker)).transpose()?;

    let setup = Setup::new(&broker, workload, &progress, args.tag.as_deref());
    let report = match (workload.repeat, workload.backlog, workload.idle) {
        (Some(operation), ..) => repeat::measure(&setup, args.schedule(), operation).map(Report::Repeat),
        (_, Some(messages_each), _) => backlog::measure(&setup, &args.backlog, messages_each).map(Report::Backlog),
        (.., 0) => traffic::measure(&setup, args.schedule()).map(Report::Traffic),
        _ => idle::measure(&setup).map(Report::Idle),
    };
    if own_router.is_none()
        && let Err(error) = setup.remove_leftovers(args.backlog.connections)
    {
        progress.warn(&format!(
            "queues, sessions or retained messages named {}* may be left on the broker: {error}",
            setup.names.run()
        ));
    }
    report
}

fn print(text: &str) -> Result<(), Error> {
    writeln!(std::io::stdout(), "{text}").map_err(Error::system("print the results"))
}
