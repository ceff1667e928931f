//! A load generator for any MQTT or AMQP 0-9-1 broker: the library behind `corelane bench`.

use std::process::ExitCode;

/// The command line of `corelane bench`.
#[derive(Debug, clap::Args)]
pub struct BenchArgs {}

/// Why a run could not be made or finished.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the load generator is not finished")]
    Unfinished,
}

/// Runs the workloads and prints the results.
pub fn run(_args: BenchArgs) -> Result<ExitCode, Error> {
    Err(Error::Unfinished)
}
