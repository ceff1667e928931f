//! Drivers that move bytes, wakes and time between the kernel and a shard.
//!
//! [`Shards`] starts one thread for each [`Engine`]. The turn that such a thread repeats is written once, in
//! `event_loop`. A [`Driver`] supplies only the sockets under it, and the wait between two turns.

mod acceptor;
mod allocator;
mod descriptors;
mod doorbell;
mod driver;
mod engine;
mod epoll;
mod event_loop;
#[cfg(all(target_os = "linux", feature = "glommio"))]
mod glommio;
mod linger;
mod listener;
mod mailbox;
mod router;
mod sends;
mod shards;
mod sockets;
mod token_map;
mod transport;
#[cfg(target_os = "linux")]
mod uring;

pub use allocator::Allocator;
pub use corelane_store::Snapshot;
pub use descriptors::{Newcomer, raise_descriptor_limit};
pub use doorbell::Doorbell;
pub use driver::{Driver, DriverUnavailable, UnknownDriver};
pub use engine::{Action, Arrival, Engine, Token};
pub use listener::listen;
pub use router::{Listener, Operator, Router, StartError, now};
pub use shards::{RunningShards, Shards, default_shard_count};
pub use transport::{
    CertificateError, CertificateFiles, Certificates, ClientCertificate, Renewal, Tls, Transport, TransportParcel,
    Transports,
};
