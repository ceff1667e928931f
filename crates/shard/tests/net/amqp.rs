//! An AMQP client with one channel, over the `amq-protocol` codec.

use std::cell::RefCell;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, frame_len, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic, channel, queue};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::socket::Plug;

const FRAME_MAX: usize = 4096;

/// Makes a method, with defaults for the fields that are left out.
macro_rules! method {
    ($class:ident, $module:ident::$name:ident { $($field:ident $(: $value:expr)?),* }) => {{
        use amq_protocol::protocol::{AMQPClass, $module};
        #[allow(clippy::needless_update)]
        let fields = $module::$name { $($field $(: $value)?,)* ..Default::default() };
        AMQPClass::$class($module::AMQPMethod::$name(fields))
    }};
}

#[derive(Clone, Debug, Default)]
pub struct Outgoing {
    pub exchange: String,
    pub key: String,
    pub body: String,
    pub mandatory: bool,
    pub properties: BasicProperties,
}

pub fn to_queue(queue: &str, body: impl ToString) -> Outgoing {
    Outgoing { key: queue.into(), body: body.to_string(), ..Outgoing::default() }
}

pub fn to_topic(key: &str, body: impl ToString) -> Outgoing {
    Outgoing { exchange: "amq.topic".into(), ..to_queue(key, body) }
}

impl Outgoing {
    pub fn persistent(self) -> Self {
        Self { properties: self.properties.with_delivery_mode(2), ..self }
    }

    pub fn mandatory(self) -> Self {
        Self { mandatory: true, ..self }
    }

    pub fn priority(self, priority: u8) -> Self {
        Self { properties: self.properties.with_priority(priority), ..self }
    }

    pub fn expiring(self, ttl_ms: u64) -> Self {
        Self { properties: self.properties.with_expiration(ttl_ms.to_string().into()), ..self }
    }

    pub fn retained(self) -> Self {
        Self { properties: self.properties.with_headers(Arguments::default().flag("x-mqtt-retain").0), ..self }
    }

