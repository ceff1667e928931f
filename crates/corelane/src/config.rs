//! Joins the three sources of settings. The flags' definitions are the only list of settings: what the file says
//! becomes more flags, for each setting that neither a flag nor the environment has given.

mod file;
mod routing;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, CommandFactory, FromArgMatches};

pub use self::routing::Routing;
use crate::Command;
use crate::input::read_text;
use crate::options::ServeOptions;

const CONFIG: &str = "config";

pub struct Invocation {
    pub command: Command,
    pub values: Values,
    pub routing: Routing,
}

/// Each setting that has a value, under its name in the file.
pub type Values = BTreeMap<String, Value>;

pub struct Value {
    texts: Vec<String>,
    is_secret: bool,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Flag,
    Environment,
    File,
    Default,
}

/// Reads the process's arguments, its environment, and the file that they name.
pub fn read() -> Result<Invocation> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    // A flag may need another that only the file has, so errors wait for the second reading.
    let partial = Command::command().ignore_errors(true).try_get_matches_from(&arguments)?;
    let mut from_file = Vec::new();
    let mut routing = Routing::default();
    if let Some(given) = of_router(&partial)
        && let Some(path) = given.get_one::<PathBuf>(CONFIG)
    {
        routing = Routing { path: path.clone(), text: read_text(path)? };
        for entry in file::parse(&routing.text, path, &settings())? {
            if matches!(given.value_source(&entry.name), None | Some(ValueSource::DefaultValue)) {
                arguments.extend(entry.flags);
                from_file.push(entry.name);
            }
        }
    }
    let matches = Command::command().try_get_matches_from(arguments)?;
    let values = of_router(&matches).map(|matches| values(matches, &from_file)).unwrap_or_default();
    Ok(Invocation { command: Command::from_arg_matches(&matches)?, values, routing })
}

/// The names of the settings whose values differ.
pub fn changes<'a>(old: &'a Values, new: &'a Values) -> Vec<&'a str> {
    let texts = |values: &'a Values, name| values.get(name).map(|value| &value.texts);
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    names.filter(|name| texts(old, *name) != texts(new, *name)).map(String::as_str).collect()
}

fn of_router(matches: &ArgMatches) -> Option<&ArgMatches> {
    matches.subcommand_matches("serve").or(matches.subcommand_matches("check"))
}

fn settings() -> Vec<Arg> {
    let command = ServeOptions::augment_args(clap::Command::new(""));
    command.get_arguments().filter(|setting| setting.get_id() != CONFIG).cloned().collect()
}

fn values(matches: &ArgMatches, from_file: &[String]) -> Values {
    let value = |setting: &Arg| {
        let name = setting.get_id().to_string();
        let texts = matches.get_raw(&name)?.map(|text| text.to_string_lossy().into()).collect();
        let source = match matches.value_source(&name)? {
            _ if from_file.contains(&name) => Source::File,
            ValueSource::CommandLine => Source::Flag,
            ValueSource::EnvVariable => Source::Environment,
            _ => Source::Default,
        };
        Some((name, Value { texts, is_secret: setting.is_hide_env_values_set(), source }))
    };
    settings().iter().filter_map(value).collect()
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_secret { f.write_str("(hidden)") } else { f.write_str(&self.texts.join(",")) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flag => "flag",
            Self::Environment => "environment",
            Self::File => "file",
            Self::Default => "default",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../../corelane.example.toml");
    const REFERENCE: &str = include_str!("../../../docs/configuration.md");

    #[test]
    fn the_command_line_is_well_formed() {
        Command::command().debug_assert();
    }

    #[test]
    fn a_setting_has_one_name_everywhere() {
        for setting in settings() {
            let name = setting.get_id().as_str();
            assert_eq!(setting.get_long(), Some(&*name.replace('_', "-")));
            assert_eq!(setting.get_env(), Some(format!("CORELANE_{}", name.to_uppercase()).as_ref()));
            assert!(REFERENCE.contains(&format!("| `{name}` |")), "docs/configuration.md lacks {name}");
        }
    }

    #[test]
    fn the_example_gives_a_valid_value_for_every_setting() {
        let enabled = EXAMPLE.lines().filter(|line| !line.starts_with("# ")).map(|line| line.trim_start_matches('#'));
        let text = enabled.collect::<Vec<_>>().join("\n");
        let entries = file::parse(&text, "example".as_ref(), &settings()).unwrap();
        for setting in settings() {
            assert!(entries.iter().any(|entry| setting.get_id() == &entry.name), "it lacks {}", setting.get_id());
        }
        let blueprint = Routing { path: "example".into(), text }.blueprint("/").unwrap();
        assert!(!blueprint.plan().routes.is_empty());
    }
}
