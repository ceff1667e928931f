//! A whole router in one thread: shards, control, a fake disk and a fake clock, with clients that speak bytes.
//!
//! Sending only queues bytes. The router runs when a client looks at what it has received, or time passes.

pub mod amqp;
pub mod mqtt;
pub mod packet;
mod router;
mod socket;

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;

use corelane_core::{DropReason, Millis, Protocol, Settings, Topology};
use corelane_store::{FakeDisk, Options, Space};
use corelane_wire::mqtt::Version;
use fastrand::Rng;

use amqp::AmqpClient;
use mqtt::MqttClient;
use packet::Connect;
pub use router::Router;
use socket::{Plug, Socket};

const START: Millis = 1_800_000_000_000;
/// A router that takes more steps than this without any input is spinning.
const MOST_STEPS: usize = 3_000_000;

/// What outlives a restart.
struct Machine {
    rng: Rng,
    now: Millis,
    settings: Settings,
    options: Options,
    disk: FakeDisk,
    router: Option<Router>,
    /// Of all that the clients have read.
    digest: DefaultHasher,
}

#[derive(Clone)]
pub struct Net(Rc<RefCell<Machine>>);

impl Net {
    pub fn with_shards(shards: u16) -> Self {
        Self::seeded(1, shards)
    }

    pub fn seeded(seed: u64, shards: u16) -> Self {
        Self::new(seed, Settings { shards, ..Settings::default() }, Options::tiny())
    }

    pub fn with_settings(settings: Settings) -> Self {
        Self::new(1, settings, Options::tiny())
    }

    pub fn new(seed: u64, settings: Settings, options: Options) -> Self {
        let (rng, disk, shards) = (Rng::with_seed(seed), FakeDisk::new(seed), settings.shards);
        let machine = Machine { rng, now: START, settings, options, disk, router: None, digest: DefaultHasher::new() };
        let net = Self(Rc::new(RefCell::new(machine)));
        net.start(shards);
        net
    }

    /// Connects with a clean MQTT 5 session.
    pub fn mqtt(&self, client_id: &str) -> MqttClient {
        self.connect(packet::connect(client_id))
    }

    /// Connects, and expects to be accepted.
    pub fn connect(&self, connect: Connect) -> MqttClient {
        self.dial_mqtt(connect).accepted()
    }

    /// Sends a CONNECT without waiting for the answer.
    pub fn dial_mqtt(&self, connect: Connect) -> MqttClient {
        self.dial_raw(connect.version, &connect.encode())
    }

    pub fn dial_raw(&self, version: Version, first_bytes: &[u8]) -> MqttClient {
        let client = MqttClient::new(self.plug(Protocol::Mqtt, None), version);
        client.plug.write(first_bytes);
        client
    }

    pub fn amqp(&self) -> AmqpClient {
        self.dial_amqp(None, 0).opened()
    }

    pub fn amqp_on(&self, shard: usize) -> AmqpClient {
        self.dial_amqp(Some(shard), 0).opened()
    }

    /// Sends the handshake without waiting for the answers.
    pub fn dial_amqp(&self, shard: Option<usize>, heartbeat_s: u16) -> AmqpClient {
        AmqpClient::dial(self.plug(Protocol::Amqp, shard), heartbeat_s)
    }

    fn plug(&self, protocol: Protocol, shard: Option<usize>) -> Plug {
        let machine = &mut *self.0.borrow_mut();
        let shard = shard.unwrap_or_else(|| machine.rng.usize(..usize::from(machine.settings.shards)));
        let socket = Socket::new(protocol);
        machine.router.as_mut().expect("the router runs").accept(shard, socket.clone());
        Plug::new(self.clone(), socket)
    }

    /// A client id whose session lives on this shard.
    pub fn id_on(&self, shard: usize, prefix: &str) -> String {
        let node = self.with_router(|router| router.node.clone());
        let vhost = Topology::new(&node.settings).add_vhost("/");
        (0..).map(|n| format!("{prefix}-{n}")).find(|id| node.home_of(vhost, id.as_bytes()).index() == shard).unwrap()
    }

    pub fn drops(&self, reason: DropReason) -> u64 {
        self.settle();
        self.with_router(|router| router.node.total(|stats| stats.drops(reason)))
    }

    pub fn space(&self) -> Space {
        self.with_router(|router| router.space)
    }

