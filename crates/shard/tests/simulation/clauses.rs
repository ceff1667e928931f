//! What the MQTT standards ask of a server's sessions. The numbers are those of MQTT 5, unless a name says 311.

use corelane_core::DropReason;
use corelane_wire::mqtt::Property::{
    self, MaximumPacketSize, MessageExpiryInterval, ReceiveMaximum, SubscriptionIdentifier, TopicAlias,
};
use corelane_wire::mqtt::Version;

use crate::net::Net;
use crate::net::mqtt::MqttClient;
use crate::net::packet::{
    Packet, Publish, block, connect, disconnect, puback, pubcomp, publish, pubrec, pubrel, unblock,
};

/// A router, and a publisher on it.
fn plant() -> (Net, MqttClient) {
    let net = Net::with_shards(3);
    let device = net.mqtt("device");
    (net, device)
}

#[track_caller]
fn assert_expelled(client: &MqttClient, reason: u8) {
    assert_eq!(client.received().pop(), Some(disconnect(reason)));
    assert!(!client.plug.is_open());
}

#[test]
fn mqtt_3_1_0_1_the_first_packet_must_be_connect() {
    let client = Net::with_shards(1).dial_raw(Version::V5, &Packet::PingReq.encode(Version::V5));
    assert!(client.received().is_empty() && !client.plug.is_open());
}

#[test]
fn mqtt_3_1_0_2_a_second_connect_is_a_protocol_error() {
    let (_, device) = plant();
    device.plug.write(&connect("device").encode());
    assert_expelled(&device, 0x82);
}

#[test]
fn mqtt_3_1_2_4_a_clean_start_discards_the_session() {
    let (net, device) = plant();
    net.connect(connect("screen").kept()).subscribed("t", 1).disconnect();
    device.send(publish("t", "old").qos1(1));
    net.settle();
    let screen = net.connect(connect("screen").kept().clean_start());
    device.send(publish("t", "new").qos1(2));
    assert!(!screen.session_present && screen.bodies().is_empty());
}

#[test]
fn mqtt_311_3_1_2_5_an_absent_session_keeps_qos_1_and_2_and_counts_what_it_skips() {
    let (net, device) = plant();
    let login = connect("screen").version(Version::V311).kept();
    net.connect(login.clone()).subscribed("t", 2).disconnect();
    [publish("t", 0), publish("t", 1).qos1(1), publish("t", 2).qos2(2)].into_iter().for_each(|sent| device.send(sent));
    assert_eq!(net.drops(DropReason::Offline), 1);
    let screen = net.connect(login);
    assert!(screen.session_present);
    assert_eq!(screen.bodies(), ["1", "2"]);
}

#[test]
fn mqtt_3_1_2_8_and_10_only_a_normal_disconnect_discards_the_will() {
    let net = Net::with_shards(2);
    let watcher = net.mqtt("watcher").subscribed("status", 0);
    for (last_words, wills) in [(disconnect(0), 0), (disconnect(4), 1), (publish("", "").into(), 1)] {
        let device = net.connect(connect("device").will(publish("status", "gone")));
        device.send(last_words);
        device.plug.cut(0);
        assert_eq!(watcher.bodies().len(), wills);
    }
}

/// M8.
#[test]
fn mqtt_3_1_2_25_a_packet_too_large_for_one_subscriber_is_skipped_and_costs_no_window() {
    let (net, device) = plant();
    let fitting = publish("t", "x".repeat(40)).qos1(1);
    let most = Packet::from(fitting.clone()).encode(Version::V5).len() as u32;
    let limited = connect("limited").kept().with(MaximumPacketSize(most)).with(ReceiveMaximum(1));
    let (limited, other) = (net.connect(limited).subscribed("t", 1), net.mqtt("other").subscribed("t", 1));

    device.send(publish("t", "x".repeat(41)).qos1(2));
    device.send(fitting.clone());

    assert_eq!(limited.messages(), [fitting]);
    assert_eq!((other.bodies().len(), net.drops(DropReason::TooLargeForSubscriber)), (2, 1));
}

#[test]
fn mqtt_3_1_3_7_an_empty_client_id_gets_a_unique_one() {
    let net = Net::with_shards(3);
    let clients = [(); 2].map(|()| net.mqtt(""));
    let is_id = |property: &Property<'_>| matches!(property, Property::AssignedClientIdentifier(_));
    let [first, second] = clients.each_ref().map(|client| unblock(&client.granted).into_iter().find(is_id).unwrap());
    assert!(first != second && clients.iter().all(|client| client.plug.is_open()));
}

