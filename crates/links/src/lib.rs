//! Runs the routes and the links, on a thread of its own.

mod amqp;
mod backoff;
mod batcher;
mod board;
mod dial;
mod forwarder;
mod gate;
mod health;
#[cfg(feature = "kafka")]
mod kafka;
mod leftovers;
mod link;
mod local;
mod mqtt;
mod remote;
mod report;
mod running_link;
mod running_route;
mod status;
mod switchboard;
mod tls;
mod wiring;

pub use remote::Director;
pub use status::*;
pub use tls::check_tls_files;

/// Whether this build can run Kafka links.
pub const HAS_KAFKA: bool = cfg!(feature = "kafka");
