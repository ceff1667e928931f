//! Damage to the files of a real store, and what a store or a whole router makes of them.
//!
//! The first byte picks the directory, and whether checksums are repaired so that the damage reaches the parsers. Each
//! [`EDIT_BYTES`] after it are one edit. The whole input is also decoded as a stored message.
#![no_main]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use corelane_core::{Message, Protocol};
use corelane_fuzz::router::Router;
use corelane_fuzz::{amqp, mqtt};
use corelane_store::{Batch, FakeDisk, LogId, Loss, Options, Store};
use corelane_wire::amqp::Value;

const OF_ROUTER: u8 = 1;
const REPAIRED: u8 = 2;
const EDIT_BYTES: usize = 5;
const MOST_EDITS: usize = 12;
const LOGS: u64 = 3;
const JOURNAL_START: usize = 16;
const FRAME_HEAD_BYTES: usize = 28;
const BLOCK_HEAD_BYTES: usize = 8;

static STORE_DISK: LazyLock<(FakeDisk, Contents)> = LazyLock::new(|| {
    let disk = used_store();
    let contents = open_and_read(&disk.fork()).1;
    (disk, contents)
});
static ROUTER_DISK: LazyLock<FakeDisk> = LazyLock::new(used_router);

libfuzzer_sys::fuzz_target!(init: corelane_fuzz::sow("recovery", seeds()), |input: &[u8]| {
    check_message(input);
    let Some((&mode, edits)) = input.split_first() else { return };
    let is_repaired = mode & REPAIRED != 0;
    match mode & OF_ROUTER {
        0 => check_store(&damaged(&STORE_DISK.0, edits, is_repaired), is_repaired),
        _ => check_router(&damaged(&ROUTER_DISK, edits, is_repaired), is_repaired),
    }
});

fn check_message(bytes: &[u8]) {
    let Some(message) = Message::decode(bytes) else { return };
    let encoded = message.encode();
    let again = Message::decode(&encoded).unwrap();
    assert_eq!(format!("{again:?}"), format!("{:?}", Message { subscription_ids: &[], ..message }));
}

fn damaged(whole: &FakeDisk, edits: &[u8], is_repaired: bool) -> FakeDisk {
    let disk = whole.fork();
    let names: Vec<_> = whole.files().into_iter().map(|(name, _)| name).collect();
    // Without its format file a directory may rightly be refused.
    let names: Vec<_> = names.iter().filter(|name| !["format", "reserve"].contains(&name.as_str())).collect();
    let mut files = BTreeMap::new();
    for &[file, kind, high, low, byte] in edits.as_chunks::<EDIT_BYTES>().0.iter().take(MOST_EDITS) {
        let name = names[usize::from(file) % names.len()];
        let twin = name.strip_suffix(".a").map(|stem| format!("{stem}.b"));
        for name in [name.clone()].into_iter().chain(twin) {
            let bytes = files.entry(name).or_insert_with_key(|name| Some(whole.contents(name)));
            edit(bytes, kind, u16::from_be_bytes([high, low]).into(), byte);
        }
    }
    for (name, bytes) in files {
        match bytes {
            Some(bytes) if is_repaired => disk.set_contents(&name, repaired(&name, &whole.contents(&name), bytes)),
            Some(bytes) => disk.set_contents(&name, bytes),
            None => disk.lose_file(&name),
        }
    }
    disk
}

fn edit(file: &mut Option<Vec<u8>>, kind: u8, at: usize, byte: u8) {
    let Some(bytes) = file.as_mut().filter(|bytes| !bytes.is_empty()) else { return };
    let at = at % bytes.len();
    let run = &mut bytes[at..];
    match kind % 16 {
        0 => *file = None,
        1 => bytes.truncate(at),
        2 => run.iter_mut().take(byte.into()).for_each(|old| *old = 0),
        // The largest numbers, of fixed width and as a varint.
        3 => run.iter_mut().take(usize::from(byte % 10)).for_each(|old| *old = 0xFF),
        4 => run.iter_mut().zip([0xFF; 9].into_iter().chain([byte % 2])).for_each(|(old, new)| *old = new),
        5..8 => run[0] ^= 1 << (byte % 8),
        _ => run[0] = byte,
    }
}

