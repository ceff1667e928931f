//! An AMQP consumer. It declares its queue on each connection, binds, unbinds, purges and deletes it, and
//! acknowledges, requeues and rejects.

use std::collections::VecDeque;

use amq_protocol::protocol::{AMQPClass, basic, channel, queue};

use super::ledger::{ChangeId, MessageId, Sighting, Viewer};
use super::publishers::expect_harmless;
use super::routes::{Moment, Request, Route};
use super::scene::{Actor, Scene};
use super::sink::{Kind, Limit, Rules, SinkId, Storage};
use super::{Cast, TOPICS};
use crate::net::amqp::{
    AmqpClient, Arguments, Incoming, ack, bind, consume, declare, declare_as, delete, nack, prefetch, purge, unbind,
};

#[derive(Clone)]
struct Post {
    queue: String,
    declare: AMQPClass,
    sink: SinkId,
    /// It only takes and acknowledges dead letters.
    is_undertaker: bool,
    /// At one chance in this many it comes back, or begins to consume.
    odds: u32,
}

pub struct Worker {
    post: Post,
    link: Option<Link>,
}

struct Link {
    client: AmqpClient,
    dialled_at: Moment,
    asked: Option<ChangeId>,
    /// `None` until it consumes.
    viewer: Option<Viewer>,
    unacked: VecDeque<(u64, MessageId)>,
    /// Its queue has gone.
    is_useless: bool,
}

fn pick_rules(scene: &mut Scene) -> Rules {
    use Limit::{DropHead, RejectAndDeadLetter, RejectPublish, Ttl};
    let storage =
        scene.pick([Storage::Transient, Storage::Durable, Storage::Durable, Storage::Durable, Storage::Quorum]);
    let limit = scene.dares(2).then(|| scene.pick([DropHead, DropHead, Ttl, Ttl, RejectPublish, RejectAndDeadLetter]));
    let has_dead_letters = limit == Some(RejectAndDeadLetter) || scene.dares(2);
    let has_priorities = storage != Storage::Quorum && scene.dares(2);
    Rules { storage, is_ordered: scene.bothers(3), has_priorities, limit, has_dead_letters }
}

fn arguments(rules: Rules, dead_letter_queue: &str, scene: &mut Scene) -> Arguments {
    let (none, size) = (Arguments::default(), scene.pick([5, 20, 100]));
    let mut arguments = match rules.limit {
        None => none,
        Some(Limit::Ttl) => none.number("x-message-ttl", size),
        Some(Limit::DropHead) if scene.dares(3) => none.number("x-max-length-bytes", 500 * size),
        Some(Limit::DropHead) => none.number("x-max-length", size),
        Some(Limit::RejectPublish) => none.number("x-max-length", size).text("x-overflow", "reject-publish"),
        Some(Limit::RejectAndDeadLetter) => none.number("x-max-length", size).text("x-overflow", "reject-publish-dlx"),
    };
    if rules.storage == Storage::Quorum {
        arguments = arguments.text("x-queue-type", "quorum");
    }
    if rules.is_ordered {
        arguments = arguments.flag("x-single-active-consumer");
    }
    if rules.has_priorities {
        arguments = arguments.number("x-max-priority", 2);
    }
    if rules.has_dead_letters { arguments.dead_letters_to(dead_letter_queue) } else { arguments }
}

impl Worker {
    /// The workers of one queue with random rules, and of its dead-letter queue if it has one.
    pub fn crew(queue: &str, scene: &mut Scene) -> Cast {
        let (rules, dead) = (pick_rules(scene), format!("dead-{queue}"));
        let post = Post {
            queue: queue.into(),
            declare: declare_as(queue, rules.storage != Storage::Transient, arguments(rules, &dead, scene)),
            sink: scene.ledger.add_sink(queue, Kind::Queue(rules)),
            is_undertaker: false,
            odds: scene.pick([1, 3, 3, 20]),
        };
        let mut posts = vec![post.clone(); scene.rng.usize(1..=2)];
        if rules.has_dead_letters {
            let declare = declare(&dead, Arguments::default());
            scene.net.amqp().after([declare.clone()]);
            let sink = scene.ledger.add_sink(&dead, Kind::DeadLetters { of: post.sink });
            posts.push(Post { queue: dead, declare, sink, is_undertaker: true, ..post });
        }
        posts.into_iter().map(|post| Box::new(Self { post, link: None }) as _).collect()
    }
}

impl Post {
    fn dial(&self, scene: &mut Scene) -> Link {
        let (client, dialled_at) =
            (scene.net.dial_amqp(None, 0), scene.ledger.tick(format_args!("{} is declared", self.queue)));
        client.send(self.declare.clone());
        let mut link =
            Link { client, dialled_at, asked: None, viewer: None, unacked: VecDeque::new(), is_useless: false };
        if !self.is_undertaker {
            self.ask(Request::Add(pick_route(scene)), &mut link, scene);
        }
        link
    }

    fn ask(&self, request: Request, link: &mut Link, scene: &mut Scene) {
        let key = |route: Route| route.topic.map_or("t.*".into(), |topic| format!("t.{topic}"));
        link.client.send(match request {
            Request::Add(route) => bind(&self.queue, &key(route)),
            Request::Remove(route) => unbind(&self.queue, &key(route)),
            Request::Purge => purge(&self.queue),
            Request::Delete => delete(&self.queue, false),
        });
        link.asked = Some(scene.ledger.ask(self.sink, request));
    }

