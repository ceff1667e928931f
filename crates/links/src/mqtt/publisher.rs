//! Makes a PUBLISH of a stored message, within the remote's terms and with its trail.

use std::sync::Arc;

use tokio::time::Instant;

use corelane_core::translate::Translator;
use corelane_core::{Message, NEVER, trail};
use corelane_mqtt::peer;
use corelane_wire::mqtt::{Property, PublishHead, QoS, Version, is_topic_name};

use super::Session;
use super::echoes::EchoId;
use super::login::Terms;

pub(super) struct Publisher {
    pub terms: Terms,
    /// The remote is a corelane.
    pub is_peer: bool,
    pub needs_trails: bool,
    translator: Translator,
    own_properties: Vec<u8>,
    text: Vec<u8>,
}

/// One sending of one message.
pub(super) struct Attempt<'a> {
    pub message: Message<'a>,
    pub is_untouched: bool,
    pub qos: QoS,
    pub packet_id: u16,
    pub at: Instant,
}

impl Publisher {
    pub fn new(terms: Terms) -> Self {
        let (translator, own_properties, text) = Default::default();
        Self { terms, is_peer: false, needs_trails: false, translator, own_properties, text }
    }

    /// Returns the echo that it awaits, if any. An error says why the remote could never take the message.
    pub fn write(
        &mut self,
        attempt: &Attempt<'_>,
        session: &mut Session,
        out: &mut Vec<u8>,
    ) -> Result<Option<EchoId>, Arc<str>> {
        let (Attempt { message, qos, packet_id, .. }, version) = (attempt, self.terms.version);
        let (topic, properties) = match version {
            Version::V5 => self.translator.for_mqtt_5(message),
            _ => (self.translator.topic(message), &[][..]),
        };
        if !is_topic_name(topic) {
            return Err("its name is not a legal MQTT topic".into());
        }
        self.own_properties.clear();
        if message.meta.expires_at != NEVER {
            let left_s = message.meta.expires_at.saturating_sub(corelane_io::now()).div_ceil(1000).max(1);
            Property::MessageExpiryInterval(left_s.try_into().unwrap_or(u32::MAX)).write(&mut self.own_properties);
        }
        let has_header = version == Version::V5 && self.needs_trails && !self.is_peer && !attempt.is_untouched;
        if has_header && !message.trail.is_empty() {
            self.text.clear();
            trail::write_text(message.trail, &mut self.text);
            Property::User(trail::HEADER, &self.text).write(&mut self.own_properties);
        }
        let head = PublishHead {
            version,
            qos: *qos,
            retain: message.meta.retain && self.terms.can_retain,
            dup: false,
            packet_id: *packet_id,
            topic: if self.is_peer { peer::join_trail(message.trail, topic, &mut self.text) } else { topic },
            properties: [properties, &self.own_properties],
            payload_len: message.body.len(),
        };
        let (bytes, most) = (head.packet_len(), self.terms.max_packet_bytes);
        if bytes > most {
            return Err(
                format!("it is too large: {bytes} bytes, and the remote's Maximum Packet Size is {most}").into()
            );
        }
        head.write(out);
        out.extend_from_slice(message.body);
        let echo_qos = if self.is_peer || has_header { None } else { session.subscriptions.qos_of(topic) };
        Ok(echo_qos.map(|most| session.echoes.expect(topic, message.body, message.trail, most.min(*qos), attempt.at)))
    }
}
