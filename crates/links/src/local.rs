//! How the thread of the links reaches the shards without blocking.

use std::sync::Arc;
use std::time::{Duration, Instant};

use corelane_core::{DeliveryId, PipeId, QueueId, QueueSpec, ShardId, Stored, Topology};
use corelane_io::{Operator, now};
use corelane_rules::{Place, Side, Target};
use corelane_shard::Amendment;
use corelane_shard::routes::{Arrival, Errand, Progress, Route};
use tokio::sync::{mpsc, oneshot, watch};

use crate::backoff::Backoff;

const STUCK_AFTER: Duration = Duration::from_secs(1);
pub(crate) const NO_ROOM: &str =
    "there is no room for its next message (is the disk full, or a queue that it reaches?)";
pub(crate) const FULL_SUBSCRIBER: &str = "a subscriber of its topic is full";

#[derive(Clone)]
pub(crate) struct Local {
    pub operator: Operator,
    /// Rings after the topology has changed, and when a destination has filled or emptied.
    pub changes: watch::Sender<()>,
}

impl Local {
    pub async fn run(&self, shard: ShardId, errand: Errand) -> Progress {
        let (reply, progress) = oneshot::channel();
        self.operator.tell_shard(shard, move |shard| shard.run_errand(errand, move |done| _ = reply.send(done)));
        progress.await.unwrap_or_default()
    }

    /// Takes messages through their routes. It returns when all are at their destinations or on the disk.
    ///
    /// `tell_stuck` hears of a message that keeps being refused.
    pub async fn route(
        &self,
        shard: ShardId,
        arrivals: Vec<Arrival>,
        is_from_link: bool,
        mut tell_stuck: impl FnMut(&Arrival),
    ) {
        let mut moved_at = Instant::now();
        let (arrivals, mut first, mut backoff) = (Arc::<[_]>::from(arrivals), 0, Backoff::steep());
        loop {
            let errand = Errand::Route { arrivals: arrivals.clone(), first, is_from_link };
            let Progress { accepted, declined } = self.run(shard, errand).await;
            self.set_declined_aside(shard, &arrivals[first..], declined, &mut tell_stuck).await;
            first += accepted;
            if first == arrivals.len() {
                return;
            } else if accepted > 0 {
                backoff.reset();
                moved_at = Instant::now();
            } else if moved_at.elapsed() >= STUCK_AFTER {
                tell_stuck(&arrivals[first]);
            }
            backoff.pause().await;
        }
    }

    async fn set_declined_aside(
        &self,
        shard: ShardId,
        arrivals: &[Arrival],
        mut declined: Vec<(usize, Arc<Route>)>,
        tell_stuck: &mut impl FnMut(&Arrival),
    ) {
        while let Some((_, route)) = declined.first().cloned() {
            let of_route = declined.extract_if(.., |(_, other)| Arc::ptr_eq(other, &route));
            let refused: Vec<_> = of_route.map(|(index, _)| &arrivals[index]).collect();
            let (mut done, mut backoff) = (0, Backoff::quick());
            loop {
                let messages = refused[done..].iter().map(|arrival| Stored::new(&arrival.message.message())).collect();
                done += self.set_aside(shard, &route, messages, FULL_SUBSCRIBER, true).await;
                let Some(&stuck) = refused.get(done) else { break };
                tell_stuck(stuck);
                backoff.pause().await;
            }
        }
    }

    /// Sends refused messages to `otherwise` if it may and can, and parks the rest. Returns how many have found room.
    pub async fn set_aside(
        &self,
        shard: ShardId,
        route: &Arc<Route>,
        messages: Arc<[Stored]>,
        cause: &str,
        may_divert: bool,
    ) -> usize {
        route.complain(route.tally.of_links(), now(), &format!("a message was refused: {cause}"));
        let errand = |first, may_divert| Errand::SetAside {
            route: route.clone(),
            messages: messages.clone(),
            first,
            may_divert,
        };
        let mut done = 0;
        if may_divert && route.otherwise.is_some() {
            done = self.run(shard, errand(0, true)).await.accepted;
        }
        if done < messages.len() {
            self.add_queue(&route.home, &route.parking).await;
            done += self.run(shard, errand(done, false)).await.accepted;
        }
        done
    }

