//! One connection's life: the handshake, its frames while it is open, and the ways in which it ends.

mod channels;
mod handshake;

use std::fmt::Display;

use corelane_core::{Answer, CloseReason, Cx, Farewell, Flow, Millis, NEVER, Party, Query, Skim, Timer, Token};
use corelane_wire::amqp::protocol::connection::AMQPMethod;
use corelane_wire::amqp::{self, AMQPClass, FRAME_OVERHEAD, Frame, FrameKind, Method, PROTOCOL_HEADER, ReplyCode};

use crate::channel::Shared;
use crate::client::{method, send};
use crate::fault::{CloseFields, Fault, Outcome, fault};
pub use channels::Channels;
use handshake::{FRAME_MAX, Handshake, Progress};

const CLOSE_OK_TIMEOUT_MS: Millis = 3000;

enum Phase {
    AwaitingHeader,
    Handshake(Handshake),
    Open(Channels),
    /// The client has said close, and gets its close-ok when its exclusive queues have gone.
    Leaving,
    /// The router has said close, and ignores all but the reply.
    Closing,
}

pub struct Connection {
    token: Token,
    phase: Phase,
    frame_max: u32,
    /// The frame that was just handled must be read again, when its password has been checked.
    rereads_frame: bool,
    /// When the next heartbeat is due or, while closing, when the wait for close-ok ends.
    due_at: Millis,
}

impl Connection {
    pub fn new(token: Token) -> Self {
        Self { token, phase: Phase::AwaitingHeader, frame_max: FRAME_MAX, rereads_frame: false, due_at: NEVER }
    }

    /// `None` unless the connection is open.
    pub fn channels(&self) -> Option<&Channels> {
        if let Phase::Open(channels) = &self.phase { Some(channels) } else { None }
    }

    pub fn handle_input(&mut self, input: &mut &[u8], shared: &mut Shared, cx: &mut Cx<'_>) -> Flow {
        let flow = self.read_frames(input, shared, cx);
        // Once for all of the input, so that one confirm covers many publishes.
        if self.send_receipts(shared, cx) {
            cx.hub.local.ports.await_receipts(self.token);
        }
        flow
    }

    fn read_frames(&mut self, input: &mut &[u8], shared: &mut Shared, cx: &mut Cx<'_>) -> Flow {
        while cx.hub.local.ports.may_read(self.token) {
            if let Phase::AwaitingHeader = self.phase {
                let Some(header) = input.split_off(..PROTOCOL_HEADER.len()) else {
                    return Flow::Needs(PROTOCOL_HEADER.len());
                };
                self.handle_header(header, cx);
                continue;
            }
            match amqp::frame(input, self.frame_max) {
                Ok(Some(frame)) => {
                    let unread = std::mem::replace(input, &input[frame.total_len..]);
                    if let Err(fault) = self.handle_frame(frame, input, shared, cx) {
                        self.fail(fault, shared, cx);
                    } else if std::mem::take(&mut self.rereads_frame) {
                        *input = unread;
                    }
                }
                Ok(None) => return Flow::Needs(frame_len(input)),
                // Where the next frame starts is unknown, so a close-ok could not be found.
                Err(error) => self.abort(error.into(), shared, cx),
            }
        }
        Flow::Stopped
    }

    fn handle_header(&mut self, header: &[u8], cx: &mut Cx<'_>) {
        let local = &mut cx.hub.local;
        // Some clients that speak 0-9-1 announce it in the form of 0-9.
        if header == PROTOCOL_HEADER || header == b"AMQP\x01\x01\x00\x09" {
            self.phase = Phase::Handshake(Handshake::start(self.token, local));
        } else {
            tracing::info!(
                "{} connected to the AMQP port, but not with AMQP 0-9-1",
                local.ports.peer(self.token).address
            );
            local.note_closing(
                self.token,
                Party::default(),
                CloseReason::ProtocolError,
                &"It does not speak AMQP 0-9-1",
            );
            local.ports.write(self.token, |out| out.tail().extend_from_slice(PROTOCOL_HEADER));
            local.ports.close(self.token);
        }
    }

    #[inline]
    fn handle_frame(&mut self, frame: Frame<'_>, rest: &mut &[u8], shared: &mut Shared, cx: &mut Cx<'_>) -> Outcome {
        match (&mut self.phase, frame.kind, frame.channel) {
            (_, FrameKind::Heartbeat, 0) => Ok(()),
            (Phase::Open(channels), _, 1..) => channels.handle_frame(frame, rest, shared, cx),
            (_, FrameKind::Method, 0) => {
                let ids = Method::parse(frame.payload)?.ids();
                self.handle_method(frame.payload, shared, cx).map_err(|fault| fault.caused_by(ids))
            }
            (Phase::Handshake(handshake), _, 1..) => {
                Err(fault!(ChannelError, "unexpected frame on a channel in connection state {}", handshake.name()))
            }
            _ => Err(fault!(UnexpectedFrame, "content on channel 0")),
        }
    }

