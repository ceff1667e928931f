//! AMQP 0-9-1, through `amq.topic`. `amq-protocol` encodes set-up methods; messages are written and read in place.

mod channel;
mod consumer;
mod frame;
mod publisher;

pub use channel::Channel;
pub use consumer::Consumer;
pub use publisher::Publisher;

const EXCHANGE: &str = "amq.topic";

/// The routing or binding key that a bridge pairs with an MQTT topic or filter.
fn key_for(topic: &str) -> String {
    topic.replace('/', ".").replace('+', "*")
}
