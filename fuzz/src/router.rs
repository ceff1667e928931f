//! Real shards, control and store on a fake disk, run in one thread until they have nothing left to do.

use std::collections::BTreeMap;
use std::mem::take;

use corelane_core::{Millis, Peer, Protocol, Settings, Token};
use corelane_shard::{Action, Control, Mail, Mailbag, Shard, restore};
use corelane_store::{FakeDisk, Options, Store};

/// A router that takes more turns than this without any input is spinning.
const MOST_TURNS: usize = 20_000;
/// Longer waits jump, since some timers repeat for ever.
const MOST_DEADLINES: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Client {
    pub protocol: Protocol,
    pub sent: Vec<u8>,
    pub received: Vec<u8>,
    pub is_open: bool,
}

pub struct Router {
    /// By the number that `connect` gave.
    pub clients: Vec<Client>,
    /// The client on each shard's tokens.
    sockets: BTreeMap<(usize, Token), usize>,
    shards: Vec<Shard>,
    control: Control,
    store: Store<FakeDisk>,
    now: Millis,
}

impl Router {
    pub fn start(disk: &FakeDisk, shards: u16) -> Self {
        let now = 1_800_000_000_000;
        let (mut store, recovered) = Store::open(disk.clone(), Options::tiny()).unwrap();
        let settings = Settings { shards, ..Settings::default() };
        let (_, control, mut shards) = restore(settings, now, &mut store, recovered).unwrap();
        shards.iter_mut().for_each(Shard::resume);
        Self { clients: Vec::new(), sockets: BTreeMap::new(), shards, control, store, now }
    }

    pub fn connect(&mut self, protocol: Protocol) -> usize {
        let client = self.clients.len();
        let shard = client % self.shards.len();
        self.shards[shard].begin_turn(self.now);
        let token = self.shards[shard].handle_open(Peer::new(([127, 0, 0, 1], 50_000).into(), protocol));
        self.sockets.insert((shard, token), client);
        self.clients.push(Client { protocol, sent: Vec::new(), received: Vec::new(), is_open: true });
        client
    }

    pub fn send(&mut self, client: usize, bytes: &[u8]) {
        self.send_pieces(client, [bytes]);
    }

    /// All of them arrive in one turn.
    pub fn send_pieces<'a>(&mut self, client: usize, pieces: impl IntoIterator<Item = &'a [u8]>) {
        let Some((shard, token)) = self.socket_of(client) else { return };
        for piece in pieces {
            self.clients[client].sent.extend_from_slice(piece);
            self.shards[shard].handle_input(token, piece);
        }
        self.settle();
    }

    pub fn hang_up(&mut self, client: usize) {
        if let Some((shard, token)) = self.socket_of(client) {
            self.close(shard, token);
            self.settle();
        }
    }

    pub fn wait(&mut self, ms: Millis) {
        let until = self.now + ms;
        for _ in 0..MOST_DEADLINES {
            let Some(at) = self.shards.iter().filter_map(Shard::deadline).min().filter(|at| *at < until) else { break };
            self.now = self.now.max(at);
            self.settle();
        }
        self.now = until;
        self.settle();
    }

    fn socket_of(&self, client: usize) -> Option<(usize, Token)> {
        self.sockets.iter().find(|(_, owner)| **owner == client).map(|(socket, _)| *socket)
    }

    fn close(&mut self, shard: usize, token: Token) {
        let client = self.sockets.remove(&(shard, token)).unwrap();
        self.clients[client].is_open = false;
        self.shards[shard].handle_closed(token);
    }

    fn settle(&mut self) {
        assert!((0..MOST_TURNS).any(|_| !self.turn()), "the router never comes to rest");
    }

    /// False if nothing happened.
    fn turn(&mut self) -> bool {
        let (mut bag, mut is_busy) = (Mailbag::default(), false);
        for index in 0..self.shards.len() {
            self.shards[index].begin_turn(self.now);
            self.shards[index].end_turn(&mut bag);
            while let Some(action) = self.shards[index].poll_action() {
                self.act(index, action);
                is_busy = true;
            }
        }
        is_busy |= !(bag.for_store.is_empty() && bag.for_control.is_empty() && bag.for_shards.is_empty());
        self.carry(&mut bag);
        is_busy || self.shards.iter().filter_map(Shard::deadline).any(|at| at <= self.now)
    }

    fn act(&mut self, shard: usize, action: Action) {
        let Some(&client) = self.sockets.get(&(shard, action.token())) else { return };
        match action {
            Action::Send(token, buffer) => {
                buffer.slices(0).for_each(|slice| self.clients[client].received.extend_from_slice(slice));
                self.shards[shard].handle_sent(token, buffer);
            }
            Action::Close(token) => self.close(shard, token),
            Action::Move { token, shard: home } => {
                self.sockets.remove(&(shard, token));
                let parcel = self.shards[shard].handle_detached(token);
                self.sockets.insert((home, self.shards[home].handle_moved(parcel)), client);
            }
            Action::Placed(_) | Action::Pause(_) | Action::Resume(_) => {}
        }
    }

    fn carry(&mut self, bag: &mut Mailbag) {
        let Self { shards, control, store, .. } = self;
        for (to, batch) in take(&mut bag.for_store) {
            let mut batches = [batch];
            store.commit(&mut batches).unwrap();
            store.maintain().unwrap();
            let [batch] = batches;
            shards[to.index()].handle_mail(Mail::Committed(batch));
        }
        control.handle_requests(take(&mut bag.for_control));
        while control.has_work() {
            let mut batch = control.begin_step();
            store.commit(batch.as_mut_slice()).unwrap();
            control.finish_step(batch, |to, notes| shards[to.index()].handle_mail(Mail::Control(notes)));
        }
        for (to, batch) in take(&mut bag.for_shards) {
            shards[to.index()].handle_mail(Mail::Lane(batch));
        }
    }
}

impl Client {
    /// Asserts that all that the router has sent is well formed.
    pub fn bodies(&self) -> Vec<Vec<u8>> {
        match self.protocol {
            Protocol::Mqtt => crate::mqtt::bodies(&self.sent, &self.received),
            Protocol::Amqp => crate::amqp::bodies(&self.received),
        }
    }
}
