//! The flags that describe a workload, or change a named one.

use bytesize::ByteSize;
use clap::builder::RangedI64ValueParser;
use clap::{Args, value_parser};

use crate::features::Features;
use crate::workload::{Durability, MqttVersion, Operation, Protocol, Workload};

#[derive(Debug, Default, PartialEq, Args)]
#[command(next_help_heading = "Workload (each flag also overrides a named workload)")]
#[command(group = clap::ArgGroup::new("address").multiple(true))]
pub struct ShapeArgs {
    /// The publishers' protocol
    #[arg(long, value_name = "PROTOCOL")]
    from: Option<Protocol>,
    /// The subscribers' protocol
    #[arg(long, value_name = "PROTOCOL")]
    to: Option<Protocol>,
    /// Publishing connections [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    publishers: Option<u32>,
    /// Subscribing connections [default: the fan-out]
    #[arg(long, value_name = "N", value_parser = count())]
    subscribers: Option<u32>,
    /// Subscribers that receive each message [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    fanout: Option<u32>,
    /// MQTT QoS. Above 0, AMQP uses confirms and acks [default: 0]
    #[arg(long, value_name = "0|1|2", value_parser = value_parser!(u8).range(0..=2))]
    qos: Option<u8>,
    /// The version that MQTT clients speak [default: 3.1.1]
    #[arg(long, value_name = "VERSION")]
    mqtt_version: Option<MqttVersion>,
    /// Kept MQTT sessions; durable AMQP queues of this type, and persistent messages
    #[arg(long, value_name = "TYPE", num_args = 0..=1, require_equals = true, default_missing_value = "classic")]
    durable: Option<Durability>,
    /// Payload size, such as 16, 64KiB or "16 MiB" [default: 128]
    #[arg(long)]
    size: Option<ByteSize>,
    /// Messages that each publisher may have in flight, end to end [default: 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    window: Option<u16>,
    /// Messages a second from all publishers [default: as fast as the window allows]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    rate: Option<u64>,
    /// Topics that each publisher uses in turn [default: 16]
    #[arg(long, value_name = "N", value_parser = count())]
    topics: Option<u32>,
    /// Extra wildcard subscriptions that match nothing [default: 0]
    #[arg(long, value_name = "N")]
    unmatched_filters: Option<u32>,
    /// Publish nothing: measure the memory of this many subscribed connections
    #[arg(long, value_name = "N", value_parser = count())]
    idle: Option<u32>,
    /// Queue this many messages for each subscriber while it is away, then drain them
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000_000))]
    backlog: Option<u64>,
    /// Publish nothing: each subscriber connects and disconnects, or subscribes and unsubscribes, over and over
    #[arg(long, value_name = "OPERATION")]
    repeat: Option<Operation>,
    #[command(flatten)]
    features: Features,
}

impl ShapeArgs {
    pub fn apply(&self, base: Workload) -> Workload {
        // In a workload where everyone receives everything, either flag moves both numbers.
        let is_broadcast = base.fanout > 1 && base.fanout == base.subscribers;
        let fanout = self.fanout.or(self.subscribers.filter(|_| is_broadcast)).unwrap_or(base.fanout);
        let subscribers = if is_broadcast { fanout } else { base.subscribers.next_multiple_of(fanout) };
        Workload {
            name: base.name,
            from: self.from.unwrap_or(base.from),
            to: self.to.unwrap_or(base.to),
            publishers: self.publishers.unwrap_or(base.publishers),
            subscribers: self.subscribers.unwrap_or(subscribers),
            fanout,
            qos: self.qos.unwrap_or(base.qos),
            mqtt_version: self.mqtt_version.unwrap_or(base.mqtt_version),
            durable: self.durable.or(base.durable),
            payload_bytes: self.size.map_or(base.payload_bytes, |size| size.0.try_into().unwrap_or(usize::MAX)),
            window: self.window.unwrap_or(base.window),
            rate: self.rate.or(base.rate),
            topics_per_publisher: self.topics.unwrap_or(base.topics_per_publisher),
            unmatched_filters: self.unmatched_filters.unwrap_or(base.unmatched_filters),
            idle: self.idle.unwrap_or(base.idle),
            backlog: self.backlog.or(base.backlog),
            repeat: self.repeat.or(base.repeat),
            features: self.features.added_to(base.features),
        }
    }
}

fn count() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=1_000_000)
}
