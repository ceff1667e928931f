//! `fixtures/format-1` is a data directory with one of everything, which every later release must find whole.
//!
//! It is never written again. `fill` is how it was made, and nothing in it expires within a century.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::AMQPValue;
use mqttbytes::QoS;
use serde_json::Value;

use crate::rig::amqp::{Amqp, encode, method, table};
use crate::rig::link::Link;
use crate::rig::mqtt::{Mqtt, retained};
use crate::rig::router::{Launch, Router};
use crate::rig::{PATIENCE, eventually};

const DEFINITIONS: &str = include_str!("fixtures/format-1.json");
/// Large enough to be stored once for the two queues that take it.
const LARGE: &[u8] = &[b'x'; 600];

// MQTT 5 packets, without their lengths. Each interval is about 135 years, and sessions never expire.
const METER: &[u8] = b"\x10\0\x04MQTT\x05\0\0\0\x05\x11\xff\xff\xff\xff\0\x05meter";
const SENSOR_WITH_WILL: &[u8] = b"\x10\0\x04MQTT\x05\x0c\0\0\x05\x11\xff\xff\xff\xff\0\x06sensor\
    \x0a\x18\xff\0\0\0\x02\xff\0\0\0\0\x0bwill/sensor\0\x04gone";
/// It takes one message at a time.
const READER: &[u8] = b"\x10\0\x04MQTT\x05\0\0\0\x08\x11\xff\xff\xff\xff\x21\0\x01\0\x06reader";
const PUBLISHER: &[u8] = b"\x10\0\x04MQTT\x05\x02\0\0\0\0\x09publisher";
/// At QoS 2, with No Local, Retain As Published and subscription id 7.
const SUBSCRIBE: &[u8] = b"\x82\0\x01\x02\x0b\x07\0\x07plant/#\x0e";
const USER_PROPERTY: &[u8] = b"\x26\0\x04unit\0\x01C";
const UNRELEASED: &[u8] = b"\x34\0\x09site/once\0\x09\0once";

#[test]
fn a_directory_of_format_1_is_found_whole() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/faults/fixtures/format-1");
    for kind in ["format", "journal", "manifest.a", "manifest.b", "logs-", "keys-"] {
        assert!(files(&fixture).iter().any(|file| file.file_name().unwrap().to_string_lossy().starts_with(kind)));
    }
    expect_whole(&fixture);
}

