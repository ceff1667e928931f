//! One publisher and one consumer in their steady state, on a driver that costs next to nothing.

use std::fmt;

use amq_protocol::frame::AMQPFrame;
use corelane_core::{Millis, Protocol, Token};
use corelane_shard::{Action, Mail, Mailbag};
use corelane_wire::mqtt::Version;

use crate::net::packet::{Packet, connect, publish};
use crate::net::{Net, Router, amqp};

/// The messages that the publisher sends in one write.
pub const CHUNK: usize = 256;
const TOPIC: &str = "enterprise/hamburg/assembly/line-1/press-01/telemetry";
const BODY_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    OneShard,
    /// The session, or the queue and its consumer, are on the second shard.
    Crossing,
    /// The queue is with the publisher, and its consumer on the second shard.
    RemoteConsumer,
}

#[derive(Clone, Copy)]
pub struct Path {
    from: Protocol,
    to: Protocol,
    /// QoS 1, confirms and acknowledgements.
    is_acknowledged: bool,
    layout: Layout,
}

impl Path {
    pub fn all() -> Vec<Self> {
        use Protocol::{Amqp, Mqtt};
        let mut paths = Vec::new();
        for (from, to) in [(Mqtt, Mqtt), (Amqp, Amqp), (Mqtt, Amqp), (Amqp, Mqtt)] {
            for is_acknowledged in [false, true] {
                let layouts = [Layout::OneShard, Layout::Crossing, Layout::RemoteConsumer].into_iter();
                let layouts = layouts.filter(|&layout| to == Amqp || layout != Layout::RemoteConsumer);
                paths.extend(layouts.map(|layout| Self { from, to, is_acknowledged, layout }));
            }
        }
        paths
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let manner = if self.is_acknowledged { "acked" } else { "unacked" };
        let layout = match self.layout {
            Layout::OneShard => "stays",
            Layout::Crossing => "crosses",
            Layout::RemoteConsumer => "remote-consumer",
        };
        f.write_str(&format!("{:?}-to-{:?}/{manner}/{layout}", self.from, self.to).to_lowercase())
    }
}

pub struct Pipeline {
    path: Path,
    router: Router,
    now: Millis,
    bag: Mailbag,
    inboxes: Vec<Vec<Mail>>,
    publisher: (usize, Token),
    consumer: (usize, Token),
    chunk: Vec<u8>,
    /// Every delivery has the same length, so counting them needs no parsing.
    delivery_bytes: usize,
    received_bytes: usize,
    delivered: u64,
    /// What the consumer says in its shard's next turn.
    acks: Vec<u8>,
    amqp_ack: Vec<u8>,
}

impl Pipeline {
    /// Connects both ends, and runs until every buffer has its size.
    pub fn warmed_up(path: Path) -> Self {
        let far = usize::from(path.layout != Layout::OneShard);
        let net = Net::with_shards(far as u16 + 1);
        let consumer = attach_consumer(&net, path, far);
        let (publisher, messages) = attach_publisher(&net, path);
        let (router, now) = net.take_router();
        let mut pipeline = Self {
            path,
            inboxes: router.shards.iter().map(|_| Vec::new()).collect(),
            router,
            now,
            bag: Mailbag::default(),
            publisher,
            consumer,
            chunk: messages[0].clone(),
            delivery_bytes: 0,
            received_bytes: 0,
            delivered: 0,
            acks: Vec::new(),
            amqp_ack: amqp::encode(AMQPFrame::Method(1, amqp::ack(0, true))),
        };
        pipeline.carry_chunk();
        pipeline.chunk = messages.concat();
        (0..50).for_each(|_| pipeline.run_chunk());
        pipeline
    }

    /// Publishes one chunk, and runs until all of it is delivered and acknowledged.
    pub fn run_chunk(&mut self) {
        let before = self.delivered;
        self.carry_chunk();
        assert_eq!(self.delivered - before, CHUNK as u64, "{}", self.path);
    }

