//! Publishers. Only QoS 2 is ever sent again, so any other second copy is the router's doing.

use std::collections::VecDeque;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use corelane_wire::mqtt::Version;

use super::TOPICS;
use super::ledger::{Answer, Message, MessageId};
use super::scene::{Actor, Scene};
use crate::net::amqp::{AmqpClient, Incoming, select_confirms, to_topic};
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Connect, Packet, Publish, publish, pubrel};

const WINDOW: usize = 24;
const QUOTA_EXCEEDED: u8 = 0x97;

fn pick_message(stream: usize, qos: u8, scene: &mut Scene) -> Message {
    let most_padding = match scene.rng.u32(..200) {
        0 => 70_000,
        1..10 => 9000,
        _ => 200,
    };
    let (topic, padding) = (scene.rng.usize(..TOPICS), scene.rng.usize(..most_padding));
    // The values of all topics fit the smallest memory limit.
    let is_retained = padding < 5000 && scene.dares(8);
    Message { stream, topic, qos, priority: 0, is_retained, padding }
}

struct Flight {
    message: MessageId,
    publish: Publish,
    is_released: bool,
    /// The QoS 0 messages just before it on its connection, which its answer shows to have been read.
    vouches_for: Vec<MessageId>,
}

/// An MQTT publisher.
pub struct Device {
    connect: Connect,
    stream: usize,
    client: Option<MqttClient>,
    is_connected: bool,
    has_session: bool,
    flights: Vec<Flight>,
    unvouched: Vec<MessageId>,
}

impl Device {
    pub fn new(number: usize, scene: &mut Scene) -> Box<Self> {
        let is_kept = scene.rng.u32(..3) > 0;
        let connect = scene.pick_connect(&format!("device-{number}"), is_kept);
        let (client, is_connected, has_session, flights, unvouched) = Default::default();
        let stream = scene.ledger.add_stream();
        Box::new(Self { connect, stream, client, is_connected, has_session, flights, unvouched })
    }

    fn resume(&mut self, session_present: bool, client: &MqttClient, scene: &mut Scene) {
        let (ledger, stream, version) = (&mut scene.ledger, self.stream, client.version);
        ledger.tick(format_args!("stream {stream} has connected with {version:?}"));
        let is_known = session_present || version == Version::V31;
        ledger.expect(is_known || !self.has_session, || "a device's session was lost".into());
        (self.is_connected, self.has_session) = (true, !self.connect.clean_start);
        for flight in &self.flights {
            if flight.is_released {
                client.send(pubrel(flight.publish.id));
            } else {
                ledger.note_resent(flight.message, version == Version::V5);
                client.send(flight.publish.clone().dup());
            }
        }
    }

    fn handle(&mut self, packet: Packet, client: &MqttClient, scene: &mut Scene) {
        let find = |id| self.flights.iter().position(|flight| flight.publish.id == id);
        let (place, answer) = match packet {
            Packet::ConnAck { session_present, reason: 0, .. } => return self.resume(session_present, client, scene),
            Packet::PubAck(id, 0 | 0x10) | Packet::PubRec(id, 0 | 0x10) => (find(id), Some(Answer::Accepted)),
            Packet::PubAck(id, QUOTA_EXCEEDED) | Packet::PubRec(id, QUOTA_EXCEEDED) => {
                (find(id), Some(Answer::Refused))
            }
            Packet::PubComp(id, 0 | 0x92) => (find(id), None),
            Packet::Disconnect(0x8B | 0x8E, _) => return,
            _ => (None, None),
        };
        let Some(place) = place.filter(|&place| self.flights[place].is_released == answer.is_none()) else {
            return scene.ledger.expect(false, || format!("a device got {packet:?}"));
        };
        let flight = &mut self.flights[place];
        flight.vouches_for.drain(..).for_each(|message| scene.ledger.note_answer(message, Answer::Read));
        answer.into_iter().for_each(|answer| scene.ledger.note_answer(flight.message, answer));
        if flight.publish.qos == 2 && answer == Some(Answer::Accepted) {
            flight.is_released = true;
            client.send(pubrel(flight.publish.id));
        } else {
            self.flights.remove(place);
        }
    }

