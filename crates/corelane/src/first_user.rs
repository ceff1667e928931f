//! The settings that make the first administrator.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, FromArgMatches};

#[derive(Args)]
pub struct FirstUserOptions {
    /// The administrator that an empty data directory starts with, in place of guest and of anonymous login
    #[arg(long, env = "CORELANE_DEFAULT_USER", value_name = "NAME", value_parser = crate::options::parse_name)]
    default_user: Option<String>,
    /// That user's password. Other users of the machine can see a flag: prefer the environment or a file
    #[arg(long, env = "CORELANE_DEFAULT_PASS", value_name = "PASSWORD", hide_env_values = true)]
    #[arg(allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    default_pass: Option<String>,
    /// A file that holds that user's name
    #[arg(long, env = "CORELANE_DEFAULT_USER_FILE", value_name = "FILE", conflicts_with = "default_user")]
    default_user_file: Option<PathBuf>,
    /// A file that holds that user's password
    #[arg(long, env = "CORELANE_DEFAULT_PASS_FILE", value_name = "FILE", conflicts_with = "default_pass")]
    default_pass_file: Option<PathBuf>,
}

impl FirstUserOptions {
    pub fn from_environment() -> Result<Self> {
        Ok(Self::from_arg_matches(&Self::augment_args(clap::Command::new("")).try_get_matches_from([""])?)?)
    }

    /// The name and the password.
    pub fn credentials(&self) -> Result<Option<(String, String)>> {
        let name = self.default_user_file.as_deref().map(read_line).transpose()?.or(self.default_user.clone());
        let password = self.default_pass_file.as_deref().map(read_line).transpose()?.or(self.default_pass.clone());
        match (&name, &password) {
            (Some(_), None) => bail!("the first user has no password (set CORELANE_DEFAULT_PASS, or its _FILE)"),
            (None, Some(_)) => bail!("the first user has no name (set CORELANE_DEFAULT_USER, or its _FILE)"),
            _ => Ok(name.zip(password)),
        }
    }
}

fn read_line(path: &Path) -> Result<String> {
    let text = crate::input::read_text(path)?;
    match text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']) {
        line if line.is_empty() || line.contains('\n') => {
            bail!("{} must hold one line: the first user's name, or its password", path.display())
        }
        line => Ok(line.into()),
    }
}
