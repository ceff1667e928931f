//! The list in `from = { signals = [...] }`.

use super::entry::Entry;
use crate::{Mistake, SignalSpec};

/// `shared_topics` serve each regex that has none of its own.
pub(super) fn read(list: &Entry<'_>, shared_topics: Option<Entry<'_>>) -> Result<Vec<SignalSpec>, Mistake> {
    let signals: Vec<_> = list.items().iter().map(|item| signal(item, &shared_topics)).collect::<Result<_, _>>()?;
    if signals.is_empty() {
        return Err(list.mistake("the list is empty (add a name such as \"topic.object.field\")"));
    }
    match shared_topics {
        Some(topics) if !signals.iter().any(|signal| matches!(signal, SignalSpec::Regex { .. })) => {
            Err(topics.mistake("only a regex needs `topics` (remove it)"))
        }
        _ => Ok(signals),
    }
}

fn signal(entry: &Entry<'_>, shared_topics: &Option<Entry<'_>>) -> Result<SignalSpec, Mistake> {
    if !entry.value.is_object() {
        let name = entry.text()?;
        let parts = name.split_once('.').filter(|(topic, field)| !topic.is_empty() && !field.is_empty());
        let (topic, field) =
            parts.ok_or_else(|| entry.mistake("a signal has a topic and a field (write \"topic.object.field\")"))?;
        return Ok(SignalSpec::Named { topic: topic.into(), field: field.into() });
    }
    let table = entry.table(&["topic", "field", "regex", "topics"])?;
    let Some(regex) = table.read("regex", Entry::filled_text)? else {
        table.forbid(&["topics"], "it goes with `regex` (for one signal, write `topic` and `field`)")?;
        return Ok(SignalSpec::Named {
            topic: table.require("topic", "\"…\"")?.filled_text()?,
            field: table.require("field", "\"object.field\"")?.filled_text()?,
        });
    };
    table.forbid(&["topic", "field"], "it does not go with `regex` (list the filters to listen on in `topics`)")?;
    let topics = table.get("topics").or(shared_topics.clone()).map(|topics| topics.items()).unwrap_or_default();
    if topics.is_empty() {
        return Err(entry.mistake("a regex needs `topics` to listen on (add topics = [\"#\"], or narrower filters)"));
    }
    Ok(SignalSpec::Regex { regex, topics: topics.iter().map(Entry::filled_text).collect::<Result<_, _>>()? })
}
