//! AMQP 0-9-1. `amq-protocol` encodes set-up methods; messages are written and read in place.

mod channel;
mod consumer;
mod frame;
mod publisher;
mod responder;
mod route;
mod sample;

pub use channel::Channel;
pub use consumer::Consumer;
pub use publisher::Publisher;
pub use responder::Responder;