#[test]
fn mqtt_311_3_1_3_8_an_empty_client_id_cannot_keep_a_session() {
    let client = Net::with_shards(1).dial_mqtt(connect("").version(Version::V311).kept());
    assert!(matches!(client.received()[..], [Packet::ConnAck { reason: 2, .. }]) && !client.plug.is_open());
}

#[test]
fn mqtt_3_1_4_6_and_4_12_0_1_nothing_behind_a_refused_connect_is_processed() {
    let net = Net::with_shards(2);
    let screen = net.mqtt("screen").subscribed("#", 0);
    let client = net.dial_mqtt(connect("a").with(Property::AuthenticationMethod(b"magic")).will(publish("t", "will")));
    client.send(publish("t", "smuggled"));
    assert!(matches!(client.received()[..], [Packet::ConnAck { reason: 0x8C, session_present: false, .. }]));
    assert!(!client.plug.is_open() && screen.bodies().is_empty());
}

#[test]
fn mqtt_3_3_1_3_the_dup_flag_is_not_passed_on() {
    let (net, device) = plant();
    let screen = net.mqtt("screen").subscribed("t", 1);
    device.send(publish("t", "17").qos1(9).dup());
    assert_eq!(screen.messages(), [publish("t", "17").qos1(1)]);
}

#[test]
fn mqtt_3_3_2_4_to_20_properties_reach_subscribers_unaltered_and_in_order() {
    let (net, device) = plant();
    net.connect(connect("screen").kept()).subscribed("t", 1).disconnect();
    let properties = block(&[
        Property::PayloadFormatIndicator(1),
        Property::User(b"z", b"1"),
        Property::ResponseTopic(b"reply"),
        Property::User(b"a", b"2"),
        Property::CorrelationData(b"\0\xFF"),
        Property::User(b"z", b"3"),
        Property::ContentType(b"text/plain"),
    ]);
    let sent = Publish { properties, ..publish("t", "17").qos1(1) };
    device.send(sent.clone());
    net.crash(2);
    assert_eq!(net.connect(connect("screen").kept()).messages(), [sent]);
}

#[test]
fn mqtt_3_3_2_5_and_6_a_waiting_message_ages_and_expires() {
    let (net, device) = plant();
    net.connect(connect("screen").kept()).subscribed("t", 1).disconnect();
    device.send(publish("t", "lasting").qos1(1).with(MessageExpiryInterval(60)));
    device.send(publish("t", "fleeting").qos1(2).with(MessageExpiryInterval(5)));
    net.advance(10_000);
    let messages = net.connect(connect("screen").kept()).messages();
    assert_eq!(messages, [publish("t", "lasting").qos1(1).with(MessageExpiryInterval(50))]);
    assert_eq!(net.drops(DropReason::Expired), 1);
}

#[test]
fn mqtt_3_3_2_7_and_12_a_topic_alias_lasts_for_its_connection_and_is_not_passed_on() {
    let net = Net::with_shards(2);
    let (screen, device) = (net.mqtt("screen").subscribed("#", 0), net.connect(connect("device").kept()));
    ["a", "", "b", ""].into_iter().for_each(|topic| device.send(publish(topic, "x").with(TopicAlias(1))));
    assert_eq!(screen.messages(), ["a", "a", "b", "b"].map(|topic| publish(topic, "x")));

    let device = net.connect(connect("device").kept());
    device.send(publish("", "x").with(TopicAlias(1)));
    assert_expelled(&device, 0x82);
}

#[test]
fn mqtt_3_3_2_9_a_topic_alias_above_the_maximum_is_refused() {
    let (_, device) = plant();
    device.send(publish("t", "x").with(TopicAlias(u16::MAX)));
    assert_expelled(&device, 0x94);
}

#[test]
fn mqtt_3_3_4_2_overlapping_subscriptions_get_the_highest_qos() {
    let (net, device) = plant();
    let screen = net.mqtt("screen").subscribed("a/#", 0).subscribed("a/+", 2).subscribed("+/b", 1);
    device.send(publish("a/b", "17").qos2(1));
    assert_eq!(screen.messages(), [publish("a/b", "17").qos2(1)]);
}

