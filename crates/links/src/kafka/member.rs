//! The link's member of its consumer group: what it is subscribed to, what it has been granted, and what is paused.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::config::{Settings, creation_failure};
use super::selection::Selection;

/// Dropping it commits what is stored and leaves the group, which blocks.
pub(super) struct Member {
    pub consumer: BaseConsumer<Events>,
    pub subscribed: BTreeSet<String>,
}

impl Member {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let events = Events { link: settings.link.clone(), standing: Mutex::default() };
        let consumer = settings.for_consumer().create_with_context(events).map_err(|error| creation_failure(&error))?;
        Ok(Self { consumer, subscribed: BTreeSet::new() })
    }

    pub fn standing(&self) -> parking_lot::MutexGuard<'_, Standing> {
        self.consumer.context().standing.lock()
    }

    pub fn subscribe(&mut self, topics: BTreeSet<String>) -> KafkaResult<()> {
        if topics != self.subscribed {
            self.consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
            self.subscribed = topics;
        }
        Ok(())
    }

    /// Reads on in the partitions of the topics that are not held, and pauses all others. With `None`, it pauses all.
    pub fn read_only(&self, selection: Option<&Selection>) -> KafkaResult<()> {
        let (mut open, mut paused) = (TopicPartitionList::new(), TopicPartitionList::new());
        for partition in self.consumer.assignment()?.elements() {
            let topic = selection.and_then(|selection| selection.topics.get(partition.topic()));
            let list = if topic.is_some_and(|topic| !topic.is_held) { &mut open } else { &mut paused };
            list.add_partition(partition.topic(), partition.partition());
        }
        self.consumer.pause(&paused)?;
        self.consumer.resume(&open)
    }
}

pub(super) struct Events {
    link: Arc<str>,
    standing: Mutex<Standing>,
}

#[derive(Default)]
pub(super) struct Standing {
    /// Counts the rebalances. After each, every partition is read again from its committed offset.
    pub generation: u64,
    /// The partitions that the group has given to this member, until the source starts to read them.
    pub granted: Option<TopicPartitionList>,
    /// What the cluster has last refused.
    pub trouble: Option<String>,
    /// Why the last commit has failed. Records go on coming all the same, so they do not clear it.
    pub commit_trouble: Option<String>,
    pub is_broken: bool,
}

impl ClientContext for Events {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(link = %self.link, facility, "{text}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        let mut standing = self.standing.lock();
        match error.rdkafka_error_code() {
            // The scout has these too, and reports them for the whole link.
            Some(AllBrokersDown | BrokerTransportFailure | Resolve | SSL | Authentication | OperationTimedOut) => {}
            // The scout notices a deleted topic. A new one may not have reached every broker yet.
            Some(UnknownTopicOrPartition | UnknownTopic | UnknownPartition) => {}
            code => {
                standing.is_broken |= code == Some(Fatal);
                standing.trouble = Some(reason.into());
            }
        }
    }
}

impl ConsumerContext for Events {
    /// A grant is only noted, because choosing where to start can fail, and must then be tried again.
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let is_grant = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let answered = if is_grant { consumer.assign(&TopicPartitionList::new()) } else { consumer.unassign() };
        let mut standing = self.standing.lock();
        standing.generation += 1;
        standing.commit_trouble = None;
        standing.granted = is_grant.then(|| partitions.clone());
        standing.is_broken |= answered.is_err();
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        use RDKafkaErrorCode::{AssignmentLost, IllegalGeneration, NoOffset, RebalanceInProgress, UnknownMemberId};
        let trouble = match result.as_ref().map_err(KafkaError::rdkafka_error_code) {
            // There was nothing new, or the partitions' next owner goes on from the last commit.
            Err(Some(NoOffset | AssignmentLost | IllegalGeneration | RebalanceInProgress | UnknownMemberId)) => return,
            _ => result.err().map(|error| format!("cannot commit its offsets, so records will come again: {error}")),
        };
        self.standing.lock().commit_trouble = trouble;
    }
}
