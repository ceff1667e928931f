//! AMQP queues under the clock, and under races.

use corelane_core::{DropReason, Settings};
use corelane_wire::mqtt::Version;

use crate::net::Net;
use crate::net::amqp::{
    Arguments, Delivery, Incoming, bind, channel_prefetch, consume, declare, delete, nack, prefetch, select_confirms,
    to_queue,
};
use crate::net::packet::{Packet, connect, puback, publish};
use crate::seeds::for_each_seed;

/// Declares `jobs` on one shard, and its dead-letter queue `dead` on another.
fn with_dead_letters(arguments: Arguments) -> Net {
    let net = Net::with_shards(2);
    net.amqp_on(0).after([declare("jobs", arguments.dead_letters_to("dead"))]);
    net.amqp_on(1).after([declare("dead", Arguments::default())]);
    net
}

fn dead_letters(net: &Net) -> Vec<String> {
    let has_died = |letter: &Delivery| letter.headers.iter().any(|table| table.contains_key("x-death"));
    let letters = net.amqp().after([consume("dead", false)]).drain();
    assert!(letters.iter().all(has_died));
    letters.into_iter().map(|letter| letter.body).collect()
}

#[test]
fn a_channels_prefetch_leaves_the_rest_in_a_queue_on_another_shard() {
    let net = Net::with_shards(2);
    let publisher = net.amqp_on(0).after([declare("jobs", Arguments::default())]);
    (1..=5).for_each(|job| publisher.publish(to_queue("jobs", job)));

    let worker = net.amqp_on(1).after([channel_prefetch(1), consume("jobs", false)]);
    assert_eq!((worker.received().len(), publisher.depth("jobs")), (1, Some(4)));

    worker.send(channel_prefetch(3));
    net.settle();
    assert_eq!(publisher.depth("jobs"), Some(2));
}

/// A1.
#[test]
fn requeued_messages_take_their_old_places() {
    let net = Net::with_shards(3);
    let publisher = net.amqp_on(0).after([declare("jobs", Arguments::default())]);
    (1..=5).for_each(|job| publisher.publish(to_queue("jobs", job)));
    let first = net.amqp_on(1).after([consume("jobs", false)]);
    first.plug.stall(true);
    [4, 1, 5].into_iter().for_each(|tag| first.send(nack(tag, true)));
    first.plug.close();
    (6..=8).for_each(|job| publisher.publish(to_queue("jobs", job)));

    let deliveries = net.amqp_on(2).after([consume("jobs", false)]).drain();
    let seen: Vec<_> = deliveries.into_iter().map(|delivery| (delivery.body, delivery.redelivered)).collect();
    assert_eq!(seen, (1..=8).map(|job| (job.to_string(), job <= 5)).collect::<Vec<_>>());
}

/// A2.
#[test]
fn a_message_that_expires_while_the_router_is_down_is_dead_lettered_once() {
    let net = with_dead_letters(Arguments::default().number("x-message-ttl", 5000));
    net.amqp().publish(to_queue("jobs", "late").persistent());
    net.settle();

    net.cut_power();
    net.advance(6000);
    net.start(3);
    net.advance(2000);
    net.crash(2);

    assert_eq!(dead_letters(&net), ["late"]);
    assert_eq!(net.amqp().depth("jobs"), Some(0));
}

/// A2.
#[test]
fn an_expired_message_behind_a_lasting_one_is_dead_lettered_once_that_is_consumed() {
    let net = with_dead_letters(Arguments::default());
    let publisher = net.amqp();
    publisher.publish(to_queue("jobs", "lasting"));
    publisher.publish(to_queue("jobs", "fleeting").expiring(100));
    net.advance(1000);

    assert_eq!(net.amqp().after([consume("jobs", false)]).bodies(), ["lasting"]);
    assert_eq!(dead_letters(&net), ["fleeting"]);
}

