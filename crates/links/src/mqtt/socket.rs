//! Moves bytes both ways at once, so that a remote which does not read can still be heard.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};

use corelane_wire::mqtt;

use super::ending::Ending;
use super::websocket::WebSocket;
use crate::dial::Stream;

const READ_BYTES: usize = 64 << 10;

/// A buffer that one large message has grown beyond this is given back.
const KEPT_BYTES: usize = 1 << 20;

pub(super) struct Socket {
    stream: Stream,
    websocket: Option<WebSocket>,
    input: BytesMut,
    /// Packets to send.
    pub output: Vec<u8>,
    /// What is being written, and how far that has come.
    sending: Vec<u8>,
    sent_bytes: usize,
    /// A write has failed. What the remote said before it closed is still to be read.
    is_broken: bool,
    has_ended: bool,
}

pub(super) enum Progress {
    Read,
    Wrote,
}

impl Socket {
    pub fn new(stream: Stream, websocket: Option<WebSocket>) -> Self {
        Self {
            stream,
            websocket,
            input: BytesMut::new(),
            output: Vec::new(),
            sending: Vec::new(),
            sent_bytes: 0,
            is_broken: false,
            has_ended: false,
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty() && self.sending.is_empty()
    }

    /// The first byte and the body of the next packet, if all of it has been read.
    pub fn take_packet(&mut self) -> Result<Option<(u8, Bytes)>, mqtt::Error> {
        let frame = mqtt::frame(&self.input)?.filter(|frame| frame.total_len <= self.input.len());
        let Some(frame) = frame else { return Ok(None) };
        let body = self.input.split_to(frame.total_len).split_off(frame.header_len).freeze();
        if frame.total_len > KEPT_BYTES {
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(Some((frame.first_byte, body)))
    }

    /// Waits until something has been read or written. It may be cancelled.
    pub async fn exchange(&mut self, may_read: bool) -> Result<Progress, Ending> {
        poll_fn(|cx| {
            if !self.is_broken && !self.is_flushed() {
                match self.poll_write(cx) {
                    Poll::Ready(Ok(())) => return Poll::Ready(Ok(Progress::Wrote)),
                    Poll::Ready(Err(_)) => self.is_broken = true,
                    Poll::Pending => {}
                }
            }
            if may_read { self.poll_read(cx).map_ok(|()| Progress::Read) } else { Poll::Pending }
        })
        .await
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.sending.is_empty() {
            std::mem::swap(&mut self.sending, &mut self.output);
            self.websocket.iter_mut().try_for_each(|websocket| websocket.wrap(&mut self.sending))?;
        }
        if self.sent_bytes < self.sending.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.sending[self.sent_bytes..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent_bytes += count,
            }
        }
        if self.sent_bytes == self.sending.len() {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.sent_bytes = 0;
            self.sending.clear();
            self.sending.shrink_to(KEPT_BYTES);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        if self.has_ended {
            return Poll::Ready(Err(Ending::Closed));
        }
        let buffer = self.websocket.as_mut().map_or(&mut self.input, WebSocket::received);
        buffer.reserve(READ_BYTES);
        match ready!(pin!(self.stream.read_buf(buffer)).poll(cx)) {
            Ok(0) => self.has_ended = true,
            Ok(_) => {}
            Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                self.has_ended = true;
            }
            Err(error) => return Poll::Ready(Err(error.into())),
        }
        if let Some(websocket) = &mut self.websocket {
            self.has_ended |= !websocket.unwrap_into(&mut self.input)?;
        }
        Poll::Ready(Ok(()))
    }
}