#[test]
fn mqtt_3_3_4_4_one_copy_carries_every_subscription_identifier() {
    let (net, device) = plant();
    let screen = net.mqtt("screen").subscribed("a/b", 0);
    screen.subscribe_with("a/#", 0, block(&[SubscriptionIdentifier(7)]));
    screen.subscribe_with("+/b", 0, block(&[SubscriptionIdentifier(70_000)]));
    device.send(publish("a/b", "17"));
    let [message] = &screen.messages()[..] else { panic!("not one copy") };
    let ids = unblock(&message.properties);
    assert!(ids.len() == 2 && [7, 70_000].iter().all(|&id| ids.contains(&SubscriptionIdentifier(id))));
}

/// M5.
#[test]
fn mqtt_3_3_4_7_a_client_that_exceeds_the_receive_maximum_is_disconnected() {
    let (_, device) = plant();
    let advertised = |property| if let ReceiveMaximum(most) = property { Some(most) } else { None };
    let most = unblock(&device.granted).into_iter().find_map(advertised).unwrap();
    (1..=most).for_each(|id| device.send(publish("t", "x").qos2(id)));
    device.send(publish("t", "x").qos2(most).dup());
    device.send(publish("t", "x"));
    assert_eq!(device.received().len(), usize::from(most) + 1);

    device.send(publish("t", "x").qos1(most + 1));
    assert_expelled(&device, 0x93);
}

/// M5.
#[test]
fn mqtt_3_3_4_9_and_10_deliveries_obey_the_clients_receive_maximum_and_other_packets_pass() {
    let (net, device) = plant();
    let screen = net.connect(connect("screen").with(ReceiveMaximum(2))).subscribed("t", 2);
    (1..=4).for_each(|id| device.send(publish("t", id).qos2(id)));
    assert_eq!(screen.messages().len(), 2);

    screen.send(pubrec(1));
    screen.send(Packet::PingReq);
    assert_eq!(screen.received(), [pubrel(1), Packet::PingResp]);
    screen.send(pubcomp(1));
    assert_eq!(screen.messages(), [publish("t", 3).qos2(3)]);
    screen.send(Packet::PubRec(2, 0x80));
    assert_eq!(screen.messages(), [publish("t", 4).qos2(4)]);
}

#[test]
fn mqtt_3_8_3_3_no_local_skips_the_clients_own_messages() {
    let (net, device) = plant();
    let screen = net.mqtt("screen").subscribed("t", 4);
    screen.send(publish("t", "own"));
    device.send(publish("t", "other"));
    assert_eq!(screen.bodies(), ["other"]);
}

#[test]
fn mqtt_3_8_3_4_and_4_8_2_2_a_bad_shared_subscription_is_a_protocol_error() {
    let net = Net::with_shards(2);
    for (filter, options) in [("$share/g/t", 4), ("$share//t", 0), ("$share/+/t", 0), ("$share/g", 0), ("a/#/b", 0)] {
        let client = net.mqtt("client");
        client.send(Packet::Subscribe(1, vec![(filter.into(), options)], Vec::new()));
        assert_expelled(&client, 0x82);
    }
}

#[test]
fn mqtt_3_8_4_3_and_8_a_subscription_is_replaced_and_caps_the_qos() {
    let (net, device) = plant();
    let screen = net.mqtt("screen").subscribed("t", 2).subscribed("t", 1);
    device.send(publish("t", "2").qos2(1));
    device.send(publish("t", "0"));
    assert_eq!(screen.messages(), [publish("t", "2").qos1(1), publish("t", "0")]);
}

#[test]
fn mqtt_3_8_4_5_and_6_one_suback_answers_each_filter_in_order() {
    let (_, device) = plant();
    let filters = [("a", 2), ("$share/g/b", 0), (&"/".repeat(300), 1), ("c", 1)];
    device.send(Packet::Subscribe(9, filters.map(|(filter, qos)| (filter.into(), qos)).into(), Vec::new()));
    assert_eq!(device.received(), [Packet::SubAck(9, vec![2, 0, 0x8F, 1])]);
}

