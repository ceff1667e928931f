//! What a client publishes, and the acknowledgements that it gets.

use bstr::ByteSlice;
use corelane_core::keys::Key;
use corelane_core::{CloseReason, Cx, Local, Message, NEVER, Once, Protocol, Receipts, Settings, Token, Verdict};
use corelane_wire::mqtt::{self, Ack, Properties, Property, Publish, QoS, ReasonCode, Version};

use crate::session::{Received, Session, after_seconds};
use crate::{Client, Fault, Mqtt, peer};

/// The most QoS 1 and 2 publishes that an MQTT 5 client may have in flight.
pub(crate) const RECEIVE_MAXIMUM: u16 = 1024;
pub(crate) const TOPIC_ALIAS_MAXIMUM: u16 = 256;

/// An acknowledgement, with its packet id.
#[derive(Clone, Copy)]
pub(crate) enum Reply {
    Ack(u16),
    Rec(u16),
    /// A PUBREC for a message that came again, with the session's count of refusals at that time.
    RecAgain(u16, u16),
    Comp(u16, ReasonCode),
}

/// The properties that go on to subscribers. The expiry comes first, where a delivery can leave it out.
#[inline]
pub(crate) fn forward<'a>(properties: Properties<'_>, expiry_s: Option<u32>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    if !properties.is_empty() {
        expiry_s.into_iter().for_each(|expiry_s| Property::MessageExpiryInterval(expiry_s).write(buffer));
        properties.write_forwarded(buffer);
    }
    buffer
}

#[inline]
pub(crate) fn is_too_deep(name: &[u8], settings: &Settings) -> bool {
    let most = settings.max_topic_levels;
    name.len() >= most && name.iter().filter(|&&byte| byte == b'/').count() >= most
}

#[inline]
pub fn check_limits(topic: &[u8], payload: &[u8], settings: &Settings) -> Result<(), ReasonCode> {
    if payload.len() > settings.max_message_bytes {
        Err(ReasonCode::PacketTooLarge)
    } else if is_too_deep(topic, settings) {
        Err(ReasonCode::TopicNameInvalid)
    } else if topic.starts_with(corelane_core::translate::SYS_PREFIX) {
        Err(ReasonCode::NotAuthorized)
    } else {
        Ok(())
    }
}

/// Sets an alias or looks it up.
#[cold]
fn resolve_alias<'a>(aliases: &'a mut Vec<Box<[u8]>>, alias: u16, topic: &[u8]) -> Result<&'a [u8], ReasonCode> {
    if alias > TOPIC_ALIAS_MAXIMUM {
        return Err(ReasonCode::TopicAliasInvalid);
    }
    let index = usize::from(alias - 1);
    if !topic.is_empty() {
        aliases.resize(aliases.len().max(index + 1), Box::default());
        if *aliases[index] != *topic {
            aliases[index] = topic.into();
        }
    }
    aliases.get(index).map(|topic| &**topic).filter(|topic| !topic.is_empty()).ok_or(ReasonCode::ProtocolError)
}

impl Mqtt {
    #[inline]
    pub(crate) fn handle_publish(&mut self, token: Token, packet: &Publish<'_>, cx: &mut Cx<'_>) -> Result<(), Fault> {
        let Some(client) = &mut self.clients[token as usize] else { return Ok(()) };
        let (local, index, packet_id) = (&mut cx.hub.local, client.session as usize, packet.packet_id);
        let session = &mut self.sessions.all[index];
        let is_limited = packet.qos != QoS::AtMostOnce && client.version == Version::V5;
        let mut in_flight =
            if is_limited { client.publisher.unanswered_qos1 as usize + session.rare.received.len() } else { 0 };
        let topic = match packet.topic_alias {
            None => packet.topic,
            Some(alias) => resolve_alias(&mut client.publisher.aliases, alias, packet.topic)?,
        };
        let (trail, topic) = if client.is_peer { peer::split_trail(topic, &mut self.trail) } else { (&[][..], topic) };
        check_limits(topic, packet.payload, &local.node.settings)?;

        let exchange = local.node.settings.mqtt_exchange.as_bytes();
        if client.grant.check_publish(exchange, topic, Protocol::Mqtt).is_err() {
            let why = format!("It published to {:?}, which its user may not write", topic.as_bstr());
            local.note_closing(token, session.party(), CloseReason::NotPermitted, &why);
            return Err(ReasonCode::NotAuthorized.into());
        }
        local.ports.count_received(token);

        let mut once = None;
        if packet.qos == QoS::ExactlyOnce {
            let (landed, refusers) = match session.rare.received.insert(packet_id, Received::Routed) {
                Some(Received::Refused(refusers)) if packet.dup => (Vec::new(), refusers),
                // A client that has given up on a refused message may use its id for another.
                None | Some(Received::Refused(_)) => Default::default(),
                Some(Received::Interrupted(landed)) => {
                    in_flight = 0;
                    (landed, Vec::new())
                }
                Some(Received::Routed) => {
                    let verdict = Verdict { routed: true, refused: false, ticket: Some(local.barrier()) };
                    return client.answer(
                        token,
                        Reply::RecAgain(packet_id, session.rare.refusals),
                        verdict,
                        session,
                        local,
                    );
                }
            };
            once = session.is_kept.then_some(Once { store_id: session.store_id, packet_id, landed, refusers });
        }
        if in_flight >= RECEIVE_MAXIMUM.into() {
            if packet.qos == QoS::ExactlyOnce {
                session.rare.received.remove(&packet_id);
            }
            return Err(ReasonCode::ReceiveMaximumExceeded.into());
        }

        let shared = local.share_body(packet.payload);
        let mut message = Message { shared: shared.as_ref(), ..Message::new(Protocol::Mqtt, topic, packet.payload) };
        message.trail = trail;
        message.properties = forward(packet.properties, packet.message_expiry, &mut self.forwarded);
        message.meta.expires_at = packet.message_expiry.map_or(NEVER, |expiry_s| after_seconds(local.now, expiry_s));
        (message.meta.qos, message.meta.retain) = (packet.qos, packet.retain);
        let publish = corelane_core::Publish {
            publisher: Some(local.ports.id(token)),
            session: Some(session.queue),
            once: once.as_ref(),
            user: Some(&client.grant.user),
            ..corelane_core::Publish::new(session.vhost, message)
        };
        let verdict = cx.hub.publish(&publish, cx.topology, &mut self.sessions.outlets(cx.other)).unwrap_or_default();
        let reply = match packet.qos {
            QoS::AtMostOnce => return Ok(()),
            QoS::AtLeastOnce => Reply::Ack(packet_id),
            QoS::ExactlyOnce => Reply::Rec(packet_id),
        };
        let (session, local) = (&mut self.sessions.all[index], &mut cx.hub.local);
        client.answer(token, reply, verdict, session, local)
    }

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
    fn answer(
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
