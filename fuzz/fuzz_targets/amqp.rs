//! AMQP frames, with their tables and properties, through the codec and then through a router.
#![no_main]

use corelane_core::Protocol;
use corelane_fuzz::amqp::{OPEN, OPEN_CHANNEL, START_OK, TUNE_OK, content, frame, login, method, with_table};
use corelane_fuzz::conversation::{self, CUT_POWER, HANG_UP, PADDING, WAIT, seed};
use corelane_wire::amqp::{self, Array, Method, PROTOCOL_HEADER, Properties, Table, Value};

/// A method on channel 1. Kinds that have no name mean this too.
const METHOD: u8 = 0;
const RAW: u8 = 4;
const LOGIN: u8 = 5;
/// A frame's type, its channel and its payload.
const FRAME: u8 = 6;
/// Properties, for which a content header and a body are made.
const CONTENT: u8 = 7;
const LARGE_CONTENT: u8 = 8;
/// Several methods in one write, with this byte between them.
const BURST: u8 = 9;
const NEXT: u8 = 0xFD;

libfuzzer_sys::fuzz_target!(init: corelane_fuzz::sow("amqp", seeds()), |input: &[u8]| {
    conversation::steps(input).for_each(|(_, _, payload)| check_codec(payload));
    conversation::check(Protocol::Amqp, encode, input);
});

fn encode(kind: u8, bytes: &[u8]) -> Vec<u8> {
    match (kind, bytes) {
        (RAW, _) => bytes.to_vec(),
        (LOGIN, _) => login(),
        (FRAME, [kind, channel, payload @ ..]) => frame(*kind, *channel, payload),
        (CONTENT, _) => content(1, bytes, b"body"),
        (LARGE_CONTENT, _) => content(1, bytes, PADDING),
        (BURST, _) => bytes.split(|byte| *byte == NEXT).flat_map(|payload| method(1, payload)).collect(),
        _ => method(1, bytes),
    }
}

/// What is accepted is written back unchanged, and the two method parsers agree.
fn check_codec(bytes: &[u8]) {
    if let Ok(Some(frame)) = amqp::frame(bytes, 0) {
        assert_eq!(amqp::frame(&bytes[..frame.total_len - 1], 0), Ok(None));
    }
    Table::parse(bytes).into_iter().chain(amqp::raw_table(bytes)).for_each(check_table);
    if let Ok(properties) = Properties::parse(bytes) {
        assert_eq!(written(|out| properties.write(out)), bytes);
        properties.headers.into_iter().for_each(check_table);
    }
    if let Ok(parsed) = amqp::parse_method(bytes) {
        assert_eq!(Method::parse(bytes).unwrap().ids(), (parsed.get_amqp_class_id(), parsed.get_amqp_method_id()));
        let once = written(|out| amqp::write_method(out, 1, &parsed));
        let reparsed = amqp::parse_method(amqp::frame(&once, 0).unwrap().unwrap().payload).unwrap();
        assert_eq!(written(|out| amqp::write_method(out, 1, &reparsed)), once);
    }
}

