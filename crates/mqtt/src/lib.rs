//! MQTT 3.1, 3.1.1 and 5: the connections and sessions of one shard, as a state machine over the core.
//!
//! Packets come in through `frontend`. `connect` and `disconnect` join a connection to its `session` and part them.
//! `inbound` takes what a client publishes and `receipts` acknowledges it. `outbound` delivers what it has asked for
//! through `subscribe`. `stored` is what a kept session leaves in the store. `peer` is what the link of another corelane
//! gets beyond the standard.

mod connect;
mod directory;
mod disconnect;
mod fault;
mod flights;
mod frontend;
mod group;
mod inbound;
mod outbound;
pub mod peer;
mod receipts;
mod report;
mod rights;
mod session;
mod stored;
mod subscribe;
mod subscriptions;
mod sys;
mod will;

use corelane_core::access::Grant;
use corelane_core::translate::Translator;
use corelane_core::{Cx, Lazy, Node, Outlet, Outlets, Receipts, Token, VhostId};
use corelane_wire::mqtt::{self, Version};
use slab::Slab;

use crate::directory::Directory;
use crate::group::{Member, Transfer};
use crate::receipts::Reply;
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
}
