//! An MQTT 3.1.1 client, and just enough of MQTT 5 to read reason codes.

use std::collections::VecDeque;

use bytes::BytesMut;
use mqttbytes::v4::{self, ConnAck, Connect, ConnectReturnCode, Packet, PubAck, Publish, Subscribe};
use mqttbytes::{QoS, v5};

use super::link::Link;
use super::router::Router;

pub const PINGREQ: [u8; 2] = [0xc0, 0];
pub const DISCONNECT: [u8; 2] = [0xe0, 0];
const WINDOW: usize = 200;

pub fn encode(write: impl FnOnce(&mut BytesMut) -> Result<usize, mqttbytes::Error>) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    write(&mut bytes).unwrap();
    bytes.into()
}

/// A clean session with no keep-alive.
pub fn hello(client_id: &str) -> Connect {
    Connect { keep_alive: 0, ..Connect::new(client_id) }
}

pub fn message(topic: &str, payload: impl Into<Vec<u8>>) -> Publish {
    Publish { pkid: 1, ..Publish::new(topic, QoS::AtLeastOnce, payload) }
}

pub fn retained(topic: &str, payload: impl Into<Vec<u8>>) -> Publish {
    Publish { retain: true, ..message(topic, payload) }
}

pub fn subscription(filter: &str, qos: QoS) -> Vec<u8> {
    encode(|out| Subscribe { pkid: 1, ..Subscribe::new(filter, qos) }.write(out))
}

fn packet_len(input: &[u8]) -> Option<usize> {
    mqttbytes::check(input.iter(), usize::MAX).ok().map(|header| header.frame_length())
}

pub struct Mqtt {
    pub link: Link,
    pub session_present: bool,
    /// Messages that came while a reply was awaited.
    inbox: VecDeque<Publish>,
}

impl Mqtt {
    pub fn clean(router: &Router, client_id: &str) -> Self {
        Self::connect(router, &hello(client_id))
    }

    pub fn kept(router: &Router, client_id: &str) -> Self {
        Self::connect(router, &Connect { clean_session: false, ..hello(client_id) })
    }

    pub fn connect(router: &Router, connect: &Connect) -> Self {
        Self::greet(Link::tcp(router.address("MQTT")), connect).accepted()
    }

    /// Leaves a kept session with one QoS 1 subscription, and nobody connected to it.
    pub fn leave_session(router: &Router, client_id: &str, filter: &str) {
        Self::kept(router, client_id).subscribed(filter, QoS::AtLeastOnce).disconnect();
    }

    pub fn over(link: Link) -> Self {
        Self { link, session_present: false, inbox: VecDeque::new() }
    }

    pub fn greet(mut link: Link, connect: &Connect) -> Self {
        link.send(&encode(|out| connect.write(out)));
        Self::over(link)
    }

    pub fn accepted(mut self) -> Self {
        match self.reply() {
            Some(Packet::ConnAck(ConnAck { session_present, code: ConnectReturnCode::Success })) => {
                Self { session_present, ..self }
            }
            other => panic!("expected to be let in, and got {other:?}"),
        }
    }

    pub fn next(&mut self) -> Option<Packet> {
        self.link.next(packet_len).map(|mut packet| v4::read(&mut packet, usize::MAX).unwrap())
    }

    /// The next packet that is not a message. `None` if the router has closed.
    pub fn reply(&mut self) -> Option<Packet> {
        loop {
            match self.next()? {
                Packet::Publish(message) => self.inbox.push_back(message),
                other => return Some(other),
            }
        }
    }

    pub fn subscribe(&mut self, filter: &str, qos: QoS) {
        self.link.send(&subscription(filter, qos));
        self.expect_suback(qos);
    }

    pub fn subscribed(mut self, filter: &str, qos: QoS) -> Self {
        self.subscribe(filter, qos);
        self
    }

    pub fn expect_suback(&mut self, qos: QoS) {
        assert_eq!(self.reply(), Some(Packet::SubAck(v4::SubAck::new(1, vec![v4::SubscribeReasonCode::Success(qos)]))));
    }

    pub fn send(&mut self, message: &Publish) {
        self.link.send(&encode(|out| message.write(out)));
    }

    pub fn expect_puback(&mut self, packet_id: u16) {
        assert_eq!(self.reply(), Some(Packet::PubAck(PubAck::new(packet_id))));
    }

    pub fn publish(&mut self, topic: &str, payload: impl Into<Vec<u8>>) {
        self.publish_all([message(topic, payload)]);
    }

    /// Returns when every message has been acknowledged.
    pub fn publish_all(&mut self, messages: impl IntoIterator<Item = Publish>) {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let window = messages.by_ref().take(WINDOW).zip(1..);
            let packets: Vec<_> = window.map(|(one, pkid)| encode(|out| Publish { pkid, ..one }.write(out))).collect();
            self.link.send(&packets.concat());
            (1..=packets.len() as u16).for_each(|packet_id| self.expect_puback(packet_id));
        }
    }

    /// The next message, which is acknowledged.
    pub fn receive(&mut self) -> Publish {
        let message = self.inbox.pop_front().unwrap_or_else(|| match self.next() {
            Some(Packet::Publish(message)) => message,
            other => panic!("expected a message, and got {other:?}"),
        });
        if message.qos == QoS::AtLeastOnce {
            self.link.send(&encode(|out| PubAck::new(message.pkid).write(out)));
        }
        message
    }

    pub fn receive_text(&mut self) -> String {
        String::from_utf8(self.receive().payload.into()).unwrap()
    }

    pub fn ping(&mut self) {
        self.link.send(&PINGREQ);
        assert_eq!(self.reply(), Some(Packet::PingResp));
    }

    pub fn disconnect(mut self) {
        self.link.send(&DISCONNECT);
        self.expect_closed();
    }

    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!((self.next(), self.inbox.front()), (None, None));
    }
}

pub struct Mqtt5 {
    pub link: Link,
}

impl Mqtt5 {
    pub fn connect(router: &Router, client_id: &str) -> Self {
        let mut link = Link::tcp(router.address("MQTT"));
        link.send(&encode(|out| v5::Connect { keep_alive: 0, ..v5::Connect::new(client_id) }.write(out)));
        let connack = link.next(packet_len).unwrap();
        assert_eq!((connack[0], connack[3]), (0x20, 0));
        Self { link }
    }

    pub fn publish(&mut self, topic: &str, payload: &str) -> v5::PubAckReason {
        let message = v5::Publish { pkid: 1, ..v5::Publish::new(topic, QoS::AtLeastOnce, payload) };
        self.link.send(&encode(|out| message.write(out)));
        match v5::read(&mut self.link.next(packet_len).unwrap(), usize::MAX) {
            Ok(v5::Packet::PubAck(ack)) => ack.reason,
            other => panic!("expected a PUBACK, and got {other:?}"),
        }
    }

    /// The reason code with which the router ends the connection. `mqttbytes` cannot read a short DISCONNECT.
    pub fn last_words(&mut self) -> u8 {
        match self.link.rest()[..] {
            [0xe0, _, reason, ..] => reason,
            ref other => panic!("expected a DISCONNECT, and got {other:02x?}"),
        }
    }
}
