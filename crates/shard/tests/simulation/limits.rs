//! What one client may ask for, and what it cannot do to the others.

use amq_protocol::protocol::{AMQPClass, connection};
use corelane_core::DropReason;
use corelane_wire::amqp::method;
use corelane_wire::mqtt::Property::{MaximumPacketSize, MessageExpiryInterval, ReceiveMaximum};

use crate::net::Net;
use crate::net::amqp::{Arguments, Incoming, consume, declare, to_queue};
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Packet, connect, disconnect, puback, publish};

fn subscribe(filters: impl IntoIterator<Item = String>) -> Packet {
    Packet::Subscribe(1, filters.into_iter().map(|filter| (filter, 0)).collect(), Vec::new())
}

#[track_caller]
fn reasons(client: &MqttClient, packet: Packet) -> Vec<u8> {
    client.send(packet);
    match &client.received()[..] {
        [Packet::SubAck(_, reasons) | Packet::UnsubAck(_, reasons)] => reasons.clone(),
        other => panic!("expected one reply, and got {other:?}"),
    }
}

#[test]
fn mqtt_3_8_4_5_a_subscribe_of_100_000_filters_takes_effect_in_slices_and_gets_one_suback() {
    let net = Net::with_shards(1);
    let (gateway, device) = (net.mqtt("gateway"), net.mqtt("device"));
    gateway.send(subscribe((0..100_000).map(|number| format!("plant/{number}/+"))));
    let is_subscribed = |number: usize| {
        device.send(publish(&format!("plant/{number}/state"), "on").qos1(1));
        let mut replies = std::iter::from_fn(|| net.step().then(|| device.poll())).flatten();
        replies.next().expect("a PUBACK") == puback(1)
    };
    assert!((0..1000).any(|_| is_subscribed(0)) && !is_subscribed(99_999));

    assert_eq!(gateway.received()[0], Packet::SubAck(1, vec![0; 100_000]));
    assert!(is_subscribed(99_999));
}

#[test]
fn mqtt_3_9_3_2_a_subscription_beyond_the_sessions_quota_gets_0x97() {
    let net = Net::with_shards(1);
    let (gateway, filter) = (net.mqtt("gateway"), |number: usize| format!("$share/g/{number}"));
    let granted = reasons(&gateway, subscribe((0..8200).map(filter)));
    let room = granted.partition_point(|&reason| reason == 0);
    assert!((8000..8200).contains(&room) && granted[room..].iter().all(|&reason| reason == 0x97));

    assert_eq!(reasons(&gateway, subscribe([filter(0), filter(room)])), [0, 0x97]);
    assert_eq!(reasons(&gateway, Packet::Unsubscribe(2, filter(room - 1))), [0]);
    assert_eq!(reasons(&gateway, subscribe([filter(room)])), [0]);
}

#[test]
fn a_subscribe_with_too_many_filters_has_no_effect() {
    let net = Net::with_shards(1);
    let gateway = net.connect(connect("gateway").kept());
    gateway.send(subscribe(vec!["t".into(); 250_001]));
    assert_eq!(gateway.received(), [disconnect(0x97)]);

    let device = net.mqtt("device");
    device.send(publish("t", "").qos1(1));
    assert_eq!(device.received(), [Packet::PubAck(1, 0x10)]);
}

#[test]
fn mqtt_3_1_2_24_a_suback_never_exceeds_the_maximum_packet_size() {
    let net = Net::with_shards(1);
    for (most_bytes, fitting) in [(40, 35), (129, 124), (130, 124), (131, 125)] {
        let screen = net.connect(connect("screen").with(MaximumPacketSize(most_bytes)));
        assert_eq!(reasons(&screen, subscribe(vec!["t".into(); fitting])).len(), fitting);
        screen.send(subscribe(vec!["t".into(); fitting + 1]));
        assert_eq!(screen.received(), [disconnect(0x95)]);
    }
}

