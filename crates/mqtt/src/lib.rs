//! MQTT 3.1, 3.1.1 and 5: the connections and sessions of one shard, as a state machine over the core.
//!
//! `connect` starts and ends connections, `inbound` takes what clients publish, `outbound` delivers to them, and
//! `subscribe` and `group` keep their subscriptions. `stored` is what a kept session leaves in the store. `peer` is
//! what the link of another corelane gets beyond the standard.

mod connect;
mod directory;
mod dots;
mod flights;
mod group;
mod inbound;
mod outbound;
pub mod peer;
mod report;
mod rights;
mod session;
mod stored;
mod subscribe;
mod subscriptions;
mod sys;

use corelane_core::access::Grant;
use corelane_core::translate::Translator;
use corelane_core::{
    Answer, Cx, Event, Farewell, Flow, Frontend, Lazy, Node, Outlet, Outlets, Receipts, Skim, Token, VhostId,
};
use corelane_wire::mqtt::{self, Frame, Packet, Publish, ReasonCode, Version};
use slab::Slab;

use crate::directory::Directory;
use crate::group::{Member, Transfer};
use crate::inbound::Reply;
use crate::session::Session;
use crate::subscribe::Request;

pub use inbound::check_limits;
pub use stored::home_of_stored_session;

/// Room for the topic and the properties, on top of the largest payload.
const PACKET_OVERHEAD_BYTES: usize = 128 << 10;

/// A connection that has been accepted, from the side that reads it.
struct Client {
    version: Version,
    session: u32,
    grant: Grant,
    publisher: Lazy<Publisher>,
    request: Option<Box<Request>>,
    /// It has sent the greeting of [`peer`].
    is_peer: bool,
}

/// What a client needs once it has used an alias, or has had to wait for an acknowledgement.
#[derive(Default)]
struct Publisher {
    receipts: Receipts<Reply>,
    /// How many of the receipts are PUBACKs.
    unanswered_qos1: u32,
    aliases: Vec<Box<[u8]>>,
}

corelane_core::blank!(Publisher);

/// The sessions, which is also the side that writes deliveries.
#[derive(Default)]
struct Sessions {
    all: Slab<Session>,
    members: Slab<Member>,
    transfers: Vec<Transfer>,
    translator: Translator,
    own_properties: Vec<u8>,
    dotted_topic: Vec<u8>,
    peer_topics: peer::Topics,
}

impl Sessions {
    #[inline]
    fn outlets<'a>(&'a mut self, amqp: &'a mut dyn Outlet) -> Outlets<'a> {
        Outlets { mqtt: self, amqp }
    }
}

/// Why the router ends a connection.
struct Fault {
    reason: ReasonCode,
    cause: Option<mqtt::Error>,
}

impl From<ReasonCode> for Fault {
    fn from(reason: ReasonCode) -> Self {
        Self { reason, cause: None }
    }
}

impl From<mqtt::Error> for Fault {
    fn from(error: mqtt::Error) -> Self {
        Self { reason: error.reason_code(), cause: Some(error) }
    }
}

pub struct Mqtt {
    /// By token. `None` before CONNECT, and once the connection is over.
    clients: Vec<Option<Client>>,
    sessions: Sessions,
    by_client_id: Directory,
    /// The receipts of connections that have ended, with the index and the store id of their session.
    orphans: Vec<(u32, u64, Receipts<Reply>)>,
    max_packet_bytes: usize,
    /// The properties of the message that is being published.
    forwarded: Vec<u8>,
    /// Its trail, if it comes from a peer.
    trail: Vec<u8>,
    /// The subscriptions on this shard to `$SYS` topics.
    sys_subscriptions: usize,
}

impl Mqtt {
    pub fn new(node: &Node) -> Self {
        Self {
            clients: Vec::new(),
            sessions: Sessions::default(),
            by_client_id: Directory::default(),
            orphans: Vec::new(),
            max_packet_bytes: (node.settings.max_message_bytes + PACKET_OVERHEAD_BYTES).min(mqtt::MAX_PACKET_BYTES),
            forwarded: Vec::new(),
            trail: Vec::new(),
            sys_subscriptions: 0,
        }
    }

    /// Finishes what had to wait for the hub. Call it in every turn, after the hub has ended its own.
    pub fn advance_chores(&mut self, cx: &mut Cx<'_>) {
        self.complete_transfers(cx);
        self.resolve_orphans(cx);
    }

    pub fn has_chores(&self) -> bool {
        !self.sessions.transfers.is_empty()
    }

    fn find_session(&self, vhost: VhostId, client_id: &[u8]) -> Option<u32> {
        self.by_client_id.find(vhost, client_id, &self.sessions.all)
    }

    #[inline]
    fn client(&mut self, token: Token) -> Option<&mut Client> {
        self.clients[token as usize].as_mut()
    }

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
