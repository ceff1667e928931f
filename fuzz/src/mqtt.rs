//! An MQTT client's bytes, and a check of what it gets back.

use corelane_wire::mqtt::client::ServerPacket;
use corelane_wire::mqtt::{self, Connect, Version};

/// Puts the remaining length between a packet's first byte and its body.
pub fn framed(packet: &[u8]) -> Vec<u8> {
    let Some((&first_byte, body)) = packet.split_first() else { return Vec::new() };
    let (mut out, mut len) = (vec![first_byte], body.len());
    while len >= 0x80 {
        out.push(len as u8 | 0x80);
        len >>= 7;
    }
    out.push(len as u8);
    out.extend_from_slice(body);
    out
}

/// The payloads in what a client has received. Panics unless all of that is legal in the version that it asked for.
pub fn bodies(sent: &[u8], mut received: &[u8]) -> Vec<Vec<u8>> {
    let version = version_asked_for(sent).unwrap_or(Version::V311);
    let mut bodies = Vec::new();
    while !received.is_empty() {
        let frame = mqtt::frame(received).unwrap().expect("a whole header");
        match ServerPacket::parse(version, frame.first_byte, frame.body(received).expect("a whole packet")).unwrap() {
            ServerPacket::Publish(publish) => bodies.push(publish.payload.to_vec()),
            ServerPacket::IllegalPublish { error, .. } => panic!("the router sent an illegal PUBLISH: {error}"),
            _ => {}
        }
        received = &received[frame.total_len..];
    }
    bodies
}

fn version_asked_for(sent: &[u8]) -> Option<Version> {
    let frame = mqtt::frame(sent).ok()??;
    Connect::parse(frame.first_byte, frame.body(sent)?).map_or_else(|error| error.version, |ok| Some(ok.version))
}
