//! `corelane check`: finds what would stop `corelane serve`, without opening a port or the data directory.

use anyhow::{Result, bail};
use serde_json::{Map, json};

use crate::commands::{Output, print_line, print_table};
use crate::config::{Routing, Source, Values};
use crate::definitions_file::DefinitionsFile;
use crate::options::ServeOptions;

#[derive(clap::Args)]
pub struct CheckOptions {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    serve: ServeOptions,
}

pub fn run(CheckOptions { json, serve }: &CheckOptions, values: &Values, routing: &Routing) -> Result<()> {
    let settings = serve.settings()?;
    serve.listeners.check()?;
    let blueprint = routing.blueprint(&settings.mqtt_vhost)?;
    let (links, routes): (Vec<_>, Vec<_>) =
        (blueprint.plan().links.keys().collect(), blueprint.plan().routes.keys().collect());
    let report = serve.definitions.as_deref().map(DefinitionsFile::read).transpose()?.map(|file| file.check(&settings));

    let given = values.iter().filter(|(_, value)| value.source != Source::Default);
    let rows: Vec<_> = given.map(|(name, value)| [name.clone(), value.to_string(), value.source.to_string()]).collect();
    let settings: Map<_, _> =
        rows.iter().map(|[name, value, from]| (name.clone(), json!({ "value": value, "from": from }))).collect();
    Output::new(*json).show(
        &json!({ "settings": settings, "links": links, "routes": routes, "definitions": report }),
        |_| {
            if !rows.is_empty() {
                print_table(&["setting", "value", "from"], rows.into_iter().map(Vec::from))?;
            }
            print_line("the settings are valid")?;
            if !links.is_empty() || !routes.is_empty() {
                print_line(&format!("the links ({}) and routes ({}) are valid", links.len(), routes.len()))?;
            }
            report.iter().try_for_each(|report| report.to_string().lines().try_for_each(print_line))
        },
    )?;
    if report.is_some_and(|report| report.is_refused()) {
        bail!("the definitions would not be imported (correct or remove the refused entries)");
    }
    Ok(())
}
