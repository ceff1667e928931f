//! Replaying retained messages while other things go on.

use std::time::Duration;

use mqttbytes::QoS::{AtLeastOnce, AtMostOnce};
use mqttbytes::v4::{Packet, UnsubAck, Unsubscribe};

use crate::at_two_sizes;
use crate::rig::mqtt::{Mqtt, encode, retained, subscription};
use crate::rig::router::Router;
use crate::rig::{MIB, numbered};

// M9
at_two_sizes!(a_slow_reader_gets_every_retained_message_in_flat_memory, (20_000, 4096), (200_000, 512));
fn a_slow_reader_gets_every_retained_message_in_flat_memory((topics, bytes): (usize, usize)) {
    let router = Router::start();
    let mut bystander = Mqtt::clean(&router, "bystander");
    bystander.publish_all((0..topics).map(|n| retained(&format!("plant/{}/{n}", n % 100), numbered::body(n, bytes))));

    let allowed_bytes = router.memory_bytes() + 32 * MIB;
    for qos in [AtMostOnce, AtLeastOnce] {
        let mut reader = Mqtt::clean(&router, "reader").subscribed("#", qos);
        let mut seen = vec![false; topics];
        for count in 0..topics {
            if count % (topics / 20) == 0 {
                std::thread::sleep(Duration::from_millis(if count == 0 { 1000 } else { 20 }));
                bystander.ping();
                assert!(router.memory_bytes() < allowed_bytes, "{} of {allowed_bytes} bytes", router.memory_bytes());
            }
            let message = reader.receive();
            assert_eq!((message.retain, message.qos), (true, qos));
            assert!(!std::mem::replace(&mut seen[numbered::number(&message.payload, bytes)], true), "a duplicate");
        }
        reader.disconnect();
    }
}

// M10
at_two_sizes!(no_subscription_sees_a_retained_counter_fall, 1000, 10_000);
fn no_subscription_sees_a_retained_counter_fall(subscriptions: usize) {
    const READERS: usize = 8;
    let router = Router::start();
    let mut publisher = Mqtt::clean(&router, "counter");
    let mut readers: Vec<_> = (0..READERS).map(|n| (Mqtt::clean(&router, &format!("reader-{n}")), 0)).collect();
    let unsubscribe = encode(|out| Unsubscribe { pkid: 1, ..Unsubscribe::new("count") }.write(out));
    let mut counter = 0;

    for round in 0..subscriptions / READERS {
        let qos = [AtMostOnce, AtLeastOnce][round % 2];
        for (reader, _) in &mut readers {
            counter += 1;
            publisher.send(&retained("count", counter.to_string()));
            reader.link.send(&subscription("count", qos));
        }
        (0..READERS).for_each(|_| publisher.expect_puback(1));
        for (reader, highest) in &mut readers {
            reader.expect_suback(qos);
            while *highest < counter {
                let value: usize = reader.receive_text().parse().unwrap();
                assert!(value >= *highest, "the counter fell from {highest} to {value}");
                *highest = value;
            }
            reader.link.send(&unsubscribe);
            assert_eq!(reader.reply(), Some(Packet::UnsubAck(UnsubAck::new(1))));
        }
    }
}
