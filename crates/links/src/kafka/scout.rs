//! Watches the cluster: whether a broker answers, which topics there are, and where they end when a route begins.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::watch;

use super::catalog::{Catalog, Ends};
use super::config::{Settings, creation_failure};
use super::selection::Filter;
use crate::health::Health;
use crate::link::Wishes;

/// A short attempt shows soon that the link is down. A long one lets a slow line come up.
const TIMEOUTS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];
/// A line that has gone silent shows only when a question gets no answer.
const LONGEST_REST: Duration = Duration::from_secs(60);
const MOST_CAUSES_SHOWN: usize = 3;
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Scout {
    pub settings: Arc<Settings>,
    pub wishes: watch::Receiver<Wishes>,
    pub health: Health,
    pub catalog: watch::Sender<Arc<Catalog>>,
    pub is_up: watch::Sender<bool>,
}

/// A consumer without a group, which needs no permission of its own.
type Client = BaseConsumer<Complaints>;

impl Scout {
    pub fn run(mut self) {
        let Some(client) = self.create_client() else { return };
        while let Some(topics) = self.list_topics(&client) {
            let filters = self.filters();
            let interval = self.update_catalog(&client, topics, &filters);
            if !self.is_dropped() && !self.is_up.send_replace(true) {
                self.health.report_up();
            }
            self.rest(&client, &filters, Instant::now() + interval);
        }
    }

    fn is_dropped(&self) -> bool {
        self.is_up.is_closed()
    }

    fn filters(&mut self) -> Vec<Filter> {
        self.wishes.borrow_and_update().subscriptions.iter().filter_map(Filter::of).collect()
    }

    fn create_client(&self) -> Option<Client> {
        while !self.is_dropped() {
            let complaints = Complaints { link: self.settings.link.clone(), heard: Mutex::default() };
            match self.settings.for_scout().create_with_context::<_, Client>(complaints) {
                Ok(mut client) => {
                    let scout = thread::current();
                    client.set_nonempty_callback(move || scout.unpark());
                    return Some(client);
                }
                Err(error) => thread::park_timeout(self.health.report_down(&creation_failure(&error))),
            }
        }
        None
    }

    /// Tries until a broker answers. librdkafka reconnects meanwhile, with a backoff of its own.
    fn list_topics(&self, client: &Client) -> Option<BTreeMap<String, i32>> {
        for (attempt, timeout) in TIMEOUTS.into_iter().cycle().enumerate() {
            if self.is_dropped() {
                break;
            }
            let deadline = Instant::now() + timeout;
            let answer = client.fetch_metadata(None, timeout);
            serve_events(client);
            let mut heard = client.context().heard.lock();
            match answer {
                Ok(metadata) => {
                    *heard = Heard::default();
                    let topics = metadata.topics().iter();
                    return Some(topics.map(|topic| (topic.name().into(), topic.partitions().len() as i32)).collect());
                }
                Err(_) if self.is_dropped() || (!heard.is_shut_out && attempt + 1 < TIMEOUTS.len()) => {}
                Err(_) => {
                    self.is_up.send_replace(false);
                    self.health.report_down(&heard.causes_in_words());
                }
            }
            drop(heard);
            // An attempt that fails at once must not be repeated at once.
            thread::sleep(deadline.saturating_duration_since(Instant::now()).min(Duration::from_millis(200)));
        }
        None
    }

    /// Returns how soon to look again.
    fn update_catalog(&self, client: &Client, topics: BTreeMap<String, i32>, filters: &[Filter]) -> Duration {
        let known = self.catalog.borrow().clone();
        let mut catalog = Catalog::default();
        for filter in filters.iter().filter(|_| !self.settings.kafka.from_beginning) {
            let baseline = match known.baselines.get(&filter.key) {
                Some(Ok(ends)) => Ok(ends.clone()),
                _ => read_ends(client, &topics, filter)
                    .map(Arc::new)
                    .map_err(|error| format!("cannot find where its topics end: {error}")),
            };
            catalog.baselines.insert(filter.key, baseline);
        }

        let mut interval = self.settings.kafka.metadata_refresh.min(LONGEST_REST);
        let is_topic_awaited = filters.iter().any(|filter| filter.missing_topic(&topics).is_some());
        if is_topic_awaited || catalog.baselines.values().any(Result::is_err) {
            // A large cluster is asked less often.
            interval = interval.min(Duration::from_millis(1000 + 10 * topics.len() as u64));
        }

        catalog.topics = Some(topics);
        if catalog != *known {
            self.catalog.send_replace(Arc::new(catalog));
        }
        interval
    }

    /// Returns early if a connection fails or the routes want other topics.
    fn rest(&mut self, client: &Client, filters: &[Filter], until: Instant) {
        while !self.is_dropped() && Instant::now() < until {
            serve_events(client);
            if client.context().heard.lock().is_shut_out {
                return;
            }
            let key = |filter: &Filter| filter.key;
            if self.wishes.has_changed().unwrap_or(false) && !self.filters().iter().map(key).eq(filters.iter().map(key))
            {
                return;
            }
            thread::park_timeout(until.saturating_duration_since(Instant::now()));
        }
    }
}

fn read_ends(client: &Client, topics: &BTreeMap<String, i32>, filter: &Filter) -> KafkaResult<Ends> {
    let partitions: TopicPartitionList = topics
        .iter()
        .filter(|(name, _)| filter.matches(name))
        .flat_map(|(name, &count)| (0..count).map(|partition| (name.clone(), partition, Offset::End)))
        .collect();
    let mut ends = Ends::new();
    if partitions.count() > 0 {
        for end in client.offsets_for_times(partitions, OFFSETS_TIMEOUT)?.elements() {
            end.error()?;
            let Offset::Offset(offset) = end.offset() else {
                return Err(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable));
            };
            ends.insert((end.topic().into(), end.partition()), offset);
        }
    }
    Ok(ends)
}

/// A poll that has served a log line returns what it does for an empty queue, so the context counts the events.
fn serve_events(client: &Client) {
    loop {
        let before = client.context().heard.lock().events;
        client.poll(Duration::ZERO);
        if client.context().heard.lock().events == before {
            return;
        }
    }
}

struct Complaints {
    link: Arc<str>,
    heard: Mutex<Heard>,
}

/// Since a broker last answered.
#[derive(Default)]
struct Heard {
    events: u64,
    /// Every broker is down, or one has refused the login or the handshake.
    is_shut_out: bool,
    /// The latest for each broker, so that the report stays the same while they are tried in turn.
    causes: BTreeMap<String, String>,
}

impl Heard {
    fn causes_in_words(&self) -> String {
        let causes: Vec<_> = self.causes.values().take(MOST_CAUSES_SHOWN).map(String::as_str).collect();
        if causes.is_empty() { "no broker answers".into() } else { causes.join("; ") }
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(link = %self.link, facility, "{text}");
        self.heard.lock().events += 1;
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, SSL};
        let mut heard = self.heard.lock();
        heard.events += 1;
        let code = error.rdkafka_error_code();
        heard.is_shut_out |= matches!(code, Some(AllBrokersDown | Authentication | SSL));
        if code != Some(AllBrokersDown) {
            let broker = reason.split_once(": ").map_or("", |(broker, _)| broker);
            heard.causes.insert(broker.into(), without_timing(reason).into());
        }
    }
}

impl ConsumerContext for Complaints {}

/// Cuts "(after 3ms in state CONNECT)", with which each repeat of a failure would be logged as a new one.
fn without_timing(reason: &str) -> &str {
    reason.rsplit_once(" (after ").map_or(reason, |(cause, _)| cause)
}