    pub fn encode(self) -> Vec<u8> {
        let Self { exchange, key, body, mandatory, properties } = self;
        let method = method!(Basic, basic::Publish { exchange: exchange.into(), routing_key: key.into(), mandatory });
        let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties };
        let chunks = body.as_bytes().chunks(FRAME_MAX - 8).map(|chunk| AMQPFrame::Body(1, chunk.to_vec()));
        [AMQPFrame::Method(1, method), AMQPFrame::Header(1, header)]
            .into_iter()
            .chain(chunks)
            .flat_map(encode)
            .collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delivery {
    pub tag: u64,
    pub redelivered: bool,
    pub body: String,
    pub headers: Option<FieldTable>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Incoming {
    Delivery(Delivery),
    Returned(String),
    /// Each publish gets its own, also where one frame covers several.
    Confirmed(u64),
    Nacked(u64),
    Heartbeat,
    Method(AMQPClass),
}

/// The arguments of a queue.
#[derive(Clone, Default)]
pub struct Arguments(FieldTable);

impl Arguments {
    fn with(mut self, name: &str, value: AMQPValue) -> Self {
        self.0.insert(name.into(), value);
        self
    }

    pub fn number(self, name: &str, value: i32) -> Self {
        self.with(name, AMQPValue::LongInt(value))
    }

    pub fn text(self, name: &str, value: &str) -> Self {
        self.with(name, AMQPValue::LongString(value.into()))
    }

    pub fn flag(self, name: &str) -> Self {
        self.with(name, AMQPValue::Boolean(true))
    }

    pub fn dead_letters_to(self, queue: &str) -> Self {
        self.text("x-dead-letter-exchange", "").text("x-dead-letter-routing-key", queue)
    }
}

/// Declares a durable queue.
pub fn declare(queue: &str, arguments: Arguments) -> AMQPClass {
    declare_as(queue, true, arguments)
}

pub fn declare_as(queue: &str, durable: bool, arguments: Arguments) -> AMQPClass {
    method!(Queue, queue::Declare { queue: queue.into(), durable, arguments: arguments.0 })
}

pub fn declare_transient(queue: &str) -> AMQPClass {
    declare_as(queue, false, Arguments::default())
}

pub fn bind(queue: &str, key: &str) -> AMQPClass {
    method!(Queue, queue::Bind { queue: queue.into(), exchange: "amq.topic".into(), routing_key: key.into() })
}

pub fn unbind(queue: &str, key: &str) -> AMQPClass {
    method!(Queue, queue::Unbind { queue: queue.into(), exchange: "amq.topic".into(), routing_key: key.into() })
}

pub fn purge(queue: &str) -> AMQPClass {
    method!(Queue, queue::Purge { queue: queue.into() })
}

pub fn delete(queue: &str, if_empty: bool) -> AMQPClass {
    method!(Queue, queue::Delete { queue: queue.into(), if_empty })
}

pub fn prefetch(prefetch_count: u16) -> AMQPClass {
    method!(Basic, basic::Qos { prefetch_count })
}

pub fn channel_prefetch(prefetch_count: u16) -> AMQPClass {
    method!(Basic, basic::Qos { prefetch_count, global: true })
}

pub fn consume(queue: &str, no_ack: bool) -> AMQPClass {
    method!(Basic, basic::Consume { queue: queue.into(), consumer_tag: queue.into(), no_ack })
}

pub fn ack(delivery_tag: u64, multiple: bool) -> AMQPClass {
    method!(Basic, basic::Ack { delivery_tag, multiple })
}

pub fn nack(delivery_tag: u64, requeue: bool) -> AMQPClass {
    method!(Basic, basic::Nack { delivery_tag, requeue })
}

pub fn select_confirms() -> AMQPClass {
    method!(Confirm, confirm::Select {})
}

pub fn encode(frame: AMQPFrame) -> Vec<u8> {
    gen_frame(&frame)(WriteContext::from(Vec::new())).unwrap().write
}

pub struct AmqpClient {
    pub plug: Plug,
    reader: RefCell<Reader>,
}

impl AmqpClient {
    pub(super) fn dial(plug: Plug, heartbeat: u16) -> Self {
        let capabilities = Arguments::default().flag("connection.blocked").flag("consumer_cancel_notify");
        let client_properties = Arguments::default().with("capabilities", AMQPValue::FieldTable(capabilities.0)).0;
        let (mechanism, response) = ("PLAIN".into(), "\0guest\0guest".into());
        plug.write(b"AMQP\0\0\x09\x01");
        for method in [
            method!(Connection, connection::StartOk { client_properties, mechanism, response }),
            method!(Connection, connection::TuneOk { channel_max: 1, frame_max: FRAME_MAX as u32, heartbeat }),
            method!(Connection, connection::Open { virtual_host: "/".into() }),
        ] {
            plug.write(&encode(AMQPFrame::Method(0, method)));
        }
        let client = Self { plug, reader: RefCell::default() };
        client.send(method!(Channel, channel::Open {}));
        client
    }

    pub fn opened(self) -> Self {
        let last = self.received().pop();
        assert_eq!(last, Some(Incoming::Method(method!(Channel, channel::OpenOk {}))));
        self
    }

    pub fn send(&self, method: AMQPClass) {
        self.plug.write(&encode(AMQPFrame::Method(1, method)));
    }

    pub fn send_heartbeat(&self) {
        self.plug.write(&encode(AMQPFrame::Heartbeat));
    }

    pub fn publish(&self, message: Outgoing) {
        self.plug.write(&message.encode());
    }

    /// What has arrived so far, without letting the router run.
    pub fn poll(&self) -> Vec<Incoming> {
        let mut reader = self.reader.borrow_mut();
        let frames = self.plug.read(|input| {
            let bytes = input.split_off(..frame_len(*input).ok()? as usize)?;
            assert!(bytes.len() <= FRAME_MAX, "a frame is larger than was agreed");
            Some(parse_frame(bytes).unwrap().1)
        });
        frames.into_iter().for_each(|frame| reader.handle_frame(frame));
        std::mem::take(&mut reader.unseen)
    }

    pub fn received(&self) -> Vec<Incoming> {
        self.plug.net.settle();
        self.poll()
    }

    /// Sends a method, and returns the next one that arrives, or the reply code with which the channel was closed.
    pub fn try_call(&self, method: AMQPClass) -> Result<AMQPClass, u16> {
        self.send(method);
        let mut all = self.received();
        let reply = all.extract_if(.., |incoming| matches!(incoming, Incoming::Method(_))).next();
        self.reader.borrow_mut().unseen = all;
        match reply {
            Some(Incoming::Method(AMQPClass::Channel(channel::AMQPMethod::Close(close)))) => Err(close.reply_code),
            Some(Incoming::Method(reply)) => Ok(reply),
            _ => panic!("no reply"),
        }
    }

    /// Calls each method in turn, and expects the channel to stay open.
    pub fn after<const N: usize>(self, methods: [AMQPClass; N]) -> Self {
        methods.into_iter().for_each(|method| _ = self.try_call(method).unwrap());
        self
    }

    /// Consumes, with acknowledgements, from a new durable queue that is bound to `amq.topic`.
    pub fn queue_bound_to(self, key: &str) -> Self {
        self.after([declare(key, Arguments::default()), bind(key, key), consume(key, false)])
    }

    /// The ready messages of a queue. `None` if there is no such queue, which costs the channel.
    pub fn depth(&self, queue: &str) -> Option<u32> {
        match self.try_call(method!(Queue, queue::Declare { queue: queue.into(), passive: true })) {
            Ok(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(ok))) => Some(ok.message_count),
            Err(404) => None,
            other => panic!("a passive declare got {other:?}"),
        }
    }

    /// Takes and acknowledges deliveries until no more come.
    pub fn drain(&self) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        while let all @ [_, ..] = &self.received()[..] {
            for incoming in all {
                let Incoming::Delivery(delivery) = incoming else { panic!("expected a delivery: {incoming:?}") };
                self.send(ack(delivery.tag, false));
                deliveries.push(delivery.clone());
            }
        }
        deliveries
    }

