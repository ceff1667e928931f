//! Declaring and deleting exchanges.

use corelane_core::access::Right;
use corelane_core::{Change, ExchangeKind, ExchangeSpec};
use corelane_wire::amqp::Table;
use corelane_wire::amqp::protocol::exchange::{Declare, Delete};

use super::{Call, Progress, Step, unless};
use crate::client::method;
use crate::fault::{Outcome, fault};
use crate::names::{self, RESERVED_PREFIX, Resource};
use crate::{arguments, fields};

const KINDS: [(&str, ExchangeKind); 4] = [
    ("direct", ExchangeKind::Direct),
    ("fanout", ExchangeKind::Fanout),
    ("topic", ExchangeKind::Topic),
    ("headers", ExchangeKind::Headers),
];

impl Call<'_, '_> {
    pub(super) fn declare_exchange(&mut self, declare: &Declare, arguments: Table<'_>) -> Progress {
        let (name, vhost) = (names::read(&declare.exchange), self.vhost());
        let (resource, existing) = (Resource::exchange(&name, vhost), vhost.exchange(&name));
        let reply = unless(declare.nowait, method!(Exchange, exchange::DeclareOk {}));
        if declare.passive {
            check_not_default(&name)?;
            self.require_any(&name, resource)?;
            existing.ok_or_else(|| resource.not_found())?;
            return self.finish(reply);
        }
        let Declare { durable, auto_delete, internal, .. } = *declare;
        let kind = kind_named(declare.kind.as_str())?;
        check_not_default(&name)?;
        self.require_on_exchange(Right::Configure, &name)?;
        if let Some(current) = existing.map(|exchange| &exchange.spec) {
            resource.check_same("type", name_of(kind), name_of(current.kind))?;
            resource.check_same("durable", durable, current.durable)?;
            resource.check_same("auto_delete", auto_delete, current.auto_delete)?;
            resource.check_same("internal", internal, current.internal)?;
            fields::check_same("alternate-exchange", arguments, &current.arguments, resource)?;
            return self.finish(reply);
        }
        resource.check_unreserved(RESERVED_PREFIX)?;
        let alternate = arguments::alternate(arguments, resource)?;
        if let Some(alternate) = &alternate {
            self.require_on_exchange(Right::Read, &name)?;
            self.require_on_exchange(Right::Write, alternate)?;
        }
        let spec = ExchangeSpec { kind, durable, auto_delete, internal, arguments: arguments.raw().into(), alternate };
        self.change(Change::DeclareExchange { name, spec }, Step::Reply(reply))
    }

    pub(super) fn delete_exchange(&mut self, delete: &Delete) -> Progress {
        let (name, vhost) = (names::read(&delete.exchange), self.vhost());
        let reply = unless(delete.nowait, method!(Exchange, exchange::DeleteOk {}));
        check_not_default(&name)?;
        if name.starts_with(RESERVED_PREFIX.as_bytes()) {
            return Err(fault!(AccessRefused, "deletion of system {} not allowed", Resource::exchange(&name, vhost)));
        }
        self.require_on_exchange(Right::Configure, &name)?;
        match vhost.exchange(&name) {
            None => self.finish(reply),
            Some(exchange) if delete.if_unused && exchange.outbound().len() > 0 => {
                Err(fault!(PreconditionFailed, "{} in use", Resource::exchange(&name, vhost)))
            }
            Some(_) => self.change(Change::DeleteExchange { name, if_unused: delete.if_unused }, Step::Reply(reply)),
        }
    }
}

pub(super) fn check_not_default(exchange: &[u8]) -> Outcome {
    if exchange.is_empty() {
        return Err(fault!(AccessRefused, "operation not permitted on the default exchange"));
    }
    Ok(())
}

pub(super) fn kind_named(name: &str) -> Outcome<ExchangeKind> {
    let known = KINDS.into_iter().find(|&(known, _)| known == name);
    known.map(|(_, kind)| kind).ok_or_else(|| fault!(PreconditionFailed, "unknown exchange type '{name}'"))
}

pub fn name_of(kind: ExchangeKind) -> &'static str {
    KINDS.into_iter().find(|&(_, known)| known == kind).map_or("", |(name, _)| name)
}