/// Gives each frame or block of the `whole` file the checksum of what is now in its place.
fn repaired(name: &str, whole: &[u8], mut bytes: Vec<u8>) -> Vec<u8> {
    let is_journal = name == "journal";
    let (mut at, head_bytes, len_at) =
        if is_journal { (JOURNAL_START, FRAME_HEAD_BYTES, 8) } else { (0, BLOCK_HEAD_BYTES, 0) };
    let number: u64 = name.split(['-', '.']).nth(1).and_then(|digits| digits.parse().ok()).unwrap_or(0);
    while let Some(len) = whole.get(at + len_at..).and_then(<[u8]>::first_chunk)
        && let Some(item) = bytes.get_mut(at..at + head_bytes + u32::from_le_bytes(*len) as usize)
    {
        let (head, payload) = item.split_at_mut(head_bytes);
        let (fields, checksum) = head.split_at_mut(head_bytes - 4);
        let (number, offset) = (number.to_le_bytes(), (at as u64).to_le_bytes());
        let covered: [&[u8]; 3] = if is_journal { [&offset, fields, payload] } else { [&number, &offset, payload] };
        checksum.copy_from_slice(&crc32fast::hash(&covered.concat()).to_le_bytes());
        at += item.len();
    }
    bytes
}

#[derive(Debug, Default, PartialEq)]
struct Contents {
    records: BTreeMap<(LogId, u64), Vec<u8>>,
    keys: BTreeMap<Vec<u8>, Vec<u8>>,
}

fn record(seq: u64) -> Vec<u8> {
    seq.to_le_bytes().repeat(if seq % 20 == 7 { 70 } else { 1 })
}

fn commit(store: &mut Store<FakeDisk>, fill: impl FnOnce(&mut Batch)) -> Batch {
    let mut batches = [Batch::default()];
    fill(&mut batches[0]);
    store.commit(&mut batches).unwrap();
    let [batch] = batches;
    batch
}

/// Two files of logs, two runs of keys, and a journal. Each opening makes a checkpoint.
fn used_store() -> FakeDisk {
    let disk = FakeDisk::new(1);
    for seqs in [0..20, 20..40, 40..48] as [Range<u64>; 3] {
        let mut store = Store::open(disk.clone(), Options::tiny()).unwrap().0;
        for seq in seqs {
            commit(&mut store, |batch| {
                batch.append(&[&record(seq)], 1);
                (0..=seq % LOGS).for_each(|log| batch.place(LogId(log), seq, &[log as u8], seq % 9 > 0));
                batch.settle(LogId(seq % 2), seq / 2..seq / 2 + seq % 3);
                match seq % 8 {
                    0 => batch.delete(&[2, seq as u8 / 2]),
                    1 => batch.delete_prefix(&[seq as u8 / 8]),
                    2..5 => batch.put(&[seq as u8 % 8, seq as u8], b"value"),
                    _ => {}
                }
            });
        }
        store.close().unwrap();
    }
    disk
}

fn open_and_read(disk: &FakeDisk) -> (Store<FakeDisk>, Contents) {
    let (mut store, recovered) = Store::open(disk.clone(), Options::tiny()).unwrap();
    let mut contents = Contents { keys: recovered.entries, ..Contents::default() };
    for state in recovered.logs {
        let batch = commit(&mut store, |batch| batch.read(state.log, 0, usize::MAX, 0));
        let entries: Vec<_> = batch.pages().flat_map(|page| page.entries()).collect();
        assert!(entries.is_sorted_by(|a, b| a.seq < b.seq) && entries.iter().all(|entry| entry.seq < state.next_seq));
        contents.records.extend(entries.iter().map(|entry| ((state.log, entry.seq), entry.record.to_vec())));
    }
    assert!((0..10_000).any(|_| !store.maintain().unwrap()), "maintenance never ends");
    (store, contents)
}

fn check_store(disk: &FakeDisk, is_repaired: bool) {
    let has_whole_journal = disk.files().iter().any(|(name, _)| name == "journal")
        && disk.contents("journal") == STORE_DISK.0.contents("journal");
    let (mut store, mut found) = open_and_read(disk);
    if !is_repaired {
        assert!(found.records.iter().all(|((_, seq), bytes)| *bytes == record(*seq)), "a corrupt record was read");
        assert!(found.keys.values().all(|value| value == b"value"), "a corrupt value was read");
        // Damage to the end of the journal can look like a torn tail.
        let is_reported = store.take_damage().iter().any(|damage| damage.loss != Loss::Nothing);
        assert!(found == STORE_DISK.1 || is_reported || !has_whole_journal, "a loss was not reported");
    }
    // The store works again, and what it has recovered stays.
    let (log, seq) = (LogId(u64::from(u32::MAX) + 77), 5);
    commit(&mut store, |batch| {
        batch.drop_log(log);
        batch.append(&[&record(seq)], 1);
        batch.place(log, seq, &[], true);
    });
    store.close().unwrap();
    let (mut store, again) = open_and_read(disk);
    assert_eq!(again.records.get(&(log, seq)), Some(&record(seq)));
    found.records.insert((log, seq), record(seq));
    assert!(is_repaired || again == found, "a second start found something else");
    again.records.keys().for_each(|&(log, seq)| drop(commit(&mut store, |batch| batch.settle(log, seq..seq + 1))));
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
