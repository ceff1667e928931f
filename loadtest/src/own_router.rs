//! A router started from this same program, which is gone with its data once dropped.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use tempfile::TempDir;

use crate::broker::Broker;
use crate::error::Error;
use crate::interrupt::CHECK_INTERVAL;
use crate::process::Process;

const LOG_FILE: &str = "router.log";
/// In a router's own container these are set for that router, and would shut the bench out of this one, or have
/// it ask for ports that are taken.
const FOREIGN_SETTINGS: [&str; 15] = [
    "CONFIG",
    "DEFINITIONS",
    "DEFAULT_USER",
    "DEFAULT_PASS",
    "DEFAULT_USER_FILE",
    "DEFAULT_PASS_FILE",
    "MQTTS",
    "AMQPS",
    "WSS",
    "HTTPS",
    "TLS_CERT",
    "TLS_KEY",
    "TLS_CLIENT_CA",
    "TLS_REQUIRE_CLIENT_CERT",
    "TLS_CERT_LOGIN",
];

pub struct OwnRouter {
    child: Child,
    directory: TempDir,
}

impl OwnRouter {
    /// Starts a router on free loopback ports, and points `broker` at it.
    pub fn start(broker: &mut Broker) -> Result<Self, Error> {
        let mut router = Self::spawn().map_err(|cause| Error::OwnRouter(cause.to_string()))?;
        let banner = router.output_lines();
        let deadline = Instant::now() + broker.timeout;
        while Instant::now() < deadline {
            match banner.recv_timeout(CHECK_INTERVAL) {
                _ if broker.interrupt.is_raised() => return Err(Error::Interrupted),
                Ok(line) if line.trim() == "ready" => {
                    broker.process = Process::find(router.child.id());
                    return Ok(router);
                }
                Ok(line) => {
                    broker.mqtt.addresses.extend(listener(&line, "MQTT"));
                    broker.amqp.addresses.extend(listener(&line, "AMQP"));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::OwnRouter(router.last_words())),
            }
        }
        Err(Error::OwnRouter(format!("it was not ready within {:?}", broker.timeout)))
    }

    fn spawn() -> std::io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("corelane-bench-").tempdir()?;
        let mut command = Command::new(std::env::current_exe()?);
        FOREIGN_SETTINGS.iter().for_each(|name| _ = command.env_remove(format!("CORELANE_{name}")));
        let child = command
            .args(["serve", "--mqtt", "127.0.0.1:0", "--amqp", "127.0.0.1:0", "--ws", "127.0.0.1:0"])
            .args(["--http", "127.0.0.1:0", "--data-dir"])
            .arg(directory.path().join("data"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(directory.path().join(LOG_FILE))?)
            .spawn()?;
        Ok(Self { child, directory })
    }

    fn output_lines(&mut self) -> Receiver<String> {
        let (sender, lines) = mpsc::channel();
        let output = self.child.stdout.take().expect("stdout is piped");
        // Reads on after the banner, so that the router never meets a full or closed pipe.
        thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                let _ = sender.send(line);
            }
        });
        lines
    }

    fn last_words(&self) -> String {
        let log = fs::read_to_string(self.directory.path().join(LOG_FILE)).unwrap_or_default();
        log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it ended before it was ready").into()
    }
}

impl Drop for OwnRouter {
    fn drop(&mut self) {
        // Its data is thrown away next, so a clean stop would only be slower, and could hang.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn listener(banner_line: &str, protocol: &str) -> Option<SocketAddr> {
    let mut words = banner_line.split_whitespace();
    words.next().filter(|word| *word == protocol)?;
    words.next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_banner_line_gives_the_address_of_its_own_protocol_only() {
        assert_eq!(listener("  MQTT  127.0.0.1:4100", "MQTT"), "127.0.0.1:4100".parse().ok());
        assert_eq!(listener("  MQTTS 127.0.0.1:4101", "MQTT"), None);
    }
}
