//! Publisher confirms, in the order of the publishes, with one frame for each run of them.

use corelane_core::{Local, Receipts, Token, Verdict};
use corelane_wire::amqp::{write_ack, write_nack};

use super::{Call, Mode, Progress, unless};
use crate::client::method;
use crate::fault::fault;

/// Publishes are numbered from 1, and `confirmed <= accepted <= published`.
#[derive(Default)]
pub struct Confirms {
    published: u64,
    /// Those up to this have been accepted, or the client has heard otherwise.
    accepted: u64,
    /// The client has heard about those up to this.
    confirmed: u64,
    /// The verdicts on those after `accepted`.
    receipts: Receipts<()>,
}

impl Confirms {
    #[inline]
    pub fn is_owing(&self) -> bool {
        self.confirmed < self.published
    }

    pub fn owed(&self) -> u64 {
        self.published - self.confirmed
    }

    #[inline]
    pub fn add(&mut self, verdict: Verdict) {
        self.published += 1;
        if self.receipts.is_due(&verdict) && !verdict.refused {
            self.accepted += 1;
        } else {
            self.receipts.push((), verdict);
        }
    }

    /// Sends what is due. True if more is owed.
    pub fn send(&mut self, token: Token, channel: u16, local: &mut Local) -> bool {
        while let Some(((), verdict)) = self.receipts.pop(local) {
            if verdict.refused {
                self.send_acks(token, channel, local);
                self.confirmed += 1;
                local.ports.write(token, |out| write_nack(out.tail(), channel, self.confirmed, false));
            }
            self.accepted += 1;
        }
        self.send_acks(token, channel, local);
        self.is_owing()
    }

    fn send_acks(&mut self, token: Token, channel: u16, local: &mut Local) {
        let count = self.accepted - std::mem::replace(&mut self.confirmed, self.accepted);
        if count > 0 {
            local.ports.write(token, |out| write_ack(out.tail(), channel, self.accepted, count > 1));
        }
    }
}

impl Call<'_, '_> {
    pub(super) fn select_confirms(&mut self, nowait: bool) -> Progress {
        match self.channel.mode {
            Mode::Plain => self.channel.mode = Mode::Confirming(Confirms::default()),
            Mode::Confirming(_) => {}
            Mode::Transactional(_) => return Err(fault!(PreconditionFailed, "cannot switch from tx to confirm mode")),
        }
        self.finish(unless(nowait, method!(Confirm, confirm::SelectOk {})))
    }
}
