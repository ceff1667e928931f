//! Deliveries to a client, and its acknowledgements of them.

use corelane_core::{
    Cx, Delivery, DropReason, DropSite, Hub, Local, Millis, NEVER, Offer, Outlet, Protocol, Settlement, Stored, Token,
    dots, split_shared,
};
use corelane_wire::mqtt::{self, Ack, Property, PublishHead, QoS, ReasonCode, Version};

use crate::fault::Fault;
use crate::flights::{Awaiting, Flight};
use crate::group::{MEMBER_BIT, Transfer};
use crate::session::Presence;
use crate::{Mqtt, Sessions};

/// A message that must go at once or not at all still has to cross a lane.
const LANE_GRACE_MS: Millis = 500;

impl Outlet for Sessions {
    fn offer(&mut self, outlet: u32, delivery: &Delivery<'_>, local: &mut Local) -> Offer {
        let member = (outlet & MEMBER_BIT != 0).then(|| &self.members[(outlet ^ MEMBER_BIT) as usize]);
        let session = &mut self.all[member.map_or(outlet, |member| member.session) as usize];
        let Presence::Online(recipient) = &mut session.presence else { return Offer::Full };
        let (message, is_own) = (delivery.message, member.is_none());
        let (mut qos, mut retain) = (message.meta.qos, message.meta.retain);
        if let Some(member) = member {
            // It may have waited here, out of sight of a group on another shard [MQTT-3.3.2-5].
            if local.now.saturating_sub(message.meta.expires_at) > LANE_GRACE_MS {
                let site = DropSite { vhost: session.vhost, topic: message.name, destination: &member.name };
                local.count_drop(DropReason::Expired, site);
                return Offer::Settled;
            }
            (qos, retain) = (qos.min(member.terms.max_qos), retain && member.terms.keeps_retain_flag);
        }
        let in_flight = session.flights.sent() + if is_own { 0 } else { recipient.transfers.into() };
        // A group must not fill the window while the session still has flights to take up.
        let is_shut_out =
            in_flight >= recipient.window.into() || (!is_own && session.flights.has_unsent() && in_flight > 0);
        if (qos != QoS::AtMostOnce && is_shut_out) || recipient.is_subscribing || !local.ports.has_room(recipient.token)
        {
            recipient.is_full = true;
            return Offer::Full;
        }

        let own_properties = &mut self.own_properties;
        own_properties.clear();
        if let Some(id) = member.map(|member| member.terms.subscription_id).filter(|&id| id != 0) {
            Property::SubscriptionIdentifier(id).write(own_properties);
        }
        if let Some(member) = member.filter(|_| qos == QoS::ExactlyOnce && session.is_kept) {
            let mut copy = corelane_core::Message { subscription_ids: own_properties, ..*message };
            copy.meta.retain = retain;
            recipient.transfers += 1;
            self.transfers.push(Transfer::new(member, session.queue, delivery.id, Stored::new(&copy)));
            return Offer::Unacked;
        }
        let (mut topic, properties) = if recipient.version == Version::V5 {
            own_properties.extend_from_slice(message.subscription_ids);
            if message.meta.expires_at != NEVER {
                let left_s = message.meta.expires_at.saturating_sub(local.now).div_ceil(1000);
                Property::MessageExpiryInterval(left_s.try_into().unwrap_or(u32::MAX)).write(own_properties);
            }
            self.translator.for_mqtt_5(message)
        } else {
            (self.translator.topic(message), &[][..])
        };
        if session.has_dotted_filter && message.meta.origin == Protocol::Amqp {
            let filter = match member {
                Some(member) => split_shared(&member.name).map(|(_, filter)| filter),
                None => session.subscriptions.dotted_filter_for(topic),
            };
            topic = filter.and_then(|filter| dots::restore(filter, topic, &mut self.dotted_topic)).unwrap_or(topic);
        }
        let sent_topic = match recipient.is_peer {
            true => self.peer_topics.with_trail(session.vhost, message.trail, topic),
            false => topic,
        };
        let (token, payload_len) = (recipient.token, message.body.len());
        let properties = [properties, own_properties];
        let mut head = PublishHead {
            version: recipient.version,
            qos,
            retain,
            dup: false,
            packet_id: 0,
            topic: sent_topic,
            properties,
            payload_len,
        };
        if head.packet_len() > recipient.max_packet_bytes as usize {
            let site = DropSite { vhost: session.vhost, topic, destination: &session.client_id };
            local.count_drop(DropReason::TooLargeForSubscriber, site);
            return Offer::Settled;
        }

        // A session that ends with its connection never needs a message again.
        let keeper = (qos != QoS::AtMostOnce && (session.is_kept || !is_own)).then_some(delivery.queue);
        if qos != QoS::AtMostOnce {
            let resent =
                (is_own && session.flights.has_unsent()).then(|| session.take_up(delivery.id, local)).flatten();
            head.dup = resent.is_some() || (is_own && qos == QoS::AtLeastOnce && delivery.earlier_deliveries > 0);
            head.packet_id = resent.unwrap_or_else(|| {
                let awaiting = if qos == QoS::AtLeastOnce { Awaiting::Ack } else { Awaiting::Rec };
                session.flights.begin(awaiting, keeper, delivery.id)
            });
            if qos == QoS::ExactlyOnce && session.is_kept && resent.is_none() {
                session.save_flight(head.packet_id, Awaiting::Rec, delivery.id, local);
                local.gate(token);
            }
        }
        local.ports.count_sent(token);
        local.ports.write(token, |out| {
            head.write(out.tail());
            message.write_body(0..payload_len, out);
        });
        if keeper.is_some() { Offer::Unacked } else { Offer::Settled }
    }
}