    pub fn bodies(&self) -> Vec<String> {
        self.drain().into_iter().map(|delivery| delivery.body).collect()
    }
}

/// Puts frames together.
#[derive(Default)]
struct Reader {
    unseen: Vec<Incoming>,
    /// The message that is arriving, which has tag 0 if it is being returned, and the size of its body.
    content: (Delivery, usize),
    answered: u64,
}

impl Reader {
    fn handle_frame(&mut self, frame: AMQPFrame) {
        let (delivery, body_bytes) = &mut self.content;
        match frame {
            AMQPFrame::Method(_, method) => return self.handle_method(method),
            AMQPFrame::Header(_, header) => {
                (delivery.headers, *body_bytes) = (header.properties.headers().clone(), header.body_size as usize);
            }
            AMQPFrame::Body(_, chunk) => delivery.body += str::from_utf8(&chunk).unwrap(),
            _ => return self.unseen.push(Incoming::Heartbeat),
        }
        if delivery.body.len() == *body_bytes {
            let whole = std::mem::take(delivery);
            self.unseen.push(if whole.tag == 0 { Incoming::Returned(whole.body) } else { Incoming::Delivery(whole) });
        }
    }

    fn handle_method(&mut self, method: AMQPClass) {
        use basic::AMQPMethod::{Ack, Deliver, Nack, Return};
        match method {
            AMQPClass::Basic(Deliver(deliver)) => {
                (self.content.0.tag, self.content.0.redelivered) = (deliver.delivery_tag, deliver.redelivered);
            }
            AMQPClass::Basic(Return(_)) => {}
            AMQPClass::Basic(Ack(ack)) => self.answer(ack.delivery_tag, ack.multiple, Incoming::Confirmed),
            AMQPClass::Basic(Nack(nack)) => self.answer(nack.delivery_tag, nack.multiple, Incoming::Nacked),
            other => self.unseen.push(Incoming::Method(other)),
        }
    }

    fn answer(&mut self, last: u64, multiple: bool, answer: fn(u64) -> Incoming) {
        let first = std::mem::replace(&mut self.answered, last) + 1;
        assert!(first == last || (multiple && first < last), "confirms are out of order");
        self.unseen.extend((first..=last).map(answer));
    }
}
