//! The commands that work on a running router, through its HTTP API.

mod backup;
mod client;
mod ctl;
mod definitions;
mod inspect;
mod login;
mod output;
mod pairs;
mod permissions;
mod queues;
mod routing;
mod sessions;
mod tls;
mod url;
mod users;
mod vhosts;

use anyhow::Result;
use clap::{Args, Subcommand};

use client::{Client, ClientOptions};
pub use output::{Output, escape, print_line, print_table};

#[derive(Subcommand)]
pub enum RemoteCommand {
    /// Show a running router's load, backlog, drops, links and routes
    Status(Remote<inspect::Status>),
    /// Show where a message would go, what routes would make of it, and what would stop it
    Explain(Remote<inspect::Explain>),
    /// Print messages as they are published
    Tap(Remote<inspect::Tap>),
    /// List, add, change and delete users
    User(Remote<Group<users::UserCommand>>),
    /// List, set and clear what users may do in a virtual host
    Permission(Remote<Group<permissions::PermissionCommand>>),
    /// List, add and delete virtual hosts
    Vhost(Remote<Group<vhosts::VhostCommand>>),
    /// List, declare, bind, read, fill, purge and delete queues
    Queue(Remote<queues::Queues>),
    /// List and end MQTT sessions
    Session(Remote<Group<sessions::SessionCommand>>),
    /// Show or discard what remote control has changed
    Overlay(Remote<Group<routing::OverlayCommand>>),
    /// Import and export definitions, in RabbitMQ's format
    Definitions(Remote<Group<definitions::DefinitionsCommand>>),
    /// Copy a running router's data
    Backup(Remote<backup::Backup>),
    /// Run a command with rabbitmqctl's arguments
    Ctl(Remote<ctl::Ctl>),
}

impl RemoteCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Status(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Tap(command) => command.run(),
            Self::User(command) => command.run(),
            Self::Permission(command) => command.run(),
            Self::Vhost(command) => command.run(),
            Self::Queue(command) => command.run(),
            Self::Session(command) => command.run(),
            Self::Overlay(command) => command.run(),
            Self::Definitions(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Ctl(command) => command.run(),
        }
    }
}

pub trait Action {
    fn run(self, client: &Client, output: Output) -> Result<()>;
}

#[derive(Args)]
pub struct Remote<A: Args> {
    #[command(flatten)]
    action: A,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten, next_help_heading = "Connection")]
    client: ClientOptions,
}

impl<A: Args + Action> Remote<A> {
    fn run(self) -> Result<()> {
        self.action.run(&Client::new(self.client)?, Output::new(self.json))
    }
}

#[derive(Args)]
pub struct Group<C: Subcommand> {
    #[command(subcommand)]
    command: C,
}

impl<C: Subcommand + Action> Action for Group<C> {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        self.command.run(client, output)
    }
}

#[derive(Args)]
pub struct VhostOption {
    /// The virtual host [default: /, and all of them for a list]
    #[arg(long, short = 'p', global = true, value_name = "NAME")]
    vhost: Option<String>,
}

impl VhostOption {
    fn name(&self) -> &str {
        self.vhost.as_deref().unwrap_or("/")
    }
}
