//! The fields of any table: when two are the same, and how an error shows them, in RabbitMQ's words.

use bstr::ByteSlice;
use corelane_core::Name;
use corelane_wire::amqp::{Table, Value, write_field};

use crate::fault::Outcome;
use crate::names::Resource;

/// Integers of different widths are the same if their values are.
pub fn check_same(name: &str, received: Table<'_>, current: &[u8], resource: Resource<'_>) -> Outcome {
    match (received.get(name), Table::from_validated(current).get(name)) {
        (received, current) if received == current => Ok(()),
        (Some(received), Some(current)) if received.as_i64().is_some() && received.as_i64() == current.as_i64() => {
            Ok(())
        }
        (Some(received), Some(current)) => Err(resource.inequivalent(
            name,
            format_args!("'{}'", shown(received)),
            format_args!("'{}'", shown(current)),
        )),
        (received, current) => Err(resource.inequivalent(name, described(received), described(current))),
    }
}

fn described(value: Option<Value<'_>>) -> String {
    value.map_or("none".into(), |value| format!("the value '{}' of type '{}'", shown(value), type_name(value)))
}

pub fn unacceptable(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", type_name(value))
}

pub fn shown(value: Value<'_>) -> String {
    let number = value.as_i64().map(|number| number.to_string());
    let flag = || value.as_bool().map(|flag| flag.to_string());
    let text = || value.as_bytes().map(|text| text.as_bstr().to_string());
    number.or_else(flag).or_else(text).unwrap_or_else(|| format!("{value:?}"))
}

/// RabbitMQ's name for the type of a field.
pub fn type_name(value: Value<'_>) -> &'static str {
    match value {
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) | Value::SpecI16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) | Value::SpecI64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::String(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Timestamp(_) => "timestamp",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
        Value::Void => "void",
    }
}

/// The table in the order of its names, so that equal arguments are equal bytes.
pub fn sorted(arguments: Table<'_>) -> Name {
    let mut fields: Vec<_> = arguments.iter().collect();
    fields.sort_by_key(|&(name, _)| name);
    let mut raw = Vec::with_capacity(arguments.raw().len());
    fields.into_iter().for_each(|(name, value)| write_field(&mut raw, name, value));
    raw.into()
}
