//! The permissions that each method needs, which are RabbitMQ's.

use bstr::ByteSlice;
use corelane_core::access::{Right, Trespass};
use corelane_core::{Binding, Destination, Message, Protocol, is_route_queue};

use super::Call;
use crate::fault::{Fault, Outcome, fault};
use crate::names::Resource;

impl Call<'_, '_> {
    pub(super) fn require_on_queue(&self, right: Right, name: &[u8]) -> Outcome {
        self.require(right, name, Resource::queue(name, self.vhost()))
    }

    /// What waits in a route's queue is the route's to deliver, until it is parked. The management API may look.
    pub(super) fn require_for_taking(&self, queue: &[u8]) -> Outcome {
        self.require_on_queue(Right::Read, queue)?;
        if is_route_queue(queue)
            && !queue.ends_with(b".parked")
            && !self.cx.hub.local.ports.peer(self.client.token).is_internal
        {
            let queue = Resource::queue(queue, self.vhost());
            return Err(fault!(AccessRefused, "{queue} belongs to a route, and only that can take from it"));
        }
        Ok(())
    }

    pub(super) fn require_on_exchange(&self, right: Right, name: &[u8]) -> Outcome {
        self.require(right, name, self.exchange_by_permission_name(name))
    }

    /// A passive declare needs any one right.
    pub(super) fn require_any(&self, name: &[u8], resource: Resource<'_>) -> Outcome {
        let may_use = [Right::Write, Right::Read].into_iter().any(|right| self.client.grant.allows(right, name));
        if may_use { Ok(()) } else { self.require(Right::Configure, name, resource) }
    }

    pub(super) fn require_for_binding(&self, binding: &Binding) -> Outcome {
        match &binding.destination {
            Destination::Queue(name) => self.require_on_queue(Right::Write, name)?,
            Destination::Exchange(name) => self.require_on_exchange(Right::Write, name)?,
        }
        self.require_on_exchange(Right::Read, &binding.source)?;
        if self.vhost().has_topics(&binding.source) && !self.client.grant.may_read_topic(&binding.source, &binding.key)
        {
            return Err(self.topic_refusal(Right::Read, &binding.source, &binding.key));
        }
        Ok(())
    }

    /// The keys of `CC` and `BCC` are checked like the message's own.
    #[inline]
    pub(super) fn require_for_publish(&mut self, message: &Message<'_>, more_keys: &[&[u8]]) -> Outcome {
        for key in [message.name].into_iter().chain(more_keys.iter().copied()) {
            match self.client.grant.check_publish(message.exchange, key, Protocol::Amqp) {
                Ok(()) => {}
                Err(Trespass::Exchange) => {
                    return Err(self.refusal(Right::Write, self.exchange_by_permission_name(message.exchange)));
                }
                Err(Trespass::Topic) if !self.vhost().has_topics(message.exchange) => {}
                Err(Trespass::Topic) => return Err(self.topic_refusal(Right::Write, message.exchange, key)),
            }
        }
        Ok(())
    }

    fn require(&self, right: Right, name: &[u8], resource: Resource<'_>) -> Outcome {
        if self.client.grant.allows(right, name) { Ok(()) } else { Err(self.refusal(right, resource)) }
    }

    fn exchange_by_permission_name<'n>(&'n self, name: &'n [u8]) -> Resource<'n> {
        Resource::exchange(if name.is_empty() { b"amq.default" } else { name }, self.vhost())
    }

    #[cold]
    fn refusal(&self, right: Right, resource: Resource<'_>) -> Fault {
        fault!(
            AccessRefused,
            "{} access to {resource} refused for user '{}'",
            right.name(),
            self.client.grant.user.name
        )
    }

    #[cold]
    fn topic_refusal(&self, right: Right, exchange: &[u8], key: &[u8]) -> Fault {
        let (exchange, user) = (Resource::exchange(exchange, self.vhost()), &self.client.grant.user.name);
        fault!(
            AccessRefused,
            "{} access to topic '{}' in {exchange} refused for user '{user}'",
            right.name(),
            key.as_bstr()
        )
    }
}
