//! What was asked of one sink's routes and contents, and what follows from that for a message.
//!
//! The router does a thing at some moment between a client's request and the answer. So a route is certain for a
//! message only if no such span leaves doubt, and possible if any does.

use std::ops::Range;

/// Counts what the clients do and see.
pub type Moment = usize;
/// From a request to its answer.
pub type Span = Range<Moment>;
/// The end of a span that has no answer yet.
pub const OPEN: Moment = Moment::MAX;

/// A subscription or a binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// `None` is all of them.
    pub topic: Option<usize>,
    /// Tells apart the members of a group.
    pub member: usize,
}

impl Route {
    pub fn to(topic: Option<usize>) -> Self {
        Self { topic, member: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Add(Route),
    Remove(Route),
    Purge,
    /// The routes go with the contents.
    Delete,
}

#[derive(Debug)]
pub struct Change {
    pub request: Request,
    pub span: Span,
    /// The answer has come. Without one, the change may or may not have been made.
    pub is_certain: bool,
}

impl Change {
    fn removes(&self, route: Route) -> bool {
        self.request == Request::Remove(route) || self.request == Request::Delete
    }
}

#[derive(Debug, Default)]
pub struct History(pub Vec<Change>);

impl History {
    /// The requests for a route from this topic.
    pub fn additions(&self, topic: usize) -> impl Iterator<Item = (&Change, Route)> {
        self.0.iter().filter_map(move |change| match change.request {
            Request::Add(route) if route.topic.is_none_or(|own| own == topic) => Some((change, route)),
            _ => None,
        })
    }

    /// Whether one route stood for all of this span.
    pub fn must_route(&self, topic: usize, span: &Span) -> bool {
        self.additions(topic).any(|(added, route)| {
            let may_undo = |other: &Change| other.span.end > added.span.start && other.span.start < span.end;
            added.is_certain
                && added.span.end < span.start
                && !self.0.iter().any(|other| other.removes(route) && may_undo(other))
        })
    }

    /// Whether a route may have stood at any moment of this span.
    pub fn may_route(&self, topic: usize, span: &Span) -> bool {
        self.additions(topic).any(|(added, route)| {
            let has_undone =
                |other: &Change| other.is_certain && other.span.start > added.span.end && other.span.end < span.start;
            added.span.start < span.end && !self.0.iter().any(|other| other.removes(route) && has_undone(other))
        })
    }

    pub fn may_have_done(&self, request: Request, since: Moment) -> bool {
        self.0.iter().any(|change| change.request == request && change.span.end > since)
    }

    /// Whether all contents were certainly removed within this span.
    pub fn has_emptied(&self, span: &Span) -> bool {
        let is_within = |change: &Change| span.start < change.span.start && change.span.end < span.end;
        let empties = |change: &Change| change.is_certain && matches!(change.request, Request::Purge | Request::Delete);
        self.0.iter().any(|change| empties(change) && is_within(change))
    }

    /// No request is still on its way.
    pub fn close_spans(&mut self, now: Moment) {
        self.0.iter_mut().for_each(|change| change.span.end = change.span.end.min(now));
    }
}
