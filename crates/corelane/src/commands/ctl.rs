//! `corelane ctl`: rabbitmqctl's spelling of the commands that set-up scripts use.

use anyhow::Result;

use super::client::Client;
use super::output::Output;
use super::permissions::{Grantee, PermissionCommand};
use super::users::UserCommand;
use super::vhosts::{NewVhost, VhostCommand};
use super::{Action, VhostOption};

#[derive(clap::Args)]
pub struct Ctl {
    #[command(subcommand)]
    command: CtlCommand,
    #[command(flatten)]
    vhost: VhostOption,
    /// Do not confirm a change
    #[arg(long, short, global = true, alias = "silent", short_alias = 's')]
    quiet: bool,
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
enum CtlCommand {
    /// Add a user. Without a password, asks for one or reads a line of standard input
    AddUser { name: String, new_password: Option<String> },
    /// Change a user's password
    ChangePassword { name: String, new_password: Option<String> },
    /// Delete a user
    DeleteUser { name: String },
    /// Replace a user's tags
    SetUserTags { name: String, tags: Vec<String> },
    /// Add a virtual host
    AddVhost(NewVhost),
    /// Delete a virtual host
    DeleteVhost { name: String },
    /// Set a user's permissions in a virtual host
    SetPermissions { user: String, configure: String, write: String, read: String },
    /// Set a user's permissions on a topic exchange
    SetTopicPermissions { user: String, exchange: String, write: String, read: String },
    /// Shut a user out of a virtual host
    ClearPermissions { user: String },
}

impl Action for Ctl {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        use CtlCommand::*;
        let output = if self.quiet { Output::Json } else { output };
        let grantee = |user| Grantee { user, vhost: self.vhost };
        match self.command {
            AddUser { name, new_password } => {
                UserCommand::Add { name, new_password, tags: Vec::new(), no_password: false }.run(client, output)
            }
            ChangePassword { name, new_password } => {
                UserCommand::SetPassword { name, new_password }.run(client, output)
            }
            DeleteUser { name } => UserCommand::Delete { name }.run(client, output),
            SetUserTags { name, tags } => UserCommand::SetTags { name, tags }.run(client, output),
            AddVhost(vhost) => VhostCommand::Add(vhost).run(client, output),
            DeleteVhost { name } => VhostCommand::Delete { name }.run(client, output),
            SetPermissions { user, configure, write, read } => {
                PermissionCommand::Set { grantee: grantee(user), configure, write, read }.run(client, output)
            }
            SetTopicPermissions { user, exchange, write, read } => {
                PermissionCommand::SetTopic { grantee: grantee(user), exchange, write, read }.run(client, output)
            }
            ClearPermissions { user } => PermissionCommand::Clear(grantee(user)).run(client, output),
        }
    }
}
