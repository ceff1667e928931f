//! The workloads that have names.

use crate::features::Features;
use crate::workload::Protocol::{Amqp, Mqtt};
use crate::workload::{Durability, MqttVersion, Operation, Protocol, Workload};

pub fn workloads() -> Vec<Workload> {
    let pairs = |name, features| Workload { features, ..shape(name, (Mqtt, 16), (Mqtt, 16), 1, 100) };
    let queues = |name, features| Workload { features, ..shape(name, (Amqp, 4), (Amqp, 4), 1, 500) };
    let plain = Features::default();
    let with_properties =
        |base| Workload { mqtt_version: MqttVersion::V5, features: Features { properties: true, ..plain }, ..base };
    vec![
        shape("mqtt-pairs-q0", (Mqtt, 16), (Mqtt, 16), 0, 500),
        pairs("mqtt-pairs-q1", plain),
        Workload { qos: 2, ..pairs("mqtt-pairs-q2", plain) },
        Workload {
            topics_per_publisher: 2000,
            unmatched_filters: 100_000,
            ..shape("mqtt-100k-filters", (Mqtt, 16), (Mqtt, 16), 0, 500)
        },
        Workload { fanout: 200, ..shape("mqtt-fanout-q0", (Mqtt, 1), (Mqtt, 200), 0, 200) },
        shape("mqtt-fleet-q1", (Mqtt, 2000), (Mqtt, 4), 1, 1),
        Workload { payload_bytes: 64 << 10, ..shape("mqtt-64k", (Mqtt, 4), (Mqtt, 4), 1, 8) },
        with_properties(pairs("mqtt-properties", plain)),
        Workload {
            mqtt_version: MqttVersion::V5,
            fanout: 4,
            ..pairs("mqtt-shared", Features { shared: true, ..plain })
        },
        pairs("mqtt-retained", Features { retain: true, ..plain }),
        repeat("mqtt-connect", Mqtt, Operation::Connect),
        repeat("mqtt-subscribe", Mqtt, Operation::Subscribe),
        shape("amqp-transient", (Amqp, 4), (Amqp, 4), 0, 1000),
        queues("amqp-acked", plain),
        Workload { durable: Some(Durability::Classic), ..queues("amqp-durable", plain) },
        Workload { durable: Some(Durability::Quorum), ..queues("amqp-quorum", plain) },
        queues("amqp-priority", Features { priorities: Some(5), ..plain }),
        // Messages wait out their time to live inside the window, so it is wider.
        Workload { window: 2000, ..queues("amqp-dead-letter", Features { ttl_ms: Some(1), ..plain }) },
        queues("amqp-headers", Features { headers: true, ..plain }),
        Workload { features: Features { rpc: true, ..plain }, ..shape("amqp-rpc", (Amqp, 16), (Amqp, 16), 0, 1) },
        Workload { rate: Some(1000), ..queues("amqp-churn", Features { churn: Some(10_000), ..plain }) },
        repeat("amqp-connect", Amqp, Operation::Connect),
        shape("bridge-up", (Mqtt, 16), (Amqp, 4), 1, 100),
        shape("bridge-down", (Amqp, 4), (Mqtt, 4), 1, 500),
        with_properties(shape("bridge-up-properties", (Mqtt, 16), (Amqp, 4), 1, 100)),
        with_properties(shape("bridge-down-properties", (Amqp, 4), (Mqtt, 4), 1, 500)),
        Workload {
            durable: Some(Durability::Classic),
            rate: Some(5000),
            topics_per_publisher: 1,
            ..shape("bridge-devices", (Mqtt, 5000), (Amqp, 4), 1, 1)
        },
        Workload { rate: Some(20_000), ..pairs("latency", plain) },
        Workload { name: "idle".into(), idle: 10_000, qos: 1, ..Workload::custom(Mqtt) },
        backlog("backlog-queue", Amqp, 1, 10_000_000),
        backlog("backlog-sessions", Mqtt, 10_000, 1000),
        backlog("backlog-fleet", Mqtt, 100_000, 1),
    ]
}

fn shape(name: &str, from: (Protocol, u32), to: (Protocol, u32), qos: u8, window: u16) -> Workload {
    let ((from, publishers), (to, subscribers)) = (from, to);
    Workload { name: name.into(), to, publishers, subscribers, qos, window, ..Workload::custom(from) }
}

fn repeat(name: &str, protocol: Protocol, operation: Operation) -> Workload {
    Workload { name: name.into(), subscribers: 16, repeat: Some(operation), ..Workload::custom(protocol) }
}

fn backlog(name: &str, protocol: Protocol, subscribers: u32, messages_each: u64) -> Workload {
    Workload {
        durable: Some(Durability::Classic),
        backlog: Some(messages_each),
        ..shape(name, (protocol, 1), (protocol, subscribers), 1, 5000)
    }
}
