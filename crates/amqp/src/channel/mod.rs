//! One open channel: its state, and which file each method goes to.

mod bindings;
mod confirms;
mod consume;
mod content;
pub mod declared;
mod exchanges;
mod publish;
mod queues;
mod rights;
mod transaction;

use std::collections::HashMap;

use corelane_core::report::ChannelReport;
use corelane_core::{Answer, Change, Cx, Name, Settings, Vhost};
use corelane_wire::amqp::protocol::{access, basic, channel, confirm, exchange, queue, tx};
use corelane_wire::amqp::{self, AMQPClass};

use crate::client::{Client, method, send};
use crate::fault::{Outcome, fault};
use crate::names::Generator;
use crate::outlet::{Address, Deliveries, Manner, Window, WindowId};
use bindings::Replay;
use confirms::Confirms;
use consume::ReplyQueue;
use content::{Draft, SpareDrafts};
use queues::Errand;
use transaction::Transaction;

/// What all the channels on a shard use.
pub struct Shared {
    pub outlet: Deliveries,
    spare_drafts: SpareDrafts,
    names: Generator,
    /// For the properties of a publish that has to be altered.
    properties: Vec<u8>,
}

impl Shared {
    pub fn new(settings: &Settings) -> Self {
        let (spare_drafts, names, properties) = Default::default();
        Self { outlet: Deliveries::new(settings), spare_drafts, names, properties }
    }
}

/// What a publisher is told about its messages.
enum Mode {
    Plain,
    Confirming(Confirms),
    Transactional(Transaction),
}

pub struct Channel {
    number: u16,
    window: WindowId,
    mode: Mode,
    /// A publish whose content has not all come.
    draft: Option<Draft>,
    /// By tag, the index of each in the outlet, and the name of its queue.
    consumers: HashMap<Box<[u8]>, (u32, Name)>,
    /// The prefetch of the consumers to come.
    consumer_prefetch: u16,
    /// What an empty queue name stands for.
    last_queue: Option<Name>,
    reply_queue: Option<ReplyQueue>,
}

impl Channel {
    pub fn new(number: u16, client: &Client, shared: &mut Shared) -> Self {
        let address = Address { token: client.token, channel: number, frame_max: client.profile.frame_max };
        Self {
            number,
            window: shared.outlet.open_window(address, client),
            mode: Mode::Plain,
            draft: None,
            consumers: HashMap::new(),
            consumer_prefetch: 0,
            last_queue: None,
            reply_queue: None,
        }
    }

    #[inline]
    pub fn awaits_content(&self) -> bool {
        self.draft.is_some()
    }

    pub fn report(&self, outlet: &Deliveries) -> ChannelReport {
        let confirms = if let Mode::Confirming(confirms) = &self.mode { Some(confirms) } else { None };
        ChannelReport {
            number: self.number,
            confirms: confirms.is_some(),
            is_transactional: self.is_transactional(),
            prefetch: self.consumer_prefetch,
            consumers: self.consumers.len(),
            unacknowledged: outlet.unacked_count(self.window),
            unconfirmed: confirms.map_or(0, Confirms::owed),
        }
    }

    /// In the outlet.
    pub fn consumer_indexes(&self) -> impl Iterator<Item = u32> {
        self.consumers.values().map(|&(index, _)| index)
    }

    pub fn is_transactional(&self) -> bool {
        matches!(self.mode, Mode::Transactional(_))
    }
}

/// What is left of a method that has asked the core something. A reply of `None` is that of a no-wait method.
pub enum Step {
    Reply(Option<AMQPClass>),
    Replay(Replay, Option<AMQPClass>),
    Queue(Errand),
    Consume { queue: Name, tag: Box<[u8]>, reply: Option<AMQPClass> },
    Get(Manner),
}

/// `Some` if the method is not finished until an answer comes.
type Progress = Outcome<Option<Step>>;

/// An open channel, with all that it may touch while it handles one thing.
pub struct Call<'a, 'b> {
    pub client: &'a mut Client,
    pub channel: &'a mut Channel,
    pub shared: &'a mut Shared,
    pub cx: &'a mut Cx<'b>,
}

