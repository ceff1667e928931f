//! Messages, topology and queues: everything that the two protocols have in common.
//!
//! There is no socket, clock or thread here. A [`Hub`] is one shard's share of the router, and a protocol
//! reaches it through the [`Frontend`] contract.

pub mod access;
mod closings;
mod death;
mod definition;
mod disk_report;
pub mod dots;
mod drops;
mod frontend;
mod hub;
mod ids;
mod journal;
pub mod keys;
mod lane;
mod lazy;
mod local;
mod message;
mod node;
mod note;
mod pipe;
mod policy;
mod pool;
mod ports;
mod queue;
pub mod report;
mod retained;
mod sampler;
mod settings;
mod stats;
mod tap;
mod tickets;
mod timers;
pub mod topics;
mod topology;
pub mod trail;
pub mod translate;

pub use closings::{CloseReason, Party};
pub use definition::{
    Binding, DeadLetterRoute, Destination, ExchangeKind, ExchangeSpec, Overflow, QueueKind, QueueRules, QueueSpec,
    VhostSpec,
};
pub use drops::DropSite;
pub use frontend::{Cx, Delivery, Event, Farewell, Flow, Frontend, Offer, Outlet, OutletId, OutletKind, Outlets, Skim};
pub use hub::{Barred, Detours, Hub, Once, Post, Publish, ROUTE_QUEUE_PREFIX, Site, is_route_queue};
pub use ids::{
    ConnectionId, ConsumerKey, DeliveryId, Millis, Name, Protocol, QueueId, QueueKey, RouteId, ShardId, Token, VhostId,
};
pub use journal::Journal;
pub use lane::LaneBatch;
pub use lazy::{Blank, Lazy};
pub use local::Local;
pub use message::{Message, Meta, NEVER, SHARED_BODY_BYTES, Stored};
pub use node::Node;
pub use note::{Answer, Change, ConsumerTerms, Fetched, Note, Query, Refusal, Request, SessionView, Settlement};
pub use pipe::{PipeId, Sink};
pub use policy::{ApplyTo, Policy, PolicyEffect};
pub use pool::Slack;
pub use ports::{Peer, Ports};
pub use queue::RestoredLevel;
pub use retained::ReplayFilter;
pub use settings::Settings;
pub use stats::{Count, DropReason, Stats};
pub use tickets::{Receipts, Ticket, Verdict};
pub use timers::{Timer, Timers};
pub use topology::{
    Edit, Exchange, QueueEntry, Revision, Target, Terms, Topology, Vhost, session_queue_name, split_shared,
};
