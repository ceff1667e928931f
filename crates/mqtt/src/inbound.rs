//! What a client publishes: checking it, and handing it to the core.

use bstr::ByteSlice;
use corelane_core::{CloseReason, Cx, Message, NEVER, Once, Protocol, Settings, Token, Verdict};
use corelane_wire::mqtt::{Properties, Property, Publish, QoS, ReasonCode, Version};

use crate::fault::Fault;
use crate::receipts::Reply;
use crate::session::{Received, after_seconds};
use crate::{Mqtt, peer};

/// The most QoS 1 and 2 publishes that an MQTT 5 client may have in flight.
pub(crate) const RECEIVE_MAXIMUM: u16 = 1024;
pub(crate) const TOPIC_ALIAS_MAXIMUM: u16 = 256;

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
}
