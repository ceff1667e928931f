//! Links and routes: how they are written, and what a route does to one message.
//!
//! There is no socket, clock or thread here.

mod foreign_json;
pub mod kafka;
mod plan;
mod rule;
mod spec;
mod spelling;
mod twin;

pub use foreign_json::{RESERVED_JSON_KEY, parse_foreign_json};
pub use plan::{Blueprint, DiscoverySpec, Document, Machine, SECTIONS, Surroundings, key_spelling};
pub use rule::{Intake, Miss, Outcome, Reading, Renaming, Rule, Workbench};
pub use spec::*;
pub use twin::{Rights, Sightings, Twin};
