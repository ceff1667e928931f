//! An MQTT client that does only what a test tells it to.

use corelane_wire::mqtt::Version;

use super::packet::{Packet, Publish, disconnect, puback, pubcomp, pubrec};
use super::socket::Plug;

pub struct MqttClient {
    pub plug: Plug,
    pub version: Version,
    /// These two come from the CONNACK.
    pub session_present: bool,
    pub granted: Vec<u8>,
    /// What has arrived, and no test has looked at.
    unseen: std::cell::RefCell<Vec<Packet>>,
}

impl MqttClient {
    pub(super) fn new(plug: Plug, version: Version) -> Self {
        Self { plug, version, session_present: false, granted: Vec::new(), unseen: Default::default() }
    }

    pub fn accepted(mut self) -> Self {
        let mut packets = self.received().into_iter();
        match packets.next() {
            Some(Packet::ConnAck { session_present, reason: 0, properties }) => {
                (self.session_present, self.granted) = (session_present, properties);
            }
            other => panic!("expected a CONNACK that accepts, and got {other:?}"),
        }
        self.unseen.get_mut().extend(packets);
        self
    }

    pub fn send(&self, packet: impl Into<Packet>) {
        self.plug.write(&packet.into().encode(self.version));
    }

    /// What has arrived so far, without letting the router run.
    pub fn poll(&self) -> Vec<Packet> {
        let mut packets = self.unseen.take();
        packets.extend(self.plug.read(|input| Packet::decode(self.version, input)));
        packets
    }

    pub fn received(&self) -> Vec<Packet> {
        self.plug.net.settle();
        self.poll()
    }

    /// Subscribes, with the QoS in the low bits of `options`.
    pub fn subscribed(self, filter: &str, options: u8) -> Self {
        self.subscribe_with(filter, options, Vec::new());
        self
    }

    pub fn subscribe_with(&self, filter: &str, options: u8, properties: Vec<u8>) {
        self.send(Packet::Subscribe(1, vec![(filter.into(), options)], properties));
        let mut packets = self.received();
        let suback = packets.iter().position(|packet| *packet == Packet::SubAck(1, vec![options & 3]));
        packets.remove(suback.unwrap_or_else(|| panic!("no SUBACK for {filter} among {packets:?}")));
        self.unseen.replace(packets);
    }

    /// The deliveries that have arrived, which are left unacknowledged.
    pub fn messages(&self) -> Vec<Publish> {
        let only_publish = |packet| match packet {
            Packet::Publish(publish) => publish,
            other => panic!("expected only deliveries, and got {other:?}"),
        };
        self.received().into_iter().map(only_publish).collect()
    }

    /// Takes and acknowledges deliveries until no more come.
    pub fn drain(&self) -> Vec<Publish> {
        let mut messages = Vec::new();
        while let packets @ [_, ..] = &self.received()[..] {
            for packet in packets {
                match packet {
                    Packet::Publish(publish) => {
                        self.acknowledge(publish);
                        messages.push(publish.clone());
                    }
                    Packet::PubRel(id, _) => self.send(pubcomp(*id)),
                    other => panic!("expected only deliveries, and got {other:?}"),
                }
            }
        }
        messages
    }

    pub fn bodies(&self) -> Vec<String> {
        self.drain().into_iter().map(|publish| publish.body).collect()
    }

    pub fn acknowledge(&self, publish: &Publish) {
        match publish.qos {
            0 => {}
            1 => self.send(puback(publish.id)),
            _ => self.send(pubrec(publish.id)),
        }
    }

    /// Leaves politely.
    pub fn disconnect(self) {
        self.send(disconnect(0));
        self.plug.close();
    }
}
