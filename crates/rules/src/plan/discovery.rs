//! The `params` of a `StartDiscovery` task.

use std::time::Duration;

use corelane_matcher::{Filter, Mqtt};
use serde_json::Value;

use super::entry::Entry;
use super::{Document, Scope, ends};
use crate::{LinkKind, Mistake, Side, Twin};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const MOST_TOPICS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct DiscoverySpec {
    pub duration: Duration,
    /// MQTT filters.
    pub topics: Vec<String>,
    pub sides: Vec<Side>,
}

impl DiscoverySpec {
    pub fn read(mut params: Value, twin: &Twin) -> Result<Self, Mistake> {
        if params.is_null() || params.as_array().is_some_and(Vec::is_empty) {
            params = Document::new().into();
        }
        let table = Entry::section("params", &params).table(&["duration", "topics", "link"])?;
        let scope = Scope { links: &twin.plan().links, mqtt_vhost: &twin.file().surroundings.mqtt_vhost };
        let local = Side::Local { vhost: scope.mqtt_vhost.into() };
        let sides = match table.get("link") {
            None => {
                let links = scope.links.iter().filter(|(name, link)| {
                    let is_in_control = |side: &Side| *side == Side::Link((*name).clone());
                    let is_in_control = twin.plan().remote_control.iter().any(|control| is_in_control(&control.side));
                    link.enabled && (is_in_control || matches!(link.kind, LinkKind::Mqtt { .. }))
                });
                [local].into_iter().chain(links.map(|(name, _)| Side::Link(name.clone()))).collect()
            }
            Some(entry) if entry.value == "local" && !scope.links.contains_key("local") => vec![local],
            Some(entry) => match ends::side(&table, &scope)? {
                (_, Some(LinkKind::Kafka(_))) => return Err(entry.mistake("a Kafka link has no signals")),
                (side, _) => vec![side],
            },
        };
        let allowed = Duration::from_millis(100)..=Duration::from_secs(600);
        Ok(Self {
            duration: table.read("duration", |entry| entry.duration(allowed))?.unwrap_or(DEFAULT_DURATION),
            topics: table.read("topics", filters)?.unwrap_or_else(|| vec!["#".into()]),
            sides,
        })
    }
}

fn filters(list: &Entry<'_>) -> Result<Vec<String>, Mistake> {
    let items = list.items();
    if !(1..=MOST_TOPICS).contains(&items.len()) {
        return Err(list.mistake(format!("give 1 to {MOST_TOPICS} filters")));
    }
    let filter = |item: &Entry<'_>| {
        let text = item.text()?;
        Filter::<Mqtt>::parse(text.as_bytes()).map_err(|cause| item.mistake(cause.to_string()))?;
        Ok(text)
    };
    items.iter().map(filter).collect()
}
