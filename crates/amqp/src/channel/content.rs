//! Gathering the frames of a publish: in place if they have all come, and else in a draft.

use bytes::Bytes;
use corelane_core::SHARED_BODY_BYTES;
use corelane_wire::amqp::protocol::basic;
use corelane_wire::amqp::{self, ContentHeader, Frame, FrameKind, Method, Publish};

use super::Call;
use crate::fault::{MethodIds, Outcome, fault};

const PUBLISH: MethodIds = (basic::CLASS_ID, basic::Publish::METHOD_ID);
const MOST_SPARE_DRAFTS: usize = 64;
const MOST_SPARE_BYTES: usize = 1 << 20;

/// A whole publish, as it came.
pub struct Content<'a> {
    pub method: Publish<'a>,
    pub header: ContentHeader<'a>,
    pub body: &'a [u8],
    pub shared: Option<&'a Bytes>,
}

/// The payloads of a publish's frames so far.
#[derive(Default)]
pub struct Draft {
    method: Vec<u8>,
    /// Empty until it has come.
    header: Vec<u8>,
    body: Vec<u8>,
    body_size: usize,
}

impl Draft {
    fn len(&self) -> usize {
        self.method.len() + self.header.len() + self.body.len()
    }

    fn capacity(&self) -> usize {
        self.method.capacity() + self.header.capacity() + self.body.capacity()
    }

    /// The buffer grows with what has come, whatever size was announced, and never beyond that size.
    fn add_to_body(&mut self, chunk: &[u8]) {
        let len = self.body.len() + chunk.len();
        if len > self.body.capacity() {
            self.body.reserve_exact((8 * len).min(self.body_size) - self.body.len());
        }
        self.body.extend_from_slice(chunk);
    }
}

#[derive(Default)]
pub struct SpareDrafts {
    drafts: Vec<Draft>,
    bytes: usize,
}

impl SpareDrafts {
    fn take(&mut self) -> Draft {
        let draft = self.drafts.pop().unwrap_or_default();
        self.bytes -= draft.capacity();
        draft
    }

    fn give_back(&mut self, mut draft: Draft) {
        if self.drafts.len() < MOST_SPARE_DRAFTS && self.bytes + draft.capacity() <= MOST_SPARE_BYTES {
            [&mut draft.method, &mut draft.header, &mut draft.body].into_iter().for_each(Vec::clear);
            self.bytes += draft.capacity();
            self.drafts.push(draft);
        }
    }
}

impl Call<'_, '_> {
    /// Handles `basic.publish`, and takes its content from the `rest` of the input if it is all there.
    #[inline]
    pub fn begin_publish(&mut self, method: Publish<'_>, payload: &[u8], rest: &mut &[u8]) -> Outcome {
        if let Some((header, body, after)) = self.content_in_place(rest) {
            *rest = after;
            self.check_size(&header)?;
            return self.publish(&Content { method, header, body, shared: None });
        }
        let draft = self.channel.draft.insert(self.shared.spare_drafts.take());
        draft.method.extend_from_slice(payload);
        self.client.allowance.take(payload.len())
    }

    /// Anything unusual is left for `continue_publish` to find.
    #[inline]
    fn content_in_place<'i>(&self, mut input: &'i [u8]) -> Option<(ContentHeader<'i>, &'i [u8], &'i [u8])> {
        let mut take = |kind| {
            let frame = amqp::frame(input, self.client.profile.frame_max).ok()??;
            input = &input[frame.total_len..];
            (frame.kind == kind && frame.channel == self.channel.number).then_some(frame.payload)
        };
        let header = ContentHeader::parse(take(FrameKind::Header)?).ok()?;
        let body = if header.body_size == 0 { &[] } else { take(FrameKind::Body)? };
        (body.len() as u64 == header.body_size).then_some((header, body, input))
    }

    #[inline]
    fn check_size(&self, header: &ContentHeader<'_>) -> Outcome {
        let (size, most) = (header.body_size, self.cx.hub.local.node.settings.max_message_bytes);
        if size > most as u64 {
            return Err(fault!(PreconditionFailed, "message size {size} is larger than configured max size {most}"));
        }
        Ok(())
    }

    /// Handles a frame that is not a method, or that comes where content is due.
    pub fn continue_publish(&mut self, frame: Frame<'_>) -> Outcome {
        if self.channel.draft.is_none() {
            return Err(fault!(UnexpectedFrame, "expected method frame, got non method frame instead"));
        }
        self.add_to_draft(frame).map_err(|fault| fault.caused_by(PUBLISH))
    }

    fn add_to_draft(&mut self, frame: Frame<'_>) -> Outcome {
        let mut body_size = 0;
        if frame.kind == FrameKind::Header {
            let header = ContentHeader::parse(frame.payload)?;
            self.check_size(&header)?;
            body_size = header.body_size as usize;
        }
        let Some(draft) = &mut self.channel.draft else { return Ok(()) };
        match (draft.header.is_empty(), frame.kind) {
            (true, FrameKind::Header) => {
                draft.header.extend_from_slice(frame.payload);
                draft.body_size = body_size;
            }
            (true, _) => {
                return Err(fault!(
                    UnexpectedFrame,
                    "expected content header for class 60, got non content header frame instead"
                ));
            }
            (false, FrameKind::Body) if draft.body.is_empty() && frame.payload.len() == draft.body_size => {
                let shared = self.cx.hub.local.share_body(frame.payload);
                return self.publish_draft(frame.payload, shared.as_ref());
            }
            (false, FrameKind::Body) if frame.payload.len() <= draft.body_size - draft.body.len() => {
                draft.add_to_body(frame.payload);
            }
            (false, FrameKind::Body) => return Err(fault!(FrameError, "the body is longer than its header says")),
            (false, _) => {
                return Err(fault!(UnexpectedFrame, "expected content body, got non content body frame instead"));
            }
        }
        self.client.allowance.take(frame.payload.len())?;
        let Some(draft) = self.channel.draft.as_mut().filter(|draft| draft.body.len() == draft.body_size) else {
            return Ok(());
        };
        let body = Bytes::from(std::mem::take(&mut draft.body));
        self.client.allowance.give_back(body.len());
        self.publish_draft(&body, Some(&body).filter(|body| body.len() >= SHARED_BODY_BYTES))
    }

    fn publish_draft(&mut self, body: &[u8], shared: Option<&Bytes>) -> Outcome {
        let Some(draft) = self.channel.draft.take() else { return Ok(()) };
        self.client.allowance.give_back(draft.len());
        let Method::Publish(method) = Method::parse(&draft.method)? else { return Ok(()) };
        let outcome = self.publish(&Content { method, header: ContentHeader::parse(&draft.header)?, body, shared });
        self.shared.spare_drafts.give_back(draft);
        outcome
    }

    pub(super) fn discard_draft(&mut self) {
        if let Some(draft) = self.channel.draft.take() {
            self.client.allowance.give_back(draft.len());
        }
    }
}
