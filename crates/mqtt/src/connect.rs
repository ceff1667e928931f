//! How a connection begins, and takes over a session.

use std::task::Poll;

use corelane_core::access::Grant;
use corelane_core::{CloseReason, ConsumerTerms, OutletId, OutletKind, Party};
use corelane_core::{Cx, Flow, Lazy, Millis, Name, Token, VhostId};
use corelane_wire::mqtt::{self, Connect, Property, ReasonCode, Version};

use crate::flights::Flights;
use crate::inbound::{RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM};
use crate::rights::split_login;
use crate::session::{FOREVER_S, Identity, Presence, Recipient, allowed_expiry_s};
use crate::will::Will;
use crate::{Client, Mqtt};

/// The most deliveries in flight to one client, unless it asks for fewer.
const WINDOW: u16 = 2048;

impl Mqtt {
    /// Reads the first packet. `None` if the connection is accepted, and reading goes on.
    pub(crate) fn read_connect(&mut self, token: Token, input: &mut &[u8], cx: &mut Cx<'_>) -> Option<Flow> {
        let max_bytes = cx.hub.local.node.settings.max_login_bytes;
        let frame = match mqtt::frame(input) {
            Ok(None) => return Some(Flow::Needs(input.len() + 1)),
            Ok(Some(frame)) if frame.is_connect() && frame.total_len <= max_bytes => frame,
            _ => return Some(refuse(token, None, None, &"it did not begin with a CONNECT of an allowed size", cx)),
        };
        let Some(body) = frame.body(input) else { return Some(Flow::Needs(frame.total_len)) };
        let connect = match Connect::parse(frame.first_byte, body) {
            Ok(connect) => connect,
            Err(refusal) => return Some(refuse(token, None, refusal.connack(), &refusal.error, cx)),
        };
        let (local, (vhost, _)) = (&cx.hub.local, split_login(&connect, cx));
        let home_of = |id: &[u8]| vhost.map_or(local.shard, |vhost| local.node.home_of(vhost, id));
        // A client may have chosen an id of this form for itself [MQTT-3.2.2-16].
        let is_unused = |id: &[u8]| vhost.and_then(|vhost| self.find_session(vhost, id)).is_none();
        let client_id = match connect.client_id {
            "" => std::iter::repeat_with(|| format!("corelane-{:x}", local.node.next_serial()))
                .find(|id| home_of(id.as_bytes()) == local.shard && is_unused(id.as_bytes()))
                .map(|id| Name::from(id.as_bytes()))?,
            given => Name::from(given.as_bytes()),
        };
        let home = home_of(&client_id);
        if home != local.shard {
            return Some(Flow::Move(home));
        }
        match self.admit(token, &connect, &client_id, cx) {
            Poll::Pending => Some(Flow::Stopped),
            Poll::Ready(Err((reason, cause))) => {
                Some(refuse(token, Some(&connect), Some((connect.version, reason)), &cause, cx))
            }
            Poll::Ready(Ok((vhost, grant))) => {
                *input = &input[frame.total_len..];
                self.accept(token, &connect, Identity { vhost, client_id, owner: grant.user.name.clone() }, grant, cx);
                None
            }
        }
    }

