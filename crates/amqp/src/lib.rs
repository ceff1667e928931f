//! AMQP 0-9-1 as RabbitMQ speaks it: the connection and channel state machines over the core.
//!
//! There is no socket, clock or thread here. Frames come in through `connection`, a `channel` acts on them, and
//! deliveries leave through the `outlet`.

mod arguments;
mod channel;
mod client;
mod connection;
mod fault;
mod fields;
mod frontend;
mod names;
mod outlet;
mod quota;
mod report;

pub use channel::declared;
pub use frontend::Amqp;
pub use names::{REPLY_QUEUE_PREFIX, session_of};
