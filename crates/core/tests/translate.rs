//! Names and properties across the bridge, at the edges of what each protocol allows.

use corelane_core::translate::Translator;
use corelane_core::{Message, Protocol};
use corelane_wire::amqp::{self, Table, Value, write_field};
use corelane_wire::mqtt::{self, Property, QoS};

fn mqtt_block(properties: &[Property<'_>]) -> Vec<u8> {
    let mut block = Vec::new();
    properties.iter().for_each(|property| property.write(&mut block));
    block
}

fn table(fields: &[(&str, Value<'_>)]) -> Vec<u8> {
    let mut raw = Vec::new();
    fields.iter().for_each(|(name, value)| write_field(&mut raw, name, *value));
    raw
}

#[test]
fn only_the_separator_changes_in_a_name_of_any_length() {
    let mut translator = Translator::default();
    for length in 0..70 {
        let name: String = "a/b.c*".chars().cycle().take(length).collect();
        let [up, down] = [Protocol::Mqtt, Protocol::Amqp].map(|origin| Message::new(origin, name.as_bytes(), b""));
        assert_eq!(translator.whole_routing_key(&up), name.replace('/', ".").as_bytes());
        assert_eq!(translator.topic(&down), name.replace('.', "/").as_bytes());
        assert_eq!(translator.topic(&up), name.as_bytes());
    }
}

#[test]
fn qos_is_the_only_property_of_a_bare_message() {
    let mut translator = Translator::default();
    for (qos, mode) in [(QoS::AtMostOnce, 1), (QoS::AtLeastOnce, 2), (QoS::ExactlyOnce, 2)] {
        let mut message = Message::new(Protocol::Mqtt, b"a", b"");
        message.meta.qos = qos;
        let properties = amqp::Properties::parse(translator.for_amqp(&message, b"amq.topic").properties);
        assert_eq!(properties.unwrap(), amqp::Properties { delivery_mode: Some(mode), ..Default::default() });
    }
}

#[test]
fn a_long_topic_is_cut_between_characters_and_kept_whole_in_a_header() {
    let (mut translator, topic) = (Translator::default(), format!("a/{}", "é".repeat(200)));
    let block = mqtt_block(&[Property::User(b"x-mqtt-topic", b"forged")]);
    let message = Message { properties: &block, ..Message::new(Protocol::Mqtt, topic.as_bytes(), b"") };
    let message = translator.for_amqp(&message, b"amq.topic");

    assert_eq!(message.name, format!("a.{}", "é".repeat(126)).as_bytes());
    let headers = amqp::Properties::parse(message.properties).unwrap().headers.unwrap();
    assert_eq!(headers.raw(), table(&[("x-mqtt-topic", Value::String(topic.as_bytes()))]));
}

#[test]
fn mqtt_properties_become_only_legal_amqp_ones() {
    let (mut translator, long) = (Translator::default(), [b'x'; 256]);
    let block = mqtt_block(&[
        Property::MessageExpiryInterval(u32::MAX),
        Property::ContentType(&long),
        Property::User(b"tag", b"z"),
        Property::User(&long, b"unnameable"),
        Property::User(b"tag", b"a"),
        Property::CorrelationData(b"\xff"),
    ]);
    let message = Message { properties: &block, ..Message::new(Protocol::Mqtt, b"a", b"") };
    assert_eq!(translator.for_mqtt_5(&message).1, &block[5..]);

    let headers = table(&[("tag", Value::String(b"z")), ("x-correlation-id", Value::String(b"\xff"))]);
    let expected = amqp::Properties {
        headers: Some(Table::from_validated(&headers)),
        delivery_mode: Some(1),
        expiration: Some(b"4294967295000"),
        ..Default::default()
    };
    assert_eq!(amqp::Properties::parse(translator.for_amqp(&message, b"amq.topic").properties).unwrap(), expected);
}

#[test]
fn amqp_properties_become_only_legal_mqtt_ones() {
    let headers = table(&[
        ("x-reply-to-topic", Value::String(b"replies.#")),
        ("x-correlation-id", Value::String(b"\xff")),
        ("not utf-8", Value::String(b"\xff")),
        ("nul\0", Value::String(b"in the name")),
        ("huge", Value::String(&vec![b'x'; 65_536])),
        ("number", Value::I16(-7)),
        ("void", Value::Void),
    ]);
    let (headers, mut raw) = (Some(Table::from_validated(&headers)), Vec::new());
    amqp::Properties { headers, content_type: Some(b"\0"), ..Default::default() }.write(&mut raw);
    let message = Message { properties: &raw, ..Message::new(Protocol::Amqp, b"a", b"") };

    let mut translator = Translator::default();
    let properties: Vec<_> = mqtt::Properties::from_validated(translator.for_mqtt_5(&message).1).iter().collect();
    assert_eq!(properties, [Property::User(b"number", b"-7"), Property::CorrelationData(b"\xff")]);
}
