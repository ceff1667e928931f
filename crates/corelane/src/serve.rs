//! `corelane serve`: opens the listeners and the store, starts the router, and stops it on a signal.

use std::fmt::Write as _;
use std::io::Write as _;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use corelane_io::Router;
use corelane_store::{Directory, Options, Store};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::logging;
use crate::options::ServeOptions;

const CERTIFICATE_CHECK: Duration = Duration::from_secs(2);

pub fn run(options: &ServeOptions) -> Result<()> {
    logging::start(options.log_level);
    end_process_on_panic();
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    if let Err(error) = corelane_io::raise_descriptor_limit() {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let settings = options.settings();
    let certificates = options.listeners.load_certificates()?;
    let directory = Directory::open(&options.data_dir)?;
    let (flags, listeners): (Vec<_>, Vec<_>) = options.listeners.open(certificates.as_ref())?.into_iter().unzip();
    let mut banner = format!("corelane {}\n", env!("CARGO_PKG_VERSION"));
    for (flag, listener) in flags.iter().zip(&listeners) {
        writeln!(banner, "  {:<7}{}", flag.to_uppercase(), listener.socket.local_addr()?)?;
    }

    let disk_limit_bytes = options.limits.disk_limit.map(|limit| limit.as_u64());
    let store_options = Options { memory_bytes: settings.store_budget_bytes(), disk_limit_bytes, ..Options::default() };
    let router = Router::start(settings, options.io.0, Store::open(directory, store_options)?, listeners)?;
    if let Some(reason) = &router.fallback_reason {
        tracing::info!("using the {} driver: {reason}", router.driver);
    }
    let settings = &router.node.settings;
    writeln!(banner, "  shards {}, on the {} driver", settings.shards, router.driver)?;
    writeln!(banner, "  data   {}", options.data_dir.display())?;
    writeln!(banner, "  memory {} at most", ByteSize(settings.memory_limit_bytes as u64))?;
    // The router serves whether or not anyone reads this.
    _ = writeln!(std::io::stdout(), "{banner}ready");

    if let Some(certificates) = certificates.clone() {
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(CERTIFICATE_CHECK);
                certificates.reload();
            }
        });
    }
    for _ in signals.forever().take_while(|&signal| signal == SIGHUP) {
        certificates.iter().for_each(|certificates| _ = certificates.reload());
    }
    router.stop();
    Ok(())
}

/// Half a router is worse than a restart.
fn end_process_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
