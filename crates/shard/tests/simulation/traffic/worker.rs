//! An AMQP consumer that declares its durable queue on each connection, and acknowledges, requeues and rejects.

use std::collections::{BTreeSet, VecDeque};

use amq_protocol::protocol::{AMQPClass, queue};

use super::ledger::{Kind, MessageId, Newest, Sighting, SinkId};
use super::publishers::expect_harmless;
use super::{Actor, Scene, TOPICS};
use crate::net::amqp::{AmqpClient, Arguments, Incoming, ack, bind, consume, declare, nack, prefetch};

pub struct Worker {
    queue: String,
    arguments: Arguments,
    sink: SinkId,
    /// It binds its queue, which a dead-letter queue does not need.
    binds: bool,
    rejects: bool,
    link: Option<Link>,
}

struct Link {
    client: AmqpClient,
    /// The topic that it has asked to be bound to. `None` is all of them.
    topic: Option<usize>,
    unacked: VecDeque<(u64, MessageId)>,
    requeued: BTreeSet<MessageId>,
    newest: Newest,
}

impl Worker {
    /// The workers of one queue with random arguments, and of its dead-letter queue if it has one.
    pub fn crew(queue: &str, scene: &mut Scene) -> Vec<Box<dyn Actor>> {
        let (is_ordered, has_priorities, rejects) = (scene.rng.u32(..3) > 0, scene.rng.bool(), scene.rng.bool());
        let sheds = rejects && scene.rng.bool();
        let sink = scene.ledger.add_sink(queue, Kind::Queue { is_ordered, has_priorities, sheds });
        let (mut arguments, mut crew) = (Arguments::default(), Vec::new());
        if is_ordered {
            arguments = arguments.flag("x-single-active-consumer");
        }
        if has_priorities {
            arguments = arguments.number("x-max-priority", 2);
        }
        if rejects {
            let dead = format!("dead-{queue}");
            scene.net.amqp().after([declare(&dead, Arguments::default())]);
            arguments = arguments.dead_letters_to(&dead);
            if sheds {
                arguments = arguments.number(["x-max-length", "x-message-ttl"][scene.rng.usize(..2)], 20);
            }
            let (sink, arguments) = (scene.ledger.add_sink(&dead, Kind::DeadLetters { of: sink }), Default::default());
            crew.push(Self { queue: dead, arguments, sink, binds: false, rejects: false, link: None });
        }
        for _ in 0..scene.rng.usize(1..=2) {
            crew.push(Self {
                queue: queue.into(),
                arguments: arguments.clone(),
                sink,
                binds: true,
                rejects,
                link: None,
            });
        }
        crew.into_iter().map(|worker| Box::new(worker) as _).collect()
    }

    fn dial(&self, scene: &mut Scene) -> Link {
        let (client, topic) = (scene.net.dial_amqp(None, 0), scene.rng.bool().then(|| scene.rng.usize(..TOPICS)));
        client.send(declare(&self.queue, self.arguments.clone()));
        if self.binds {
            client.send(bind(&self.queue, &topic.map_or("t.*".into(), |topic| format!("t.{topic}"))));
        }
        client.send(prefetch([0, 1, 10][scene.rng.usize(..3)]));
        client.send(consume(&self.queue, false));
        Link { client, topic, unacked: VecDeque::new(), requeued: BTreeSet::new(), newest: Newest::default() }
    }

    fn read(&self, link: &mut Link, scene: &mut Scene) {
        for incoming in link.client.poll() {
            scene.ledger.events += 1;
            self.handle(incoming, link, scene);
        }
    }

    fn handle(&self, incoming: Incoming, link: &mut Link, scene: &mut Scene) {
        match incoming {
            Incoming::Delivery(delivery) => {
                let sighting = Sighting { body: &delivery.body, is_marked: delivery.redelivered, qos: None };
                let message = scene.ledger.note_delivery(self.sink, sighting);
                if !link.requeued.contains(&message) {
                    scene.ledger.check_order(self.sink, message, &mut link.newest);
                }
                link.unacked.push_back((delivery.tag, message));
            }
            Incoming::Method(AMQPClass::Queue(queue::AMQPMethod::BindOk(_))) => {
                scene.ledger.add_route(self.sink, link.topic);
            }
            other => expect_harmless(&other, scene),
        }
    }

    /// Settles any one delivery, or all up to it.
    fn settle(&self, link: &mut Link, scene: &mut Scene) {
        let place = scene.rng.usize(..link.unacked.len());
        let ((tag, message), mut settled) = (link.unacked[place], place..=place);
        if scene.dares(8) {
            link.requeued.insert(message);
            link.client.send(nack(tag, true));
        } else if self.rejects && scene.dares(4) {
            link.client.send(nack(tag, false));
        } else {
            let multiple = scene.rng.bool();
            settled = if multiple { 0..=place } else { settled };
            link.unacked.range(settled.clone()).for_each(|&(_, acked)| scene.ledger.note_consumed(self.sink, acked));
            link.client.send(ack(tag, multiple));
        }
        link.unacked.drain(settled);
    }
}

impl Actor for Worker {
    fn catch_up(&mut self, scene: &mut Scene) {
        if let Some(mut link) = self.link.take() {
            self.read(&mut link, scene);
        }
    }

    fn act(&mut self, scene: &mut Scene) {
        if self.link.is_none() && !scene.is_calm && !scene.dares(4) {
            return;
        }
        let mut link = self.link.take().unwrap_or_else(|| self.dial(scene));
        link.client.plug.stall(scene.dares(6));
        self.read(&mut link, scene);
        while !link.unacked.is_empty() && scene.bothers(6) {
            self.settle(&mut link, scene);
        }
        if scene.cuts() || link.client.plug.has_ended() {
            link.client.plug.cut(scene.lost_bytes());
        } else {
            self.link = Some(link);
        }
    }
}
