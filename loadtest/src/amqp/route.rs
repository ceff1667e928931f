//! How an MQTT topic or filter is said in AMQP: as a key on `amq.topic`, or as headers on `amq.match`.

use amq_protocol::types::{AMQPValue, FieldTable};

use crate::workload::Workload;

/// The header for each level of a topic.
const LEVELS: [&str; 6] = ["run", "site", "area", "line", "cell", "kind"];

pub struct Route {
    pub exchange: &'static str,
    pub key: String,
    /// A message's headers, or a binding's arguments, all of which must match.
    pub headers: Option<FieldTable>,
}

impl Route {
    pub fn of(topic: &str, workload: &Workload) -> Self {
        if !workload.features.headers {
            return Self { exchange: "amq.topic", key: topic.replace('/', ".").replace('+', "*"), headers: None };
        }
        let mut headers = FieldTable::default();
        for (name, level) in LEVELS.into_iter().zip(topic.split('/')).filter(|(_, level)| !matches!(*level, "+" | "#"))
        {
            headers.insert(name.into(), AMQPValue::LongString(level.into()));
        }
        Self { exchange: "amq.match", key: String::new(), headers: Some(headers) }
    }
}
