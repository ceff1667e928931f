//! Takes records from Kafka to the router, one batch at a time, and stores their offsets once the router has them.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::mpsc::{self as std_mpsc, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use corelane_core::{RouteId, Stored};
use corelane_shard::routes::Arrival;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Message as _, TopicPartitionList};
use tokio::sync::{mpsc, watch};

use super::catalog::Catalog;
use super::config::Settings;
use super::member::Member;
use super::record::Reader;
use super::selection::{Selection, Topic};
use super::start::{self, Starts};
use crate::health::Health;
use crate::link::Wishes;

const MOST_BATCH_RECORDS: usize = 1000;
const MOST_BATCH_BYTES: usize = 1 << 20;
/// How soon an idle source notices a change of the routes or the topics.
const TICK: Duration = Duration::from_millis(250);
/// How long the group may wait for this member while the router has no room.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Batch {
    pub arrivals: Vec<Arrival>,
    pub done: std_mpsc::Sender<()>,
}

struct Fetched {
    partition: i32,
    offset: i64,
    message: Stored,
}

pub(super) struct Source {
    settings: Arc<Settings>,
    wishes: watch::Receiver<Wishes>,
    catalog: watch::Receiver<Arc<Catalog>>,
    health: Health,
    batches: mpsc::Sender<Batch>,
    selection: Selection,
    starts: Starts,
    reader: Reader,
    reported: HashMap<RouteId, String>,
}

impl Source {
    pub fn new(
        settings: Arc<Settings>,
        wishes: watch::Receiver<Wishes>,
        catalog: watch::Receiver<Arc<Catalog>>,
        health: Health,
        batches: mpsc::Sender<Batch>,
    ) -> Self {
        let (selection, starts, reader, reported) = Default::default();
        Self { settings, wishes, catalog, health, batches, selection, starts, reader, reported }
    }

    pub fn run(mut self) {
        while !self.batches.is_closed() {
            if self.select() {
                self.report(None);
            }
            if self.topics_after(&BTreeSet::new()).is_empty() {
                thread::park_timeout(TICK);
            } else if let Err(cause) = Member::new(&self.settings).and_then(|member| self.consume(member)) {
                self.report(Some(&cause));
                thread::park_timeout(RETRY_PAUSE);
            }
        }
    }

    /// Returns whether the routes or the topics have changed.
    fn select(&mut self) -> bool {
        let has_changed = self.wishes.has_changed().unwrap_or(false) || self.catalog.has_changed().unwrap_or(false);
        if has_changed {
            let (wishes, catalog) = (self.wishes.borrow_and_update().clone(), self.catalog.borrow_and_update().clone());
            self.selection = Selection::new(&wishes, &catalog, self.settings.kafka.from_beginning);
        }
        has_changed
    }

    /// A topic that becomes held stays subscribed, so that a full queue does not rebalance the group.
    fn topics_after(&self, subscribed: &BTreeSet<String>) -> BTreeSet<String> {
        let wanted = self.selection.topics.iter().filter(|(name, topic)| !topic.is_held || subscribed.contains(*name));
        wanted.map(|(name, _)| name.clone()).collect()
    }

    /// Returns when there is nothing left to subscribe to, or when a new member must read from the committed offsets.
    fn consume(&mut self, mut member: Member) -> Result<(), String> {
        let (mut is_outdated, mut last_trouble) = (true, None::<String>);
        let mut fetched = Vec::new();
        while !self.batches.is_closed() {
            // After the fetch, so that a route that has just been added misses none of it.
            is_outdated |= self.select();
            if is_outdated {
                let topics = self.topics_after(&member.subscribed);
                if topics.is_empty() {
                    break;
                }
                member.subscribe(topics).map_err(text)?;
                member.read_only(Some(&self.selection)).map_err(text)?;
            }
            if !fetched.is_empty() && !self.hand_over(&member, fetched).map_err(text)? {
                break;
            }
            self.take_up_grant(&member).map_err(text)?;

            let standing = member.standing();
            if standing.is_broken {
                return Err(standing.trouble.clone().unwrap_or_else(|| "the consumer has failed".into()));
            }
            let trouble = standing.trouble.as_ref().or(standing.commit_trouble.as_ref());
            if std::mem::take(&mut is_outdated) || trouble != last_trouble.as_ref() {
                last_trouble = trouble.cloned();
                self.report(last_trouble.as_deref());
            }
            drop(standing);
            fetched = self.fetch(&member);
        }
        self.report(None);
        Ok(())
    }

