//! Measures what a subscribed, silent connection costs the broker in memory.

use std::thread;
use std::time::Instant;

use crate::error::Error;
use crate::interrupt::CHECK_INTERVAL;
use crate::report::IdleReport;
use crate::setup::Setup;

/// Two seconds, for the broker to give back the buffers that it used for logging in.
const SETTLING_CHECKS: u64 = 40;

pub fn measure(setup: &Setup) -> Result<IdleReport, Error> {
    let Setup { broker, workload, progress, .. } = *setup;
    let process = broker.process.ok_or_else(|| Error::ImpossibleWorkload {
        workload: workload.name.clone(),
        reason: "this system does not show the broker's memory in /proc".into(),
    })?;
    let resident_bytes = || process.resident_bytes().ok_or(Error::UnreadableProcess(process.pid));
    let before_bytes = resident_bytes()?;

    progress.begin("connecting", workload.idle.into());
    let started = Instant::now();
    let mut clients = Vec::new();
    for device in 0..workload.idle {
        clients.push(setup.subscriber(device, &[setup.names.idle_filter(device)])?);
        progress.step();
    }
    let connects_per_s = f64::from(workload.idle) / started.elapsed().as_secs_f64();

    progress.begin("settling", SETTLING_CHECKS);
    for _ in 0..SETTLING_CHECKS {
        if broker.interrupt.is_raised() {
            return Err(Error::Interrupted);
        }
        thread::sleep(CHECK_INTERVAL);
        progress.step();
    }
    let after_bytes = resident_bytes()?;

    for mut client in clients {
        // A broker that shed connections would otherwise look frugal.
        client.connection.check_open().map_err(|fault| client.blame(fault))?;
        client.leave();
    }
    Ok(IdleReport {
        workload: workload.clone(),
        bytes_per_connection: after_bytes.saturating_sub(before_bytes) / u64::from(workload.idle),
        connects_per_s: connects_per_s as u64,
        broker_memory_before_bytes: before_bytes,
        broker_memory_bytes: after_bytes,
    })
}
