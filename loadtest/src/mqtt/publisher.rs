//! Writes PUBLISH packets from pre-encoded heads, and counts their acknowledgements.

use std::ops::Range;

use super::packet::{
    self, NORMAL_DISCONNECT, PING_REQUEST, PUBACK, PUBCOMP, PUBREC, PUBREL, Packet, RETAIN, SAMPLE_PROPERTIES,
};
use crate::client::{Codec, PublisherCodec};
use crate::error::Fault;
use crate::stamp::Stamp;
use crate::workload::{MqttVersion, Workload};

pub struct Publisher {
    index: u32,
    /// For each topic, the packet up to its id.
    heads: Vec<Vec<u8>>,
    next_head: usize,
    has_id: bool,
    is_json: bool,
    properties: &'static [u8],
    payload_bytes: usize,
    receive_maximum: u16,
    acknowledged: u64,
}

impl Publisher {
    pub fn new(workload: &Workload, index: u32, topics: impl Iterator<Item = String>, receive_maximum: u16) -> Self {
        let has_id = workload.qos > 0;
        let properties: &[u8] = match workload.mqtt_version {
            MqttVersion::V311 => &[],
            MqttVersion::V5 if workload.features.properties => SAMPLE_PROPERTIES,
            MqttVersion::V5 => &[0],
        };
        let flags = workload.qos << 1 | if workload.features.retain { RETAIN } else { 0 };
        let bytes_after_topic = 2 * usize::from(has_id) + properties.len() + workload.payload_bytes;
        Self {
            index,
            heads: topics.map(|topic| packet::publish_head(flags, &topic, bytes_after_topic)).collect(),
            next_head: 0,
            has_id,
            is_json: workload.features.json_payload,
            properties,
            payload_bytes: workload.payload_bytes,
            receive_maximum,
            acknowledged: 0,
        }
    }
}

impl Codec for Publisher {
    fn keep_alive(&self) -> &'static [u8] {
        PING_REQUEST
    }

    fn farewell(&self) -> &'static [u8] {
        NORMAL_DISCONNECT
    }
}

impl PublisherCodec for Publisher {
    fn publish(&mut self, sequences: Range<u64>, due_ns: u64, out: &mut Vec<u8>) {
        for sequence in sequences {
            out.extend_from_slice(&self.heads[self.next_head]);
            self.next_head = if self.next_head + 1 == self.heads.len() { 0 } else { self.next_head + 1 };
            if self.has_id {
                // Free by now: acknowledgements come in order, and no window exceeds the number of ids.
                let id = (sequence % u64::from(u16::MAX)) as u16 + 1;
                out.extend_from_slice(&id.to_be_bytes());
            }
            out.extend_from_slice(self.properties);
            let stamp = Stamp { publisher: self.index, sequence, due_ns };
            if self.is_json {
                stamp.write_json(self.payload_bytes, out)
            } else {
                stamp.write_padded(self.payload_bytes, out)
            }
        }
    }

    fn handle_input(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, Fault> {
        let mut used = 0;
        while let Some(packet) = Packet::first_of(&input[used..])? {
            used += packet.total_bytes;
            match packet.first_byte {
                PUBACK | PUBCOMP => {
                    packet.accepted_id()?;
                    self.acknowledged += 1;
                }
                PUBREC => packet::write_acknowledgement(PUBREL, packet.accepted_id()?, out),
                _ => packet.ignore_if_harmless()?,
            }
        }
        Ok(used)
    }

    fn acknowledged(&self) -> Option<u64> {
        self.has_id.then_some(self.acknowledged)
    }

    fn max_unacknowledged(&self) -> u16 {
        self.receive_maximum
    }
}
