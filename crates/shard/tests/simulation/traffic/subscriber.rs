//! An MQTT subscriber that is slow at times, subscribes late, and loses its connection.

use std::collections::{BTreeSet, VecDeque};

use corelane_wire::mqtt::{Property, Version};

use super::ledger::{Kind, MessageId, Newest, Sighting, SinkId};
use super::{Actor, Scene, TOPICS};
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Connect, Packet, Publish, puback, pubcomp, pubrec};

pub struct Subscriber {
    connect: Connect,
    qos: u8,
    window: usize,
    sink: SinkId,
    is_member: bool,
    has_session: bool,
    is_subscribed: bool,
    /// QoS 2 deliveries that the router has not released.
    unreleased: BTreeSet<u16>,
    link: Option<Link>,
}

struct Link {
    client: MqttClient,
    is_connected: bool,
    /// The topic of each SUBSCRIBE that has no answer yet. `None` is all of them.
    asked: VecDeque<Option<usize>>,
    /// Each with the message that it lets the router forget.
    unsent_acks: VecDeque<(Packet, Option<MessageId>)>,
    newest: Newest,
}

impl Subscriber {
    pub fn alone(client_id: String, scene: &mut Scene) -> Box<Self> {
        let (is_kept, max_qos) = (scene.rng.u32(..3) > 0, scene.rng.u8(1..=2));
        let kind = if is_kept { Kind::KeptSession { max_qos } } else { Kind::CleanSession { max_qos } };
        let sink = scene.ledger.add_sink(&client_id, kind);
        Box::new(Self::new(scene.pick_connect(&client_id, is_kept), max_qos, sink, scene))
    }

    /// A clean member takes QoS 1, because a QoS 2 delivery would end with its session.
    pub fn member(client_id: String, group: SinkId, scene: &mut Scene) -> Box<Self> {
        let is_kept = scene.rng.u32(..3) > 0;
        let qos = if is_kept { scene.rng.u8(1..=2) } else { 1 };
        Box::new(Self { is_member: true, ..Self::new(scene.pick_connect(&client_id, is_kept), qos, group, scene) })
    }

    fn new(connect: Connect, qos: u8, sink: SinkId, scene: &mut Scene) -> Self {
        let window = if connect.version == Version::V5 { [1, 5, 100][scene.rng.usize(..3)] } else { u16::MAX };
        let connect = connect.with(Property::ReceiveMaximum(window));
        let (is_member, has_session, is_subscribed, unreleased, link) = Default::default();
        Self { connect, qos, window: window.into(), sink, is_member, has_session, is_subscribed, unreleased, link }
    }

    fn subscribe(&self, link: &mut Link, scene: &mut Scene) {
        let topic = (!self.is_member && scene.rng.bool()).then(|| scene.rng.usize(..TOPICS));
        let all = if self.is_member { "$share/group/t/+" } else { "t/#" };
        let filter = topic.map_or(all.into(), |topic| format!("t/{topic}"));
        link.client.send(Packet::Subscribe(1000, vec![(filter, self.qos)], Vec::new()));
        link.asked.push_back(topic);
    }

    fn handle(&mut self, packet: Packet, link: &mut Link, scene: &mut Scene) {
        let (ledger, name) = (&mut scene.ledger, &self.connect.client_id);
        match packet {
            Packet::ConnAck { session_present, reason: 0, .. } => {
                let is_known = session_present || self.connect.version == Version::V31;
                ledger.expect(is_known || !self.has_session, || format!("the session of {name} was lost"));
                (link.is_connected, self.has_session) = (true, !self.connect.clean_start);
            }
            Packet::SubAck(_, granted) if granted == [self.qos] => {
                let topic = link.asked.pop_front().expect("a SUBACK has a SUBSCRIBE");
                self.is_subscribed = true;
                // A group lasts only while it has members.
                if self.has_session || !self.is_member {
                    ledger.add_route(self.sink, topic);
                }
            }
            Packet::Publish(publish) => self.take_delivery(&publish, link, scene),
            Packet::PubRel(id, 0) => {
                self.unreleased.remove(&id);
                link.unsent_acks.push_back((pubcomp(id), None));
            }
            Packet::Disconnect(0x8B | 0x8E, _) => {}
            other => ledger.expect(false, || format!("{name} got {other:?}")),
        }
    }

    fn take_delivery(&mut self, publish: &Publish, link: &mut Link, scene: &mut Scene) {
        let (ledger, &Publish { qos, id, dup, ref body, .. }) = (&mut scene.ledger, publish);
        if qos == 2 && !self.unreleased.insert(id) {
            ledger.expect(dup, || format!("packet id {id} came again without DUP"));
            return link.unsent_acks.push_back((pubrec(id), None));
        }
        let message = ledger.note_delivery(self.sink, Sighting { body, is_marked: dup, qos: Some(qos) });
        ledger.check_order(self.sink, message, &mut link.newest);
        match qos {
            0 => {}
            1 => link.unsent_acks.push_back((puback(id), Some(message))),
            _ => {
                ledger.note_consumed(self.sink, message);
                link.unsent_acks.push_back((pubrec(id), None));
            }
        }
        let in_flight = link.unsent_acks.iter().filter(|(ack, _)| !matches!(ack, Packet::PubComp(..))).count();
        ledger.expect(in_flight <= self.window, || "a Receive Maximum was exceeded".into());
    }

    fn forget_session(&mut self, scene: &mut Scene) {
        self.unreleased.clear();
        self.is_subscribed = false;
        if !self.is_member {
            scene.ledger.end_sink(self.sink);
            self.sink = scene.ledger.add_sink(&self.connect.client_id, Kind::CleanSession { max_qos: self.qos });
        }
    }
}

impl Actor for Subscriber {
    fn act(&mut self, scene: &mut Scene) {
        if self.link.is_none() && !scene.is_calm && !scene.dares(4) {
            return;
        }
        let mut link = self.link.take().unwrap_or_else(|| {
            let (is_connected, asked, unsent_acks, newest) = Default::default();
            Link { client: scene.net.dial_mqtt(self.connect.clone()), is_connected, asked, unsent_acks, newest }
        });
        link.client.plug.stall(scene.dares(6));
        for packet in link.client.poll() {
            scene.ledger.events += 1;
            self.handle(packet, &mut link, scene);
        }
        while let Some((ack, message)) = link.unsent_acks.pop_front_if(|_| scene.bothers(12)) {
            link.client.send(ack);
            message.into_iter().for_each(|message| scene.ledger.note_consumed(self.sink, message));
        }
        if link.is_connected && link.asked.is_empty() && (!self.is_subscribed || scene.dares(15)) {
            self.subscribe(&mut link, scene);
        }
        if !scene.ends(&link.client) {
            self.link = Some(link);
        } else if self.connect.clean_start {
            self.forget_session(scene);
        }
    }
}
