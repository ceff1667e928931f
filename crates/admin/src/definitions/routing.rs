//! The exchanges, queues and bindings of a definitions file.

use corelane_amqp::declared::{self, Declaration, RESERVED_PREFIX, queue_kind_name};
use corelane_core::{Binding, Destination, Edit, ExchangeKind, ExchangeSpec, Name, QueueKind, VhostId, is_route_queue};
use corelane_shard::Amendment;
use corelane_wire::amqp::Table;

use super::plan::{Outcome, Plan, name_in};
use crate::fields;
use crate::form::Form;

/// Of the exchanges on which RabbitMQ publishes its logs and events. `rabbitmqctl` exports them.
const RABBITMQ_OWN_PREFIX: &str = "amq.rabbitmq.";

impl Plan {
    pub(super) fn exchange(&mut self, form: &mut Form) -> Outcome {
        let (vhost, id) = self.vhost_of(form)?;
        // Some tools list the exchanges that every virtual host has.
        let listed = form.0.get("name").and_then(|name| name.as_str());
        let is_built_in = |name: &str| {
            name.starts_with(RESERVED_PREFIX) && self.topology.vhost(id).exchange(name.as_bytes()).is_some()
        };
        if listed.is_some_and(|name| name.is_empty() || is_built_in(name))
            || listed.is_some_and(|name| self.leaves_out_exchange(id, name))
        {
            form.0.clear();
            return Ok(());
        }
        let name = name_in(form)?;
        let read = self.read_exchange(&vhost, &name, form);
        let name = Name::from(name.as_bytes());
        let Some(current) = self.topology.vhost(id).exchange(&name).map(|exchange| &exchange.spec) else {
            // Known even if it is refused, so that its bindings are not refused too.
            let known = read.clone().unwrap_or_else(|_| ExchangeSpec::durable(ExchangeKind::Direct));
            self.topology.apply(id, &Edit::AddExchange(name.clone(), known));
            self.amendments.push(Amendment::AddExchange { vhost, name, spec: read? });
            return Ok(());
        };
        if (ExchangeSpec { arguments: current.arguments.clone(), ..read? }) != *current {
            self.differs("it exists with other settings, and keeps those");
        }
        Ok(())
    }

    /// If it does, the report says so.
    fn leaves_out_exchange(&mut self, id: VhostId, name: &str) -> bool {
        let is_left_out =
            name.starts_with(RABBITMQ_OWN_PREFIX) && self.topology.vhost(id).exchange(name.as_bytes()).is_none();
        if is_left_out {
            self.differs(format!("it is left out, because corelane does not have RabbitMQ's own exchange {name:?}"));
        }
        is_left_out
    }

    fn read_exchange(&mut self, vhost: &str, name: &str, form: &mut Form) -> Outcome<ExchangeSpec> {
        if name.starts_with(RESERVED_PREFIX) {
            return Err(format!("names that start with '{RESERVED_PREFIX}' are reserved"));
        }
        let ((durable, auto_delete), arguments) = (self.lifetime(form)?, form.table("arguments")?);
        let declaration =
            Declaration { vhost, name, durable, auto_delete, arguments: Table::from_validated(&arguments) };
        declaration.exchange(&form.required("type")?, form.flag("internal")?.unwrap_or(false))
    }

    /// `durable` and `auto_delete`.
    fn lifetime(&mut self, form: &mut Form) -> Outcome<(bool, bool)> {
        let durable = form.flag("durable")?.unwrap_or_else(|| {
            self.differs("'durable' is missing, and is taken as true");
            true
        });
        Ok((durable, form.flag("auto_delete")?.unwrap_or(false)))
    }

