//! Taking messages from queues: consumers, `basic.get`, prefetch and acknowledgements.

use corelane_core::{Answer, ConsumerTerms, Name, Query, QueueKind, QueueSpec, Settlement};
use corelane_wire::amqp::protocol::basic::{Cancel, Consume, Get, Qos};
use corelane_wire::amqp::{AMQPClass, Ack, Method, Nack, Reject, Table};

use super::{Call, Mode, Progress, Step, unless};
use crate::arguments;
use crate::client::method;
use crate::fault::{Outcome, fault};
use crate::names::{self, REPLY_QUEUE_PREFIX, REPLY_TO, Resource};
use crate::outlet::{ConsumerSpec, Manner};

/// The hidden queue behind a channel's consumer of direct replies.
pub struct ReplyQueue {
    pub name: Name,
    consumer: u32,
}

impl Call<'_, '_> {
    pub(super) fn set_prefetch(&mut self, qos: &Qos, prefetch_size: u32) -> Progress {
        if prefetch_size != 0 {
            return Err(fault!(NotImplemented, "prefetch_size!=0 ({prefetch_size})"));
        }
        // As in RabbitMQ, a limit for each consumer lifts the one for the channel.
        let channel_prefetch = if qos.global { qos.prefetch_count } else { 0 };
        let consumers = self.channel.consumer_indexes();
        self.shared.outlet.set_prefetch(self.channel.window, channel_prefetch, consumers, self.cx.hub);
        if !qos.global {
            self.channel.consumer_prefetch = qos.prefetch_count;
        }
        self.finish(method!(Basic, basic::QosOk {}))
    }

    pub(super) fn consume(&mut self, consume: &Consume, arguments: Table<'_>) -> Progress {
        let consumer_tag = match consume.consumer_tag.as_str() {
            "" => self.shared.names.generate("amq.ctag-", &self.cx.hub.local.node),
            _ => consume.consumer_tag.clone(),
        };
        let tag: Box<[u8]> = consumer_tag.as_str().as_bytes().into();
        if self.channel.consumers.contains_key(&tag) {
            return Err(fault!(NotAllowed, "attempt to reuse consumer tag '{consumer_tag}'"));
        }
        let queue = self.queue_name(&consume.queue)?;
        self.client.consumers.check_room(&queue)?;
        let index = if *queue == *REPLY_TO {
            self.consume_replies(tag.clone(), consume.no_ack)?
        } else {
            self.require_for_taking(&queue)?;
            self.consume_queue(tag.clone(), &queue, consume, arguments)?
        };
        self.client.consumers.add(queue.clone());
        self.channel.consumers.insert(tag.clone(), (index, queue.clone()));
        let reply = unless(consume.nowait, method!(Basic, basic::ConsumeOk { consumer_tag }));
        Ok(Some(Step::Consume { queue, tag, reply }))
    }

    fn consume_queue(&mut self, tag: Box<[u8]>, name: &[u8], consume: &Consume, arguments: Table<'_>) -> Outcome<u32> {
        let (queue, resource) = (self.usable_queue(name)?, Resource::queue(name, self.vhost()));
        let priority = arguments::consumer_priority(arguments, queue.spec.kind, resource)?;
        if queue.spec.kind == QueueKind::Quorum && self.window().has_prefetch() {
            return Err(fault!(NotImplemented, "{resource} does not support global qos"));
        }
        // RabbitMQ lets any number of "exclusive" consumers share a quorum queue.
        let exclusive = consume.exclusive && queue.spec.kind != QueueKind::Quorum;
        if exclusive && queue.spec.rules.single_active_consumer {
            return Err(fault!(AccessRefused, "{resource} in exclusive use"));
        }
        let prefetch = if consume.no_ack { 0 } else { self.channel.consumer_prefetch.into() };
        let terms = ConsumerTerms { prefetch, priority, exclusive };
        let manner = self.manner(name, &queue.spec, consume.no_ack);
        let consumer = ConsumerSpec { tag, window: self.channel.window, manner, terms };
        Ok(self.shared.outlet.consume(Some(self.client.token), queue.id, consumer, self.cx.hub))
    }

    fn consume_replies(&mut self, tag: Box<[u8]>, no_ack: bool) -> Outcome<u32> {
        if self.channel.reply_queue.is_some() {
            return Err(fault!(PreconditionFailed, "reply consumer already set"));
        }
        if !no_ack {
            return Err(fault!(PreconditionFailed, "reply consumer cannot acknowledge"));
        }
        let local = &self.cx.hub.local;
        let name = names::read(&self.shared.names.generate(REPLY_QUEUE_PREFIX, &local.node));
        let spec =
            QueueSpec { auto_delete: true, owner: Some(local.ports.id(self.client.token)), ..Default::default() };
        let (manner, terms) = (self.manner(&name, &spec, true), ConsumerTerms::default());
        let queue = self.create_queue(name.clone(), spec);
        let consumer = ConsumerSpec { tag, window: self.channel.window, manner, terms };
        let consumer = self.shared.outlet.consume(None, queue, consumer, self.cx.hub);
        self.channel.reply_queue = Some(ReplyQueue { name, consumer });
        Ok(consumer)
    }

