//! Retained messages.

use corelane_core::{DropReason, Settings};
use corelane_wire::mqtt::Property::{MessageExpiryInterval, ReceiveMaximum};

use crate::net::Net;
use crate::net::packet::{Packet, connect, publish};
use crate::seeds::for_each_seed;

/// M10.
#[test]
fn no_subscription_sees_a_retained_counter_fall() {
    const LAST: u32 = 60;
    for_each_seed(40, |seed| {
        let net = Net::seeded(seed, 4);
        let counter = net.mqtt("counter");
        let screens: Vec<_> = (0..12).map(|screen| net.mqtt(&format!("screen-{screen}"))).collect();

        // Each screen subscribes five times, so a replay also meets live messages of the same subscription.
        for (value, screen) in (1..=LAST).zip(screens.iter().cycle()) {
            counter.send(publish("count", value).retained());
            screen.send(Packet::Subscribe(1, vec![("count".into(), 0)], Vec::new()));
            net.stir(12);
        }

        for screen in screens {
            let value = |packet| if let Packet::Publish(publish) = packet { publish.body.parse().ok() } else { None };
            let values: Vec<u32> = screen.received().into_iter().filter_map(value).collect();
            assert!(values.is_sorted() && values.last() == Some(&LAST), "{values:?}");
        }
    });
}

/// M9, at a small size.
#[test]
fn a_slow_reader_gets_every_retained_topic() {
    let net = Net::with_shards(2);
    let plant = net.mqtt("plant");
    (0..3000).for_each(|topic| plant.send(publish(&format!("t/{topic}"), "x".repeat(500)).retained()));
    net.settle();
    for qos in [0, 1] {
        let screen = net.mqtt("screen");
        screen.plug.stall(true);
        screen.send(Packet::Subscribe(1, vec![("#".into(), qos)], Vec::new()));
        net.advance(20_000);
        screen.plug.stall(false);
        assert_eq!(screen.received().len(), 3001);
    }
}

#[test]
fn mqtt_3_3_1_5_the_last_retained_message_replaces_the_others_and_survives_a_power_cut() {
    let net = Net::with_shards(3);
    for (shard, body) in ["old", "older", "new"].into_iter().enumerate() {
        net.mqtt(&net.id_on(shard, "device")).send(publish("state", body).qos1(1).retained());
        net.settle();
    }
    net.mqtt("device").send(publish("state", "not retained"));
    net.crash(2);
    assert_eq!(net.mqtt("screen").subscribed("#", 2).drain(), [publish("state", "new").qos1(1).retained()]);
}

#[test]
fn mqtt_3_3_1_6_an_empty_retained_message_is_delivered_and_clears_its_topic() {
    let net = Net::with_shards(2);
    let (device, live) = (net.mqtt("device"), net.mqtt("live").subscribed("state", 0));
    device.send(publish("state", "on").retained());
    device.send(publish("state", "").retained());
    assert_eq!(live.bodies(), ["on", ""]);
    net.crash(2);
    assert!(net.mqtt("late").subscribed("state", 0).bodies().is_empty());
}

#[test]
fn mqtt_3_3_1_9_to_11_retain_handling_decides_when_a_subscription_gets_a_replay() {
    let net = Net::with_shards(2);
    net.mqtt("device").send(publish("state", "on").retained());
    for (handling, replays) in [(0, 2), (1, 1), (2, 0)] {
        let screen = net.mqtt("screen").subscribed("state", handling << 4).subscribed("state", handling << 4);
        assert_eq!(screen.bodies().len(), replays);
    }
}

#[test]
fn mqtt_3_3_1_12_and_13_a_live_message_keeps_its_retain_flag_only_on_request() {
    let net = Net::with_shards(2);
    let screens = [0, 8].map(|options| net.mqtt(&format!("screen-{options}")).subscribed("state", options));
    net.mqtt("device").send(publish("state", "on").retained());
    assert_eq!(screens.map(|screen| screen.messages()[0].retain), [false, true]);
}

#[test]
fn mqtt_3_1_2_15_a_will_is_retained_on_request() {
    let net = Net::with_shards(2);
    net.connect(connect("device").will(publish("state", "gone").retained())).plug.close();
    assert_eq!(net.mqtt("screen").subscribed("state", 0).messages(), [publish("state", "gone").retained()]);
}

