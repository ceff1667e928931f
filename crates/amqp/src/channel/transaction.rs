//! Transactions: publishes and acknowledgements that are held back until `tx.commit`.

use std::mem::take;

use corelane_core::{Message, Millis, Receipts, Settlement, Stored, Verdict};
use corelane_wire::amqp::protocol::tx;

use super::{Call, Mode, Progress};
use crate::client::method;
use crate::fault::{Outcome, fault};
use crate::outlet::Pending;

struct Held {
    stored: Stored,
    more_keys: Vec<Box<[u8]>>,
    mandatory: bool,
    since: Millis,
}

#[derive(Default)]
pub struct Transaction {
    publishes: Vec<Held>,
    /// What `publishes` have taken of the client's allowance.
    held_bytes: usize,
    settlements: Vec<(Pending, Settlement)>,
    /// What a commit under way waits for. The connection is not read meanwhile.
    receipts: Receipts<()>,
    is_refused: bool,
}

impl Transaction {
    pub fn add_settlement(&mut self, pending: Pending, settlement: Settlement) {
        self.settlements.push((pending, settlement));
    }
}

impl Call<'_, '_> {
    pub(super) fn select_transactions(&mut self) -> Progress {
        match self.channel.mode {
            Mode::Plain => self.channel.mode = Mode::Transactional(Transaction::default()),
            Mode::Transactional(_) => {}
            Mode::Confirming(_) => return Err(fault!(PreconditionFailed, "cannot switch from confirm to tx mode")),
        }
        self.finish(method!(Tx, tx::SelectOk {}))
    }

    pub(super) fn hold_for_commit(&mut self, message: &Message<'_>, more_keys: &[&[u8]], mandatory: bool) -> Outcome {
        let (stored, since) = (Stored::new(message), self.cx.hub.local.now);
        let key_bytes: usize = more_keys.iter().map(|key| key.len() + 2 * size_of::<Box<[u8]>>()).sum();
        let bytes = stored.footprint() + key_bytes + size_of::<Held>();
        let more_keys = more_keys.iter().map(|&key| key.into()).collect();
        let transaction = self.transaction()?;
        transaction.publishes.push(Held { stored, more_keys, mandatory, since });
        transaction.held_bytes += bytes;
        self.client.allowance.take(bytes)
    }

    pub(super) fn commit(&mut self) -> Progress {
        let Transaction { publishes, settlements, mut receipts, .. } = self.end_transaction()?;
        for held in publishes {
            receipts.push((), self.publish_held(&held));
        }
        let (hub, window) = (&mut *self.cx.hub, self.shared.outlet.window(self.channel.window));
        for run in settlements.chunk_by(|(a, _), (b, _)| a.queue == b.queue) {
            run.iter().for_each(|&(pending, settlement)| window.settle_removed(pending, settlement, hub));
            hub.sync(run[0].0.queue);
        }
        receipts.push((), Verdict { ticket: Some(hub.local.barrier()), ..Verdict::default() });
        hub.local.ports.wait(self.client.token);
        self.client.owing_channels.push(self.channel.number);
        self.transaction()?.receipts = receipts;
        Ok(None)
    }

    fn publish_held(&mut self, held: &Held) -> Verdict {
        let mut message = held.stored.message();
        // A message's time runs from when it enters its queues.
        message.meta.expires_at = message.meta.expires_at.saturating_add(self.cx.hub.local.now - held.since);
        let more_keys: Vec<&[u8]> = held.more_keys.iter().map(|key| &**key).collect();
        // If its exchange or the right to it has gone since, the commit must not pass for whole.
        let allowed = self.require_for_publish(&message, &more_keys).ok();
        allowed
            .and_then(|()| self.route(message, &more_keys, held.mandatory).ok())
            .unwrap_or(Verdict { refused: true, ..Verdict::default() })
    }

    /// Answers a commit once its destinations and the disk have. True until then.
    pub(super) fn advance_commit(&mut self) -> Outcome<bool> {
        let (Mode::Transactional(transaction), local) = (&mut self.channel.mode, &self.cx.hub.local) else {
            return Ok(false);
        };
        while let Some(((), verdict)) = transaction.receipts.pop(local) {
            transaction.is_refused |= verdict.refused;
        }
        if !transaction.receipts.is_empty() {
            return Ok(true);
        }
        let is_refused = transaction.is_refused;
        self.read_on();
        if is_refused {
            let commit = (tx::CLASS_ID, tx::Commit::METHOD_ID);
            return Err(fault!(PreconditionFailed, "partial tx completion").caused_by(commit));
        }
        self.send(&method!(Tx, tx::CommitOk {}));
        Ok(false)
    }

    pub(super) fn roll_back(&mut self) -> Progress {
        self.undo_transaction()?;
        self.finish(method!(Tx, tx::RollbackOk {}))
    }

    /// The channel is closing.
    pub(super) fn abandon_transaction(&mut self) {
        if self.channel.is_transactional() && self.undo_transaction().is_ok_and(|was_committing| was_committing) {
            self.read_on();
        }
    }

    /// True if a commit was under way.
    fn undo_transaction(&mut self) -> Outcome<bool> {
        let Transaction { settlements, receipts, .. } = self.end_transaction()?;
        let removed = settlements.into_iter().map(|(pending, _)| pending);
        self.shared.outlet.window(self.channel.window).restore(removed, &mut self.cx.hub.local);
        Ok(!receipts.is_empty())
    }

    /// Takes the transaction, and leaves an empty one.
    fn end_transaction(&mut self) -> Outcome<Transaction> {
        let transaction = take(self.transaction()?);
        self.client.allowance.give_back(transaction.held_bytes);
        Ok(transaction)
    }

    fn transaction(&mut self) -> Outcome<&mut Transaction> {
        match &mut self.channel.mode {
            Mode::Transactional(transaction) => Ok(transaction),
            _ => Err(fault!(PreconditionFailed, "channel is not transactional")),
        }
    }

    fn read_on(&mut self) {
        let ports = &mut self.cx.hub.local.ports;
        ports.end_wait(ports.id(self.client.token));
    }
}
