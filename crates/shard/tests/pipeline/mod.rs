//! One publisher and its consumers in their steady state, on a driver that costs next to nothing.

mod clients;
mod path;
mod route;

use std::sync::{Arc, Mutex};

use corelane_core::{Millis, Settings, Token};
use corelane_shard::{Action, Control, Mail, Mailbag, Shard};
use corelane_store::{FakeDisk, Options, Store};

use crate::net::packet::{Packet, connect, publish};
use crate::net::{Net, Router};
use clients::Clients;
pub use path::{Feature, Layout, Path};

const MESSAGES_PER_MS: u64 = 256;
const WARM_UP_CHUNKS: usize = 20;

/// The publisher is on the first of its shards.
pub struct Pipeline {
    path: Path,
    clients: Clients,
    shards: Vec<Shard>,
    inboxes: Vec<Vec<Mail>>,
    bag: Mailbag,
    /// Only a durable path may write.
    store: Option<Store<FakeDisk>>,
    started_at: Millis,
    now: Millis,
    /// The shards' routing tables go when this does.
    _control: Arc<Mutex<Control>>,
}

impl Pipeline {
    /// On as few shards as the path needs.
    pub fn warmed_up(path: Path) -> Self {
        Self::among_shards(path, path.distance() + 1, false)
    }

    /// With `uses_every_lane`, each shard has first sent a message to every other.
    pub fn among_shards(path: Path, shards: usize, uses_every_lane: bool) -> Self {
        let net = net_of(shards);
        let clients = Clients::attach(&net, path, 0);
        let greeters = (0..shards).filter(|_| uses_every_lane).map(|shard| greeter(&net, shard)).collect::<Vec<_>>();
        let (mut router, now) = net.take_router();
        if path.has_route() {
            route::install(&mut router, path);
        }
        let Router { shards, control, store, .. } = router;
        let mut pipeline = Self::new(path, clients, shards, Arc::new(control.into()), now);
        pipeline.store = path.is_durable().then_some(store);
        pipeline.greet(&greeters);
        pipeline.warm_up();
        pipeline
    }

    /// One for each shard of one router, not yet warm. The path must stay on its shard, and have no route or disk.
    pub fn side_by_side(path: Path, shards: usize) -> Vec<Self> {
        let net = net_of(shards);
        let clients: Vec<_> = (0..shards).map(|shard| Clients::attach(&net, path, shard)).collect();
        let (Router { shards, control, .. }, now) = net.take_router();
        let control = Arc::new(Mutex::new(control));
        let alone = |(clients, shard)| Self::new(path, clients, vec![shard], control.clone(), now);
        clients.into_iter().zip(shards).map(alone).collect()
    }

    fn new(path: Path, clients: Clients, shards: Vec<Shard>, control: Arc<Mutex<Control>>, now: Millis) -> Self {
        let (inboxes, bag) = (shards.iter().map(|_| Vec::new()).collect(), Mailbag::default());
        Self { path, clients, shards, inboxes, bag, store: None, started_at: now, now, _control: control }
    }

    /// Runs until every buffer has its size.
    pub fn warm_up(&mut self) {
        (0..WARM_UP_CHUNKS).for_each(|_| self.run_chunk());
    }

    /// Publishes one chunk, and runs until all of it is delivered and acknowledged.
    pub fn run_chunk(&mut self) {
        let (before, consumers) = (self.clients.delivered, self.clients.consumers.len() as u64);
        self.now = self.started_at + before / consumers / MESSAGES_PER_MS;
        self.shards[0].begin_turn(self.now);
        self.shards[0].handle_input(self.clients.publisher, &self.clients.chunk);
        self.take_turn(0);
        // Mail for a shard beyond the path would never be answered, so the publisher would soon be held.
        while let Some(index) = (0..=self.path.distance()).find(|&index| self.has_work(index)) {
            self.take_turn(index);
        }
        assert_eq!(self.clients.delivered - before, self.path.chunk as u64 * consumers, "{}", self.path);
    }

    /// A turn in which nothing has happened.
    pub fn run_idle_turn(&mut self) {
        self.take_turn(0);
        assert!(!self.has_work(0));
    }

    fn greet(&mut self, greeters: &[(Token, Vec<u8>)]) {
        for (shard, (token, greeting)) in self.shards.iter_mut().zip(greeters) {
            shard.handle_input(*token, greeting);
        }
        let mut greeted_bytes = 0;
        while (0..self.shards.len()).any(|index| self.has_work(index)) {
            for index in 0..self.shards.len() {
                self.exchange_mail(index);
                self.send_output(index, |_, _, bytes| greeted_bytes += bytes);
            }
        }
        assert_eq!(greeted_bytes, greeters.iter().map(|(_, greeting)| greeting.len() * greeters.len()).sum::<usize>());
    }

    fn has_work(&self, index: usize) -> bool {
        !self.inboxes[index].is_empty()
            || (index == self.path.distance() && !self.clients.acks.is_empty())
            || self.shards[index].deadline().is_some_and(|at| at <= self.now)
    }

    fn take_turn(&mut self, index: usize) {
        let has_consumers = index == self.path.distance();
        self.shards[index].begin_turn(self.now);
        if has_consumers && !self.clients.acks.is_empty() {
            self.shards[index].handle_input(self.clients.consumers[0], &self.clients.acks);
            self.clients.acks.clear();
        }
        self.exchange_mail(index);
        self.send_output(index, |clients, token, bytes| clients.receive(token, if has_consumers { bytes } else { 0 }));
        self.clients.consume();
    }

    fn exchange_mail(&mut self, index: usize) {
        let shard = &mut self.shards[index];
        self.inboxes[index].drain(..).for_each(|mail| shard.handle_mail(mail));
        shard.end_turn(&mut self.bag);
        assert!(self.bag.for_control.is_empty(), "{} changed the topology", self.path);
        while let Some((_, mut batch)) = self.bag.for_store.pop() {
            let Some(store) = &mut self.store else { panic!("{} left memory", self.path) };
            store.commit(std::slice::from_mut(&mut batch)).unwrap();
            store.maintain().unwrap();
            self.inboxes[index].push(Mail::Committed(batch));
        }
        self.bag.for_shards.drain(..).for_each(|(to, batch)| self.inboxes[to.index()].push(Mail::Lane(batch)));
    }

    fn send_output(&mut self, index: usize, mut receive: impl FnMut(&mut Clients, Token, usize)) {
        let shard = &mut self.shards[index];
        while let Some(action) = shard.poll_action() {
            let Action::Send(token, buffer) = action else { panic!("{} asked for {action:?}", self.path) };
            receive(&mut self.clients, token, buffer.len());
            shard.handle_sent(token, buffer);
        }
    }
}

fn net_of(shards: usize) -> Net {
    Net::new(1, Settings { shards: shards as u16, ..Settings::default() }, Options::default())
}

/// A client that hears the greetings of all shards, and its own greeting.
fn greeter(net: &Net, shard: usize) -> (Token, Vec<u8>) {
    let client = net.connect(connect(&net.id_on(shard, "greeter"))).subscribed("greeting", 0);
    (client.plug.place().1, Packet::from(publish("greeting", "hello")).encode(client.version))
}
