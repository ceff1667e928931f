//! Starts, changes and stops the routes and the links. Every call blocks.

use std::io;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use corelane_core::report::Waypoint;
use corelane_core::{Message, Publish, RouteId, ShardId, Stored, VhostId};
use corelane_io::Operator;
use corelane_rules::{Plan, Side};
use corelane_shard::routes::{Aim, Errand, Route};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::board::{Board, Watcher};
use crate::local::Local;
use crate::running_route::RunningRoute;
use crate::{LinkState, Status};

/// A review looks at every queue, so a run of declarations must not get one each.
const REST_AFTER_REVIEW: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Switchboard(Arc<Shared>);

struct Shared {
    local: Local,
    /// `None` once it has stopped.
    board: Mutex<Option<Board>>,
    /// `None` until there is work.
    worker: Mutex<Option<Worker>>,
}

/// The thread of the links.
struct Worker {
    runtime: Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

/// What a watcher is told, on a shard's thread or on that of the links. It must not block.
pub(crate) enum News<'a> {
    Message {
        message: &'a Message<'a>,
        is_from_administrator: bool,
    },
    /// The link that is watched has connected.
    Connected,
}

pub(crate) type Tell = dyn Fn(News<'_>) + Send + Sync;

/// Ends the watching when it is dropped.
pub(crate) struct Watch(Option<(Switchboard, RouteId)>);

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((switchboard, id)) = &self.0 {
            switchboard.with_board(|board| board.remove_watcher(*id));
        }
    }
}

impl Switchboard {
    /// There is no thread until there is something to do.
    pub fn new(operator: Operator) -> Self {
        let local = Local { operator, changes: <_>::default() };
        let board = Mutex::new(Some(Board::new(local.clone())));
        Self(Arc::new(Shared { local, board, worker: Mutex::default() }))
    }

    /// Puts all of the plan in force, or none of it. What has not changed keeps running.
    pub fn apply(&self, plan: &Plan) -> Result<(), String> {
        let runtime = (*plan != Plan::default()).then(|| self.runtime()).transpose();
        let runtime = runtime.map_err(|error| format!("cannot start the thread of the links: {error}"))?;
        self.with_board(|board| board.apply(plan, runtime.as_ref()))
            .unwrap_or_else(|| Err("the router is stopping".into()))
    }

    pub fn status(&self) -> Status {
        self.with_board(|board| board.status()).unwrap_or_default()
    }

    /// The running routes that would take this message from a client, by name.
    pub fn routes_for(&self, vhost: VhostId, message: &Message<'_>) -> Vec<Arc<Route>> {
        let takers = |board: &mut Board| {
            self.0.local.operator.topology(|topology| {
                let (tables, publish) = (topology.vhost(vhost), Publish::new(vhost, *message));
                let trace = tables.trace(&publish).unwrap_or_default();
                let takes = |running: &RunningRoute| {
                    let source = running.local_source_queue().filter(|_| *running.route.home == *tables.name);
                    let source = source.and_then(|name| tables.queue(name.as_bytes())).map(|queue| queue.id);
                    trace.iter().any(|(_, waypoint)| match waypoint {
                        Waypoint::Route(id) => *id == running.id,
                        Waypoint::Queue(target) => running.route.spec.enabled && Some(target.queue) == source,
                        _ => false,
                    })
                };
                board.routes.values().filter(|running| takes(running)).map(|running| running.route.clone()).collect()
            })
        };
        self.with_board(takers).unwrap_or_default()
    }

    /// Hears the messages that match MQTT filters, here or on an MQTT or AMQP link. It outlasts changes of the plan.
    pub fn watch(
        &self,
        side: &Side,
        name: &str,
        filters: Vec<String>,
        tell: impl Fn(News<'_>) + Send + Sync + 'static,
    ) -> Watch {
        let tell = Arc::new(tell);
        Watch(self.with_board(|board| {
            let id = board.add_watcher(Watcher { side: side.clone(), name: name.into(), filters, tell: tell.clone() });
            if let Side::Link(link) = side
                && board.links.get(link).is_some_and(|link| link.dock.health.record().state == LinkState::Up)
            {
                tell(News::Connected);
            }
            (self.clone(), id)
        }))
    }

    /// The virtual hosts in which messages wait for a route of this name, with the queue.
    pub fn backlogs_of(&self, route_name: &str) -> Vec<(String, String)> {
        let holders = |queue: String| {
            self.0.local.vhosts_with_backlog(&queue).into_iter().map(move |vhost| (vhost, queue.clone()))
        };
        Route::backlog_queues(route_name).into_iter().flat_map(holders).collect()
    }

    /// Publishes an MQTT message of the router's own, in order, without waiting. A link that is down keeps only a few.
    pub fn send(&self, side: &Side, message: Stored) {
        match side {
            Side::Link(name) => {
                _ = self.with_board(|board| board.links.get(name)?.announcements.try_send(message).ok())
            }
            Side::Local { vhost } => {
                let errand = Errand::Publish { vhost: vhost.clone(), messages: [message].into(), aim: Aim::Exchange };
                self.0.local.operator.tell_shard(ShardId(0), |shard| shard.run_errand(errand, |_| ()));
            }
        }
    }

    /// Call it before the router stops. Publishes still reach the routes' outboxes until then.
    pub fn stop(&self) {
        drop(self.0.board.lock().take());
        if let Some(Worker { stop, thread, .. }) = self.0.worker.lock().take() {
            drop(stop);
            _ = thread.join();
            #[cfg(feature = "kafka")]
            crate::kafka::wait_for_threads();
        }
    }

    fn with_board<T>(&self, work: impl FnOnce(&mut Board) -> T) -> Option<T> {
        self.0.board.lock().as_mut().map(work)
    }

    fn runtime(&self) -> io::Result<Handle> {
        let mut worker = self.0.worker.lock();
        if let Some(worker) = &*worker {
            return Ok(worker.runtime.clone());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("links-work").build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        runtime.spawn(review_at_changes(Arc::downgrade(&self.0), self.0.local.changes.subscribe()));
        let thread = thread::Builder::new().name("links".into()).spawn(move || {
            _ = runtime.block_on(stopped);
            // Clients say goodbye on blocking threads, and a name lookup there may hang.
            runtime.shutdown_timeout(Duration::from_secs(2));
        })?;
        Ok(worker.insert(Worker { runtime: handle, stop, thread }).runtime.clone())
    }
}

async fn review_at_changes(shared: Weak<Shared>, mut changes: watch::Receiver<()>) {
    while changes.changed().await.is_ok()
        && let Some(shared) = shared.upgrade()
    {
        _ = tokio::task::spawn_blocking(move || Switchboard(shared).with_board(|board| board.review())).await;
        tokio::time::sleep(REST_AFTER_REVIEW).await;
    }
}
