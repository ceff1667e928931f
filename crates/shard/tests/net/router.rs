//! What the threads and the drivers do for one run of the router, in an order that a seed picks.
//!
//! Only what real threads guarantee is kept: each sender's order, and one queue each for the disk and for control.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::mem::{replace, take};
use std::rc::Rc;
use std::sync::Arc;

use corelane_core::{Millis, Node, Peer, Settings, ShardId, Token};
use corelane_shard::{Action, Control, Mail, Mailbag, Parcel, Shard, restore};
use corelane_store::{Batch, Error, FakeDisk, Options, Space, Store};
use corelane_wire::OutBuf;
use fastrand::Rng;

use super::socket::Socket;

const DISK_IDLE_MS: Millis = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Thread {
    Shard(usize),
    Control,
    Disk,
}

/// Something that can happen next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Run(Thread),
    /// A letter from this thread reaches this shard.
    Carry(Thread, usize),
}

enum ControlStage {
    Idle,
    Committing,
    Planned(Option<Batch>),
}

/// The router's end of a socket. Dropping it closes the socket.
struct Stream(Rc<RefCell<Socket>>);

impl Drop for Stream {
    fn drop(&mut self) {
        self.0.borrow_mut().is_closed_by_router = true;
    }
}

struct Connection {
    stream: Stream,
    sending: Option<OutBuf>,
    is_paused: bool,
    is_placed: bool,
}

impl Connection {
    fn can_read(&self) -> bool {
        let socket = self.stream.0.borrow();
        socket.is_closed_by_client || (!self.is_paused && !socket.to_router.is_empty())
    }

    fn can_send(&self) -> bool {
        let socket = self.stream.0.borrow();
        self.sending.is_some() && !socket.is_stalled && !socket.is_closed_by_client
    }
}

#[derive(Default)]
struct Driver {
    inbox: VecDeque<Mail>,
    arrivals: VecDeque<(Stream, Option<Parcel>)>,
    connections: BTreeMap<Token, Connection>,
    is_in_turn: bool,
}

pub struct Router {
    pub node: Arc<Node>,
    pub shards: Vec<Shard>,
    /// What the shards were last told.
    pub space: Space,
    drivers: Vec<Driver>,
    letters: BTreeMap<(Thread, usize), VecDeque<Mail>>,
    pub control: Control,
    control_stage: ControlStage,
    pub store: Store<FakeDisk>,
    /// Each batch, and its shard unless it is from control.
    disk_jobs: VecDeque<(Option<ShardId>, Batch)>,
    disk_has_chores: bool,
    disk_idles_at: Option<Millis>,
    /// How likely each step is. They change seldom, so that one thread can fall far behind.
    paces: BTreeMap<Step, u32>,
    /// A step that is not taken, however long the others wait for it.
    held_up: Option<Step>,
}

impl Router {
    pub(super) fn start(settings: Settings, disk: FakeDisk, options: Options, now: Millis) -> Result<Self, Error> {
        let (mut store, recovered) = Store::open(disk, options)?;
        let (node, control, mut shards) = restore(settings, now, &mut store, recovered)?;
        shards.iter_mut().for_each(Shard::resume);
        Ok(Self {
            node,
            drivers: shards.iter().map(|_| Driver::default()).collect(),
            shards,
            space: store.space(),
            letters: BTreeMap::new(),
            control,
            control_stage: ControlStage::Idle,
            store,
            disk_jobs: VecDeque::new(),
            disk_has_chores: true,
            disk_idles_at: Some(now + DISK_IDLE_MS),
            paces: BTreeMap::new(),
            held_up: None,
        })
    }

    pub(super) fn accept(&mut self, shard: usize, socket: Rc<RefCell<Socket>>) {
        self.drivers[shard].arrivals.push_back((Stream(socket), None));
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.shards.iter().filter_map(Shard::deadline).chain(self.disk_idles_at).min()
    }

    pub(super) fn dismiss_clients(&mut self) {
        self.shards.iter_mut().for_each(Shard::dismiss_clients);
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.shards.iter().all(Shard::is_quiet)
    }

    pub(super) fn come_to_rest(&mut self) {
        self.shards.iter_mut().for_each(Shard::come_to_rest);
    }

    pub(super) fn close(self) -> Result<(), Error> {
        self.store.close()
    }

