//! The command line, and how it becomes workloads, a broker and a schedule.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use crate::backlog::BacklogArgs;
use crate::broker::{Broker, Login};
use crate::catalogue;
use crate::contender::Contender;
use crate::endpoint::Endpoint;
use crate::error::Error;
use crate::interrupt::Interrupt;
use crate::process::Process;
use crate::shape::ShapeArgs;
use crate::traffic::Schedule;
use crate::transport::TlsArgs;
use crate::workload::{Protocol, Workload};

/// Run when the command line names no workload and shapes none.
const TOUR: [&str; 5] = ["mqtt-pairs-q0", "mqtt-pairs-q1", "amqp-acked", "bridge-up", "latency"];
const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Measure a broker's throughput and latency, and check every delivery.
#[derive(Debug, Args)]
pub struct BenchArgs {
    /// Workloads to run, or `all`. Without any: a short tour, or the one that the flags describe
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// List the named workloads
    #[arg(long)]
    pub(crate) list: bool,
    /// Print the results as JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Also write a report with charts, as one HTML file
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// Run each workload this many times, the brokers taking turns, and report medians
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..=100), conflicts_with = "step")]
    pub(crate) runs: u32,
    /// How long to measure each workload
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = positive_duration)]
    duration: Duration,
    /// How long to send before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    warmup: Duration,
    /// How long the broker may go without answering or delivering
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = positive_duration)]
    timeout: Duration,
    /// Threads that generate load [default: half of the CPUs]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Goes into the name of every topic, client and queue [default: random]
    #[arg(long, value_parser = tag)]
    pub(crate) tag: Option<String>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    pub(crate) backlog: BacklogArgs,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Broker (with no address, a router is started for each workload)")]
struct TargetArgs {
    /// The broker's MQTT address, as HOST:PORT or an mqtt, mqtts, ws or wss URL
    #[arg(long, value_name = "ADDR", group = "address")]
    mqtt: Option<String>,
    /// The broker's AMQP address, as HOST:PORT or an amqp or amqps URL
    #[arg(long, value_name = "ADDR", group = "address")]
    amqp: Option<String>,
    /// One of several brokers to compare, as NAME=URL[,URL][,pid=N], or NAME=own for a router started here
    #[arg(long = "broker", value_name = "NAME=URLS", group = "address")]
    #[arg(conflicts_with_all = ["mqtt", "amqp", "subscribe_at", "broker_pid", "step"])]
    brokers: Vec<String>,
    /// Subscribers connect here, to measure a link or a bridge between two brokers
    #[arg(long, value_name = "ADDR", requires = "address")]
    subscribe_at: Option<String>,
    /// The broker's process on this machine, to report its CPU time and memory
    #[arg(long, value_name = "PID", requires = "address")]
    broker_pid: Option<u32>,
    /// The user to log in as [default: anonymous on MQTT, guest on AMQP]
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// That user's password [default: guest]
    #[arg(long, env = "CORELANE_BENCH_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// The virtual host. MQTT logs in as VHOST:NAME
    #[arg(long)]
    vhost: Option<String>,
    #[command(flatten)]
    tls: TlsArgs,
}

impl BenchArgs {
    /// Never empty.
    pub(crate) fn contenders(&self) -> Result<Vec<Contender>, Error> {
        let TargetArgs { mqtt, amqp, broker_pid, brokers, .. } = &self.target;
        if brokers.is_empty() {
            return Ok(vec![Contender { name: None, mqtt: mqtt.clone(), amqp: amqp.clone(), pid: *broker_pid }]);
        }
        Contender::parse_all(brokers)
    }

    pub(crate) fn subscribe_at(&self) -> Option<&str> {
        self.target.subscribe_at.as_deref()
    }

    /// Every workload to run, checked before the first one starts.
    pub(crate) fn workloads(&self) -> Result<Vec<Workload>, Error> {
        let contenders = self.contenders()?;
        let missing_flag = |workload: &Workload| self.missing_flag(workload, &contenders);
        let catalogue: Vec<_> = catalogue::workloads().into_iter().map(|named| self.shape.apply(named)).collect();
        let within_reach = || catalogue.iter().filter(|workload| missing_flag(workload).is_none()).cloned();

        let mut chosen = Vec::new();
        for name in &self.workloads {
            match catalogue.iter().find(|workload| workload.name == *name) {
                Some(workload) => chosen.push(workload.clone()),
                // Backlogs take minutes and gigabytes, so they run only by name.
                None if name == "all" => chosen.extend(within_reach().filter(|workload| workload.backlog.is_none())),
                None => return Err(Error::UnknownWorkload(name.clone())),
            }
        }
        if chosen.is_empty() && self.shape == ShapeArgs::default() {
            chosen.extend(within_reach().filter(|workload| TOUR.contains(&workload.name.as_str())));
        } else if chosen.is_empty() {
            let has_mqtt = contenders.iter().any(|contender| contender.speaks(Protocol::Mqtt));
            let protocol = if has_mqtt { Protocol::Mqtt } else { Protocol::Amqp };
            chosen.push(self.shape.apply(Workload::custom(protocol)));
        }

        for workload in &chosen {
            if let Some(reason) = workload.flaw().or_else(|| missing_flag(workload)) {
                return Err(Error::ImpossibleWorkload { workload: workload.name.clone(), reason });
            }
        }
        Ok(chosen)
    }

