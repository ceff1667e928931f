//! How a command fails: with one line of text, and an exit code.

use std::fmt;
use std::process::ExitCode;

/// An error that a script can tell from others by the exit code.
#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    Other = 1,
    Usage = 2,
    Unreachable = 3,
    NotAllowed = 4,
    NotFound = 5,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}

pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    let kind = match error.downcast_ref::<Failure>() {
        Some(failure) => failure.kind,
        None if error.is::<clap::Error>() => FailureKind::Usage,
        None => FailureKind::Other,
    };
    ExitCode::from(kind as u8)
}

/// In one line: of the parser's report, only the message and its hints.
pub fn describe(error: &anyhow::Error) -> String {
    let text = error.to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let parts: Vec<_> =
        lines.map(|line| line.trim().trim_start_matches("error: ")).filter(|line| !line.is_empty()).collect();
    let advice = if error.is::<clap::Error>() { " (see --help)" } else { "" };
    format!("{}{advice}", parts.join("; ").replace(":; ", ": "))
}
