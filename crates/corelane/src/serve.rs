//! `corelane serve`: opens the listeners and the store, starts the router, and stops it on a signal.

use std::fmt::Write as _;
use std::io::Write as _;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use corelane_io::{Certificates, Router};
use corelane_links::Director;
use corelane_store::{Directory, Options, Store};

use crate::config::{Routing, Values};
use crate::definitions_file::DefinitionsFile;
use crate::listeners::{Listeners, Opened};
use crate::logging::Log;
use crate::options::ServeOptions;
use crate::reload::{Orders, Reloadable};

const CERTIFICATE_CHECK: Duration = Duration::from_secs(2);

pub fn run(options: &ServeOptions, values: Values, routing: &Routing) -> Result<()> {
    let log = Log::start(options.log_level, options.log_format);
    end_process_on_panic();
    let orders = Orders::from_signals()?;
    if let Err(error) = corelane_io::raise_descriptor_limit() {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let settings = options.settings()?;
    let certificates = options.listeners.load_certificates()?;
    let definitions = options.definitions.as_deref().map(DefinitionsFile::read).transpose()?;
    let blueprint = routing.blueprint(&settings.mqtt_vhost)?;
    let directory = Directory::open(&options.data_dir)?;
    let Listeners { messaging, http, opened } = options.listeners.open(certificates.as_ref())?;

    let disk_limit_bytes = options.limits.disk_limit.map(|limit| limit.as_u64());
    let store_options = Options { memory_bytes: settings.store_budget_bytes(), disk_limit_bytes, ..Options::default() };
    let mut router = Router::start(settings, options.io.0, Store::open(directory, store_options)?, messaging)?;
    if let Some(reason) = &router.fallback_reason {
        tracing::info!("using the {} driver: {reason}", router.driver);
    }
    if let Some(definitions) = definitions {
        definitions.import(&router.operator())?;
    }
    let director = Director::start(router.operator(), blueprint, orders.reloader()).map_err(anyhow::Error::msg)?;
    router.start_accepting();
    let api = (!http.is_empty()).then(|| {
        corelane_admin::start(router.operator(), http, api_options(&opened, &director), corelane_console::pages)
    });
    let api = api.transpose()?;
    log.flush();
    // The router serves whether or not anyone reads this.
    _ = writeln!(std::io::stdout(), "{}ready", banner(options, &opened, &router)?);
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the router is ready: {error}");
    }

    certificates.iter().cloned().for_each(watch_certificates);
    let reloadable =
        Reloadable { started_with: values, log: &log, certificates, operator: router.operator(), director: &director };
    reloadable.serve_until_stopped(orders);
    if let Some(api) = api {
        api.stop();
    }
    director.stop();
    router.stop();
    Ok(())
}

fn api_options(opened: &[Opened], director: &Director) -> corelane_admin::Options {
    corelane_admin::Options {
        node_name: format!("corelane@{}", sysinfo::System::host_name().as_deref().unwrap_or("localhost")),
        listeners: opened.iter().map(|listener| (listener.rabbitmq_name.into(), listener.address)).collect(),
        director: director.clone(),
    }
}

fn banner(options: &ServeOptions, opened: &[Opened], router: &Router) -> Result<String> {
    let settings = &router.node.settings;
    let mut banner = format!("corelane {}\n", env!("CARGO_PKG_VERSION"));
    for listener in opened {
        writeln!(banner, "  {:<7}{}", listener.flag.to_uppercase(), listener.address)?;
    }
    writeln!(banner, "  shards {}, on the {} driver", settings.shards, router.driver)?;
    writeln!(banner, "  data   {}", options.data_dir.display())?;
    writeln!(banner, "  memory {} at most", ByteSize(settings.memory_limit_bytes as u64))?;
    Ok(banner)
}

fn watch_certificates(certificates: Certificates) {
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(CERTIFICATE_CHECK);
            certificates.reload();
        }
    });
}

/// Half a router is worse than a restart.
fn end_process_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
