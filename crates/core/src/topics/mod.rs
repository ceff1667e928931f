//! The topics of a virtual host, for an operator: those seen in live traffic, and those with a retained message.

mod census;
mod tree;

pub(crate) use census::CensusFeed;
pub use census::{Census, CensusRoom, CensusState};
pub use tree::{Branch, Level, Tally, TopicTree};

use corelane_wire::mqtt::QoS;

use crate::ids::Millis;

/// What a list shows of a payload. A census always has room for this much.
pub const SHORT_PAYLOAD_BYTES: usize = 256;

/// The value of a topic.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Only the start of a large one.
    pub payload: Vec<u8>,
    pub payload_bytes: usize,
    pub qos: QoS,
    /// Not known for a retained message.
    pub at: Option<Millis>,
}
