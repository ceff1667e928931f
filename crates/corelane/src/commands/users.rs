//! `corelane user`

use anyhow::{Result, bail};
use serde_json::json;

use super::Action;
use super::client::{Client, Route};
use super::login::new_password;
use super::output::Output;

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// List users and their tags
    List,
    /// Add a user, who can do nothing until it has permissions or tags
    Add {
        name: String,
        /// [default: from a prompt, or a line of standard input]
        new_password: Option<String>,
        /// administrator, monitoring, policymaker or management
        #[arg(long, value_delimiter = ',')]
        tags: Vec<String>,
        /// For a user who logs in only by certificate
        #[arg(long, conflicts_with = "new_password")]
        no_password: bool,
    },
    /// Change a user's password
    SetPassword {
        name: String,
        /// [default: from a prompt, or a line of standard input]
        new_password: Option<String>,
    },
    /// Replace a user's tags
    SetTags {
        name: String,
        #[arg(value_delimiter = ',')]
        tags: Vec<String>,
    },
    /// Delete a user, and close its connections
    Delete { name: String },
}

impl Action for UserCommand {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let route = |verb: &str, name: &str| Route::new(&["users", name], format!("{verb} user {name:?}"));
        match self {
            Self::List => output.list(&client.get(&Route::new(&["users"], "list users"))?, &["name", "tags"]),
            Self::Add { name, new_password: given, tags, no_password } => {
                let route = route("add", &name);
                if client.find(&route)?.is_some() {
                    bail!("user {name:?} already exists (change it with `corelane user set-password` or `set-tags`)");
                }
                let user = match no_password {
                    true => json!({ "tags": tags, "password_hash": "" }),
                    false => json!({ "tags": tags, "password": new_password(given, &name)? }),
                };
                client.put(&route, &user)?;
                output.confirm(&format!(
                    "added user {name:?} (let it into a virtual host with `corelane permission set`)"
                ))
            }
            Self::SetPassword { name, new_password: given } => {
                let route = route("change", &name);
                let user = client.get(&route)?;
                client.put(&route, &json!({ "tags": user["tags"], "password": new_password(given, &name)? }))?;
                output.confirm(&format!("changed the password of {name:?}"))
            }
            Self::SetTags { name, mut tags } => {
                tags.retain(|tag| !tag.is_empty());
                let route = route("change", &name);
                // A PUT would add a user who is missing.
                client.get(&route)?;
                client.put(&route, &json!({ "tags": tags }))?;
                output.confirm(&format!("user {name:?} has the tags {tags:?}"))
            }
            Self::Delete { name } => {
                client.delete(&route("delete", &name))?;
                output.confirm(&format!("deleted user {name:?}"))
            }
        }
    }
}
