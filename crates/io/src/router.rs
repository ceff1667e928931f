//! The running router: a thread for each shard, the control thread and the disk thread, and the mail between them.

mod disk_thread;
mod shard_engine;

use std::io;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use corelane_core::{LaneBatch, Millis, Node, Post, Protocol, Request, Settings, ShardId};
use corelane_shard::{Control, Mail};
use corelane_store::{Batch, Directory, Recovered, Store};
use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::{Doorbell, Driver, DriverUnavailable, RunningShards, Shards, Transport, Transports};
use disk_thread::{DiskJob, run_disk};
use shard_engine::ShardEngine;

pub struct Listener {
    pub socket: TcpListener,
    pub protocol: Protocol,
    pub transport: Transport,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Driver(#[from] DriverUnavailable),
    #[error(transparent)]
    Store(#[from] corelane_store::Error),
    #[error("cannot start the router's threads: {0}")]
    Threads(#[from] io::Error),
}

/// Wall time at the start, and monotonic time from there on.
#[derive(Clone, Copy)]
struct Clock {
    started: Instant,
    started_at: Millis,
}

impl Clock {
    fn start() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { started: Instant::now(), started_at: since_epoch.as_millis() as Millis }
    }

    fn millis_at(self, instant: Instant) -> Millis {
        self.started_at + instant.duration_since(self.started).as_millis() as Millis
    }

    fn instant_at(self, at: Millis) -> Option<Instant> {
        self.started.checked_add(std::time::Duration::from_millis(at.saturating_sub(self.started_at)))
    }
}

enum Letter {
    Mail(Mail),
    Stop,
}

/// Reaches every shard. Each has one channel, in which each sender's order is kept.
struct Shardboxes {
    boxes: Vec<(Sender<Letter>, Doorbell)>,
    /// The shards that have finished the first step of a clean stop.
    quiet: AtomicUsize,
}

impl Shardboxes {
    fn send(&self, to: ShardId, letter: Letter) {
        let (sender, doorbell) = &self.boxes[to.index()];
        // A shard that has stopped needs no more mail.
        _ = sender.send(letter);
        doorbell.ring();
    }

    fn send_to_all(&self, letter: impl Fn() -> Letter) {
        (0..self.boxes.len()).for_each(|index| self.send(ShardId(index as u16), letter()));
    }

    fn report_quiet(&self) {
        self.quiet.fetch_add(1, Ordering::SeqCst);
        self.boxes.iter().for_each(|(_, doorbell)| doorbell.ring());
    }

    fn are_all_quiet(&self) -> bool {
        self.quiet.load(Ordering::SeqCst) == self.boxes.len()
    }
}

#[derive(Clone)]
struct Postman {
    shards: Arc<Shardboxes>,
    control: Sender<Vec<Request>>,
    disk: Sender<DiskJob>,
}

/// The control and disk threads outlive the shards, so these sends cannot fail.
impl Post for Postman {
    fn to_store(&mut self, from: ShardId, batch: Batch) {
        _ = self.disk.send((Some(from), batch));
    }

    fn to_control(&mut self, requests: Vec<Request>) {
        _ = self.control.send(requests);
    }

    fn to_shard(&mut self, to: ShardId, batch: LaneBatch) {
        self.shards.send(to, Letter::Mail(Mail::Lane(batch)));
    }
}

pub struct Router {
    pub node: Arc<Node>,
    pub driver: Driver,
    /// Why the automatic choice of a driver was not the first.
    pub fallback_reason: Option<String>,
    shards: RunningShards,
    boxes: Arc<Shardboxes>,
    threads: [JoinHandle<()>; 2],
}

impl Router {
    /// Restores what the store has, and starts to serve. With no `driver` named, takes the best that works.
    pub fn start(
        settings: Settings,
        driver: Option<Driver>,
        (mut store, recovered): (Store<Directory>, Recovered),
        listeners: Vec<Listener>,
    ) -> Result<Self, StartError> {
        let prepared = Shards::new(settings.shards.into(), driver)?;
        let (driver, fallback_reason) = (prepared.driver(), prepared.fallback_reason().map(ToString::to_string));
        let clock = Clock::start();
        let (node, control, shards) = corelane_shard::restore(settings, clock.started_at, &mut store, recovered)?;

        let (senders, inboxes): (Vec<_>, Vec<_>) = shards.iter().map(|_| unbounded()).unzip();
        let boxes = senders.into_iter().zip(prepared.doorbells()).collect();
        let boxes = Arc::new(Shardboxes { boxes, quiet: AtomicUsize::new(0) });
        let ((control_sender, requests), (disk, jobs), (control_commits, committed)) =
            (unbounded(), unbounded(), unbounded());
        let threads = [
            spawn("control", &boxes, {
                let disk = disk.clone();
                move |boxes| run_control(control, &requests, (&disk, &committed), boxes)
            })?,
            spawn("disk", &boxes, move |boxes| run_disk(store, &jobs, &control_commits, boxes))?,
        ];

        let protocols: Arc<[Protocol]> = listeners.iter().map(|listener| listener.protocol).collect();
        let postman = Postman { shards: boxes.clone(), control: control_sender, disk };
        let engines = shards.into_iter().zip(inboxes).map(|(shard, inbox)| {
            Mutex::new(Some(ShardEngine::new(shard, inbox, postman.clone(), protocols.clone(), clock)))
        });
        let engines: Vec<_> = engines.collect();
        let transports: Arc<[Transport]> = listeners.iter().map(|listener| listener.transport.clone()).collect();
        let sockets = listeners.into_iter().map(|listener| listener.socket).collect();
        let shards = prepared.start(sockets, move |index| {
            let engine = engines[index].lock().ok().and_then(|mut engine| engine.take());
            Transports::new(engine.expect("each shard starts once"), transports.clone())
        })?;
        Ok(Self { node, driver, fallback_reason, shards, boxes, threads })
    }

    /// Tells the clients, waits for what is on its way, and syncs the store.
    pub fn stop(mut self) {
        self.shards.stop_accepting();
        self.boxes.send_to_all(|| Letter::Stop);
        self.shards.join();
        for thread in self.threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    }
}

fn spawn(
    name: &str,
    boxes: &Arc<Shardboxes>,
    run: impl FnOnce(&Shardboxes) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let boxes = boxes.clone();
    thread::Builder::new().name(name.into()).spawn(move || run(&boxes))
}

/// Ends when the last shard has.
fn run_control(
    mut control: Control,
    requests: &Receiver<Vec<Request>>,
    (disk, committed): (&Sender<DiskJob>, &Receiver<Batch>),
    boxes: &Shardboxes,
) {
    for first in requests {
        control.handle_requests(first);
        while control.has_work() {
            control.handle_requests(requests.try_iter().flatten());
            let batch = control.begin_step().and_then(|batch| disk.send((None, batch)).ok().and(committed.recv().ok()));
            control.finish_step(batch, |to, notes| boxes.send(to, Letter::Mail(Mail::Control(notes))));
        }
    }
}
