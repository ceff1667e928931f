//! JSON merge patches (RFC 7396).

use serde_json::Value;

use crate::Document;

pub(super) fn merge(target: &mut Document, patch: &Document) {
    for (key, change) in patch {
        match change {
            Value::Null => _ = target.remove(key),
            Value::Object(change) => {
                let mut table = match target.remove(key) {
                    Some(Value::Object(table)) => table,
                    _ => Document::new(),
                };
                merge(&mut table, change);
                target.insert(key.clone(), table.into());
            }
            value => _ = target.insert(key.clone(), value.clone()),
        }
    }
}

/// The smallest patch that makes `new` of `old`.
pub(super) fn difference(old: &Document, new: &Document) -> Document {
    let deleted = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value)).map(|(key, value)| {
        let change = match (old.get(key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => difference(old, new).into(),
            _ => value.clone(),
        };
        (key.clone(), change)
    });
    deleted.chain(changed).collect()
}

/// Removes what only repeats the reported document, so that sending that back changes nothing.
pub(super) fn remove_idle(patch: &mut Document, reported: &Document) {
    patch.retain(|key, change| match (change, reported.get(key)) {
        (Value::Object(change), Some(Value::Object(reported))) => {
            remove_idle(change, reported);
            !change.is_empty()
        }
        // JavaScript sends 1.0 back as 1.
        (Value::Number(change), Some(Value::Number(reported))) if reported.is_f64() => {
            change.as_f64() != reported.as_f64()
        }
        (change, reported) => Some(&*change) != reported,
    });
}
