//! `corelane definitions`

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use corelane_admin::definitions::users_needing_new_password;
use ureq::http::Method;

use super::Action;
use super::client::{Client, Route};
use super::output::{Output, escape, items, plain, print_raw};
use crate::input::{read_file, read_standard_input};

#[derive(clap::Subcommand)]
pub enum DefinitionsCommand {
    /// Import a file, whole or not at all. It deletes nothing, and its users replace those of the same names
    Import {
        /// The JSON that RabbitMQ exports, or - for standard input
        file: PathBuf,
        /// Put everything in this virtual host, and leave out users
        #[arg(long, short = 'p', value_name = "NAME")]
        vhost: Option<String>,
    },
    /// Export users, virtual hosts, permissions, exchanges, queues, bindings and policies
    Export {
        /// [default: standard output]
        file: Option<PathBuf>,
        /// Only what is in this virtual host
        #[arg(long, short = 'p', value_name = "NAME")]
        vhost: Option<String>,
    },
}

impl Action for DefinitionsCommand {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Import { file, vhost } => {
                let file = if file == Path::new("-") { read_standard_input()? } else { read_file(&file)? };
                let route = |path| Route::new(path, "import the definitions").within(vhost.as_deref());
                // An import's own answer has no body, as in RabbitMQ.
                let report = client.call(Method::POST, &route(&["corelane", "check-definitions"]), file.clone())?;
                client.call(Method::POST, &route(&["definitions"]), file)?;
                for finding in items(&report["findings"]) {
                    eprintln!("{}", escape(&["verdict", "entry", "reason"].map(|key| plain(&finding[key])).join(": ")));
                }
                output.confirm("imported the definitions")
            }
            Self::Export { file, vhost } => {
                let export =
                    client.get(&Route::new(&["definitions"], "export the definitions").within(vhost.as_deref()))?;
                let text = format!("{export:#}");
                match file.filter(|path| path != Path::new("-")) {
                    Some(path) => {
                        let shown = path.display();
                        write_privately(&path, &text).map_err(|cause| anyhow!("cannot write {shown}: {cause}"))?;
                        output.confirm(&format!("exported the definitions to {shown}"))?;
                    }
                    None => print_raw(&text)?,
                }
                let users = users_needing_new_password(&export);
                if !users.is_empty() {
                    let note = "RabbitMQ cannot check argon2 hashes, so there these users would need a new password";
                    eprintln!("{note}: {}", escape(&users.join(", ")));
                }
                Ok(())
            }
        }
    }
}

/// An export holds password hashes.
fn write_privately(path: &Path, text: &str) -> io::Result<()> {
    writeln!(OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?, "{text}")
}
