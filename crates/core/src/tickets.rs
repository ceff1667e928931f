//! How an acknowledgement waits for other shards and for the disk.
//!
//! Tickets are numbered in order, and one is done when every batch that left the shard up to the end of its turn
//! has been answered. So a waiting message costs a number, and an answer releases a whole run of them.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(NonZeroU64);

impl Default for Ticket {
    fn default() -> Self {
        Self(NonZeroU64::MIN)
    }
}

#[derive(Default)]
pub(crate) struct Tickets {
    next: Ticket,
    /// The first ticket of the turn whose batches have not left yet.
    unsent: Ticket,
    first_undone: Ticket,
    /// For a message that must land once, with the store ids of the queues that refused it.
    refused: BTreeMap<Ticket, Vec<u64>>,
}

impl Tickets {
    #[inline]
    pub fn take(&mut self) -> Ticket {
        let ticket = self.next;
        self.next.0 = ticket.0.saturating_add(1);
        ticket
    }

    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        ticket < self.first_undone
    }

    pub fn refuse(&mut self, ticket: Ticket, refusers: &[u64]) {
        self.refused.entry(ticket).or_default().extend(refusers);
    }

    pub fn refusers(&self, ticket: Ticket) -> &[u64] {
        self.refused.get(&ticket).map_or(&[], Vec::as_slice)
    }

    pub fn are_all_done(&self) -> bool {
        self.first_undone == self.next
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent != self.next
    }

    /// Ends a turn. Returns the first ticket that its batches hold back.
    pub fn end_turn(&mut self) -> Ticket {
        std::mem::replace(&mut self.unsent, self.next)
    }

    /// Completes the tickets before the first one that an unanswered batch holds back. True if there were any.
    pub fn advance(&mut self, first_held: Option<Ticket>) -> bool {
        // Whoever waited for a refusal that is already done has read it by now.
        while self.refused.first_key_value().is_some_and(|(&ticket, _)| self.is_done(ticket)) {
            self.refused.pop_first();
        }
        let first_undone = first_held.unwrap_or(self.unsent);
        std::mem::replace(&mut self.first_undone, first_undone) < first_undone
    }
}

/// What became of a publish.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// It had a destination.
    pub routed: bool,
    /// A destination did not take it.
    pub refused: bool,
    /// Until this is done it must not be acknowledged, and it may yet be refused.
    pub ticket: Option<Ticket>,
}

/// One publisher's acknowledgements that are not due yet, in the order in which they must go out.
#[derive(Debug)]
pub struct Receipts<T>(VecDeque<(T, Verdict)>);

impl<T> Default for Receipts<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Receipts<T> {
    /// Whether a publish with this verdict can be answered at once. If not, `push` it.
    #[inline]
    pub fn is_due(&self, verdict: &Verdict) -> bool {
        verdict.ticket.is_none() && self.0.is_empty()
    }

    #[inline]
    pub fn push(&mut self, tag: T, verdict: Verdict) {
        self.0.push_back((tag, verdict));
    }

    /// The next acknowledgement that is due, with its final verdict.
    #[inline]
    pub fn pop(&mut self, local: &crate::Local) -> Option<(T, Verdict)> {
        let (_, verdict) = self.0.front_mut()?;
        if let Some(ticket) = verdict.ticket {
            if !local.tickets.is_done(ticket) {
                return None;
            }
            verdict.refused |= local.tickets.refused.contains_key(&ticket);
        }
        self.0.pop_front()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
