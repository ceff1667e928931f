//! What SIGHUP does. Nothing that goes wrong here stops the router.

use corelane_io::{Certificates, Operator};
use corelane_links::Director;

use crate::Command;
use crate::config::{self, Invocation, Values};
use crate::definitions_file::DefinitionsFile;
use crate::logging::Log;

const RELOADED_SETTINGS: [&str; 2] = ["log_level", "definitions"];

pub struct Reloadable<'a> {
    pub started_with: Values,
    pub log: &'a Log,
    pub certificates: Option<Certificates>,
    pub operator: Operator,
    pub director: &'a Director,
}

impl Reloadable<'_> {
    pub fn reload(&self) {
        if let Err(error) = self.try_reload() {
            tracing::error!("keeping the old settings: {}", crate::describe(&error));
        }
    }

    fn try_reload(&self) -> anyhow::Result<()> {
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
