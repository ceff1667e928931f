//! What queues and outlets use while they work: the shard's clock, ports, journal, lanes and memory.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use corelane_store::Space;

use crate::access::PasswordCheck;
use crate::closings::Closing;
use crate::drops::{DropLog, DropSite};
use crate::frontend::Event;
use crate::hub::DeadLetter;
use crate::ids::{ConnectionId, Millis, QueueKey, ShardId, Token};
use crate::journal::Journal;
use crate::lane::Lanes;
use crate::node::Node;
use crate::note::{Answer, Note, Request};
use crate::pipe::Pipes;
use crate::pool::{Pool, Slack};
use crate::ports::Ports;
use crate::stats::{DropReason, Stats};
use crate::tickets::{Ticket, Tickets};
use crate::timers::Timers;

pub struct Local {
    pub shard: ShardId,
    /// The time at which this turn began.
    pub now: Millis,
    pub node: Arc<Node>,
    pub stats: Arc<Stats>,
    pub ports: Ports,
    pub timers: Timers,
    pub journal: Journal,
    /// The input that is being read, if it is a large packet with a buffer of its own.
    pub large_input: Option<Bytes>,
    pub(crate) lanes: Lanes,
    pub(crate) tickets: Tickets,
    pub(crate) pool: Pool,
    pub(crate) pipes: Pipes,
    pub(crate) space: Space,
    /// Whoever makes the disk take more of a backlog of this size is held.
    pub(crate) blocking_backlog_bytes: u64,
    /// Notes from this shard to itself.
    pub(crate) inbox: VecDeque<Note>,
    pub(crate) events: VecDeque<Event>,
    pub(crate) requests: Vec<Request>,
    pub(crate) password_checks: Vec<PasswordCheck>,
    /// Queues that may have something to deliver, drop or answer.
    pub(crate) stirred: VecDeque<QueueKey>,
    pub(crate) dead_letters: VecDeque<DeadLetter>,
    pub(crate) drop_log: DropLog,
    pub(crate) closings: VecDeque<Closing>,
}

impl Local {
    pub(crate) fn new(shard: ShardId, node: Arc<Node>) -> Self {
        Self {
            shard,
            now: node.started_at,
            stats: node.stats[shard.index()].clone(),
            ports: Ports::new(shard, node.settings.output_budget_bytes()),
            timers: Timers::default(),
            journal: Journal::default(),
            large_input: None,
            lanes: Lanes::new(shard, node.settings.shards),
            tickets: Tickets::default(),
            pool: Pool::new(node.settings.message_budget_bytes()),
            pipes: Pipes::default(),
            space: Space::Ample,
            blocking_backlog_bytes: u64::MAX,
            inbox: VecDeque::new(),
            events: VecDeque::new(),
            requests: Vec::new(),
            password_checks: Vec::new(),
            stirred: VecDeque::new(),
            dead_letters: VecDeque::new(),
            drop_log: DropLog::default(),
            closings: VecDeque::new(),
            node,
        }
    }

    /// A body that fills most of a large input can be shared as it lies.
    #[inline]
    pub fn share_body(&self, body: &[u8]) -> Option<Bytes> {
        let holds_body = |input: &&Bytes| body.len() > input.len() / 2 && input.as_ptr_range().contains(&body.as_ptr());
        self.large_input.as_ref().filter(holds_body).map(|input| input.slice_ref(body))
    }

    /// A ticket that is done when all that this shard has written or sent so far is synced and accepted.
    #[inline]
    pub fn barrier(&mut self) -> Ticket {
        self.tickets.take()
    }

    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.tickets.is_done(ticket)
    }

    /// The store ids of the queues that refused a message which must land once, in the turn when its ticket is done.
    pub fn refusers(&self, ticket: Ticket) -> &[u64] {
        self.tickets.refusers(ticket)
    }

    /// Keeps the connection's output back until a [`barrier`](Self::barrier) is done. Call it with the write.
    pub fn gate(&mut self, token: Token) {
        let ticket = self.barrier();
        self.ports.gate(token, ticket);
    }

    #[inline]
    pub fn count_drop(&mut self, reason: DropReason, site: DropSite<'_>) {
        self.count_drops(reason, 1, site);
    }

    #[inline]
    pub fn count_drops(&mut self, reason: DropReason, count: u64, site: DropSite<'_>) {
        if count > 0 {
            self.stats.drops(reason).add(count);
            self.drop_log.note(reason, site, self.now);
        }
    }

    /// Whether a container that has emptied may keep this much memory for its next burst. A few busy ones may, and
    /// thousands that each had one burst may not. Call it with 0 when the container shrinks or goes.
    pub fn afford(&mut self, slack: &mut Slack, bytes: usize) -> bool {
        self.pool.afford(slack, bytes)
    }

    /// Answers a connection on any shard.
    pub fn answer(&mut self, asker: ConnectionId, answer: Answer) {
        self.send(asker.shard, Note::Answer(asker, answer));
    }

    /// Answers a connection once it can see the changes that this shard has asked for.
    pub fn answer_after_changes(&mut self, asker: ConnectionId, answer: Answer) {
        self.requests.push(Request::Answer(asker, answer));
    }

    pub(crate) fn set_blocked(&mut self, connection: ConnectionId, blocked: bool) {
        if self.ports.set_blocked(connection, blocked) {
            self.events.push_back(Event::Blocked(connection.token, blocked));
        }
    }

    #[inline]
    pub(crate) fn send(&mut self, shard: ShardId, note: Note) {
        if shard == self.shard { self.inbox.push_back(note) } else { self.lanes.to(shard).send(note) }
    }
}
