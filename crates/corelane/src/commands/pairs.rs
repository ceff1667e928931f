//! The KEY=VALUE of flags that give headers, properties and arguments.

use serde_json::Value;

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("give KEY=VALUE")
}

/// As JSON if it is valid JSON, and otherwise as text.
pub fn typed(text: String) -> Value {
    serde_json::from_str(&text).unwrap_or(Value::String(text))
}