    fn publish(&mut self, client: &MqttClient, scene: &mut Scene) {
        let picked = pick_message(self.stream, scene.rng.u8(..3), scene);
        let message = scene.ledger.add_message(picked);
        scene.ledger.tally.note_many("MQTT publish", 1);
        let mut publish = publish(&format!("t/{}", picked.topic), scene.ledger.body(message));
        (publish.qos, publish.retain) = (picked.qos, picked.is_retained);
        if picked.qos == 0 {
            self.unvouched.push(message);
            return client.send(publish);
        }
        // The lowest free id, so that ids are used again as soon as they may be.
        publish.id = (1..).find(|&id| self.flights.iter().all(|flight| flight.publish.id != id)).unwrap();
        client.send(publish.clone());
        let vouches_for = std::mem::take(&mut self.unvouched);
        self.flights.push(Flight { message, publish, is_released: false, vouches_for });
    }

    fn forget_connection(&mut self) {
        self.flights.retain(|flight| flight.publish.qos == 2 && self.has_session);
        self.flights.iter_mut().for_each(|flight| flight.vouches_for.clear());
        self.unvouched.clear();
        self.is_connected = false;
    }
}

impl Actor for Device {
    fn act(&mut self, scene: &mut Scene) {
        let client = self.client.take().unwrap_or_else(|| scene.net.dial_mqtt(self.connect.clone()));
        for packet in client.poll() {
            scene.packets_heard += 1;
            self.handle(packet, &client, scene);
        }
        while self.is_connected && self.flights.len() < WINDOW && !scene.is_calm && scene.bothers(3) {
            self.publish(&client, scene);
        }
        self.client = scene.keep_or_end(client);
        if self.client.is_none() {
            self.forget_connection();
        }
    }

    fn waiting(&self) -> Option<&str> {
        (!self.is_connected || !self.flights.is_empty()).then_some(&self.connect.client_id)
    }
}

/// An AMQP publisher, with confirms.
#[derive(Default)]
pub struct Producer {
    /// With the stream that it is.
    client: Option<(AmqpClient, usize)>,
    unconfirmed: VecDeque<MessageId>,
    is_blocked: bool,
}

/// Reports whatever only a fault explains.
pub fn expect_harmless(incoming: &Incoming, scene: &mut Scene) {
    let is_harmless = match incoming {
        Incoming::Method(AMQPClass::Channel(channel::AMQPMethod::Close(_))) => false,
        Incoming::Method(AMQPClass::Connection(connection::AMQPMethod::Close(close))) => close.reply_code == 320,
        other => matches!(other, Incoming::Method(_)),
    };
    scene.ledger.expect(is_harmless, || format!("an AMQP client got {incoming:?}"));
}

impl Producer {
    fn handle(&mut self, incoming: &Incoming, scene: &mut Scene) {
        use connection::AMQPMethod::{Blocked, Unblocked};
        let answer = match incoming {
            Incoming::Confirmed(_) => Answer::Accepted,
            Incoming::Nacked(_) => Answer::Refused,
            Incoming::Method(AMQPClass::Connection(method @ (Blocked(_) | Unblocked(_)))) => {
                self.is_blocked = matches!(method, Blocked(_));
                return scene.ledger.tally.note_if(self.is_blocked, "publisher blocked");
            }
            other => return expect_harmless(other, scene),
        };
        scene.ledger.note_answer(self.unconfirmed.pop_front().expect("a confirm has a publish"), answer);
    }

    fn publish(&mut self, client: &AmqpClient, stream: usize, scene: &mut Scene) {
        let qos = u8::from(scene.bothers(4));
        let picked = Message { priority: scene.rng.u8(..3), ..pick_message(stream, qos, scene) };
        let message = scene.ledger.add_message(picked);
        scene.ledger.tally.note_many("AMQP publish", 1);
        let outgoing = to_topic(&format!("t.{}", picked.topic), scene.ledger.body(message)).priority(picked.priority);
        let outgoing = if picked.is_retained { outgoing.retained() } else { outgoing };
        client.publish(if qos == 1 { outgoing.persistent() } else { outgoing });
        self.unconfirmed.push_back(message);
    }
}

impl Actor for Producer {
    fn act(&mut self, scene: &mut Scene) {
        let (client, stream) = self.client.take().unwrap_or_else(|| {
            let client = scene.net.dial_amqp(None, 0);
            client.send(select_confirms());
            (client, scene.ledger.add_stream())
        });
        for incoming in client.poll() {
            scene.packets_heard += 1;
            self.handle(&incoming, scene);
        }
        while self.unconfirmed.len() < WINDOW && !scene.is_calm && scene.bothers(3) {
            self.publish(&client, stream, scene);
        }
        if client.plug.has_ended() || scene.cuts() {
            client.plug.cut(scene.lost_bytes());
            *self = Self::default();
        } else {
            self.client = Some((client, stream));
        }
    }

    fn waiting(&self) -> Option<&str> {
        (self.is_blocked || !self.unconfirmed.is_empty()).then_some("a producer")
    }
}
