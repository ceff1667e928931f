//! A disk that loses its last writes or fills up, and the publishers that it holds back.

use amq_protocol::protocol::{AMQPClass, connection};
use corelane_core::{DropReason, Settings};
use corelane_store::{Options, Space};

use crate::net::Net;
use crate::net::amqp::{
    AmqpClient, Arguments, Incoming, ack, bind, consume, declare, nack, prefetch, purge, select_confirms, to_queue,
};
use crate::net::packet::{Packet, connect, puback, publish};
use crate::seeds::for_each_seed;

const BODY_BYTES: usize = 2000;

/// D3.
#[test]
fn an_acknowledgement_of_a_lost_message_swallows_no_new_one() {
    for_each_seed(40, |seed| {
        // So little memory that transient messages are paged, and their settlements written.
        let settings = Settings { shards: 2, memory_limit_bytes: 8 << 10, ..Settings::default() };
        let net = Net::new(seed, settings, Options::tiny());
        let client = net.amqp().after([declare("jobs", Arguments::default()), prefetch(2), consume("jobs", false)]);
        for job in 0..30 {
            client.publish(if job % 3 == 0 { to_queue("jobs", "old").persistent() } else { to_queue("jobs", "old") });
            for incoming in client.poll() {
                let Incoming::Delivery(delivery) = incoming else { panic!("{incoming:?}") };
                client.send(ack(delivery.tag, false));
            }
            net.stir(10);
        }
        net.cut_power();
        net.start(3);

        let publisher = net.amqp();
        (0..40).for_each(|_| publisher.publish(to_queue("jobs", "new").persistent()));
        net.crash(1);

        let bodies = net.amqp().after([consume("jobs", false)]).bodies();
        assert_eq!(bodies.iter().filter(|body| *body == "new").count(), 40);
    });
}

/// O2, at a small size.
#[test]
fn a_backlog_far_larger_than_memory_drains_in_order_after_a_restart() {
    let net = Net::with_settings(Settings { shards: 2, memory_limit_bytes: 64 << 10, ..Settings::default() });
    net.connect(connect("away").kept()).subscribed("jobs", 1).disconnect();
    let (device, bodies) = (net.mqtt("device"), (0..1000).map(|job| format!("{job:0700}")).collect::<Vec<_>>());
    (1..).zip(&bodies).for_each(|(id, body)| device.send(publish("jobs", body).qos1(id)));
    net.crash(3);
    assert!(net.connect(connect("away").kept()).bodies() == bodies);
}

fn with_small_disk() -> Net {
    let options = Options { disk_limit_bytes: Some(3 << 20), ..Options::tiny() };
    let net = Net::new(1, Settings { shards: 3, ..Settings::default() }, options);
    net.amqp_on(1).after([declare("large", Arguments::default()), bind("large", "large")]);
    net.amqp_on(2).after([declare("small", Arguments::default())]);
    net
}

/// An AMQP publisher that counts what it is told.
struct Feeder {
    client: AmqpClient,
    queue: &'static str,
    sent: u32,
    confirmed: u32,
    nacked: u32,
    heartbeats: u32,
    is_blocked: bool,
}

impl Feeder {
    fn new(net: &Net, queue: &'static str, heartbeat_s: u16) -> Self {
        let client = net.dial_amqp(Some(0), heartbeat_s).opened().after([select_confirms()]);
        Self { client, queue, sent: 0, confirmed: 0, nacked: 0, heartbeats: 0, is_blocked: false }
    }

    fn feed(&mut self, messages: u32) -> &mut Self {
        (0..messages).for_each(|_| self.client.publish(to_queue(self.queue, "x".repeat(BODY_BYTES)).persistent()));
        self.sent += messages;
        self.listen()
    }

    fn feed_until_blocked(&mut self) -> &mut Self {
        assert!((0..2000).any(|_| self.feed(1).is_blocked), "the publisher was never held");
        self
    }

    /// Acknowledges deliveries too, until no more come.
    fn listen(&mut self) -> &mut Self {
        use connection::AMQPMethod::{Blocked, Unblocked};
        while let all @ [_, ..] = &self.client.received()[..] {
            for incoming in all {
                match incoming {
                    Incoming::Confirmed(_) => self.confirmed += 1,
                    Incoming::Nacked(_) => self.nacked += 1,
                    Incoming::Heartbeat => self.heartbeats += 1,
                    Incoming::Delivery(delivery) => self.client.send(ack(delivery.tag, false)),
                    Incoming::Method(AMQPClass::Connection(Blocked(_))) => self.is_blocked = true,
                    Incoming::Method(AMQPClass::Connection(Unblocked(_))) => self.is_blocked = false,
                    other => panic!("a publisher got {other:?}"),
                }
            }
        }
        self
    }
}

