//! `corelane vhost`

use anyhow::Result;
use serde_json::json;

use super::Action;
use super::client::{Client, Route};
use super::output::Output;

#[derive(clap::Subcommand)]
pub enum VhostCommand {
    /// List virtual hosts
    List,
    /// Add a virtual host, or change the given details of one
    Add(NewVhost),
    /// Delete a virtual host, with its queues, sessions and messages
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct NewVhost {
    name: String,
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    #[arg(long, value_delimiter = ',')]
    tags: Option<Vec<String>>,
    /// The type of queues that are declared without one
    #[arg(long, value_name = "TYPE")]
    default_queue_type: Option<String>,
}

impl Action for VhostCommand {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let route = |verb: &str, name: &str| Route::new(&["vhosts", name], format!("{verb} virtual host {name:?}"));
        match self {
            Self::List => {
                let vhosts = client.get(&Route::new(&["vhosts"], "list virtual hosts"))?;
                output.list(&vhosts, &["name", "default_queue_type", "tags", "description"])
            }
            Self::Add(NewVhost { name, description, tags, default_queue_type }) => {
                let route = route("add", &name);
                let old = client.find(&route)?.unwrap_or_default();
                let given = [
                    ("description", json!(description)),
                    ("tags", json!(tags)),
                    ("default_queue_type", json!(default_queue_type)),
                ];
                let details = given.map(|(key, value)| (key, if value.is_null() { old[key].clone() } else { value }));
                let details = details
                    .into_iter()
                    .filter(|(_, value)| !value.is_null())
                    .map(|(key, value)| (key.to_owned(), value));
                client.put(&route, &details.collect::<serde_json::Map<_, _>>().into())?;
                output.confirm(&format!("{} virtual host {name:?}", if old.is_null() { "added" } else { "updated" }))
            }
            Self::Delete { name } => {
                client.delete(&route("delete", &name))?;
                output.confirm(&format!("deleted virtual host {name:?}"))
            }
        }
    }
}