#[test]
fn a_retained_message_expires_and_is_never_replayed_to_a_group() {
    let net = Net::with_shards(2);
    net.mqtt("device").send(publish("state", "on").retained().with(MessageExpiryInterval(5)));
    assert!(net.mqtt("member").subscribed("$share/g/state", 0).bodies().is_empty());
    net.advance(5000);
    assert!(net.mqtt("screen").subscribed("state", 0).bodies().is_empty());
}

#[test]
fn an_expired_retained_message_gives_back_its_room_and_leaves_the_disk() {
    let net = Net::with_settings(Settings { shards: 2, memory_limit_bytes: 1 << 20, ..Settings::default() });
    let (device, body) = (net.mqtt("device"), "x".repeat(600_000));
    device.send(publish("old", &body).retained().with(MessageExpiryInterval(5)));
    device.send(publish("renewed", "first").retained().with(MessageExpiryInterval(5)));
    device.send(publish("renewed", "second").retained());
    net.advance(7000);
    device.send(publish("new", &body).retained());
    assert_eq!([DropReason::Expired, DropReason::NoRoom].map(|reason| net.drops(reason)), [1, 0]);

    net.crash(2);
    net.advance(2000);
    assert_eq!(net.drops(DropReason::Expired), 0);
    assert_eq!(net.mqtt("screen").subscribed("#", 0).bodies(), [&body, "second"]);
}

#[test]
fn a_suback_comes_before_the_messages_of_its_subscription() {
    for_each_seed(20, |seed| {
        let net = Net::seeded(seed, 3);
        let (device, screen) = (net.mqtt("device"), net.mqtt("screen"));
        screen.send(Packet::Subscribe(1, vec![("count".into(), 0), ("$share/g/count".into(), 0)], Vec::new()));
        for value in 0..100 {
            device.send(publish("count", value));
            net.stir(4);
        }
        assert_eq!(screen.received()[0], Packet::SubAck(1, vec![0, 0]));
    });
}

/// More topics than one slice of a replay takes.
fn with_many_retained() -> Net {
    let net = Net::with_shards(2);
    let plant = net.mqtt("plant");
    for topic in 0..3000 {
        plant.send(publish(&format!("t/{topic:04}"), topic).qos1(1).retained());
        plant.received();
    }
    net
}

#[test]
fn mqtt_3_10_4_2_a_replay_ends_with_its_subscription() {
    let net = with_many_retained();
    let screen = net.connect(connect("screen").with(ReceiveMaximum(10))).subscribed("#", 1);
    screen.send(Packet::Unsubscribe(2, "#".into()));
    let mut count = 0;
    while let packets @ [_, ..] = &screen.received()[..] {
        for packet in packets {
            let Packet::Publish(publish) = packet else { continue };
            screen.acknowledge(publish);
            count += 1;
        }
    }
    assert!((10..1500).contains(&count), "{count} arrived");
}

#[test]
fn a_kept_session_gets_the_rest_of_its_replay_after_a_restart() {
    let net = with_many_retained();
    net.connect(connect("screen").kept().with(ReceiveMaximum(10))).subscribed("#", 1).plug.close();
    net.crash(3);
    let screen = net.connect(connect("screen").kept());
    assert!(screen.bodies().into_iter().eq((0..3000).map(|topic| topic.to_string())));
    screen.disconnect();
    net.stop();
    net.start(1);
    assert!(net.connect(connect("screen").kept()).bodies().is_empty());
}

#[test]
fn mqtt_3_3_1_6_a_kept_session_that_leaves_right_after_its_suback_gets_the_replay_of_every_filter() {
    let net = Net::with_shards(2);
    let (plant, screen) = (net.mqtt("plant"), net.connect(connect("screen").kept()));
    for number in 0..400 {
        plant.send(publish(&format!("{number}/state"), number).qos1(1).retained());
        plant.received();
    }
    screen.send(Packet::Subscribe(1, (0..400).map(|number| (format!("{number}/+"), 1)).collect(), Vec::new()));
    let mut packets = std::iter::from_fn(|| net.step().then(|| screen.poll())).flatten();
    assert_eq!(packets.next(), Some(Packet::SubAck(1, vec![1; 400])));
    screen.plug.cut(0);
    net.settle();

    let expected: Vec<_> = (0..400).map(|number| number.to_string()).collect();
    assert_eq!(net.connect(connect("screen").kept()).bodies(), expected);
}
