//! What commands print. Names and payloads come from strangers, so none reaches a terminal unescaped.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    People,
    Json,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        if is_json { Self::Json } else { Self::People }
    }

    /// Prints the API's answer as it is, or has `describe` print it for people.
    pub fn show(self, answer: &Value, describe: impl FnOnce(&Value) -> Result<()>) -> Result<()> {
        match self {
            Self::People => describe(answer),
            Self::Json => print_raw(&answer.to_string()),
        }
    }

    /// A row for each object, and a column for each of these fields.
    pub fn list(self, answer: &Value, fields: &[&str]) -> Result<()> {
        let row = |item: &Value| fields.iter().map(|field| plain(&item[field])).collect();
        self.show(answer, |answer| print_table(fields, items(answer).iter().map(row)))
    }

    /// For a script, the exit code says it.
    pub fn confirm(self, what: &str) -> Result<()> {
        if self == Self::People { print_line(what) } else { Ok(()) }
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A value without JSON's punctuation.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// The payload of a message, marked if it is not text.
pub fn payload(message: &Value) -> String {
    let mark = if message["payload_encoding"] == "base64" { "base64:" } else { "" };
    format!("{mark}{}", plain(&message["payload"]))
}

pub fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| escape(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    print_raw(&table.trim_fmt())
}

pub fn print_line(text: &str) -> Result<()> {
    print_raw(&escape(text))
}

pub fn print_raw(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        outcome => Ok(outcome?),
    }
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        let reorders_text =
            matches!(letter, '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        if letter.is_control() || reorders_text {
            escaped.extend(letter.escape_default())
        } else {
            escaped.push(letter)
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_drive_a_terminal_is_escaped() {
        assert_eq!(escape("\u{1b}[2J\r\n\u{9b}\u{202e}"), r"\u{1b}[2J\r\n\u{9b}\u{202e}");
        assert_eq!(escape(r#"^amq\.größe "温度""#), r#"^amq\.größe "温度""#);
    }
}