    pub(super) fn queue(&mut self, form: &mut Form) -> Outcome {
        let ((vhost, id), name) = (self.vhost_of(form)?, name_in(form)?);
        let omission = why_left_out(&name);
        if self.queues.insert((id, name.as_bytes().into()), omission.is_some()).is_some() {
            self.differs("it is listed twice, and the earlier entry holds");
        }
        if let Some(reason) = omission {
            self.differs(reason);
            form.0.clear();
            return Ok(());
        }
        let (durable, auto_delete) = self.lifetime(form)?;
        let default_kind = self.topology.vhost(id).spec.default_queue_kind.filter(|_| durable && !auto_delete);
        let arguments = queue_arguments(form, default_kind)?;
        let arguments = Table::from_validated(&arguments);
        let declaration = Declaration { vhost: &vhost, name: &name, durable, auto_delete, arguments };
        let spec = declaration.queue()?;
        if spec.kind == QueueKind::Quorum {
            self.differs("a quorum queue is kept on this one node, and is not replicated");
        }
        match self.topology.vhost(id).queue(name.as_bytes()).map(|queue| declaration.check_same_queue(&queue.spec)) {
            None => self.amendments.push(Amendment::AddQueue { vhost, name: name.as_bytes().into(), spec }),
            Some(Ok(())) => {}
            Some(Err(reason)) => self.differs(format!("it exists with other settings, and keeps those ({reason})")),
        }
        Ok(())
    }

    pub(super) fn binding(&mut self, form: &mut Form) -> Outcome {
        let (vhost, id) = self.vhost_of(form)?;
        let (source, target) = (form.required("source")?, form.required("destination")?);
        let key = form.text("routing_key")?.unwrap_or_default();
        fields::check_short("'routing_key'", &key)?;
        let destination = match form.required("destination_type")?.as_str() {
            "queue" => Destination::Queue(target.as_bytes().into()),
            "exchange" => Destination::Exchange(target.as_bytes().into()),
            _ => return Err("'destination_type' must be queue or exchange".into()),
        };
        let arguments = form.table("arguments")?.into();
        form.take("properties_key");
        let is_implicit = source.is_empty() && key == target && matches!(destination, Destination::Queue(_));
        if self.is_left_out(id, &destination)? || is_implicit || self.leaves_out_exchange(id, &source) {
            return Ok(());
        }
        let exchange = self.topology.vhost(id).exchange(source.as_bytes());
        let kind = exchange.ok_or_else(|| format!("there is no exchange {source:?} to bind from"))?.spec.kind;
        let binding = Binding { source: source.as_bytes().into(), destination, key: key.as_bytes().into(), arguments };
        declared::check_binding(&binding, kind)?;
        self.amendments.push(Amendment::AddBinding { vhost, binding });
        Ok(())
    }

    /// An error if the destination is neither in the file nor in the router.
    fn is_left_out(&self, id: VhostId, destination: &Destination) -> Outcome<bool> {
        let vhost = self.topology.vhost(id);
        if matches!(destination, Destination::Queue(name) if is_route_queue(name)) {
            return Err("the queue belongs to a route, and cannot be bound".into());
        }
        let (kind, name, found) = match destination {
            Destination::Exchange(name) => ("exchange", name, vhost.exchange(name).map(|_| false)),
            Destination::Queue(name) => {
                ("queue", name, self.queues.get(&(id, name.clone())).copied().or(vhost.queue(name).map(|_| false)))
            }
        };
        found.ok_or_else(|| format!("there is no {kind} {:?} to bind to", fields::text(name)))
    }
}

/// As a plain queue, a session's would fill up with nobody to read it.
fn why_left_out(queue: &str) -> Option<&'static str> {
    if corelane_amqp::session_of(queue.as_bytes()).is_some() || queue.starts_with("mqtt-will-") {
        return Some("an MQTT session's queue is left out with its bindings; the client must subscribe again");
    }
    if is_route_queue(queue.as_bytes()) {
        return Some("a route's queue is left out; the route makes its own");
    }
    queue.starts_with(RESERVED_PREFIX).then_some("a server-named queue is left out with its bindings")
}

/// Some exports have the queue's type beside its arguments, and some in them.
fn queue_arguments(form: &mut Form, default_kind: Option<QueueKind>) -> Outcome<Vec<u8>> {
    let mut arguments = form.object("arguments")?;
    let implied = default_kind.map(|kind| queue_kind_name(kind).into());
    if let Some(kind) = form.text("type")?.or(implied) {
        let kind = kind.trim_start_matches("rabbit_").trim_end_matches("_queue");
        arguments.entry("x-queue-type").or_insert(kind.into());
    }
    fields::json_to_table(&arguments)
}