/// Leaves its directory in `target/tmp`, where the fixture of a new format comes from.
#[test]
#[ignore = "only needed for a new format"]
fn a_directory_that_is_written_now_is_found_whole() {
    let (launch, kept) = (Launch::new(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-fixture"));
    fill(&launch);
    _ = fs::remove_dir_all(&kept);
    copy(&launch.data_dir(), &kept);
    // The zeros that are written ahead of the journal's frames would be most of the fixture.
    let journal = fs::read(kept.join("journal")).unwrap();
    let len = journal.iter().rposition(|byte| *byte != 0).unwrap() + 64;
    fs::write(kept.join("journal"), &journal[..len.min(journal.len())]).unwrap();
    expect_whole(&kept);
}

/// Each start moves the journal into files of logs and keys, so what the last run does is in the journal alone.
fn fill(launch: &Launch) {
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let launch = with_routes(launch, peer.local_addr().unwrap(), false).flag("shards", "1");

    let router = launch.start();
    router.command("definitions import -").input(DEFINITIONS).succeeds();
    router.command("user add argon2 secret --tags monitoring").succeeds();
    router.command("user add departed secret").succeeds();
    Mqtt::leave_session(&router, "crew", "$share/crew/jobs/#");
    Mqtt::leave_session(&router, "departed", "site/#");
    Device::connect(&router, SENSOR_WITH_WILL);
    let (mut worker, mut device) = (Amqp::connect(&router), Mqtt::clean(&router, ""));
    worker.publish("", "classic", "settled");
    publish(&mut worker, "classic", every_property(), "delivered");
    publish(&mut worker, "classic", BasicProperties::default(), "transient");
    publish(&mut worker, "quorum", BasicProperties::default(), "transient, but kept");
    publish(&mut worker, "priority", persistent().with_priority(1), "low");
    device.publish("site/large", LARGE);
    device.publish("jobs/a", "first job");
    device.publish("up/a", "for the peer");
    device.publish_all([retained("state/archived", "on"), retained("state/cleared", "on")]);
    leave_replay_unfinished(&router);
    drop((worker, device));
    router.stop();

    let router = launch.start();
    router.command("user delete departed").succeeds();
    router.command("session delete departed").succeeds();
    let mut worker = Amqp::connect(&router);
    worker.call(method!(Basic, basic::Get { queue: "classic".into(), no_ack: true }));
    drop(worker);
    router.stop();

    let router = launch.start();
    let (mut worker, mut device) = (Amqp::connect(&router), Mqtt::clean(&router, ""));
    worker.call(method!(Basic, basic::Get { queue: "classic".into(), no_ack: false }));
    publish(&mut worker, "priority", persistent().with_priority(5), "high");
    device.publish("jobs/b", "second job");
    device.publish_all([retained("state/journaled", "off"), retained("state/cleared", "")]);
    leave_messages_in_flight(&router);
    drop((worker, device));
    router.stop();
}

/// One more than a replay takes before it waits for the session to read them.
fn replayed_topics() -> impl Iterator<Item = String> {
    (0..1025).map(|number| format!("m/{number:03x}"))
}

fn leave_replay_unfinished(router: &Router) {
    Mqtt::clean(router, "").publish_all(replayed_topics().map(|topic| retained(&topic, "-")));
    let mut reader = Device::connect(router, READER);
    reader.call(b"\x82\0\x01\0\0\x03m/#\x01");
    reader.next();
}

fn leave_messages_in_flight(router: &Router) {
    let (mut meter, mut publisher) = (Device::connect(router, METER), Device::connect(router, PUBLISHER));
    meter.call(SUBSCRIBE);
    meter.call(UNRELEASED);
    for packet in [b"\x32\0\x07plant/a\0\x01\0a", b"\x34\0\x07plant/b\0\x02\0b", b"\x34\0\x07plant/c\0\x03\0c"] {
        publisher.call(packet);
        meter.next();
    }
    assert_eq!(meter.call(b"\x50\0\x02"), b"\x62\0\x02");
    meter.send(b"\xe0");
    meter.0.rest();
    publisher.call(&[b"\x33\0\x07plant/d\0\x04\x0f\x02\xff\0\0\0", USER_PROPERTY, b"d"].concat());
}

fn expect_whole(directory: &Path) {
    let (launch, peer) = (Launch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    copy(directory, &launch.data_dir());
    let router = with_routes(&launch, peer.local_addr().unwrap(), true).start();
    expect_outbox(&peer, &files(directory).iter().flat_map(|file| fs::read(file).unwrap()).collect::<Vec<_>>());
    expect_definitions(&router);
    expect_messages_in_flight(&router);
    expect_subscriptions(&router);
    expect_queues(&router);
    assert!(!router.log().contains("ERROR"), "{}", router.log());
}

/// The link's client id and the message's trail are random, and so are looked for in the `stored` bytes.
fn expect_outbox(peer: &TcpListener, stored: &[u8]) {
    let mut socket = None;
    peer.set_nonblocking(true).unwrap();
    eventually("the link to dial", || {
        socket = peer.accept().ok();
        socket.is_some()
    });
    let (mut socket, mut heard) = (socket.unwrap().0, Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(b"\x20\x03\0\0\0").unwrap();
    while find(&heard, b"for the peer").is_none() {
        let mut head = [0; 2];
        socket.read_exact(&mut head).unwrap();
        let mut body = vec![0; head[1].into()];
        socket.read_exact(&mut body).unwrap();
        if let [kind @ (0x82 | 0xa2), _] = head {
            socket.write_all(&[kind + 0x0e, 4, body[0], body[1], 0, 0]).unwrap();
        }
        heard.extend(body);
    }
    let client_id = &heard[find(&heard, b"corelane").unwrap()..][..20];
    assert!(find(stored, client_id).is_some(), "the link has a new client id");
    let digits = &heard[find(&heard, b"x-corelane-via").unwrap() + 16..][..16];
    let first_mark = u64::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap().to_be_bytes();
    assert!(find(stored, &first_mark).is_some(), "the message has lost its trail");
}

fn expect_definitions(router: &Router) {
    let export: Value = serde_json::from_str(&router.command("definitions export").succeeds()).unwrap();
    for (section, entries) in serde_json::from_str::<Value>(DEFINITIONS).unwrap().as_object().unwrap() {
        for entry in entries.as_array().unwrap() {
            let found = export[section].as_array().unwrap();
            assert!(found.iter().any(|found| includes(found, entry)), "{entry} is not among {found:?}");
        }
    }
    for user in ["argon2", "sha256", "sha512", "md5"] {
        router.command("status --password secret -u").arg(user).succeeds();
    }
    assert!(!export.to_string().contains("departed"));
    assert!(!Mqtt::kept(router, "departed").session_present);
}

fn expect_messages_in_flight(router: &Router) {
    let mut meter = Device::connect(router, METER);
    let mut resent = [meter.next(), meter.next(), meter.next()];
    resent.sort();
    assert_eq!(
        resent,
        [&b"\x3a\0\x07plant/a\0\x01\x02\x0b\x07a"[..], b"\x3c\0\x07plant/c\0\x03\x02\x0b\x07c", b"\x62\0\x02"]
    );
    let waiting = meter.next();
    assert!(waiting.starts_with(b"\x33\0\x07plant/d") && waiting.ends_with(b"d"), "{}", waiting.escape_ascii());
    assert!(find(&waiting, USER_PROPERTY).is_some());
    let mut packet = bytes::BytesMut::from(&[&[waiting[0], waiting.len() as u8 - 1], &waiting[1..]].concat()[..]);
    let Ok(mqttbytes::v5::Packet::Publish(waiting)) = mqttbytes::v5::read(&mut packet, usize::MAX) else { panic!() };
    assert!(waiting.properties.unwrap().message_expiry_interval.is_some_and(|seconds| seconds > 1 << 30));

    // `expect_queues` finds it once.
    assert!(meter.call(&[&[0x3c], &UNRELEASED[1..]].concat()).starts_with(b"\x50\0\x09"));
    assert_eq!(meter.call(b"\x62\0\x09"), b"\x70\0\x09");

    // Its own message does not come back, and another's does, with the subscription's options.
    meter.call(b"\x32\0\x07plant/e\0\x0a\0e");
    Device::connect(router, PUBLISHER).send(b"\x31\0\x07plant/f\0f");
    assert_eq!(meter.next(), b"\x31\0\x07plant/f\x02\x0b\x07f");
}

fn expect_subscriptions(router: &Router) {
    let mut crew = Mqtt::kept(router, "crew");
    assert_eq!([crew.receive_text(), crew.receive_text()], ["first job", "second job"]);

    let mut reader = Mqtt::kept(router, "reader");
    replayed_topics().for_each(|topic| assert_eq!(reader.receive().topic, topic));

    let mut watcher = Mqtt::clean(router, "").subscribed("state/#", QoS::AtLeastOnce);
    assert_eq!([watcher.receive_text(), watcher.receive_text()], ["on", "off"]);
    watcher.subscribe("will/#", QoS::AtLeastOnce);
    router.command("session delete sensor").succeeds();
    assert_eq!(watcher.receive_text(), "gone");
}

fn expect_queues(router: &Router) {
    let mut worker = Amqp::connect(router);
    assert_eq!(worker.ready_count("classic"), 3);
    worker.consume("classic", 10);
    let [first, second, third] = [(); 3].map(|()| worker.receive());
    assert_eq!((first.method.redelivered, first.properties, first.body), (true, every_property(), "delivered".into()));
    assert_eq!((second.method.redelivered, second.method.routing_key.as_str()), (false, "site.large"));
    assert_eq!([second.body, third.body], [LARGE, b"once"]);
    assert_eq!(worker.drain("quorum"), [b"transient, but kept"]);
    assert_eq!(worker.drain("priority"), ["high", "low"].map(str::as_bytes));
    assert_eq!(worker.drain("copy"), [LARGE, b"once"]);

    // What arguments and policies mean is stored beside their text.
    worker.publish("by-topic", "a.b", "by a policy's alternate");
    worker.publish("by-header", "", "by an argument's alternate");
    worker.publish_all("", "capped", ["pushed out".into(), "stays".into()]);
    worker.publish("", "limited", "stays");
    worker.send_publish("", "limited", b"refused");
    worker.read_until(|worker| !worker.nacked.is_empty());
    worker.consume("spilled", 10);
    let mut spilled = [(); 4].map(|()| String::from_utf8(worker.receive().body).unwrap());
    spilled.sort();
    assert_eq!(spilled, ["by a policy's alternate", "by an argument's alternate", "pushed out", "refused"]);
}

/// A link shows trails only if some route takes messages from a link.
fn with_routes(launch: &Launch, peer: SocketAddr, is_link_enabled: bool) -> Launch {
    let text = format!(
        "link.peer = {{ url = 'mqtt://{peer}', mqtt_version = '5', enabled = {is_link_enabled} }}\n\
         route.up = {{ from = {{ topic = 'up/#' }}, to = {{ link = 'peer' }} }}\n\
         route.down = {{ from = {{ link = 'peer', topic = 'down' }}, to = {{ topic = 'down' }} }}"
    );
    let path = launch.data_dir().with_file_name("corelane.toml");
    fs::write(&path, text).unwrap();
    launch.clone().flag("config", path)
}

fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

/// But for `expiration`, which cannot be long enough.
fn every_property() -> BasicProperties {
    persistent()
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_headers(table([("line", AMQPValue::LongInt(7)), ("ok", AMQPValue::Boolean(true))]))
        .with_priority(3)
        .with_correlation_id("c".into())
        .with_reply_to("r".into())
        .with_message_id("m".into())
        .with_timestamp(1_700_000_000)
        .with_type("t".into())
        .with_user_id("guest".into())
        .with_app_id("a".into())
}

fn publish(worker: &mut Amqp, queue: &str, properties: BasicProperties, body: &str) {
    worker.published += 1;
    worker.unconfirmed.insert(worker.published);
    worker.send(method!(Basic, basic::Publish { routing_key: queue.into(), ..Default::default() }));
    let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties };
    worker.link.send(&[encode(&AMQPFrame::Header(1, header)), encode(&AMQPFrame::Body(1, body.into()))].concat());
    worker.read_until(|worker| worker.unconfirmed.is_empty());
}

/// An MQTT 5 client that speaks in packets of under 128 bytes, each without its length.
struct Device(Link);

impl Device {
    fn connect(router: &Router, connect: &[u8]) -> Self {
        let mut device = Self(Link::tcp(router.address("MQTT")));
        assert!(matches!(device.call(connect)[..], [0x20, _, 0, ..]));
        device
    }

    fn send(&mut self, packet: &[u8]) {
        self.0.send(&[&[packet[0], packet.len() as u8 - 1], &packet[1..]].concat());
    }

    fn next(&mut self) -> Vec<u8> {
        let packet = self.0.next(|input| Some(2 + usize::from(*input.get(1)?))).unwrap();
        [&packet[..1], &packet[2..]].concat()
    }

    fn call(&mut self, packet: &[u8]) -> Vec<u8> {
        self.send(packet);
        self.next()
    }
}

/// Without the reserve, which holds no data.
fn files(directory: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|file| !file.ends_with("reserve")).collect()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for file in files(from) {
        fs::write(to.join(file.file_name().unwrap()), fs::read(file).unwrap()).unwrap();
    }
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// Objects may have more members than were asked for.
fn includes(found: &Value, wanted: &Value) -> bool {
    match wanted.as_object() {
        Some(members) => members.iter().all(|(name, member)| includes(&found[name], member)),
        None => found == wanted,
    }
}
