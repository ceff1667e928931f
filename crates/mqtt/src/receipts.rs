//! The acknowledgements of what a client publishes, which go out in order and only once they are true.

use corelane_core::keys::Key;
use corelane_core::{Cx, Local, Receipts, Token, Verdict};
use corelane_wire::mqtt::{self, Ack, ReasonCode, Version};

use crate::fault::Fault;
use crate::session::{Received, Session};
use crate::{Client, Mqtt};

/// An acknowledgement, with its packet id.
#[derive(Clone, Copy)]
pub(crate) enum Reply {
    Ack(u16),
    Rec(u16),
    /// A PUBREC for a message that came again, with the session's count of refusals at that time.
    RecAgain(u16, u16),
    Comp(u16, ReasonCode),
}

impl Mqtt {
    pub(crate) fn handle_pubrel(&mut self, token: Token, ack: Ack, cx: &mut Cx<'_>) -> Result<(), Fault> {
        let Some(client) = &mut self.clients[token as usize] else { return Ok(()) };
        let (session, local) = (&mut self.sessions.all[client.session as usize], &mut cx.hub.local);
        let was_known = session.forget_received(ack.packet_id, local);
        let reason = if was_known { ReasonCode::Success } else { ReasonCode::PacketIdentifierNotFound };
        // Once the client has the PUBCOMP it may use the id again, so the release must be on the disk first.
        let verdict = Verdict { ticket: session.is_kept.then(|| local.barrier()), ..Verdict::default() };
        client.answer(token, Reply::Comp(ack.packet_id, reason), verdict, session, local)
    }

    pub(crate) fn send_due_replies(&mut self, token: Token, cx: &mut Cx<'_>) -> Result<(), Fault> {
        let Some(client) = &mut self.clients[token as usize] else { return Ok(()) };
        let (session, local) = (&mut self.sessions.all[client.session as usize], &mut cx.hub.local);
        while let Some((reply, verdict)) =
            client.publisher.if_used().and_then(|publisher| publisher.receipts.pop(local))
        {
            client.publisher.unanswered_qos1 -= u32::from(matches!(reply, Reply::Ack(_)));
            client.send(token, reply, verdict, session, local)?;
        }
        Ok(())
    }

    pub(crate) fn resolve_orphans(&mut self, cx: &mut Cx<'_>) {
        self.orphans.retain_mut(|(index, store_id, receipts)| {
            let session = self.sessions.all.get_mut(*index as usize);
            let Some(session) = session.filter(|session| session.store_id == *store_id) else { return false };
            session.note_refusals(receipts, &mut cx.hub.local);
            !receipts.is_empty()
        });
    }
}

impl Client {
    #[inline]
    pub(crate) fn answer(
        &mut self,
        token: Token,
        reply: Reply,
        verdict: Verdict,
        session: &mut Session,
        local: &mut Local,
    ) -> Result<(), Fault> {
        if self.publisher.receipts.is_due(&verdict) {
            return self.send(token, reply, verdict, session, local);
        }
        self.publisher.unanswered_qos1 += u32::from(matches!(reply, Reply::Ack(_)));
        self.publisher.receipts.push(reply, verdict);
        local.ports.await_receipts(token);
        Ok(())
    }

    #[inline]
    fn send(
        &self,
        token: Token,
        reply: Reply,
        verdict: Verdict,
        session: &mut Session,
        local: &mut Local,
    ) -> Result<(), Fault> {
        let is_refused = match reply {
            Reply::Rec(packet_id) if verdict.refused => {
                session.refuse_received(packet_id, verdict, local);
                true
            }
            // The id is also gone if the client has released it meanwhile.
            Reply::RecAgain(id, refusals) => {
                refusals != session.rare.refusals && !matches!(session.rare.received.get(&id), Some(Received::Routed))
            }
            _ => verdict.refused,
        };
        let (version, reason) = match (self.version, is_refused) {
            (Version::V5, true) => {
                // The refusal ends the exchange.
                if let Reply::Rec(packet_id) | Reply::RecAgain(packet_id, _) = reply {
                    session.forget_received(packet_id, local);
                    // The client may then use the id again, so the disk must have forgotten it first.
                    if session.is_kept {
                        local.gate(token);
                    }
                }
                (Version::V5, ReasonCode::QuotaExceeded)
            }
            // MQTT 3 has no way to say no.
            (_, true) => return Err(ReasonCode::QuotaExceeded.into()),
            (version, false) if verdict.routed => (version, ReasonCode::Success),
            (version, false) => (version, ReasonCode::NoMatchingSubscribers),
        };
        local.ports.write(token, |out| match reply {
            Reply::Ack(packet_id) => mqtt::write_puback(out.tail(), version, packet_id, reason),
            Reply::Rec(packet_id) | Reply::RecAgain(packet_id, _) => {
                mqtt::write_pubrec(out.tail(), version, packet_id, reason)
            }
            Reply::Comp(packet_id, reason) => mqtt::write_pubcomp(out.tail(), version, packet_id, reason),
        });
        Ok(())
    }
}

impl Session {
    /// A QoS 2 message that is refused after its connection has ended must not pass for routed when it comes again.
    pub(crate) fn note_refusals(&mut self, receipts: &mut Receipts<Reply>, local: &mut Local) {
        while let Some((reply, verdict)) = receipts.pop(local) {
            if let (Reply::Rec(packet_id), true) = (reply, verdict.refused) {
                self.refuse_received(packet_id, verdict, local);
            }
        }
    }

    fn refuse_received(&mut self, packet_id: u16, verdict: Verdict, local: &mut Local) {
        self.rare.refusals = self.rare.refusals.wrapping_add(1);
        let refusers = verdict.ticket.map_or(&[][..], |ticket| local.refusers(ticket));
        match self.rare.received.get_mut(&packet_id) {
            Some(received) if !refusers.is_empty() => *received = Received::Refused(refusers.to_vec()),
            _ => _ = self.forget_received(packet_id, local),
        }
    }

    /// True if the packet id was in use.
    fn forget_received(&mut self, packet_id: u16, local: &mut Local) -> bool {
        let was_known = self.rare.received.remove(&packet_id).is_some();
        if was_known && self.is_kept {
            local.journal.delete_prefix(&Key::prefix_of_landed(self.store_id, packet_id));
        }
        was_known
    }
}
