//! Gathers the frames of a delivery into a message, and bounds the memory in such messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corelane_core::{Message, Meta, Millis, NEVER, Protocol, Stored, trail};
use corelane_wire::amqp::{self, ContentHeader, Deliver, Frame, FrameKind, NO_PROPERTIES, Properties};
use corelane_wire::mqtt::QoS;
use tokio::sync::Notify;

/// A prefetch counts messages, of any size. Beyond this many bytes of them the socket is not read.
const ROOM_BYTES: usize = 32 << 20;
/// The most that RabbitMQ can be set to take.
const MOST_BODY_BYTES: u32 = 512 << 20;

pub(super) struct Delivery {
    pub tag: u64,
    pub message: Stored,
    pub claim: Claim,
}

/// The frames of a `basic.deliver` so far. The content of a `basic.return` has no method here, and is skipped.
#[derive(Default)]
pub(super) struct Draft {
    method: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    body_size: u64,
}

impl Draft {
    pub fn begin(&mut self, method: &[u8]) {
        method.clone_into(&mut self.method);
    }

    pub fn add(&mut self, frame: Frame<'_>, room: &Room) -> Result<Option<Delivery>, amqp::Error> {
        if self.method.is_empty() {
            return Ok(None);
        }
        let chunk = if frame.kind == FrameKind::Header {
            let (body_size, properties) = ContentHeader::split(frame.payload)?;
            if body_size > MOST_BODY_BYTES.into() {
                let payload_len = body_size.try_into().unwrap_or(u32::MAX);
                return Err(amqp::Error::FrameTooLarge { payload_len, frame_max: MOST_BODY_BYTES });
            }
            self.body_size = body_size;
            properties.clone_into(&mut self.properties);
            &[]
        } else {
            frame.payload
        };
        let is_whole = (self.body.len() + chunk.len()) as u64 >= self.body_size;
        if !is_whole || !self.body.is_empty() {
            self.body.extend_from_slice(chunk);
        }
        if !is_whole {
            return Ok(None);
        }
        let (deliver, gathered) = (Deliver::parse(&self.method)?, std::mem::take(&mut self.body));
        let message = store(&deliver, &self.properties, if gathered.is_empty() { chunk } else { &gathered });
        let delivery = Delivery { tag: deliver.delivery_tag, claim: room.claim(message.footprint()), message };
        self.method.clear();
        Ok(Some(delivery))
    }
}

fn store(deliver: &Deliver<'_>, raw: &[u8], body: &[u8]) -> Stored {
    let mut message = Message { exchange: deliver.exchange, ..Message::new(Protocol::Amqp, deliver.routing_key, body) };
    let properties = match Properties::parse(raw) {
        Ok(properties) => properties,
        // Refusing it would either lose it or block its queue.
        Err(cause) => {
            let key = deliver.routing_key.escape_ascii();
            tracing::warn!("a link's message with the routing key \"{key}\" goes on without its properties: {cause}");
            let meta = Meta { qos: QoS::AtLeastOnce, ..message.meta };
            return Stored::new(&Message { meta, properties: NO_PROPERTIES, ..message });
        }
    };
    message.properties = raw;
    message.meta.qos = if properties.delivery_mode == Some(2) { QoS::AtLeastOnce } else { QoS::AtMostOnce };
    message.meta.priority = properties.priority.unwrap_or(0);
    message.meta.expires_at = properties.expiration.and_then(expiry).unwrap_or(NEVER);
    let (mut marks, mut stripped) = (Vec::new(), Vec::new());
    if let Some(text) = properties.headers.and_then(|headers| headers.get(trail::HEADER)) {
        message.trail = trail::from_text(text.as_bytes().unwrap_or_default(), &mut marks);
        message.properties = trail::in_amqp_properties(properties, &[], &mut stripped);
    }
    Stored::new(&message)
}

fn expiry(expiration: &[u8]) -> Option<Millis> {
    let now = corelane_io::now();
    now.checked_add(str::from_utf8(expiration).ok()?.parse().ok()?)
}

/// Counts the bytes in one connection's deliveries that the router has not taken yet.
#[derive(Clone, Default)]
pub(super) struct Room(Arc<(AtomicUsize, Notify)>);

/// Gives its bytes back when it is dropped.
pub(super) struct Claim {
    room: Room,
    bytes: usize,
}

impl Room {
    pub async fn wait(&self) {
        let (used_bytes, freed) = &*self.0;
        while used_bytes.load(Ordering::Relaxed) > ROOM_BYTES {
            freed.notified().await;
        }
    }

    fn claim(&self, bytes: usize) -> Claim {
        self.0.0.fetch_add(bytes, Ordering::Relaxed);
        Claim { room: self.clone(), bytes }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (used_bytes, freed) = &*self.room.0;
        if used_bytes.fetch_sub(self.bytes, Ordering::Relaxed) > ROOM_BYTES {
            freed.notify_one();
        }
    }
}
