//! `corelane definitions`

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use corelane_admin::definitions::{Verdict, users_needing_new_password};
use ureq::http::Method;

use super::Action;
use super::client::{Client, Route};
use super::output::{Output, escape, print_raw};
use crate::definitions_file::DefinitionsFile;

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
        let route = |vhost: Option<String>, purpose| {
            Route::new(&Vec::from_iter(["definitions"].into_iter().chain(vhost.as_deref())), purpose)
        };
        match self {
            Self::Import { file: path, vhost } => {
                let file = DefinitionsFile::read(if path == Path::new("-") { "/dev/stdin".as_ref() } else { &path })?;
                let differences = file
                    .check(&Default::default())
                    .findings
                    .into_iter()
                    .filter(|finding| finding.verdict == Verdict::Differs);
                client.call(Method::POST, &route(vhost, "import the definitions"), file.bytes)?;
                differences.for_each(|finding| eprintln!("{}", escape(&finding.to_string())));
                output.confirm("imported the definitions")
            }
            Self::Export { file, vhost } => {
                let export = client.get(&route(vhost, "export the definitions"))?;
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