impl Sessions {
    /// Asks for more deliveries, if any were refused.
    #[inline]
    pub(crate) fn resume(&mut self, index: u32, hub: &mut Hub) {
        let session = &mut self.all[index as usize];
        if let Some(recipient) = session.recipient().filter(|recipient| recipient.is_full) {
            recipient.is_full = false;
            hub.resume(recipient.consumer);
            let members = session.members(&self.members);
            members.filter_map(|member| member.consumer).for_each(|consumer| hub.resume(consumer));
        }
    }

    /// The connection has ended: what it has not acknowledged goes back to the queues.
    pub(crate) fn stop_delivering(&mut self, index: u32, hub: &mut Hub) {
        let session = &mut self.all[index as usize];
        session.recipient().into_iter().for_each(|recipient| hub.cancel(recipient.consumer));
        for &member in &session.rare.memberships {
            self.members[member as usize].consumer.take().into_iter().for_each(|consumer| hub.cancel(consumer));
        }
        let (own, site) =
            (session.queue, DropSite { vhost: session.vhost, topic: &[], destination: &session.client_id });
        let Some(flights) = session.flights.if_used() else { return };
        flights.interrupt(|flight| match flight.queue {
            None => true,
            // No other member gets a QoS 2 message whose delivery has begun [MQTT-4.8.2-5].
            Some(group) if group != own && flight.awaiting == Awaiting::Rec => {
                hub.local.count_drop(DropReason::QueueGone, site);
                hub.settle(group, flight.id, Settlement::Ack);
                false
            }
            Some(queue) => {
                hub.settle(queue, flight.id, Settlement::Requeue);
                queue == own
            }
        });
        flights.shrink(&mut hub.local);
    }
}

impl Mqtt {
    #[inline]
    pub(crate) fn handle_puback(&mut self, token: Token, ack: Ack, cx: &mut Cx<'_>) -> Result<(), Fault> {
        self.end_flight(token, ack.packet_id, Awaiting::Ack, cx.hub)
    }

    pub(crate) fn handle_pubcomp(&mut self, token: Token, ack: Ack, cx: &mut Cx<'_>) -> Result<(), Fault> {
        self.end_flight(token, ack.packet_id, Awaiting::Comp, cx.hub)
    }

    pub(crate) fn handle_pubrec(&mut self, token: Token, ack: Ack, cx: &mut Cx<'_>) -> Result<(), Fault> {
        if ack.reason.is_error() {
            return self.end_flight(token, ack.packet_id, Awaiting::Rec, cx.hub);
        }
        let Some(client) = &self.clients[token as usize] else { return Ok(()) };
        let session = &mut self.sessions.all[client.session as usize];
        // The PUBLISH is about to be sent again, and a PUBREL now would make the client take it twice.
        if session.flights.is_unsent(ack.packet_id) {
            return Ok(());
        }
        let reason = match session.flights.find(ack.packet_id) {
            Some((_, Flight { awaiting: Awaiting::Ack, .. })) => return Err(ReasonCode::ProtocolError.into()),
            Some((_, flight)) => {
                let id = flight.id;
                flight.awaiting = Awaiting::Comp;
                flight.queue.take().into_iter().for_each(|queue| cx.hub.settle(queue, id, Settlement::Ack));
                if session.is_kept {
                    session.save_flight(ack.packet_id, Awaiting::Comp, id, &mut cx.hub.local);
                    cx.hub.local.gate(token);
                }
                ReasonCode::Success
            }
            None => ReasonCode::PacketIdentifierNotFound,
        };
        cx.hub.local.ports.write(token, |out| mqtt::write_pubrel(out.tail(), client.version, ack.packet_id, reason));
        Ok(())
    }

    #[inline]
    fn end_flight(&mut self, token: Token, packet_id: u16, expected: Awaiting, hub: &mut Hub) -> Result<(), Fault> {
        let Some(index) = self.client(token).map(|client| client.session) else { return Ok(()) };
        let session = &mut self.sessions.all[index as usize];
        let Some((place, &mut flight)) = session.flights.find(packet_id) else { return Ok(()) };
        if flight.awaiting != expected {
            return Err(ReasonCode::ProtocolError.into());
        }
        session.flights.end(place, &mut hub.local);
        if let Some(queue) = flight.queue {
            hub.settle(queue, flight.id, Settlement::Ack);
        }
        if expected != Awaiting::Ack {
            session.forget_flight(packet_id, &mut hub.local);
        }
        self.sessions.resume(index, hub);
        Ok(())
    }
}
