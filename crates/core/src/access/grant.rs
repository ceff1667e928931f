//! What one connection may do in its virtual host.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Pattern, Permission, User};
use crate::ids::{Protocol, VhostId};
use crate::topology::Topology;

/// How many allowed names one connection remembers for one regular expression.
const MOST_REMEMBERED: usize = 1024;

/// Permissions know the default exchange by another name than the empty one.
#[inline]
fn permission_name(name: &[u8]) -> &[u8] {
    if name.is_empty() { b"amq.default" } else { name }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// Which permission forbids a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trespass {
    Exchange,
    Topic,
}

/// A pattern on the message path, which remembers what it has allowed.
struct Guard {
    pattern: Pattern,
    allowed: HashSet<Box<[u8]>>,
}

impl Guard {
    fn new(pattern: Pattern) -> Self {
        Self { pattern, allowed: HashSet::default() }
    }

    /// Patterns are written for routing keys, so the slashes of a topic count as dots.
    #[inline]
    fn allows(&mut self, name: &[u8], is_topic: bool) -> bool {
        let as_key = |&byte: &u8| if is_topic && byte == b'/' { b'.' } else { byte };
        if let Some(prefix) = self.pattern.prefix() {
            let differences =
                || name.iter().map(as_key).zip(prefix).fold(0, |all, (byte, wanted)| all | (byte ^ wanted));
            return name.len() >= prefix.len() && differences() == 0;
        }
        if self.allowed.contains(name) {
            return true;
        }
        let key: smallvec::SmallVec<[u8; 256]> = name.iter().map(as_key).collect();
        let is_allowed = self.pattern.matches(&key);
        if is_allowed && self.allowed.len() < MOST_REMEMBERED && !key.spilled() {
            self.allowed.insert(name.into());
        }
        is_allowed
    }
}

struct TopicGuard {
    exchange: Box<[u8]>,
    may_write_exchange: bool,
    write: Guard,
    read: Pattern,
}

struct Restrictions {
    exchanges: Guard,
    topics: Vec<TopicGuard>,
}

pub struct Grant {
    pub user: Arc<User>,
    permission: Arc<Permission>,
    /// `None` for a user who may publish anything and has no topic permissions.
    restrictions: Option<Box<Restrictions>>,
}

impl Grant {
    /// `None` if the user has no permissions there, or the virtual host has gone.
    pub fn new(user: Arc<User>, vhost: VhostId, client_id: Option<&[u8]>, topology: &Topology) -> Option<Self> {
        let vhost = &*topology.live_vhost(vhost)?.name;
        let permission = user.permissions.get(vhost)?.clone();
        let values = [Some(&*user.name), Some(vhost), client_id.and_then(|id| str::from_utf8(id).ok())];
        let topics = user.topic_permissions.iter().filter(|((of, _), _)| of == vhost);
        let topics = topics.map(|((_, exchange), topics)| TopicGuard {
            exchange: exchange.as_bytes().into(),
            may_write_exchange: permission.write.matches(permission_name(exchange.as_bytes())),
            write: Guard::new(topics.write.for_connection(values)),
            read: topics.read.for_connection(values),
        });
        let topics: Vec<_> = topics.collect();
        let is_restricted = !topics.is_empty() || permission.write.prefix() != Some(&[]);
        let restrictions =
            is_restricted.then(|| Box::new(Restrictions { exchanges: Guard::new(permission.write.clone()), topics }));
        Some(Self { user, permission, restrictions })
    }

    /// Whether nothing that it was made from has changed.
    pub fn is_current(&self, vhost: VhostId, topology: &Topology) -> bool {
        topology.live_vhost(vhost).is_some()
            && topology.user(&self.user.name).is_some_and(|user| Arc::ptr_eq(user, &self.user))
    }

    /// For the name of a queue or of an exchange. The empty name is the default exchange.
    pub fn allows(&self, right: Right, name: &[u8]) -> bool {
        let Permission { configure, write, read } = &*self.permission;
        let pattern = match right {
            Right::Configure => configure,
            Right::Write => write,
            Right::Read => read,
        };
        pattern.matches(permission_name(name))
    }

    /// For a binding key, or an MQTT filter that has been translated into one.
    pub fn may_read_topic(&self, exchange: &[u8], key: &[u8]) -> bool {
        let mut guards = self.restrictions.iter().flat_map(|restrictions| &restrictions.topics);
        guards.find(|guard| *guard.exchange == *exchange).is_none_or(|guard| guard.read.matches(key))
    }

    /// For a topic or a routing key, as `origin` says. One grant is asked about one of the two only.
    #[inline]
    pub fn check_publish(&mut self, exchange: &[u8], name: &[u8], origin: Protocol) -> Result<(), Trespass> {
        let Some(restrictions) = &mut self.restrictions else { return Ok(()) };
        // An exchange that has a guard is looked up anyway, so its verdict is kept there.
        let guard = restrictions.topics.iter_mut().find(|guard| *guard.exchange == *exchange);
        let may_write = match &guard {
            Some(guard) => guard.may_write_exchange,
            None => restrictions.exchanges.allows(permission_name(exchange), false),
        };
        if !may_write {
            return Err(Trespass::Exchange);
        }
        if guard.is_none_or(|guard| guard.write.allows(name, origin == Protocol::Mqtt)) {
            Ok(())
        } else {
            Err(Trespass::Topic)
        }
    }

    /// What RabbitMQ asks for an MQTT subscription: to declare, bind and consume the session's queue for that QoS.
    pub fn may_subscribe(&self, client_id: &[u8], filter: &[u8], qos: u8, exchange: &[u8]) -> bool {
        let queue = crate::topology::session_queue_name(client_id, qos);
        let filter = crate::topology::split_shared(filter).map_or(filter, |(_, filter)| filter);
        [Right::Configure, Right::Write, Right::Read].into_iter().all(|right| self.allows(right, &queue))
            && self.allows(Right::Read, exchange)
            && self.may_read_topic(exchange, &crate::translate::binding_key_of(filter))
    }
}
