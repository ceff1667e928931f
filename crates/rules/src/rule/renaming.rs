//! The commonest rule: it only gives a topic another name, made of the old one's levels.
//!
//! Those levels are known to be legal, so they are copied in runs and not looked at.

use corelane_wire::mqtt::is_topic_name;

use super::field::Field;
use super::template::{Part, Template};
use super::wildcards::Wildcard;

pub struct Renaming(Vec<Piece>);

enum Piece {
    Text(String),
    /// If it `has_rest`, the last is the first level of a `#`, and all behind it come too.
    Levels {
        first: usize,
        last: usize,
        has_rest: bool,
    },
}

/// A filter with wildcards deeper than this takes the general way.
const MOST_LEVELS: usize = 15;

impl Renaming {
    /// `None` if the template has anything but text and captured levels.
    pub(super) fn of(template: &Template, wildcards: &[Wildcard]) -> Option<Self> {
        let mut pieces = Vec::new();
        for part in &template.parts {
            let wildcard = match part {
                Part::Literal(text) => {
                    pieces.push(is_topic_name(text.as_bytes()).then(|| Piece::Text(text.clone()))?);
                    continue;
                }
                Part::Slot(slot) => match slot.field {
                    Field::Captured { index, .. } if slot.default.is_none() => &wildcards[index],
                    _ => return None,
                },
            };
            let level = Some(wildcard.position).filter(|&level| level < MOST_LEVELS)?;
            match &mut pieces[..] {
                [.., Piece::Levels { last, has_rest, .. }, Piece::Text(text)] if text == "/" && *last + 1 == level => {
                    (*last, *has_rest) = (level, wildcard.spans_levels);
                    pieces.pop();
                }
                _ => pieces.push(Piece::Levels { first: level, last: level, has_rest: wildcard.spans_levels }),
            }
        }
        Some(Self(pieces))
    }

    /// For a topic that matches the filter. False for the odd cases, in which the whole rule must decide.
    #[inline]
    pub fn rename(&self, topic: &[u8], out: &mut Vec<u8>) -> bool {
        // Where each level starts, and behind the last where another would.
        let (mut starts, mut count) = ([0; MOST_LEVELS + 1], 1);
        for slash in memchr::memchr_iter(b'/', topic).chain([topic.len()]).take(MOST_LEVELS) {
            (starts[count], count) = (slash + 1, count + 1);
        }
        out.clear();
        for piece in &self.0 {
            out.extend_from_slice(match *piece {
                Piece::Text(ref text) => text.as_bytes(),
                Piece::Levels { last, .. } if last + 1 >= count => return false,
                Piece::Levels { first, has_rest: true, .. } => &topic[starts[first]..],
                Piece::Levels { first, last, .. } => &topic[starts[first]..starts[last + 1] - 1],
            });
        }
        out.first().is_some_and(|&first| first != b'$') && out.len() <= u16::MAX.into()
    }
}
