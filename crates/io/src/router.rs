//! The running router: a thread for each shard, the control thread and the disk thread, and the mail between them.

mod disk_thread;
mod operator;
mod shard_engine;
mod sweeper;

use std::io;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use corelane_core::access::{PasswordCheck, PasswordChecks};
use corelane_core::{LaneBatch, Millis, Node, Post, Protocol, Request, Settings, ShardId};
use corelane_shard::{Amendment, Control, Mail, Parcel, Sequel, Shard};
use corelane_store::{Batch, Directory, Recovered, Snapshot, Store};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use crate::allocator::release_free_memory;
use crate::{
    Arrival, Doorbell, Driver, DriverUnavailable, RunningShards, Shards, Transport, TransportParcel, Transports,
};
use disk_thread::{DiskJob, run_disk};
pub use operator::Operator;
use shard_engine::ShardEngine;
use sweeper::{WorkSignal, run_sweeper};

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

static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::start);

/// The time as the shards have it. Unlike the system's, it is never set.
pub fn now() -> Millis {
    let clock = *CLOCK;
    clock.millis_at(Instant::now())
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
    Call(Box<dyn FnOnce(&mut Shard) + Send>),
    Stop,
}

enum ControlJob {
    Requests(Vec<Request>),
    Amend(Vec<Amendment>, Sender<Result<(), String>>),
    Follow(Sequel, Box<dyn Fn() + Send>),
    /// Passed on to the disk thread, which an operator must not keep alive.
    Snapshot(Sender<io::Result<Snapshot>>),
    ReleaseFreeMemory,
    Stop,
}

/// Reaches every shard. Each has one channel, in which each sender's order is kept.
struct Shardboxes {
    boxes: Vec<(Sender<Letter>, Doorbell)>,
    /// The shards that have finished the first step of a clean stop.
    quiet: AtomicUsize,
    work: WorkSignal,
}

impl Shardboxes {
    fn send(&self, to: ShardId, letter: Letter) {
        let (sender, doorbell) = &self.boxes[to.index()];
        // A shard that has stopped needs no more mail.
        _ = sender.send(letter);
        doorbell.ring();
    }

    /// The receiver is empty for good if the shard has stopped.
    fn call<T: Send + 'static>(&self, to: ShardId, call: impl FnOnce(&mut Shard) -> T + Send + 'static) -> Receiver<T> {
        let (reply, outcome) = bounded(1);
        self.send(to, Letter::Call(Box::new(move |shard| _ = reply.send(call(shard)))));
        outcome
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
    control: Sender<ControlJob>,
    hasher: Sender<PasswordCheck>,
    disk: Sender<DiskJob>,
}

/// The control and disk threads outlive the shards, so these sends cannot fail.
impl Post for Postman {
    fn to_store(&mut self, from: ShardId, batch: Batch) {
        _ = self.disk.send(DiskJob::Commit(Some(from), batch));
    }

    fn to_control(&mut self, requests: Vec<Request>) {
        _ = self.control.send(ControlJob::Requests(requests));
    }

    fn to_hasher(&mut self, check: PasswordCheck) {
        _ = self.hasher.send(check);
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
    operator: Operator,
    threads: [JoinHandle<()>; 2],
}

impl Router {
    /// Restores what the store has, and starts the threads. With no `driver` named, takes the best that works.
    pub fn start(
        settings: Settings,
        driver: Option<Driver>,
        (mut store, recovered): (Store<Directory>, Recovered),
        listeners: Vec<Listener>,
    ) -> Result<Self, StartError> {
        let prepared = Shards::new(settings.shards.into(), driver)?;
        let (driver, fallback_reason) = (prepared.driver(), prepared.fallback_reason().map(ToString::to_string));
        let clock = *CLOCK;
        let (node, control, shards) = corelane_shard::restore(settings, clock.started_at, &mut store, recovered)?;

        let (senders, inboxes): (Vec<_>, Vec<_>) = shards.iter().map(|_| unbounded()).unzip();
        let boxes = senders.into_iter().zip(prepared.doorbells()).collect();
        let (work, work_signals) = WorkSignal::new();
        let boxes = Arc::new(Shardboxes { boxes, quiet: AtomicUsize::new(0), work });
        let ((control_sender, requests), (disk, jobs), (control_commits, committed)) =
            (unbounded(), unbounded(), unbounded());
        let (mailboxes, turns) = (prepared.mailboxes(), AtomicUsize::new(0));
        let operator = Operator {
            driver,
            node: node.clone(),
            reader: control.reader(),
            shards: boxes.clone(),
            control: control_sender.clone(),
            door: Arc::new(move |stream, peer| {
                let parcel = TransportParcel::plain(Parcel::new(peer, clock.millis_at(Instant::now())));
                mailboxes[turns.fetch_add(1, Ordering::Relaxed) % mailboxes.len()].post(stream, Arrival::Moved(parcel));
            }),
        };
        let (hasher, checks) = unbounded::<PasswordCheck>();
        spawn("passwords", &boxes, {
            let node = node.clone();
            move |boxes| run_passwords(&checks, boxes, &node)
        })?;
        spawn_sweeper(work_signals, &boxes, control_sender.clone())?;
        let threads = [
            spawn("control", &boxes, {
                let disk = disk.clone();
                move |boxes| run_control(control, &requests, (&disk, &committed), boxes)
            })?,
            spawn("disk", &boxes, {
                let node = node.clone();
                move |boxes| run_disk(store, &jobs, &control_commits, boxes, &node)
            })?,
        ];

        let protocols: Arc<[Protocol]> = listeners.iter().map(|listener| listener.protocol).collect();
        let postman = Postman { shards: boxes.clone(), control: control_sender, hasher, disk };
        let engines = shards.into_iter().zip(inboxes).map(|(shard, inbox)| {
            Mutex::new(Some(ShardEngine::new(shard, inbox, postman.clone(), protocols.clone(), clock)))
        });
        let engines: Vec<_> = engines.collect();
        let transports: Arc<[Transport]> = listeners.iter().map(|listener| listener.transport.clone()).collect();
        let sockets = listeners.into_iter().map(|listener| listener.socket).collect();
        let shards = prepared.start_without_accepting(sockets, move |index| {
            let engine = engines[index].lock().ok().and_then(|mut engine| engine.take());
            Transports::new(engine.expect("each shard starts once"), transports.clone())
        })?;
        Ok(Self { node, driver, fallback_reason, shards, operator, threads })
    }

