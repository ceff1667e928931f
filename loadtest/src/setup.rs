//! Connects a workload's clients, and afterwards removes what they would leave on the broker.

use crate::broker::Broker;
use crate::client::{Client, PublisherCodec, SubscriberCodec};
use crate::error::{Error, Fault};
use crate::interrupt::Interrupt;
use crate::names::Names;
use crate::progress::Progress;
use crate::workload::{Protocol, Workload};
use crate::{amqp, mqtt};

pub struct Setup<'a> {
    pub broker: &'a Broker,
    pub workload: &'a Workload,
    pub progress: &'a Progress,
    pub names: Names,
    /// Kept sessions or durable queues, which outlive their connections.
    leftovers: Vec<String>,
}

impl<'a> Setup<'a> {
    pub fn new(broker: &'a Broker, workload: &'a Workload, progress: &'a Progress) -> Self {
        Self { broker, workload, progress, names: Names::new(workload), leftovers: Vec::new() }
    }

    pub fn publisher(&self, index: u32) -> Result<Client<dyn PublisherCodec>, Error> {
        let Self { broker, workload, .. } = *self;
        let label = format!("{} publisher {index}", workload.from);
        let topics = self.names.topics(index);
        let connect = || -> Result<(_, Box<dyn PublisherCodec>), Fault> {
            Ok(match workload.from {
                Protocol::Mqtt => {
                    let session = mqtt::Session::clean(broker, workload.mqtt_version, &self.names.publisher(index))?;
                    let codec = mqtt::Publisher::new(workload, index, topics, session.receive_maximum);
                    (session.connection, Box::new(codec))
                }
                Protocol::Amqp => {
                    let mut channel = amqp::Channel::open(broker)?;
                    if workload.qos > 0 {
                        channel.select_confirms()?;
                    }
                    let codec = amqp::Publisher::new(workload, index, topics, channel.frame_max)?;
                    (channel.connection, Box::new(codec))
                }
            })
        };
        match connect() {
            Ok((connection, codec)) => Ok(Client { label, connection, codec }),
            Err(fault) => Err(Error::Client { client: label, fault }),
        }
    }

    pub fn subscriber(&mut self, index: u32, filters: &[String]) -> Result<Client<dyn SubscriberCodec>, Error> {
        let Self { broker, workload, .. } = *self;
        let label = format!("{} subscriber {index}", workload.to);
        let name = self.names.subscriber(index);
        let leftover = workload.durable.map(|_| name.clone());
        let connect = || -> Result<(_, Box<dyn SubscriberCodec>), Fault> {
            Ok(match workload.to {
                Protocol::Mqtt => {
                    let open = if leftover.is_some() { mqtt::Session::kept } else { mqtt::Session::clean };
                    let mut session = open(broker, workload.mqtt_version, &name)?;
                    self.leftovers.extend(leftover);
                    session.subscribe(filters, workload.qos)?;
                    (session.connection, Box::new(mqtt::Subscriber::new(workload.mqtt_version)))
                }
                Protocol::Amqp => {
                    let mut channel = amqp::Channel::open(broker)?;
                    self.leftovers.extend(leftover);
                    channel.consume(&name, filters, workload)?;
                    (channel.connection, Box::new(amqp::Consumer::new(workload.qos > 0)))
                }
            })
        };
        match connect() {
            Ok((connection, codec)) => Ok(Client { label, connection, codec }),
            Err(fault) => Err(Error::Client { client: label, fault }),
        }
    }

    /// Gives up at the first failure, so that a stalled broker costs one timeout.
    pub fn remove_leftovers(&self) -> Result<(), Fault> {
        if self.leftovers.is_empty() {
            return Ok(());
        }
        self.progress.begin("cleaning up", 1);
        // Ctrl-C may be the very reason that we are here.
        let broker = Broker { interrupt: Interrupt::default(), ..self.broker.clone() };
        let mut names = self.leftovers.iter();
        match self.workload.to {
            Protocol::Mqtt => {
                names.try_for_each(|id| mqtt::Session::clean(&broker, self.workload.mqtt_version, id)?.disconnect())
            }
            Protocol::Amqp => {
                let mut channel = amqp::Channel::open(&broker)?;
                names.try_for_each(|queue| channel.delete_queue(queue))?;
                channel.close()
            }
        }
    }
}
