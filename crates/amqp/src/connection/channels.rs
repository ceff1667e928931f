//! The channels of an open connection: opening and closing them, and passing each its frames and answers.

use corelane_core::access::{Grant, Right};
use corelane_core::{Answer, Cx, Hub, Settlement, Skim, Topology};
use corelane_wire::amqp::protocol::channel::AMQPMethod;
use corelane_wire::amqp::{self, AMQPClass, Frame, FrameKind, Method};

use crate::channel::{Call, Channel, Shared, Step};
use crate::client::{Client, method, send};
use crate::fault::{CloseFields, Fault, MethodIds, Outcome, fault};
use crate::names::REPLY_TO;

/// Each further attempt means that another client has just changed the same name again.
const MOST_ATTEMPTS: u8 = 100;

#[derive(Default)]
enum Slot {
    #[default]
    Free,
    Open(Box<Channel>),
    /// The router has said close, and ignores all but the reply.
    Closing,
}

/// A method that waits for a queue or for the control thread.
struct Question {
    channel: u16,
    ids: MethodIds,
    /// The method, to run again if the answer is that things have changed.
    payload: Vec<u8>,
    attempts: u8,
}

pub struct Channels {
    pub client: Client,
    /// By channel number.
    slots: Vec<Slot>,
    question: Option<Box<(Question, Step)>>,
}

impl Channels {
    pub fn new(client: Client) -> Self {
        Self { client, slots: Vec::new(), question: None }
    }

