//! `corelane session`

use anyhow::Result;

use super::client::{Client, Route};
use super::output::Output;
use super::{Action, VhostOption};

#[derive(clap::Subcommand)]
pub enum SessionCommand {
    /// End an MQTT session and discard its messages, so that any user can take its client id
    Delete {
        client_id: String,
        #[command(flatten)]
        vhost: VhostOption,
    },
}

impl Action for SessionCommand {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let Self::Delete { client_id, vhost } = self;
        let session = format!("the session of {client_id:?}");
        client.delete(&Route::new(&["corelane", "sessions", vhost.name(), &client_id], format!("end {session}")))?;
        output.confirm(&format!("ended {session}"))
    }
}