/// D5.
#[test]
fn the_feeders_of_the_largest_backlog_are_held_first() {
    let net = with_small_disk();
    let (mut large, mut small) = (Feeder::new(&net, "large", 0), Feeder::new(&net, "small", 0));

    large.feed_until_blocked().feed(10);
    net.advance(2000);
    small.feed(5);

    assert_eq!(net.space(), Space::Near);
    assert_eq!((large.listen().confirmed, large.is_blocked), (large.sent - 10, true));
    assert_eq!((small.confirmed, small.is_blocked), (5, false));
    small.feed_until_blocked();
    assert_eq!(small.nacked, 0);
}

/// D5.
#[test]
fn consuming_or_purging_lets_held_publishers_go_on_unaided() {
    for is_purged in [false, true] {
        let net = with_small_disk();
        let mut feeder = Feeder::new(&net, "large", 0);
        feeder.feed_until_blocked().feed(10);
        let device = net.mqtt("device");
        for id in 1..=3 {
            device.send(publish("large", "x").qos1(id));
            net.settle();
        }
        assert_eq!(device.received(), [puback(1)]);

        let janitor = net.amqp().after([if is_purged { purge("large") } else { consume("large", false) }]);
        janitor.drain();
        net.advance(3000);

        assert_eq!((feeder.listen().confirmed, feeder.is_blocked), (feeder.sent, false));
        assert_eq!(device.received(), [puback(2), puback(3)]);
        assert_eq!(net.space(), Space::Ample);
    }
}

/// D5.
#[test]
fn a_disk_that_another_program_fills_refuses_restarts_and_recovers() {
    let net = with_small_disk();
    Feeder::new(&net, "large", 0).feed(300);
    net.disk().fill_up();
    net.advance(2000);
    assert_eq!(net.space(), Space::Exhausted);

    for shards in [2, 3] {
        let device = net.mqtt("device");
        device.send(publish("large", "x").qos1(1));
        assert_eq!(device.received(), [Packet::PubAck(1, 0x97)]);
        assert_eq!(Feeder::new(&net, "small", 0).feed(3).nacked, 3);
        assert_eq!(net.drops(DropReason::NoRoom), 4);
        net.crash(shards);
    }

    assert_eq!(net.amqp().after([consume("large", false)]).drain().len(), 300);
    net.advance(3000);
    assert_eq!(Feeder::new(&net, "small", 0).feed(1).confirmed, 1);
}

/// D5.
#[test]
fn a_restart_at_the_disk_limit_keeps_all_that_was_confirmed() {
    let net = with_small_disk();
    let confirmed = ["large", "small"].map(|queue| Feeder::new(&net, queue, 0).feed_until_blocked().feed(5).confirmed);

    net.crash(2);

    assert_eq!(["large", "small"].map(|queue| net.amqp().depth(queue)), confirmed.map(Some));
    assert!(Feeder::new(&net, "large", 0).feed(1).is_blocked);
}

/// D5.
#[test]
fn clients_that_reconnect_while_the_disk_is_over_its_limit_do_not_keep_it_full() {
    let net = Net::new(1, Settings::default(), Options { disk_limit_bytes: Some(300 << 10), ..Options::tiny() });
    let operator = net.amqp().after([declare("large", Arguments::default())]);
    net.amqp().publish(to_queue("large", "x".repeat(400 << 10)).persistent());
    net.settle();
    assert_eq!(net.space(), Space::Exhausted);
    for visit in 0..1000 {
        net.connect(connect(&format!("{:0500}", visit % 20)).kept()).disconnect();
    }

    operator.after([purge("large")]);
    net.advance(3000);

    assert_eq!(net.space(), Space::Ample, "{:?}", net.disk().files());
}

/// D5.
#[test]
fn a_group_is_drained_at_qos_2_while_the_disk_is_full() {
    let net = with_small_disk();
    net.connect(connect("member").kept()).subscribed("$share/workers/jobs", 2).disconnect();
    net.mqtt("device").send(publish("jobs", "17").qos2(1));
    net.settle();
    net.disk().fill_up();
    net.advance(2000);

    assert_eq!(net.connect(connect("member").kept()).bodies(), ["17"]);
}

