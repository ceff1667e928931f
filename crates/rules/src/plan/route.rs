//! One `[route.NAME]`.

use std::time::Duration;

use serde_json::Value;

use super::entry::Entry;
use super::{Scope, ends};
use crate::{Batching, Mistake, RouteSpec, Rule, SourceKind};

const KEYS: [&str; 10] = ["from", "to", "where", "otherwise", "set", "flatten", "split", "batch", "every", "enabled"];
const HINTS: [(&str, &str); 9] = [
    ("qos", "it belongs inside `from` or `to`"),
    ("vhost", "it belongs inside `from` or `to`"),
    ("link", "it belongs inside `from` or `to`"),
    ("topic", "it belongs inside `from` or `to`"),
    ("retain", "it belongs inside `to`"),
    ("priority", "it belongs inside `to`"),
    ("filter", "did you mean `where`?"),
    ("when", "did you mean `where`?"),
    ("else", "did you mean `otherwise`?"),
];

const DEFAULT_BATCHING: Batching = Batching { max: 100, within: Duration::from_secs(1) };
const MOST_IN_A_BATCH: usize = 100_000;
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub(super) fn read(entry: &Entry<'_>, scope: &Scope<'_>) -> Result<RouteSpec, Mistake> {
    let table = entry.table_with_hints(&KEYS, &HINTS)?;
    let mut from = ends::source(&table.require("from", "{ topic = \"…\" }")?, scope)?;
    if let Some(entry) = table.get("every") {
        let SourceKind::Signals { every: every @ None, .. } = &mut from.kind else {
            return Err(entry.mistake("`every` goes with `signals`, and only once (remove it)"));
        };
        *every = Some(period(&entry)?);
    }
    let anywhere = Value::Object(Default::default());
    let to = match from.kind {
        SourceKind::Signals { .. } => table.get("to").unwrap_or_else(|| Entry::section("to", &anywhere)),
        _ => table.require("to", "{ topic = \"…\" }")?,
    };
    let fields = table.read("set", Entry::members)?.unwrap_or_default();
    let spec = RouteSpec {
        enabled: table.read("enabled", Entry::flag)?.unwrap_or(true),
        from,
        condition: table.read("where", Entry::filled_text)?,
        split: table.read("split", Entry::flag)?.unwrap_or(false),
        flatten: table.read("flatten", Entry::flag)?.unwrap_or(false),
        set: fields.iter().map(|field| (field.key().into(), field.value.clone())).collect(),
        batch: table.read("batch", batching)?,
        to: ends::target(&to, scope)?,
        otherwise: table.read("otherwise", |entry| ends::target(entry, scope))?,
        user: None,
    };
    Rule::compile(&spec).map_err(|inner| {
        let mut mistake = entry.mistake(inner.text);
        mistake.path.extend(inner.path);
        if mistake.path.ends_with(&["from".into(), "signals".into()]) {
            mistake.path.extend(first_bad_signal(&spec));
        }
        mistake
    })?;
    Ok(spec)
}

/// Its index, because a long list has many lines.
fn first_bad_signal(spec: &RouteSpec) -> Option<String> {
    let SourceKind::Signals { signals, .. } = &spec.from.kind else { return None };
    let mut alone = spec.clone();
    let index = signals.iter().position(|signal| {
        alone.from.kind = SourceKind::Signals { signals: vec![signal.clone()], every: None };
        Rule::compile(&alone).is_err_and(|mistake| mistake.path == ["from", "signals"])
    });
    index.map(|index| index.to_string())
}

pub(super) fn period(entry: &Entry<'_>) -> Result<Duration, Mistake> {
    entry.duration(SHORTEST..=LONGEST)
}

fn batching(entry: &Entry<'_>) -> Result<Batching, Mistake> {
    let table = entry.table(&["max", "within"])?;
    Ok(Batching {
        max: table.read("max", |entry| entry.count(1..=MOST_IN_A_BATCH))?.unwrap_or(DEFAULT_BATCHING.max),
        within: table.read("within", period)?.unwrap_or(DEFAULT_BATCHING.within),
    })
}