    pub(crate) fn broker(
        &self,
        contender: &Contender,
        workload: &Workload,
        interrupt: &Interrupt,
    ) -> Result<Broker, Error> {
        let TargetArgs { subscribe_at, username, password, vhost, tls, .. } = &self.target;
        let Contender { name, mqtt, amqp, pid } = contender;
        // In a comparison the login is for the others: a fresh router has no such user.
        let login = if name.is_some() && contender.is_own_router() {
            Login::default()
        } else {
            Login { username: username.clone(), password: password.clone(), vhost: vhost.clone() }
        };
        let endpoint = |address: &Option<String>, protocol| {
            address.as_deref().map_or(Ok(Endpoint::default()), |address| Endpoint::resolve(address, protocol, tls))
        };
        Ok(Broker {
            mqtt: endpoint(mqtt, Protocol::Mqtt)?,
            amqp: endpoint(amqp, Protocol::Amqp)?,
            far_end: subscribe_at.as_deref().map(|address| Endpoint::resolve(address, workload.to, tls)).transpose()?,
            process: pid.map(|pid| Process::find(pid).ok_or(Error::UnreadableProcess(pid))).transpose()?,
            login,
            timeout: self.timeout,
            interrupt: interrupt.clone(),
        })
    }

    pub(crate) fn schedule(&self) -> Schedule {
        let half_the_cpus = || std::thread::available_parallelism().map_or(1, |cpus| (cpus.get() / 2).max(1));
        let threads = self.threads.map_or_else(half_the_cpus, NonZeroUsize::get);
        Schedule { warmup: self.warmup, duration: self.duration, threads }
    }

    /// One broker that can run the workload is enough.
    fn missing_flag(&self, workload: &Workload, contenders: &[Contender]) -> Option<String> {
        if self.backlog.step.is_some() && workload.backlog.is_none() {
            return Some("--step needs a backlog (give its size with --backlog)".into());
        }
        contenders.iter().map(|contender| contender.obstacle(workload)).reduce(|first, next| next.and(first))?
    }
}

/// Keeps client ids within the 23 letters and digits that every MQTT broker accepts.
fn tag(text: &str) -> Result<String, String> {
    let is_valid = (1..=10).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_valid.then(|| text.into()).ok_or("expected 1 to 10 letters or digits".into())
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.filter(|time| *time <= MAX_DURATION).ok_or("expected a time such as 500ms, 10s or 2m, up to 30 days".into())
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or("it must be more than zero".into())
}

#[cfg(test)]
pub(crate) mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        bench: BenchArgs,
    }

    pub fn parse(line: &str) -> BenchArgs {
        Command::try_parse_from(["bench"].into_iter().chain(line.split_whitespace())).unwrap().bench
    }

    fn names(line: &str) -> Vec<String> {
        parse(line).workloads().unwrap().into_iter().map(|workload| workload.name).collect()
    }

    #[test]
    fn the_tour_and_all_keep_to_the_addresses_given() {
        assert_eq!(names(""), TOUR);
        assert_eq!(names("--mqtt a:1 --amqp a:2"), TOUR);
        assert_eq!(names("--amqp a:1"), ["amqp-acked"]);
        assert_eq!(
            names("--broker a=amqp://a --broker b=mqtt://b"),
            ["mqtt-pairs-q0", "mqtt-pairs-q1", "amqp-acked", "latency"]
        );
        assert!(names("all --amqp a:1").iter().all(|name| name.starts_with("amqp-")));
        assert_eq!(names("all").len(), catalogue::workloads().iter().filter(|named| named.backlog.is_none()).count());
    }

    #[test]
    fn flags_describe_a_workload_or_override_a_named_one() {
        let shape = |line| parse(line).workloads().unwrap()[0].to_string();
        assert_eq!(shape("--fanout 3 --size 64KiB"), "1 MQTT to 3 MQTT, QoS 0, 64.0 KiB, window 100, fan-out 3");
        assert_eq!(shape("--amqp a:1 --durable"), "1 AMQP to 1 AMQP, QoS 0, 128 B, window 100, durable");
        assert_eq!(shape("mqtt-fanout-q0 --subscribers 9"), "1 MQTT to 9 MQTT, QoS 0, 128 B, window 200, fan-out 9");
    }

    #[test]
    fn an_impossible_workload_names_the_flag_to_change() {
        for (line, flag) in [
            ("nonsense", "--list"),
            ("--size 15", "--size"),
            ("--subscribers 3 --fanout 2", "--fanout"),
            ("amqp-acked --qos 2", "--qos"),
            ("amqp-acked --retain", "--from"),
            ("--properties", "--mqtt-version"),
            ("--backlog 5", "--durable"),
            ("latency --mqtt a:1 --step fill --tag a", "--backlog"),
            ("bridge-up --mqtt a:1", "--amqp"),
            ("idle --mqtt a:1", "--broker-pid"),
            ("bridge-up --broker a=mqtt://a --broker b=amqp://b", "--broker"),
            ("bridge-down --properties", "--mqtt-version"),
            ("mqtt-connect --rate 5", "--rate"),
            ("mqtt-connect --levels 3", "--repeat"),
            ("amqp-connect --repeat subscribe", "--churn"),
            ("amqp-headers --levels 3", "--levels"),
        ] {
            let message = parse(line).workloads().unwrap_err().to_string();
            assert!(message.contains(flag), "{line}: {message}");
        }
    }
}
