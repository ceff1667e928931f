//! Runs the routes and the links, on a thread of its own.

mod link;
mod status;
mod switchboard;

pub use status::*;
pub use switchboard::{News, Switchboard, Watch};
