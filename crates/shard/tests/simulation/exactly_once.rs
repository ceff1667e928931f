//! QoS 2, repeated and interrupted.

use corelane_wire::mqtt::Version;

use crate::net::Net;
use crate::net::amqp::{AmqpClient, Arguments, Incoming, ack, bind, consume, declare, purge, to_queue, unbind};
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Packet, Publish, connect, pubcomp, publish, pubrec, pubrel};
use crate::seeds::for_each_seed;

/// M6.
#[test]
fn a_repeated_qos2_publish_is_routed_once() {
    for version in [Version::V31, Version::V311, Version::V5] {
        let net = Net::with_shards(3);
        let tap = net.amqp().queue_bound_to("plant.#");
        let screen = net.mqtt("screen").subscribed("plant/#", 2);
        let device = net.connect(connect("press-01").version(version));

        device.send(publish("plant/count", "17").qos2(1));
        (0..4).for_each(|_| device.send(publish("plant/count", "17").qos2(1).dup()));
        device.send(pubrel(1));

        assert_eq!(device.received(), [vec![pubrec(1); 5], vec![pubcomp(1)]].concat());
        assert_eq!(tap.bodies(), ["17"]);
        assert_eq!(screen.bodies(), ["17"]);
    }
}

/// M7.
#[test]
fn cutting_the_links_at_any_step_leaves_exactly_one_delivery() {
    interrupt_each_step(|exchange| {
        exchange.device.plug.cut(usize::MAX);
        exchange.screen.plug.cut(usize::MAX);
    });
}

/// M7.
#[test]
fn cutting_the_power_at_any_step_leaves_exactly_one_delivery() {
    interrupt_each_step(|exchange| {
        exchange.net.cut_power();
        exchange.net.start(2);
        exchange.taps = open_taps(&exchange.net);
    });
}

/// One message on its way from a device to a screen, to two queues with a consumer, and to one without.
struct Exchange {
    net: Net,
    device: MqttClient,
    screen: MqttClient,
    /// The first acknowledges, and the second does not.
    taps: [AmqpClient; 2],
    device_stage: Stage,
    screen_stage: Stage,
    /// For each tap, the redelivered flag of each delivery.
    tapped: [Vec<bool>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Begun,
    Received,
    Complete,
}

const QUEUES: [&str; 3] = ["acked", "unacked", "idle"];

fn interrupt_each_step(interrupt: fn(&mut Exchange)) {
    for_each_seed(3, |seed| {
        for steps in 0.. {
            let mut exchange = Exchange::begin(seed);
            let is_over = exchange.run(steps);
            interrupt(&mut exchange);
            exchange.resume();
            assert!(exchange.run(usize::MAX));

            assert_eq!([exchange.device_stage, exchange.screen_stage], [Stage::Complete; 2], "after {steps} steps");
            let [acked, unacked] = &exchange.tapped;
            assert!(!acked.is_empty() && !acked[1..].contains(&false), "after {steps} steps: {acked:?}");
            assert!(unacked.len() <= 1 || unacked[1], "after {steps} steps: {unacked:?}");
            assert_eq!(exchange.net.amqp().depth("idle"), Some(1), "after {steps} steps");
            if is_over {
                return;
            }
        }
    });
}

fn open_taps(net: &Net) -> [AmqpClient; 2] {
    [0, 1].map(|tap| net.amqp_on(1).after([consume(QUEUES[tap], tap == 1)]))
}

impl Exchange {
    fn begin(seed: u64) -> Self {
        let net = Net::seeded(seed, 3);
        for (queue, shard) in QUEUES.into_iter().zip([2, 1, 2]) {
            net.amqp_on(shard).after([declare(queue, Arguments::default()), bind(queue, "count")]);
        }
        let screen = net.connect(connect("screen").kept()).subscribed("count", 2);
        let (device, taps) = (net.connect(connect("device").kept()), open_taps(&net));
        device.send(publish("count", "17").qos2(1));
        let (device_stage, screen_stage) = (Stage::Begun, Stage::Begun);
        Self { net, device, screen, taps, device_stage, screen_stage, tapped: Default::default() }
    }

    fn resume(&mut self) {
        [self.device, self.screen] = ["device", "screen"].map(|id| self.net.connect(connect(id).kept()));
        assert!(self.device.session_present && self.screen.session_present);
        match self.device_stage {
            Stage::Begun => self.device.send(publish("count", "17").qos2(1).dup()),
            Stage::Received => self.device.send(pubrel(1)),
            Stage::Complete => {}
        }
    }

    /// True if nothing was left to do within this many steps.
    fn run(&mut self, steps: usize) -> bool {
        (0..steps).any(|_| {
            self.answer();
            !self.net.step()
        })
    }

