//! One run of a `corelane` command that ends by itself.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::router::{BINARY, Router};

pub struct Run(Command);

/// The words of `line` are split at spaces.
pub fn corelane(line: &str) -> Run {
    let mut command = Command::new(BINARY);
    command.env_clear().args(line.split_whitespace()).stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Run(command)
}

impl Router {
    pub fn command(&self, line: &str) -> Run {
        corelane(line).env("CORELANE_URL", format!("http://{}", self.address("HTTP")))
    }
}

impl Run {
    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.0.arg(word);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn input(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.0.stdin(file);
        self
    }

    pub fn spawn(mut self) -> Child {
        self.0.spawn().unwrap()
    }

    /// Standard output and standard error.
    #[track_caller]
    pub fn exits_with(mut self, code: i32) -> (String, String) {
        let output = self.0.output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        self.exits_with(0).0
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.arg("--json").succeeds()).unwrap()
    }

    /// The one line that says why.
    #[track_caller]
    pub fn fails_with(self, code: i32) -> String {
        let complaint = self.exits_with(code).1;
        assert!(complaint.starts_with("corelane: ") && complaint.lines().count() == 1, "not one line: {complaint}");
        complaint
    }
}