    pub fn disk(&self) -> FakeDisk {
        self.0.borrow().disk.clone()
    }

    /// Differs between two runs unless the clients read the same bytes, after the same steps and disk operations.
    pub fn digest(&self) -> u64 {
        let machine = self.0.borrow();
        machine.digest.finish() ^ machine.rng.get_seed() ^ machine.disk.operations()
    }

    pub fn with_router<T>(&self, act: impl FnOnce(&mut Router) -> T) -> T {
        act(self.0.borrow_mut().router.as_mut().expect("the router runs"))
    }

    /// Hands the shards, and the time that they have reached, to a faster driver.
    pub fn take_router(&self) -> (Router, Millis) {
        self.settle();
        let machine = &mut *self.0.borrow_mut();
        (machine.router.take().expect("the router runs"), machine.now)
    }
}

/// Steps and time.
impl Net {
    /// Lets one thread do a little. False if none has anything to do. A disk that fails takes the power with it.
    pub fn step(&self) -> bool {
        let machine = &mut *self.0.borrow_mut();
        let Some(router) = &mut machine.router else { return false };
        router.step(machine.now, &mut machine.rng).unwrap_or_else(|error| {
            machine.lose_disk(&error);
            false
        })
    }

    /// Takes a random number of steps, and so leaves work half done.
    pub fn stir(&self, most_steps: usize) {
        let steps = self.0.borrow_mut().rng.usize(..=most_steps);
        (0..steps).all(|_| self.step());
    }

    /// Holds up a lane or a thread that has work, until `let_go` or `settle`. Says what it is.
    pub fn hold_up(&self) -> Option<&'static str> {
        let machine = &mut *self.0.borrow_mut();
        machine.router.as_mut()?.hold_up(machine.now, &mut machine.rng)
    }

    pub fn let_go(&self) {
        self.0.borrow_mut().router.iter_mut().for_each(Router::let_go);
    }

    /// Runs until nothing more happens at this instant.
    pub fn settle(&self) {
        self.let_go();
        assert!((0..MOST_STEPS).any(|_| !self.step()), "the router never comes to rest");
    }

    /// Moves the clock while work may be under way.
    pub fn tick(&self, ms: Millis) {
        self.0.borrow_mut().now += ms;
    }

    /// Lets time pass, and stops at each deadline on the way.
    pub fn advance(&self, ms: Millis) {
        let until = self.0.borrow().now + ms;
        loop {
            self.settle();
            let machine = &mut *self.0.borrow_mut();
            if machine.now == until {
                return;
            }
            machine.now = machine.router.as_ref().and_then(Router::deadline).map_or(until, |at| at.min(until));
        }
    }
}

/// Stopping and starting.
impl Net {
    pub fn is_running(&self) -> bool {
        self.0.borrow().router.is_some()
    }

    pub fn cut_power(&self) {
        self.0.borrow_mut().cut_power();
    }

    /// Stops as on SIGTERM.
    pub fn stop(&self) {
        self.with_router(Router::dismiss_clients);
        self.settle();
        if self.is_running() && !self.with_router(|router| router.is_quiet()) {
            self.advance(1000);
        }
        if self.is_running() {
            assert!(self.with_router(|router| router.is_quiet()), "a clean stop finds a shard that is not quiet");
            self.with_router(Router::come_to_rest);
            self.settle();
        }
        let machine = &mut *self.0.borrow_mut();
        if let Some(Err(error)) = machine.router.take().map(Router::close) {
            machine.lose_disk(&error);
        }
    }

    /// The router is still down afterwards if the disk failed during recovery.
    pub fn start(&self, shards: u16) {
        let machine = &mut *self.0.borrow_mut();
        machine.settings.shards = shards;
        match Router::start(machine.settings.clone(), machine.disk.clone(), machine.options.clone(), machine.now) {
            Ok(router) => machine.router = Some(router),
            Err(error) => machine.lose_disk(&error),
        }
    }

    /// Lets the router finish what it is doing, cuts the power, and starts it again.
    pub fn crash(&self, shards: u16) {
        self.settle();
        self.cut_power();
        self.start(shards);
    }
}

impl Machine {
    fn cut_power(&mut self) {
        self.router = None;
        self.disk.cut_power();
    }

    fn lose_disk(&mut self, error: &corelane_store::Error) {
        assert!(error.to_string().contains("told to fail"), "the store failed by itself: {error}");
        self.cut_power();
    }
}
