//! What routes, written as in the configuration, do to messages.

mod allocations;
mod conditions;
mod examples;
mod mistakes;
mod names;
mod outputs;
mod payloads;
mod renaming;
mod rig;
mod seeded;
mod signals;
