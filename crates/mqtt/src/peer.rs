//! What a corelane and the link of another say to each other beyond the standard, on any version of MQTT.
//!
//! The link follows its CONNECT with an UNSUBSCRIBE of [`GREETING`], which is harmless to any broker. It sends both in
//! one write, so the router has read the greeting before it resends what the session holds. The router answers with a
//! PUBLISH to [`WELCOME`]. From then on each topic has the message's trail as an extra first level, in both directions,
//! and the router gives its reason in a DISCONNECT before it closes.

use std::sync::Arc;

use corelane_core::trail::{self, Mark};
use corelane_core::{Cx, Token, VhostId};
use corelane_wire::mqtt::{PublishHead, QoS};
use foldhash::HashMap;

use crate::Mqtt;

pub const GREETING: &str = "x-corelane-link/1";

/// No wildcard matches it, so no client of another broker can send it to a link.
pub const WELCOME: &[u8] = b"$corelane-link/1";

/// Starts the extra level, so that a topic which was sent before the welcome is still read rightly.
const TRAIL_PREFIX: &[u8] = b"$via=";

/// The topic with the trail before it, unless there is no room for that.
#[cold]
pub fn join_trail<'a>(trail: &[u8], topic: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    buffer.extend_from_slice(TRAIL_PREFIX);
    trail::write_text(trail, buffer);
    buffer.push(b'/');
    buffer.extend_from_slice(topic);
    if buffer.len() <= u16::MAX.into() { buffer } else { topic }
}

/// The trail and the true topic.
#[cold]
pub fn split_trail<'a>(topic: &'a [u8], buffer: &'a mut Vec<u8>) -> (&'a [u8], &'a [u8]) {
    let mut parts = topic.strip_prefix(TRAIL_PREFIX).unwrap_or_default().splitn(2, |&byte| byte == b'/');
    match (parts.next(), parts.next()) {
        (Some(text), Some(rest @ [_, ..])) => (trail::from_text(text, buffer), rest),
        _ => (&[], topic),
    }
}

/// Gives the mark of a topic of this router, in the virtual host with that name.
pub type TopicMarker = Box<dyn Fn(&str, &[u8]) -> Mark + Send>;

/// Makes the topics of deliveries to peers.
#[derive(Default)]
pub(crate) struct Topics {
    marker: Option<TopicMarker>,
    vhost_names: HashMap<VhostId, Arc<str>>,
    trail: Vec<u8>,
    joined: Vec<u8>,
}

impl Topics {
    /// A message leaves this way through no route, so only here can it be marked as having been at its topic.
    #[cold]
    pub fn with_trail<'a>(&'a mut self, vhost: VhostId, trail: &[u8], topic: &'a [u8]) -> &'a [u8] {
        self.trail.clear();
        self.trail.extend_from_slice(trail);
        if let Some((marker, name)) = self.marker.as_ref().zip(self.vhost_names.get(&vhost)) {
            trail::add_place(&mut self.trail, marker(name, topic));
        }
        join_trail(&self.trail, topic, &mut self.joined)
    }
}

impl Mqtt {
    pub fn set_topic_marker(&mut self, marker: TopicMarker) {
        self.sessions.peer_topics.marker = Some(marker);
    }

    pub(crate) fn welcome_peer(&mut self, token: Token, cx: &mut Cx<'_>) {
        let Some(client) = &mut self.clients[token as usize] else { return };
        client.is_peer = true;
        let session = &mut self.sessions.all[client.session as usize];
        session.recipient().into_iter().for_each(|recipient| recipient.is_peer = true);
        self.sessions.peer_topics.vhost_names.insert(session.vhost, cx.topology.vhost(session.vhost).name.clone());
        let welcome = PublishHead {
            version: client.version,
            qos: QoS::AtMostOnce,
            retain: false,
            dup: false,
            packet_id: 0,
            topic: WELCOME,
            properties: [&[], &[]],
            payload_len: 0,
        };
        cx.hub.local.ports.write(token, |out| welcome.write(out.tail()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trail_and_its_topic_come_apart_as_they_were_joined() {
        for (trail, topic) in [(&b"12345678"[..], &b"a/b"[..]), (b"", b"/"), (b"", b"$via=00/a")] {
            let joined = join_trail(trail, topic, &mut Vec::new()).to_vec();
            assert_eq!(split_trail(&joined, &mut Vec::new()), (trail, topic));
        }
    }

    #[test]
    fn a_topic_without_a_trail_is_left_whole() {
        for topic in [&b"a/b"[..], b"$via=", b"$via=00/"] {
            assert_eq!(split_trail(topic, &mut Vec::new()), (&[][..], topic));
        }
    }
}
