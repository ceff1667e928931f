//! What SIGHUP and the `Reload` task do. Nothing that goes wrong here stops the router.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use corelane_io::{Certificates, Operator};
use corelane_links::Director;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::Command;
use crate::config::{self, Invocation, Values};
use crate::definitions_file::DefinitionsFile;
use crate::logging::Log;

const RELOADED_SETTINGS: [&str; 2] = ["log_level", "definitions"];

/// What the main thread is asked to do while the router runs.
pub struct Orders {
    sender: SyncSender<Order>,
    receiver: Receiver<Order>,
}

enum Order {
    Reload(Option<SyncSender<Result<(), String>>>),
    Stop,
}

impl Orders {
    pub fn from_signals() -> std::io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let (sender, receiver) = sync_channel(0);
        let of_signals = sender.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for signal in signals.forever() {
                _ = of_signals.send(if signal == SIGHUP { Order::Reload(None) } else { Order::Stop });
            }
        })?;
        Ok(Self { sender, receiver })
    }

    /// Lets another thread order a reload, and wait for its outcome.
    pub fn reloader(&self) -> impl Fn() -> Result<(), String> + use<> {
        let orders = self.sender.clone();
        move || {
            let (reply, outcome) = sync_channel(1);
            _ = orders.send(Order::Reload(Some(reply)));
            outcome.recv().unwrap_or_else(|_| Err("the router is stopping".into()))
        }
    }
}

pub struct Reloadable<'a> {
    pub started_with: Values,
    pub log: &'a Log,
    pub certificates: Option<Certificates>,
    pub operator: Operator,
    pub director: &'a Director,
}

impl Reloadable<'_> {
    pub fn serve_until_stopped(self, orders: Orders) {
        while let Ok(Order::Reload(reply)) = orders.receiver.recv() {
            let outcome = self.reload().map_err(|error| crate::failure::describe(&error));
            if let Err(cause) = &outcome {
                tracing::error!("keeping the old settings: {cause}");
            }
            reply.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
        }
    }

    fn reload(&self) -> anyhow::Result<()> {
        self.certificates.iter().for_each(|certificates| _ = certificates.reload());
        let Invocation { command: Command::Serve(options), values, routing } = config::read()? else { return Ok(()) };
        let blueprint = routing.blueprint(&self.operator.node().settings.mqtt_vhost)?;
        self.director.reload(blueprint).map_err(anyhow::Error::msg)?;
        self.log.set_level(options.log_level);
        if let Some(path) = &options.definitions
            && let Err(error) = DefinitionsFile::read(path).and_then(|file| file.import(&self.operator))
        {
            tracing::error!("keeping the old definitions: {error}");
        }
        let mut pending = config::changes(&self.started_with, &values);
        pending.retain(|name| !RELOADED_SETTINGS.contains(name));
        if !pending.is_empty() {
            tracing::warn!("these changed settings need a restart: {}", pending.join(", "));
        }
        tracing::info!("reloaded");
        Ok(())
    }
}
