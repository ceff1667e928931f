//! A session's subscriptions: how they are kept, added and removed, and how many it may have.

use std::mem::replace;

use corelane_core::translate::without_dots;
use corelane_core::{Change, Cx, Name, Target, Terms, split_shared};
use corelane_matcher::Trie;
use foldhash::HashMap;

use crate::Mqtt;

/// For the sum of one session's [`cost_bytes`].
const MOST_SUBSCRIBED_BYTES: u32 = 256 << 20;
const SUBSCRIPTION_BYTES: usize = 256;
/// A shared one brings a queue, and each delivery may have to look at all of them.
const SHARED_SUBSCRIPTION_BYTES: usize = 32 << 10;
const LEVEL_BYTES: usize = 64;

/// Roughly the memory that a subscription takes.
pub(crate) fn cost_bytes(filter: &[u8]) -> u32 {
    let base = if split_shared(filter).is_some() { SHARED_SUBSCRIPTION_BYTES } else { SUBSCRIPTION_BYTES };
    (base + filter.len() + LEVEL_BYTES * filter.split(|&byte| byte == b'/').count()) as u32
}

/// Those that are not shared. Tables are made only for a second one.
pub(crate) enum Subscriptions {
    None,
    One(Name, Terms),
    Many(Box<Tables>),
}

#[derive(Default)]
pub(crate) struct Tables {
    terms: HashMap<Name, Terms>,
    /// The filters that have a dot, under their form [`without_dots`].
    dotted: Option<Box<Trie<corelane_matcher::Mqtt, Name>>>,
}

impl Tables {
    fn insert(&mut self, filter: Name, terms: Terms) -> Option<Terms> {
        if let Some(slashed) = without_dots(&filter) {
            _ = self.dotted.get_or_insert_default().insert(&slashed, filter.clone());
        }
        self.terms.insert(filter, terms)
    }

    fn remove(&mut self, filter: &[u8]) -> Option<(Name, Terms)> {
        let (filter, terms) = self.terms.remove_entry(filter)?;
        if let Some((dotted, slashed)) = self.dotted.as_mut().zip(without_dots(&filter)) {
            dotted.remove(&slashed, &filter);
        }
        Some((filter, terms))
    }
}

impl Subscriptions {
    pub fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(..) => 1,
            Self::Many(tables) => tables.terms.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Terms)> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(filter, terms) => (Some((filter, terms)), None),
            Self::Many(tables) => (None, Some(&tables.terms)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// The filter whose dots the topic of an AMQP message may stand for.
    pub fn dotted_filter_for(&self, topic: &[u8]) -> Option<&[u8]> {
        match self {
            Self::None => None,
            Self::One(filter, _) => Some(filter),
            Self::Many(tables) => {
                let mut found = None;
                tables.dotted.as_ref()?.for_each_match(topic, |filter| found = Some(&**filter));
                found
            }
        }
    }

    pub fn contains(&self, filter: &[u8]) -> bool {
        match self {
            Self::None => false,
            Self::One(only, _) => **only == *filter,
            Self::Many(tables) => tables.terms.contains_key(filter),
        }
    }

    /// Returns the terms that the filter had.
    fn insert(&mut self, filter: Name, terms: Terms) -> Option<Terms> {
        *self = match self {
            Self::None => Self::One(filter, terms),
            Self::One(only, old) if *only == filter => return Some(replace(old, terms)),
            Self::One(first, old) => {
                let mut tables = Box::<Tables>::default();
                tables.insert(first.clone(), *old);
                tables.insert(filter, terms);
                Self::Many(tables)
            }
            Self::Many(tables) => return tables.insert(filter, terms),
        };
        None
    }

    fn remove(&mut self, filter: &[u8]) -> Option<(Name, Terms)> {
        match self {
            Self::One(only, terms) if **only == *filter => {
                let removed = (only.clone(), *terms);
                *self = Self::None;
                Some(removed)
            }
            Self::Many(tables) => tables.remove(filter),
            _ => None,
        }
    }
}

pub(crate) struct Subscribed {
    pub is_new: bool,
    /// For a shared subscription, its place in `Sessions::members`.
    pub member: Option<u32>,
}

impl Mqtt {
    /// There is always room to replace a subscription.
    pub(crate) fn has_room_for(&self, index: u32, filter: &[u8]) -> bool {
        let session = &self.sessions.all[index as usize];
        session.subscribed_bytes + cost_bytes(filter) <= MOST_SUBSCRIBED_BYTES
            || session.subscriptions.contains(filter)
            || (split_shared(filter).is_some() && self.sessions.membership(index, filter).is_some())
    }

    /// Adds or replaces a subscription. The caller saves it.
    pub(crate) fn subscribe(&mut self, index: u32, filter: &Name, terms: Terms, cx: &mut Cx<'_>) -> Subscribed {
        let subscribed = if split_shared(filter).is_some() {
            self.sessions.join(index, filter.clone(), terms, cx)
        } else {
            let session = &mut self.sessions.all[index as usize];
            let (old, queue) = (session.subscriptions.insert(filter.clone(), terms), session.queue);
            if old != Some(terms) {
                let (target, replaces) = (Target { queue, terms }, old.map(|terms| Target { queue, terms }));
                cx.hub.change(None, session.vhost, Change::Subscribe { filter: filter.clone(), target, replaces });
            }
            Subscribed { is_new: old.is_none(), member: None }
        };
        if subscribed.is_new {
            let session = &mut self.sessions.all[index as usize];
            session.subscribed_bytes += cost_bytes(filter);
            session.has_dotted_filter |= filter.contains(&b'.');
            self.count_subscription(filter, true, cx);
        }
        subscribed
    }

    /// False if there was no such subscription.
    pub(crate) fn unsubscribe(&mut self, index: u32, filter: &[u8], cx: &mut Cx<'_>) -> bool {
        let session = &mut self.sessions.all[index as usize];
        if let Some((filter, terms)) = session.subscriptions.remove(filter) {
            cx.hub.cancel_replay(session.queue, &filter);
            let target = Target { queue: session.queue, terms };
            cx.hub.change(None, session.vhost, Change::Unsubscribe { filter, target });
        } else if split_shared(filter).is_none() || !self.sessions.quit(index, filter, cx.hub) {
            return false;
        }
        let session = &mut self.sessions.all[index as usize];
        session.subscribed_bytes -= cost_bytes(filter);
        session.save_subscription(filter, None, &mut cx.hub.local);
        self.count_subscription(filter, false, cx);
        true
    }
}
