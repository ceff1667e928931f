//! How a headers exchange matches.

use corelane_wire::amqp::{Properties, Table, Value};

const MODE: &[u8] = b"x-match";

pub(super) struct Offered<'a>(Table<'a>);

/// The headers in a message's AMQP properties.
pub(super) fn of(properties: &[u8]) -> Offered<'_> {
    Offered(Properties::parse(properties).ok().and_then(|properties| properties.headers).unwrap_or_default())
}

impl Offered<'_> {
    /// `x-match` is `all`, which is the default, or `any`. Names that start with `x-` count only after `-with-x`.
    pub fn satisfy(&self, arguments: &[u8]) -> bool {
        let arguments = Table::from_validated(arguments);
        let mode = arguments.get(MODE).and_then(|mode| mode.as_bytes()).unwrap_or_default();
        let with_x = mode.ends_with(b"-with-x");
        let mut wanted = arguments.iter().filter(|(name, _)| *name != MODE && (with_x || !name.starts_with(b"x-")));
        let is_offered = |(name, wanted)| self.0.get(name).is_some_and(|offered| matches(wanted, offered));
        if mode.starts_with(b"any") { wanted.any(is_offered) } else { wanted.all(is_offered) }
    }
}

/// Clients differ in which type they choose for the same value. A void asks only that the header is there.
fn matches(wanted: Value<'_>, offered: Value<'_>) -> bool {
    fn both<'a, T: PartialEq>(values: [Value<'a>; 2], read: impl Fn(&Value<'a>) -> Option<T>) -> Option<bool> {
        Some(read(&values[0])? == read(&values[1])?)
    }
    let values = [wanted, offered];
    both(values, Value::as_bytes)
        .or_else(|| both(values, Value::as_i64))
        .or_else(|| both(values, Value::as_bool))
        .or_else(|| both(values, as_f64))
        .unwrap_or(wanted == Value::Void || wanted == offered)
}

fn as_f64(value: &Value<'_>) -> Option<f64> {
    match *value {
        Value::F32(number) => Some(number.into()),
        Value::F64(number) => Some(number),
        _ => value.as_i64().map(|number| number as f64),
    }
}
