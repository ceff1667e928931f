//! The signals that a discovery has seen, with their last values.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

const MOST_SIGNALS: usize = 10_000;
/// Of all names and values, so that a broker takes them as one message.
const MOST_BYTES: usize = 512 << 10;
const MOST_VALUE_BYTES: usize = 4 << 10;
/// Each level reads its part of the payload again.
const MOST_DEPTH: usize = 16;

#[derive(Default)]
pub struct Sightings {
    /// Values are kept as text, so numbers keep their digits.
    signals: BTreeMap<String, Box<RawValue>>,
    bytes: usize,
    is_incomplete: bool,
}

impl Sightings {
    /// Only a JSON object holds signals.
    pub fn note(&mut self, topic: &str, payload: &[u8]) {
        if let Ok(text) = str::from_utf8(payload) {
            self.note_fields(topic, text.trim_start_matches('\u{FEFF}'), 1);
        }
    }

    pub fn signals(&self) -> &BTreeMap<String, Box<RawValue>> {
        &self.signals
    }

    /// Whether a limit has kept a signal out.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    fn note_fields(&mut self, prefix: &str, object: &str, depth: usize) {
        if depth > MOST_DEPTH || prefix.len() > MOST_VALUE_BYTES {
            self.is_incomplete = true;
            return;
        }
        for (field, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(object).unwrap_or_default() {
            let name = format!("{prefix}.{field}");
            if value.get().starts_with('{') {
                self.note_fields(&name, value.get(), depth + 1);
            } else {
                self.note_value(name, value);
            }
        }
    }

    fn note_value(&mut self, name: String, value: &RawValue) {
        let size = |value: &RawValue| name.len() + value.get().len();
        let old = self.signals.get(&name);
        let bytes = self.bytes + size(value) - old.map_or(0, |old| size(old));
        let is_one_too_many = old.is_none() && self.signals.len() == MOST_SIGNALS;
        if is_one_too_many || bytes > MOST_BYTES || value.get().len() > MOST_VALUE_BYTES {
            self.is_incomplete = true;
        } else {
            self.bytes = bytes;
            self.signals.insert(name, value.to_owned());
        }
    }
}