#[test]
fn mqtt_3_10_4_1_to_5_unsubscribing_takes_the_exact_filter_and_finishes_begun_deliveries() {
    let (net, device) = plant();
    let screen = net.connect(connect("screen").kept()).subscribed("a/+", 2);
    device.send(publish("a/b", "begun").qos2(1));
    assert_eq!(screen.messages().len(), 1);

    screen.send(Packet::Unsubscribe(1, "a/#".into()));
    screen.send(Packet::Unsubscribe(2, "a/+".into()));
    screen.send(pubrec(1));
    assert_eq!(screen.received(), [Packet::UnsubAck(1, vec![0x11]), Packet::UnsubAck(2, vec![0]), pubrel(1)]);

    net.crash(2);
    let device = net.mqtt("device");
    device.send(publish("a/b", "late").qos1(1));
    assert_eq!(device.received(), [Packet::PubAck(1, 0x10)]);
}

#[test]
fn mqtt_3_14_2_2_a_session_without_expiry_cannot_gain_one_as_it_ends() {
    let (_, device) = plant();
    device.send(Packet::Disconnect(0, block(&[Property::SessionExpiryInterval(5)])));
    assert_expelled(&device, 0x82);
}

#[test]
fn mqtt_4_3_3_12_a_released_packet_id_is_a_new_message() {
    let (net, device) = plant();
    let screen = net.mqtt("screen").subscribed("t", 0);
    for body in ["first", "second"] {
        device.send(publish("t", body).qos2(1));
        device.send(pubrel(1));
    }
    device.send(pubrel(1));
    assert_eq!(device.received(), [pubrec(1), pubcomp(1), pubrec(1), pubcomp(1), Packet::PubComp(1, 0x92)]);
    assert_eq!(screen.bodies(), ["first", "second"]);
}

#[test]
fn mqtt_4_3_3_7_a_delivery_that_has_begun_does_not_expire() {
    let (net, device) = plant();
    let screen = net.connect(connect("screen").kept()).subscribed("t", 2);
    device.send(publish("t", "17").qos2(1).with(MessageExpiryInterval(5)));
    screen.plug.close();
    net.advance(10_000);
    assert_eq!(net.connect(connect("screen").kept()).bodies(), ["17"]);
}

#[test]
fn mqtt_4_4_0_1_only_a_reconnect_resends_and_with_the_same_packet_ids() {
    for is_restarted in [false, true] {
        let (net, device) = plant();
        let screen = net.connect(connect("screen").kept()).subscribed("t", 2);
        let sent = [publish("t", 1).qos1(1), publish("t", 2).qos2(2), publish("t", 3).qos1(3), publish("t", 4).qos2(4)];
        sent.iter().for_each(|message| device.send(message.clone()));
        assert_eq!(screen.messages(), sent);
        screen.send(puback(1));
        screen.send(pubrec(2));
        net.advance(600_000);
        assert_eq!(screen.received(), [pubrel(2)]);

        if is_restarted {
            net.stop();
            assert_expelled(&screen, 0x8B);
            net.start(2);
        }
        let [.., third, fourth] = sent.map(|message| message.dup().into());
        assert_eq!(net.connect(connect("screen").kept()).received(), [pubrel(2), third, fourth]);
    }
}

#[test]
fn mqtt_4_6_0_2_acknowledgements_keep_the_order_of_the_publishes() {
    let (net, device) = plant();
    net.connect(connect("screen").kept()).subscribed("slow", 1);
    device.send(publish("slow", "waits for the disk").qos1(1));
    device.send(publish("nobody", "does not").qos1(2));
    assert_eq!(device.received(), [puback(1), Packet::PubAck(2, 0x10)]);
}

#[test]
fn mqtt_4_7_2_1_a_leading_wildcard_does_not_match_dollar_topics() {
    let (net, device) = plant();
    let (all, named) =
        (net.mqtt("all").subscribed("#", 0).subscribed("+/t", 0), net.mqtt("named").subscribed("$x/#", 0));
    device.send(publish("$x/t", "17"));
    assert_eq!([all.bodies().len(), named.bodies().len()], [0, 1]);
}

#[test]
fn mqtt_4_9_0_2_resent_deliveries_obey_a_smaller_receive_maximum() {
    let (net, device) = plant();
    net.connect(connect("screen").kept()).subscribed("t", 1);
    (1..=3).for_each(|id| device.send(publish("t", id).qos1(id)));
    net.settle();
    let screen = net.connect(connect("screen").kept().with(ReceiveMaximum(1)));
    for id in 1..=3 {
        assert_eq!(screen.messages(), [publish("t", id).qos1(id).dup()]);
        screen.send(puback(id));
    }
}
