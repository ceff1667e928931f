//! A publisher and its consumers, which count bytes instead of parsing them.

use amq_protocol::frame::AMQPFrame;
use corelane_core::{Protocol, Token};
use corelane_wire::mqtt::Version;

use super::{Layout, Path};
use crate::net::packet::{Packet, connect, publish};
use crate::net::{Net, amqp};

const BODY_BYTES: usize = 128;

pub struct Clients {
    path: Path,
    pub publisher: Token,
    pub consumers: Vec<Token>,
    pub chunk: Vec<u8>,
    /// What the consumer says in its shard's next turn.
    pub acks: Vec<u8>,
    pub delivered: u64,
    /// Every delivery has the same length, which the first chunk shows.
    delivery_bytes: usize,
    received_bytes: usize,
    amqp_ack: Vec<u8>,
}

impl Clients {
    /// Those whose publishers are on different shards share no topic.
    pub fn attach(net: &Net, path: Path, shard: usize) -> Self {
        let consumers = (0..path.consumers()).map(|serial| attach_consumer(net, path, shard, serial)).collect();
        let (publisher, chunk) = attach_publisher(net, path, shard);
        Self {
            path,
            publisher,
            consumers,
            chunk,
            acks: Vec::new(),
            delivered: 0,
            delivery_bytes: 0,
            received_bytes: 0,
            amqp_ack: amqp::encode(AMQPFrame::Method(1, amqp::ack(0, true))),
        }
    }

    /// Takes what the consumers' shard sends on a connection.
    pub fn receive(&mut self, token: Token, bytes: usize) {
        if self.path.distance() > 0 || token != self.publisher {
            self.received_bytes += bytes;
        }
    }

    /// Counts what has been received, and acknowledges it.
    pub fn consume(&mut self) {
        if self.received_bytes == 0 {
            return;
        }
        if self.delivery_bytes == 0 {
            let deliveries = self.path.chunk * self.consumers.len();
            assert_eq!(self.received_bytes % deliveries, 0, "{} delivers its first chunk in pieces", self.path);
            self.delivery_bytes = self.received_bytes / deliveries;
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

fn attach_consumer(net: &Net, path: Path, near: usize, serial: usize) -> Token {
    let (far, name) = (near + path.distance(), format!("consumer-{near}-{serial}"));
    let root = if path.has_route() { "routed".into() } else { format!("company-{near:02}") };
    if path.to == Protocol::Mqtt {
        let hello = connect(&net.id_on(far, &name)).version(Version::V311);
        let client = net.connect(if path.is_durable() { hello.kept() } else { hello });
        return client.subscribed(&format!("{root}/+/assembly/#"), path.is_acknowledged.into()).plug.place().1;
    }
    let home = if path.layout == Layout::RemoteConsumer { near } else { far };
    let declare = if path.is_durable() { amqp::declare(&name, <_>::default()) } else { amqp::declare_transient(&name) };
    net.amqp_on(home).after([declare, amqp::bind(&name, &format!("{root}.*.assembly.#"))]);
    net.amqp_on(far).after([amqp::prefetch(1000), amqp::consume(&name, !path.is_acknowledged)]).plug.place().1
}

/// Returns its token, and a chunk of its messages.
fn attach_publisher(net: &Net, path: Path, shard: usize) -> (Token, Vec<u8>) {
    let topic = format!("company-{shard:02}/hamburg/assembly/line-1/press-01/telemetry");
    let fields = r#"{"time":1800000000000,"state":"running","motor":{"rpm":1450,"temperature":81.5},"note":""#;
    let body = format!("{fields:x<width$}\"}}", width = BODY_BYTES - 2);
    if path.from == Protocol::Mqtt {
        let client = net.connect(connect(&net.id_on(shard, "publisher")).version(Version::V311));
        let message = publish(&topic, body);
        let numbered = |id| if path.is_acknowledged { message.clone().qos1(id) } else { message.clone() };
        let messages = (1..=path.chunk as u16).flat_map(|id| Packet::from(numbered(id)).encode(client.version));
        return (client.plug.place().1, messages.collect());
    }
    let (mut client, mut message) = (net.amqp_on(shard), amqp::to_topic(&topic.replace('/', "."), body));
    if path.is_acknowledged {
        (client, message) = (client.after([amqp::select_confirms()]), message.persistent());
    }
    (client.plug.place().1, message.encode().repeat(path.chunk))
}
