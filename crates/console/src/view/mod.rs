//! The parts that pages are made of. Their classes are in `assets/console.css`.

mod blocks;
mod charts;
mod forms;
mod payload;
mod strangers;
mod table;
pub mod units;

pub use blocks::{Tone, badge, card, empty, facts, header, live, notice, stat, tabs};
pub use charts::{Chart, bar};
pub use forms::{confirm, field, select};
pub use payload::{decode, payload, preview};
pub use strangers::{link, name, text, visible};
pub use table::{Column, Listing, Paged, table};
