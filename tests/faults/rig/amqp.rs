//! An AMQP 0-9-1 client with one channel, on which confirms are on.

use std::collections::{BTreeSet, VecDeque};

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic};
use amq_protocol::types::{AMQPValue, FieldTable};
use bytes::BytesMut;

use super::link::Link;
use super::router::Router;

const FRAME_OVERHEAD: usize = 8;
const WINDOW: usize = 200;

/// A method, as a value or as a pattern.
macro_rules! method {
    ($class:ident, $module:ident::$name:ident $fields:tt) => {
        amq_protocol::protocol::AMQPClass::$class(amq_protocol::protocol::$module::AMQPMethod::$name(
            amq_protocol::protocol::$module::$name $fields
        ))
    };
}

pub(crate) use method;

pub fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

pub fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    entries.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

#[derive(Clone, Copy)]
pub struct Tuning {
    pub frame_max: usize,
    pub heartbeat_s: u16,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { frame_max: 128 << 10, heartbeat_s: 0 }
    }
}

pub struct Delivery {
    pub method: basic::Deliver,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

pub struct Amqp {
    pub link: Link,
    /// Also the number of the last publish, counted from 1.
    pub published: usize,
    pub unconfirmed: BTreeSet<usize>,
    pub nacked: Vec<usize>,
    pub returned: Vec<Vec<u8>>,
    pub is_blocked: bool,
    pub heartbeats: usize,
    frame_max: usize,
    deliveries: VecDeque<Delivery>,
    replies: VecDeque<AMQPClass>,
}

impl Amqp {
    /// Connections are dealt to the shards in turn, so those that a test opens are on different ones.
    pub fn connect(router: &Router) -> Self {
        Self::tuned(router, Tuning::default())
    }

    pub fn tuned(router: &Router, tuning: Tuning) -> Self {
        Self::over(Link::tcp(router.address("AMQP")), tuning)
    }

    pub fn over(link: Link, Tuning { frame_max, heartbeat_s: heartbeat }: Tuning) -> Self {
        let mut client = Self {
            link,
            published: 0,
            unconfirmed: BTreeSet::new(),
            nacked: Vec::new(),
            returned: Vec::new(),
            is_blocked: false,
            heartbeats: 0,
            frame_max,
            deliveries: VecDeque::new(),
            replies: VecDeque::new(),
        };
        client.link.send(b"AMQP\0\0\x09\x01");
        assert!(matches!(client.reply(), method!(Connection, connection::Start { .. })));
        let capabilities = table([("connection.blocked", AMQPValue::Boolean(true))]);
        let client_properties = table([("capabilities", AMQPValue::FieldTable(capabilities))]);
        let (mechanism, response, locale) = ("PLAIN".into(), "\0guest\0guest".into(), "en_US".into());
        client.call(method!(Connection, connection::StartOk { client_properties, mechanism, response, locale }));
        client.send(method!(Connection, connection::TuneOk { channel_max: 1, frame_max: frame_max as u32, heartbeat }));
        client.call(method!(Connection, connection::Open { virtual_host: "/".into() }));
        client.open_channel();
        client
    }

    fn open_channel(&mut self) {
        self.call(method!(Channel, channel::Open {}));
        self.call(method!(Confirm, confirm::Select { nowait: false }));
        self.published = 0;
    }

    pub fn send(&mut self, method: AMQPClass) {
        let channel = u16::from(!matches!(method, AMQPClass::Connection(_)));
        self.link.send(&encode(&AMQPFrame::Method(channel, method)));
    }

    pub fn send_heartbeat(&mut self) {
        self.link.send(&encode(&AMQPFrame::Heartbeat));
    }

    pub fn call(&mut self, method: AMQPClass) -> AMQPClass {
        self.send(method);
        self.outcome().unwrap_or_else(|code| panic!("the router closed the channel with {code}"))
    }

