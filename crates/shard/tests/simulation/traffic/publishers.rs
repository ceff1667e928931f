//! Publishers. Only QoS 2 is ever sent again, so any other second copy is the router's doing.

use std::collections::VecDeque;

use amq_protocol::protocol::{AMQPClass, channel};

use super::ledger::{Message, MessageId};
use super::{Actor, Scene, TOPICS};
use crate::net::amqp::{AmqpClient, Incoming, select_confirms, to_topic};
use crate::net::mqtt::MqttClient;
use crate::net::packet::{Connect, Packet, Publish, publish, pubrel};

const WINDOW: usize = 24;

fn pick_message(stream: usize, qos: u8, scene: &mut Scene) -> Message {
    let most_padding = match scene.rng.u32(..200) {
        0 => 100_000,
        1..10 => 9000,
        _ => 200,
    };
    Message { stream, topic: scene.rng.usize(..TOPICS), qos, priority: 0, padding: scene.rng.usize(..most_padding) }
}

struct Flight {
    message: MessageId,
    publish: Publish,
    is_released: bool,
    /// The QoS 0 messages just before it on its connection, which its acknowledgement shows to have been read.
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

    fn handle(&mut self, packet: Packet, client: &MqttClient, scene: &mut Scene) {
        let ledger = &mut scene.ledger;
        let find = |id| self.flights.iter().position(|flight| flight.publish.id == id);
        let (place, is_over) = match packet {
            Packet::ConnAck { session_present, reason: 0, .. } => {
                let is_known = session_present || client.version == corelane_wire::mqtt::Version::V31;
                ledger.expect(is_known || !self.has_session, || "a device's session was lost".into());
                (self.is_connected, self.has_session) = (true, !self.connect.clean_start);
                for flight in &self.flights {
                    if flight.is_released {
                        client.send(pubrel(flight.publish.id));
                    } else {
                        ledger.note_resent(flight.message);
                        client.send(flight.publish.clone().dup());
                    }
                }
                return;
            }
            Packet::PubAck(id, 0 | 0x10) | Packet::PubComp(id, 0 | 0x92) => (find(id), true),
            Packet::PubRec(id, 0 | 0x10) => (find(id), false),
            Packet::Disconnect(0x8B | 0x8E, _) => return,
            _ => (None, false),
        };
        let Some(place) = place else { return ledger.expect(false, || format!("a device got {packet:?}")) };
        let flight = &mut self.flights[place];
        flight.vouches_for.drain(..).chain([flight.message]).for_each(|message| ledger.note_accepted(message));
        if is_over {
            self.flights.remove(place);
            ledger.awaited -= 1;
        } else {
            flight.is_released = true;
            client.send(pubrel(flight.publish.id));
        }
    }

    fn publish(&mut self, client: &MqttClient, scene: &mut Scene) {
        let picked = pick_message(self.stream, scene.rng.u8(..3), scene);
        let message = scene.ledger.add_message(picked);
        let mut publish = publish(&format!("t/{}", picked.topic), scene.ledger.body(message));
        if picked.qos == 0 {
            self.unvouched.push(message);
            return client.send(publish);
        }
        // The lowest free id, so that ids are used again as soon as they may be.
        publish.id = (1..).find(|&id| self.flights.iter().all(|flight| flight.publish.id != id)).unwrap();
        publish.qos = picked.qos;
        client.send(publish.clone());
        let vouches_for = std::mem::take(&mut self.unvouched);
        self.flights.push(Flight { message, publish, is_released: false, vouches_for });
        scene.ledger.awaited += 1;
    }

    fn forget_connection(&mut self, scene: &mut Scene) {
        scene.ledger.awaited -= self.flights.extract_if(.., |f| f.publish.qos == 1 || !self.has_session).count();
        self.flights.iter_mut().for_each(|flight| flight.vouches_for.clear());
        self.unvouched.clear();
        self.is_connected = false;
    }
}

impl Actor for Device {
    fn act(&mut self, scene: &mut Scene) {
        let client = self.client.take().unwrap_or_else(|| scene.net.dial_mqtt(self.connect.clone()));
        for packet in client.poll() {
            scene.ledger.events += 1;
            self.handle(packet, &client, scene);
        }
        while self.is_connected && self.flights.len() < WINDOW && !scene.is_calm && scene.rng.u32(..4) > 0 {
            self.publish(&client, scene);
        }
        if scene.ends(&client) { self.forget_connection(scene) } else { self.client = Some(client) }
    }
}

/// An AMQP publisher, with confirms.
#[derive(Default)]
pub struct Producer {
    /// With the stream that it is.
    client: Option<(AmqpClient, usize)>,
    unconfirmed: VecDeque<MessageId>,
}

/// Reports whatever only a fault explains.
pub fn expect_harmless(incoming: &Incoming, scene: &mut Scene) {
    let is_harmless = match incoming {
        Incoming::Method(AMQPClass::Channel(channel::AMQPMethod::Close(_))) => false,
        Incoming::Method(AMQPClass::Connection(amq_protocol::protocol::connection::AMQPMethod::Close(close))) => {
            close.reply_code == 320
        }
        other => matches!(other, Incoming::Method(_)),
    };
    scene.ledger.expect(is_harmless, || format!("an AMQP client got {incoming:?}"));
}

impl Actor for Producer {
    fn act(&mut self, scene: &mut Scene) {
        let (client, stream) = self.client.take().unwrap_or_else(|| {
            let client = scene.net.dial_amqp(None, 0);
            client.send(select_confirms());
            (client, scene.ledger.add_stream())
        });
        for incoming in client.poll() {
            scene.ledger.events += 1;
            if let Incoming::Confirmed(_) = incoming {
                scene.ledger.note_accepted(self.unconfirmed.pop_front().expect("a confirm has a publish"));
                scene.ledger.awaited -= 1;
            } else {
                expect_harmless(&incoming, scene);
            }
        }
        while self.unconfirmed.len() < WINDOW && !scene.is_calm && scene.rng.u32(..4) > 0 {
            let qos = u8::from(scene.rng.u32(..4) > 0);
            let picked = Message { priority: scene.rng.u8(..3), ..pick_message(stream, qos, scene) };
            let message = scene.ledger.add_message(picked);
            let outgoing = to_topic(&format!("t.{}", picked.topic), scene.ledger.body(message));
            client.publish(if qos == 1 { outgoing.persistent() } else { outgoing }.priority(picked.priority));
            self.unconfirmed.push_back(message);
            scene.ledger.awaited += 1;
        }
        if scene.cuts() || client.plug.has_ended() {
            client.plug.cut(scene.lost_bytes());
            scene.ledger.awaited -= self.unconfirmed.drain(..).len();
        } else {
            self.client = Some((client, stream));
        }
    }
}