    fn take_up_grant(&mut self, member: &Member) -> KafkaResult<()> {
        let Some(granted) = member.standing().granted.take() else { return Ok(()) };
        if !self.settings.kafka.from_beginning {
            let catalog = self.catalog.borrow().clone();
            if let Err(error) = self.starts.commit(&member.consumer, &member.subscribed, &self.selection, &catalog) {
                let mut standing = member.standing();
                standing.trouble = Some(format!("cannot commit where to start: {error}"));
                standing.granted = Some(granted);
                return Ok(());
            }
        }
        member.standing().trouble = None;
        member.consumer.assign(&granted)?;
        member.read_only(Some(&self.selection))
    }

    fn fetch(&mut self, member: &Member) -> Vec<Fetched> {
        let generation = member.standing().generation;
        let (mut fetched, mut bytes) = (Vec::new(), 0);
        while fetched.len() < MOST_BATCH_RECORDS && bytes < MOST_BATCH_BYTES {
            // Errors have been to the member's context.
            let Some(Ok(record)) = member.consumer.poll(if fetched.is_empty() { TICK } else { Duration::ZERO }) else {
                break;
            };
            // Not at the end: an error behind these records, such as a damaged batch that is skipped, must be reported.
            if fetched.is_empty() {
                member.standing().trouble = None;
            }
            let message = self.reader.read(&record);
            bytes += message.footprint();
            fetched.push(Fetched { partition: record.partition(), offset: record.offset(), message });
        }
        if member.standing().generation != generation {
            fetched.clear();
        }
        fetched
    }

    /// False if the member has read past records that no route may have taken.
    fn hand_over(&self, member: &Member, fetched: Vec<Fetched>) -> KafkaResult<bool> {
        let mut arrivals = Vec::with_capacity(fetched.len());
        let mut ends = HashMap::new();
        for Fetched { partition, offset, message } in fetched {
            // A topic that has lost its routes has been unsubscribed, and its offset stays where it is.
            let name = str::from_utf8(message.message().name).unwrap_or_default();
            if let Some((name, topic)) = self.selection.topics.get_key_value(name) {
                ends.insert((name.as_str(), partition), (offset + 1, topic));
                arrivals.push(Arrival { routes: topic.routes.clone(), message });
            }
        }
        let generation = member.standing().generation;
        if arrivals.is_empty() || !self.submit(member, arrivals)? || member.standing().generation != generation {
            return Ok(true);
        }
        let count = ends.len();
        ends.retain(|_, (_, topic)| self.has_a_route_left(topic));
        let is_all_taken = ends.len() == count;
        let mut offsets = TopicPartitionList::new();
        for (partition, (end, topic)) in ends {
            start::add_offset(&mut offsets, partition, end, topic)?;
        }
        // It fails for partitions that have been taken away. Their next owner repeats these records.
        if let Err(error) = member.consumer.store_offsets(&offsets) {
            tracing::debug!(link = %self.settings.link, "offsets are not stored: {error}");
        }
        Ok(is_all_taken)
    }

    /// The wishes lose a route before the shards do, so one that is still there has had all that was submitted.
    fn has_a_route_left(&self, topic: &Topic) -> bool {
        let is_link_kept = self.wishes.has_changed().is_ok();
        is_link_kept && self.wishes.borrow().subscriptions.iter().any(|wanted| topic.routes.contains(&wanted.route))
    }

    /// False if the link has been dropped.
    fn submit(&self, member: &Member, arrivals: Vec<Arrival>) -> KafkaResult<bool> {
        let (done, outcome) = std_mpsc::channel();
        let _ = self.batches.blocking_send(Batch { arrivals, done });
        let mut answer = outcome.recv_timeout(PATIENCE);
        if answer == Err(RecvTimeoutError::Timeout) {
            // A member that does not poll holds up rebalances, and is thrown out in the end. Paused, it gets no record.
            member.read_only(None)?;
            while answer == Err(RecvTimeoutError::Timeout) {
                member.consumer.poll(Duration::from_millis(10));
                answer = outcome.recv_timeout(TICK);
            }
            member.read_only(Some(&self.selection))?;
        }
        Ok(answer.is_ok())
    }

    /// Tells operators what has changed for each route. `common` concerns them all.
    fn report(&mut self, common: Option<&str>) {
        if self.batches.is_closed() {
            return;
        }
        self.reported.retain(|route, _| self.selection.troubles.contains_key(route));
        for (&route, own) in &self.selection.troubles {
            let trouble = own.as_deref().or(common);
            let before = match trouble {
                Some(trouble) => self.reported.insert(route, trouble.into()),
                None => self.reported.remove(&route),
            };
            if before.as_deref() != trouble {
                self.health.report_source(route, trouble.as_ref().map(|trouble| trouble as &dyn Display));
            }
        }
    }
}

fn text(error: impl Display) -> String {
    error.to_string()
}