impl<'b> Call<'_, 'b> {
    /// Runs any method but those of the message path, and `channel.close`.
    pub fn run(&mut self, method: AMQPClass, payload: &[u8]) -> Progress {
        use {AMQPClass as Class, basic::AMQPMethod as Basic, exchange::AMQPMethod as Exchange};
        use {queue::AMQPMethod as Queue, tx::AMQPMethod as Tx};

        let arguments = amqp::raw_table(payload).unwrap_or_default();
        match method {
            Class::Exchange(Exchange::Declare(declare)) => self.declare_exchange(&declare, arguments),
            Class::Exchange(Exchange::Delete(delete)) => self.delete_exchange(&delete),
            Class::Exchange(Exchange::Bind(bind)) => {
                let binding = bindings::to_exchange(&bind.source, &bind.destination, &bind.routing_key, arguments);
                self.bind(binding, unless(bind.nowait, method!(Exchange, exchange::BindOk {})))
            }
            Class::Exchange(Exchange::Unbind(unbind)) => {
                let binding =
                    bindings::to_exchange(&unbind.source, &unbind.destination, &unbind.routing_key, arguments);
                self.unbind(binding, unless(unbind.nowait, method!(Exchange, exchange::UnbindOk {})))
            }
            Class::Queue(Queue::Declare(declare)) => self.declare_queue(&declare, arguments),
            Class::Queue(Queue::Bind(bind)) => {
                let binding = self.binding_to_queue(&bind.exchange, &bind.queue, &bind.routing_key, arguments)?;
                self.bind(binding, unless(bind.nowait, method!(Queue, queue::BindOk {})))
            }
            Class::Queue(Queue::Unbind(unbind)) => {
                let binding = self.binding_to_queue(&unbind.exchange, &unbind.queue, &unbind.routing_key, arguments)?;
                self.unbind(binding, Some(method!(Queue, queue::UnbindOk {})))
            }
            Class::Queue(Queue::Purge(purge)) => self.purge_queue(&purge),
            Class::Queue(Queue::Delete(delete)) => self.delete_queue(&delete),
            Class::Basic(Basic::Qos(qos)) => self.set_prefetch(&qos, amqp::qos_prefetch_size(payload).unwrap_or(0)),
            Class::Basic(Basic::Consume(consume)) => self.consume(&consume, arguments),
            Class::Basic(Basic::Cancel(cancel)) => self.cancel(cancel),
            Class::Basic(Basic::Get(get)) => self.get(&get),
            Class::Basic(Basic::Recover(recover)) => {
                self.recover(recover.requeue, Some(method!(Basic, basic::RecoverOk {})))
            }
            Class::Basic(Basic::RecoverAsync(recover)) => self.recover(recover.requeue, None),
            Class::Confirm(confirm::AMQPMethod::Select(select)) => self.select_confirms(select.nowait),
            Class::Tx(Tx::Select(_)) => self.select_transactions(),
            Class::Tx(Tx::Commit(_)) => self.commit(),
            Class::Tx(Tx::Rollback(_)) => self.roll_back(),
            Class::Access(access::AMQPMethod::Request(_)) => self.finish(method!(Access, access::RequestOk {})),
            Class::Channel(channel::AMQPMethod::Flow(channel::Flow { active: true })) => {
                self.finish(method!(Channel, channel::FlowOk { active: true }))
            }
            Class::Channel(channel::AMQPMethod::Flow(_)) => Err(fault!(NotImplemented, "active=false")),
            Class::Channel(channel::AMQPMethod::Open(_)) => Err(fault!(ChannelError, "second 'channel.open' seen")),
            _ => Err(fault!(CommandInvalid, "unimplemented method")),
        }
    }

    /// Goes on with a method, given any answer but `Stale`.
    pub fn resume(&mut self, step: Step, answer: Answer) -> Progress {
        match step {
            Step::Reply(reply) => self.finish(reply),
            Step::Replay(replay, reply) => self.replay(replay, reply),
            Step::Queue(errand) => self.resume_errand(errand, answer),
            Step::Consume { queue, tag, reply } => self.start_consumer(&queue, &tag, &answer, reply),
            Step::Get(manner) => self.finish_get(manner, answer),
        }
    }

    /// Undoes the beginning of a method that will be run again.
    pub fn abandon(&mut self, step: Step) {
        if let Step::Consume { tag, .. } = step {
            self.remove_consumer(&tag);
        }
    }

    /// Sends the confirms, or the commit-ok, that are due. True if more are owed.
    pub fn send_receipts(&mut self) -> Outcome<bool> {
        match &mut self.channel.mode {
            Mode::Plain => Ok(false),
            Mode::Confirming(confirms) => {
                Ok(confirms.send(self.client.token, self.channel.number, &mut self.cx.hub.local))
            }
            Mode::Transactional(_) => self.advance_commit(),
        }
    }

    /// Gives up all that the channel holds. Consumers go first, so that what is requeued does not come back.
    pub fn release(mut self) {
        for (_, (index, queue)) in self.channel.consumers.drain() {
            self.client.consumers.remove(&queue);
            self.shared.outlet.cancel(index, self.cx.hub);
        }
        self.discard_draft();
        self.abandon_transaction();
        self.shared.outlet.close_window(self.channel.window, self.cx.hub);
    }

    #[inline]
    fn vhost(&self) -> &'b Vhost {
        self.cx.topology.vhost(self.client.vhost)
    }

    fn window(&mut self) -> &mut Window {
        self.shared.outlet.window(self.channel.window)
    }

    fn send(&mut self, method: &AMQPClass) {
        send(&mut self.cx.hub.local, self.client.token, self.channel.number, method);
    }

    /// Asks the control thread, and goes on with `step` once every shard sees the change.
    fn change(&mut self, change: Change, step: Step) -> Progress {
        self.cx.hub.change(Some(self.client.token), self.client.vhost, change);
        Ok(Some(step))
    }

    fn finish(&mut self, reply: impl Into<Option<AMQPClass>>) -> Progress {
        if let Some(reply) = reply.into() {
            self.send(&reply);
        }
        Ok(None)
    }

    /// The client hears the reply only once the other shards have caught up with what the method did.
    fn finish_everywhere(&mut self, reply: Option<AMQPClass>) -> Progress {
        if reply.is_some() {
            self.cx.hub.local.gate(self.client.token);
        }
        self.finish(reply)
    }
}

fn unless(nowait: bool, reply: AMQPClass) -> Option<AMQPClass> {
    (!nowait).then_some(reply)
}
