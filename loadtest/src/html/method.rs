//! How the figures were taken, and on what. It names no login and repeats no command line.

use std::fs;
use std::time::SystemTime;

use humantime::{format_duration, format_rfc3339_seconds};
use maud::{Markup, html};

use super::Run;
use crate::contender::Contender;
use crate::endpoint::without_secrets;
use crate::figures::size;

pub fn describe(run: &Run) -> Markup {
    let schedule = run.args.schedule();
    let memory_kib =
        system_fact("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse::<f64>().ok());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    html! {
        h2 { "Method" }
        dl {
            @for contender in run.contenders {
                dt { (contender.name.as_deref().unwrap_or("Broker")) } dd { (whereabouts(contender)) }
            }
            @if let Some(address) = run.args.subscribe_at() { dt { "Subscribers" } dd { (without_secrets(address)) } }
            dt { "Runs" }
            dd {
                (run.args.runs) " of each workload" @if run.contenders.len() > 1 { ", the brokers taking turns" } ". "
                "A timed run warms up for " (format_duration(schedule.warmup))
                " and is measured for " (format_duration(schedule.duration)) "."
            }
            dt { "Latency" }
            dd {
                "From when a message was due until it was read, or the time of one whole operation. "
                "Without a fixed rate, it is mostly queueing within the window."
            }
            dt { "CPU" } dd { "The user and system time of the broker's process, where that process is known." }
            dt { "Generator" } dd { "corelane bench " (env!("CARGO_PKG_VERSION")) ". Event loops: " (schedule.threads) "." }
            dt { "Finished" } dd { (format_rfc3339_seconds(SystemTime::now())) }
        }
        h2 { "Hardware" }
        p.quiet { "The machine that generated the load. A broker on loopback shares it." }
        dl {
            @if let Some(model) = system_fact("/proc/cpuinfo", "model name") { dt { "Processor" } dd { (model) } }
            @if let Ok(cpus) = std::thread::available_parallelism() { dt { "CPUs for the generator" } dd { (cpus) } }
            @if let Some(kib) = memory_kib { dt { "Memory" } dd { (size(kib * 1024.0)) } }
            dt { "System" } dd { (std::env::consts::OS) " " (kernel.trim()) ", " (std::env::consts::ARCH) }
        }
    }
}

fn whereabouts(contender: &Contender) -> String {
    if contender.is_own_router() {
        return format!("corelane {}, started afresh on loopback for each run", env!("CARGO_PKG_VERSION"));
    }
    Vec::from_iter(contender.mqtt.iter().chain(&contender.amqp).map(|address| without_secrets(address))).join(", ")
}

/// From a file of `name: value` lines.
fn system_fact(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}