    fn handle_method(&mut self, payload: &[u8], shared: &mut Shared, cx: &mut Cx<'_>) -> Outcome {
        match (&self.phase, amqp::parse_method(payload)?) {
            (_, AMQPClass::Connection(AMQPMethod::Close(_))) => {
                self.note_closing(CloseReason::Client, &"The client closed the connection", cx);
                self.send_receipts(shared, cx);
                if !self.release(Some(self.token), shared, cx) {
                    self.confirm_close(cx);
                }
            }
            (Phase::Closing, AMQPClass::Connection(AMQPMethod::CloseOk(_))) => cx.hub.local.ports.close(self.token),
            (Phase::Handshake(handshake), method) => match handshake.advance(self.token, &method, payload, cx)? {
                Progress::Again => self.rereads_frame = true,
                Progress::Next(handshake) => self.phase = Phase::Handshake(handshake),
                Progress::Open(client) => {
                    self.frame_max = client.profile.frame_max;
                    self.plan_heartbeat(client.profile.heartbeat_s, cx);
                    self.phase = Phase::Open(Channels::new(client));
                }
            },
            // Passwords do not expire, so there is nothing to renew.
            (Phase::Open(_), AMQPClass::Connection(AMQPMethod::UpdateSecret(_))) => {
                self.send(&method!(Connection, connection::UpdateSecretOk {}), cx);
            }
            (Phase::Open(_), _) => return Err(fault!(ChannelError, "unexpected method in connection state running")),
            _ => {}
        }
        Ok(())
    }

    pub fn skim(&mut self, input: &[u8], shared: &mut Shared, cx: &mut Cx<'_>) -> Skim {
        match (&mut self.phase, amqp::frame(input, self.frame_max)) {
            (Phase::Open(channels), Ok(Some(frame))) => channels.skim(frame, shared, cx),
            _ => Skim::Stop,
        }
    }

    pub fn handle_answer(&mut self, answer: Answer, shared: &mut Shared, cx: &mut Cx<'_>) {
        match &mut self.phase {
            Phase::Open(channels) => {
                if let Err(fault) = channels.handle_answer(answer, shared, cx) {
                    self.fail(fault, shared, cx);
                }
            }
            Phase::Leaving => self.confirm_close(cx),
            _ => channels::discard(answer, cx.hub),
        }
    }

    pub fn handle_cancelled(&mut self, channel: u16, consumer: u32, shared: &mut Shared, cx: &mut Cx<'_>) {
        if let Phase::Open(channels) = &mut self.phase
            && let Some(mut call) = channels.call(channel, shared, cx)
        {
            call.handle_cancelled(consumer);
        }
    }

    pub fn handle_blocked(&mut self, is_blocked: bool, cx: &mut Cx<'_>) {
        if !matches!(&self.phase, Phase::Open(channels) if channels.client.profile.hears_blocked) {
            return;
        }
        let notice = if is_blocked {
            method!(Connection, connection::Blocked { reason: "low on disk".into() })
        } else {
            method!(Connection, connection::Unblocked {})
        };
        self.send(&notice, cx);
    }

    /// Sends the confirms and commit-oks that are due. True if more are owed.
    pub fn send_receipts(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) -> bool {
        match &mut self.phase {
            Phase::Open(channels) => channels.send_receipts(shared, cx),
            _ => false,
        }
    }

    pub fn handle_timer(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        let is_due = self.due_at <= cx.hub.local.now;
        match &mut self.phase {
            Phase::Open(channels) => {
                channels.check_ack_timeouts(shared, cx);
                if is_due {
                    let heartbeat_s = channels.client.profile.heartbeat_s;
                    cx.hub.local.ports.write(self.token, |out| amqp::write_heartbeat(out.tail()));
                    return self.plan_heartbeat(heartbeat_s, cx);
                }
            }
            Phase::Closing if is_due => return cx.hub.local.ports.close(self.token),
            Phase::Closing => {}
            _ => return,
        }
        self.wake_at(self.due_at, cx);
    }

    fn plan_heartbeat(&mut self, heartbeat_s: u16, cx: &mut Cx<'_>) {
        if heartbeat_s > 0 {
            self.wake_at(cx.hub.local.now + Millis::from(heartbeat_s) * 500, cx);
        }
    }

    fn wake_at(&mut self, at: Millis, cx: &mut Cx<'_>) {
        self.due_at = at;
        if at != NEVER {
            cx.hub.local.timers.wake_by(Timer::Connection(self.token), at);
        }
    }

