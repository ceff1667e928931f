//! The configuration file: turns TOML into the flags that mean the same.

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::{Arg, ArgAction};
use toml::de::{DeTable, DeValue};

use super::routing;

/// TOML does not let `mqtt` be both an address and a table, so inside the table the address has this key.
const LISTEN: &str = "_listen";

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub flags: Vec<OsString>,
    offset: usize,
}

/// One `key = value`, with the tables around it.
struct Assignment<'a> {
    keys: Vec<&'a str>,
    value: &'a DeValue<'a>,
    offset: usize,
}

pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

pub fn parse(text: &str, path: &Path, settings: &[Arg]) -> Result<Vec<Entry>> {
    let line_at = |offset| line_at(text, offset);
    let blame = |offset, cause: &dyn Display| anyhow!("{}, line {}: {cause}", path.display(), line_at(offset));
    // The parser's full report quotes the line, which may hold a password.
    let document = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let advice = match text.get(span.clone()) {
            Some("mqtt") => "beside other `mqtt.` keys, the listener's address is `mqtt.listen`",
            _ if error.message().contains("escape") => "put a text with backslashes in single quotes: '^a\\d'",
            _ if error.message().contains("duplicate") => "remove one, or give it another name",
            _ => "the file is TOML, in which text goes in quotes: key = \"value\"",
        };
        blame(span.start, &format_args!("{} ({advice})", error.message()))
    })?;
    let mut assignments = Vec::new();
    flatten(document.get_ref(), &[], &mut assignments);
    assignments.retain(|assignment| !routing::is_section(assignment.keys[0]));
    assignments.sort_by_key(|assignment| assignment.offset);

    let mut entries: Vec<Entry> = Vec::new();
    for Assignment { keys, value, offset } in assignments {
        let setting = find(&keys, settings).ok_or_else(|| blame(offset, &describe_unknown(&keys, settings)))?;
        let name = setting.get_id().to_string();
        if let Some(first) = entries.iter().find(|entry| entry.name == name) {
            let first_line = line_at(first.offset);
            return Err(blame(offset, &format_args!("`{name}` is already set on line {first_line} (remove one)")));
        }
        let flags = flags(setting, value, path.parent().unwrap_or(path))
            .map_err(|cause| blame(offset, &format_args!("bad value for `{}`: {cause}", keys.join("."))))?;
        entries.push(Entry { name, flags, offset });
    }
    Ok(entries)
}

fn flatten<'a>(table: &'a DeTable<'a>, outer_keys: &[&'a str], out: &mut Vec<Assignment<'a>>) {
    for (key, value) in table {
        let keys = [outer_keys, &[&**key.get_ref()]].concat();
        match value.get_ref() {
            DeValue::Table(inner) => flatten(inner, &keys, out),
            value => out.push(Assignment { keys, value, offset: key.span().start }),
        }
    }
}

fn spelling(keys: &[&str]) -> String {
    keys.join("_").trim().to_lowercase().replace(['-', '.'], "_")
}

fn find<'a>(keys: &[&str], settings: &'a [Arg]) -> Option<&'a Arg> {
    let name = spelling(keys);
    let is_address = |setting: &Arg| takes(setting, "ADDR") && name.strip_suffix(LISTEN) == Some(name_of(setting));
    settings.iter().find(|setting| name_of(setting) == name || is_address(setting))
}

fn describe_unknown(keys: &[&str], settings: &[Arg]) -> String {
    let name = spelling(keys);
    let likeness = |candidate: &&str| (strsim::jaro_winkler(&name, candidate) * 1e6) as u32;
    let nearest = settings.iter().map(name_of).max_by_key(likeness).unwrap_or_default();
    let is_like_table = |section: &&str| strsim::jaro_winkler(&spelling(&keys[..1]), section) > 0.85;
    let section = corelane_rules::SECTIONS.into_iter().find(is_like_table);
    if let Some(section) = section {
        return format!("unknown table `{}` (did you mean `{section}`?)", keys[0].escape_debug());
    }
    let advice = match find(&keys[keys.len() - 1..], settings) {
        Some(misplaced) => format!("`{}` belongs above the first [table]", name_of(misplaced)),
        None => format!("did you mean `{nearest}`?"),
    };
    format!("unknown setting `{}` ({advice})", keys.join(".").escape_debug())
}