#[test]
fn mqtt_4_6_0_5_retained_messages_come_before_what_the_subscriber_publishes_next() {
    let net = Net::with_shards(3);
    let (device, screen) = (net.mqtt("device"), net.mqtt("screen"));
    (0..20).for_each(|number| device.send(publish(&format!("{number}/state"), number).retained()));
    net.settle();

    screen.send(subscribe((0..20).map(|number| format!("{number}/+"))));
    screen.send(publish("0/state", 20));
    let body = |packet| if let Packet::Publish(publish) = packet { publish.body.parse().ok() } else { None };
    assert_eq!(screen.received().into_iter().filter_map(body).collect::<Vec<u32>>(), Vec::from_iter(0..=20));
}

#[test]
fn mqtt_3_8_4_4_subscribing_again_starts_an_unfinished_replay_anew() {
    let net = Net::with_shards(1);
    let (device, screen) = (net.mqtt("device"), net.mqtt("screen"));
    (0..4000).for_each(|number| device.send(publish(&format!("t/{number:04}"), "x".repeat(1000)).retained()));
    net.settle();

    screen.plug.stall(true);
    (0..3).for_each(|_| screen.send(subscribe(["#".into()])));
    net.settle();
    screen.plug.stall(false);
    let is_last = |packet: &Packet| matches!(packet, Packet::Publish(publish) if publish.topic == "t/3999");
    assert_eq!(screen.received().into_iter().filter(is_last).count(), 1);
}

#[test]
fn mqtt_3_3_2_5_a_groups_message_expires_while_it_waits_for_a_member_on_another_shard() {
    let net = Net::with_shards(2);
    let founder = net.mqtt(&net.id_on(0, "founder")).subscribed("$share/g/jobs", 1);
    let member = net.connect(connect(&net.id_on(1, "member")).with(ReceiveMaximum(1)));
    let (member, device) = (member.subscribed("$share/g/jobs", 1).subscribed("own", 1), net.mqtt("device"));
    founder.disconnect();
    device.send(publish("own", "fills the window").qos1(1));
    net.settle();
    device.send(publish("jobs", "fleeting").qos1(2).with(MessageExpiryInterval(5)));
    net.advance(10_000);
    assert_eq!(member.bodies(), ["fills the window"]);
    assert_eq!(net.drops(DropReason::Expired), 1);
}

#[test]
fn amqp_530_for_too_many_consumers_of_one_queue() {
    let net = Net::with_shards(1);
    let worker = net.amqp().after([declare("jobs", Arguments::default()), consume("jobs", false)]);
    let another = || method!(Basic, basic::Consume { queue: "jobs".into(), nowait: true, ..Default::default() });
    (0..4095).for_each(|_| worker.send(another()));
    worker.send(method!(Basic, basic::Cancel { consumer_tag: "jobs".into(), nowait: true }));
    worker.send(another());
    assert!(worker.received().is_empty());

    let Ok(AMQPClass::Connection(connection::AMQPMethod::Close(close))) = worker.try_call(another()) else {
        panic!("the connection stays open");
    };
    assert_eq!(close.reply_code, 530);
}

#[test]
fn amqp_406_for_a_binding_that_matches_too_many_headers() {
    let net = Net::with_shards(1);
    let client = net.amqp().after([declare("jobs", Arguments::default())]);
    let bind = |count: usize| {
        let mut arguments = amq_protocol::types::FieldTable::default();
        (0..count)
            .for_each(|number| _ = arguments.insert(number.to_string().into(), amq_protocol::types::AMQPValue::Void));
        client.try_call(method!(
            Queue,
            queue::Bind { queue: "jobs".into(), exchange: "amq.headers".into(), arguments, ..Default::default() }
        ))
    };
    assert!(bind(256).is_ok());
    assert_eq!(bind(257), Err(406));
}

#[test]
fn a_short_acknowledgement_time_out_is_enforced_behind_a_delivery_with_a_long_one() {
    let net = Net::with_shards(1);
    let urgent = declare("urgent", Arguments::default().number("x-consumer-timeout", 5000));
    let worker = net.amqp().after([declare("slow", Arguments::default()), urgent]);
    let worker = worker.after([consume("slow", false), consume("urgent", false)]);
    worker.publish(to_queue("slow", "first"));
    worker.publish(to_queue("urgent", "second"));
    net.advance(4999);
    assert_eq!(worker.received().len(), 2);
    net.advance(1);
    assert!(matches!(worker.received()[..], [Incoming::Method(AMQPClass::Channel(_))]));
}
