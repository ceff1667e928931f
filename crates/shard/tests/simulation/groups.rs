//! Shared subscriptions (M11).

use crate::net::Net;
use crate::net::amqp::consume;
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Connect, Packet, Publish, connect, publish};
use crate::seeds::for_each_seed;

const GROUP: &str = "$share/workers/jobs";

fn member_on(net: &Net, shard: usize) -> Connect {
    connect(&net.id_on(shard, "member")).kept()
}

fn publish_jobs(net: &Net, qos: u8, jobs: std::ops::Range<u16>) {
    let publisher = net.mqtt("publisher");
    jobs.for_each(|job| publisher.send(Publish { qos, ..publish("jobs", job).qos1(job + 1) }));
    net.settle();
}

#[test]
fn only_connected_members_get_new_messages_and_in_turn() {
    let net = Net::with_shards(3);
    let [away, first, second] = [0, 1, 2].map(|shard| net.connect(member_on(&net, shard)).subscribed(GROUP, 1));
    away.disconnect();

    publish_jobs(&net, 1, 0..6);

    assert_eq!([first.bodies(), second.bodies()], [["0", "2", "4"], ["1", "3", "5"]]);
    assert!(net.connect(member_on(&net, 0)).bodies().is_empty());
}

#[test]
fn another_member_gets_what_one_left_unacknowledged_at_qos_1() {
    let net = Net::with_shards(3);
    let [leaving, staying] = [0, 1].map(|shard| net.connect(member_on(&net, shard)).subscribed(GROUP, 1));
    publish_jobs(&net, 1, 0..4);

    assert_eq!(leaving.messages().len(), 2);
    leaving.plug.close();

    assert_eq!(staying.bodies(), ["1", "3", "0", "2"]);
    assert!(net.connect(member_on(&net, 0)).bodies().is_empty());
}

#[test]
fn mqtt_4_8_2_5_a_qos_2_delivery_that_has_begun_is_never_reassigned() {
    for is_kept in [true, false] {
        let net = Net::with_shards(3);
        let login = if is_kept { connect("leaving").kept() } else { connect("leaving") };
        let leaving = net.connect(login.clone()).subscribed(GROUP, 2);
        let staying = net.mqtt("staying").subscribed(GROUP, 2);
        publish_jobs(&net, 2, 0..2);

        assert_eq!(leaving.messages().len(), 1);
        leaving.plug.close();

        assert_eq!(staying.bodies(), ["1"]);
        assert_eq!(net.connect(login).bodies().len(), usize::from(is_kept));
    }
}

#[test]
fn mqtt_4_8_2_6_a_message_that_a_member_refuses_goes_to_no_other() {
    let net = Net::with_shards(2);
    let [refusing, other] = ["a", "b"].map(|id| net.mqtt(id).subscribed(GROUP, 1));
    publish_jobs(&net, 1, 0..1);

    refusing.send(Packet::PubAck(refusing.messages()[0].id, 0x80));
    refusing.disconnect();

    assert!(other.bodies().is_empty());
}

#[test]
fn the_first_kept_member_back_gets_the_whole_backlog_even_after_a_power_cut() {
    let net = Net::with_shards(3);
    ["a", "b"].into_iter().for_each(|id| net.connect(connect(id).kept()).subscribed(GROUP, 1).disconnect());
    publish_jobs(&net, 1, 0..500);

    net.crash(2);

    let expected: Vec<_> = (0..500).map(|job| job.to_string()).collect();
    assert_eq!(net.connect(connect("b").kept()).bodies(), expected);
    assert!(net.connect(connect("a").kept()).bodies().is_empty());
}

#[test]
fn amqp_workers_can_drain_a_group_which_ends_with_its_last_member() {
    let net = Net::with_shards(2);
    net.connect(connect("a").kept()).subscribed(GROUP, 1).disconnect();
    publish_jobs(&net, 1, 0..2);

    assert_eq!(net.amqp().after([consume(GROUP, false)]).bodies(), ["0", "1"]);
    net.mqtt("a");
    assert_eq!(net.amqp().depth(GROUP), None);
}

#[test]
fn a_suback_means_it_while_members_race_to_make_and_to_end_the_group() {
    for_each_seed(200, |seed| {
        let net = Net::seeded(seed, 3);
        let members = [0, 1, 2].map(|shard| net.connect(member_on(&net, shard)));
        let subscribe = Packet::Subscribe(1, vec![(GROUP.into(), 1)], Vec::new());
        let publisher = net.mqtt("publisher");
        members[0].send(subscribe.clone());
        members[0].send(Packet::Unsubscribe(2, GROUP.into()));
        net.stir(80);
        members[1..].iter().for_each(|member| member.send(subscribe.clone()));

        let mut packets = Vec::new();
        while packets.is_empty() {
            assert!(net.step(), "no SUBACK");
            packets = members[1].poll();
        }
        publisher.send(publish("jobs", "17").qos1(1));

        packets.extend(members.iter().flat_map(MqttClient::received));
        assert_eq!(packets.iter().filter(|packet| matches!(packet, Packet::Publish(_))).count(), 1, "{packets:?}");
        publish_jobs(&net, 1, 0..2);
        assert_eq!([members[1].bodies().len(), members[2].bodies().len()], [1, 1]);
    });
}
