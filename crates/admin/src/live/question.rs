//! The message that a request asks to have explained.

use std::sync::Arc;

use corelane_core::translate::Translator;
use corelane_core::{Message, Protocol};
use corelane_wire::amqp::{Properties, Table};
use corelane_wire::mqtt::{QoS, is_topic_name};
use serde::Deserialize;

use crate::fields::{Object, check_short, exchange_named, json_to_table};

#[derive(Clone, Default, Deserialize)]
pub struct Question {
    pub topic: String,
    pub vhost: Option<String>,
    pub exchange: Option<String>,
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub qos: Option<u8>,
    #[serde(skip)]
    body: Arc<[u8]>,
    /// In the wire form of the message's protocol.
    #[serde(skip)]
    properties: Arc<[u8]>,
}

impl Question {
    /// Over MQTT, the headers become User Properties.
    pub fn with_content(self, body: Vec<u8>, headers: &Object) -> Result<Self, String> {
        let (table, mut properties) = (json_to_table(headers)?, Vec::new());
        let headers = (!table.is_empty()).then(|| Table::from_validated(&table));
        Properties { headers, ..Properties::default() }.write(&mut properties);
        if self.exchange.is_none() {
            let amqp = Message { properties: &properties, ..Message::new(Protocol::Amqp, &[], &[]) };
            properties = Translator::default().for_mqtt_5(&amqp).1.to_vec();
        }
        Ok(Self { body: body.into(), properties: properties.into(), ..self })
    }

    pub(super) fn message(&self, qos: QoS) -> Message<'_> {
        let origin = if self.exchange.is_some() { Protocol::Amqp } else { Protocol::Mqtt };
        let mut message = Message::new(origin, self.topic.as_bytes(), &self.body);
        message.exchange = self.exchange.as_deref().map_or("", exchange_named).as_bytes();
        message.properties = &self.properties;
        message.meta.qos = qos;
        message
    }

    pub(super) fn check(&self) -> Result<QoS, String> {
        match &self.exchange {
            Some(exchange) => {
                check_short("an exchange's name", exchange).and(check_short("a routing key", &self.topic))?
            }
            None if is_topic_name(self.topic.as_bytes()) => {}
            None => return Err("a topic is not empty, and has no wildcards".into()),
        }
        QoS::try_from(self.qos.unwrap_or(1)).map_err(|_| "qos must be 0, 1 or 2".into())
    }
}
