//! Everything that can end a run early, each as one line for a person to read.

use std::io;
use std::time::Duration;

/// Why a run could not be made or finished.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no workload named '{0}' (see them all with --list)")]
    UnknownWorkload(String),
    #[error("cannot run {workload}: {reason}")]
    ImpossibleWorkload { workload: String, reason: String },
    #[error("cannot use --broker number {position}: {reason}")]
    Contender { position: usize, reason: &'static str },
    #[error("cannot write the report to {}: {cause} (choose another file with --html)", .path.display())]
    Html { path: std::path::PathBuf, cause: io::Error },
    #[error("cannot resolve {address}: {cause} (give it as HOST:PORT, or as a URL)")]
    Address { address: String, cause: io::Error },
    #[error("cannot use the address {address}: {reason}")]
    Url { address: String, reason: String },
    #[error("cannot use {}: {reason}", .path.display())]
    Certificate { path: std::path::PathBuf, reason: String },
    #[error("cannot read the CPU time and memory of process {0} (it must be a process on this Linux machine)")]
    UnreadableProcess(u32),
    #[error("cannot start a router: {0} (name a running broker with --mqtt or --amqp)")]
    OwnRouter(String),
    #[error("{client}: {fault}")]
    Client { client: String, fault: Fault },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }
}

/// What went wrong on one connection.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot connect to {address}: {cause}")]
    Unreachable { address: std::net::SocketAddr, cause: io::Error },
    #[error("the broker closed the connection (its log may say why)")]
    Closed,
    #[error("the connection broke: {0}")]
    Broken(#[from] io::Error),
    #[error("the broker did not answer within {0:?} (wait longer with --timeout)")]
    Silent(Duration),
    #[error("the broker refused {what}: {reason}")]
    Refused { what: &'static str, reason: String },
    #[error("the broker ended the connection: {0}")]
    Dismissed(String),
    #[error("the broker sent {0}")]
    Unexpected(&'static str),
    #[error("cannot encode a request: {0}")]
    Unencodable(String),
    #[error("interrupted")]
    Interrupted,
}
