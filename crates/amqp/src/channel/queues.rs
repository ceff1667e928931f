//! Declaring, purging and deleting queues, and who may use one.

use corelane_core::access::Right;
use corelane_core::{Answer, Name, Query, QueueEntry, QueueId, QueueKind, QueueSpec, Refusal, SessionView};
use corelane_wire::amqp::Table;
use corelane_wire::amqp::protocol::queue::{Declare, Delete, Purge};
use corelane_wire::amqp::types::ShortString;

use super::{Call, Progress, Step, unless};
use crate::arguments::{self, kind_name};
use crate::client::method;
use crate::fault::{Fault, Outcome, fault};
use crate::names::{self, GROUP_PREFIX, REPLY_QUEUE_PREFIX, REPLY_TO, RESERVED_PREFIX, Resource};

/// A declare, a purge or a delete on its way to a queue.
pub struct Errand {
    name: Name,
    query: Query,
    nowait: bool,
    /// False for the view of an MQTT session that is always empty.
    shows_backlog: bool,
}

impl Errand {
    fn new(name: Name, query: Query, nowait: bool) -> Self {
        Self { name, query, nowait, shows_backlog: true }
    }
}

impl<'b> Call<'_, 'b> {
    /// An empty name stands for the last queue that the channel declared.
    pub(super) fn queue_name(&self, name: &ShortString) -> Outcome<Name> {
        match name.as_str() {
            "" => self.channel.last_queue.clone().ok_or_else(|| fault!(NotFound, "no previously declared queue")),
            _ => Ok(names::read(name)),
        }
    }

    /// The queue, unless it is missing or is another connection's.
    pub(super) fn usable_queue(&self, name: &[u8]) -> Outcome<&'b QueueEntry> {
        self.find_usable_queue(name)?.ok_or_else(|| Resource::queue(name, self.vhost()).not_found())
    }

    pub(super) fn find_usable_queue(&self, name: &[u8]) -> Outcome<Option<&'b QueueEntry>> {
        let queue = self.vhost().queue(name);
        match queue.and_then(|queue| queue.spec.owner) {
            Some(owner) if owner != self.cx.hub.local.ports.id(self.client.token) => {
                Err(locked(Resource::queue(name, self.vhost())))
            }
            _ => Ok(queue),
        }
    }

    pub(super) fn declare_queue(&mut self, declare: &Declare, arguments: Table<'_>) -> Progress {
        let (name, vhost) = (names::read(&declare.queue), self.vhost());
        let mut errand = Errand::new(name, Query::Inspect, declare.nowait);
        // A server asks this to learn whether its caller is still there.
        if errand.name.starts_with(REPLY_QUEUE_PREFIX.as_bytes()) || *errand.name == *REPLY_TO {
            if *errand.name != *REPLY_TO && vhost.queue(&errand.name).is_none() {
                return Err(Resource::queue(&errand.name, vhost).not_found());
            }
            return self.finish_errand(errand, 0, 1);
        }
        if declare.passive {
            self.require_any(&errand.name, Resource::queue(&errand.name, vhost))?;
            return self.begin_errand(errand);
        }
        if errand.name.is_empty() {
            errand.name = names::read(&self.shared.names.generate("amq.gen-", &self.cx.hub.local.node));
        }
        let resource = Resource::queue(&errand.name, vhost);
        self.require_on_queue(Right::Configure, &errand.name)?;
        let typed = arguments::with_default_type(arguments, declare, vhost);
        let arguments = typed.as_deref().map_or(arguments, Table::from_validated);
        let mut spec = QueueSpec {
            durable: declare.durable && !declare.exclusive,
            auto_delete: declare.auto_delete,
            owner: declare.exclusive.then(|| self.cx.hub.local.ports.id(self.client.token)),
            ..QueueSpec::default()
        };
        if let Some(existing) = vhost.queue(&errand.name) {
            check_equivalent(&spec, arguments, &existing.spec, resource)?;
            return self.begin_errand(errand);
        }
        if !declare.queue.as_str().is_empty() {
            resource.check_unreserved(RESERVED_PREFIX)?;
            resource.check_unreserved(GROUP_PREFIX)?;
        }
        spec.kind = arguments::queue_kind(arguments, resource)?;
        spec.rules = arguments::queue_rules(arguments, spec.kind, resource)?;
        spec.arguments = arguments.raw().into();
        if spec.kind == QueueKind::Quorum {
            check_quorum(declare, resource)?;
        }
        if let Some(route) = &spec.rules.dead_letter {
            self.require_on_queue(Right::Read, &errand.name)?;
            self.require_on_exchange(Right::Write, &route.exchange)?;
        }
        self.create_queue(errand.name.clone(), spec);
        Ok(Some(Step::Queue(errand)))
    }

    /// The answer is `Done` once every shard can see the queue.
    pub(super) fn create_queue(&mut self, name: Name, spec: QueueSpec) -> QueueId {
        let (is_exclusive, vhost) = (spec.owner.is_some(), self.vhost());
        let (id, _) = self.cx.hub.declare_queue(Some(self.client.token), self.client.vhost, name.clone(), spec);
        if is_exclusive {
            let owned = &mut self.client.exclusive_queues;
            if owned.len() == owned.capacity() {
                owned.retain(|(name, id)| vhost.queue(name).is_some_and(|queue| queue.id == *id));
                owned.reserve(owned.len());
            }
            owned.push((name, id));
        }
        id
    }

    pub(super) fn purge_queue(&mut self, purge: &Purge) -> Progress {
        let name = self.queue_name(&purge.queue)?;
        self.require_on_queue(Right::Read, &name)?;
        self.begin_errand(Errand::new(name, Query::Purge, purge.nowait))
    }

    pub(super) fn delete_queue(&mut self, delete: &Delete) -> Progress {
        let Delete { if_unused, if_empty, nowait, .. } = *delete;
        let query = Query::Delete { if_unused, if_empty };
        let name = self.queue_name(&delete.queue)?;
        self.require_on_queue(Right::Configure, &name)?;
        self.begin_errand(Errand::new(name, query, nowait))
    }

    fn begin_errand(&mut self, errand: Errand) -> Progress {
        let token = self.client.token;
        match (self.find_usable_queue(&errand.name)?, names::session_of(&errand.name)) {
            (Some(queue), _) => self.cx.hub.ask(Some(token), queue.id, errand.query),
            (None, Some((client_id, qos))) => self.cx.hub.find_session(token, self.client.vhost, client_id, qos),
            (None, None) => return self.finish_without_queue(errand),
        }
        Ok(Some(Step::Queue(errand)))
    }

    pub(super) fn resume_errand(&mut self, errand: Errand, answer: Answer) -> Progress {
        let resource = Resource::queue(&errand.name, self.vhost());
        match answer {
            Answer::Counts { messages, consumers } => self.finish_errand(errand, messages, consumers),
            Answer::Removed(messages) => self.finish_errand(errand, messages, 0),
            Answer::Refused(Refusal::NotEmpty) => Err(fault!(PreconditionFailed, "{resource} not empty")),
            Answer::Refused(_) => Err(fault!(PreconditionFailed, "{resource} in use")),
            Answer::Session(None) => self.finish_without_queue(errand),
            Answer::Session(Some(SessionView { shows_backlog: false, .. })) if matches!(errand.query, Query::Purge) => {
                self.finish_errand(errand, 0, 0)
            }
            Answer::Session(Some(SessionView { queue, shows_backlog })) => {
                self.cx.hub.ask(Some(self.client.token), queue, errand.query);
                Ok(Some(Step::Queue(Errand { shows_backlog, ..errand })))
            }
            _ => self.finish_errand(errand, 0, 0),
        }
    }

    fn finish_without_queue(&mut self, errand: Errand) -> Progress {
        match errand.query {
            Query::Delete { .. } => self.finish_errand(errand, 0, 0),
            _ => Err(Resource::queue(&errand.name, self.vhost()).not_found()),
        }
    }

    fn finish_errand(&mut self, errand: Errand, messages: u64, consumer_count: u32) -> Progress {
        let message_count = if errand.shows_backlog { messages.try_into().unwrap_or(u32::MAX) } else { 0 };
        let reply = match errand.query {
            Query::Purge => method!(Queue, queue::PurgeOk { message_count }),
            Query::Delete { .. } => method!(Queue, queue::DeleteOk { message_count }),
            _ => {
                let name = names::write(self.channel.last_queue.insert(errand.name));
                method!(Queue, queue::DeclareOk { queue: name, message_count, consumer_count })
            }
        };
        self.finish(unless(errand.nowait, reply))
    }
}

