//! Tests named for the section of the AMQP 0-9-1 specification that they check.

use corelane_wire::amqp::*;

use crate::{EVERY_TYPE, payload, written};

/// A table that is `depth` deep, itself included.
fn nested(depth: usize) -> Vec<u8> {
    (0..depth as u32 - 1).rev().flat_map(|inside| [&b"\0F"[..], &(inside * 6).to_be_bytes()].concat()).collect()
}

fn queue_declare(arguments: &[u8]) -> Vec<u8> {
    [&b"\0\x32\0\x0a\0\0\x01q\0"[..], &(arguments.len() as u32).to_be_bytes(), arguments].concat()
}

#[test]
fn amqp_4_2_3_a_frame_is_whole_with_its_end_byte() {
    let bytes = b"\x03\x01\x02\0\0\0\x02hi\xce";
    (0..bytes.len()).for_each(|len| assert_eq!(frame(&bytes[..len], 4096), Ok(None)));
    assert_eq!(
        frame(bytes, 4096),
        Ok(Some(Frame { kind: FrameKind::Body, channel: 258, payload: b"hi", total_len: 10 }))
    );
    assert_eq!(frame(b"\x08\0\0\0\0\0\0\0", 4096), Err(Error::BadFrameEnd(0)));
    assert_eq!(frame(PROTOCOL_HEADER, 4096), Err(Error::UnknownFrameType(b'A')));
}

#[test]
fn amqp_4_2_3_an_oversize_frame_is_refused_from_its_head() {
    assert_eq!(frame(b"\x03\0\x01\0\0\x10\0", 4096), Ok(None));
    let error = frame(b"\x03\0\x01\0\0\x10\x01", 4096).unwrap_err();
    assert_eq!(error, Error::FrameTooLarge { payload_len: 4097, frame_max: 4096 });
    assert_eq!(error.reply_code(), ReplyCode::FrameError);
}

#[test]
fn amqp_4_2_4_each_bad_method_has_its_own_error() {
    assert_eq!(parse_method(b"\0\x32\0\x63"), Err(Error::UnknownMethod { class_id: 50, method_id: 99 }));
    assert_eq!(parse_method(b"\0\x32\0\x1e\0\0\x05q"), Err(Error::Truncated));
    assert_eq!(parse_method(b"\0\x32\0\x1e\0\0\x01\xff\0"), Err(Error::InvalidText));
    assert_eq!(parse_method(b"\0\x5a\0\x0a\0"), Err(Error::TrailingBytes));
    assert_eq!(Method::parse(b"\0\x3c\0\x28\0\0\0\0\0\0"), Err(Error::TrailingBytes));
    assert_eq!(Method::parse(b"\0\x5a\0\x0a"), Ok(Method::Other { class_id: 90, method_id: 10 }));
}

#[test]
fn amqp_4_2_5_3_a_reply_text_is_cut_between_characters() {
    assert_eq!(ReplyCode::NotFound.text("no queue 'q'").as_str(), "NOT_FOUND - no queue 'q'");
    assert_eq!(ReplyCode::NotFound.text("ä".repeat(200)).as_str().len(), 254);
}

#[test]
fn amqp_4_2_5_3_a_short_string_holds_no_nul() {
    assert_eq!(parse_method(b"\0\x32\0\x1e\0\0\x01\0\0"), Err(Error::InvalidText));
    assert_eq!(short_string("a\0b").as_str(), "a?b");

    let cancel_ok = protocol::basic::AMQPMethod::CancelOk(protocol::basic::CancelOk { consumer_tag: "\0".into() });
    let frame = written(|out| write_method(out, 1, &AMQPClass::Basic(cancel_ok)));
    let Ok(AMQPClass::Connection(protocol::connection::AMQPMethod::Close(close))) = parse_method(payload(&frame))
    else {
        panic!()
    };
    assert_eq!(close.reply_code, ReplyCode::InternalError.code());
}

