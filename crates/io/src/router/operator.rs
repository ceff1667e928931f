//! How the management API reaches the running router. Every call blocks.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use corelane_core::access::{self, Denial, User};
use corelane_core::{Node, Peer, Protocol, ShardId, Topology};
use corelane_shard::{Amendment, Sequel, Shard, TopologyReader};
use corelane_store::Snapshot;
use crossbeam_channel::{Sender, bounded};

use super::control_thread::ControlJob;
use super::post::{Letter, Shardboxes};
use crate::Driver;

/// Hands a socket to a shard.
pub(super) type Door = Arc<dyn Fn(TcpStream, Peer) + Send + Sync>;

#[derive(Clone)]
pub struct Operator {
    pub(super) node: Arc<Node>,
    pub(super) driver: Driver,
    pub(super) reader: TopologyReader,
    pub(super) shards: Arc<Shardboxes>,
    pub(super) control: Sender<ControlJob>,
    pub(super) door: Door,
}

impl Operator {
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// Keep `read` short, and call nothing else of the operator in it: changes wait until it returns.
    pub fn topology<T>(&self, read: impl FnOnce(&Topology) -> T) -> T {
        self.reader.read(read)
    }

    /// Applies all of the amendments or none. When it returns they are on the disk, and every shard has acted on them.
    pub fn amend(&self, amendments: Vec<Amendment>) -> Result<(), String> {
        let (reply, outcome) = bounded(1);
        _ = self.control.send(ControlJob::Amend(amendments, reply));
        outcome.recv().unwrap_or_else(|_| Err("the router is stopping".into()))?;
        self.on_shards(|_| ());
        Ok(())
    }

    /// From now on `sequel` completes each list of amendments, and `changed` hears when the topology's version has
    /// risen. Both run on the control thread, and must not call the operator.
    pub fn follow_topology(&self, sequel: Sequel, changed: impl Fn() + Send + 'static) {
        _ = self.control.send(ControlJob::Follow(sequel, Box::new(changed)));
    }

    /// Unlike the other calls, it does not block.
    pub fn is_login_slow(&self, user: &str, password: &[u8]) -> bool {
        self.topology(|topology| access::is_login_slow(user, password, topology, &self.node))
    }

    pub fn log_in(&self, user: &str, password: &[u8], is_local: bool) -> Result<Arc<User>, Denial> {
        self.topology(|topology| access::log_in_now(user, is_local, topology))(password, &self.node)
    }

    /// Runs `call` on each shard's thread, between two of its inputs. A shard that has stopped gives nothing.
    pub fn on_shards<T: Send + 'static>(&self, call: impl Fn(&mut Shard) -> T + Send + Sync + 'static) -> Vec<T> {
        let call = Arc::new(call);
        let ask = |shard| {
            let call = call.clone();
            self.shards.call(shard, move |shard| call(shard))
        };
        let replies: Vec<_> = self.shards.ids().map(ask).collect();
        replies.into_iter().filter_map(|reply| reply.recv().ok()).collect()
    }

    /// Runs `call` on one shard's thread.
    pub fn on_shard<T: Send + 'static>(
        &self,
        shard: ShardId,
        call: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> Option<T> {
        self.shards.call(shard, call).recv().ok()
    }

    /// Has `call` run on one shard's thread, after the calls before it. It does not block.
    pub fn tell_shard(&self, shard: ShardId, call: impl FnOnce(&mut Shard) + Send + 'static) {
        self.shards.send(shard, Letter::Call(Box::new(call)));
    }

    /// The data directory as it is now, with everything that has been acknowledged.
    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let (reply, outcome) = bounded(1);
        _ = self.control.send(ControlJob::Snapshot(reply));
        outcome.recv().unwrap_or_else(|_| Err(io::Error::other("the router is stopping")))
    }

    /// Ends an MQTT session, whoever owns it. False if there is none.
    pub fn end_session(&self, vhost: &str, client_id: &str) -> bool {
        let Some(vhost) = self.topology(|topology| topology.find_vhost(vhost.as_bytes())) else { return false };
        let (home, client_id) = (self.node.home_of(vhost, client_id.as_bytes()), client_id.as_bytes().into());
        self.on_shard(home, move |shard| shard.end_session(vhost, client_id)) == Some(true)
    }

    /// An AMQP connection on which any login is one as `user`. So the API's operations are checked by the same code
    /// as any client's.
    pub fn connect_as(&self, user: &str) -> io::Result<TcpStream> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let near = TcpStream::connect(listener.local_addr()?)?;
        let (far, address) = listener.accept()?;
        if address != near.local_addr()? {
            return Err(io::Error::other("another process has connected to an internal socket"));
        }
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        far.set_nonblocking(true)?;
        let identity = Some(Box::new(user.as_bytes().into()));
        (self.door)(far, Peer { is_internal: true, identity, ..Peer::new(address, Protocol::Amqp) });
        Ok(near)
    }
}
