//! Picks signals out of payloads, and keeps the latest value of each for a route with `every`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use corelane_matcher::{Filter, Mqtt};
use corelane_wire::mqtt::is_topic_name;
use regex::bytes::Regex;

use super::json::Json;
use super::reshape::{TOO_LARGE, most_bytes_from, write_member};
use super::wildcards::{check_filter, compile_regex};
use super::{Fault, Intake};
use crate::SignalSpec;

pub const DEFAULT_TOPIC: &str = "/telemetry";

/// A regex lets publishers choose how many signals there are.
const MOST_LATEST_SIGNALS: usize = 100_000;
const MOST_LATEST_BYTES: usize = 8 << 20;

pub struct Signals {
    by_topic: HashMap<Vec<u8>, Vec<Named>>,
    patterns: Vec<Pattern>,
}

struct Named {
    field: String,
    key: String,
}

struct Pattern {
    regex: Regex,
    filters: Vec<String>,
}

impl Signals {
    pub fn compile(specs: &[SignalSpec]) -> Result<(Self, Intake), String> {
        let mut named = Vec::new();
        let mut patterns = Vec::new();
        for spec in specs {
            match spec {
                SignalSpec::Named { topic, .. } if !is_topic_name(topic.as_bytes()) => {
                    return Err(format!(
                        "`{}` is not a topic (for many topics, write `{{ regex = '…', topics = [\"+\"] }}`)",
                        topic.escape_debug()
                    ));
                }
                SignalSpec::Named { topic, field } if field.is_empty() => {
                    return Err(format!("the signal on `{topic}` has no field (write it as `{topic}.object.field`)"));
                }
                SignalSpec::Named { topic, field } if named.contains(&(topic, field)) => {}
                SignalSpec::Named { topic, field } => named.push((topic, field)),
                SignalSpec::Regex { topics, .. } if topics.is_empty() => {
                    return Err("a regex needs topics to listen on (add `topics = [\"+\"]`)".into());
                }
                SignalSpec::Regex { regex, topics } => {
                    topics.iter().try_for_each(|filter| check_filter(filter))?;
                    patterns.push(Pattern { regex: compile_regex(regex)?, filters: topics.clone() });
                }
            }
        }
        let listened =
            patterns.iter().flat_map(|pattern| &pattern.filters).chain(named.iter().map(|(topic, _)| *topic));
        let filters: BTreeSet<_> = listened.cloned().collect();
        if filters.is_empty() {
            return Err("there are no signals (name one, as in `\"telemetry.motor.speed\"`)".into());
        }
        Ok((Self { by_topic: with_keys(&named), patterns }, Intake::Filters(filters.into_iter().collect())))
    }

    /// Visits the key and the value of each signal in a payload, and says whether there was any.
    pub fn pick<'f>(
        &self,
        topic: &[u8],
        payload: Json<'_>,
        name: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Fault<'f>>,
    ) -> Result<bool, Fault<'f>> {
        let mut is_any = false;
        let mut found = |key: &[u8], value: Json<'_>| {
            is_any = true;
            visit(key, value.raw())
        };
        // Every leaf's whole name is made and searched, even if it is then not chosen.
        let mut bytes_left = most_bytes_from(payload.raw().len());
        let mut spend = |name: &[u8]| bytes_left.checked_sub(name.len()).map(|left| bytes_left = left).ok_or(TOO_LARGE);
        let begin = |name: &mut Vec<u8>, prefix: &[u8]| {
            name.clear();
            name.extend_from_slice(prefix);
            name.push(b'.');
        };

        let named = self.by_topic.get(topic).map_or(&[][..], Vec::as_slice);
        for Named { field, key } in named {
            match payload.at_dotted(field) {
                Some(object) if object.has_members() => {
                    begin(name, key.as_bytes());
                    object.each_leaf(name, &mut |key, value| spend(key).and_then(|()| found(key, value)))?;
                }
                Some(value) => found(key.as_bytes(), value)?,
                None => {}
            }
        }
        let listening: Vec<_> = self.patterns.iter().filter(|pattern| pattern.listens_on(topic)).collect();
        if !listening.is_empty() {
            begin(name, topic);
            payload.each_leaf(name, &mut |name, value| {
                spend(name)?;
                let is_chosen = listening.iter().any(|pattern| pattern.regex.is_match(name))
                    && !named.iter().any(|named| named.field.as_bytes() == &name[topic.len() + 1..]);
                if is_chosen { found(name, value) } else { Ok(()) }
            })?;
        }
        Ok(is_any)
    }
}

/// A signal's key is its last part, unless another signal has the same.
fn with_keys(named: &[(&String, &String)]) -> HashMap<Vec<u8>, Vec<Named>> {
    fn last_part(field: &str) -> &str {
        field.rsplit_once('.').map_or(field, |(_, last)| last)
    }
    let mut uses = HashMap::<_, usize>::new();
    named.iter().for_each(|(_, field)| *uses.entry(last_part(field)).or_default() += 1);
    let mut by_topic = HashMap::<_, Vec<_>>::new();
    for &(topic, field) in named {
        let key = if uses[last_part(field)] > 1 { format!("{topic}.{field}") } else { last_part(field).into() };
        by_topic.entry(topic.as_bytes().to_vec()).or_default().push(Named { field: field.clone(), key });
    }
    by_topic
}

impl Pattern {
    fn listens_on(&self, topic: &[u8]) -> bool {
        self.filters.iter().any(|filter| Filter::<Mqtt>::parse(filter.as_bytes()).is_ok_and(|it| it.matches(topic)))
    }
}

/// The latest value of each signal, from whichever shard saw it.
#[derive(Default)]
pub struct Latest(Mutex<LatestValues>);

#[derive(Default)]
pub struct LatestValues {
    by_key: BTreeMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
}

impl Latest {
    pub fn lock(&self) -> MutexGuard<'_, LatestValues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LatestValues {
    /// False if there is no room for it.
    pub fn keep(&mut self, key: &[u8], json: &[u8]) -> bool {
        let is_full = self.by_key.len() >= MOST_LATEST_SIGNALS;
        let kept = self.by_key.get_mut(key);
        let bytes = kept.as_ref().map_or(self.bytes + key.len(), |kept| self.bytes - kept.len()) + json.len();
        match kept {
            _ if bytes > MOST_LATEST_BYTES => return false,
            None if is_full => return false,
            None => drop(self.by_key.insert(key.into(), json.into())),
            Some(kept) => {
                json.clone_into(kept);
                kept.shrink_to(2 * json.len());
            }
        }
        self.bytes = bytes;
        true
    }

    pub fn as_object(&self) -> Option<Vec<u8>> {
        let mut object = vec![b'{'];
        self.by_key.iter().for_each(|(key, json)| write_member(key, json, &mut object));
        object.push(b'}');
        (!self.by_key.is_empty()).then_some(object)
    }
}
