//! What the scout has learnt about the cluster, for the source to read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// The end offsets of the partitions that existed at one moment, by topic and partition.
pub(super) type Ends = HashMap<(String, i32), i64>;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Catalog {
    /// The number of partitions of each topic. `None` until a broker has answered.
    pub topics: Option<BTreeMap<String, i32>>,
    /// Where the topics of each source ended when it first saw the cluster, or why that is not known yet.
    /// It is empty with `from_beginning`.
    pub baselines: HashMap<SourceKey, Result<Arc<Ends>, String>>,
}

/// Stands for a topic name or a pattern. It is the same on every router and at every start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct SourceKey(pub u32);