    /// Holds up a thread or a path that has work. Says what that is, if there was any.
    pub(super) fn hold_up(&mut self, now: Millis, rng: &mut Rng) -> Option<&'static str> {
        self.held_up = rng.choice(self.possible_steps(now));
        Some(match self.held_up? {
            Step::Carry(Thread::Shard(_), _) => "delayed lane",
            Step::Run(Thread::Shard(_)) => "delayed shard",
            Step::Run(Thread::Control) | Step::Carry(Thread::Control, _) => "delayed control",
            Step::Run(Thread::Disk) | Step::Carry(Thread::Disk, _) => "delayed disk",
        })
    }

    pub(super) fn let_go(&mut self) {
        self.held_up = None;
    }

    /// False if nothing can happen.
    pub(super) fn step(&mut self, now: Millis, rng: &mut Rng) -> Result<bool, Error> {
        if rng.u32(..200) == 0 {
            self.paces.clear();
        }
        let (mut chosen, mut total) = (None, 0);
        for step in self.possible_steps(now).into_iter().filter(|&step| Some(step) != self.held_up) {
            let pace = *self.paces.entry(step).or_insert_with(|| [1, 10, 100, 100][rng.usize(..4)]);
            total += pace;
            if rng.u32(..total) < pace {
                chosen = Some(step);
            }
        }
        match chosen {
            None => return Ok(false),
            Some(Step::Run(Thread::Shard(index))) => self.run_shard(index, now, rng),
            Some(Step::Run(Thread::Control)) => self.run_control(),
            Some(Step::Run(Thread::Disk)) => self.run_disk(now, rng)?,
            Some(Step::Carry(from, to)) => {
                let letters = self.letters.entry((from, to)).or_default();
                self.drivers[to].inbox.extend(letters.drain(..rng.usize(1..=letters.len())));
            }
        }
        Ok(true)
    }

    fn possible_steps(&self, now: Millis) -> Vec<Step> {
        let is_due = |at: Option<Millis>| at.is_some_and(|at| at <= now);
        let shards = self.drivers.iter().zip(&self.shards).enumerate().map(|(index, (driver, shard))| {
            let has_news = !(driver.inbox.is_empty() && driver.arrivals.is_empty())
                || driver.connections.values().any(|connection| connection.can_read() || connection.can_send());
            (Step::Run(Thread::Shard(index)), has_news || driver.is_in_turn || is_due(shard.deadline()))
        });
        let control = match self.control_stage {
            ControlStage::Idle => self.control.has_work(),
            ControlStage::Committing => false,
            ControlStage::Planned(_) => true,
        };
        let disk = !self.disk_jobs.is_empty() || self.disk_has_chores || is_due(self.disk_idles_at);
        let letters = self.letters.iter().map(|(&(from, to), letters)| (Step::Carry(from, to), !letters.is_empty()));
        let all = shards.chain(letters).chain([(Step::Run(Thread::Control), control), (Step::Run(Thread::Disk), disk)]);
        all.filter_map(|(step, is_possible)| is_possible.then_some(step)).collect()
    }

    fn post(&mut self, from: Thread, to: usize, mail: Mail) {
        self.letters.entry((from, to)).or_default().push_back(mail);
    }

    /// A turn may take several steps, because the routing tables can change in the middle of one.
    fn run_shard(&mut self, index: usize, now: Millis, rng: &mut Rng) {
        let (shard, driver) = (&mut self.shards[index], &mut self.drivers[index]);
        if !replace(&mut driver.is_in_turn, true) {
            shard.begin_turn(now);
            driver.inbox.drain(..).for_each(|mail| shard.handle_mail(mail));
            driver.take_arrivals(index, shard);
        }
        driver.read(shard, rng);
        if rng.u32(..4) == 0 {
            return;
        }
        driver.is_in_turn = false;
        let mut bag = Mailbag::default();
        shard.end_turn(&mut bag);
        self.disk_jobs.extend(bag.for_store.into_iter().map(|(from, batch)| (Some(from), batch)));
        self.control.handle_requests(bag.for_control);
        for (to, batch) in bag.for_shards {
            self.post(Thread::Shard(index), to.index(), Mail::Lane(batch));
        }
        self.take_actions(index);
        self.drivers[index].write(&mut self.shards[index], rng);
        self.take_actions(index);
    }

    fn take_actions(&mut self, index: usize) {
        let shard = &mut self.shards[index];
        while let Some(action) = shard.poll_action() {
            let (token, connections) = (action.token(), &mut self.drivers[index].connections);
            let Some(connection) = connections.get_mut(&token) else { continue };
            match action {
                Action::Send(_, buffer) => assert!(connection.sending.replace(buffer).is_none(), "two sends at once"),
                Action::Placed(_) => connection.is_placed = true,
                Action::Pause(_) => connection.is_paused = true,
                Action::Resume(_) => connection.is_paused = false,
                Action::Close(_) => {
                    connections.remove(&token);
                    shard.handle_closed(token);
                }
                Action::Move { shard: home, .. } => {
                    assert!(!connection.is_placed && connection.sending.is_none(), "a busy socket cannot move");
                    let stream = connections.remove(&token).unwrap().stream;
                    self.drivers[home].arrivals.push_back((stream, Some(shard.handle_detached(token))));
                }
            }
        }
    }

    fn run_control(&mut self) {
        if let ControlStage::Planned(batch) = replace(&mut self.control_stage, ControlStage::Idle) {
            let mut told = Vec::new();
            self.control.finish_step(batch, |to, notes| told.push((to, notes)));
            told.into_iter().for_each(|(to, notes)| self.post(Thread::Control, to.index(), Mail::Control(notes)));
        } else if let Some(batch) = self.control.begin_step() {
            self.disk_jobs.push_back((None, batch));
            self.control_stage = ControlStage::Committing;
        } else {
            self.control_stage = ControlStage::Planned(None);
        }
    }

    fn run_disk(&mut self, now: Millis, rng: &mut Rng) -> Result<(), Error> {
        if !self.disk_jobs.is_empty() {
            let (senders, mut batches): (Vec<_>, Vec<_>) =
                self.disk_jobs.drain(..rng.usize(1..=self.disk_jobs.len())).unzip();
            self.store.commit(&mut batches)?;
            for (sender, batch) in senders.into_iter().zip(batches) {
                match sender {
                    Some(shard) => self.post(Thread::Disk, shard.index(), Mail::Committed(batch)),
                    None => self.control_stage = ControlStage::Planned(Some(batch)),
                }
            }
            self.disk_idles_at = Some(now + DISK_IDLE_MS);
        } else if !take(&mut self.disk_has_chores) {
            self.store.handle_idle()?;
            self.disk_idles_at = None;
        }
        self.disk_has_chores = self.store.maintain()?;
        let space = self.store.space();
        if space != replace(&mut self.space, space) {
            (0..self.shards.len()).for_each(|to| self.post(Thread::Disk, to, Mail::Space(space)));
        }
        if space != Space::Ample {
            self.disk_idles_at.get_or_insert(now + DISK_IDLE_MS);
        }
        Ok(())
    }
}

