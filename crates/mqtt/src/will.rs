//! The message that a client leaves for when its connection is lost.

use corelane_core::{Cx, DropReason, DropSite, Message, NEVER, Protocol, Publish, Stored};
use corelane_wire::mqtt;

use crate::session::after_seconds;
use crate::{Mqtt, inbound};

pub(crate) struct Will {
    pub message: Stored,
    pub delay_s: u32,
    pub expiry_s: Option<u32>,
}

impl Will {
    pub fn new(will: &mqtt::Will<'_>) -> Self {
        let mut buffer = Vec::new();
        let properties = inbound::forward(will.properties, will.message_expiry, &mut buffer);
        let mut message = Message { properties, ..Message::new(Protocol::Mqtt, will.topic, will.payload) };
        (message.meta.qos, message.meta.retain) = (will.qos, will.retain);
        Self { message: Stored::new(&message), delay_s: will.delay, expiry_s: will.message_expiry }
    }
}

impl Mqtt {
    pub(crate) fn publish_will(&mut self, index: u32, cx: &mut Cx<'_>) {
        let session = &mut self.sessions.all[index as usize];
        let (Some(will), vhost) = (session.will.take(), session.vhost) else { return };
        let mut message = will.message.message();
        let exchange = cx.hub.local.node.settings.mqtt_exchange.as_bytes();
        if session
            .grant(cx)
            .is_none_or(|mut grant| grant.check_publish(exchange, message.name, Protocol::Mqtt).is_err())
        {
            let site = DropSite { vhost, topic: message.name, destination: &[] };
            return cx.hub.local.count_drop(DropReason::NotPermitted, site);
        }
        message.meta.expires_at = will.expiry_s.map_or(NEVER, |expiry_s| after_seconds(cx.hub.local.now, expiry_s));
        // No Local holds for a will too [MQTT-3.8.3-3].
        let publish = Publish { session: Some(session.queue), ..Publish::new(vhost, message) };
        _ = cx.hub.publish(&publish, cx.topology, &mut self.sessions.outlets(cx.other));
    }
}