    pub fn handle_farewell(&mut self, why: Farewell, shared: &mut Shared, cx: &mut Cx<'_>) {
        let fault = match why {
            Farewell::Silence => fault!(ConnectionForced, "missed heartbeats from client"),
            Farewell::Evicted => fault!(ConnectionForced, "closed by an operator, or its permissions have changed"),
            Farewell::Shutdown => fault!(ConnectionForced, "broker forced connection closure with reason 'shutdown'"),
        };
        if why == Farewell::Silence && matches!(self.phase, Phase::Open(_)) {
            let address = cx.hub.local.ports.peer(self.token).address;
            tracing::info!("closing the AMQP connection from {address}: it has missed its heartbeats");
            self.note_closing(CloseReason::KeepAlive, &"It missed its heartbeats", cx);
        }
        match self.phase {
            Phase::Open(_) => self.abort(fault, shared, cx),
            Phase::Leaving => self.confirm_close(cx),
            _ => cx.hub.local.ports.close(self.token),
        }
    }

    /// Goes on under the user's new rights, or closes if those do not allow what the connection is doing.
    pub fn review_rights(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        if let Phase::Open(channels) = &mut self.phase
            && !channels.renew_grant(cx.topology)
        {
            self.note_closing(CloseReason::NotPermitted, &"Its user is no longer allowed what it did", cx);
            self.handle_farewell(Farewell::Evicted, shared, cx);
        }
    }

    pub fn evict(&mut self, reason: &str, shared: &mut Shared, cx: &mut Cx<'_>) {
        if self.channels().is_some() {
            self.abort(fault!(ConnectionForced, "{reason}"), shared, cx);
        }
    }

    /// Tells the client what is wrong, and waits briefly for its close-ok.
    #[cold]
    fn fail(&mut self, fault: Fault, shared: &mut Shared, cx: &mut Cx<'_>) {
        if let Phase::Closing = self.phase {
            return;
        }
        let CloseFields { code, text: reply_text, cause: (class_id, method_id) } = fault.into_fields();
        let reason = match (&self.phase, code) {
            (Phase::Handshake(Handshake::Open(..)), ReplyCode::NotAllowed) => CloseReason::LoginRefused,
            (_, ReplyCode::ConnectionForced) => CloseReason::Operator,
            _ => CloseReason::ProtocolError,
        };
        self.note_closing(reason, &format_args!("The router closed it with {}", reply_text.as_str()), cx);
        self.send_receipts(shared, cx);
        self.release(None, shared, cx);
        self.phase = Phase::Closing;
        // A refused login and a silence are in the log already, and a shutdown would fill it.
        if !matches!(code, ReplyCode::AccessRefused | ReplyCode::ConnectionForced) {
            let address = cx.hub.local.ports.peer(self.token).address;
            tracing::warn!("closing the AMQP connection from {address}: {:?}", reply_text.as_str());
        }
        let reply_code = code.code();
        self.send(&method!(Connection, connection::Close { reply_code, reply_text, class_id, method_id }), cx);
        self.wake_at(cx.hub.local.now + CLOSE_OK_TIMEOUT_MS, cx);
    }

    fn note_closing(&self, reason: CloseReason, why: &dyn Display, cx: &mut Cx<'_>) {
        let (vhost, user) = match &self.phase {
            Phase::Open(channels) => (Some(channels.client.vhost), &*channels.client.grant.user.name),
            Phase::Handshake(Handshake::TuneOk(user, _) | Handshake::Open(user, _)) => (None, &*user.name),
            _ => (None, ""),
        };
        cx.hub.local.note_closing(self.token, Party { vhost, user: user.as_bytes(), client_id: &[] }, reason, why);
    }

    fn abort(&mut self, fault: Fault, shared: &mut Shared, cx: &mut Cx<'_>) {
        self.fail(fault, shared, cx);
        cx.hub.local.ports.close(self.token);
    }

    fn confirm_close(&mut self, cx: &mut Cx<'_>) {
        self.phase = Phase::Closing;
        self.send(&method!(Connection, connection::CloseOk {}), cx);
        cx.hub.local.gate(self.token);
        cx.hub.local.ports.close(self.token);
    }

    /// Gives up the channels and the exclusive queues. True if the `waiter` will be told when the last has gone.
    pub fn release(&mut self, waiter: Option<Token>, shared: &mut Shared, cx: &mut Cx<'_>) -> bool {
        let Phase::Open(channels) = std::mem::replace(&mut self.phase, Phase::Leaving) else { return false };
        let queues = channels.release(shared, cx).exclusive_queues;
        for (index, (_, queue)) in queues.iter().enumerate() {
            let waiter = waiter.filter(|_| index + 1 == queues.len());
            cx.hub.ask(waiter, *queue, Query::Delete { if_unused: false, if_empty: false });
        }
        waiter.is_some() && !queues.is_empty()
    }

    fn send(&self, method: &AMQPClass, cx: &mut Cx<'_>) {
        send(&mut cx.hub.local, self.token, 0, method);
    }
}

/// The length of the frame that `input` begins, as far as that can be told yet.
fn frame_len(input: &[u8]) -> usize {
    match *input {
        [_, _, _, a, b, c, d, ..] => u32::from_be_bytes([a, b, c, d]) as usize + FRAME_OVERHEAD,
        _ => FRAME_OVERHEAD - 1,
    }
}
