//! `corelane permission`

use anyhow::Result;
use serde_json::{Value, json};

use super::client::{Client, Route};
use super::output::{Output, items};
use super::{Action, VhostOption};

#[derive(clap::Subcommand)]
pub enum PermissionCommand {
    /// List permissions on exchanges and queues
    List(Selection),
    /// Let a user into a virtual host. Each pattern is a regular expression; an empty one allows nothing
    Set {
        #[command(flatten)]
        grantee: Grantee,
        /// The exchanges and queues that it may declare and delete
        #[arg(long, value_name = "PATTERN")]
        configure: String,
        /// Those that it may publish to, or bind as a destination
        #[arg(long, value_name = "PATTERN")]
        write: String,
        /// Those that it may consume from, or bind as a source
        #[arg(long, value_name = "PATTERN")]
        read: String,
    },
    /// Shut a user out of a virtual host
    Clear(Grantee),
    /// List permissions on topics
    ListTopic(Selection),
    /// Limit a user's routing keys on a topic exchange. Patterns may hold {username}, {vhost} and {client_id}
    SetTopic {
        #[command(flatten)]
        grantee: Grantee,
        #[arg(long, value_name = "NAME", default_value = "amq.topic")]
        exchange: String,
        /// The routing keys that it may publish with; an MQTT topic has dots for slashes here
        #[arg(long, value_name = "PATTERN")]
        write: String,
        /// Those that it may subscribe or bind with
        #[arg(long, value_name = "PATTERN")]
        read: String,
    },
    /// Lift a user's limits on topics
    ClearTopic(Grantee),
}

#[derive(clap::Args)]
pub struct Grantee {
    pub(super) user: String,
    #[command(flatten)]
    pub(super) vhost: VhostOption,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only this user's
    user: Option<String>,
    #[command(flatten)]
    vhost: VhostOption,
}

const RESOURCES: &str = "permissions";
const TOPICS: &str = "topic-permissions";

impl Action for PermissionCommand {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::List(selection) => {
                output.list(&selection.fetch(client, RESOURCES)?, &["user", "vhost", "configure", "write", "read"])
            }
            Self::ListTopic(selection) => {
                output.list(&selection.fetch(client, TOPICS)?, &["user", "vhost", "exchange", "write", "read"])
            }
            Self::Set { grantee, configure, write, read } => {
                let patterns = json!({ "configure": configure, "write": write, "read": read });
                output.confirm(&grantee.change(client, RESOURCES, Some(patterns))?)
            }
            Self::SetTopic { grantee, exchange, write, read } => {
                let patterns = json!({ "exchange": exchange, "write": write, "read": read });
                output.confirm(&grantee.change(client, TOPICS, Some(patterns))?)
            }
            Self::Clear(grantee) => output.confirm(&grantee.change(client, RESOURCES, None)?),
            Self::ClearTopic(grantee) => output.confirm(&grantee.change(client, TOPICS, None)?),
        }
    }
}

impl Grantee {
    /// Sets or clears, and says what was done.
    fn change(&self, client: &Client, kind: &str, patterns: Option<Value>) -> Result<String> {
        let (user, vhost) = (&self.user, self.vhost.name());
        let what = format!("the {} of {user:?} in virtual host {vhost:?}", kind.replace('-', " "));
        let route = Route::new(&[kind, vhost, user], format!("change {what}"));
        match patterns {
            Some(patterns) => client.put(&route, &patterns).map(|_| format!("set {what}")),
            None => client.delete(&route).map(|_| format!("cleared {what}")),
        }
    }
}

impl Selection {
    fn fetch(&self, client: &Client, kind: &str) -> Result<Value> {
        let vhost = self.vhost.vhost.as_deref();
        let path = match (&self.user, vhost) {
            (Some(user), _) => vec!["users", user, kind],
            (None, Some(vhost)) => vec!["vhosts", vhost, kind],
            (None, None) => vec![kind],
        };
        let all = client.get(&Route::new(&path, "list permissions"))?;
        Ok(items(&all).iter().filter(|item| vhost.is_none_or(|vhost| item["vhost"] == vhost)).cloned().collect())
    }
}
