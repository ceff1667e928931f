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
mod endpoint;
mod error;
mod features;
mod idle;
mod interrupt;
mod mqtt;
mod names;
mod own_router;
mod process;
mod progress;
mod report;
mod setup;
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
pub fn run(args: BenchArgs) -> Result<ExitCode, Error> {
    if args.list {
        print(&table::catalogue())?;
        return Ok(ExitCode::SUCCESS);
    }
    let workloads = args.workloads()?;
    let interrupt = Interrupt::on_signals().map_err(Error::system("watch for Ctrl-C"))?;
    process::raise_descriptor_limit();

    let mut reports = Vec::new();
    let ending = workloads.iter().try_for_each(|workload| {
        reports.push(measure(workload, &args, &interrupt)?);
        Ok(())
    });

    if !reports.is_empty() {
        print(&if args.json { report::json(&reports) } else { table::results(&reports) })?;
    }
    match ending {
        // Ctrl-C reaches our own router too, so it can surface as any error.
        Err(_) if interrupt.is_raised() => Ok(ExitCode::from(EXIT_INTERRUPTED)),
        Err(error) => Err(error),
        Ok(()) if reports.iter().all(Report::passed) => Ok(ExitCode::SUCCESS),
        Ok(()) => Ok(ExitCode::FAILURE),
    }
}

fn measure(workload: &Workload, args: &BenchArgs, interrupt: &Interrupt) -> Result<Report, Error> {
    let progress = Progress::new(&workload.name);
    let mut broker = args.broker(workload, interrupt)?;
    // A fresh router each time, so that no workload inherits another's heap.
    let own_router = args.needs_own_router().then(|| OwnRouter::start(&mut broker)).transpose()?;

    let setup = Setup::new(&broker, workload, &progress, args.tag.as_deref());
    let report = match (workload.backlog, workload.idle) {
        (Some(messages_each), _) => backlog::measure(&setup, &args.backlog, messages_each).map(Report::Backlog),
        (None, 0) => traffic::measure(&setup, args.schedule()).map(Report::Traffic),
        (None, _) => idle::measure(&setup).map(Report::Idle),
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
