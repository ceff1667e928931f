//! `corelane session`

use anyhow::Result;

use super::client::{Client, Route};
use super::output::Output;
use super::{Action, VhostOption};

#[derive(clap::Subcommand)]
pub enum SessionCommand {
    /// List MQTT sessions, also those of absent clients
    List(VhostOption),
    /// End an MQTT session and discard its messages, so that any user can take its client id
    Delete {
        client_id: String,
        #[command(flatten)]
        vhost: VhostOption,
    },
}

impl Action for SessionCommand {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::List(VhostOption { vhost }) => {
                let route = Route::new(&["corelane", "sessions"], "list sessions").within(vhost.as_deref());
                let fields = ["vhost", "client_id", "user", "state", "subscription_count", "backlog", "in_flight"];
                output.list(&client.get(&route)?, &fields)
            }
            Self::Delete { client_id, vhost } => {
                let session = format!("the session of {client_id:?}");
                let path = ["corelane", "sessions", vhost.name(), &client_id];
                client.delete(&Route::new(&path, format!("end {session}")))?;
                output.confirm(&format!("ended {session}"))
            }
        }
    }
}