    /// The next reply, or the code with which the channel was closed. It is then opened again.
    pub fn outcome(&mut self) -> Result<AMQPClass, u16> {
        match self.reply() {
            method!(Channel, channel::Close { reply_code, .. }) => {
                self.send(method!(Channel, channel::CloseOk {}));
                self.open_channel();
                Err(reply_code)
            }
            method!(Connection, connection::Close { reply_text, .. }) => panic!("the router closed: {reply_text}"),
            reply => Ok(reply),
        }
    }

    /// The reply code with which the router ends the connection.
    pub fn last_words(&mut self) -> u16 {
        let reply = self.reply();
        let method!(Connection, connection::Close { reply_code, .. }) = reply else { panic!("got {reply:?}") };
        _ = self.link.try_send(&encode(&AMQPFrame::Method(0, method!(Connection, connection::CloseOk {}))));
        self.link.rest();
        reply_code
    }

    /// Declares a durable queue.
    pub fn declare(&mut self, queue: &str, arguments: FieldTable) {
        let queue = queue.into();
        self.call(method!(Queue, queue::Declare { queue, durable: true, arguments, ..Default::default() }));
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        let (queue, exchange, routing_key) = (queue.into(), exchange.into(), key.into());
        self.call(method!(Queue, queue::Bind { queue, exchange, routing_key, ..Default::default() }));
    }

    /// Declares a durable queue, and binds it to `amq.topic`.
    pub fn tap(&mut self, queue: &str, key: &str) {
        self.declare(queue, table([]));
        self.bind(queue, "amq.topic", key);
    }

    pub fn ready_count(&mut self, queue: &str) -> usize {
        match self.call(method!(Queue, queue::Declare { queue: queue.into(), passive: true, ..Default::default() })) {
            method!(Queue, queue::DeclareOk { message_count, .. }) => message_count as usize,
            other => panic!("got {other:?}"),
        }
    }

    pub fn delete(&mut self, queue: &str) {
        self.call(method!(Queue, queue::Delete { queue: queue.into(), ..Default::default() }));
    }

    /// The consumer's tag is the queue's name.
    pub fn consume(&mut self, queue: &str, prefetch_count: u16) {
        self.call(method!(Basic, basic::Qos { prefetch_count, global: false }));
        let (queue, consumer_tag) = (queue.into(), queue.into());
        self.call(method!(Basic, basic::Consume { queue, consumer_tag, ..Default::default() }));
    }

    pub fn cancel(&mut self, queue: &str) {
        self.call(method!(Basic, basic::Cancel { consumer_tag: queue.into(), nowait: false }));
    }

    /// The frames of a persistent, mandatory message, which count as sent.
    pub fn encode_publish(&mut self, exchange: &str, key: &str, body: &[u8]) -> Vec<u8> {
        self.published += 1;
        self.unconfirmed.insert(self.published);
        let (exchange, routing_key) = (exchange.into(), key.into());
        let publish = method!(Basic, basic::Publish { exchange, routing_key, mandatory: true, immediate: false });
        let frames = [AMQPFrame::Method(1, publish), content_header(body.len())];
        let pieces = body.chunks(self.frame_max - FRAME_OVERHEAD).map(|piece| AMQPFrame::Body(1, piece.into()));
        frames.into_iter().chain(pieces).map(|frame| encode(&frame)).collect::<Vec<_>>().concat()
    }

    pub fn send_publish(&mut self, exchange: &str, key: &str, body: &[u8]) {
        let frames = self.encode_publish(exchange, key, body);
        self.link.send(&frames);
    }

    pub fn publish(&mut self, exchange: &str, key: &str, body: impl Into<Vec<u8>>) {
        self.publish_all(exchange, key, [body.into()]);
    }

    /// Returns when every message has been confirmed.
    pub fn publish_all(&mut self, exchange: &str, key: &str, bodies: impl IntoIterator<Item = Vec<u8>>) {
        for body in bodies {
            self.send_publish(exchange, key, &body);
            self.read_until(|client| client.unconfirmed.len() < WINDOW);
        }
        self.read_until(|client| client.unconfirmed.is_empty());
        assert!(self.nacked.is_empty(), "messages {:?} were refused", self.nacked);
    }

