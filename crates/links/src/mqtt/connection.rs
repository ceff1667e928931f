//! Serves one connection, from its CONNACK until it ends.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use corelane_mqtt::peer;
use corelane_wire::mqtt::client::ServerPacket;
use corelane_wire::mqtt::{self, Publish, ReasonCode};

use super::Session;
use super::ending::Ending;
use super::keepalive::Keepalive;
use super::login::{GREETING_PACKET_ID, Terms};
use super::outbound::Outbound;
use super::socket::{Progress, Socket};
use crate::link::Link;

/// The link is up once its greeting and its subscriptions are answered, or else after this time.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// RabbitMQ never answers an MQTT 3 message that a queue has rejected. Only a new connection may send it again.
const CONFIRM_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Connection<'a> {
    link: &'a mut Link,
    session: &'a mut Session,
    socket: Socket,
    terms: Terms,
    outbound: Outbound,
    keepalive: Keepalive,
    awaits_greeting: bool,
    /// `None` once the link is up.
    settles_by: Option<Instant>,
    trail: Vec<u8>,
    now: Instant,
}

impl<'a> Connection<'a> {
    pub fn new(link: &'a mut Link, session: &'a mut Session, socket: Socket, mut terms: Terms) -> Self {
        let now = Instant::now();
        terms.max_qos = terms.max_qos.min(session.suspicion.max_qos());
        session.inbound.handle_login(&terms);
        session.subscriptions.handle_login(&terms);
        match terms.has_session {
            Some(false) => session.echoes.clear(),
            _ => session.echoes.restart_clock(now),
        }
        Self {
            link,
            session,
            socket,
            terms,
            outbound: Outbound::new(terms, now),
            keepalive: Keepalive::new(terms.keepalive, now),
            awaits_greeting: terms.has_greeted,
            settles_by: Some(now + SETTLING_TIME),
            trail: Vec::new(),
            now,
        }
    }

    pub async fn serve(mut self) -> Ending {
        let Err(ending) = self.exchange().await;
        let (session, now) = (self.session, Instant::now());
        let is_spurned = self.awaits_greeting && self.settles_by.is_some() && matches!(ending, Ending::Closed);
        session.spurned_greetings = if is_spurned { session.spurned_greetings + 1 } else { 0 };
        session.subscriptions.handle_close(ending.may_be_refusal() && !is_spurned, now);
        self.outbound.handle_ending(&ending, session, now);
        ending
    }

    async fn exchange(&mut self) -> Result<std::convert::Infallible, Ending> {
        self.handle_wishes();
        self.handle_input()?;
        let mut alarm = pin!(sleep_until(self.now));
        loop {
            self.poll_output();
            self.session.inbound.begin_submission();
            let deadline = self.deadline();
            if deadline < alarm.deadline() || alarm.is_elapsed() {
                alarm.as_mut().reset(deadline);
            }
            let may_read = self.session.inbound.has_room();
            let mut progress = None;
            tokio::select! {
                outcome = self.socket.exchange(may_read) => progress = Some(outcome?),
                () = self.session.inbound.submit() => self.session.inbound.write_receipts(&mut self.socket.output),
                Some(shipment) = self.link.shipments.recv(), if self.settles_by.is_none() => {
                    self.outbound.handle_shipment(shipment);
                }
                Ok(()) = self.link.wishes.changed() => self.handle_wishes(),
                () = &mut alarm => {}
            }
            self.now = Instant::now();
            match progress {
                Some(Progress::Read) => self.handle_input()?,
                Some(Progress::Wrote) => self.keepalive.handle_write(self.now, self.socket.is_flushed()),
                None => {}
            }
            if !may_read {
                self.keepalive.excuse(self.now);
                self.session.echoes.restart_clock(self.now);
            }
            self.session.subscriptions.handle_time(self.now);
            self.keepalive.handle_time(self.now, &mut self.socket.output)?;
        }
    }

    fn deadline(&self) -> Instant {
        let trial = self.outbound.deadline(&self.session.suspicion, self.now);
        let others =
            [self.settles_by, self.session.subscriptions.deadline(), self.session.inbound.deadline(self.now), trial];
        others.into_iter().flatten().fold(self.keepalive.deadline(), Instant::min)
    }

