//! Policies: rules that an operator lays over queues and exchanges by name. Part of the data format.

use corelane_wire::amqp::Table;
use serde::{Deserialize, Serialize};

use crate::access::Pattern;
use crate::definition::{DeadLetterRoute, Overflow, QueueKind, QueueRules, QueueSpec};
use crate::ids::{Millis, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    /// Of the policies that match, only the one with the highest priority applies.
    pub priority: i64,
    /// The JSON object as it was given.
    pub definition: String,
    /// What the definition means.
    pub effect: PolicyEffect,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolicyEffect {
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Option<Overflow>,
    pub message_ttl_ms: Option<Millis>,
    pub expires_ms: Option<Millis>,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_key: Option<Name>,
    pub delivery_limit: Option<u32>,
    pub consumer_timeout_ms: Option<Millis>,
    pub alternate: Option<Name>,
}

impl Policy {
    /// For a queue of this kind, or with none for an exchange.
    pub(crate) fn applies_to(&self, name: &[u8], queue: Option<QueueKind>) -> bool {
        let is_in_scope = match self.apply_to {
            ApplyTo::All => true,
            ApplyTo::Exchanges => queue.is_none(),
            ApplyTo::Queues => queue.is_some(),
            ApplyTo::ClassicQueues => queue.is_some_and(|kind| kind != QueueKind::Quorum),
            ApplyTo::QuorumQueues => queue == Some(QueueKind::Quorum),
            ApplyTo::Streams => false,
        };
        is_in_scope && (self.pattern.as_str().is_empty() || self.pattern.matches(name))
    }

    /// As in RabbitMQ, the lower of two limits holds, and otherwise the queue's own argument.
    pub(crate) fn rules_for(&self, spec: &QueueSpec) -> QueueRules {
        fn lower<T: Ord>(own: Option<T>, laid: Option<T>) -> Option<T> {
            own.into_iter().chain(laid).min()
        }
        let (own, laid) = (&spec.rules, &self.effect);
        let has_argument = |name| Table::from_validated(&spec.arguments).get(name).is_some();
        let exchange = own.dead_letter.as_ref().map(|route| &route.exchange).or(laid.dead_letter_exchange.as_ref());
        let key = own.dead_letter.as_ref().and_then(|route| route.key.as_ref()).or(laid.dead_letter_key.as_ref());
        QueueRules {
            max_length: lower(own.max_length, laid.max_length),
            max_bytes: lower(own.max_bytes, laid.max_bytes),
            overflow: laid.overflow.filter(|_| !has_argument("x-overflow")).unwrap_or(own.overflow),
            message_ttl_ms: lower(own.message_ttl_ms, laid.message_ttl_ms),
            expires_ms: lower(own.expires_ms, laid.expires_ms),
            dead_letter: exchange.map(|exchange| DeadLetterRoute { exchange: exchange.clone(), key: key.cloned() }),
            delivery_limit: match laid.delivery_limit.filter(|_| spec.kind == QueueKind::Quorum) {
                limit @ Some(_) if !has_argument("x-delivery-limit") => limit,
                limit => lower(own.delivery_limit, limit),
            },
            ..own.clone()
        }
    }
}