    /// Clients, wills and dead letters wait until this is called, so that definitions and routes can come first.
    pub fn start_accepting(&mut self) {
        self.operator.on_shards(Shard::resume);
        self.shards.start_accepting();
    }

    pub fn operator(&self) -> Operator {
        self.operator.clone()
    }

    /// Tells the clients, waits for what is on its way, and syncs the store.
    pub fn stop(mut self) {
        self.shards.stop_accepting();
        self.operator.shards.send_to_all(|| Letter::Stop);
        self.shards.join();
        _ = self.operator.control.send(ControlJob::Stop);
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

fn spawn_sweeper(work: Receiver<()>, boxes: &Arc<Shardboxes>, control: Sender<ControlJob>) -> io::Result<()> {
    // It ends when the boxes are dropped, so it must not keep them.
    let boxes = Arc::downgrade(boxes);
    let ask_threads = move || {
        _ = control.send(ControlJob::ReleaseFreeMemory);
        if let Some(boxes) = boxes.upgrade() {
            boxes.send_to_all(|| Letter::Call(Box::new(|_| release_free_memory())));
        }
    };
    thread::Builder::new().name("sweeper".into()).spawn(move || run_sweeper(&work, ask_threads)).map(drop)
}

fn run_passwords(checks: &Receiver<PasswordCheck>, boxes: &Shardboxes, node: &Node) {
    let mut waiting = PasswordChecks::default();
    while let Ok(first) = checks.recv() {
        waiting.add(first);
        while !waiting.is_empty() {
            checks.try_iter().for_each(|check| waiting.add(check));
            waiting.run_turn(node, |shard, note| boxes.send(shard, Letter::Mail(Mail::Control(vec![note]))));
        }
    }
}

fn run_control(
    mut control: Control,
    jobs: &Receiver<ControlJob>,
    (disk, committed): (&Sender<DiskJob>, &Receiver<Batch>),
    boxes: &Shardboxes,
) {
    let finish = |control: &mut Control, batch: Option<Batch>| {
        let batch = batch.and_then(|batch| disk.send(DiskJob::Commit(None, batch)).ok().and(committed.recv().ok()));
        control.finish_step(batch, |to, notes| boxes.send(to, Letter::Mail(Mail::Control(notes))));
    };
    let mut homes = (0..boxes.boxes.len() as u16).map(ShardId).cycle();
    let mut tell_changed: Box<dyn Fn() + Send> = Box::new(|| ());
    let (mut is_stopping, mut told_version) = (false, control.topology_version());
    while !is_stopping || control.has_work() {
        let first = if control.has_work() { None } else { Some(jobs.recv().unwrap_or(ControlJob::Stop)) };
        for job in first.into_iter().chain(jobs.try_iter().take(jobs.len())) {
            match job {
                ControlJob::Requests(requests) => control.handle_requests(requests),
                ControlJob::Amend(amendments, reply) => {
                    let mut planned = control.begin_amendments(amendments, |vhost, name, spec| {
                        boxes.call(homes.next()?, move |shard| shard.make_queue(vhost, name, spec)).recv().ok()
                    });
                    finish(&mut control, planned.as_mut().ok().and_then(Option::take));
                    _ = reply.send(planned.map(drop));
                }
                ControlJob::Follow(sequel, changed) => {
                    control.set_sequel(sequel);
                    tell_changed = changed;
                }
                ControlJob::Snapshot(reply) => _ = disk.send(DiskJob::Snapshot(reply)),
                ControlJob::ReleaseFreeMemory => release_free_memory(),
                ControlJob::Stop => is_stopping = true,
            }
        }
        let batch = control.begin_step();
        finish(&mut control, batch);
        let version = control.topology_version();
        if std::mem::replace(&mut told_version, version) != version {
            tell_changed();
        }
    }
    // The management API may be reading the tables for as long as the process lives.
    std::mem::forget(control);
}
