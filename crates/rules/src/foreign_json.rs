//! Parses JSON that came over the network, within a bound on the memory that it takes.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// serde_json parses the string under this key as JSON again, so it could hide any number of values.
pub const RESERVED_JSON_KEY: &str = "$serde_json::private::RawValue";
/// More than 1 MiB can hold. A value takes two bytes to write, and at least 32 to keep.
const MOST_JSON_VALUES: usize = 1 << 19;

/// Refuses the reserved key, and too many values, before it builds anything.
pub fn parse_foreign_json<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    Inspection { values: &Cell::new(0) }.deserialize(&mut serde_json::Deserializer::from_slice(json))?;
    serde_json::from_slice(json)
}

#[derive(Clone, Copy)]
struct Inspection<'a> {
    values: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Inspection<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.values.replace(self.values.get() + 1) == MOST_JSON_VALUES {
            return Err(de::Error::custom(format_args!("it has more than {MOST_JSON_VALUES} values")));
        }
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Inspection<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            if key == RESERVED_JSON_KEY {
                return Err(de::Error::custom(format_args!("the key {RESERVED_JSON_KEY} is reserved")));
            }
            object.next_value_seed(self)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while array.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn parse(json: &str) -> Result<Value, String> {
        parse_foreign_json(json.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn foreign_json_has_a_bounded_number_of_values() {
        let json = r#"{"a":[null,true,-1,1,1.5,"b"]}"#;
        assert_eq!(parse(json).unwrap().to_string(), json);
        let zeros = |count| format!("[{}]", vec!["0"; count].join(","));
        assert!(parse(&zeros(MOST_JSON_VALUES - 1)).is_ok());
        assert!(parse(&zeros(MOST_JSON_VALUES)).unwrap_err().contains("more than"));
    }

    #[test]
    fn foreign_json_has_the_reserved_key_in_no_place_or_spelling() {
        for json in [r#"{"KEY":"1"}"#, r#"[{"a":1,"KEY":"1"}]"#] {
            for key in [RESERVED_JSON_KEY.into(), RESERVED_JSON_KEY.replace('$', r"\u0024")] {
                assert!(parse(&json.replace("KEY", &key)).unwrap_err().contains("reserved"));
            }
        }
        assert_eq!(parse(&format!("{RESERVED_JSON_KEY:?}")).unwrap(), RESERVED_JSON_KEY);
    }
}
