//! Who a command logs in as, and asking for passwords.

use std::io::{IsTerminal, stdin};
use std::net::IpAddr;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use crate::first_user::FirstUserOptions;

#[derive(clap::Args)]
pub struct LoginOptions {
    /// The user to log in as [default: guest, or CORELANE_DEFAULT_USER on this machine]
    #[arg(long, short = 'u', global = true, env = "CORELANE_USERNAME", value_name = "NAME")]
    username: Option<String>,
    /// That user's password [default: from a prompt, or a line of standard input]
    #[arg(long, global = true, env = "CORELANE_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
}

pub struct Login {
    pub name: String,
    password: String,
}

impl LoginOptions {
    /// A user in the URL comes before the flags and the environment.
    pub fn resolve(self, in_url: Option<&str>, host: &str) -> Result<Login> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (name, password) = match in_url.map(|text| (text, text.split_once(':'))) {
            Some((_, Some((name, password)))) => (decode(name), Some(decode(password))),
            Some((name, None)) => (decode(name), self.password),
            None => match self.username {
                Some(name) => (name, self.password),
                None => {
                    let (name, password) = default_login(host)?;
                    (name, self.password.or(Some(password)))
                }
            },
        };
        let password = password.map_or_else(|| ask(&format!("Password of {name}")), Ok)?;
        Ok(Login { name, password })
    }
}

impl Login {
    pub fn authorization(&self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", self.name, self.password)))
    }
}

/// Inside the router's own container, its first administrator is at hand. That password goes to no other machine.
fn default_login(host: &str) -> Result<(String, String)> {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback());
    let first_user = if is_local { FirstUserOptions::from_environment()?.credentials()? } else { None };
    Ok(first_user.unwrap_or_else(|| ("guest".into(), "guest".into())))
}

/// On a terminal it is typed twice, since nobody can see a slip.
pub fn new_password(given: Option<String>, user: &str) -> Result<String> {
    if let Some(password) = given {
        return Ok(password);
    }
    let password = ask(&format!("New password of {user}"))?;
    if stdin().is_terminal() && ask("Once more")? != password {
        bail!("the two passwords differ (nothing was changed)");
    }
    Ok(password)
}

fn ask(question: &str) -> Result<String> {
    let answer = match stdin().is_terminal() {
        true => rpassword::prompt_password(format!("{question}: "))?,
        false => stdin().lines().next().transpose()?.unwrap_or_default(),
    };
    if answer.is_empty() {
        bail!("{question}: none was given (type it at the prompt, or pass it as a line of standard input)");
    }
    Ok(answer)
}
