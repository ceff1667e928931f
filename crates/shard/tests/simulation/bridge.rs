//! What a message of one protocol reaches in the other, and in which form.

use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, FieldTable};
use corelane_core::translate::Translator;
use corelane_core::{Message, Protocol};
use corelane_wire::mqtt::Property::{SubscriptionIdentifier, User};

use crate::net::Net;
use crate::net::amqp::{Incoming, Outgoing, bind, to_queue, to_topic};
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Packet, block, connect, publish, unblock};

fn topics(client: &MqttClient) -> Vec<String> {
    client.drain().into_iter().map(|publish| publish.topic).collect()
}

#[test]
fn mqtt_3_3_2_3_an_amqp_message_gets_the_dots_of_the_filter_that_it_matches() {
    let net = Net::with_shards(3);
    let one = net.mqtt("one").subscribed("spBv1.0/+/fw-1.2/#", 0);
    let many = net.mqtt("many").subscribed("spBv1.0/other/#", 0).subscribed("spBv1.0/hall/#", 0).subscribed("t/u", 0);
    let member = net.mqtt("member").subscribed("$share/g.1/spBv1.0/#", 0);
    let plain = net.mqtt("plain").subscribed("spBv1/#", 0);
    let backend = net.amqp();
    backend.publish(to_topic("spBv1.0.hall.fw-1.2.3", "update"));
    backend.publish(to_topic("t.u", "plain"));

    assert_eq!(topics(&one), ["spBv1.0/hall/fw-1.2/3"]);
    assert_eq!(topics(&many), ["spBv1.0/hall/fw-1/2/3", "t/u"]);
    assert_eq!(topics(&member), ["spBv1.0/hall/fw-1/2/3"]);
    assert_eq!(topics(&plain), ["spBv1/0/hall/fw-1/2/3"]);
}

#[test]
fn mqtt_4_7_3_4_and_3_10_4_1_filters_that_differ_only_in_their_dots_stay_apart() {
    let net = Net::with_shards(2);
    let login = connect("screen").kept();
    let screen = net.connect(login.clone()).subscribed("a.b/c", 0).subscribed("a/b.c", 0);
    screen.send(Packet::Unsubscribe(2, "a.b/c".into()));
    assert_eq!(screen.received(), [Packet::UnsubAck(2, vec![0])]);
    let check = |screen: &MqttClient| {
        net.mqtt("device").send(publish("a/b/c", "from MQTT"));
        net.amqp().publish(to_topic("a.b.c", "from AMQP"));
        assert_eq!(screen.messages(), [publish("a/b.c", "from AMQP")]);
    };
    check(&screen);
    net.crash(3);
    check(&net.connect(login));
}

#[test]
fn a_filter_with_a_dot_gets_what_amqp_has_retained_unless_mqtt_has_too() {
    let net = Net::with_shards(2);
    let (backend, device) = (net.amqp(), net.mqtt("device"));
    let mut headers = FieldTable::default();
    headers.insert("x-mqtt-retain".into(), AMQPValue::Boolean(true));
    let properties = BasicProperties::default().with_headers(headers);
    // More than one slice, with the two protocols taking turns.
    for number in 0..700 {
        backend
            .publish(Outgoing { properties: properties.clone(), ..to_topic(&format!("{number:03}.v1.0.a"), "AMQP") });
        device.send(publish(&format!("{number:03}/v1.0/m"), "MQTT").retained());
    }
    backend.publish(Outgoing { properties, ..to_topic("000.v1.0.m", "a second value") });
    device.send(publish("000/v1/0/other", "another topic").retained());
    net.settle();

    let screen = net.mqtt("screen");
    screen.send(Packet::Subscribe(1, vec![("+/v1.0/#".into(), 0)], Vec::new()));
    let seen = |packet| if let Packet::Publish(publish) = packet { Some((publish.topic, publish.body)) } else { None };
    let both = |number| [("m", "MQTT"), ("a", "AMQP")].map(|(end, by)| (format!("{number:03}/v1.0/{end}"), by.into()));
    assert!(screen.received().into_iter().filter_map(seen).eq((0..700).flat_map(both)));
}

#[test]
fn mqtt_3_3_2_2_a_group_gets_nothing_but_through_its_filter() {
    let net = Net::with_shards(2);
    let (member, backend) = (net.mqtt("member").subscribed("$share/g/a/+", 0), net.amqp());
    backend.publish(to_queue("$share/g/a/+", "no topic").mandatory());
    assert_eq!(backend.received(), [Incoming::Returned("no topic".into())]);
    assert_eq!(backend.try_call(bind("$share/g/a/+", "#")), Err(403));
    assert!(member.received().is_empty());
}

#[test]
fn many_cc_keys_do_not_multiply_the_subscriptions_that_they_match() {
    let net = Net::with_shards(1);
    let screen = net.mqtt("screen");
    screen.subscribe_with("copy/#", 0, block(&[SubscriptionIdentifier(7)]));
    let keys: Vec<_> = (0..100).map(|number| AMQPValue::LongString(format!("copy.{number}").into())).collect();
    let mut headers = FieldTable::default();
    headers.insert("CC".into(), AMQPValue::FieldArray(keys.into()));
    net.amqp().publish(Outgoing { properties: BasicProperties::default().with_headers(headers), ..to_topic("t", "") });

    let [message] = &screen.messages()[..] else { panic!("not one copy") };
    assert_eq!(unblock(&message.properties), [SubscriptionIdentifier(7)]);
}

#[test]
fn amqp_4_2_3_user_properties_that_would_overfill_a_frame_are_left_out() {
    let value = [b'x'; 50_000];
    let sent = publish("t", "").with(User(b"a", &value)).with(User(b"b", &value)).with(User(b"c", &value));
    let sent = sent.with(User(b"d", b"small"));
    let message = Message { properties: &sent.properties, ..Message::new(Protocol::Mqtt, b"t", b"") };
    let mut translator = Translator::default();
    let properties = corelane_wire::amqp::Properties::parse(translator.for_amqp(&message, b"").properties).unwrap();
    let names: Vec<_> = properties.headers.unwrap().iter().map(|(name, _)| name).collect();
    assert_eq!(names, [b"a", b"b", b"d"]);
}
