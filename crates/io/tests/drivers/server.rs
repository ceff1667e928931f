//! Echo shards on a loopback port, and the clients that talk to them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use corelane_io::{Doorbell, Engine, RunningShards, Shards, Token};
use crossbeam_channel::{Receiver, Sender};
use socket2::{Domain, Socket, Type};

use crate::echo::{Connection, Echo, Habits, Order, Report, State};

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Server {
    pub address: SocketAddr,
    pub running: RunningShards,
    doorbells: Vec<Doorbell>,
    orders: Vec<Sender<Order>>,
    reports: Receiver<Report>,
}

impl Server {
    pub fn start(shards: Shards<Connection>, habits: Habits) -> Self {
        Self::start_wrapped(shards, habits, |echo| echo)
    }

    pub fn start_wrapped<E: Engine>(
        shards: Shards<E::Parcel>,
        habits: Habits,
        wrap: impl Fn(Echo) -> E + Send + Sync + 'static,
    ) -> Self {
        let listener = corelane_io::listen(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let doorbells = shards.doorbells();
        let (orders, inboxes): (Vec<_>, Vec<_>) = doorbells.iter().map(|_| crossbeam_channel::unbounded()).unzip();
        let (reporter, reports) = crossbeam_channel::unbounded();
        let make_engine = move |shard: usize| {
            wrap(Echo {
                shard,
                shard_count: inboxes.len(),
                habits,
                orders: inboxes[shard].clone(),
                reports: reporter.clone(),
                state: State::default(),
            })
        };
        Self { address, running: shards.start(vec![listener], make_engine).unwrap(), doorbells, orders, reports }
    }

    pub fn connect(&self) -> TcpStream {
        let client = self.unconnected_client();
        client.connect(&self.address.into()).unwrap();
        client.into()
    }

    pub fn unconnected_client(&self) -> Socket {
        let client = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.set_write_timeout(Some(PATIENCE)).unwrap();
        client
    }

    pub fn connect_with_token(&self) -> (TcpStream, Token) {
        let client = self.connect();
        match self.next_report() {
            Report::Opened { token, .. } => (client, token),
            other => panic!("{other:?} instead of a new connection"),
        }
    }

    pub fn next_report(&self) -> Report {
        self.reports.recv_timeout(PATIENCE).expect("the shard has nothing to report")
    }

    /// Gives the first shard an order.
    pub fn post(&self, order: Order) {
        self.orders[0].send(order).unwrap();
        self.doorbells[0].ring();
    }

    /// Returns once the driver has acted on the order.
    pub fn order(&self, order: Order) {
        self.post(order);
        assert_eq!(self.next_report(), Report::Obeyed);
    }

    pub fn stall_during(&self, work: impl FnOnce()) {
        let (_hold, release) = crossbeam_channel::bounded(0);
        self.post(Order::Stall(release));
        assert_eq!(self.next_report(), Report::Stalled);
        work();
    }

    pub fn finish(self) {
        for (orders, doorbell) in self.orders.iter().zip(&self.doorbells) {
            orders.send(Order::Finish).unwrap();
            doorbell.ring();
        }
        self.running.join();
    }
}

/// Bytes in which a loss, a swap or another client's data would show.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length).map(|index| ((index + seed * 7919).wrapping_mul(0x9E37_79B1) >> 16) as u8).collect()
}

pub fn expect_bytes(mut client: &TcpStream, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    client.read_exact(&mut received).unwrap();
    assert!(received == expected, "the bytes came back changed");
}

pub fn expect_echo(mut client: &TcpStream, bytes: &[u8]) {
    client.write_all(bytes).unwrap();
    expect_bytes(client, bytes);
}

/// Runs `talk` for each client, all at once.
pub fn in_parallel(clients: usize, talk: impl Fn(usize) + Sync) {
    let talk = &talk;
    thread::scope(|scope| (0..clients).for_each(|client| drop(scope.spawn(move || talk(client)))));
}
