//! The command line.

mod check;
mod commands;
mod config;
mod definitions_file;
mod failure;
mod first_user;
mod input;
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

use crate::commands::{RemoteCommand, escape};
use crate::config::Invocation;

#[global_allocator]
static ALLOCATOR: corelane_io::Allocator = corelane_io::Allocator;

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
        if let Some(help) = error.downcast_ref().filter(|error| is_help(error)) {
            help.exit()
        }
        eprintln!("corelane: {}", escape(&failure::describe(&error)));
        failure::exit_code(&error)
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
