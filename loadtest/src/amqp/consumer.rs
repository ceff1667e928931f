//! Reads deliveries where they lie, and acknowledges each read's worth at once.

use super::frame::{
    self, BASIC_ACK, BASIC_DELIVER, BODY, CLOSE_FRAME, CONTENT_HEADER, END, Frame, HEARTBEAT_FRAME, MALFORMED, METHOD,
};
use super::sample;
use crate::client::{Arrivals, Codec, MISSING_PROPERTIES, SubscriberCodec};
use crate::error::Fault;
use crate::stamp::Stamp;

pub struct Consumer {
    acknowledges: bool,
    /// A broker may reorder properties or add to them, so only their size is checked.
    min_header_bytes: usize,
    /// These describe the delivery whose frames are arriving.
    tag: [u8; 8],
    body_bytes: usize,
    received_bytes: usize,
    /// Gathered only when the body spans frames, which may cut it anywhere.
    body_start: Vec<u8>,
}

impl Consumer {
    pub fn new(acknowledges: bool, expects_properties: bool) -> Self {
        let min_header_bytes = if expects_properties { sample::CONTENT_HEADER_BYTES } else { 0 };
        Self { acknowledges, min_header_bytes, tag: [0; 8], body_bytes: 0, received_bytes: 0, body_start: Vec::new() }
    }

    /// Returns whether this part completed the delivery.
    #[inline]
    fn handle_body(&mut self, part: &[u8], arrivals: &mut Arrivals) -> bool {
        self.received_bytes += part.len();
        if part.len() == self.body_bytes {
            arrivals.record(part, self.received_bytes);
            return true;
        }
        self.body_start.extend(part.iter().take(Stamp::BYTES - self.body_start.len()));
        let is_complete = self.received_bytes >= self.body_bytes;
        if is_complete {
            arrivals.record(&self.body_start, self.received_bytes);
        }
        is_complete
    }
}

impl Codec for Consumer {
    fn keep_alive(&self) -> &'static [u8] {
        HEARTBEAT_FRAME
    }

    fn farewell(&self) -> &'static [u8] {
        CLOSE_FRAME
    }
}

impl SubscriberCodec for Consumer {
    fn handle_input(&mut self, input: &[u8], out: &mut Vec<u8>, arrivals: &mut Arrivals) -> Result<usize, Fault> {
        let mut used = 0;
        let mut last_complete = None;
        while let Some(frame) = Frame::first_of(&input[used..])? {
            used += frame.total_bytes();
            if let Some(arguments) = frame.arguments_of(BASIC_DELIVER) {
                let Some(tag) = delivery_tag(arguments) else { return Err(MALFORMED) };
                self.tag = tag;
            } else if frame.kind == CONTENT_HEADER {
                let Some(body_bytes) = body_size(frame.payload) else { return Err(MALFORMED) };
                if frame.payload.len() < self.min_header_bytes {
                    return Err(MISSING_PROPERTIES);
                }
                (self.body_bytes, self.received_bytes) = (body_bytes, 0);
                self.body_start.clear();
            } else if frame.kind != BODY {
                frame.ignore_if_harmless()?;
            } else if self.handle_body(frame.payload, arrivals) {
                last_complete = Some(self.tag);
            }
        }
        if let Some(tag) = last_complete.filter(|_| self.acknowledges) {
            acknowledge_through(tag, out);
        }
        Ok(used)
    }
}

#[inline]
pub fn delivery_tag(deliver_arguments: &[u8]) -> Option<[u8; 8]> {
    let (&consumer_tag_bytes, rest) = deliver_arguments.split_first()?;
    rest.get(usize::from(consumer_tag_bytes)..)?.first_chunk().copied()
}

#[inline]
pub fn body_size(content_header: &[u8]) -> Option<usize> {
    let after_class_and_weight = content_header.get(4..)?;
    u64::from_be_bytes(*after_class_and_weight.first_chunk()?).try_into().ok()
}

pub fn acknowledge_through(tag: [u8; 8], out: &mut Vec<u8>) {
    const MULTIPLE: u8 = 1;
    frame::write_head(METHOD, BASIC_ACK.len() + tag.len() + 1, out);
    out.extend_from_slice(&BASIC_ACK);
    out.extend_from_slice(&tag);
    out.extend_from_slice(&[MULTIPLE, END]);
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
    use amq_protocol::protocol::{AMQPClass, basic};

    use super::*;

    #[test]
    fn a_body_cut_inside_its_stamp_is_read_and_then_acknowledged() {
        let method = |method| frame::encode(&AMQPFrame::Method(1, AMQPClass::Basic(method))).unwrap();
        let stamp = Stamp { publisher: 3, sequence: 9, due_ns: 27 };
        let mut payload = Vec::new();
        stamp.write_padded(40, &mut payload);
        let deliver = basic::Deliver { consumer_tag: "bench".into(), delivery_tag: 7, ..Default::default() };
        let header = AMQPContentHeader { class_id: 60, body_size: 40, properties: Default::default() };
        let mut input = method(basic::AMQPMethod::Deliver(deliver));
        input.extend(frame::encode(&AMQPFrame::Header(1, header)).unwrap());
        input.extend(payload.chunks(11).flat_map(|part| frame::encode(&AMQPFrame::Body(1, part.into())).unwrap()));

        let (mut consumer, mut out, mut arrivals) = (Consumer::new(true, false), Vec::new(), Arrivals::expecting(40));
        let used = consumer.handle_input(&input[..input.len() - 1], &mut out, &mut arrivals).unwrap();
        assert!(out.is_empty() && arrivals.stamps.is_empty());
        consumer.handle_input(&input[used..], &mut out, &mut arrivals).unwrap();

        assert_eq!(arrivals.stamps, [stamp]);
        assert_eq!(out, method(basic::AMQPMethod::Ack(basic::Ack { delivery_tag: 7, multiple: true })));
    }
}
