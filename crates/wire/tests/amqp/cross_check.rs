//! What `amq-protocol` writes is read in place here, and the reverse.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use corelane_wire::amqp::protocol::{AMQPErrorKind, BasicProperties, basic, connection, exchange, queue};
use corelane_wire::amqp::types::{AMQPValue, FieldTable};
use corelane_wire::amqp::*;
use proptest::prelude::*;

use crate::{payload, seeded, written};

const NAME: &str = "[a-z.ä]{0,100}";

fn theirs(channel: u16, method: basic::AMQPMethod) -> Vec<u8> {
    written(|out| write_method(out, channel, &AMQPClass::Basic(method)))
}

fn one_field() -> FieldTable {
    let mut table = FieldTable::default();
    table.insert("n".into(), AMQPValue::LongInt(7));
    table
}

#[test]
fn the_table_of_each_method_is_found() {
    macro_rules! with_table {
        ($class:ident, $module:ident::$method:ident, $field:ident) => {
            AMQPClass::$class($module::AMQPMethod::$method($module::$method {
                $field: one_field(),
                ..Default::default()
            }))
        };
    }
    for method in [
        with_table!(Connection, connection::Start, server_properties),
        with_table!(Connection, connection::StartOk, client_properties),
        with_table!(Exchange, exchange::Declare, arguments),
        with_table!(Exchange, exchange::Bind, arguments),
        with_table!(Exchange, exchange::Unbind, arguments),
        with_table!(Queue, queue::Declare, arguments),
        with_table!(Queue, queue::Bind, arguments),
        with_table!(Queue, queue::Unbind, arguments),
        with_table!(Basic, basic::Consume, arguments),
    ] {
        let frame = written(|out| write_method(out, 1, &method));
        assert_eq!(raw_table(payload(&frame)).and_then(|table| table.get("n")), Some(Value::I32(7)), "{method:?}");
        assert_eq!(parse_method(payload(&frame)), Ok(method));
    }
}

#[test]
fn reply_codes_close_the_same_things() {
    for code in 0..600 {
        let ours = ReplyCode::from_code(code);
        let theirs = AMQPErrorKind::from_id(code);
        assert_eq!(ours.is_some_and(ReplyCode::is_channel_error), matches!(theirs, Some(AMQPErrorKind::Soft(_))));
        assert_eq!(ours.is_some_and(ReplyCode::is_connection_error), matches!(theirs, Some(AMQPErrorKind::Hard(_))));
    }
}