/// A3.
#[test]
fn a_mandatory_publish_that_races_a_delete_is_consumed_returned_or_nacked() {
    const MESSAGES: u64 = 12;
    for_each_seed(150, |seed| {
        let net = Net::seeded(seed, 3);
        let janitor = net.amqp().after([declare("jobs", Arguments::default())]);
        let (publisher, consumer) = (net.amqp().after([select_confirms()]), net.amqp());
        consumer.send(consume("jobs", seed % 2 == 0));
        for job in 1..=MESSAGES {
            publisher.publish(to_queue("jobs", job).persistent().mandatory());
            if job == 1 + seed % 5 {
                janitor.send(delete("jobs", true));
            }
            net.stir(10);
        }

        let told: Vec<_> = [publisher.received(), consumer.received()].concat();
        let is_accounted_for = |job: u64| {
            told.iter().any(|incoming| match incoming {
                Incoming::Delivery(Delivery { body, .. }) | Incoming::Returned(body) => *body == job.to_string(),
                other => *other == Incoming::Nacked(job),
            })
        };
        assert!((1..=MESSAGES).all(is_accounted_for), "{told:?}");
    });
}

/// B4.
#[test]
fn a_full_queue_on_another_shard_is_never_acknowledged_to_mqtt() {
    let net = Net::with_shards(2);
    let arguments = Arguments::default().number("x-max-length", 1).text("x-overflow", "reject-publish");
    net.amqp_on(1).after([declare("jobs", arguments), bind("jobs", "jobs")]);
    let new = net.mqtt(&net.id_on(0, "new"));
    new.send(publish("jobs", "1").qos1(1));
    new.send(publish("jobs", "2").qos1(2));
    new.send(publish("jobs", "3").qos2(3));
    assert_eq!(new.received(), [puback(1), Packet::PubAck(2, 0x97), Packet::PubRec(3, 0x97)]);

    let old = net.connect(connect(&net.id_on(0, "old")).version(Version::V311));
    old.send(publish("jobs", "4").qos1(1));
    assert!(old.received().is_empty() && !old.plug.is_open());
}

#[test]
fn a_queue_with_x_expires_goes_when_it_has_been_unused_for_that_long() {
    let net = Net::with_shards(2);
    let arguments = Arguments::default().number("x-expires", 5000);
    let consumer = net.amqp().after([declare("jobs", arguments), consume("jobs", false)]);
    net.advance(60_000);
    consumer.plug.close();

    for _ in 0..2 {
        net.advance(4999);
        assert_eq!(net.amqp().depth("jobs"), Some(0), "a passive declare is a use");
    }
    net.advance(4999);
    net.amqp().publish(to_queue("jobs", "a publish is not").persistent());
    net.advance(1);
    assert_eq!(net.drops(DropReason::QueueGone), 1);
    net.crash(1);
    assert_eq!(net.amqp().depth("jobs"), None);
}

#[test]
fn the_default_backlog_limit_drops_the_oldest_unless_a_queue_has_its_own() {
    let net = Net::with_settings(Settings { shards: 2, default_backlog_bytes: Some(4), ..Settings::default() });
    net.connect(connect("away").kept()).subscribed("jobs", 1).disconnect();
    for (queue, arguments) in [("plain", Arguments::default()), ("own", Arguments::default().number("x-max-length", 9))]
    {
        net.amqp().after([declare(queue, arguments), bind(queue, "jobs")]);
    }

    let device = net.mqtt("device");
    (10..15).for_each(|job| device.send(publish("jobs", job).qos1(job)));

    assert_eq!(net.drops(DropReason::QueueFull), 6);
    assert_eq!(net.connect(connect("away").kept()).bodies(), ["13", "14"]);
    assert_eq!(net.amqp().after([consume("plain", false)]).bodies(), ["13", "14"]);
    assert_eq!(net.amqp().depth("own"), Some(5));
}

#[test]
fn after_a_clean_stop_only_what_was_delivered_is_marked_redelivered() {
    let net = Net::with_shards(2);
    let client = net.amqp().after([declare("jobs", Arguments::default()), prefetch(1)]);
    (0..3).for_each(|job| client.publish(to_queue("jobs", job).persistent()));
    client.after([consume("jobs", false)]);

    net.stop();
    net.start(3);

    let deliveries = net.amqp().after([consume("jobs", false)]).drain();
    assert_eq!(deliveries.iter().map(|delivery| delivery.redelivered).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_message_that_went_straight_to_a_consumer_still_expires_when_it_comes_back() {
    let net = Net::with_shards(2);
    let consumer = net.amqp().after([declare("jobs", Arguments::default()), consume("jobs", false)]);
    net.amqp().publish(to_queue("jobs", "1").expiring(5000));
    net.settle();
    consumer.plug.close();
    net.advance(5000);
    assert_eq!(net.amqp().depth("jobs"), Some(0));
}
