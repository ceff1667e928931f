//! What the operating system says about the broker's process and our own.

use std::fs;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// A process that `/proc` shows.
#[derive(Clone, Copy)]
pub struct Process {
    pub pid: u32,
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        Some(Self { pid }).filter(|process| process.cpu_time().is_some())
    }

    /// User and system time of all its threads.
    pub fn cpu_time(self) -> Option<Duration> {
        const FIELDS_BEFORE_USER_TIME: usize = 11;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).ok()?;
        // The program's name comes in parentheses, and may itself hold spaces.
        let fields = stat.rsplit_once(')')?.1.split_whitespace();
        let times = fields.skip(FIELDS_BEFORE_USER_TIME).take(2);
        let ticks: u64 = times.map(|field| field.parse::<u64>().ok()).sum::<Option<_>>()?;
        Some(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    pub fn resident_bytes(self) -> Option<u64> {
        let statm = fs::read_to_string(format!("/proc/{}/statm", self.pid)).ok()?;
        let pages: u64 = statm.split_whitespace().nth(1)?.parse().ok()?;
        Some(pages * rustix::param::page_size() as u64)
    }

    /// The most since the process started.
    pub fn peak_resident_bytes(self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let kibibytes: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes << 10)
    }
}

/// How long this thread has run or waited for a CPU. One that shares a CPU is saturated well before it fills it.
pub fn thread_busy_time() -> Duration {
    let running = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let schedstat = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let waiting_ns = schedstat.split_whitespace().nth(1).and_then(|field| field.parse().ok());
    running + Duration::from_nanos(waiting_ns.unwrap_or(0))
}

/// If this fails, the connection that meets the limit reports it.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