    fn change_queue(&self, link: &mut Link, scene: &mut Scene) {
        let route = pick_route(scene);
        if scene.removes() {
            let request = scene.pick([Request::Remove(route), Request::Remove(route), Request::Purge, Request::Delete]);
            self.ask(request, link, scene);
        } else if link.viewer.is_none() && scene.removes() {
            self.ask(Request::Purge, link, scene);
        } else if scene.dares(20) {
            self.ask(Request::Add(route), link, scene);
        }
    }

    fn read(&self, link: &mut Link, scene: &mut Scene) {
        for incoming in link.client.poll() {
            scene.packets_heard += 1;
            self.handle(incoming, link, scene);
        }
    }

    fn handle(&self, incoming: Incoming, link: &mut Link, scene: &mut Scene) {
        use queue::AMQPMethod::{BindOk, DeleteOk, PurgeOk, UnbindOk};
        let (ledger, sink) = (&mut scene.ledger, self.sink);
        let may_be_deleted = || ledger.sinks[sink].history.may_have_done(Request::Delete, link.dialled_at);
        match incoming {
            Incoming::Delivery(delivery) => {
                let sighting = Sighting { body: &delivery.body, is_marked: delivery.redelivered, qos: None };
                let viewer = link.viewer.as_mut().expect("a delivery has a consumer");
                link.unacked.push_back((delivery.tag, ledger.note_delivery(viewer, &sighting)));
            }
            Incoming::Method(AMQPClass::Queue(ok @ (BindOk(_) | UnbindOk(_) | PurgeOk(_) | DeleteOk(_)))) => {
                // A purge spares what a consumer holds, and what is on its way to a dead-letter queue.
                let is_thorough = ledger.sinks[sink].attended_at.is_none() && !ledger.sinks[sink].rules().sheds();
                let event = match ok {
                    BindOk(_) => "bind",
                    UnbindOk(_) => "unbind",
                    DeleteOk(_) => "delete",
                    _ if is_thorough => "purge with no consumer",
                    _ => "purge",
                };
                ledger.tally.note_many(event, 1);
                ledger.answer_change(link.asked.take().expect("an answer has a request"), event != "purge");
                link.is_useless |= matches!(ok, DeleteOk(_));
            }
            Incoming::Method(AMQPClass::Basic(basic::AMQPMethod::Cancel(_))) => {
                let is_fair = may_be_deleted();
                ledger.expect(is_fair, || format!("a consumer of {} was cancelled for no reason", self.queue));
                ledger.note("consumer cancelled");
                link.is_useless = true;
            }
            Incoming::Method(AMQPClass::Channel(channel::AMQPMethod::Close(close)))
                if close.reply_code == 404 && may_be_deleted() =>
            {
                link.asked.take().into_iter().for_each(|change| ledger.answer_change(change, false));
                link.is_useless = true;
            }
            other => expect_harmless(&other, scene),
        }
    }

    /// Settles any one delivery, or all up to it.
    fn settle(&self, link: &mut Link, scene: &mut Scene) {
        let place = scene.rng.usize(..link.unacked.len());
        let ((tag, message), mut settled) = (link.unacked[place], place..=place);
        if scene.dares(8) {
            scene.ledger.note("requeue");
            link.viewer.iter_mut().for_each(|viewer| viewer.requeued.push(message));
            link.client.send(nack(tag, true));
        } else if !self.is_undertaker && scene.dares(8) {
            scene.ledger.tick(format_args!("sink {} rejects message {message}", self.sink));
            scene.ledger.sinks[self.sink].rejected.insert(message);
            link.client.send(nack(tag, false));
        } else {
            let multiple = scene.rng.bool();
            settled = if multiple { 0..=place } else { settled };
            scene.ledger.sinks[self.sink].consumed.extend(link.unacked.range(settled.clone()).map(|&(_, acked)| acked));
            link.client.send(ack(tag, multiple));
        }
        link.unacked.drain(settled);
    }
}

fn pick_route(scene: &mut Scene) -> Route {
    Route::to(scene.rng.bool().then(|| scene.rng.usize(..TOPICS)))
}

impl Actor for Worker {
    fn catch_up(&mut self, scene: &mut Scene) {
        if let Some(mut link) = self.link.take() {
            self.post.read(&mut link, scene);
        }
    }

    fn act(&mut self, scene: &mut Scene) {
        let post = &self.post;
        if self.link.is_none() && !scene.gets_round_to(post.odds.min(4)) {
            return;
        }
        let mut link = self.link.take().unwrap_or_else(|| post.dial(scene));
        link.client.plug.stall(scene.dares(6));
        post.read(&mut link, scene);
        while !link.unacked.is_empty() && scene.bothers(6) {
            post.settle(&mut link, scene);
        }
        if link.viewer.is_none() && scene.gets_round_to(post.odds) {
            link.client.send(prefetch(scene.pick([0, 1, 10])));
            link.client.send(consume(&post.queue, false));
            link.viewer = Some(scene.ledger.attend(post.sink));
        }
        if link.asked.is_none() && !link.is_useless && !post.is_undertaker {
            post.change_queue(&mut link, scene);
        }
        if (link.is_useless && link.asked.is_none()) || link.client.plug.has_ended() || scene.cuts() {
            scene.ledger.tick(format_args!("a worker of {} has lost its connection", post.queue));
            link.client.plug.cut(scene.lost_bytes());
        } else {
            self.link = Some(link);
        }
    }

    fn waiting(&self) -> Option<&str> {
        self.link.as_ref().is_none_or(|link| link.asked.is_some()).then_some(&self.post.queue)
    }
}
