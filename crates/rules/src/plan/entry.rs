//! A value of the document that knows where it is, and reads itself as one type or another.
//!
//! No complaint here quotes a value, which may be a password.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

use crate::Mistake;
use crate::spelling::did_you_mean;

#[derive(Clone)]
pub(crate) struct Entry<'a> {
    pub value: &'a Value,
    path: Vec<String>,
}

/// An entry that is a table with none but known keys.
pub(crate) struct Table<'a>(Entry<'a>);

impl<'a> Entry<'a> {
    pub fn section(name: &str, value: &'a Value) -> Self {
        Self { value, path: vec![name.into()] }
    }

    pub fn key(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    pub fn mistake(&self, text: impl Into<String>) -> Mistake {
        Mistake { path: self.path.clone(), text: text.into() }
    }

    fn child(&self, key: &str, value: &'a Value) -> Self {
        Self { value, path: [&self.path[..], &[key.into()]].concat() }
    }

    pub fn members(&self) -> Result<Vec<Self>, Mistake> {
        let members = self.value.as_object().ok_or_else(|| self.mistake("give a table: { key = value }"))?;
        Ok(members.iter().map(|(key, value)| self.child(key, value)).collect())
    }

    /// One value stands for a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.value {
            Value::Array(items) => items.iter().enumerate().map(|(at, it)| self.child(&at.to_string(), it)).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn table(&self, known: &[&str]) -> Result<Table<'a>, Mistake> {
        self.table_with_hints(known, &[])
    }

    /// `hints` has the advice for keys that people expect here.
    pub fn table_with_hints(&self, known: &[&str], hints: &[(&str, &str)]) -> Result<Table<'a>, Mistake> {
        let members =
            self.members().map_err(|_| self.mistake(format!("give a table, such as {{ {} = … }}", known[0])))?;
        let Some(unknown) = members.iter().find(|member| !known.contains(&member.key())) else {
            return Ok(Table(self.clone()));
        };
        let advice = match hints.iter().find(|(key, _)| *key == unknown.key()) {
            Some((_, hint)) => (*hint).into(),
            None => suggest(unknown.key(), known),
        };
        Err(unknown.mistake(format!("unknown key ({advice})")))
    }

    /// A number counts as its digits.
    pub fn text(&self) -> Result<String, Mistake> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(self.mistake("give one text, in quotes")),
        }
    }

    pub fn filled_text(&self) -> Result<String, Mistake> {
        let text = self.text()?;
        if text.is_empty() { Err(self.mistake("it is empty (give a value, or remove the key)")) } else { Ok(text) }
    }

    /// The name of a queue, an exchange or a virtual host.
    pub fn short_text(&self) -> Result<String, Mistake> {
        let text = self.text()?;
        if text.len() > 255 { Err(self.mistake("it is too long (AMQP allows 255 bytes)")) } else { Ok(text) }
    }

    pub fn name(&self) -> Result<String, Mistake> {
        self.filled_text().and_then(|_| self.short_text())
    }

    pub fn flag(&self) -> Result<bool, Mistake> {
        self.value.as_bool().map_or_else(|| self.choice(&[("true", true), ("false", false)]), Ok)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        let text = self.text().unwrap_or_default().trim().to_lowercase().replace('_', "-");
        let text = text.strip_suffix(".0").unwrap_or(&text);
        choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.mistake(format!("choose from {}", names.join(", ")))
        })
    }

    pub fn count(&self, allowed: RangeInclusive<usize>) -> Result<usize, Mistake> {
        let count = self.text().ok().and_then(|text| text.trim().parse().ok());
        count
            .filter(|count| allowed.contains(count))
            .ok_or_else(|| self.mistake(format!("give a whole number from {} to {}", allowed.start(), allowed.end())))
    }

    /// A bare number is seconds.
    pub fn duration(&self, allowed: RangeInclusive<Duration>) -> Result<Duration, Mistake> {
        let text = self.text().unwrap_or_default().trim().to_lowercase();
        let duration = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text).ok(),
        };
        duration.filter(|duration| allowed.contains(duration)).ok_or_else(|| {
            let [least, most] = [*allowed.start(), *allowed.end()].map(humantime::format_duration);
            self.mistake(format!("give a time with its unit, such as \"30s\", from {least} to {most}"))
        })
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Entry<'a>> {
        self.0.value.get(key).map(|value| self.0.child(key, value))
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Entry<'a>) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Entry<'a>, Mistake> {
        self.get(key).ok_or_else(|| self.0.mistake(format!("`{key}` is missing (add {key} = {example})")))
    }

    /// The one of `keys` that is present.
    pub fn one_of(&self, keys: &[&str]) -> Result<Option<Entry<'a>>, Mistake> {
        let mut present = keys.iter().filter_map(|key| self.get(key));
        match (present.next(), present.next()) {
            (Some(first), Some(second)) => {
                Err(second.mistake(format!("`{}` and `{}` exclude each other (remove one)", first.key(), second.key())))
            }
            (first, _) => Ok(first),
        }
    }

    pub fn forbid(&self, keys: &[&str], why: &str) -> Result<(), Mistake> {
        keys.iter().find_map(|key| self.get(key)).map_or(Ok(()), |entry| Err(entry.mistake(why)))
    }
}

pub(crate) fn suggest(given: &str, known: &[&str]) -> String {
    did_you_mean(given, known.iter().copied()).unwrap_or_else(|| format!("choose from {}", known.join(", ")))
}
