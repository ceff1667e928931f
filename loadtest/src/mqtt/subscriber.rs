//! Reads PUBLISH packets where they lie, and acknowledges them.

use super::packet::{
    self, MALFORMED, NORMAL_DISCONNECT, PING_REQUEST, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, Packet,
    SAMPLE_PROPERTIES,
};
use crate::client::{Arrivals, Codec, MISSING_PROPERTIES, SubscriberCodec};
use crate::error::Fault;
use crate::workload::{MqttVersion, Workload};

pub struct Subscriber {
    version: MqttVersion,
    /// A broker may reorder properties or add to them, so only their size is checked.
    min_property_bytes: usize,
}

impl Subscriber {
    pub fn new(workload: &Workload) -> Self {
        let min_property_bytes = if workload.features.properties { SAMPLE_PROPERTIES.len() } else { 0 };
        Self { version: workload.mqtt_version, min_property_bytes }
    }

    /// Returns the payload.
    #[inline]
    fn accept<'a>(&self, publish: &Packet<'a>, out: &mut Vec<u8>) -> Result<&'a [u8], Fault> {
        let after_topic = publish
            .body
            .split_first_chunk()
            .and_then(|(topic_bytes, rest)| rest.get(usize::from(u16::from_be_bytes(*topic_bytes))..));
        let qos = publish.first_byte >> 1 & 3;
        let rest = match (qos, after_topic) {
            (0, Some(rest)) => rest,
            (1 | 2, Some([high, low, rest @ ..])) => {
                packet::write_acknowledgement(if qos == 1 { PUBACK } else { PUBREC }, [*high, *low], out);
                rest
            }
            _ => return Err(MALFORMED),
        };
        match self.version {
            MqttVersion::V311 => Ok(rest),
            MqttVersion::V5 => match packet::skip_properties(rest)? {
                payload if rest.len() - payload.len() >= self.min_property_bytes => Ok(payload),
                _ => Err(MISSING_PROPERTIES),
            },
        }
    }
}

impl Codec for Subscriber {
    fn keep_alive(&self) -> &'static [u8] {
        PING_REQUEST
    }

    fn farewell(&self) -> &'static [u8] {
        NORMAL_DISCONNECT
    }
}

impl SubscriberCodec for Subscriber {
    fn handle_input(&mut self, input: &[u8], out: &mut Vec<u8>, arrivals: &mut Arrivals) -> Result<usize, Fault> {
        let mut used = 0;
        while let Some(packet) = Packet::first_of(&input[used..])? {
            used += packet.total_bytes;
            if packet.first_byte & 0xf0 == PUBLISH {
                let payload = self.accept(&packet, out)?;
                arrivals.record(payload, payload.len());
            } else if packet.first_byte == PUBREL {
                packet::write_acknowledgement(PUBCOMP, packet.accepted_id()?, out);
            } else {
                packet.ignore_if_harmless()?;
            }
        }
        Ok(used)
    }
}
