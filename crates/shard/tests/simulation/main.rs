//! Whole routers under a fake clock: random traffic from seeds, and short stories.

mod bridge;
mod clauses;
mod disk;
mod exactly_once;
mod groups;
mod identities;
mod limits;
#[allow(dead_code, reason = "the pipeline uses the rest")]
#[path = "../net/mod.rs"]
mod net;
mod queues;
mod retained;
mod seeds;
mod sessions;
mod traffic;
mod uploads;
