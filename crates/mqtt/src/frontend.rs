//! One shard's MQTT connections, as the shard drives them: which file each packet and each event goes to.

use corelane_core::{Answer, Cx, Event, Farewell, Flow, Frontend, Outlet, Skim, Token};
use corelane_wire::mqtt::{self, Frame, Packet, Publish, ReasonCode, Version};

use crate::Mqtt;
use crate::fault::Fault;

impl Mqtt {
    #[inline]
    fn read_packets(
        &mut self,
        token: Token,
        version: Version,
        input: &mut &[u8],
        cx: &mut Cx<'_>,
    ) -> Result<Flow, Fault> {
        while cx.hub.local.ports.may_read(token) {
            let Some(frame) = mqtt::frame(input)? else { return Ok(Flow::Needs(input.len() + 1)) };
            if frame.total_len > self.max_packet_bytes {
                return Err(ReasonCode::PacketTooLarge.into());
            }
            let Some(body) = frame.body(input) else { return Ok(Flow::Needs(frame.total_len)) };
            *input = &input[frame.total_len..];
            if frame.is_publish() {
                self.handle_publish(token, &Publish::parse(version, frame.first_byte, body)?, cx)?;
            } else {
                self.handle_packet(token, Packet::parse(version, frame.first_byte, body)?, cx)?;
            }
        }
        Ok(Flow::Stopped)
    }

    #[inline]
    fn handle_packet(&mut self, token: Token, packet: Packet<'_>, cx: &mut Cx<'_>) -> Result<(), Fault> {
        match packet {
            Packet::Publish(publish) => self.handle_publish(token, &publish, cx),
            Packet::PubAck(ack) => self.handle_puback(token, ack, cx),
            Packet::PubRec(ack) => self.handle_pubrec(token, ack, cx),
            Packet::PubRel(ack) => self.handle_pubrel(token, ack, cx),
            Packet::PubComp(ack) => self.handle_pubcomp(token, ack, cx),
            Packet::Subscribe(subscribe) => self.handle_subscribe(token, &subscribe, cx),
            Packet::Unsubscribe(unsubscribe) => self.handle_unsubscribe(token, &unsubscribe, cx),
            Packet::Disconnect(disconnect) => self.handle_disconnect(token, &disconnect, cx),
            // No authentication method is ever agreed [MQTT-4.12.0-7].
            Packet::Auth(_) => Err(ReasonCode::ProtocolError.into()),
            Packet::PingReq => {
                cx.hub.local.ports.write(token, |out| mqtt::write_pingresp(out.tail()));
                Ok(())
            }
        }
    }

    /// Serves a packet if it only answers the router or keeps the connection alive.
    fn serve_out_of_turn(&mut self, token: Token, frame: Frame, body: &[u8], cx: &mut Cx<'_>) -> Option<Skim> {
        if frame.is_publish() {
            return Some(Skim::Kept(frame.total_len));
        }
        let packet = Packet::parse(self.client(token)?.version, frame.first_byte, body).ok()?;
        if !matches!(packet, Packet::PubAck(_) | Packet::PubRec(_) | Packet::PubComp(_) | Packet::PingReq) {
            return Some(Skim::Kept(frame.total_len));
        }
        self.handle_packet(token, packet, cx).ok().map(|()| Skim::Served(frame.total_len))
    }
}

impl Frontend for Mqtt {
    fn outlet(&mut self) -> &mut dyn Outlet {
        &mut self.sessions
    }

    fn handle_open(&mut self, token: Token, _: &mut Cx<'_>) {
        if self.clients.len() <= token as usize {
            self.clients.resize_with(token as usize + 1, || None);
        }
    }

    fn handle_input(&mut self, token: Token, input: &mut &[u8], cx: &mut Cx<'_>) -> Flow {
        if self.client(token).is_none()
            && let Some(flow) = self.read_connect(token, input, cx)
        {
            return flow;
        }
        let Some(version) = self.client(token).map(|client| client.version) else { return Flow::Stopped };
        self.read_packets(token, version, input, cx).unwrap_or_else(|fault| {
            self.expel(token, fault, cx);
            Flow::Stopped
        })
    }

    fn skim(&mut self, token: Token, input: &[u8], cx: &mut Cx<'_>) -> Skim {
        let whole = mqtt::frame(input).ok().flatten().and_then(|frame| Some((frame, frame.body(input)?)));
        whole.and_then(|(frame, body)| self.serve_out_of_turn(token, frame, body, cx)).unwrap_or(Skim::Stop)
    }

    fn handle_event(&mut self, event: Event, cx: &mut Cx<'_>) {
        match event {
            Event::Answer(token, answer) => self.continue_request(token, matches!(answer, Answer::Stale), cx),
            Event::Cancelled(outlet, consumer) => self.rejoin(outlet, consumer, cx),
            Event::SessionDeleted(index, queue) => self.handle_session_deleted(index, queue, cx),
            Event::FindSession { asker, vhost, client_id, qos } => {
                let index = self.find_session(vhost, &client_id);
                let view = index.and_then(|index| self.sessions.all[index as usize].view(qos));
                cx.hub.local.answer(asker, Answer::Session(view));
            }
            Event::RightsChanged(_) => self.review_rights(cx),
            // MQTT has no way to say so.
            Event::Blocked(..) => {}
        }
    }

    fn handle_receipts(&mut self, token: Token, cx: &mut Cx<'_>) -> bool {
        if let Err(fault) = self.send_due_replies(token, cx) {
            self.expel(token, fault, cx);
        }
        self.continue_replays(token, cx)
            || self.client(token).is_some_and(|client| !client.publisher.receipts.is_empty())
    }

    fn handle_room(&mut self, token: Token, cx: &mut Cx<'_>) {
        if let Some(index) = self.client(token).map(|client| client.session) {
            self.sessions.resume(index, cx.hub);
        }
    }

    fn handle_timer(&mut self, _: Token, _: &mut Cx<'_>) {}

    fn handle_farewell(&mut self, token: Token, why: Farewell, cx: &mut Cx<'_>) {
        let reason = match why {
            Farewell::Silence => ReasonCode::KeepAliveTimeout,
            Farewell::Evicted => ReasonCode::AdministrativeAction,
            Farewell::Shutdown => ReasonCode::ServerShuttingDown,
        };
        self.expel(token, reason.into(), cx);
    }

    fn handle_closed(&mut self, token: Token, cx: &mut Cx<'_>) {
        self.depart(token, cx);
    }
}
