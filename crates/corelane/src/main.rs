//! The command line.

mod check;
mod commands;
mod config;
mod definitions_file;
mod first_user;
mod listeners;
mod logging;
mod options;
mod reload;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::commands::{Failure, RemoteCommand, escape};
use crate::config::Invocation;

#[global_allocator]
static ALLOCATOR: corelane_io::Allocator = corelane_io::Allocator;

const BAD_USAGE: u8 = 2;

/// A message router that joins MQTT and AMQP 0-9-1.
#[derive(Parser)]
#[command(name = "corelane", version)]
enum Command {
    /// Run the router
    Serve(Box<options::ServeOptions>),
    /// Check settings, certificates, routes and definitions without starting the router
    Check(Box<check::CheckOptions>),
    /// Measure any MQTT or AMQP broker
    Bench(Box<corelane_loadtest::BenchArgs>),
    #[command(flatten)]
    Remote(Box<RemoteCommand>),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    config::read().and_then(run).unwrap_or_else(|error| {
        let usage = error.downcast_ref::<clap::Error>();
        if let Some(help) = usage.filter(|error| is_help(error)) {
            help.exit()
        }
        eprintln!("corelane: {}", escape(&describe(&error)));
        ExitCode::from(usage.map(|_| BAD_USAGE).or(error.downcast_ref().map(Failure::exit_code)).unwrap_or(1))
    })
}

fn run(Invocation { command, values, routing }: Invocation) -> Result<ExitCode> {
    match command {
        Command::Serve(options) => serve::run(&options, values, &routing)?,
        Command::Check(options) => check::run(&options, &values, &routing)?,
        Command::Bench(arguments) => {
            return corelane_loadtest::run(*arguments).map_err(|error| anyhow::anyhow!("{error}"));
        }
        Command::Remote(command) => command.run()?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "corelane", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn is_help(error: &clap::Error) -> bool {
    !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
}

/// In one line: of the parser's report, only the message and its hints.
fn describe(error: &anyhow::Error) -> String {
    let text = error.to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let parts: Vec<_> =
        lines.map(|line| line.trim().trim_start_matches("error: ")).filter(|line| !line.is_empty()).collect();
    let advice = if error.is::<clap::Error>() { " (see --help)" } else { "" };
    format!("{}{advice}", parts.join("; ").replace(":; ", ": "))
}
