//! Where a partition begins that has no committed offset, unless the link has `from_beginning`.
//!
//! A partition that is older than its route begins where it ended when the route began. One that is younger is read
//! whole. The choice is committed at once, so a restart skips nothing. Each commit also notes the sources that it was
//! made for: a partition without an offset whose source has committed before has appeared while the router was off.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::catalog::{Catalog, SourceKey};
use super::selection::{Selection, Topic};

const NOTE_PREFIX: &str = "corelane";
/// A broker accepts 4,096 bytes.
const MOST_KEYS_IN_NOTE: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Starts {
    /// If one of these loses its offsets it has been made anew, and its baseline is out of date.
    begun: HashSet<String>,
}

impl Starts {
    /// Covers the partitions of other members too, in one commit. Or they would take theirs for new ones.
    pub fn commit<C: ConsumerContext>(
        &mut self,
        consumer: &BaseConsumer<C>,
        subscribed: &BTreeSet<String>,
        selection: &Selection,
        catalog: &Catalog,
    ) -> KafkaResult<()> {
        let mut partitions = TopicPartitionList::new();
        for (name, topic) in &selection.topics {
            partitions.add_partition_range(name, 0, topic.partitions - 1);
        }
        if partitions.count() == 0 {
            return Ok(());
        }
        let committed = consumer.committed_offsets(partitions, TIMEOUT)?;
        let committed = committed.elements();
        let veterans: HashSet<_> = committed.iter().flat_map(|partition| keys_in(partition.metadata())).collect();

        let mut starts = TopicPartitionList::new();
        for partition in committed.iter().filter(|partition| subscribed.contains(partition.topic())) {
            let (name, number) = (partition.topic(), partition.partition());
            let Some(topic) = selection.topics.get(name) else { continue };
            if partition.error().is_err() || partition.offset() != Offset::Invalid {
                continue;
            }
            let start_for = |key| match catalog.baselines.get(key) {
                Some(Ok(ends)) if !veterans.contains(key) && !self.begun.contains(name) => {
                    ends.get(&(name.into(), number)).copied().unwrap_or(0)
                }
                _ => 0,
            };
            add_offset(&mut starts, (name, number), topic.keys.iter().map(start_for).min().unwrap_or(0), topic)?;
        }
        if starts.count() > 0 {
            consumer.commit(&starts, CommitMode::Sync)?;
        }
        self.begun.extend(subscribed.iter().cloned());
        Ok(())
    }
}

/// Adds an offset to commit, with its note.
pub(super) fn add_offset(
    list: &mut TopicPartitionList,
    (name, partition): (&str, i32),
    offset: i64,
    topic: &Topic,
) -> KafkaResult<()> {
    let keys: String = topic.keys.iter().take(MOST_KEYS_IN_NOTE).map(|key| format!(" {:08x}", key.0)).collect();
    let mut entry = list.add_partition(name, partition);
    entry.set_metadata(format!("{NOTE_PREFIX}{keys}"));
    entry.set_offset(Offset::Offset(offset))
}

fn keys_in(note: &str) -> impl Iterator<Item = SourceKey> {
    let words = note.strip_prefix(NOTE_PREFIX).unwrap_or_default().split_whitespace();
    words.filter_map(|word| u32::from_str_radix(word, 16).ok().map(SourceKey))
}