    /// The next message, which is left unacknowledged.
    pub fn take(&mut self) -> Delivery {
        self.read_until(|client| !client.deliveries.is_empty());
        self.deliveries.pop_front().unwrap()
    }

    pub fn receive(&mut self) -> Delivery {
        let delivery = self.take();
        self.send(method!(Basic, basic::Ack { delivery_tag: delivery.method.delivery_tag, multiple: false }));
        delivery
    }

    /// Every body that is in a queue which nobody is feeding.
    pub fn drain(&mut self, queue: &str) -> Vec<Vec<u8>> {
        self.consume(queue, 100);
        // A mark at the end, since a count could include messages that turn out to be lost.
        self.send_publish("", queue, b"");
        let bodies = std::iter::repeat_with(|| self.receive().body).take_while(|body| !body.is_empty()).collect();
        self.cancel(queue);
        bodies
    }

    pub fn read_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            self.read().unwrap_or_else(|| panic!("the router closed the connection after {:?}", self.replies));
        }
    }

    /// Takes in one method, with its content, or one heartbeat. `None` if the router has closed.
    pub fn read(&mut self) -> Option<()> {
        match self.frame()? {
            AMQPFrame::Heartbeat => self.heartbeats += 1,
            AMQPFrame::Method(_, AMQPClass::Basic(basic::AMQPMethod::Deliver(method))) => {
                let (properties, body) = self.content()?;
                self.deliveries.push_back(Delivery { method, properties, body });
            }
            AMQPFrame::Method(_, method) => match method {
                method!(Basic, basic::Return { .. }) => {
                    let (_, body) = self.content()?;
                    self.returned.push(body);
                }
                method!(Basic, basic::GetOk { .. }) => {
                    self.content()?;
                    self.replies.push_back(method);
                }
                method!(Basic, basic::Ack { delivery_tag, multiple }) => drop(self.settle(delivery_tag, multiple)),
                method!(Basic, basic::Nack { delivery_tag, multiple, .. }) => {
                    let refused = self.settle(delivery_tag, multiple);
                    self.nacked.extend(refused);
                }
                method!(Connection, connection::Blocked { .. }) => self.is_blocked = true,
                method!(Connection, connection::Unblocked {}) => self.is_blocked = false,
                reply => self.replies.push_back(reply),
            },
            other => panic!("got {other:?}"),
        }
        Some(())
    }

    pub fn raw_frame(&mut self) -> Option<BytesMut> {
        let len = |input: &[u8]| Some(u32::from_be_bytes(*input.get(3..)?.first_chunk()?) as usize + FRAME_OVERHEAD);
        self.link.next(len).inspect(|frame| assert!(frame.len() <= self.frame_max, "a frame of {}", frame.len()))
    }

    fn reply(&mut self) -> AMQPClass {
        self.read_until(|client| !client.replies.is_empty());
        self.replies.pop_front().unwrap()
    }

    fn frame(&mut self) -> Option<AMQPFrame> {
        self.raw_frame().map(|frame| parse_frame(&frame[..]).unwrap().1)
    }

    fn content(&mut self) -> Option<(BasicProperties, Vec<u8>)> {
        let AMQPFrame::Header(_, header) = self.frame()? else { panic!("expected a content header") };
        let mut body = Vec::new();
        while body.len() < header.body_size as usize {
            let AMQPFrame::Body(_, piece) = self.frame()? else { panic!("expected a body frame") };
            body.extend(piece);
        }
        Some((header.properties, body))
    }

    fn settle(&mut self, tag: u64, multiple: bool) -> Vec<usize> {
        let tag = tag as usize;
        assert!(self.unconfirmed.contains(&tag), "publish {tag} was answered twice, or never made");
        self.unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_| true).collect()
    }
}

pub fn content_header(body_bytes: usize) -> AMQPFrame {
    let properties = BasicProperties::default().with_delivery_mode(2);
    AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size: body_bytes as u64, properties })
}