fn locked(queue: Resource<'_>) -> Fault {
    fault!(
        ResourceLocked,
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on another connection or \
         the exclusive property value does not match that of the original declaration."
    )
}

pub(super) fn check_equivalent(
    received: &QueueSpec,
    arguments: Table<'_>,
    current: &QueueSpec,
    queue: Resource<'_>,
) -> Outcome {
    if received.owner != current.owner {
        return Err(locked(queue));
    }
    // Nobody declared a shared subscription's queue, so a worker has no flags to repeat.
    if current.kind == QueueKind::Group {
        return Ok(());
    }
    queue.check_same("durable", received.durable, current.durable)?;
    queue.check_same("auto_delete", received.auto_delete, current.auto_delete)?;
    arguments::check_same_for_queue(arguments, current, queue)?;
    queue.check_same("x-queue-type", kind_name(arguments::queue_kind(arguments, queue)?), kind_name(current.kind))
}

pub(super) fn check_quorum(declare: &Declare, queue: Resource<'_>) -> Outcome {
    let property = match declare {
        Declare { auto_delete: true, .. } => "auto-delete",
        Declare { exclusive: true, .. } => "exclusive-owner",
        Declare { durable: false, .. } => "non-durable",
        _ if declare.queue.as_str().is_empty() => {
            return Err(fault!(PreconditionFailed, "Cannot declare a server-named queue for type rabbit_quorum_queue"));
        }
        _ => return Ok(()),
    };
    Err(fault!(PreconditionFailed, "invalid property '{property}' for {queue}"))
}
