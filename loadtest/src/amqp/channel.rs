//! Logging in and declaring, one blocking exchange at a time.

use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, queue};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};

use super::frame::{self, CHANNEL, CLOSE_FRAME, Frame, HEARTBEAT, MALFORMED, OUT_OF_PLACE};
use super::route::Route;
use crate::broker::Broker;
use crate::connection::Connection;
use crate::error::Fault;
use crate::workload::{Durability, Workload};

/// The least that the specification allows, and what we take when the broker sets no limit.
const MIN_FRAME_MAX: u32 = 4096;
const DEFAULT_FRAME_MAX: u32 = 128 << 10;

/// A connection with its one channel open.
pub struct Channel {
    pub connection: Connection,
    pub frame_max: u32,
}

impl Channel {
    pub fn open(broker: &Broker) -> Result<Self, Fault> {
        use connection::AMQPMethod::{Open, StartOk, Tune, TuneOk};
        let login = &broker.login;
        let virtual_host = ShortString::try_new(login.vhost.as_deref().unwrap_or("/"))
            .map_err(|_| Fault::Unencodable("--vhost is longer than 255 bytes".into()))?;
        let mut this = Self { connection: Connection::open(&broker.amqp, broker)?, frame_max: DEFAULT_FRAME_MAX };
        this.connection.send(&frame::encode(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()))?)?;
        this.receive()?;

        let start_ok = connection::StartOk {
            client_properties: client_properties(),
            mechanism: "PLAIN".into(),
            response: format!("\0{}\0{}", login.username(), login.password()).into(),
            locale: "en_US".into(),
        };
        let AMQPClass::Connection(Tune(tune)) = this.ask(AMQPClass::Connection(StartOk(start_ok)))? else {
            return Err(OUT_OF_PLACE);
        };
        if tune.frame_max != 0 {
            this.frame_max = tune.frame_max.max(MIN_FRAME_MAX);
        }
        let tune_ok = connection::TuneOk { channel_max: CHANNEL, frame_max: this.frame_max, heartbeat: 0 };
        this.send(AMQPClass::Connection(TuneOk(tune_ok)))?;
        this.ask(AMQPClass::Connection(Open(connection::Open { virtual_host })))?;
        this.ask(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})))?;
        Ok(this)
    }

    pub fn select_confirms(&mut self) -> Result<(), Fault> {
        self.ask(AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait: false }))).map(drop)
    }

    /// With a `dead_letter_queue`, messages expire into it after the workload's time to live.
    pub fn declare(&mut self, name: &str, dead_letter_queue: Option<&str>, workload: &Workload) -> Result<(), Fault> {
        let durable = workload.durable.is_some();
        let mut declare = queue::Declare { queue: name.into(), durable, exclusive: !durable, ..Default::default() };
        let mut set = |name: &str, value| _ = declare.arguments.insert(name.into(), value);
        if workload.durable == Some(Durability::Quorum) {
            set("x-queue-type", AMQPValue::LongString("quorum".into()));
        }
        if let Some(levels) = workload.features.priorities {
            set("x-max-priority", AMQPValue::LongInt(i32::from(levels) - 1));
        }
        if let Some((queue, ttl_ms)) = dead_letter_queue.zip(workload.features.ttl_ms) {
            set("x-message-ttl", AMQPValue::LongInt(ttl_ms));
            set("x-dead-letter-exchange", AMQPValue::LongString("".into()));
            set("x-dead-letter-routing-key", AMQPValue::LongString(queue.into()));
        }
        self.ask(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).map(drop)
    }

    pub fn declare_exclusive(&mut self, name: &str) -> Result<(), Fault> {
        let declare = queue::Declare { queue: name.into(), exclusive: true, ..Default::default() };
        self.ask(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).map(drop)
    }

    pub fn bind(&mut self, name: &str, filter: &str, workload: &Workload) -> Result<(), Fault> {
        let Route { exchange, key, headers } = Route::of(filter, workload);
        let bind = queue::Bind {
            queue: name.into(),
            exchange: exchange.into(),
            routing_key: key.into(),
            arguments: headers.unwrap_or_default(),
            nowait: false,
        };
        self.ask(AMQPClass::Queue(queue::AMQPMethod::Bind(bind))).map(drop)
    }

    pub fn consume(&mut self, name: &str, workload: &Workload) -> Result<(), Fault> {
        let no_ack = workload.qos == 0;
        if !no_ack {
            // Room for every window that feeds this queue, so that prefetch is never the limit.
            let in_flight = u64::from(workload.window) * u64::from(workload.publishers_per_group());
            let prefetch_count = in_flight.try_into().unwrap_or(u16::MAX);
            self.ask(AMQPClass::Basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count, global: false })))?;
        }
        let consume = basic::Consume { queue: name.into(), consumer_tag: "bench".into(), no_ack, ..Default::default() };
        self.ask(AMQPClass::Basic(basic::AMQPMethod::Consume(consume))).map(drop)
    }

    pub fn delete_queue(&mut self, name: &str) -> Result<(), Fault> {
        let delete = queue::Delete { queue: name.into(), ..Default::default() };
        self.ask(AMQPClass::Queue(queue::AMQPMethod::Delete(delete))).map(drop)
    }

    pub fn close(mut self) -> Result<(), Fault> {
        self.connection.send(CLOSE_FRAME)?;
        self.receive().map(drop)
    }

    fn ask(&mut self, method: AMQPClass) -> Result<AMQPClass, Fault> {
        self.send(method)?;
        self.receive()
    }

    fn send(&mut self, method: AMQPClass) -> Result<(), Fault> {
        let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL };
        self.connection.send(&frame::encode(&AMQPFrame::Method(channel, method))?)
    }

    /// The next method. Heartbeats before it are skipped within one wait, so they cannot put off the timeout.
    fn receive(&mut self) -> Result<AMQPClass, Fault> {
        let bytes = self.connection.receive(|input| Ok(after_heartbeats(input)?.map(|(_, end)| end)))?;
        after_heartbeats(&bytes)?.ok_or(MALFORMED)?.0.method()
    }
}

/// The first frame that is not a heartbeat, and where it ends.
fn after_heartbeats(input: &[u8]) -> Result<Option<(Frame<'_>, usize)>, Fault> {
    let mut end = 0;
    while let Some(frame) = Frame::first_of(&input[end..])? {
        end += frame.total_bytes();
        if frame.kind != HEARTBEAT {
            return Ok(Some((frame, end)));
        }
    }
    Ok(None)
}

fn client_properties() -> FieldTable {
    // Without these, a broker reports a bad login or a deleted queue by silence.
    let mut capabilities = FieldTable::default();
    for capability in ["authentication_failure_close", "consumer_cancel_notify"] {
        capabilities.insert(capability.into(), AMQPValue::Boolean(true));
    }
    let mut properties = FieldTable::default();
    properties.insert("product".into(), AMQPValue::LongString("corelane bench".into()));
    properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    properties
}
