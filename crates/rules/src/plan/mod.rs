//! From the document that people write, `{link, route, remote_control}`, to a [`Plan`].
//!
//! The file and the twin take the same way: `spelling` makes the document uniform, and `build` checks it. Only the
//! file passes `machine` in between, so nothing from afar can reach a file or the environment.

mod address;
mod discovery;
mod ends;
mod entry;
mod link;
mod machine;
mod remote_control;
mod route;
mod signals;
pub(crate) mod spelling;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub(crate) use self::address::without_query;
pub use self::discovery::DiscoverySpec;
use self::entry::Entry;
pub use self::machine::Machine;
pub(crate) use self::machine::{REFERRING_KEYS, TLS_FILES};
pub use self::spelling::key_spelling;
use crate::{LinkSpec, Mistake, Plan};

pub(crate) const LINK: &str = "link";
pub(crate) const ROUTE: &str = "route";
pub(crate) const REMOTE_CONTROL: &str = "remote_control";

/// The top-level keys of the document.
pub const SECTIONS: [&str; 3] = [LINK, ROUTE, REMOTE_CONTROL];

/// It leaves room for the rest of a queue's name.
const MOST_NAME_BYTES: usize = 200;

pub type Document = Map<String, Value>;

/// What the rest of the router decides.
#[derive(Clone, Debug)]
pub struct Surroundings {
    pub mqtt_vhost: String,
    pub has_kafka: bool,
}

/// What the configuration file says about links and routes.
#[derive(Clone)]
pub struct Blueprint {
    /// It holds the passwords themselves.
    pub(crate) document: Document,
    pub(crate) surroundings: Surroundings,
    pub(crate) plan: Plan,
}

impl Blueprint {
    /// Gives the first mistake of each link and route that has one.
    pub fn read(document: Document, surroundings: Surroundings, machine: &dyn Machine) -> Result<Self, Vec<Mistake>> {
        let mut document = spelling::make_uniform(document).map_err(|mistake| vec![mistake])?;
        let mut mistakes = machine::resolve(&mut document, machine);
        match build(&document, &surroundings) {
            Ok(plan) => {
                mistakes.extend(machine::check_tls(&plan, machine));
                if mistakes.is_empty() { Ok(Self { document, surroundings, plan }) } else { Err(mistakes) }
            }
            Err(mut others) => {
                others.retain(|other| !mistakes.iter().any(|first| other.path.starts_with(&first.path[..2])));
                mistakes.extend(others);
                Err(mistakes)
            }
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }
}

/// What a route's ends may refer to.
struct Scope<'a> {
    links: &'a BTreeMap<String, LinkSpec>,
    mqtt_vhost: &'a str,
}

pub(crate) fn build(document: &Document, surroundings: &Surroundings) -> Result<Plan, Vec<Mistake>> {
    let section = |name| document.get(name).map(|value| Entry::section(name, value));
    let mut mistakes = Vec::new();
    let links = read_named(section(LINK), &mut mistakes, |entry| link::read(entry, surroundings.has_kafka));
    // A route on a broken link would only repeat the complaint.
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    let scope = Scope { links: &links, mqtt_vhost: &surroundings.mqtt_vhost };
    let routes = read_named(section(ROUTE), &mut mistakes, |entry| route::read(entry, &scope));
    let remote_control = section(REMOTE_CONTROL)
        .and_then(|entry| remote_control::read(&entry, &scope).map_err(|mistake| mistakes.push(mistake)).ok());
    if mistakes.is_empty() { Ok(Plan { links, routes, remote_control }) } else { Err(mistakes) }
}

fn read_named<T>(
    section: Option<Entry<'_>>,
    mistakes: &mut Vec<Mistake>,
    read: impl Fn(&Entry<'_>) -> Result<T, Mistake>,
) -> BTreeMap<String, T> {
    let mut specs = BTreeMap::new();
    let Some(section) = section else { return specs };
    let unnamed = |entry: &Entry<'_>| {
        entry.mistake(format!("each {0} is a table with a name of its own (write [{0}.NAME])", section.key()))
    };
    let Ok(entries) = section.members() else {
        mistakes.push(unnamed(&section));
        return specs;
    };
    // In a table that lacks its name, every key looks like a name.
    let is_unnamed = |entry: &&Entry<'_>| {
        !entry.value.is_object()
            || entry.key() == "from" && ["topic", "queue", "exchange"].iter().any(|key| entry.value.get(key).is_some())
    };
    if let Some(entry) = entries.iter().find(is_unnamed) {
        mistakes.push(unnamed(entry));
        return specs;
    }
    for entry in entries {
        match check_name(&entry).and_then(|()| read(&entry)) {
            Ok(spec) => _ = specs.insert(entry.key().to_owned(), spec),
            Err(mistake) => mistakes.push(mistake),
        }
    }
    specs
}

fn check_name(entry: &Entry<'_>) -> Result<(), Mistake> {
    let name = entry.key();
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "-_.: ".contains(letter));
    if is_plain && name.trim() == name && (1..=MOST_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(entry.mistake(format!(
        "this name cannot be part of a queue's name (use letters, digits, `-` and `_`, 1 to {MOST_NAME_BYTES} bytes)"
    )))
}