fn flags(setting: &Arg, value: &DeValue<'_>, directory: &Path) -> Result<Vec<OsString>, String> {
    let texts = match value {
        DeValue::Array(items) if matches!(setting.get_action(), ArgAction::Append) => {
            items.iter().map(|item| text(item.get_ref())).collect::<Result<_, _>>()?
        }
        value => vec![text(value)?],
    };
    let flag = |text: String| {
        let mut flag = OsString::from(format!("--{}=", setting.get_long().unwrap_or_default()));
        // A service's working directory is rarely where its files are.
        let is_path = !text.is_empty() && (takes(setting, "FILE") || takes(setting, "DIR"));
        flag.push(if is_path { directory.join(text).into_os_string() } else { text.into() });
        validate(setting, &flag).map(|()| flag)
    };
    texts.into_iter().map(flag).collect()
}

fn text(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(value) => Ok(value.to_string()),
        DeValue::Float(number) => Ok(number.as_str().into()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|cause| cause.to_string()),
        other => Err(format!("give one text or number, not this {}", other.type_str())),
    }
}

/// Tries the flag alone, so that a bad value is blamed on its line.
fn validate(setting: &Arg, flag: &OsString) -> Result<(), String> {
    let alone = Arg::new("setting")
        .long(setting.get_long().unwrap_or_default().to_owned())
        .value_parser(setting.get_value_parser().clone())
        .value_delimiter(setting.get_value_delimiter())
        .ignore_case(setting.is_ignore_case_set());
    let outcome = clap::Command::new("").no_binary_name(true).arg(alone).try_get_matches_from([flag]);
    outcome.map(drop).map_err(|error| {
        let choices: Vec<_> = setting.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        match error.source() {
            Some(cause) => cause.to_string(),
            None if choices.is_empty() => "it is empty (remove the line to have the default)".into(),
            None => format!("choose from {}", choices.join(", ")),
        }
    })
}

fn name_of(setting: &Arg) -> &str {
    setting.get_id().as_str()
}

fn takes(setting: &Arg, value_name: &str) -> bool {
    setting.get_value_names().is_some_and(|names| names.iter().any(|name| name == value_name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(text: &str) -> String {
        match parse(text, "/etc/corelane.toml".as_ref(), &crate::config::settings()) {
            Ok(entries) => {
                let flags: Vec<_> = entries.into_iter().flat_map(|entry| entry.flags).collect();
                flags.join(" ".as_ref()).into_string().unwrap()
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn every_spelling_of_a_name_is_the_same_setting() {
        for text in [
            "mqtt = 1884\nmqtt_exchange = 'plant'",
            "mqtt = '1884'\nmqtt-exchange = 'plant'",
            "mqtt.listen = 1_884\nmqtt.exchange = 'plant'",
            "\u{FEFF}[MQTT]\r\nListen = 1884\r\nEXCHANGE = \"plant\"\r\n",
        ] {
            assert_eq!(outcome(text), "--mqtt=1884 --mqtt-exchange=plant", "{text}");
        }
    }

    #[test]
    fn a_relative_path_starts_at_the_file() {
        assert_eq!(outcome("data_dir = 'data'\ntls.key = '/keys/a'"), "--data-dir=/etc/data --tls-key=/keys/a");
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_its_cure() {
        for (text, cure) in [
            ("\nmemroy_limit = '1GB'", "did you mean `memory_limit`?"),
            ("[mqtt]\nshards = 2", "`shards` belongs above the first [table]"),
            ("mqtt = 1883\nmqtt.vhost = 'a'", "the listener's address is `mqtt.listen`"),
            ("mqtt = 1883\n[mqtt]", "the listener's address is `mqtt.listen`"),
            ("data-dir = 'a'\ndata_dir = 'b'", "already set on line 1"),
            ("\nmemory_limit = 'lots'", "give a size"),
            ("\nmemory_limit = 64MB", "text goes in quotes"),
            ("\nlog_format = 'xml'", "choose from text, json"),
            ("\nshards = [1, 2]", "give one text or number"),
        ] {
            let complaint = outcome(text);
            assert!(complaint.starts_with("/etc/corelane.toml, line 2: ") && complaint.contains(cure), "{complaint}");
        }
    }

    #[test]
    fn a_complaint_does_not_quote_a_password() {
        for text in ["default_pass = hunter2", "default_password = 'hunter2'", "default_pass = ['hunter2']"] {
            assert!(outcome(text).contains("line 1") && !outcome(text).contains("hunter2"), "{}", outcome(text));
        }
    }
}
