//! One JSON object that a person wrote: a request's body, or an entry of a definitions file.
//!
//! It is as lenient as RabbitMQ, which also takes `"true"` and `"5"`. An error never repeats a value, which could be a
//! password.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::fields::{self, Object};

/// Reading a field takes it out, so what is left at the end was not understood. `null` counts as absent.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Form(pub Object);

impl Form {
    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.0.remove(name).filter(|value| !value.is_null())
    }

    fn read<T>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        self.take(name).map(|value| convert(value).ok_or_else(|| format!("'{name}' must be {expected}"))).transpose()
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>, String> {
        self.read(name, "a string", into_text)
    }

    pub fn required(&mut self, name: &str) -> Result<String, String> {
        self.text(name)?.ok_or_else(|| format!("'{name}' is missing"))
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>, String> {
        self.read(name, "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()))
    }

    pub fn integer<T: TryFrom<i64>>(&mut self, name: &str) -> Result<Option<T>, String> {
        self.read(name, "a whole number in range", |value| {
            value.as_i64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok()
        })
    }

    /// Empty if absent. Erlang writes an empty object as `[]`.
    pub fn object(&mut self, name: &str) -> Result<Object, String> {
        let object = self.read(name, "an object", |value| match value {
            Value::Object(object) => Some(object),
            Value::Array(items) if items.is_empty() => Some(Object::new()),
            _ => None,
        });
        Ok(object?.unwrap_or_default())
    }

    /// An object, as a raw AMQP table.
    pub fn table(&mut self, name: &str) -> Result<Vec<u8>, String> {
        fields::json_to_table(&self.object(name)?)
    }

    /// A list, or one string with commas between the words.
    pub fn words(&mut self, name: &str) -> Result<Option<Vec<String>>, String> {
        self.read(name, "a list of strings", |value| match value {
            Value::Array(items) => items.into_iter().map(into_text).collect(),
            Value::String(text) => {
                Some(text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(Into::into).collect())
            }
            _ => None,
        })
    }

    /// `payload`, in the form that `payload_encoding` names.
    pub fn payload(&mut self) -> Result<Vec<u8>, String> {
        let payload = self.required("payload")?;
        match self.required("payload_encoding")?.as_str() {
            "string" => Ok(payload.into_bytes()),
            "base64" => {
                let digits: String = payload.split_ascii_whitespace().collect();
                BASE64_STANDARD.decode(digits).map_err(|error| format!("'payload' is not base64: {error}"))
            }
            _ => Err("'payload_encoding' must be string or base64".into()),
        }
    }

    pub fn unread(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn into_text(value: Value) -> Option<String> {
    if let Value::String(text) = value { Some(text) } else { None }
}
