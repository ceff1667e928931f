//! A channel's checks, for what is declared without a channel: imported definitions, and policies.

use corelane_core::{Binding, ExchangeKind, ExchangeSpec, PolicyEffect, QueueKind, QueueSpec};
use corelane_wire::amqp::protocol::queue;
use corelane_wire::amqp::{Table, short_string};

use super::bindings::{check_ends, check_matched_headers};
use super::exchanges::kind_named;
use super::queues::{check_equivalent, check_quorum};
use crate::arguments;
use crate::fault::Fault;
use crate::names::{GROUP_PREFIX, Resource};

pub use super::exchanges::name_of as exchange_kind_name;
pub use crate::arguments::kind_name as queue_kind_name;
pub use crate::names::RESERVED_PREFIX;

/// What the declarations of queues and of exchanges have in common.
#[derive(Clone, Copy)]
pub struct Declaration<'a> {
    pub vhost: &'a str,
    pub name: &'a str,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: Table<'a>,
}

impl Declaration<'_> {
    fn resource(&self, kind: &'static str) -> Resource<'_> {
        Resource::new(kind, self.name.as_bytes(), self.vhost)
    }

    pub fn queue(&self) -> Result<QueueSpec, String> {
        let (Self { durable, auto_delete, arguments, .. }, resource) = (*self, self.resource("queue"));
        resource.check_unreserved(GROUP_PREFIX)?;
        let kind = arguments::queue_kind(arguments, resource)?;
        let rules = arguments::queue_rules(arguments, kind, resource)?;
        if kind == QueueKind::Quorum {
            let declare = queue::Declare { queue: short_string(self.name), durable, auto_delete, ..Default::default() };
            check_quorum(&declare, resource)?;
        }
        Ok(QueueSpec { kind, durable, auto_delete, owner: None, arguments: arguments.raw().into(), rules })
    }

    pub fn check_same_queue(&self, current: &QueueSpec) -> Result<(), String> {
        Ok(check_equivalent(&self.queue()?, self.arguments, current, self.resource("queue"))?)
    }

    pub fn exchange(&self, kind: &str, internal: bool) -> Result<ExchangeSpec, String> {
        let Self { durable, auto_delete, arguments, .. } = *self;
        let (kind, alternate) = (kind_named(kind)?, arguments::alternate(arguments, self.resource("exchange"))?);
        Ok(ExchangeSpec { kind, durable, auto_delete, internal, arguments: arguments.raw().into(), alternate })
    }
}

pub fn check_binding(binding: &Binding, source: ExchangeKind) -> Result<(), String> {
    check_ends(binding)?;
    if source == ExchangeKind::Headers {
        check_matched_headers(Table::from_validated(&binding.arguments))?;
    }
    Ok(())
}

pub fn policy_effect(vhost: &str, name: &str, definition: Table<'_>) -> Result<PolicyEffect, String> {
    Ok(arguments::policy_effect(definition, Resource::new("policy", name.as_bytes(), vhost))?)
}

/// The reply text without the name of its code.
impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        let text = fault.into_fields().text;
        text.as_str().split_once(" - ").map_or(text.as_str(), |(_, reason)| reason).into()
    }
}