    fn carry_chunk(&mut self) {
        self.now += 1;
        self.router.shards.iter_mut().for_each(|shard| shard.begin_turn(self.now));
        self.router.shards[self.publisher.0].handle_input(self.publisher.1, &self.chunk);
        self.take_turn(self.publisher.0);
        while let Some(index) = (0..self.inboxes.len()).find(|&index| self.has_work(index)) {
            self.take_turn(index);
        }
    }

    fn has_work(&self, index: usize) -> bool {
        !self.inboxes[index].is_empty()
            || (index == self.consumer.0 && !self.acks.is_empty())
            || self.router.shards[index].deadline().is_some_and(|at| at <= self.now)
    }

    fn take_turn(&mut self, index: usize) {
        let shard = &mut self.router.shards[index];
        self.inboxes[index].drain(..).for_each(|mail| shard.handle_mail(mail));
        if index == self.consumer.0 && !self.acks.is_empty() {
            shard.handle_input(self.consumer.1, &self.acks);
            self.acks.clear();
        }
        shard.end_turn(&mut self.bag);
        assert!(self.bag.for_store.is_empty() && self.bag.for_control.is_empty(), "{} left memory", self.path);
        self.bag.for_shards.drain(..).for_each(|(to, batch)| self.inboxes[to.index()].push(Mail::Lane(batch)));
        while let Some(action) = shard.poll_action() {
            let Action::Send(token, buffer) = action else { panic!("{} asked for {action:?}", self.path) };
            self.received_bytes += if (index, token) == self.consumer { buffer.len() } else { 0 };
            shard.handle_sent(token, buffer);
        }
        if self.received_bytes > 0 {
            self.consume();
        }
    }

    fn consume(&mut self) {
        if self.delivery_bytes == 0 {
            self.delivery_bytes = self.received_bytes;
        }
        let first = self.delivered;
        self.delivered += (std::mem::take(&mut self.received_bytes) / self.delivery_bytes) as u64;
        match self.path.to {
            _ if !self.path.is_acknowledged => {}
            // The router takes packet ids in turn.
            Protocol::Mqtt => self.acks.extend((first..self.delivered).flat_map(|serial| {
                let [high, low] = ((serial % 65_535 + 1) as u16).to_be_bytes();
                [0x40, 2, high, low]
            })),
            Protocol::Amqp => {
                self.amqp_ack[11..19].copy_from_slice(&self.delivered.to_be_bytes());
                self.acks.extend_from_slice(&self.amqp_ack);
            }
        }
    }
}

fn attach_consumer(net: &Net, path: Path, shard: usize) -> (usize, Token) {
    if path.to == Protocol::Mqtt {
        let client = net.connect(connect(&net.id_on(shard, "consumer")).version(Version::V311));
        return client.subscribed("enterprise/+/assembly/#", path.is_acknowledged.into()).plug.place();
    }
    let home = if path.layout == Layout::RemoteConsumer { 0 } else { shard };
    net.amqp_on(home).after([amqp::declare_transient("work"), amqp::bind("work", "enterprise.*.assembly.#")]);
    net.amqp_on(shard).after([amqp::prefetch(1000), amqp::consume("work", !path.is_acknowledged)]).plug.place()
}

/// Returns its place, and a chunk of its messages.
fn attach_publisher(net: &Net, path: Path) -> ((usize, Token), Vec<Vec<u8>>) {
    let body = "x".repeat(BODY_BYTES);
    if path.from == Protocol::Mqtt {
        let client = net.connect(connect(&net.id_on(0, "publisher")).version(Version::V311));
        let message = publish(TOPIC, body);
        let numbered = |id| if path.is_acknowledged { message.clone().qos1(id) } else { message.clone() };
        let messages = (1..=CHUNK as u16).map(|id| Packet::from(numbered(id)).encode(client.version));
        return (client.plug.place(), messages.collect());
    }
    let (mut client, mut message) = (net.amqp_on(0), amqp::to_topic(&TOPIC.replace('/', "."), body));
    if path.is_acknowledged {
        (client, message) = (client.after([amqp::select_confirms()]), message.persistent());
    }
    (client.plug.place(), vec![message.encode(); CHUNK])
}
