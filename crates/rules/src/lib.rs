//! Links and routes: how they are written, and what a route does to one message.
//!
//! There is no socket, clock or thread here.

pub mod kafka;
mod plan;
mod rule;
mod spec;
mod twin;

pub use plan::{Blueprint, DiscoverySpec, Document, Machine, SECTIONS, Surroundings, key_spelling};
pub use rule::{Intake, Miss, Outcome, Reading, Renaming, Rule, Workbench};
pub use spec::*;
pub use twin::{Rights, Sightings, Twin};