    fn poll_output(&mut self) {
        self.session.subscriptions.poll_requests(&mut self.socket.output);
        let is_settled = !self.awaits_greeting && self.session.subscriptions.is_settled();
        if self.settles_by.take_if(|by| is_settled || *by <= self.now).is_some() {
            self.link.health.report_up();
        }
        if self.socket.is_flushed() && self.outbound.poll_output(self.session, self.now, &mut self.socket.output) {
            self.keepalive.ping(self.now, &mut self.socket.output);
        }
    }

    fn handle_wishes(&mut self) {
        let wishes = self.link.wishes.borrow_and_update();
        self.session.subscriptions.handle_wishes(&wishes.subscriptions);
        self.outbound.publisher.needs_trails = wishes.needs_trails;
    }

    fn handle_input(&mut self) -> Result<(), Ending> {
        self.keepalive.excuse(self.now);
        // A message must not be ignored for want of a route that has just been added.
        if self.link.wishes.has_changed().unwrap_or(false) {
            self.handle_wishes();
        }
        while let Some((first_byte, body)) = self.socket.take_packet()? {
            self.handle_packet(ServerPacket::parse(self.terms.version, first_byte, &body)?)?;
        }
        self.session.inbound.count_dropped();
        Ok(())
    }

    fn handle_packet(&mut self, packet: ServerPacket<'_>) -> Result<(), Ending> {
        let (session, out, now) = (&mut *self.session, &mut self.socket.output, self.now);
        match packet {
            ServerPacket::Publish(publish) => self.handle_publish(publish),
            ServerPacket::IllegalPublish { qos, packet_id, error } => {
                session.inbound.ignore_illegal(qos, packet_id, error)
            }
            ServerPacket::PubRel(ack) => session.inbound.handle_pubrel(ack.packet_id, out),
            // Mosquitto passes a message on only when it is released, so the PUBCOMP is what confirms it.
            ServerPacket::PubRec(ack) if !ack.reason.is_error() => {
                session.suspicion.handle_pubrec();
                mqtt::write_pubrel(out, self.terms.version, ack.packet_id, ReasonCode::Success);
            }
            ServerPacket::PubAck(ack) | ServerPacket::PubRec(ack) | ServerPacket::PubComp(ack) => {
                self.outbound.handle_answer(ack, session, now);
            }
            ServerPacket::SubAck(ack) => session.subscriptions.handle_suback(ack, now),
            ServerPacket::UnsubAck(GREETING_PACKET_ID) => self.awaits_greeting = false,
            ServerPacket::UnsubAck(packet_id) => session.subscriptions.handle_unsuback(packet_id),
            ServerPacket::PingResp => return self.handle_pong(),
            ServerPacket::Disconnect(reason) => return Err(Ending::Disconnected(reason)),
            ServerPacket::ConnAck { .. } => return Err(Ending::MisplacedConnAck),
        }
        Ok(())
    }

    fn handle_pong(&mut self) -> Result<(), Ending> {
        let Some(pinged_at) = self.keepalive.handle_pong() else { return Ok(()) };
        self.outbound.handle_pong();
        // A corelane answers pings while it holds a publisher back, and confirms in the end.
        let since = self.outbound.flights.oldest_since().filter(|_| !self.outbound.publisher.is_peer);
        if since.is_some_and(|since| since + CONFIRM_PATIENCE < pinged_at) { Err(Ending::Unconfirmed) } else { Ok(()) }
    }

    fn handle_publish(&mut self, publish: Publish<'_>) {
        let (Session { inbound, subscriptions, echoes, .. }, is_peer) =
            (&mut *self.session, &mut self.outbound.publisher.is_peer);
        if self.awaits_greeting && publish.topic == peer::WELCOME {
            (*is_peer, self.awaits_greeting) = (true, false);
            return;
        }
        let (trail, topic) = match is_peer {
            true => peer::split_trail(publish.topic, &mut self.trail),
            false => (&[][..], publish.topic),
        };
        let (publish, routes) = (Publish { topic, ..publish }, subscriptions.routes_for(topic));
        if inbound.is_repeat(&publish) || routes.is_empty() {
            return inbound.ignore(publish.qos, publish.packet_id);
        }
        let remembered = echoes.take(topic, publish.payload, self.now);
        inbound.take(&publish, remembered.as_deref().unwrap_or(trail), routes);
    }
}