fn check_table(table: Table<'_>) {
    assert_eq!(written(|out| table.iter().for_each(|(name, value)| amqp::write_field(out, name, value))), table.raw());
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn seeds() -> Vec<Vec<u8>> {
    let text = |text: &'static str| Value::String(text.as_bytes());
    let declare = |fields: &[_]| with_table(b"\0\x32\0\x0a\0\0\x01q\x02", fields);
    let declarations = [
        declare(&[]),
        declare(&[
            ("x-max-priority", Value::U8(3)),
            ("x-max-length", Value::I64(1)),
            ("x-overflow", text("reject-publish-dlx")),
        ]),
        declare(&[
            ("x-message-ttl", Value::I64(900)),
            ("x-expires", Value::I64(90_000)),
            ("x-max-length-bytes", Value::I64(99)),
            ("x-dead-letter-exchange", text("amq.topic")),
            ("x-dead-letter-routing-key", text("dead")),
        ]),
        declare(&[
            ("x-queue-type", text("quorum")),
            ("x-delivery-limit", Value::I64(1)),
            ("x-single-active-consumer", Value::Bool(1)),
            ("x-dead-letter-exchange", text("")),
        ]),
    ];
    let death = with_table(b"F", &[("queue", text("q")), ("reason", text("expired")), ("count", Value::I64(1))]);
    let headers = [
        ("k", text("v")),
        ("n", Value::F64(1.5)),
        ("d", Value::Decimal { scale: 2, value: 7 }),
        ("CC", Value::Array(Array::from_validated(b"S\0\0\0\x03a.b"))),
        ("x-death", Value::Array(Array::from_validated(&death))),
    ];
    let rest = b"\x02\x02\x01c\x01r\x03900\x01m\0\0\0\0\0\0\0\x01\x01t\x05guest\x01a";
    let properties = &[&with_table(b"\xbf\xf8\x01t", &headers)[..], rest].concat()[..];
    let (to_queue, to_topic) = (&b"\0\x3c\0\x28\0\0\0\x01q\x01"[..], &b"\0\x3c\0\x28\0\0\x09amq.topic\x03a.b\0"[..]);
    let consume = with_table(b"\0\x3c\0\x14\0\0\x01q\x01c\0", &[("x-priority", Value::I64(1))]);
    let mut seeds = Vec::new();
    for declare in &declarations {
        let start = [
            (0, LOGIN, &[][..]),
            (0, METHOD, declare),
            (0, METHOD, b"\0\x55\0\x0a\0"),
            (0, METHOD, to_queue),
            (0, CONTENT, properties),
        ];
        let endings: [&[(u8, u8, &[u8])]; 3] = [
            &[
                (1, LOGIN, b""),
                (1, METHOD, b"\0\x3c\0\x0a\0\0\0\0\0\x01\0"),
                (1, METHOD, &consume),
                (1, METHOD, b"\0\x3c\0\x78\0\0\0\0\0\0\0\x01\x02"),
                (1, METHOD, b"\0\x3c\0\x5a\0\0\0\0\0\0\0\x02\0"),
                (1, BURST, b"\0\x3c\0\x6e\x01\xfd\0\x3c\0\x1e\x01c\0\xfd\0\x14\0\x14\x01"),
            ],
            &[(0, METHOD, to_queue), (0, LARGE_CONTENT, b"\x10\0\x02"), (0, HANG_UP, b""), (0, WAIT, b"\x05")],
            &[
                (0, CUT_POWER, b""),
                (0, LOGIN, b""),
                (0, METHOD, b"\0\x3c\0\x46\0\0\x01q\0"),
                (0, METHOD, b"\0\x3c\0\x50\0\0\0\0\0\0\0\x01\x01"),
                (0, BURST, b"\0\x32\0\x1e\0\0\x01q\0\xfd\0\x32\0\x28\0\0\x01q\0\xfd\0\x14\0\x28\0\xc8\0\0\0\0\0"),
            ],
        ];
        seeds.extend(endings.map(|ending| seed(&[&start, ending].concat())));
    }
    let matching = [("x-match", text("any")), ("k", text("v"))];
    seeds.push(seed(&[
        (0, LOGIN, b""),
        (0, METHOD, &declarations[0]),
        (
            0,
            METHOD,
            &with_table(b"\0\x28\0\x0a\0\0\x01e\x07headers\x02", &[("alternate-exchange", text("amq.fanout"))]),
        ),
        (0, METHOD, &with_table(b"\0\x32\0\x14\0\0\x01q\x01e\0\0", &matching)),
        (0, METHOD, &with_table(b"\0\x28\0\x1e\0\0\x01e\x09amq.topic\x03*.#\0", &[])),
        (0, METHOD, b"\0\x5a\0\x0a"),
        (0, METHOD, to_topic),
        (0, CONTENT, properties),
        (0, BURST, b"\0\x5a\0\x14\xfd\0\x5a\0\x1e"),
        (0, METHOD, &with_table(b"\0\x32\0\x32\0\0\x01q\x01e\0", &matching)),
        (0, METHOD, b"\0\x28\0\x14\0\0\x01e\0"),
    ]));
    seeds.push(seed(&[
        (0, LOGIN, b""),
        (0, METHOD, &with_table(b"\0\x3c\0\x14\0\0\x15amq.rabbitmq.reply-to\0\x02", &[])),
        (0, METHOD, to_topic),
        (0, CONTENT, b"\x02\0\x15amq.rabbitmq.reply-to"),
        (0, METHOD, &with_table(b"\0\x32\0\x0a\0\0\0\x0c", &[])),
    ]));
    let on = |channel: u8, payload: &[u8]| [&[1, channel], payload].concat();
    seeds.push(seed(&[
        (0, RAW, PROTOCOL_HEADER),
        (0, FRAME, &on(0, START_OK)),
        (0, FRAME, &on(0, TUNE_OK)),
        (0, FRAME, &on(0, OPEN)),
        (0, FRAME, &on(2, OPEN_CHANNEL)),
        (0, FRAME, &on(2, to_topic)),
        (0, FRAME, b"\x02\x02\0\x3c\0\0\0\0\0\0\0\0\0\x02\0\0"),
        (0, FRAME, b"\x03\x02a"),
        (0, FRAME, b"\x08\0"),
        (0, FRAME, b"\x03\x02b"),
        (0, FRAME, &on(0, b"\0\x0a\0\x32\0\xc8\0\0\0\0\0")),
    ]));
    seeds
}