#[test]
fn each_property_has_its_place() {
    let properties = BasicProperties::default()
        .with_content_type("a".into())
        .with_content_encoding("b".into())
        .with_headers(one_field())
        .with_delivery_mode(2)
        .with_priority(9)
        .with_correlation_id("c".into())
        .with_reply_to("d".into())
        .with_expiration("e".into())
        .with_message_id("f".into())
        .with_timestamp(5)
        .with_type("g".into())
        .with_user_id("h".into())
        .with_app_id("i".into())
        .with_cluster_id("j".into());
    let header = AMQPFrame::Header(3, AMQPContentHeader { class_id: 60, body_size: 1 << 40, properties });
    let frame = gen_frame(&header)(WriteContext::from(Vec::new())).unwrap().write;

    let header = ContentHeader::parse(payload(&frame)).unwrap();
    assert_eq!((header.body_size, header.delivery_mode, header.priority), (1 << 40, Some(2), Some(9)));
    let expected = Properties {
        content_type: Some(b"a"),
        content_encoding: Some(b"b"),
        headers: Some(Table::from_validated(b"\x01nI\0\0\0\x07")),
        delivery_mode: Some(2),
        priority: Some(9),
        correlation_id: Some(b"c"),
        reply_to: Some(b"d"),
        expiration: Some(b"e"),
        message_id: Some(b"f"),
        timestamp: Some(5),
        kind: Some(b"g"),
        user_id: Some(b"h"),
        app_id: Some(b"i"),
        cluster_id: Some(b"j"),
    };
    assert_eq!(Properties::parse(header.properties), Ok(expected));
    assert_eq!(written(|out| write_content_header(out, 3, 1 << 40, header.properties)), frame);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_subset_of_properties_survives(
        content_type in prop::option::of(NAME), priority: Option<u8>, timestamp: Option<u64>, has_headers: bool,
    ) {
        let headers = has_headers.then_some(Table::parse(crate::EVERY_TYPE)?);
        let content_type = content_type.as_deref().map(str::as_bytes);
        let properties = Properties { content_type, headers, priority, timestamp, ..Properties::default() };
        let raw = written(|out| properties.write(out));
        prop_assert_eq!(Properties::parse(&raw)?, properties);

        let frame = written(|out| write_content_header(out, 1, 0, &raw));
        let Ok((_, AMQPFrame::Header(1, theirs))) = parse_frame(&frame[..]) else { panic!() };
        prop_assert_eq!((*theirs.properties.priority(), *theirs.properties.timestamp()), (priority, timestamp));
    }

    #[test]
    fn a_publish_is_read(exchange in NAME, key in NAME, mandatory: bool, immediate: bool) {
        let method = basic::Publish { exchange: short_string(&exchange), routing_key: short_string(&key), mandatory, immediate };
        let frame = theirs(1, basic::AMQPMethod::Publish(method));
        let expected = Publish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), mandatory, immediate };
        prop_assert_eq!(Method::parse(payload(&frame))?, Method::Publish(expected));
    }

    #[test]
    fn settlements_are_the_same_both_ways(channel: u16, delivery_tag: u64, multiple: bool, requeue: bool) {
        let ack = theirs(channel, basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple }));
        let nack = |requeue| theirs(channel, basic::AMQPMethod::Nack(basic::Nack { delivery_tag, multiple, requeue }));
        let reject = theirs(channel, basic::AMQPMethod::Reject(basic::Reject { delivery_tag, requeue }));
        prop_assert_eq!(Method::parse(payload(&ack))?, Method::Ack(Ack { delivery_tag, multiple }));
        prop_assert_eq!(Method::parse(payload(&reject))?, Method::Reject(Reject { delivery_tag, requeue }));
        let frame = nack(requeue);
        prop_assert_eq!(Method::parse(payload(&frame))?, Method::Nack(Nack { delivery_tag, multiple, requeue }));
        prop_assert_eq!(written(|out| write_ack(out, channel, delivery_tag, multiple)), ack);
        prop_assert_eq!(written(|out| write_nack(out, channel, delivery_tag, multiple)), nack(false));
    }

    #[test]
    fn deliveries_are_written(names in [NAME; 3], channel: u16, delivery_tag: u64, redelivered: bool, message_count: u32) {
        let their_names = || names.each_ref().map(|name| short_string(name));
        let [consumer_tag, exchange, routing_key] = their_names();
        let deliver = basic::Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
        let [_, exchange, routing_key] = their_names();
        let get_ok = basic::GetOk { delivery_tag, redelivered, exchange, routing_key, message_count };
        let [_, exchange, routing_key] = their_names();
        let returned = basic::Return { reply_code: 312, reply_text: "NO_ROUTE".into(), exchange, routing_key };

        let [consumer_tag, exchange, routing_key] = names.each_ref().map(|name| name.as_bytes());
        let ours = Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
        prop_assert_eq!(written(|out| ours.write(out, channel)), theirs(channel, basic::AMQPMethod::Deliver(deliver)));
        let ours = GetOk { delivery_tag, redelivered, exchange, routing_key, message_count };
        prop_assert_eq!(written(|out| ours.write(out, channel)), theirs(channel, basic::AMQPMethod::GetOk(get_ok)));
        let ours = Return { reply_code: ReplyCode::NoRoute, exchange, routing_key };
        prop_assert_eq!(written(|out| ours.write(out, channel)), theirs(channel, basic::AMQPMethod::Return(returned)));
    }
}