    fn answer(&mut self) {
        for packet in self.device.poll() {
            self.device_stage = match packet {
                Packet::PubRec(1, 0) => {
                    self.device.send(pubrel(1));
                    Stage::Received
                }
                Packet::PubComp(1, 0 | 0x92) => Stage::Complete,
                other => panic!("the device got {other:?}"),
            };
        }
        for packet in self.screen.poll() {
            self.screen_stage = match (packet, self.screen_stage) {
                (Packet::Publish(publish), stage @ (Stage::Begun | Stage::Received)) if publish.id == 1 => {
                    assert!(publish.dup || stage == Stage::Begun);
                    self.screen.send(pubrec(1));
                    Stage::Received
                }
                (Packet::PubRel(1, 0), Stage::Received | Stage::Complete) => {
                    self.screen.send(pubcomp(1));
                    Stage::Complete
                }
                (other, stage) => panic!("the screen got {other:?} at {stage:?}"),
            };
        }
        for (index, tap) in self.taps.iter().enumerate() {
            for incoming in tap.poll() {
                let Incoming::Delivery(delivery) = incoming else { panic!("a tap got {incoming:?}") };
                self.tapped[index].push(delivery.redelivered);
                if index == 0 {
                    tap.send(ack(delivery.tag, false));
                }
            }
        }
    }
}

/// A queue on this shard that holds one message, and refuses the next.
fn open_small_queue(net: &Net, shard: usize) -> AmqpClient {
    let arguments = Arguments::default().number("x-max-length", 1).text("x-overflow", "reject-publish");
    net.amqp_on(shard).after([declare("small", arguments), bind("small", "count")])
}

#[test]
fn a_refusal_behind_the_one_that_closed_the_connection_is_not_forgotten() {
    for_each_seed(10, |seed| {
        let net = Net::seeded(seed, 2);
        open_small_queue(&net, 1);
        let login = connect(&net.id_on(0, "device")).version(Version::V311).kept();
        let device = net.connect(login.clone());
        device.send(publish("count", "fills").qos1(9));
        (1..=2).for_each(|id| device.send(publish("count", id).qos2(id)));
        net.settle();

        let device = net.connect(login);
        device.send(publish("count", 2).qos2(2).dup());
        assert!(device.received().is_empty() && !device.plug.is_open());
    });
}

#[test]
fn retries_of_a_refused_message_go_only_to_the_queues_that_refused_it() {
    for (shard, crashes) in [(0, false), (1, false), (0, true), (1, true)] {
        let net = Net::with_shards(2);
        open_small_queue(&net, shard);
        net.mqtt("filler").send(publish("count", "fills").qos1(1));
        net.settle();
        for (shard, queue) in ["near", "far"].into_iter().enumerate() {
            net.amqp_on(shard).after([declare(queue, Arguments::default()), bind(queue, "count")]);
        }
        let login = connect(&net.id_on(0, "device")).version(Version::V311).kept();
        let message = publish("count", "17").qos2(1);
        for attempt in [message.clone(), message.clone().dup()] {
            let device = net.connect(login.clone());
            device.send(attempt);
            assert!(device.received().is_empty() && !device.plug.is_open());
        }
        if crashes {
            net.crash(2);
        }

        let operator = net.amqp().after([purge("small")]);
        let device = net.connect(login);
        device.send(message.dup());
        assert_eq!(device.received(), [pubrec(1)]);
        assert_eq!(["small", "near", "far"].map(|queue| operator.depth(queue)), [Some(1); 3]);
    }
}

#[test]
fn the_id_of_a_refused_message_is_free_even_if_the_power_fails_at_once() {
    for_each_seed(10, |seed| {
        let net = Net::seeded(seed, 2);
        open_small_queue(&net, 1).after([declare("roomy", Arguments::default()), bind("roomy", "count")]);
        let device = net.connect(connect("device").kept());
        device.send(publish("count", "fills").qos1(9));
        device.send(publish("count", "refused").qos2(1));
        while !device.poll().contains(&Packet::PubRec(1, 0x97)) {
            assert!(net.step());
        }
        net.cut_power();
        net.start(2);

        let operator = net.amqp().after([purge("small")]);
        let device = net.connect(connect("device").kept());
        device.send(publish("count", "new").qos2(1));
        assert_eq!(device.received(), [pubrec(1)]);
        assert_eq!(operator.after([consume("roomy", false)]).bodies(), ["fills", "refused", "new"]);
    });
}

/// Sends a message from a kept MQTT 3 session. False if the router refuses it, by closing the connection.
fn attempt(net: &Net, message: Publish) -> bool {
    let device = net.connect(connect("device").version(Version::V311).kept());
    device.send(message);
    device.received() == [pubrec(1)]
}

/// One queue that is full and one that has room, and a client that can work on them.
fn open_full_and_roomy_queues(net: &Net) -> AmqpClient {
    let operator = open_small_queue(net, 0);
    operator.publish(to_queue("small", "fills").persistent());
    operator.after([declare("roomy", Arguments::default()), bind("roomy", "count")])
}

#[test]
fn a_retained_retry_that_meets_a_full_disk_does_not_land_twice() {
    for crashes in [false, true] {
        let net = Net::with_shards(1);
        open_full_and_roomy_queues(&net);
        let message = publish("count", "17").qos2(1).retained();
        assert!(!attempt(&net, message.clone()));
        if crashes {
            net.crash(1);
        }
        net.disk().fill_up();
        net.advance(2000);
        assert!(!attempt(&net, message.clone().dup()));
        net.disk().set_capacity(None);
        net.advance(2000);

        let operator = net.amqp().after([purge("small")]);
        assert!(attempt(&net, message.dup()));
        assert_eq!(["small", "roomy"].map(|queue| operator.depth(queue)), [Some(1); 2]);
    }
}

#[test]
fn a_queue_that_was_unbound_during_a_retry_does_not_get_the_message_again() {
    let net = Net::with_shards(1);
    let (operator, message) = (open_full_and_roomy_queues(&net), publish("count", "17").qos2(1));
    assert!(!attempt(&net, message.clone()));
    let operator = operator.after([unbind("roomy", "count")]);
    assert!(!attempt(&net, message.clone().dup()));
    operator.after([bind("roomy", "count"), purge("small")]);
    net.crash(1);

    assert!(attempt(&net, message.dup()));
    assert_eq!(["small", "roomy"].map(|queue| net.amqp().depth(queue)), [Some(1); 2]);
}
