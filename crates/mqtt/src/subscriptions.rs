//! One session's subscriptions that are not shared. A hash table is made only for a second one.

use std::mem::replace;

use corelane_core::{Name, Terms};
use foldhash::HashMap;

#[derive(Default)]
pub(crate) enum Subscriptions {
    #[default]
    None,
    One(Name, Terms),
    Many(Box<HashMap<Name, Terms>>),
}

impl Subscriptions {
    pub fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(..) => 1,
            Self::Many(all) => all.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Terms)> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(filter, terms) => (Some((filter, terms)), None),
            Self::Many(all) => (None, Some(&**all)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// Returns the terms that the filter had.
    pub fn insert(&mut self, filter: Name, terms: Terms) -> Option<Terms> {
        *self = match self {
            Self::None => Self::One(filter, terms),
            Self::One(only, old) if *only == filter => return Some(replace(old, terms)),
            Self::One(first, old) => Self::Many(Box::new(HashMap::from_iter([(first.clone(), *old), (filter, terms)]))),
            Self::Many(all) => return all.insert(filter, terms),
        };
        None
    }

    pub fn remove(&mut self, filter: &[u8]) -> Option<(Name, Terms)> {
        match self {
            Self::One(only, terms) if **only == *filter => {
                let removed = (only.clone(), *terms);
                *self = Self::None;
                Some(removed)
            }
            Self::Many(all) => all.remove_entry(filter),
            _ => None,
        }
    }
}