    fn manner(&self, name: &[u8], queue: &QueueSpec, no_ack: bool) -> Manner {
        let default_ms = self.cx.hub.local.node.settings.consumer_timeout_ms;
        let laid_ms =
            self.vhost().policy_for(name, Some(queue.kind)).and_then(|(_, policy)| policy.effect.consumer_timeout_ms);
        let timeout_ms =
            arguments::consumer_timeout_ms(&queue.arguments).into_iter().chain(laid_ms).min().unwrap_or(default_ms);
        let timeout_ms = timeout_ms.try_into().unwrap_or(u32::MAX);
        Manner { no_ack, timeout_ms, counts_deliveries: queue.kind == QueueKind::Quorum }
    }

    pub(super) fn start_consumer(
        &mut self,
        queue: &[u8],
        tag: &[u8],
        answer: &Answer,
        reply: Option<AMQPClass>,
    ) -> Progress {
        if let Answer::Refused(_) = answer {
            return Err(fault!(AccessRefused, "{} in exclusive use", Resource::queue(queue, self.vhost())));
        }
        if let Some(&(index, _)) = self.channel.consumers.get(tag) {
            self.shared.outlet.start(index, self.cx.hub);
        }
        self.finish_everywhere(reply)
    }

    pub(super) fn cancel(&mut self, Cancel { consumer_tag, nowait }: Cancel) -> Progress {
        self.remove_consumer(consumer_tag.as_str().as_bytes());
        self.finish_everywhere(unless(nowait, method!(Basic, basic::CancelOk { consumer_tag })))
    }

    /// The consumer's queue has gone.
    pub fn handle_cancelled(&mut self, index: u32) {
        let tag = self.shared.outlet.tag(index).to_vec();
        self.remove_consumer(&tag);
        if self.client.profile.hears_cancel {
            self.send(&method!(Basic, basic::Cancel { consumer_tag: names::write(&tag), nowait: true }));
        }
    }

    pub(super) fn remove_consumer(&mut self, tag: &[u8]) {
        if let Some((index, queue)) = self.channel.consumers.remove(tag) {
            self.client.consumers.remove(&queue);
            self.channel.reply_queue.take_if(|queue| queue.consumer == index);
            self.shared.outlet.cancel(index, self.cx.hub);
        }
    }

    pub(super) fn get(&mut self, get: &Get) -> Progress {
        let name = self.queue_name(&get.queue)?;
        self.require_for_taking(&name)?;
        let queue = self.usable_queue(&name)?;
        self.client.allowance.check_gets()?;
        self.cx.hub.ask(Some(self.client.token), queue.id, Query::Get);
        Ok(Some(Step::Get(self.manner(&name, &queue.spec, get.no_ack))))
    }

    pub(super) fn finish_get(&mut self, manner: Manner, answer: Answer) -> Progress {
        let Answer::Fetched(Some(fetched)) = answer else { return self.finish(method!(Basic, basic::GetEmpty {})) };
        self.shared.outlet.hand_over(self.channel.window, &fetched, manner, &mut self.cx.hub.local);
        if manner.no_ack {
            self.cx.hub.settle(fetched.queue, fetched.id, Settlement::Ack);
        }
        Ok(None)
    }

    /// Handles an ack, a nack or a reject. One that fails changes nothing.
    #[inline]
    pub fn acknowledge(&mut self, method: Method<'_>) -> Outcome {
        let refusal = |requeue| if requeue { Settlement::Requeue } else { Settlement::Reject };
        let (tag, multiple, settlement) = match method {
            Method::Ack(Ack { delivery_tag, multiple }) => (delivery_tag, multiple, Settlement::Ack),
            Method::Nack(Nack { delivery_tag, multiple, requeue }) => (delivery_tag, multiple, refusal(requeue)),
            Method::Reject(Reject { delivery_tag, requeue }) => (delivery_tag, false, refusal(requeue)),
            Method::Publish(_) | Method::Other { .. } => return Ok(()),
        };
        let window = self.shared.outlet.window(self.channel.window);
        let is_known = match &mut self.channel.mode {
            Mode::Transactional(transaction) => {
                window.unacked.remove(tag, multiple, |pending| transaction.add_settlement(pending, settlement))
            }
            _ => window.settle(tag, multiple, settlement, self.cx.hub),
        };
        if is_known { Ok(()) } else { Err(fault!(PreconditionFailed, "unknown delivery tag {tag}")) }
    }

    pub(super) fn recover(&mut self, requeue: bool, reply: Option<AMQPClass>) -> Progress {
        if !requeue {
            return Err(fault!(NotImplemented, "requeue=false"));
        }
        self.shared.outlet.window(self.channel.window).requeue_all(self.cx.hub);
        self.finish_everywhere(reply)
    }

    pub fn check_ack_timeout(&mut self) -> Outcome {
        let Some(overdue) = self.shared.outlet.window(self.channel.window).overdue(&mut self.cx.hub.local) else {
            return Ok(());
        };
        let (number, timeout_ms) = (self.channel.number, overdue.timeout_ms);
        Err(fault!(
            PreconditionFailed,
            "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout_ms} ms. \
             This timeout value can be configured, see consumers doc guide to learn more"
        ))
    }
}
