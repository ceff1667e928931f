//! What the `recovery` fuzz target found behind good checksums, put there through the store's own interface.

use corelane_core::keys::{self, Key, Part};
use corelane_core::{QueueKind, QueueSpec};
use corelane_store::{Batch, Directory, Options, Store};

use crate::rig::amqp::{Amqp, table};
use crate::rig::router::Launch;

#[test]
fn impossible_numbers_in_the_store_cost_only_their_own_entries() {
    let launch = Launch::new();
    Amqp::connect(&launch.start()).declare("other", table([]));

    let mut batch = Batch::default();
    let mut put_queue = |name: &str, store_id: u64, kind| {
        let (key, spec) = (Key::Queue { vhost: "/", name: name.as_bytes() }, QueueSpec::default());
        let value = (store_id, QueueSpec { kind, durable: true, ..spec });
        batch.put(&keys::encode(&key, Vec::new()), &keys::encode(&value, Vec::new()));
    };
    put_queue("light", 1, QueueKind::Classic);
    put_queue("same-id", 1, QueueKind::Classic);
    put_queue("huge-id", u64::MAX, QueueKind::Classic);
    put_queue("sessionless", 2, QueueKind::Session);
    put_queue("huge-seq", 3, QueueKind::Classic);
    let marks = Key::Owned { store_id: 1, part: Part::Delivered };
    batch.put(&keys::encode(&marks, Vec::new()), &keys::encode(&vec![1u64 << 60], Vec::new()));
    // An AMQP message with no names, not even the flags of its properties, and a weight that understates its body.
    batch.append(&[b"\x01\0\0\0\0\0\0\0\0", b"stored"], 0);
    batch.place(keys::log_id(1, 0), 7, &[1], true);
    batch.place(keys::log_id(3, 0), 1 << 60, &[1], true);
    let (mut store, _) = Store::open(Directory::open(launch.data_dir()).unwrap(), Options::default()).unwrap();
    store.commit(&mut [batch]).unwrap();
    store.close().unwrap();

    let router = launch.start();
    let mut worker = Amqp::connect(&router);
    assert_eq!(router.command("queue list").json().as_array().unwrap().len(), 3);
    for (queue, expected) in [("light", &["stored", "new"][..]), ("huge-seq", &["new"]), ("other", &["new"])] {
        worker.publish("", queue, "new");
        assert_eq!(worker.drain(queue), Vec::from_iter(expected.iter().map(|body| body.as_bytes())));
    }
}
