//! One core's world, and the control state machine that the cores share.
//!
//! Bytes, time and mail go into a [`Shard`], and [`Action`]s and mail come out. Nothing here touches a socket, a
//! clock or a thread, so a test can run several shards from one seed.

mod amend;
mod control;
mod input;
mod mail;
mod output;
mod report;
mod restore;
pub mod routes;
pub mod survey;
mod uploads;
mod world;

use std::sync::Arc;

use corelane_core::{Farewell, Millis, Name, Peer, Post, QueueId, QueueSpec, Token, VhostId};
use corelane_mqtt::Mqtt;
use corelane_wire::OutBuf;
use left_right::{ReadGuard, ReadHandle};

pub use amend::{Amendment, MakeQueue, Sequel};
pub use control::{Control, TopologyReader};
pub use mail::{Mail, Mailbag};
pub use output::Action;
pub use restore::restore;

use crate::control::Tables;
use crate::world::World;

/// What travels with a socket to the shard that owns its session.
#[derive(Debug)]
pub struct Parcel {
    peer: Peer,
    opened_at: Millis,
    unread: Vec<u8>,
}

impl Parcel {
    /// For a socket that has just been opened.
    pub fn new(peer: Peer, now: Millis) -> Self {
        Self { peer, opened_at: now, unread: Vec::new() }
    }
}

/// A turn is `begin_turn`, any number of `handle_*` calls, `end_turn`, and `poll_action` until it is empty.
pub struct Shard {
    tables: ReadHandle<Tables>,
    world: World,
}

/// The tables are entered for one call at a time, because the control thread waits for their readers.
fn enter(tables: &ReadHandle<Tables>) -> ReadGuard<'_, Tables> {
    tables.enter().expect("the control state outlives the shards")
}

impl Shard {
    /// Sends the wills and the dead letters that fell due while the router was off. Call it once routes are in place.
    pub fn resume(&mut self) {
        self.world.hub.is_dormant = false;
        self.world.with_mqtt(&enter(&self.tables).0, Mqtt::finish_restoring);
    }

    pub fn begin_turn(&mut self, now: Millis) {
        self.world.hub.local.now = now;
    }

    pub fn handle_open(&mut self, peer: Peer) -> Token {
        self.handle_moved(Parcel::new(peer, self.world.hub.local.now))
    }

    pub fn handle_moved(&mut self, parcel: Parcel) -> Token {
        self.world.open(parcel, &enter(&self.tables).0)
    }

    /// The connection comes from a web page that is not trusted for being on this machine.
    pub fn handle_foreign_page(&mut self, token: Token) {
        self.world.hub.local.ports.distrust(token);
    }

    /// The connection has shown a valid certificate with this common name.
    pub fn handle_certificate(&mut self, token: Token, common_name: Name) {
        self.world.hub.local.ports.identify(token, common_name);
    }

    pub fn handle_input(&mut self, token: Token, bytes: &[u8]) {
        self.take_input(token, bytes, bytes.len());
    }

    /// The part of a large packet that has come. More input may be appended to it, within its capacity, which saves
    /// a copy. `handle_appended` must follow that.
    pub fn large_packet(&mut self, token: Token) -> Option<&mut Vec<u8>> {
        self.world.large_packet(token)
    }

    pub fn handle_appended(&mut self, token: Token, count: usize) {
        self.take_input(token, &[], count);
    }

    #[inline]
    fn take_input(&mut self, token: Token, bytes: &[u8], count: usize) {
        let topology = &enter(&self.tables).0;
        self.world.hub.local.stats.bytes_received.add(count as u64);
        self.world.connections[token as usize].received_bytes += count as u64;
        self.world.feed(token, bytes, topology);
        self.world.work(topology);
    }

    /// A send has finished, and its buffer comes back.
    pub fn handle_sent(&mut self, token: Token, buffer: OutBuf) {
        if self.world.finish_send(token, buffer) {
            self.world.with_frontend(token, &enter(&self.tables).0, |frontend, cx| frontend.handle_room(token, cx));
        }
    }

    /// The socket is closed, by either side.
    pub fn handle_closed(&mut self, token: Token) {
        self.world.lose_socket(token, &enter(&self.tables).0);
    }

    /// The socket has been taken away after [`Action::Move`].
    pub fn handle_detached(&mut self, token: Token) -> Parcel {
        self.world.remove(token, &enter(&self.tables).0)
    }

    pub fn handle_mail(&mut self, mail: Mail) {
        self.world.handle_mail(mail, &enter(&self.tables).0);
    }

    pub fn end_turn(&mut self, post: &mut impl Post) {
        self.world.end_turn(post, &enter(&self.tables).0);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.world.actions.pop_front()
    }

    /// When the next turn is due even if nothing happens. A time that has passed means at once.
    pub fn deadline(&self) -> Option<Millis> {
        let World { hub, mqtt, .. } = &self.world;
        let has_work = (hub.has_work() || mqtt.has_chores()) && !hub.is_dormant;
        if has_work { Some(0) } else { hub.local.timers.next() }
    }

    /// Makes a queue for an import, and returns its id and its store id.
    pub fn make_queue(&mut self, vhost: VhostId, name: Name, spec: Arc<QueueSpec>) -> (QueueId, u64) {
        let store_id = self.world.hub.local.node.next_serial();
        (self.world.hub.restore_queue(vhost, name, spec, store_id), store_id)
    }

    /// Ends an MQTT session for an operator. False if this shard has none of that id.
    pub fn end_session(&mut self, vhost: VhostId, client_id: Name) -> bool {
        self.world.with_mqtt(&enter(&self.tables).0, |mqtt, cx| mqtt.delete_session(vhost, client_id, cx))
    }

    /// The first step of a clean stop: tells every client, and closes its connection.
    pub fn dismiss_clients(&mut self) {
        let topology = &enter(&self.tables).0;
        self.world.is_stopping = true;
        for token in 0..self.world.connections.len() as Token {
            if self.world.hub.local.ports.contains(token) {
                self.world.bid_farewell(token, Farewell::Shutdown, topology);
            }
        }
    }

    /// No connection is left, and all that this shard has sent or written has been answered.
    pub fn is_quiet(&self) -> bool {
        self.world.hub.local.ports.is_empty() && self.world.hub.is_settled()
    }

    /// The last step of a clean stop, once every shard is quiet. The turn that it is in must still be ended.
    pub fn come_to_rest(&mut self) {
        self.world.mqtt.come_to_rest(&mut self.world.hub.local);
        self.world.hub.come_to_rest();
    }
}