#[test]
fn amqp_4_2_5_3_a_sasl_response_need_not_be_text() {
    let start_ok = parse_method(b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x02\0\xff\0").unwrap();
    let AMQPClass::Connection(protocol::connection::AMQPMethod::StartOk(start_ok)) = start_ok else { panic!() };
    assert_eq!(start_ok.response.as_bytes(), b"\0\xff");
}

#[test]
fn amqp_4_2_5_5_every_field_type_is_written_as_it_was_read() {
    let table = Table::parse(EVERY_TYPE).unwrap();
    assert_eq!(written(|out| table.iter().for_each(|(name, value)| write_field(out, name, value))), EVERY_TYPE);
    let integers: Vec<_> = table.iter().filter_map(|(_, value)| value.as_i64()).collect();
    assert_eq!(integers, [-1, 255, -2, -3, 65_535, -4, u32::MAX.into(), 5, 6]);
    assert_eq!(table.get("z").and_then(|value| value.as_bool()), Some(true));
    let Some(Value::Array(array)) = table.get("j") else { panic!() };
    assert_eq!(array.iter().collect::<Vec<_>>(), [Value::Void, Value::Bool(1)]);

    let declare = queue_declare(EVERY_TYPE);
    assert!(parse_method(&declare).is_ok());
    assert_eq!(raw_table(&declare), Some(table));
}

#[test]
fn amqp_4_2_5_5_a_table_is_checked_all_the_way_down() {
    assert_eq!(Table::parse(b"\x01aA\0\0\0\x01?"), Err(Error::UnknownFieldType(b'?')));
    assert_eq!(Table::parse(b"\x01aS\xff\xff\xff\xff"), Err(Error::Truncated));
    assert!(parse_method(&queue_declare(&nested(MAX_TABLE_DEPTH))).is_ok());
    for depth in [MAX_TABLE_DEPTH + 1, 100_000] {
        assert_eq!(parse_method(&queue_declare(&nested(depth))), Err(Error::TableTooDeep));
    }
}

#[test]
fn amqp_4_2_6_1_a_content_header_is_for_class_basic_and_has_what_its_flags_say() {
    let header = |class: u8, properties: &[u8]| {
        ContentHeader::parse(&[&[0, class][..], &[0; 10], properties].concat()).map(|header| header.flags)
    };
    assert_eq!(header(60, b"\x08\0\x09"), Ok(flag::PRIORITY));
    assert_eq!(header(50, NO_PROPERTIES), Err(Error::WrongContentClass(50)));
    assert_eq!(header(60, b"\0\x01\0\0"), Err(Error::UnknownPropertyFlags(1)));
    assert_eq!(header(60, b"\x08\0"), Err(Error::Truncated));
    assert_eq!(header(60, b"\0\0\0"), Err(Error::TrailingBytes));
}

#[test]
fn amqp_4_2_6_2_a_body_is_split_at_frame_max() {
    let body = [7; 4089];
    assert_eq!(written(|out| write_body(out, 1, &[], 4096)), b"");
    assert_eq!(payload(&written(|out| write_body(out, 1, &body, 0))), body);
    let frames = written(|out| write_body(out, 1, &body, 4096));
    assert_eq!(payload(&frames[..4096]), &body[..4088]);
    let spliced = written(|out| {
        write_body_head(out, 1, 1);
        out.push(7);
        write_body_end(out);
    });
    assert_eq!(frames[4096..], spliced);
}

#[test]
fn amqp_4_2_7_a_heartbeat_is_an_empty_frame_on_channel_0() {
    assert_eq!(written(write_heartbeat), b"\x08\0\0\0\0\0\0\xce");
}

#[test]
fn the_prefetch_size_of_basic_qos_can_be_read() {
    assert_eq!(qos_prefetch_size(b"\0\x3c\0\x0a\0\0\x01\0\0\x05\0"), Some(256));
}
