//! Runs the routes and the links, on a thread of its own.

#[cfg(feature = "kafka")]
mod kafka;
mod link;
mod remote;
mod status;
mod switchboard;

pub use remote::Director;
pub use status::*;
pub use switchboard::{News, Switchboard, Watch};

/// Whether this build can run Kafka links.
pub const HAS_KAFKA: bool = cfg!(feature = "kafka");
