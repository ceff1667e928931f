//! Which topics the routes of a link want, and which of them may be read now.
//!
//! Patterns are matched here and topics are subscribed to by name, because librdkafka has another regex dialect.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use corelane_core::RouteId;
use corelane_rules::{Intake, Place};
use regex::Regex;
use smallvec::SmallVec;

use super::catalog::{Catalog, SourceKey};
use crate::link::{Subscription, Wishes};

/// The topics that one route takes.
pub(super) struct Filter {
    pub key: SourceKey,
    wanted: Wanted,
    /// What the route rejects has no trail, so nothing else would stop it from going round.
    rejects: Option<Regex>,
}

enum Wanted {
    Topic(String),
    Pattern(Regex),
}

impl Filter {
    pub fn of(subscription: &Subscription) -> Option<Self> {
        let (text, wanted) = match &subscription.intake {
            Intake::KafkaTopic(name) => (format!("topic {name}"), Wanted::Topic(name.clone())),
            Intake::KafkaPattern(pattern) => (format!("pattern {pattern}"), Wanted::Pattern(Regex::new(pattern).ok()?)),
            _ => return None,
        };
        let rejects = match &subscription.otherwise {
            Some(Place::Kafka { topic: Some(template), .. }) => names_made_by(template),
            _ => None,
        };
        Some(Self { key: SourceKey(crc32fast::hash(text.as_bytes())), wanted, rejects })
    }

    pub fn matches(&self, topic: &str) -> bool {
        match &self.wanted {
            Wanted::Topic(name) => name == topic,
            Wanted::Pattern(pattern) => {
                let is_internal = topic.starts_with("__");
                let holds_rejects = self.rejects.as_ref().is_some_and(|rejects| rejects.is_match(topic));
                pattern.is_match(topic) && !is_internal && !holds_rejects
            }
        }
    }

    /// The topic that it names, if the cluster has none of that name.
    pub fn missing_topic(&self, topics: &BTreeMap<String, i32>) -> Option<&str> {
        match &self.wanted {
            Wanted::Topic(name) if !topics.contains_key(name) => Some(name),
            _ => None,
        }
    }
}

/// `None` for a template with no fixed text, which could make any name.
fn names_made_by(template: &str) -> Option<Regex> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{[^}]*\}|\$\w+").expect("it is a regex"));
    let fixed: Vec<_> = VARIABLE.split(template).map(regex::escape).collect();
    if fixed.iter().all(String::is_empty) { None } else { Regex::new(&format!("^{}$", fixed.join(".*"))).ok() }
}

#[derive(Default)]
pub(super) struct Selection {
    pub topics: BTreeMap<String, Topic>,
    /// Every route, with the reason why it gets less than it asks for.
    pub troubles: HashMap<RouteId, Option<String>>,
}

#[derive(Default)]
pub(super) struct Topic {
    pub partitions: i32,
    pub routes: SmallVec<[RouteId; 2]>,
    pub keys: Vec<SourceKey>,
    /// One of its routes cannot take records yet. The others wait too, because they all share one offset.
    pub is_held: bool,
}

impl Selection {
    pub fn new(wishes: &Wishes, catalog: &Catalog, from_beginning: bool) -> Self {
        let mut selection = Self::default();
        let Some(existing) = &catalog.topics else { return selection };
        let mut holders = BTreeMap::new();
        for subscription in &wishes.subscriptions {
            let Some(filter) = Filter::of(subscription) else { continue };
            let baseline = catalog.baselines.get(&filter.key);
            let knows_its_start = from_beginning || matches!(baseline, Some(Ok(_)));
            for (name, &partitions) in existing.iter().filter(|(name, _)| filter.matches(name)) {
                let topic = selection.topics.entry(name.clone()).or_insert(Topic { partitions, ..Topic::default() });
                topic.routes.push(subscription.route);
                topic.keys.push(filter.key);
                topic.is_held |= !(subscription.is_ready && knows_its_start);
                if !subscription.is_ready {
                    holders.insert(name, &subscription.route_name);
                }
            }
            let missing = filter.missing_topic(existing);
            let trouble = missing.map(|name| format!("topic `{name}` does not exist, or this user may not see it"));
            selection.troubles.insert(subscription.route, trouble.or_else(|| baseline?.clone().err()));
        }
        for subscription in wishes.subscriptions.iter().filter(|subscription| subscription.is_ready) {
            let held = holders.iter().find(|(name, _)| selection.topics[**name].routes.contains(&subscription.route));
            if let Some((name, holder)) = held {
                let trouble = format!("topic `{name}` is held back until route `{holder}` can take it too");
                selection.troubles.insert(subscription.route, Some(trouble));
            }
        }
        selection
    }
}
