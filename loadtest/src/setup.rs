//! Connects a workload's clients, and afterwards removes what they would leave on the broker.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::broker::Broker;
use crate::client::{Client, PublisherCodec, SubscriberCodec};
use crate::connection::Connection;
use crate::error::{Error, Fault};
use crate::interrupt::Interrupt;
use crate::names::Names;
use crate::progress::Progress;
use crate::visits::visit_each;
use crate::workload::{Protocol, Workload};
use crate::{amqp, mqtt};

pub struct Setup<'a> {
    pub broker: &'a Broker,
    pub workload: &'a Workload,
    pub progress: &'a Progress,
    pub names: Names,
    /// Kept sessions or durable queues, which outlive their connections.
    leftovers: Mutex<BTreeSet<String>>,
}

impl<'a> Setup<'a> {
    pub fn new(broker: &'a Broker, workload: &'a Workload, progress: &'a Progress, tag: Option<&str>) -> Self {
        Self { broker, workload, progress, names: Names::new(workload, tag), leftovers: Mutex::default() }
    }

    pub fn publisher(&self, index: u32) -> Result<Client<dyn PublisherCodec>, Error> {
        let Self { broker, workload, .. } = *self;
        let label = format!("{} publisher {index}", workload.from);
        let connect = || -> Result<(_, Box<dyn PublisherCodec>), Fault> {
            Ok(match workload.from {
                Protocol::Mqtt => {
                    let session = mqtt::Session::clean(broker, workload.mqtt_version, &self.names.publisher(index))?;
                    let codec =
                        mqtt::Publisher::new(workload, index, self.names.topics(index), session.receive_maximum);
                    (session.connection, Box::new(codec))
                }
                Protocol::Amqp => {
                    let mut channel = amqp::Channel::open(broker)?;
                    if workload.qos > 0 {
                        channel.select_confirms()?;
                    }
                    let codec = amqp::Publisher::new(workload, index, &self.names, channel.frame_max)?;
                    (channel.connection, Box::new(codec))
                }
            })
        };
        labelled(label, connect())
    }

    pub fn subscriber(&self, index: u32, filters: &[String]) -> Result<Client<dyn SubscriberCodec>, Error> {
        let Self { broker, workload, .. } = *self;
        let name = self.names.subscriber(index);
        let connect = || -> Result<(_, Box<dyn SubscriberCodec>), Fault> {
            Ok(match workload.to {
                Protocol::Mqtt => {
                    let open = if workload.durable.is_some() { mqtt::Session::kept } else { mqtt::Session::clean };
                    let mut session = open(&broker.for_subscribers(), workload.mqtt_version, &name)?;
                    self.remove_later(name);
                    session.subscribe(filters, workload.qos)?;
                    (session.connection, Box::new(mqtt::Subscriber::new(workload)))
                }
                Protocol::Amqp => (
                    self.consume(index, &name, filters)?,
                    Box::new(amqp::Consumer::new(workload.qos > 0, workload.features.properties)),
                ),
            })
        };
        labelled(format!("{} subscriber {index}", workload.to), connect())
    }

    /// Takes a group's requests, and replies to the queue of that group's subscriber.
    pub fn responder(&self, group: u32) -> Result<Client<dyn SubscriberCodec>, Error> {
        let connect = || -> Result<(_, Box<dyn SubscriberCodec>), Fault> {
            let connection =
                self.consume(group, &self.names.request_queue(group), &[self.names.group_filter(group)])?;
            Ok((connection, Box::new(amqp::Responder::new(self.workload.qos > 0, &self.names.subscriber(group))?)))
        };
        labelled(format!("AMQP responder {group}"), connect())
    }

    /// Notes a queue or session, if it would outlive its connection.
    pub fn remove_later(&self, name: String) {
        self.leftovers().extend(self.workload.durable.map(|_| name));
    }

    pub fn keep_leftovers(&self) {
        self.leftovers().clear();
    }

    /// Gives up at the first failure, so that a stalled broker costs one timeout.
    pub fn remove_leftovers(&self, connections: u32) -> Result<(), Error> {
        let Self { workload, progress, .. } = *self;
        // Ctrl-C may be the very reason that we are here.
        let broker = Broker { interrupt: Interrupt::default(), ..self.broker.clone() };
        let blame = |fault| Error::Client { client: "cleaning up".into(), fault };
        let names = Vec::from_iter(std::mem::take(&mut *self.leftovers()));
        progress.begin("cleaning up", names.len() as u64);
        if workload.features.retain {
            self.clear_retained(&broker).map_err(blame)?;
        }
        // Several at a time, because a broker may wait for its disk on each.
        let remove = |index: u32, _: &mut ()| {
            progress.step();
            self.remove(&names[index as usize], &broker).map(|()| true).map_err(blame)
        };
        visit_each(names.len() as u32, connections, || (), remove).map(drop)
    }

    fn clear_retained(&self, broker: &Broker) -> Result<(), Fault> {
        let mut session = mqtt::Session::clean(broker, self.workload.mqtt_version, self.names.run())?;
        (0..self.workload.publishers).try_for_each(|index| session.clear_retained(self.names.topics(index)))?;
        session.disconnect()
    }

    fn remove(&self, name: &str, broker: &Broker) -> Result<(), Fault> {
        let broker = &broker.for_subscribers();
        match self.workload.to {
            Protocol::Mqtt => mqtt::Session::clean(broker, self.workload.mqtt_version, name)?.disconnect(),
            Protocol::Amqp => {
                let mut channel = amqp::Channel::open(broker)?;
                channel.delete_queue(name)?;
                channel.close()
            }
        }
    }

    /// With a time to live, the filters feed a second queue, whose messages expire into `queue`.
    fn consume(&self, index: u32, queue: &str, filters: &[String]) -> Result<Connection, Fault> {
        let mut channel = amqp::Channel::open(&self.broker.for_subscribers())?;
        let mut declare = |name: &str, dead_letter_queue| {
            self.remove_later(name.into());
            channel.declare(name, dead_letter_queue, self.workload)
        };
        declare(queue, None)?;
        let mut entrance = queue.to_owned();
        if self.workload.features.ttl_ms.is_some() && !filters.is_empty() {
            entrance = self.names.expiry_queue(index);
            declare(&entrance, Some(queue))?;
        }
        filters.iter().try_for_each(|filter| channel.bind(&entrance, filter, self.workload))?;
        channel.consume(queue, self.workload)?;
        Ok(channel.connection)
    }

    fn leftovers(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.leftovers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn labelled<C: ?Sized>(label: String, connected: Result<(Connection, Box<C>), Fault>) -> Result<Client<C>, Error> {
    match connected {
        Ok((connection, codec)) => Ok(Client { label, connection, codec }),
        Err(fault) => Err(Error::Client { client: label, fault }),
    }
}
