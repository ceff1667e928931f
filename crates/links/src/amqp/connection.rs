//! An open connection: one buffer that every channel writes to, and a reader that hands each its events.

use std::collections::BTreeMap;
use std::io;
use std::mem::swap;
use std::sync::Arc;
use std::time::Duration;

use corelane_wire::amqp::protocol::basic;
use corelane_wire::amqp::types::ShortString;
use corelane_wire::amqp::{self, Ack, Frame, FrameKind, Method, Nack, method};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;

use super::channel::{Closed, Event};
use super::content::{Draft, Room};
use crate::dial::Stream;

const READ_BYTES: usize = 64 << 10;
/// A buffer that a large message has grown beyond this is given back.
const KEPT_BYTES: usize = 1 << 20;
/// Brokers do not split a content header, so it may be larger than the frames that were agreed on.
const MOST_FRAME_BYTES: u32 = 16 << 20;
/// A broker gives up after two or three. By then it has put back what it had delivered, so the order holds.
const SILENT_HEARTBEATS: u32 = 3;

/// What the handshake has settled.
pub(super) struct Terms {
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat: Option<Duration>,
    pub is_corelane: bool,
}

pub(super) struct Connection {
    pub terms: Terms,
    /// Why the remote takes no publishes for now.
    pub blocked: watch::Sender<Option<Arc<str>>>,
    state: Mutex<State>,
    has_output: Notify,
}

#[derive(Default)]
struct State {
    /// It holds at most one shipment of each route.
    output: Vec<u8>,
    channels: BTreeMap<u16, Slot>,
    is_over: bool,
}

/// A channel number that is in use. Its receiver is closed from when this end has sent `channel.close`.
struct Slot {
    events: mpsc::UnboundedSender<Event>,
    draft: Draft,
}

/// The connection lasts until this is dropped.
pub(super) struct Socket {
    connection: Arc<Connection>,
    reader: ReadHalf<Stream>,
    writer: WriteHalf<Stream>,
    input: Vec<u8>,
}

impl Connection {
    pub fn new(terms: Terms, stream: Stream, input: Vec<u8>) -> (Arc<Self>, Socket) {
        let (blocked, state, has_output) = Default::default();
        let (connection, (reader, writer)) =
            (Arc::new(Self { terms, blocked, state, has_output }), tokio::io::split(stream));
        (connection.clone(), Socket { connection, reader, writer, input })
    }

    /// Takes a channel number. The prefetch and [`Room`] bound its events.
    pub fn add_channel(&self) -> Result<(u16, mpsc::UnboundedReceiver<Event>), Closed> {
        let mut state = self.state.lock();
        if state.is_over {
            return Err(Closed::Lost);
        }
        let number = (1..=self.terms.channel_max).find(|number| !state.channels.contains_key(number));
        let (number, (events, receiver)) = (number.ok_or(Closed::NoneFree)?, mpsc::unbounded_channel());
        state.channels.insert(number, Slot { events, draft: Draft::default() });
        Ok((number, receiver))
    }

    pub fn write(&self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.state.lock().output);
        self.has_output.notify_one();
    }

    /// Takes the whole frames from the front of `input`.
    fn handle_input(&self, input: &mut Vec<u8>, room: &Room) -> io::Result<()> {
        let (mut state, mut rest) = (self.state.lock(), &input[..]);
        while let Some(frame) = amqp::frame(rest, MOST_FRAME_BYTES).map_err(malformed)? {
            rest = &rest[frame.total_len..];
            match (frame.kind, frame.channel) {
                (FrameKind::Heartbeat, _) => {}
                (_, 0) => self.handle_own_method(frame.payload, &mut state)?,
                _ => state.handle_channel_frame(frame, room).map_err(malformed)?,
            }
        }
        if !state.output.is_empty() {
            self.has_output.notify_one();
        }
        input.drain(..input.len() - rest.len());
        Ok(())
    }

    fn handle_own_method(&self, payload: &[u8], state: &mut State) -> io::Result<()> {
        match amqp::parse_method(payload).map_err(malformed)? {
            method!(Connection, connection::Blocked { reason }) => {
                let reason = format!("the remote has blocked its publishers: {}", printable(&reason));
                self.blocked.send_replace(Some(reason.into()));
            }
            method!(Connection, connection::Unblocked { .. }) => _ = self.blocked.send_replace(None),
            method!(Connection, connection::Close { reply_code, reply_text, .. }) => {
                let text = printable(&reply_text);
                for slot in state.channels.values() {
                    _ = slot.events.send(Event::Closed(Closed::Connection(reply_code, text.clone())));
                }
                return Err(io::Error::other(format!("the remote closed the connection: {text}")));
            }
            _ => {}
        }
        Ok(())
    }
}

