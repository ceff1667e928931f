//! Many logs and a small key/value map, kept safe on one disk by one thread.
#![allow(dead_code)]

mod batch;
mod damage;
mod encoding;
mod op;
mod options;
mod space;

pub use batch::{Batch, Entry, LogId, Page};
pub use damage::{Damage, Loss};
pub use options::Options;
pub use space::Space;
