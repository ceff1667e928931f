//! The values of a condition, and how they compare and add up.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use corelane_wire::amqp;

use super::json::{Json, Kind};

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, [u8]>),
    /// A header or a level. It has no way to be anything but text, so it is read as what it is compared with.
    Loose(Cow<'a, [u8]>),
    /// A numeric header, which another protocol would have carried as text.
    LooseNumber(Number),
    /// An array or an object of the payload.
    Nested(Json<'a>),
    /// A header that is an array or a table. It is not NULL, and compares with nothing.
    Opaque,
}

impl<'a> Value<'a> {
    pub fn integer(number: impl Into<i128>) -> Self {
        Self::Number(Number::Integer(number.into()))
    }

    pub fn of_json(json: Json<'a>) -> Self {
        match json.kind() {
            Kind::Null => Self::Null,
            Kind::Bool => Self::Bool(json.raw() == b"true"),
            Kind::Number => Number::parse(json.raw()).into(),
            Kind::String => Self::Text(json.content().into()),
            Kind::Array | Kind::Object => Self::Nested(json),
        }
    }

    pub fn of_header(header: amqp::Value<'a>) -> Self {
        let number = match header {
            amqp::Value::Void => return Self::Null,
            amqp::Value::String(text) | amqp::Value::Bytes(text) => return Self::Loose(text.into()),
            amqp::Value::Bool(octet) => {
                return Self::Loose(if octet == 0 { "false" } else { "true" }.as_bytes().into());
            }
            // Widening would make 0.1 into 0.10000000149.
            amqp::Value::F32(number) => Number::parse(number.to_string().as_bytes()),
            amqp::Value::F64(number) => Number::float(number),
            amqp::Value::Decimal { scale, value } => Number::float(f64::from(value) / 10_f64.powi(scale.into())),
            amqp::Value::Timestamp(seconds) => Some(Number::Integer(seconds.into())),
            _ => header.as_i64().map(|number| Number::Integer(number.into())),
        };
        number.map_or(Self::Opaque, Self::LooseNumber)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// None is SQL's unknown.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(*truth),
            Self::Loose(text) if text.eq_ignore_ascii_case(b"true") => Some(true),
            Self::Loose(text) if text.eq_ignore_ascii_case(b"false") => Some(false),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<Number> {
        match self {
            Self::Number(number) | Self::LooseNumber(number) => Some(*number),
            Self::Loose(text) => Number::parse(text.trim_ascii()),
            _ => None,
        }
    }

    /// Any scalar, written out.
    pub fn into_text(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Text(text) | Self::Loose(text) => Some(text),
            Self::Number(number) | Self::LooseNumber(number) => Some(number.to_string().into_bytes().into()),
            Self::Bool(truth) => Some(truth.to_string().into_bytes().into()),
            Self::Null | Self::Nested(_) | Self::Opaque => None,
        }
    }

    /// None if either is NULL, or if their types differ.
    pub fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(left) | Self::Loose(left), Value::Text(right) | Value::Loose(right)) => Some(left.cmp(right)),
            (Self::Bool(_), _) | (_, Value::Bool(_)) => Some(self.truth()?.cmp(&other.truth()?)),
            (Self::LooseNumber(left), Value::Text(right)) => Some(left.to_string().as_bytes().cmp(right)),
            (Self::Text(_), Value::LooseNumber(_)) => other.compare(self).map(Ordering::reverse),
            _ => self.number()?.compare(other.number()?),
        }
    }
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Bool)
    }
}

impl From<Option<Number>> for Value<'_> {
    fn from(number: Option<Number>) -> Self {
        number.map_or(Self::Null, Self::Number)
    }
}

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i128),
    /// Always finite.
    Float(f64),
}

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Number {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        text.parse().ok().map(Self::Integer).or_else(|| Self::float(text.parse().ok()?))
    }

    fn float(number: f64) -> Option<Self> {
        number.is_finite().then_some(Self::Float(number))
    }

    /// JSON has one kind of number, so 7 / 2 is 3.5. None if there is no finite result.
    pub fn combine(self, operation: Arithmetic, other: Self) -> Option<Self> {
        if let (Self::Integer(left), Self::Integer(right)) = (self, other)
            && let Some(exact) = match operation {
                Arithmetic::Add => left.checked_add(right),
                Arithmetic::Subtract => left.checked_sub(right),
                Arithmetic::Multiply => left.checked_mul(right),
                Arithmetic::Divide => left.checked_div(right).filter(|quotient| quotient * right == left),
                Arithmetic::Remainder => left.checked_rem(right),
            }
        {
            return Some(Self::Integer(exact));
        }
        let (left, right) = (self.as_f64(), other.as_f64());
        Self::float(match operation {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::Divide => left / right,
            Arithmetic::Remainder => left % right,
        })
    }

    pub fn abs(self) -> Self {
        match self {
            Self::Integer(number) => Self::Integer(number.saturating_abs()),
            Self::Float(number) => Self::Float(number.abs()),
        }
    }

    pub fn rounded(self, round: fn(f64) -> f64) -> Self {
        if let Self::Float(number) = self { Self::Float(round(number)) } else { self }
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right),
            // The conversion may have rounded the integer onto the float.
            (Self::Integer(left), Self::Float(right)) => {
                Some((left as f64).partial_cmp(&right)?.then_with(|| left.cmp(&(right as i128))))
            }
            (Self::Float(_), Self::Integer(_)) => other.compare(self).map(Ordering::reverse),
        }
    }

    fn as_f64(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
        }
    }
}
