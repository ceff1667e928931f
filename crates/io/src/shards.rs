//! Starts the shards' threads, and waits for them.

use std::net::TcpListener;
use std::num::NonZero;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::{io, panic};

use crossbeam_channel::Sender;

use crate::acceptor::Acceptor;
use crate::driver::Prepared;
use crate::linger::Linger;
use crate::mailbox::{Inbox, Mailbox, Neighbours};
use crate::{Doorbell, Driver, DriverUnavailable, Engine};

/// One for each CPU that the process may use, by affinity and by cgroup quota.
pub fn default_shard_count() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// Shards that have a driver and doorbells, and no threads yet.
pub struct Shards<Parcel> {
    driver: Driver,
    fallback_reason: Option<DriverUnavailable>,
    prepared: Vec<Prepared>,
    doorbells: Vec<Doorbell>,
    mailboxes: Arc<[Mailbox<Parcel>]>,
    inboxes: Vec<Inbox<Parcel>>,
}

impl<Parcel: Send + 'static> Shards<Parcel> {
    /// With no `driver` named, takes `uring` if the kernel allows it, and otherwise `epoll`.
    ///
    /// # Panics
    ///
    /// If `count` is zero.
    pub fn new(count: usize, driver: Option<Driver>) -> Result<Self, DriverUnavailable> {
        assert!(count > 0, "there must be a shard");
        let Some(driver) = driver else {
            return Self::new(count, Some(Driver::Uring)).or_else(|reason| {
                Ok(Self { fallback_reason: Some(reason), ..Self::new(count, Some(Driver::Epoll))? })
            });
        };
        let prepared = driver.prepare(count)?;
        let doorbells: Vec<_> = (0..count).map(|_| Doorbell::default()).collect();
        let (mailboxes, inboxes): (Vec<_>, Vec<_>) = doorbells.iter().cloned().map(Mailbox::new).unzip();
        Ok(Self { driver, fallback_reason: None, prepared, doorbells, mailboxes: mailboxes.into(), inboxes })
    }

    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// Why the automatic choice was not `uring`.
    pub fn fallback_reason(&self) -> Option<&DriverUnavailable> {
        self.fallback_reason.as_ref()
    }

    /// One for each shard, in order. They may be rung before the shards start.
    pub fn doorbells(&self) -> Vec<Doorbell> {
        self.doorbells.clone()
    }

    pub(crate) fn mailboxes(&self) -> Arc<[Mailbox<Parcel>]> {
        self.mailboxes.clone()
    }

    /// Runs each shard on a pinned thread, where `make_engine` is called with its index. After an error, no engine
    /// has been made.
    pub fn start<E: Engine<Parcel = Parcel>>(
        self,
        listeners: Vec<TcpListener>,
        make_engine: impl Fn(usize) -> E + Send + Sync + 'static,
    ) -> io::Result<RunningShards> {
        let mut running = self.start_without_accepting(listeners, make_engine)?;
        running.start_accepting();
        Ok(running)
    }

    /// Like [`start`](Self::start), but connections wait in the kernel for [`RunningShards::start_accepting`].
    pub fn start_without_accepting<E: Engine<Parcel = Parcel>>(
        self,
        listeners: Vec<TcpListener>,
        make_engine: impl Fn(usize) -> E + Send + Sync + 'static,
    ) -> io::Result<RunningShards> {
        let (linger, linger_thread) = Linger::spawn()?;
        let mut running = RunningShards { acceptor: None, threads: Vec::new(), linger, linger_thread };
        let launch = Arc::new(Launch { all_ready: OnceLock::new(), make_engine });
        let spawned = self.spawn_threads(listeners, &launch, &mut running);
        launch.all_ready.get_or_init(|| spawned.is_ok());
        match spawned {
            Ok(()) => Ok(running),
            Err(error) => {
                running.join();
                Err(error)
            }
        }
    }

    fn spawn_threads<E: Engine<Parcel = Parcel>>(
        self,
        listeners: Vec<TcpListener>,
        launch: &Arc<Launch<impl Fn(usize) -> E + Send + Sync + 'static>>,
        running: &mut RunningShards,
    ) -> io::Result<()> {
        let (mailboxes, inboxes) = (self.mailboxes, self.inboxes);
        let mut cpus = core_affinity::get_core_ids().unwrap_or_default().into_iter().cycle();
        for (index, (prepared, inbox)) in self.prepared.into_iter().zip(inboxes).enumerate() {
            let doorbell = self.doorbells[index].clone();
            let neighbours =
                Neighbours { doorbell, inbox, mailboxes: mailboxes.clone(), linger: running.linger.clone() };
            let (cpu, launch) = (cpus.next(), launch.clone());
            let (report, readiness) = crossbeam_channel::bounded(1);
            running.threads.push(thread::Builder::new().name(format!("shard-{index}")).spawn(move || {
                if !cpu.is_some_and(core_affinity::set_for_current) {
                    tracing::debug!(shard = index, "running without being pinned to a CPU");
                }
                launch.run_shard(index, prepared, neighbours, report);
            })?);
            let ready = readiness.recv().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")));
            ready.map_err(|reason| io::Error::other(DriverUnavailable { driver: self.driver, reason }))?;
        }
        running.acceptor = Some(Acceptor::spawn(listeners, mailboxes)?);
        Ok(())
    }
}

/// Holds every engine back until all the threads are known to work.
struct Launch<MakeEngine> {
    all_ready: OnceLock<bool>,
    make_engine: MakeEngine,
}

impl<E: Engine, MakeEngine: Fn(usize) -> E> Launch<MakeEngine> {
    fn run_shard(
        self: Arc<Self>,
        index: usize,
        prepared: Prepared,
        neighbours: Neighbours<E::Parcel>,
        report: Sender<io::Result<()>>,
    ) {
        let mut report = Some(report);
        let unreported = &mut report;
        let outcome = prepared.run(neighbours, move || {
            unreported.take()?.send(Ok(())).ok()?;
            self.all_ready.wait().then(|| (self.make_engine)(index))
        });
        match (outcome, report) {
            (Ok(()), _) => {}
            (Err(error), Some(report)) => drop(report.send(Err(error))),
            (Err(error), None) => panic!("the driver of shard {index} failed: {error}"),
        }
    }
}

/// Shards that run until their engines finish.
pub struct RunningShards {
    acceptor: Option<Acceptor>,
    threads: Vec<JoinHandle<()>>,
    linger: Linger,
    linger_thread: JoinHandle<()>,
}

impl RunningShards {
    pub fn start_accepting(&mut self) {
        self.acceptor.iter_mut().for_each(Acceptor::begin);
    }

    /// Closes the listeners. Connections that were already accepted still reach their shards.
    pub fn stop_accepting(&mut self) {
        self.acceptor = None;
    }

    /// Waits until every engine has finished and every socket is closed. A shard's panic continues here.
    pub fn join(self) {
        for thread in self.threads {
            thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        }
        drop(self.acceptor);
        self.linger.finish();
        self.linger_thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
    }
}