impl Driver {
    fn take_arrivals(&mut self, index: usize, shard: &mut Shard) {
        for (stream, parcel) in self.arrivals.drain(..) {
            let (address, protocol) = (([127, 0, 0, 1], 50_000).into(), stream.0.borrow().protocol);
            let token = match parcel {
                Some(parcel) => shard.handle_moved(parcel),
                None => shard.handle_open(Peer::new(address, protocol)),
            };
            stream.0.borrow_mut().place = (index, token);
            self.connections.insert(token, Connection { stream, sending: None, is_paused: false, is_placed: false });
        }
    }

    /// Reads most of the sockets that are ready, each up to a random place.
    fn read(&mut self, shard: &mut Shard, rng: &mut Rng) {
        self.connections.retain(|&token, connection| {
            if !connection.can_read() || rng.u32(..4) == 0 {
                return true;
            }
            let waiting = &mut connection.stream.0.borrow_mut().to_router;
            if waiting.is_empty() {
                shard.handle_closed(token);
                return false;
            }
            let most = [4, 100, 5000, 64 << 10][rng.usize(..4)];
            let bytes: Vec<u8> = waiting.drain(..rng.usize(1..=most).min(waiting.len())).collect();
            shard.handle_input(token, &bytes);
            true
        });
    }

    fn write(&mut self, shard: &mut Shard, rng: &mut Rng) {
        for (&token, connection) in &mut self.connections {
            let is_taken = connection.can_send() && rng.u32(..4) > 0;
            if let Some(buffer) = connection.sending.take_if(|_| is_taken) {
                buffer.slices(0).for_each(|slice| connection.stream.0.borrow_mut().to_client.extend_from_slice(slice));
                shard.handle_sent(token, buffer);
            }
        }
    }
}