impl State {
    fn handle_channel_frame(&mut self, frame: Frame<'_>, room: &Room) -> Result<(), amqp::Error> {
        let Some(slot) = self.channels.get_mut(&frame.channel) else { return Ok(()) };
        if frame.kind != FrameKind::Method {
            if let Some(delivery) = slot.draft.add(frame, room)? {
                _ = slot.events.send(Event::Delivered(delivery));
            }
            return Ok(());
        }
        let event = match Method::parse(frame.payload)? {
            Method::Ack(Ack { delivery_tag: tag, multiple }) => Event::Confirm { tag, multiple, is_taken: true },
            Method::Nack(Nack { delivery_tag: tag, multiple, .. }) => Event::Confirm { tag, multiple, is_taken: false },
            Method::Other { class_id: basic::CLASS_ID, method_id: basic::Deliver::METHOD_ID } => {
                slot.draft.begin(frame.payload);
                return Ok(());
            }
            Method::Other { class_id: basic::CLASS_ID, method_id: basic::Return::METHOD_ID } => Event::Returned,
            _ => match amqp::parse_method(frame.payload)? {
                method!(Channel, channel::Close { reply_code, reply_text, .. }) => {
                    amqp::write_method(&mut self.output, frame.channel, &method!(Channel, channel::CloseOk {}));
                    // If both ends have closed at once, the number is in use until the remote's close-ok.
                    if slot.events.send(Event::Closed(Closed::Channel(reply_code, printable(&reply_text)))).is_ok() {
                        self.channels.remove(&frame.channel);
                    }
                    return Ok(());
                }
                method!(Channel, channel::CloseOk { .. }) => {
                    self.channels.remove(&frame.channel);
                    return Ok(());
                }
                method!(Basic, basic::Cancel { .. }) | method!(Basic, basic::CancelOk { .. }) => Event::Cancelled,
                _ => Event::Reply,
            },
        };
        _ = slot.events.send(event);
        Ok(())
    }
}

impl Socket {
    /// Returns why the connection has ended.
    pub async fn run(mut self) -> io::Error {
        let Err(cause) = tokio::select! {
            end = read(&self.connection, &mut self.reader, &mut self.input) => end,
            end = write(&self.connection, &mut self.writer) => end,
        };
        cause
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        *self.connection.state.lock() = State { is_over: true, ..State::default() };
    }
}

type End = io::Result<std::convert::Infallible>;

async fn read(connection: &Connection, reader: &mut ReadHalf<Stream>, input: &mut Vec<u8>) -> End {
    let (room, patience) =
        (Room::default(), connection.terms.heartbeat.map_or(Duration::MAX, |period| period * SILENT_HEARTBEATS));
    let silent = |_| io::Error::other(format!("the remote has sent no heartbeat for {} s", patience.as_secs()));
    loop {
        connection.handle_input(input, &room)?;
        room.wait().await;
        if input.is_empty() {
            input.shrink_to(KEPT_BYTES);
        }
        input.reserve(READ_BYTES);
        if timeout(patience, reader.read_buf(input)).await.map_err(silent)?.map_err(broken)? == 0 {
            return Err(io::Error::other("the remote hung up"));
        }
    }
}

async fn write(connection: &Connection, writer: &mut WriteHalf<Stream>) -> End {
    let pause = connection.terms.heartbeat.map_or(Duration::MAX, |period| period / 2);
    let mut output = Vec::new();
    loop {
        if timeout(pause, connection.has_output.notified()).await.is_ok() {
            swap(&mut output, &mut connection.state.lock().output);
        } else {
            amqp::write_heartbeat(&mut output);
        }
        writer.write_all(&output).await.map_err(broken)?;
        writer.flush().await.map_err(broken)?;
        output.clear();
        output.shrink_to(KEPT_BYTES);
    }
}

/// The remote's words, fit for a log.
pub(super) fn printable(text: &ShortString) -> Arc<str> {
    text.as_str().replace(char::is_control, " ").into()
}

fn malformed(cause: amqp::Error) -> io::Error {
    io::Error::other(format!("the remote does not keep to AMQP: {cause}"))
}

fn broken(cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("the connection broke: {cause}"))
}