/// D5.
#[test]
fn a_dead_letter_is_not_lost_while_the_disk_is_full() {
    let net = with_small_disk();
    let arguments = Arguments::default().number("x-message-ttl", 5000).dead_letters_to("small");
    let publisher = net.amqp_on(0).after([declare("jobs", arguments)]);
    (0..3).for_each(|job| publisher.publish(to_queue("jobs", job).persistent()));
    net.settle();
    net.disk().fill_up();
    net.advance(10_000);
    net.disk().set_capacity(None);
    net.advance(2000);

    assert_eq!(net.amqp().after([consume("small", false)]).bodies(), ["0", "1", "2"]);
}

/// D5.
#[test]
fn a_dead_letter_is_not_lost_when_its_destination_is_the_first_to_hear_of_a_full_disk() {
    for_each_seed(30, |seed| {
        let net = Net::seeded(seed, 2);
        net.amqp_on(1).after([declare("dead", Arguments::default())]);
        let worker = net.amqp_on(0).after([declare("jobs", Arguments::default().dead_letters_to("dead"))]);
        (0..20).for_each(|job| worker.publish(to_queue("jobs", job).persistent()));
        let worker = worker.after([consume("jobs", false)]);
        net.disk().fill_up();
        net.tick(2000);
        for tag in 1..=20 {
            net.stir(6);
            worker.send(nack(tag, false));
        }
        net.settle();
        net.disk().set_capacity(None);
        net.advance(2000);
        net.crash(2);

        assert_eq!(["jobs", "dead"].map(|queue| net.amqp().depth(queue).unwrap()).iter().sum::<u32>(), 20);
    });
}

/// O3.
#[test]
fn held_publishers_live_on_while_they_send_heartbeats_and_a_dead_one_is_noticed() {
    let net = with_small_disk();
    let [mut live, mut dead, mut flooding] = [(); 3].map(|()| Feeder::new(&net, "large", 2));
    live.feed_until_blocked().feed(3);
    dead.feed_until_blocked().feed(3);
    assert!(flooding.feed_until_blocked().feed(200).client.plug.unread_bytes() > 0, "the stash has no bound");
    let [pinging, silent] = ["pinging", "silent"].map(|id| net.connect(connect(id).keep_alive(2)));
    for (device, id) in [(&pinging, 1), (&pinging, 2), (&silent, 1), (&silent, 2)] {
        device.send(publish("large", "x").qos1(id));
        device.received();
    }

    for _ in 0..5 {
        net.advance(2000);
        [&live, &flooding].into_iter().for_each(|feeder| feeder.client.send_heartbeat());
        pinging.send(Packet::PingReq);
        assert_eq!(pinging.received(), [Packet::PingResp]);
    }

    assert!(!dead.client.plug.is_open() && !silent.plug.is_open());
    assert!(live.listen().heartbeats >= 5 && flooding.listen().heartbeats >= 5);
    net.amqp().after([consume("large", false)]).drain();
    net.advance(2000);
    assert_eq!([live.listen().confirmed, flooding.listen().confirmed], [live.sent, flooding.sent]);
    assert_eq!(pinging.received(), [puback(2)]);
}

/// O3.
#[test]
fn a_consumer_on_a_held_connection_drains_the_backlog_that_holds_it() {
    let net = with_small_disk();
    let mut feeder = Feeder::new(&net, "large", 0);
    feeder.client = feeder.client.after([prefetch(1), consume("large", false)]);
    // It reads nothing, and so acknowledges nothing, until it is held.
    while net.space() == Space::Ample {
        feeder.client.publish(to_queue("large", "x".repeat(BODY_BYTES)).persistent());
        feeder.sent += 1;
        net.settle();
    }

    feeder.feed(20);
    net.advance(3000);

    assert_eq!((feeder.listen().confirmed, feeder.is_blocked), (feeder.sent, false));
    assert_eq!(net.amqp().depth("large"), Some(0));
}

#[test]
fn what_a_held_device_sent_before_it_left_is_not_lost() {
    let net = with_small_disk();
    Feeder::new(&net, "large", 0).feed_until_blocked();
    let screen = net.mqtt("screen").subscribed("#", 0);
    let device = net.connect(connect("device").will(publish("status", "dead")));
    for id in 1..=3 {
        device.send(publish("large", id).qos1(id));
        net.settle();
    }
    device.disconnect();
    assert_eq!(screen.bodies(), ["1"]);
    net.advance(20_000);
    assert_eq!(screen.bodies(), ["2", "3"]);
}