    /// Waits until `look` finds what it looks for.
    pub async fn until<T>(&self, mut look: impl FnMut(&Topology) -> Option<T>) -> T {
        let mut changes = self.changes.subscribe();
        loop {
            if let Some(found) = self.operator.topology(&mut look) {
                return found;
            }
            _ = changes.changed().await;
        }
    }

    async fn add_queue(&self, vhost: &str, name: &str) {
        if self.operator.topology(|topology| find_queue(topology, vhost, name)).is_none() {
            let (operator, amendment) = (self.operator.clone(), own_queue(vhost, name));
            _ = tokio::task::spawn_blocking(move || operator.amend(vec![amendment])).await;
        }
    }

    /// Consumes a queue, once it exists. `None` if the router is stopping.
    pub async fn open_pipe(&self, vhost: &str, name: &str, prefetch: u32) -> Option<Pipe> {
        let queue = self.until(|topology| find_queue(topology, vhost, name)).await;
        let ((sender, deliveries), (reply, opened)) = (mpsc::unbounded_channel(), oneshot::channel());
        let operator = self.operator.clone();
        self.operator.tell_shard(queue.shard, move |shard| {
            let id = shard.hub_mut().open_pipe(queue, prefetch, Box::new(move |batch| _ = sender.send(batch)));
            // If nobody waits for it any more, it closes itself.
            _ = reply.send(Pipe { operator, shard: queue.shard, id, deliveries });
        });
        opened.await.ok()
    }
}

/// A consumer of a local queue. What it has not settled goes back when it is dropped.
pub(crate) struct Pipe {
    operator: Operator,
    pub shard: ShardId,
    id: PipeId,
    /// The prefetch bounds it.
    deliveries: mpsc::UnboundedReceiver<Vec<(DeliveryId, Stored)>>,
}

impl Pipe {
    /// All that has come, which is at least one message. `None` once the queue has gone.
    pub async fn take(&mut self) -> Option<Vec<(DeliveryId, Stored)>> {
        let mut taken = self.deliveries.recv().await?;
        while let Ok(more) = self.deliveries.try_recv() {
            taken.extend(more);
        }
        Some(taken)
    }

    pub fn settle(&self, deliveries: Vec<DeliveryId>, prefetch: u32) {
        let id = self.id;
        self.operator.tell_shard(self.shard, move |shard| shard.hub_mut().settle_piped(id, deliveries, prefetch));
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let id = self.id;
        self.operator.tell_shard(self.shard, move |shard| shard.hub_mut().close_pipe(id));
    }
}

/// A queue that is exclusive to a connection is not there for routes.
pub(crate) fn find_queue(topology: &Topology, vhost: &str, name: &str) -> Option<QueueId> {
    let queue = topology.vhost(topology.find_vhost(vhost.as_bytes())?).queue(name.as_bytes())?;
    queue.spec.owner.is_none().then_some(queue.id)
}

/// Makes one of a route's own queues.
pub(crate) fn own_queue(vhost: &str, name: &str) -> Amendment {
    let spec = QueueSpec { durable: true, ..QueueSpec::default() };
    Amendment::AddQueue { vhost: vhost.into(), name: name.as_bytes().into(), spec }
}

/// What must be declared before a local target can be published to.
pub(crate) fn lack_of(target: &Target, topology: &Topology) -> Option<String> {
    let Side::Local { vhost } = &target.side else { return None };
    match &target.place {
        Place::Queue(name) => lack(topology, vhost, Some(name), None),
        Place::Exchange { name, .. } => lack(topology, vhost, None, Some(name)),
        _ => lack(topology, vhost, None, None),
    }
}

pub(crate) fn lack(topology: &Topology, vhost: &str, queue: Option<&str>, exchange: Option<&str>) -> Option<String> {
    let Some(tables) = topology.find_vhost(vhost.as_bytes()).map(|id| topology.vhost(id)) else {
        return Some(format!("virtual host {vhost:?} does not exist yet"));
    };
    let queue = queue.filter(|name| tables.queue(name.as_bytes()).is_none()).map(|name| ("queue", name));
    let exchange = exchange.filter(|name| !name.is_empty() && tables.exchange(name.as_bytes()).is_none());
    let (kind, name) = queue.or(exchange.map(|name| ("exchange", name)))?;
    Some(format!("{kind} {name:?} does not exist yet in virtual host {vhost:?}"))
}
