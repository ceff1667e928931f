//! What differs between the protocols: the special characters, and which filters are legal.

use std::fmt;

/// The longest filter of either syntax, which is the longest string that MQTT can carry.
pub const MAX_FILTER_BYTES: usize = 65_535;

/// The wildcard for any number of levels, in both syntaxes.
pub(crate) const MULTI_WILDCARD: u8 = b'#';

/// How filters are written: [`Mqtt`] or [`Amqp`]. This trait is sealed.
pub trait Syntax: Rules + Copy + fmt::Debug + Eq + Send + Sync + 'static {
    /// What stands between two levels.
    const SEPARATOR: u8;
    /// The wildcard for exactly one level.
    const SINGLE_WILDCARD: u8;
}

/// The part of a syntax that only this crate can name.
pub trait Rules {
    /// The other protocol's separator, at which a bridged name is split too.
    const FOREIGN_SEPARATOR: u8;
    /// Whether a filter may go on after a `#`.
    const HAS_INNER_MULTI: bool;

    fn check(filter: &[u8]) -> Result<(), FilterError>;

    /// Whether `name` is out of reach of filters that begin with a wildcard.
    fn is_reserved(name: &[u8]) -> bool;
}

/// MQTT topic filters: `/` separates levels, `+` matches one, and a final `#` matches zero or more.
///
/// Levels may be empty. A filter that begins with a wildcard does not match a topic that begins with `$`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mqtt;

/// AMQP binding keys: `.` separates words, `*` matches one, and `#`, anywhere, matches zero or more.
///
/// Words may be empty, but as in RabbitMQ the empty key has no words at all. A wildcard character that is only part
/// of a word is plain text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amqp;

impl Syntax for Mqtt {
    const SEPARATOR: u8 = b'/';
    const SINGLE_WILDCARD: u8 = b'+';
}

impl Rules for Mqtt {
    const FOREIGN_SEPARATOR: u8 = Amqp::SEPARATOR;
    const HAS_INNER_MULTI: bool = false;

    fn check(filter: &[u8]) -> Result<(), FilterError> {
        if filter.is_empty() {
            return Err(FilterError::Empty);
        }
        if str::from_utf8(filter).is_err() {
            return Err(FilterError::NotUtf8);
        }
        let is_boundary = |byte: Option<&u8>| byte.is_none_or(|&byte| byte == Self::SEPARATOR);
        for (at, &byte) in filter.iter().enumerate() {
            if byte == 0 {
                return Err(FilterError::ContainsNul);
            }
            if byte == Self::SINGLE_WILDCARD || byte == MULTI_WILDCARD {
                if !is_boundary(filter[..at].last()) || !is_boundary(filter.get(at + 1)) {
                    return Err(FilterError::WildcardInsideLevel);
                }
                if byte == MULTI_WILDCARD && at + 1 < filter.len() {
                    return Err(FilterError::MultiWildcardNotLast);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn is_reserved(name: &[u8]) -> bool {
        name.first() == Some(&b'$')
    }
}

impl Syntax for Amqp {
    const SEPARATOR: u8 = b'.';
    const SINGLE_WILDCARD: u8 = b'*';
}

impl Rules for Amqp {
    const FOREIGN_SEPARATOR: u8 = Mqtt::SEPARATOR;
    const HAS_INNER_MULTI: bool = true;

    fn check(_: &[u8]) -> Result<(), FilterError> {
        Ok(())
    }

    #[inline]
    fn is_reserved(_: &[u8]) -> bool {
        false
    }
}

/// What one level of a filter asks of a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Literal,
    Single,
    Multi,
}

impl Kind {
    #[inline]
    pub fn of<S: Syntax>(level: &[u8]) -> Self {
        match *level {
            [MULTI_WILDCARD] => Self::Multi,
            [byte] if byte == S::SINGLE_WILDCARD => Self::Single,
            _ => Self::Literal,
        }
    }
}

/// Why some bytes are not a filter. An AMQP binding key can only be [`TooLong`](Self::TooLong).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FilterError {
    /// The filter has no characters \[MQTT-4.7.3-1\].
    Empty,
    /// The filter is longer than [`MAX_FILTER_BYTES`].
    TooLong,
    /// The filter is not well-formed UTF-8.
    NotUtf8,
    /// The filter contains U+0000 \[MQTT-4.7.3-2\].
    ContainsNul,
    /// A wildcard shares its level with other characters, as in `sport+`.
    WildcardInsideLevel,
    /// Something follows a `#`, as in `sport/#/ranking`.
    MultiWildcardNotLast,
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "the filter is empty (`#` matches every topic)",
            Self::TooLong => "the filter is longer than 65,535 bytes",
            Self::NotUtf8 => "the filter is not valid UTF-8",
            Self::ContainsNul => "the filter contains a NUL character",
            Self::WildcardInsideLevel => "a wildcard must be a whole level (`a/+`, not `a+`)",
            Self::MultiWildcardNotLast => "`#` must be the last level (`+` matches one level anywhere)",
        })
    }
}

impl std::error::Error for FilterError {}
