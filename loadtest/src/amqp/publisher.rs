//! Writes `basic.publish` and its content from pre-encoded heads, and counts confirms.

use std::collections::BTreeSet;
use std::ops::Range;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::basic;

use super::frame::{self, BASIC_ACK, BODY, CHANNEL, CLOSE_FRAME, END, Frame, HEARTBEAT_FRAME, MALFORMED};
use super::route::Route;
use super::sample;
use crate::client::{Codec, PublisherCodec};
use crate::error::Fault;
use crate::names::Names;
use crate::stamp::{self, Stamp};
use crate::workload::Workload;

const BASIC_CLASS: u16 = 60;
const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

pub struct Publisher {
    index: u32,
    /// For each route and priority, everything up to the first byte of the payload.
    heads: Vec<Vec<u8>>,
    next_head: usize,
    payload_bytes: usize,
    /// The payload in each body frame but the last.
    part_bytes: usize,
    confirms: Option<Confirms>,
}

impl Publisher {
    pub fn new(workload: &Workload, index: u32, names: &Names, frame_max: u32) -> Result<Self, Fault> {
        let payload_bytes = workload.payload_bytes;
        let part_bytes = payload_bytes.min(frame_max as usize - frame::OVERHEAD_BYTES);
        let mode = if workload.durable.is_some() { PERSISTENT } else { TRANSIENT };
        let base = if workload.features.properties { sample::properties() } else { basic::AMQPProperties::default() };
        let mut shared = base.with_delivery_mode(mode);
        if workload.features.rpc {
            let reply_queue = names.subscriber(index % workload.groups());
            shared = shared.with_reply_to(reply_queue.into()).with_correlation_id(names.publisher(index).into());
        }

        let mut heads = Vec::new();
        for Route { exchange, key, headers } in names.topics(index).map(|topic| Route::of(&topic, workload)) {
            // Innermost, so that a message's priority follows from its sequence number.
            for priority in 0..workload.features.priorities.unwrap_or(1) {
                let mut properties = shared.clone();
                if let Some(headers) = &headers {
                    let mut all = shared.headers().clone().unwrap_or_default();
                    headers.inner().iter().for_each(|(name, value)| _ = all.insert(name.clone(), value.clone()));
                    properties = properties.with_headers(all);
                }
                if workload.features.priorities.is_some() {
                    properties = properties.with_priority(priority);
                }
                let header = AMQPContentHeader { class_id: BASIC_CLASS, body_size: payload_bytes as u64, properties };
                let mut head = frame::encode_publish(exchange, &key)?;
                head.extend(frame::encode(&AMQPFrame::Header(CHANNEL, header))?);
                frame::write_head(BODY, part_bytes, &mut head);
                heads.push(head);
            }
        }
        let confirms = (workload.qos > 0).then(Confirms::default);
        Ok(Self { index, heads, next_head: 0, payload_bytes, part_bytes, confirms })
    }
}

impl Codec for Publisher {
    fn keep_alive(&self) -> &'static [u8] {
        HEARTBEAT_FRAME
    }

    fn farewell(&self) -> &'static [u8] {
        CLOSE_FRAME
    }
}

impl PublisherCodec for Publisher {
    fn publish(&mut self, sequences: Range<u64>, due_ns: u64, out: &mut Vec<u8>) {
        for sequence in sequences {
            out.extend_from_slice(&self.heads[self.next_head]);
            self.next_head = if self.next_head + 1 == self.heads.len() { 0 } else { self.next_head + 1 };
            Stamp { publisher: self.index, sequence, due_ns }.write_padded(self.part_bytes, out);
            out.push(END);

            let mut remaining_bytes = self.payload_bytes - self.part_bytes;
            while remaining_bytes > 0 {
                let part_bytes = remaining_bytes.min(self.part_bytes);
                frame::write_head(BODY, part_bytes, out);
                stamp::pad(part_bytes, out);
                out.push(END);
                remaining_bytes -= part_bytes;
            }
        }
    }

    fn handle_input(&mut self, input: &[u8], _out: &mut Vec<u8>) -> Result<usize, Fault> {
        let mut used = 0;
        while let Some(frame) = Frame::first_of(&input[used..])? {
            used += frame.total_bytes();
            if let (Some(arguments), Some(confirms)) = (frame.arguments_of(BASIC_ACK), &mut self.confirms) {
                let Some((tag, [flags])) = arguments.split_first_chunk() else { return Err(MALFORMED) };
                confirms.record(u64::from_be_bytes(*tag), flags & 1 == 1);
            } else {
                frame.ignore_if_harmless()?;
            }
        }
        Ok(used)
    }

    fn acknowledged(&self) -> Option<u64> {
        self.confirms.as_ref().map(Confirms::count)
    }
}

/// Confirms may come in any order, singly or for everything up to a tag.
#[derive(Default)]
struct Confirms {
    all_through: u64,
    ahead: BTreeSet<u64>,
}

impl Confirms {
    fn record(&mut self, tag: u64, multiple: bool) {
        if multiple || tag.saturating_sub(1) <= self.all_through {
            self.all_through = self.all_through.max(tag);
        } else {
            self.ahead.insert(tag);
        }
        while let Some(&first) = self.ahead.first().filter(|&&first| first - 1 <= self.all_through) {
            self.all_through = self.all_through.max(first);
            self.ahead.pop_first();
        }
    }

    fn count(&self) -> u64 {
        self.all_through + self.ahead.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confirms_out_of_order_are_each_counted_once() {
        let mut confirms = Confirms::default();
        let counts = [(2, false), (5, false), (3, true), (4, false), (4, false)].map(|(tag, multiple)| {
            confirms.record(tag, multiple);
            confirms.count()
        });
        assert_eq!(counts, [1, 2, 4, 5, 5]);
    }
}
