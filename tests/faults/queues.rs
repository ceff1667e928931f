//! AMQP queues, frames and bindings.

use std::time::Duration;

use crate::at_two_sizes;
use crate::rig::amqp::{Amqp, Tuning, method, table};
use crate::rig::router::Router;
use crate::rig::{MIB, PATIENCE, eventually, numbered};

// A1
#[test]
fn messages_that_come_back_take_their_old_places() {
    let router = Router::start();
    let mut owner = Amqp::connect(&router);
    owner.declare("jobs", table([]));
    for seed in 0..12 {
        owner.publish_all("", "jobs", (1..=8).map(|n| vec![n]));
        let mut first = Amqp::connect(&router);
        first.consume("jobs", 5);
        let mut tags = [(); 5].map(|()| first.take().method.delivery_tag);
        if seed < 8 {
            first.cancel("jobs");
            fastrand::Rng::with_seed(seed).shuffle(&mut tags);
            for delivery_tag in tags {
                first.send(method!(Basic, basic::Nack { delivery_tag, multiple: false, requeue: true }));
            }
        } else {
            drop(first);
        }
        eventually("all eight to be ready", || owner.ready_count("jobs") == 8);

        owner.consume("jobs", 8);
        let read = [(); 8].map(|()| owner.receive()).map(|one| (one.body[0], one.method.redelivered));
        assert_eq!(read, [1, 2, 3, 4, 5, 6, 7, 8].map(|n| (n, n <= 5)), "seed {seed}");
        owner.cancel("jobs");
    }
}

// A3
at_two_sizes!(a_mandatory_publish_that_races_a_delete_is_never_merely_confirmed, 100, 2000);
fn a_mandatory_publish_that_races_a_delete_is_never_merely_confirmed(races: usize) {
    const BURST: usize = 6;
    const PRECONDITION_FAILED: u16 = 406;
    let router = Router::start();
    let mut clients = [(); 4].map(|()| Amqp::connect(&router));
    let mut random = fastrand::Rng::with_seed(1);
    for race in 0..races {
        random.shuffle(&mut clients);
        clients[random.usize(..4)].declare("brief", table([]));
        let [publisher, deleter, ..] = &mut clients;
        let (first, delete_before) = (publisher.published + 1, random.usize(..2));
        for index in 0..BURST {
            if index == delete_before {
                let queue = "brief".into();
                deleter.send(method!(Queue, queue::Delete { queue, if_empty: true, ..Default::default() }));
            }
            publisher.send_publish("", "brief", &numbered::body(first + index, 8));
            std::thread::sleep(Duration::from_micros(random.u64(..2)));
        }
        publisher.read_until(|publisher| publisher.unconfirmed.is_empty());

        let mut bodies = std::mem::take(&mut publisher.returned);
        if let Err(code) = deleter.outcome() {
            assert_eq!(code, PRECONDITION_FAILED);
            bodies.extend(deleter.drain("brief"));
            deleter.delete("brief");
        }
        let mut accounted = std::mem::take(&mut publisher.nacked);
        accounted.extend(bodies.iter().map(|body| numbered::number(body, 8)));
        accounted.sort_unstable();
        assert_eq!(accounted, Vec::from_iter(first..first + BURST), "race {race}");
    }
}

// A4
#[test]
fn a_large_body_travels_both_ways_in_the_smallest_frames() {
    let router = Router::start();
    // The client fails on any larger frame.
    let mut small = Amqp::tuned(&router, Tuning { frame_max: 4096, ..Tuning::default() });
    small.declare("images", table([]));
    small.publish("", "images", numbered::body(1, MIB));
    Amqp::connect(&router).publish("", "images", numbered::body(2, MIB));

    assert_eq!(Vec::from_iter(small.drain("images").iter().map(|body| numbered::number(body, MIB))), [1, 2]);
}

// A5. A matcher that backtracks would not finish.
#[test]
fn a_binding_key_with_forty_hashes_is_matched_without_backtracking() {
    let router = Router::start();
    let mut client = Amqp::connect(&router);
    client.tap("adjacent", &format!("{}z", "#.".repeat(40)));
    client.tap("spaced", &format!("{}z", "#.a.".repeat(40)));

    for last_word in ["y", "z"] {
        client.publish_all("amq.topic", &format!("{}{last_word}", "a.".repeat(120)), vec![vec![1]; 100]);
    }
    assert_eq!((client.returned.len(), client.ready_count("adjacent"), client.ready_count("spaced")), (100, 100, 100));
}

#[test]
fn a_lapin_client_makes_a_round_trip() -> lapin::Result<()> {
    use lapin::options::BasicAckOptions;
    use lapin::{BasicProperties, Connection, ConnectionProperties};

    let router = Router::start();
    let url = format!("amqp://guest:guest@{}/%2f", router.address("AMQP"));
    let round_trip = async {
        let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        channel.queue_declare("jobs".into(), Default::default(), Default::default()).await?;
        let properties = BasicProperties::default().with_correlation_id("17".into());
        let sent = channel.basic_publish("".into(), "jobs".into(), Default::default(), b"drill", properties.clone());
        assert!(sent.await?.await?.is_ack());

        let message = channel.basic_get("jobs".into(), Default::default()).await?.expect("a message");
        assert_eq!((&message.data[..], &message.properties), (&b"drill"[..], &properties));
        message.ack(BasicAckOptions::default()).await?;
        connection.close(200, "done".into()).await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, round_trip).await.expect("an answer") })
}
