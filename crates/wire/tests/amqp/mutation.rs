//! No bytes make a parser panic, and what is accepted is written back unchanged.

use corelane_wire::amqp::{self, ContentHeader, Method, Properties, Table};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{EVERY_TYPE, seeded, written};

/// Legal payloads. Random bytes seldom get past the first field.
fn payloads() -> Vec<Vec<u8>> {
    let table = [&(EVERY_TYPE.len() as u32).to_be_bytes(), EVERY_TYPE].concat();
    vec![
        EVERY_TYPE.to_vec(),
        b"\0\x3c\0\x28\0\0\x01e\x03key\x01".to_vec(),
        [&b"\0\x32\0\x14\0\0\x01q\x01e\x01k\0"[..], &table].concat(),
        [&b"\0\x0a\0\x0b"[..], &table, b"\x05PLAIN\0\0\0\x04\0u\0p\x02en"].concat(),
        [&b"\0\x3c\0\0\0\0\0\0\0\0\0\x05\xb8\x40\x01t"[..], &table, b"\x02\x09\0\0\0\0\0\0\0\x01"].concat(),
    ]
}

/// Whether any parser accepted the payload.
fn parse_every_way(bytes: &[u8]) -> bool {
    let _ = (amqp::frame(bytes, 0), Method::parse(bytes), amqp::raw_table(bytes), amqp::qos_prefetch_size(bytes));
    let fields = written(|out| {
        Table::from_validated(bytes).iter().for_each(|(name, value)| amqp::write_field(out, name, value));
    });
    let table = Table::parse(bytes).map(|_| assert_eq!(fields, bytes));
    let header = ContentHeader::parse(bytes).map(|header| {
        assert_eq!(written(|out| Properties::parse(header.properties).unwrap().write(out)), header.properties);
    });
    let method = amqp::parse_method(bytes).map(|method| {
        assert_eq!(crate::payload(&written(|out| amqp::write_method(out, 1, &method)))[..4], bytes[..4]);
    });
    table.or(header).or(method).is_ok()
}

#[test]
fn payloads_cut_short() {
    for payload in payloads() {
        assert!(parse_every_way(&payload), "{payload:x?}");
        for len in 0..payload.len() {
            parse_every_way(&payload[..len]);
        }
    }
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn arbitrary_bytes(bytes: Vec<u8>) {
        parse_every_way(&bytes);
    }

    #[test]
    fn arbitrary_fields_of_any_method(class in 1..10u8, method in 1..13u8, reply in 0..2u8, fields: Vec<u8>) {
        parse_every_way(&[&[0, class * 10, 0, method * 10 + reply][..], &fields].concat());
    }

    #[test]
    fn mutated_payloads(mut bytes in select(payloads()), edits in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        parse_every_way(&bytes);
    }
}
