//! A message's body: JSON laid out, text as it is, and anything else as hex.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use serde::de::IgnoredAny;

use super::{text, units};

const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_PREVIEW_BYTES: usize = 160;
const MAX_HEX_BYTES: usize = 4 << 10;
/// Deeper levels are not indented further, or a payload of brackets would grow with the square of its size.
const MAX_INDENT: usize = 12;

/// The bytes of an API answer's `payload` and `payload_encoding`.
pub fn decode(payload: &str, encoding: &str) -> Vec<u8> {
    let decoded = (encoding == "base64").then(|| BASE64_STANDARD.decode(payload).ok());
    decoded.flatten().unwrap_or_else(|| payload.into())
}

/// `whole_bytes` is the size of the message, of which `bytes` may be only the start.
pub fn payload(bytes: &[u8], whole_bytes: u64) -> Markup {
    let start = &bytes[..bytes.len().min(MAX_TEXT_BYTES)];
    let (kind, shown_bytes, body) = match as_text(start, (start.len() as u64) < whole_bytes) {
        Some(json) if serde_json::from_str::<IgnoredAny>(json).is_ok() => ("JSON", json.len(), text(&lay_out(json))),
        Some(plain) => ("Text", plain.len(), text(plain)),
        None => {
            let start = &bytes[..bytes.len().min(MAX_HEX_BYTES)];
            ("Binary", start.len(), html! { (hex_dump(start)) })
        }
    };
    html! {
        figure.payload {
            figcaption {
                @if whole_bytes == 0 { "Empty" } @else { (kind) ", " (units::bytes(whole_bytes)) }
                @if (shown_bytes as u64) < whole_bytes { ", of which the first " (units::bytes(shown_bytes as u64)) }
            }
            @if !bytes.is_empty() { pre.hex[kind == "Binary"] tabindex="0" { code { (body) } } }
        }
    }
}

/// The start of a payload, for one line of a list.
pub fn preview(bytes: &[u8], whole_bytes: u64) -> Markup {
    let start = &bytes[..bytes.len().min(MAX_PREVIEW_BYTES)];
    match as_text(start, (start.len() as u64) < whole_bytes) {
        Some(plain) => super::name(&plain.split_ascii_whitespace().collect::<Vec<_>>().join(" ")),
        None => html! { (hex(start)) },
    }
}

/// A payload that was cut may end in the middle of a character.
fn as_text(bytes: &[u8], is_cut: bool) -> Option<&str> {
    let text = match str::from_utf8(bytes) {
        Err(error) if is_cut && error.error_len().is_none() => str::from_utf8(&bytes[..error.valid_up_to()]),
        whole => whole,
    };
    text.ok().filter(|text| !text.chars().any(|character| character.is_control() && !character.is_ascii_whitespace()))
}

/// Changes only the space between the tokens of valid JSON. Parsing it would round numbers and reorder keys.
fn lay_out(json: &str) -> String {
    let (mut out, mut depth) = (String::new(), 0_usize);
    let new_line = |out: &mut String, depth: usize| *out += &format!("\n{}", "  ".repeat(depth.min(MAX_INDENT)));
    let mut rest = json.chars().peekable();
    while let Some(character) = rest.next() {
        match character {
            '"' => {
                out.push('"');
                while let Some(inner) = rest.next() {
                    out.push(inner);
                    match inner {
                        '\\' => out.extend(rest.next()),
                        '"' => break,
                        _ => {}
                    }
                }
            }
            '{' | '[' => {
                out.push(character);
                while rest.next_if(char::is_ascii_whitespace).is_some() {}
                if let Some(end) = rest.next_if(|next| matches!(next, '}' | ']')) {
                    out.push(end);
                } else {
                    depth += 1;
                    new_line(&mut out, depth);
                }
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                new_line(&mut out, depth);
                out.push(character);
            }
            ',' => {
                out.push(',');
                new_line(&mut out, depth);
            }
            ':' => out += ": ",
            space if space.is_ascii_whitespace() => {}
            other => out.push(other),
        }
    }
    out
}

fn hex_dump(bytes: &[u8]) -> String {
    let mut dump = String::new();
    for (row, bytes) in bytes.chunks(16).enumerate() {
        let letter = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '.' };
        _ = writeln!(dump, "{:04x}  {:47}  {}", row * 16, hex(bytes), bytes.iter().map(letter).collect::<String>());
    }
    dump
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_digits_order_and_strings() {
        let laid_out = lay_out(r#"{"z":1.10,"a":[ ],"s":"\",{:","n":[12345678901234567890123]}"#);
        let lines = [r#""z": 1.10,"#, r#""a": [],"#, r#""s": "\",{:","#, r#""n": ["#, "  12345678901234567890123", "]"];
        assert_eq!(laid_out, format!("{{\n  {}\n}}", lines.join("\n  ")));
    }

    #[test]
    fn only_a_cut_payload_may_end_within_a_character() {
        assert_eq!(as_text(b"a\xc3", true), Some("a"));
        assert!(payload(b"a\xc3", 2).0.contains("0000  61 c3"));
    }
}
