//! What the user of remote control may read and write here. A link's remote decides for itself.

use corelane_core::access::{Grant, Right};
use corelane_core::translate::binding_key_of;
use corelane_core::{Message, Protocol, Topology, VhostId, is_route_queue};

use crate::plan::ROUTE;
use crate::{Intake, Mistake, Place, RouteSpec, Rule, Side, Target};

/// One user's, in one virtual host.
pub struct Rights {
    grant: Grant,
    vhost: VhostId,
    mqtt_exchange: String,
}

impl Rights {
    pub fn of(user: &str, vhost_name: &str, topology: &Topology) -> Result<Self, String> {
        let found = topology.user(user).ok_or_else(|| format!("there is no user `{user}` (add one)"))?;
        let rights = topology.find_vhost(vhost_name.as_bytes()).and_then(|vhost| {
            let grant = Grant::new(found.clone(), vhost, None, topology)?;
            Some(Self { grant, vhost, mqtt_exchange: topology.mqtt_exchange().into() })
        });
        rights.ok_or_else(|| format!("the user `{user}` has no permissions in the virtual host `{vhost_name}`"))
    }

    /// Refuses a route for what is sure to be forbidden. A name that depends on the message is checked with each.
    pub fn check_route(name: &str, route: &RouteSpec, topology: &Topology) -> Result<(), Mistake> {
        let Some(user) = &route.user else { return Ok(()) };
        let check = |key, side: &Side, check: &dyn Fn(Self) -> Result<(), String>| {
            let Side::Local { vhost } = side else { return Ok(()) };
            let denied =
                |deed| format!("the user `{user}` has no permission to {deed} (grant it, or change the route)");
            let outcome = Self::of(user, vhost, topology).and_then(|rights| check(rights).map_err(denied));
            outcome.map_err(|text| Mistake::at([ROUTE, name, key], text))
        };
        let rule = Rule::compile(route)?;
        check("from", &route.from.side, &|rights| rights.check_intake(rule.intake()))?;
        let targets = [("to", Some(&route.to)), ("otherwise", route.otherwise.as_ref())];
        targets.into_iter().try_for_each(|(key, target)| {
            target.map_or(Ok(()), |target| check(key, &target.side, &|rights| rights.check_target(target)))
        })
    }

    /// A route takes up what waits in the queues of its name. So its user must be one who could have read that.
    ///
    /// `leftovers` are the virtual hosts and queues in which a route that has gone, of any source, has left messages.
    pub fn check_inheritance(
        name: &str,
        route: &RouteSpec,
        of_file: Option<&RouteSpec>,
        leftovers: &[(String, String)],
        topology: &Topology,
    ) -> Result<(), Mistake> {
        let Some(user) = &route.user else { return Ok(()) };
        let refuse = |what: &str| {
            let text = format!("the user `{user}` may not read {what} (give the route another name)");
            Err(Mistake::at([ROUTE, name], text))
        };
        if let Some(of_file) = of_file
            && let Side::Local { vhost } = &of_file.from.side
        {
            let rule = Rule::compile(of_file)?;
            if Self::of(user, vhost, topology).and_then(|rights| rights.check_intake(rule.intake())).is_err() {
                return refuse("the source of the file's route of this name, whose messages it would get");
            }
        }
        let may_read_all = |(vhost, queue): &(String, String)| {
            let rights = Self::of(user, vhost, topology);
            rights.is_ok_and(|rights| rights.may_read_topic(b"#") && rights.may_read_queue(queue))
        };
        if leftovers.iter().all(may_read_all) { Ok(()) } else { refuse("what an earlier route of this name has left") }
    }

    pub fn is_current(&self, topology: &Topology) -> bool {
        self.grant.is_current(self.vhost, topology)
    }

    /// For a topic or a filter.
    pub fn may_read_topic(&self, topic: &[u8]) -> bool {
        self.may_bind(&self.mqtt_exchange, &binding_key_of(topic))
    }

    pub fn may_read_queue(&self, name: &str) -> bool {
        self.grant.allows(Right::Read, name.as_bytes())
    }

    pub fn may_publish(&mut self, message: &Message<'_>) -> bool {
        let origin = message.meta.origin;
        let exchange = if origin == Protocol::Mqtt { self.mqtt_exchange.as_bytes() } else { message.exchange };
        self.grant.check_publish(exchange, message.name, origin).is_ok()
    }

    fn may_bind(&self, exchange: &str, key: &[u8]) -> bool {
        self.grant.allows(Right::Read, exchange.as_bytes()) && self.grant.may_read_topic(exchange.as_bytes(), key)
    }

    /// The error is the deed that is forbidden.
    pub fn check_intake(&self, intake: &Intake) -> Result<(), String> {
        match intake {
            Intake::Filters(filters) => match filters.iter().find(|filter| !self.may_read_topic(filter.as_bytes())) {
                Some(filter) => Err(format!("read `{filter}`")),
                None => Ok(()),
            },
            Intake::Exchange { name, binding_key } if !self.may_bind(name, binding_key.as_bytes()) => {
                Err(format!("read `{binding_key}` from the exchange `{name}`"))
            }
            // No client may take from a route's other queues either.
            Intake::Queue(name) if is_route_queue(name.as_bytes()) && !name.ends_with(".parked") => {
                Err(format!("take from `{name}`, which belongs to a route"))
            }
            Intake::Queue(name) if !self.may_read_queue(name) => Err(format!("read the queue `{name}`")),
            _ => Ok(()),
        }
    }

    fn check_target(mut self, target: &Target) -> Result<(), String> {
        let (exchange, name, origin) = match &target.place {
            Place::Topic(topic) => (self.mqtt_exchange.as_str(), topic.as_ref(), Protocol::Mqtt),
            Place::Exchange { name, routing_key } => (name.as_str(), routing_key.as_ref(), Protocol::Amqp),
            Place::Queue(name) => ("", Some(name), Protocol::Amqp),
            Place::Kafka { .. } => return Ok(()),
        };
        if !self.grant.allows(Right::Write, exchange.as_bytes()) {
            return Err(format!(
                "write to the exchange `{}`",
                if exchange.is_empty() { "amq.default" } else { exchange }
            ));
        }
        match name.filter(|name| !name.contains('$')) {
            Some(name) if self.grant.check_publish(exchange.as_bytes(), name.as_bytes(), origin).is_err() => {
                Err(format!("write to `{name}`"))
            }
            _ => Ok(()),
        }
    }
}
