//! An MQTT subscriber that is slow at times, changes its subscriptions, and loses its connection.

use std::collections::{BTreeSet, VecDeque};

use corelane_wire::mqtt::{Property, Version};

use super::TOPICS;
use super::ledger::{ChangeId, MessageId, Sighting, Viewer};
use super::routes::{Request, Route};
use super::scene::{Actor, Scene};
use super::sink::{Kind, SinkId};
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Connect, Packet, Publish, puback, pubcomp, pubrec};

pub const GROUP: &str = "$share/group/t/+";

pub struct Subscriber {
    connect: Connect,
    qos: u8,
    window: usize,
    sink: SinkId,
    /// Its number in the group, if it is in that.
    member: Option<usize>,
    /// Once it is away, it comes back at one chance in this many.
    return_odds: u32,
    session: Session,
    client: Option<MqttClient>,
    link: Link,
}

#[derive(Default)]
struct Session {
    is_stored: bool,
    /// The stored one must be ended with Clean Start.
    is_given_up: bool,
    has_subscribed: bool,
    /// QoS 2 deliveries that the router has not released.
    unreleased: BTreeSet<u16>,
}

#[derive(Default)]
struct Link {
    /// `None` until the CONNACK.
    viewer: Option<Viewer>,
    asked: Option<ChangeId>,
    /// Each with the message that it lets the router forget.
    unsent_acks: VecDeque<(Packet, Option<MessageId>)>,
}

impl Subscriber {
    pub fn alone(client_id: &str, scene: &mut Scene) -> Box<Self> {
        let (is_kept, max_qos) = (scene.bothers(3) && !scene.is_calm, scene.pick([0, 1, 1, 2, 2]));
        let sink = scene.ledger.add_sink(client_id, Kind::Session { is_kept, max_qos });
        Box::new(Self::new(scene.pick_connect(client_id, is_kept), max_qos, sink, scene))
    }

    /// Comes when all is over, for the retained values.
    pub fn latecomer(scene: &mut Scene) -> Box<Self> {
        Self::alone("latecomer", scene)
    }

    /// A clean member takes QoS 1, because a QoS 2 delivery would end with its session.
    pub fn member(number: usize, group: SinkId, scene: &mut Scene) -> Box<Self> {
        let is_kept = scene.bothers(3);
        let qos = if is_kept { scene.rng.u8(1..=2) } else { 1 };
        let connect = scene.pick_connect(&format!("member-{number}"), is_kept);
        Box::new(Self { member: Some(number), ..Self::new(connect, qos, group, scene) })
    }

    fn new(connect: Connect, qos: u8, sink: SinkId, scene: &mut Scene) -> Self {
        let window = if connect.version == Version::V5 { scene.pick([1, 5, 100]) } else { u16::MAX };
        let (connect, return_odds) = (connect.with(Property::ReceiveMaximum(window)), scene.pick([2, 4, 4, 30]));
        let (member, session, client, link) = Default::default();
        Self { connect, qos, window: window.into(), sink, member, return_odds, session, client, link }
    }

    fn dial(&mut self, scene: &mut Scene) -> MqttClient {
        let may_start_afresh = self.session.is_stored && self.connect.version == Version::V5 && self.member.is_none();
        if may_start_afresh && (0..3).any(|_| scene.removes()) {
            scene.ledger.note("clean start");
            self.forget_session(scene);
            self.session.is_given_up = true;
        }
        let connect = self.connect.clone();
        scene.net.dial_mqtt(if self.session.is_given_up { connect.clean_start() } else { connect })
    }

    fn change_subscription(&mut self, removes: bool, client: &MqttClient, scene: &mut Scene) {
        let topic = (self.member.is_none() && scene.dares(2)).then(|| scene.rng.usize(..TOPICS));
        let all = if self.member.is_some() { GROUP } else { "t/#" };
        let filter = topic.map_or(all.into(), |topic| format!("t/{topic}"));
        let route = Route { topic, member: self.member.unwrap_or(0) };
        let (request, packet) = match removes {
            true => (Request::Remove(route), Packet::Unsubscribe(1000, filter)),
            false => (Request::Add(route), Packet::Subscribe(1000, vec![(filter, self.qos)], Vec::new())),
        };
        client.send(packet);
        self.link.asked = Some(scene.ledger.ask(self.sink, request));
    }

