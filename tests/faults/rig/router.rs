//! The router's process: starting it, watching it from outside, and ending it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use mqttbytes::QoS;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::mqtt::Mqtt;
use super::{KIB, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_corelane");

/// A command line and its data directory. Clones share the directory.
#[derive(Clone)]
pub struct Launch {
    flags: BTreeMap<&'static str, OsString>,
    shell_prelude: &'static str,
    scratch: Arc<TempDir>,
}

impl Launch {
    pub fn new() -> Self {
        // The system's temporary directory may be in memory.
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let launch = Self { flags: BTreeMap::new(), shell_prelude: ":", scratch: scratch.into() };
        let data_dir = launch.data_dir();
        launch.flag("data-dir", data_dir).flag("shards", "4").on_free_ports(&["mqtt", "amqp", "ws", "http"])
    }

    pub fn flag(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.flags.insert(name, value.into());
        self
    }

    pub fn on_free_ports(self, listeners: &[&'static str]) -> Self {
        listeners.iter().fold(self, |launch, listener| launch.flag(listener, "0"))
    }

    pub fn after_shell_command(self, shell_prelude: &'static str) -> Self {
        Self { shell_prelude, ..self }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    /// The data directory's files, in order of name.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = fs::read_dir(self.data_dir()).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    pub fn disk_bytes(&self) -> usize {
        self.files().iter().filter_map(|file| file.metadata().ok()).map(|file| file.len() as usize).sum()
    }

    pub fn start(&self) -> Router {
        let mut router = self.spawn();
        eventually("the banner", || {
            assert!(router.child.try_wait().unwrap().is_none(), "the router did not start");
            router.banner = router.read("stdout");
            router.banner.ends_with("ready\n")
        });
        router
    }

    /// The one line with which the router declines to start.
    pub fn complaint(&self) -> String {
        let mut router = self.spawn();
        assert!(matches!(router.wait().code(), Some(1 | 2)));
        let log = router.log();
        assert!(log.starts_with("corelane: ") && log.lines().count() == 1, "not one clear line: {log}");
        assert_eq!(router.read("stdout"), "");
        log
    }

    fn spawn(&self) -> Router {
        let output = tempfile::tempdir_in(self.scratch.path()).unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = Command::new("/bin/sh");
        let binary = std::env::var("CORELANE_TEST_BINARY").unwrap_or(BINARY.into());
        command.args(["-c", &format!(r#"{} && exec "$0" "$@""#, self.shell_prelude), &binary, "serve"]).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "CORELANE_IO"));
        for (name, value) in &self.flags {
            command.arg(format!("--{name}")).arg(value);
        }
        let child = command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Router { child, banner: String::new(), output, _scratch: self.scratch.clone() }
    }
}

/// Dropping it is `kill -9`.
pub struct Router {
    child: Child,
    pub banner: String,
    output: TempDir,
    _scratch: Arc<TempDir>,
}

impl Router {
    pub fn start() -> Self {
        Launch::new().start()
    }

    /// `listener` is a name in the banner.
    pub fn address(&self, listener: &str) -> SocketAddr {
        let line = self.banner.lines().find(|line| line.split_whitespace().next() == Some(listener));
        line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).expect("the banner names each listener")
    }

    pub fn log(&self) -> String {
        self.read("stderr")
    }

    #[track_caller]
    pub fn expect_log(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    pub fn drops(&self, reason: &str) -> usize {
        let mut client = Mqtt::clean(self, "");
        client.subscribe(&format!("$SYS/broker/publish/messages/dropped/{reason}"), QoS::AtMostOnce);
        client.receive_text().parse().unwrap()
    }

    /// A field of `/proc/PID/status`.
    pub fn status(&self, field: &str) -> String {
        let status = read(Path::new(&format!("/proc/{}/status", self.child.id())));
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().to_owned()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    pub fn memory_bytes(&self) -> usize {
        self.status_bytes("RssAnon")
    }

    /// Leaves out the program's text, which is several times larger in a debug build.
    pub fn peak_memory_bytes(&self) -> usize {
        self.status_bytes("VmHWM") - self.status_bytes("RssFile")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop_with(mut self, signal: Signal) {
        self.signal(signal);
        assert_eq!(self.wait().code(), Some(0));
    }

    pub fn stop(self) {
        self.stop_with(Signal::TERM);
    }

    fn status_bytes(&self, field: &str) -> usize {
        self.status(field).trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
    }

    fn wait(&mut self) -> ExitStatus {
        eventually("the process to end", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    fn read(&self, name: &str) -> String {
        read(&self.output.path().join(name))
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        let ending = self.child.try_wait();
        _ = self.child.kill();
        _ = self.child.wait();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the router ({ending:?}) logged:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}
