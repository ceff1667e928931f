//! Drivers that move bytes, wakes and time between the kernel and a shard.

mod engine;

pub use engine::{Action, Arrival, Engine, Token};
