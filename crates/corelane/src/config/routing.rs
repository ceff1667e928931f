//! The links and routes of the configuration file: hands them over as a document, and finds each mistake's line.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use corelane_rules::{Blueprint, Document, Machine, Mistake, SECTIONS, Surroundings, TlsSpec, key_spelling};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::file::line_at;

/// More would bury the first.
const MOST_MISTAKES_SHOWN: usize = 10;

/// The text of the configuration file, which is valid TOML. With no file it is empty.
#[derive(Default)]
pub struct Routing {
    pub(super) path: PathBuf,
    pub(super) text: String,
}

pub(super) fn is_section(key: &str) -> bool {
    SECTIONS.contains(&&*key_spelling(key))
}

impl Routing {
    /// Checks everything that can be checked without a connection.
    pub fn blueprint(&self, mqtt_vhost: &str) -> Result<Blueprint> {
        let file = DeTable::parse(&self.text).map_err(|error| anyhow!("{}", error.message()))?.into_inner();
        let surroundings = Surroundings { mqtt_vhost: mqtt_vhost.into(), has_kafka: corelane_links::HAS_KAFKA };
        let sections = file.iter().filter(|(key, _)| is_section(key.get_ref()));
        let document: Result<Document, _> =
            sections.map(|(key, value)| member(key.get_ref(), value.get_ref())).collect();
        document
            .map_err(|mistake| vec![mistake])
            .and_then(|document| Blueprint::read(document, surroundings, self))
            .map_err(|mistakes| self.blame(&mistakes, &file))
    }

    fn blame(&self, mistakes: &[Mistake], file: &DeTable<'_>) -> anyhow::Error {
        let line_of = |mistake: &Mistake| line_at(&self.text, locate(file, &mistake.path).unwrap_or_default());
        let mut located: Vec<_> = mistakes.iter().map(|mistake| (line_of(mistake), mistake)).collect();
        located.sort_by_key(|(line, _)| *line);
        let shown = located.iter().take(MOST_MISTAKES_SHOWN);
        let mut lines: Vec<_> =
            shown.map(|(line, mistake)| format!("{}, line {line}: {mistake}", self.path.display())).collect();
        if located.len() > lines.len() {
            lines.push(format!("and {} more", located.len() - lines.len()));
        }
        anyhow!(lines.join("\n"))
    }
}

impl Machine for Routing {
    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn read(&self, path: &Path) -> io::Result<String> {
        std::fs::read_to_string(path)
    }

    fn check_tls(&self, tls: &TlsSpec) -> Result<(), String> {
        corelane_links::check_tls_files(tls).map_err(|cause| cause.to_string())
    }
}

fn member(key: &str, value: &DeValue<'_>) -> Result<(String, Value), Mistake> {
    let within = |mistake: Mistake| Mistake { path: [vec![key.into()], mistake.path].concat(), ..mistake };
    Ok((key.into(), to_json(value).map_err(within)?))
}

fn to_json(value: &DeValue<'_>) -> Result<Value, Mistake> {
    let number = |number: Option<serde_json::Number>| {
        let text = "this number is out of range (put it in quotes)".into();
        number.map(Value::Number).ok_or(Mistake { path: Vec::new(), text })
    };
    match value {
        DeValue::String(text) => Ok(text.as_ref().into()),
        DeValue::Boolean(flag) => Ok((*flag).into()),
        DeValue::Datetime(time) => Ok(time.to_string().into()),
        DeValue::Integer(integer) => {
            number(i128::from_str_radix(integer.as_str(), integer.radix()).ok().and_then(serde_json::Number::from_i128))
        }
        DeValue::Float(float) => number(float.as_str().parse().ok().and_then(serde_json::Number::from_f64)),
        DeValue::Array(items) => items.iter().map(|item| to_json(item.get_ref())).collect(),
        DeValue::Table(table) => table.iter().map(|(key, value)| member(key.get_ref(), value.get_ref())).collect(),
    }
}

/// The offset of the last key of `path` that the file has.
fn locate(table: &DeTable<'_>, path: &[String]) -> Option<usize> {
    let (wanted, rest) = path.split_first()?;
    let exact = table.iter().find(|(key, _)| key.get_ref() == wanted);
    let (key, value) = exact.or_else(|| table.iter().find(|(key, _)| key_spelling(key.get_ref()) == *wanted))?;
    locate_within(value.get_ref(), rest).or(Some(key.span().start))
}

fn locate_within(value: &DeValue<'_>, path: &[String]) -> Option<usize> {
    match value {
        DeValue::Table(table) => locate(table, path),
        DeValue::Array(items) => {
            let (index, rest) = path.split_first()?;
            let item = items.get(index.parse::<usize>().ok()?)?;
            locate_within(item.get_ref(), rest).or(Some(item.span().start))
        }
        _ => None,
    }
}
