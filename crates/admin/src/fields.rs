//! AMQP field tables and names as JSON, and back.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use corelane_rules::RESERVED_JSON_KEY;
use corelane_wire::amqp::{Array, MAX_SHORT_STRING_BYTES, Table, Value as Field, write_field};
use serde_json::{Map, Value};

pub type Object = Map<String, Value>;

pub fn text(name: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(name)
}

/// A path cannot hold the default exchange's empty name.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// The name of the exchange that a request means.
pub fn exchange_named(given: &str) -> &str {
    if given == DEFAULT_EXCHANGE { "" } else { given }
}

/// The reverse.
pub fn exchange_label(name: &[u8]) -> Cow<'_, str> {
    if name.is_empty() { DEFAULT_EXCHANGE.into() } else { text(name) }
}

/// With the name of its encoding.
pub fn payload_as_text(payload: &[u8]) -> (String, &'static str) {
    match str::from_utf8(payload) {
        Ok(text) => (text.into(), "string"),
        Err(_) => (BASE64_STANDARD.encode(payload), "base64"),
    }
}

/// The same for the start of a payload. A cut through its last character does not make it binary.
pub fn excerpt_as_text(start: &[u8], whole_bytes: usize) -> (String, &'static str) {
    match str::from_utf8(start) {
        Err(error) if start.len() < whole_bytes && error.error_len().is_none() => {
            payload_as_text(&start[..error.valid_up_to()])
        }
        _ => payload_as_text(start),
    }
}

/// Shows a table that the router has checked.
pub fn table_to_json(raw: &[u8]) -> Value {
    Table::from_validated(raw).iter().map(|(name, field)| (name_to_key(name), field_to_json(field))).collect()
}

/// A client may choose the reserved key for a header or an argument. In JSON it has a space after it, and one more if
/// it had some.
fn name_to_key(name: &[u8]) -> Cow<'_, str> {
    let name = text(name);
    if name.trim_end_matches(' ') == RESERVED_JSON_KEY { name + " " } else { name }
}

fn key_to_name(key: &str) -> &str {
    key.strip_suffix(' ').filter(|name| name.trim_end_matches(' ') == RESERVED_JSON_KEY).unwrap_or(key)
}

fn field_to_json(field: Field<'_>) -> Value {
    match field {
        Field::F32(number) => number.into(),
        Field::F64(number) => number.into(),
        Field::Decimal { scale, value } => (f64::from(value) / 10_f64.powi(scale.into())).into(),
        Field::Timestamp(seconds) => seconds.into(),
        Field::String(bytes) | Field::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).into(),
        },
        Field::Array(array) => array.iter().map(field_to_json).collect(),
        Field::Table(table) => table_to_json(table.raw()),
        Field::Bool(_) => field.as_bool().into(),
        _ => field.as_i64().into(),
    }
}

/// The raw table, sorted by name.
pub fn json_to_table(object: &Object) -> Result<Vec<u8>, String> {
    let mut fields: Vec<_> = object.iter().map(|(key, value)| (key_to_name(key), value)).collect();
    fields.sort_by_key(|&(name, _)| name);
    let mut raw = Vec::new();
    for (name, value) in fields {
        check_short("an argument's name", name)?;
        with_field(value, |field| write_field(&mut raw, name, field))?;
    }
    Table::parse(&raw).map_err(|error| error.to_string())?;
    Ok(raw)
}

fn with_field(value: &Value, write: impl FnOnce(Field<'_>)) -> Result<(), String> {
    match value {
        Value::Null => write(Field::Void),
        Value::Bool(flag) => write(Field::Bool(u8::from(*flag))),
        Value::Number(number) => {
            write(number.as_i64().map(Field::I64).or(number.as_f64().map(Field::F64)).unwrap_or(Field::Void));
        }
        Value::String(text) => write(Field::String(text.as_bytes())),
        Value::Array(items) => write(Field::Array(Array::from_validated(&json_to_array(items)?))),
        Value::Object(object) => write(Field::Table(Table::from_validated(&json_to_table(object)?))),
    }
    Ok(())
}

fn json_to_array(items: &[Value]) -> Result<Vec<u8>, String> {
    let mut raw = Vec::new();
    items.iter().try_for_each(|item| with_field(item, |field| field.write(&mut raw)))?;
    Ok(raw)
}

/// Whether AMQP can carry `text` as a name or a key. Its encoders would cut it short, and so name something else.
pub fn check_short(what: &str, text: &str) -> Result<(), String> {
    if text.len() > MAX_SHORT_STRING_BYTES || text.contains('\0') {
        return Err(format!("{what} must be at most {MAX_SHORT_STRING_BYTES} bytes, none of them NUL"));
    }
    Ok(())
}
