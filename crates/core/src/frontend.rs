//! The contract between a shard and each of its two protocols.

use crate::hub::Hub;
use crate::ids::ConnectionId;
use crate::ids::{ConsumerKey, DeliveryId, Name, Protocol, QueueId, ShardId, Token, VhostId};
use crate::local::Local;
use crate::message::Message;
use crate::note::Answer;
use crate::topology::Topology;

/// A message on offer to a consumer.
#[derive(Debug)]
pub struct Delivery<'a> {
    pub message: &'a Message<'a>,
    pub queue: QueueId,
    pub id: DeliveryId,
    /// How often it has been delivered before, or may have been.
    pub earlier_deliveries: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// Not now. Nothing more is offered until [`Hub::resume`].
    Full,
    /// Taken, and the queue can forget it.
    Settled,
    /// Taken, and [`Hub::settle`] will follow.
    Unacked,
}

/// A consumer, as its protocol knows it.
#[derive(Clone, Copy, Debug)]
pub struct OutletId {
    pub kind: OutletKind,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutletKind {
    Mqtt,
    Amqp,
    /// A route, which takes the messages to another thread.
    Pipe,
}

/// The half of a protocol that writes deliveries. It is apart from the half that reads, so that a publish can go
/// straight to any consumer, even one on its own connection.
pub trait Outlet {
    fn offer(&mut self, index: u32, delivery: &Delivery<'_>, local: &mut Local) -> Offer;
}

pub struct Outlets<'a> {
    pub mqtt: &'a mut dyn Outlet,
    pub amqp: &'a mut dyn Outlet,
}

impl Outlets<'_> {
    #[inline]
    pub(crate) fn offer(&mut self, outlet: OutletId, delivery: &Delivery<'_>, local: &mut Local) -> Offer {
        let offer = match outlet.kind {
            OutletKind::Mqtt => self.mqtt.offer(outlet.index, delivery, local),
            OutletKind::Amqp => self.amqp.offer(outlet.index, delivery, local),
            OutletKind::Pipe => local.pipes.offer(outlet.index, delivery),
        };
        local.stats.delivered.add(u64::from(offer != Offer::Full));
        offer
    }
}

/// What a protocol may touch while it handles something.
pub struct Cx<'a> {
    pub hub: &'a mut Hub,
    pub topology: &'a Topology,
    /// The other protocol's outlet.
    pub other: &'a mut dyn Outlet,
}

/// Why a protocol has stopped reading its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// It cannot go on until what is left has grown to this many bytes.
    Needs(usize),
    /// The connection may not be read for now, or ever again.
    Stopped,
    /// The connection belongs on that shard, which will read what is left.
    Move(ShardId),
}

/// What became of the first packet of a held connection's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skim {
    /// It is an acknowledgement or a ping of this length, and has been handled.
    Served(usize),
    /// It has this length and must wait.
    Kept(usize),
    /// It is incomplete or broken, or nothing may overtake it.
    Stop,
}

/// Why the router ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    Silence,
    Shutdown,
    /// An operator has closed it, or has taken away a right that it uses.
    Evicted,
}

/// Something that the hub has for a protocol.
#[derive(Debug)]
pub enum Event {
    /// The answer that the connection was waiting for.
    Answer(Token, Answer),
    /// The consumer's queue has gone, and so has the consumer.
    Cancelled(OutletId, ConsumerKey),
    /// The connection is held because the disk is near its limit, or no longer is.
    Blocked(Token, bool),
    /// The queue of the MQTT session with this index has been deleted.
    SessionDeleted(u32, QueueId),
    /// Users or virtual hosts have changed, so this protocol must check its connections' grants.
    RightsChanged(Protocol),
    /// Answer with [`Answer::Session`].
    FindSession { asker: ConnectionId, vhost: VhostId, client_id: Name, qos: u8 },
}

/// One protocol's connections on one shard.
pub trait Frontend {
    fn outlet(&mut self) -> &mut dyn Outlet;
    fn handle_open(&mut self, token: Token, cx: &mut Cx<'_>);
    /// Takes whole packets from the front of `input` for as long as the port `may_read`. What is left comes again.
    fn handle_input(&mut self, token: Token, input: &mut &[u8], cx: &mut Cx<'_>) -> Flow;
    /// Looks at one packet of a held connection, which may be behind others that were kept.
    fn skim(&mut self, token: Token, input: &[u8], cx: &mut Cx<'_>) -> Skim;
    fn handle_event(&mut self, event: Event, cx: &mut Cx<'_>);
    /// Some tickets are done. Called after `Ports::await_receipts`, and again for as long as it returns true.
    fn handle_receipts(&mut self, token: Token, cx: &mut Cx<'_>) -> bool;
    /// The output that had no room has some again.
    fn handle_room(&mut self, token: Token, cx: &mut Cx<'_>);
    /// `Timer::Connection` is due.
    fn handle_timer(&mut self, token: Token, cx: &mut Cx<'_>);
    /// Tell the client why, and close the port.
    fn handle_farewell(&mut self, token: Token, why: Farewell, cx: &mut Cx<'_>);
    /// The last call for a connection, however it ended, and also when it moves.
    fn handle_closed(&mut self, token: Token, cx: &mut Cx<'_>);
}
