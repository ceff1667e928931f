//! The form in which an AMQP client gets a message.

use corelane_core::translate::Translator;
use corelane_core::{Delivery, Message};
use corelane_wire::amqp::{Properties, Table, Value, write_field};

use super::Manner;
use super::peer::Trails;

/// Its buffers serve one message after another.
#[derive(Default)]
pub struct Presenter {
    mqtt_exchange: String,
    translator: Translator,
    headers: Vec<u8>,
    properties: Vec<u8>,
    pub trails: Trails,
}

impl Presenter {
    pub fn new(mqtt_exchange: &str) -> Self {
        Self { mqtt_exchange: mqtt_exchange.into(), ..Self::default() }
    }

    #[inline]
    pub fn present<'a>(&'a mut self, delivery: &Delivery<'a>, manner: Manner, peer_vhost: Option<&str>) -> Message<'a> {
        const COUNT: &[u8] = b"x-delivery-count";
        let mut message = self.translator.for_amqp(delivery.message, self.mqtt_exchange.as_bytes());
        if manner.counts_deliveries
            && delivery.earlier_deliveries > 0
            && let Ok(properties) = Properties::parse(message.properties)
        {
            self.headers.clear();
            let others = properties.headers.unwrap_or_default().iter().filter(|&(name, _)| name != COUNT);
            others.for_each(|(name, value)| write_field(&mut self.headers, name, value));
            write_field(&mut self.headers, COUNT, Value::I64(delivery.earlier_deliveries.into()));
            self.properties.clear();
            Properties { headers: Some(Table::from_validated(&self.headers)), ..properties }
                .write(&mut self.properties);
            message.properties = &self.properties;
        }
        if let Some(vhost) = peer_vhost {
            message.properties = self.trails.add(message.properties, delivery.message, vhost);
        }
        message
    }
}