    /// False if the user may no longer connect, or consume a queue that it does.
    pub fn renew_grant(&mut self, topology: &Topology) -> bool {
        let Client { grant, vhost, consumers, .. } = &mut self.client;
        if !grant.is_current(*vhost, topology) {
            let user = topology.user(&grant.user.name).cloned();
            let Some(renewed) = user.and_then(|user| Grant::new(user, *vhost, None, topology)) else { return false };
            *grant = renewed;
            return consumers.queues().all(|queue| queue == REPLY_TO || grant.allows(Right::Read, queue));
        }
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = &Channel> {
        self.slots.iter().filter_map(|slot| if let Slot::Open(channel) = slot { Some(&**channel) } else { None })
    }

    /// `None` unless the channel is open.
    #[inline]
    pub fn call<'a, 'b>(&'a mut self, number: u16, shared: &'a mut Shared, cx: &'a mut Cx<'b>) -> Option<Call<'a, 'b>> {
        match self.slots.get_mut(usize::from(number))? {
            Slot::Open(channel) => Some(Call { client: &mut self.client, channel, shared, cx }),
            _ => None,
        }
    }

    /// A publish may take its content from the `rest` of the input. An error is one that ends the connection.
    #[inline]
    pub fn handle_frame(
        &mut self,
        frame: Frame<'_>,
        rest: &mut &[u8],
        shared: &mut Shared,
        cx: &mut Cx<'_>,
    ) -> Outcome {
        let Some(mut call) = self.call(frame.channel, shared, cx) else {
            return self.handle_unopened(frame, shared, cx);
        };
        let outcome = if frame.kind == FrameKind::Method && !call.channel.awaits_content() {
            let method = Method::parse(frame.payload)?;
            let outcome = match method {
                Method::Publish(publish) => call.begin_publish(publish, frame.payload, rest),
                Method::Ack(_) | Method::Nack(_) | Method::Reject(_) => call.acknowledge(method),
                Method::Other { .. } => self.handle_method(frame, method.ids(), shared, cx),
            };
            outcome.map_err(|fault| fault.caused_by(method.ids()))
        } else {
            call.continue_publish(frame)
        };
        outcome.or_else(|fault| self.contain(frame.channel, fault, shared, cx))
    }

    fn handle_unopened(&mut self, frame: Frame<'_>, shared: &mut Shared, cx: &mut Cx<'_>) -> Outcome {
        let (number, most) = (frame.channel, self.client.profile.channel_max);
        let index = usize::from(number);
        let is_closing = matches!(self.slots.get(index), Some(Slot::Closing));
        let (ids, method) = match frame.kind {
            FrameKind::Method => match Method::parse(frame.payload)? {
                other @ Method::Other { .. } => (other.ids(), Some(amqp::parse_method(frame.payload)?)),
                method => (method.ids(), None),
            },
            _ if is_closing => return Ok(()),
            _ => return Err(fault!(UnexpectedFrame, "expected method frame, got non method frame instead")),
        };
        match (is_closing, method) {
            (true, Some(AMQPClass::Channel(AMQPMethod::CloseOk(_)))) => self.slots[index] = Slot::Free,
            (true, Some(AMQPClass::Channel(AMQPMethod::Close(_)))) => self.confirm_close(number, cx),
            (true, _) => {}
            _ if number > most => {
                return Err(
                    fault!(NotAllowed, "channel {number} is above the negotiated channel_max ({most})").caused_by(ids)
                );
            }
            (_, Some(AMQPClass::Channel(AMQPMethod::Open(_)))) => {
                if self.slots.len() <= index {
                    self.slots.resize_with(index + 1, Slot::default);
                }
                self.slots[index] = Slot::Open(Box::new(Channel::new(number, &self.client, shared)));
                self.send(number, &method!(Channel, channel::OpenOk {}), cx);
            }
            _ => return Err(fault!(ChannelError, "expected 'channel.open'").caused_by(ids)),
        }
        Ok(())
    }

    fn handle_method(&mut self, frame: Frame<'_>, ids: MethodIds, shared: &mut Shared, cx: &mut Cx<'_>) -> Outcome {
        // What is due for earlier publishes goes out before this method's reply.
        self.send_receipts(shared, cx);
        self.run(Question { channel: frame.channel, ids, payload: frame.payload.to_vec(), attempts: 0 }, shared, cx)
    }

    fn run(&mut self, mut question: Question, shared: &mut Shared, cx: &mut Cx<'_>) -> Outcome {
        let method = amqp::parse_method(&question.payload)?;
        if let AMQPClass::Channel(AMQPMethod::Close(_)) = method {
            self.close(question.channel, Slot::Free, shared, cx);
            self.confirm_close(question.channel, cx);
            return Ok(());
        }
        question.attempts += 1;
        if question.attempts > MOST_ATTEMPTS {
            return Err(fault!(ResourceLocked, "other clients keep changing the same queue or exchange"));
        }
        if let Some(mut call) = self.call(question.channel, shared, cx)
            && let Some(step) = call.run(method, &question.payload)?
        {
            self.question = Some(Box::new((question, step)));
        }
        Ok(())
    }

    /// An error is one that ends the connection.
    pub fn handle_answer(&mut self, answer: Answer, shared: &mut Shared, cx: &mut Cx<'_>) -> Outcome {
        let Some((question, step)) = self.question.take().map(|boxed| *boxed) else { return Ok(()) };
        let (number, ids) = (question.channel, question.ids);
        let Some(mut call) = self.call(number, shared, cx) else {
            discard(answer, cx.hub);
            return Ok(());
        };
        let outcome = if let Answer::Stale = answer {
            call.abandon(step);
            self.run(question, shared, cx)
        } else {
            call.resume(step, answer).map(|next| self.question = next.map(|step| Box::new((question, step))))
        };
        outcome.or_else(|fault| self.contain(number, fault.caused_by(ids), shared, cx))
    }

    pub fn skim(&mut self, frame: Frame<'_>, shared: &mut Shared, cx: &mut Cx<'_>) -> Skim {
        let method = match frame.kind {
            FrameKind::Heartbeat if frame.channel == 0 => return Skim::Served(frame.total_len),
            FrameKind::Header | FrameKind::Body => return Skim::Kept(frame.total_len),
            _ => Method::parse(frame.payload),
        };
        match (method, self.call(frame.channel, shared, cx)) {
            (Ok(Method::Publish(_)), _) => Skim::Kept(frame.total_len),
            (Ok(Method::Other { .. }) | Err(_), _) | (_, None) => Skim::Stop,
            // One that fails changes nothing, and fails again in its turn.
            (Ok(method), Some(mut call)) => {
                let is_served = !call.channel.is_transactional() && call.acknowledge(method).is_ok();
                if is_served { Skim::Served(frame.total_len) } else { Skim::Stop }
            }
        }
    }

    /// True if more are owed.
    pub fn send_receipts(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) -> bool {
        let mut owing = std::mem::take(&mut self.client.owing_channels);
        owing.retain(|&number| match self.call(number, shared, cx).map(|mut call| call.send_receipts()) {
            Some(Ok(owes_more)) => owes_more,
            Some(Err(fault)) => {
                self.fail(number, fault, shared, cx);
                false
            }
            None => false,
        });
        self.client.owing_channels = owing;
        !self.client.owing_channels.is_empty()
    }

    pub fn check_ack_timeouts(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        for number in 1..self.slots.len() as u16 {
            if let Some(Err(fault)) = self.call(number, shared, cx).map(|mut call| call.check_ack_timeout()) {
                self.fail(number, fault, shared, cx);
            }
        }
    }

    /// Closes the channel for a fault that is only the channel's, and passes on any other.
    #[cold]
    fn contain(&mut self, number: u16, fault: Fault, shared: &mut Shared, cx: &mut Cx<'_>) -> Outcome {
        if fault.ends_connection() {
            return Err(fault);
        }
        self.send_receipts(shared, cx);
        self.fail(number, fault, shared, cx);
        Ok(())
    }

    fn fail(&mut self, number: u16, fault: Fault, shared: &mut Shared, cx: &mut Cx<'_>) {
        self.close(number, Slot::Closing, shared, cx);
        let CloseFields { code, text: reply_text, cause: (class_id, method_id) } = fault.into_fields();
        let address = cx.hub.local.ports.peer(self.client.token).address;
        tracing::info!("closing AMQP channel {number} of {address}: {:?}", reply_text.as_str());
        let reply_code = code.code();
        self.send(number, &method!(Channel, channel::Close { reply_code, reply_text, class_id, method_id }), cx);
        cx.hub.local.gate(self.client.token);
    }

    fn close(&mut self, number: u16, next: Slot, shared: &mut Shared, cx: &mut Cx<'_>) {
        if let Some(call) = self.call(number, shared, cx) {
            call.release();
            self.client.owing_channels.retain(|&other| other != number);
            self.slots[usize::from(number)] = next;
        }
    }

    fn confirm_close(&self, number: u16, cx: &mut Cx<'_>) {
        self.send(number, &method!(Channel, channel::CloseOk {}), cx);
        cx.hub.local.gate(self.client.token);
    }

    pub fn release(mut self, shared: &mut Shared, cx: &mut Cx<'_>) -> Client {
        self.client.owing_channels.clear();
        (1..self.slots.len() as u16).for_each(|number| self.close(number, Slot::Free, shared, cx));
        self.client
    }

    fn send(&self, number: u16, method: &AMQPClass, cx: &mut Cx<'_>) {
        send(&mut cx.hub.local, self.client.token, number, method);
    }
}

/// Disposes of an answer whose channel has closed.
pub fn discard(answer: Answer, hub: &mut Hub) {
    if let Answer::Fetched(Some(fetched)) = answer {
        hub.settle(fetched.queue, fetched.id, Settlement::Requeue);
    }
}
