//! Names and refusals that one protocol has and the other lacks.

use amq_protocol::types::AMQPValue;
use mqttbytes::QoS::AtLeastOnce;
use mqttbytes::v5::PubAckReason;

use crate::rig::amqp::{Amqp, table};
use crate::rig::eventually;
use crate::rig::mqtt::{Mqtt, Mqtt5, message, retained};
use crate::rig::router::Router;

// B1
#[test]
fn dots_in_a_topic_stay_dots_between_mqtt_clients() {
    let router = Router::start();
    let mut backend = Amqp::connect(&router);
    backend.tap("all", "#");
    backend.consume("all", 10);
    let mut publisher = Mqtt::clean(&router, "publisher");
    let mut bystander = Mqtt::clean(&router, "bystander").subscribed("a/10/#", AtLeastOnce);

    for (topic, filter, key) in
        [("a/10.0.0.1/t", "a/+/t", "a.10.0.0.1.t"), ("spBv1.0/g/NDATA/e", "spBv1.0/#", "spBv1.0.g.NDATA.e")]
    {
        let mut early = Mqtt::clean(&router, "early").subscribed(filter, AtLeastOnce);
        publisher.publish_all([retained(topic, "1")]);
        assert_eq!(early.receive().topic, topic);
        assert_eq!(Mqtt::clean(&router, "late").subscribed(filter, AtLeastOnce).receive().topic, topic);
        assert_eq!(backend.receive().method.routing_key.as_str(), key);
    }
    publisher.publish("a/10/end", "");
    assert_eq!(bystander.receive().topic, "a/10/end");
}

// B2
#[test]
fn a_topic_too_long_for_a_routing_key_is_matched_whole_and_cut_for_amqp() {
    let router = Router::start();
    let topic = format!("log/{}/end", "é".repeat(200));
    let mut backend = Amqp::connect(&router);
    backend.tap("ends", "log.*.end");
    backend.tap("cut", "log.*");
    backend.consume("ends", 10);
    let mut subscriber = Mqtt::clean(&router, "subscriber").subscribed("log/+/end", AtLeastOnce);
    let mut publisher = Mqtt::clean(&router, "publisher");

    publisher.publish(&topic, "1");

    let delivery = backend.receive();
    assert_eq!(delivery.method.routing_key.as_str(), format!("log.{}", "é".repeat(125)));
    let headers = delivery.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers["x-mqtt-topic"], AMQPValue::LongString(topic.as_str().into()));
    assert_eq!(subscriber.receive().topic, topic);
    assert_eq!(backend.ready_count("cut"), 0);
    publisher.ping();
}

// B3
#[test]
fn a_routing_key_that_is_no_topic_name_reaches_amqp_only_and_is_counted() {
    let keys: [&[u8]; 6] = [b"", b"+", b"a.#", b"a+b", b"a\0b", b"a\xffb"];
    let router = Router::start();
    let mut backend = Amqp::connect(&router);
    backend.tap("all", "#");
    backend.consume("all", 10);
    let mut subscriber = Mqtt::clean(&router, "subscriber").subscribed("#", AtLeastOnce);
    let mut publisher = Amqp::connect(&router);

    for key in keys {
        // The codec takes only UTF-8, so the key is put in afterwards, and looked for in the raw frame.
        let mut frames = publisher.encode_publish("amq.topic", &"~".repeat(key.len()), b"1");
        let at = frames.iter().position(|&byte| byte == b'~').unwrap_or(0);
        frames[at..at + key.len()].copy_from_slice(key);
        publisher.link.send(&frames);
        let [deliver, _header, _body] = [(); 3].map(|()| backend.raw_frame().unwrap());
        assert!(deliver.ends_with(&[&[key.len() as u8], key, &[0xce]].concat()), "{key:?} came as {deliver:?}");
    }
    publisher.publish("amq.topic", "legal", "1");

    assert_eq!(subscriber.receive().topic, "legal");
    eventually("each skip to be counted", || router.drops("illegal_topic") == keys.len());
}

// B4
#[test]
fn a_publish_that_a_full_queue_refuses_is_never_acknowledged() {
    let router = Router::start();
    let mut backend = Amqp::connect(&router);
    let overflow = AMQPValue::LongString("reject-publish".into());
    backend.declare("small", table([("x-max-length", AMQPValue::LongInt(1)), ("x-overflow", overflow)]));
    backend.bind("small", "amq.topic", "jobs");
    assert_eq!(Mqtt5::connect(&router, "first").publish("jobs", "fits"), PubAckReason::Success);

    // Enough client ids that some share the queue's shard and some do not.
    for client_id in (0..16).map(|n| format!("device-{n}")) {
        assert_eq!(Mqtt5::connect(&router, &client_id).publish("jobs", "too many"), PubAckReason::QuotaExceeded);
        let mut old_device = Mqtt::clean(&router, &client_id);
        old_device.send(&message("jobs", "too many"));
        old_device.expect_closed();
    }
    assert_eq!(backend.ready_count("small"), 1);
}
