//! Text that a client chose. maud escapes markup; this keeps the text from hiding, or from reordering its neighbours.

use maud::{Markup, html};

use crate::address::Address;

/// Above any AMQP name. Only client ids and topics get longer.
const MAX_NAME_CHARS: usize = 300;

/// Control characters, and those that have no width or change the direction of writing.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn escape_hidden(characters: impl Iterator<Item = char>, kept: &[char]) -> String {
    characters.fold(String::new(), |mut shown, character| {
        if is_hidden(character) && !kept.contains(&character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
        shown
    })
}

/// One line of bounded length, for where markup cannot go.
pub fn visible(name: &str) -> String {
    let mut characters = name.chars();
    let shown = escape_hidden(characters.by_ref().take(MAX_NAME_CHARS), &[]);
    if characters.next().is_some() { shown + "…" } else { shown }
}

pub fn name(name: &str) -> Markup {
    html! { bdi { (visible(name)) } }
}

pub fn link(to: &Address, label: &str) -> Markup {
    html! { a href=(to) { (name(label)) } }
}

/// All of a text, with its lines.
pub fn text(text: &str) -> Markup {
    html! { (escape_hidden(text.replace("\r\n", "\n").chars(), &['\n', '\t'])) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_neither_be_markup_nor_hide() {
        assert_eq!(name("<b>\u{202e}a\n").0, "<bdi>&lt;b&gt;\\u{202e}a\\n</bdi>");
        assert_eq!(visible(&"é".repeat(1000)).chars().count(), MAX_NAME_CHARS + 1);
    }
}
