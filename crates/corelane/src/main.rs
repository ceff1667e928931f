//! The command line.

mod listeners;
mod logging;
mod options;
mod serve;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A message router that joins MQTT and AMQP 0-9-1.
#[derive(Parser)]
#[command(name = "corelane", version)]
enum Command {
    /// Run the router
    Serve(Box<options::ServeOptions>),
    /// Measure any MQTT or AMQP broker
    Bench(Box<corelane_loadtest::BenchArgs>),
}

fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Serve(options)) => serve::run(&options).map(|()| ExitCode::SUCCESS),
        Ok(Command::Bench(arguments)) => corelane_loadtest::run(*arguments).map_err(|error| anyhow::anyhow!("{error}")),
        Err(error) if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        Err(error) => {
            eprintln!("corelane: {}", in_one_line(&error));
            return ExitCode::from(2);
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("corelane: {error}");
        ExitCode::FAILURE
    })
}

/// The parser's message and its hints, without the usage text.
fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let parts: Vec<_> =
        lines.map(|line| line.trim().trim_start_matches("error: ")).filter(|line| !line.is_empty()).collect();
    format!("{} (see --help)", parts.join("; ").replace(":; ", ": "))
}