    fn accept(&mut self, token: Token, connect: &Connect<'_>, identity: Identity, grant: Grant, cx: &mut Cx<'_>) {
        let (vhost, client_id) = (identity.vhost, identity.client_id.clone());
        let asked_expiry_s = match connect.version {
            Version::V5 => connect.session_expiry,
            _ if connect.clean_start => 0,
            _ => FOREVER_S,
        };
        let expiry_s = allowed_expiry_s(asked_expiry_s, cx);
        let mut properties = vec![
            Property::ReceiveMaximum(RECEIVE_MAXIMUM),
            Property::TopicAliasMaximum(TOPIC_ALIAS_MAXIMUM),
            Property::MaximumPacketSize(self.max_packet_bytes as u32),
        ];
        properties.extend(connect.client_id.is_empty().then_some(Property::AssignedClientIdentifier(&client_id)));
        properties.extend((expiry_s != asked_expiry_s).then_some(Property::SessionExpiryInterval(expiry_s)));
        let max_packet_bytes = connect.maximum_packet_size.unwrap_or(u32::MAX).min(mqtt::MAX_PACKET_BYTES as u32);
        if 5 + properties.iter().map(Property::encoded_len).sum::<usize>() > max_packet_bytes as usize {
            refuse(token, Some(connect), None, &"its Maximum Packet Size leaves no room for a CONNACK", cx);
            return;
        }

        let resumed = self.take_over(vhost, &client_id, connect.clean_start, cx);
        let index = resumed.unwrap_or_else(|| {
            let store_id = cx.hub.local.node.next_serial();
            self.begin_session(identity, store_id, expiry_s, cx)
        });
        let will = connect.will.as_ref().map(|will| Box::new(Will::new(will)));
        let session = &mut self.sessions.all[index as usize];
        let outlet = OutletId { kind: OutletKind::Mqtt, index };
        let consumer = cx.hub.consume(None, session.queue, outlet, ConsumerTerms::default());
        let (version, window) = (connect.version, connect.receive_maximum.min(WINDOW));
        let recipient = Recipient {
            token,
            version,
            window,
            max_packet_bytes,
            consumer,
            is_full: false,
            is_subscribing: false,
            transfers: 0,
            is_peer: false,
        };
        (session.presence, session.expiry_s, session.will) = (Presence::Online(recipient), expiry_s, will);
        session.reviewed_for = std::sync::Arc::downgrade(&grant.user);
        session.save(cx);

        let local = &mut cx.hub.local;
        local.ports.write(token, |out| {
            mqtt::write_connack(out.tail(), version, resumed.is_some(), ReasonCode::Success, &properties);
            for packet_id in session.flights.if_used().map(Flights::resend_releases).unwrap_or_default() {
                mqtt::write_pubrel(out.tail(), version, packet_id, ReasonCode::Success);
            }
        });
        local.gate(token);
        local.ports.log_in(token, Millis::from(connect.keep_alive) * 1500);
        local.stats.mqtt_connected.add(1);
        self.clients[token as usize] =
            Some(Client { version, session: index, grant, publisher: Lazy::default(), request: None, is_peer: false });
        self.sessions.attend_groups(index, cx.hub);
        self.begin_owed_replays(token, index, cx);
    }

    /// Ends the client id's earlier connection. Returns its session, if that goes on.
    fn take_over(&mut self, vhost: VhostId, client_id: &Name, clean_start: bool, cx: &mut Cx<'_>) -> Option<u32> {
        let index = self.find_session(vhost, client_id)?;
        match self.sessions.all[index as usize].recipient().map(|recipient| recipient.token) {
            Some(token) => self.expel(token, ReasonCode::SessionTakenOver.into(), cx),
            None => self.handle_session_timer(index, cx),
        }
        self.find_session(vhost, client_id)?;
        if clean_start {
            self.end_session(index, cx);
        }
        (!clean_start).then_some(index)
    }
}

fn refuse(
    token: Token,
    connect: Option<&Connect<'_>>,
    connack: Option<(Version, ReasonCode)>,
    cause: &dyn std::fmt::Display,
    cx: &mut Cx<'_>,
) -> Flow {
    let (party, reason) = connect.map_or((Party::default(), CloseReason::ProtocolError), |connect| {
        let (user, client_id) = (connect.username.unwrap_or_default().as_bytes(), connect.client_id.as_bytes());
        (Party { vhost: None, user, client_id }, CloseReason::LoginRefused)
    });
    cx.hub.local.note_closing(token, party, reason, &format_args!("It was refused: {cause}"));
    let ports = &mut cx.hub.local.ports;
    tracing::info!("refusing an MQTT connection from {}: {cause}", ports.peer(token).address);
    if let Some((version, reason)) = connack {
        ports.write(token, |out| mqtt::write_connack(out.tail(), version, false, reason, &[]));
    }
    ports.close(token);
    Flow::Stopped
}
