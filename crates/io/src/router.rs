//! The running router: a thread for each shard, the control thread and the disk thread, started and stopped together.

mod clock;
mod control_thread;
mod disk_thread;
mod operator;
mod post;
mod shard_engine;
mod sweeper;

use std::io;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use corelane_core::access::{PasswordCheck, PasswordChecks};
use corelane_core::{Node, Protocol, Settings};
use corelane_shard::{Mail, Parcel, Shard};
use corelane_store::{Directory, Recovered, Store};
use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::allocator::release_free_memory;
use crate::{Arrival, Driver, DriverUnavailable, RunningShards, Shards, Transport, TransportParcel, Transports};
use clock::CLOCK;
pub use clock::now;
use control_thread::{ControlJob, run_control};
use disk_thread::run_disk;
pub use operator::Operator;
use post::{Letter, Postman, Shardboxes};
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
        let boxes = Arc::new(Shardboxes::new(boxes, work));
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
                let parcel = TransportParcel::plain(Parcel::new(peer, now()));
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
