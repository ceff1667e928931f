#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod filter;
mod levels;
mod syntax;
mod topic_map;
mod trie;

pub use filter::{Captures, Filter};
pub use syntax::{Amqp, FilterError, MAX_FILTER_BYTES, Mqtt, Syntax};
pub use topic_map::{Matching, TopicMap};
pub use trie::Trie;