    fn handle(&mut self, packet: Packet, scene: &mut Scene) {
        let (ledger, name, session) = (&mut scene.ledger, &self.connect.client_id, &mut self.session);
        match packet {
            Packet::ConnAck { session_present, reason: 0, .. } => {
                let is_known = session_present || self.connect.version == Version::V31;
                ledger.expect(is_known || !session.is_stored, || format!("the session of {name} was lost"));
                let is_fresh = session.is_given_up || self.connect.clean_start;
                ledger
                    .expect(!(is_fresh && session_present), || format!("the session of {name} outlived a clean start"));
                (session.is_stored, session.is_given_up) = (!self.connect.clean_start, false);
                self.link.viewer = Some(ledger.attend(self.sink));
            }
            Packet::SubAck(_, granted) if granted == [self.qos] => {
                session.has_subscribed = true;
                // A group may end with a clean member's connection.
                let is_certain = session.is_stored || self.member.is_none();
                ledger.answer_change(self.link.asked.take().expect("a SUBACK has a SUBSCRIBE"), is_certain);
                ledger.tally.note_many("subscribe", 1);
            }
            Packet::UnsubAck(..) => {
                ledger.confirm(self.link.asked.take().expect("an UNSUBACK has an UNSUBSCRIBE"));
                ledger.tally.note_many(if self.member.is_some() { "leave a group" } else { "unsubscribe" }, 1);
            }
            Packet::Publish(publish) => self.take_delivery(&publish, scene),
            Packet::PubRel(id, 0) => {
                session.unreleased.remove(&id);
                self.link.unsent_acks.push_back((pubcomp(id), None));
            }
            Packet::Disconnect(0x8B | 0x8E, _) => {}
            other => ledger.expect(false, || format!("{name} got {other:?}")),
        }
    }

    fn take_delivery(&mut self, publish: &Publish, scene: &mut Scene) {
        let (ledger, &Publish { qos, id, dup, retain, ref body, .. }) = (&mut scene.ledger, publish);
        let Link { viewer, unsent_acks, .. } = &mut self.link;
        if qos == 2 && !self.session.unreleased.insert(id) {
            ledger.expect(dup, || format!("packet id {id} came again without DUP"));
            return unsent_acks.push_back((pubrec(id), None));
        }
        let viewer = viewer.as_mut().expect("the CONNACK comes first");
        let sighting = Sighting { body, is_marked: dup, qos: Some(qos) };
        let message = (!retain).then(|| ledger.note_delivery(viewer, &sighting));
        if retain {
            ledger.note_replay(viewer, &sighting);
        }
        if qos == 1 {
            unsent_acks.push_back((puback(id), message));
        } else {
            ledger.sinks[self.sink].consumed.extend(message);
            unsent_acks.extend((qos == 2).then(|| (pubrec(id), None)));
        }
        let in_flight = unsent_acks.iter().filter(|(ack, _)| !matches!(ack, Packet::PubComp(..))).count();
        ledger.expect(in_flight <= self.window, || "a Receive Maximum was exceeded".into());
    }

    fn forget_session(&mut self, scene: &mut Scene) {
        self.session = Session::default();
        if self.member.is_none() {
            let sink = &mut scene.ledger.sinks[self.sink];
            sink.has_ended = true;
            let kind = sink.kind;
            self.sink = scene.ledger.add_sink(&self.connect.client_id, kind);
        }
    }
}

impl Actor for Subscriber {
    fn act(&mut self, scene: &mut Scene) {
        if self.client.is_none() && !scene.gets_round_to(self.return_odds) {
            return;
        }
        let client = self.client.take().unwrap_or_else(|| self.dial(scene));
        client.plug.stall(scene.dares(6));
        for packet in client.poll() {
            scene.packets_heard += 1;
            self.handle(packet, scene);
        }
        while let Some((ack, message)) = self.link.unsent_acks.pop_front_if(|_| scene.bothers(12)) {
            client.send(ack);
            scene.ledger.sinks[self.sink].consumed.extend(message);
        }
        if self.link.viewer.is_some() && self.link.asked.is_none() {
            if !self.session.has_subscribed || scene.dares(15) {
                self.change_subscription(false, &client, scene);
            } else if scene.removes() {
                self.change_subscription(true, &client, scene);
            }
        }
        // A Clean Start that was left on its way could end a later session.
        let must_stay = self.session.is_given_up && !client.plug.has_ended();
        self.client = if must_stay { Some(client) } else { scene.keep_or_end(client) };
        if self.client.is_none() {
            scene.ledger.tick(format_args!("{} has lost its connection", self.connect.client_id));
            self.link = Link::default();
            if self.connect.clean_start {
                self.forget_session(scene);
            }
        }
    }

    fn waiting(&self) -> Option<&str> {
        let is_waiting = self.link.viewer.is_none() || self.link.asked.is_some() || !self.session.unreleased.is_empty();
        is_waiting.then_some(&self.connect.client_id)
    }
}
