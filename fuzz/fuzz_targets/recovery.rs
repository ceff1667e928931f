//! Damage to the files of a real store, and what a store or a whole router makes of them.
//!
//! The first byte picks the directory, and whether checksums are repaired so that the damage reaches the parsers. Edits
//! follow. The whole input is also decoded as a stored message.
#![no_main]

#[path = "../../crates/store/tests/store/tampering.rs"]
mod tampering;

use std::sync::LazyLock;

use corelane_core::{Message, Protocol};
use corelane_fuzz::router::Router;
use corelane_fuzz::{amqp, mqtt};
use corelane_store::FakeDisk;
use corelane_wire::amqp::Value;
use tampering::{check_store, damaged};

const OF_ROUTER: u8 = 1;
const REPAIRED: u8 = 2;

static ROUTER_DISK: LazyLock<FakeDisk> = LazyLock::new(used_router);

libfuzzer_sys::fuzz_target!(init: corelane_fuzz::sow("recovery", seeds()), |input: &[u8]| {
    check_message(input);
    let Some((&mode, edits)) = input.split_first() else { return };
    let is_repaired = mode & REPAIRED != 0;
    match mode & OF_ROUTER {
        0 => check_store(edits, is_repaired),
        _ => check_router(&damaged(&ROUTER_DISK, edits, is_repaired), is_repaired),
    }
});

fn check_message(bytes: &[u8]) {
    let Some(message) = Message::decode(bytes) else { return };
    let encoded = message.encode();
    let again = Message::decode(&encoded).unwrap();
    assert_eq!(format!("{again:?}"), format!("{:?}", Message { subscription_ids: &[], ..message }));
}

const DEVICE: &[u8] =
    b"\x10\0\x04MQTT\x05\x2c\0\0\x08\x11\0\0\x09\0\x21\0\x02\0\x01k\x05\x18\0\0\0\x05\0\x03a/w\0\x04body";

/// A kept session with a will, a group and messages in flight, a retained message, and a queue with priorities.
fn used_router() -> FakeDisk {
    let disk = FakeDisk::new(1);
    let rules = [("x-max-priority", Value::U8(2)), ("x-dead-letter-exchange", Value::String(b"e"))];
    let topology = [
        amqp::with_table(b"\0\x28\0\x0a\0\0\x01e\x05topic\x02", &[]),
        amqp::with_table(b"\0\x32\0\x0a\0\0\x01q\x02", &rules),
        amqp::with_table(b"\0\x32\0\x14\0\0\x01q\x09amq.topic\x03a.*\0", &[]),
    ];
    let properties = [&amqp::with_table(b"\x39\0", &[("k", Value::U8(1))])[..], b"\x02\x01\x0599000"].concat();
    for packet_id in [1, 2] {
        let mut router = Router::start(&disk, 2);
        let (device, worker) = (router.connect(Protocol::Mqtt), router.connect(Protocol::Amqp));
        router.send(worker, &amqp::login());
        topology.iter().for_each(|payload| router.send(worker, &amqp::method(1, payload)));
        let subscribe = b"\x82\0\x01\x02\x0b\x07\0\x03a/#\x02\0\x0c$share/g/a/+\x01";
        let publish = [b"\x35\0\x03a/b\0", &[packet_id][..], b"\x07\x26\0\x01k\0\x01vbody"].concat();
        [DEVICE, subscribe, &publish].into_iter().for_each(|packet| router.send(device, &mqtt::framed(packet)));
        router.send(worker, &amqp::method(1, b"\0\x3c\0\x28\0\0\x09amq.topic\x03a.c\0"));
        router.send(worker, &amqp::content(1, &properties, b"body"));
        assert!(router.clients.iter().all(|client| client.is_open));
    }
    disk
}

fn check_router(disk: &FakeDisk, is_repaired: bool) {
    let mut router = Router::start(disk, 2);
    let (device, worker) = (router.connect(Protocol::Mqtt), router.connect(Protocol::Amqp));
    router.send(device, &mqtt::framed(DEVICE));
    router.send(worker, &amqp::login());
    router.send(worker, &amqp::method(1, &amqp::with_table(b"\0\x3c\0\x14\0\0\x01q\x01c\0", &[])));
    router.send(worker, &amqp::method(1, b"\0\x3c\0\x78\0\0\0\0\0\0\0\0\x01"));
    for packet_id in 1..8 {
        router.send(device, &[0x62, 0x40, 0x50, 0x70].map(|kind| [kind, 2, 0, packet_id]).concat());
    }
    router.send(device, &mqtt::framed(b"\x82\0\x01\0\0\x01#\0"));
    router.send(device, &mqtt::framed(b"\x32\0\x03a/b\0\x09\0body"));
    router.hang_up(device);
    router.wait(10_000_000);
    for client in router.clients.iter().filter(|_| !is_repaired) {
        assert!(client.bodies().iter().all(|body| body == b"body"), "a corrupt body was delivered");
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let message = Message { trail: &[1; 8], ..Message::new(Protocol::Mqtt, b"a/b", b"body") };
    let edits = (0..4).flat_map(|mode| (0..10).map(move |file| vec![mode, file, 8, 0, 50, 1]));
    edits.chain([message.encode()]).collect()
}
