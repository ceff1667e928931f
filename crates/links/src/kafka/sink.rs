//! Produces the messages of shipments, and says what became of each.

use std::sync::Arc;
use std::time::Duration;

use corelane_core::Stored;
use corelane_core::translate::Translator;
use corelane_rules::kafka::is_topic_name;
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::config::Settings;
use super::producer::{Producer, Report};
use super::record::Draft;
use crate::link::{Fate, Shipment, Wishes};

/// How long a record may go unanswered. librdkafka sends it again meanwhile, and the broker drops the repeats.
const PATIENCE: Duration = Duration::from_secs(45);
/// What is sent at once fits one batch, so that no later batch passes one that the broker refuses.
const MOST_WAVE_BYTES: usize = 512 << 10;

pub(super) async fn run(
    settings: Arc<Settings>,
    mut shipments: mpsc::Receiver<Shipment>,
    wishes: watch::Receiver<Wishes>,
    mut is_up: watch::Receiver<bool>,
) {
    // It is made when it is needed, because a user who only reads may not be allowed one.
    let mut current: Option<Arc<Producer>> = None;
    let mut under_way = JoinSet::new();
    while is_up.wait_for(|&is_up| is_up).await.is_ok() {
        let shipment = tokio::select! {
            Some(shipment) = shipments.recv() => shipment,
            Some(_) = under_way.join_next() => continue,
            _ = is_up.changed() => continue,
        };
        let producer = match current.take().filter(|producer| producer.is_usable()) {
            Some(producer) => producer,
            None => match Producer::new(settings.clone()).await {
                Ok(producer) => Arc::new(producer),
                Err(cause) => {
                    _ = shipment.reply.send(vec![Fate::Later(cause.into())]);
                    continue;
                }
            },
        };
        current = Some(producer.clone());
        let with_trails = wishes.borrow().needs_trails && !shipment.is_untouched;
        under_way.spawn(async move {
            let mut voyage = Voyage { producer, with_trails, translator: Translator::default() };
            _ = shipment.reply.send(voyage.ship(&shipment.messages).await);
        });
    }
}

/// One shipment on its way.
struct Voyage {
    producer: Arc<Producer>,
    with_trails: bool,
    translator: Translator,
}

impl Voyage {
    /// The fates end with the first that is `Later`.
    async fn ship(&mut self, messages: &[Stored]) -> Vec<Fate> {
        let mut fates = Vec::with_capacity(messages.len());
        while fates.len() < messages.len() {
            let wave = first_wave(&messages[fates.len()..]);
            let reports = self.produce(wave).await;
            let is_shared = reports.len() > 1;
            for (message, mut report) in wave.iter().zip(reports) {
                // A broker refuses a whole batch for one record. Only one that is refused alone is at fault.
                if is_shared && report.is_err_and(may_be_for_a_neighbour) {
                    report = self.produce(std::slice::from_ref(message)).await[0];
                }
                fates.push(self.fate(message, report));
                if matches!(fates.last(), Some(Fate::Later(_))) {
                    return fates;
                }
            }
        }
        fates
    }

    /// At least one report. It sends nothing behind a record that must be tried again.
    async fn produce(&mut self, messages: &[Stored]) -> Vec<Report> {
        let mut queued = Vec::with_capacity(messages.len());
        for message in messages {
            let outcome = self.queue(message);
            let must_wait = outcome.as_ref().is_err_and(|&code| !is_for_good(code));
            queued.push(outcome);
            if must_wait {
                break;
            }
        }
        let mut reports = Vec::with_capacity(queued.len());
        for outcome in queued {
            reports.push(match outcome {
                Err(code) => Err(code),
                Ok(report) => match timeout(PATIENCE, report).await {
                    Ok(Ok(report)) => report,
                    _ => {
                        // Closing it is the only way to take back what it still holds.
                        self.producer.retire();
                        reports.push(Err(RDKafkaErrorCode::MessageTimedOut));
                        break;
                    }
                },
            });
        }
        reports
    }

    fn queue(&mut self, message: &Stored) -> Result<oneshot::Receiver<Report>, RDKafkaErrorCode> {
        let draft = Draft::new(&message.message(), self.with_trails, &mut self.translator);
        // Checked here because librdkafka remembers every name that it is given.
        if is_topic_name(draft.topic.as_bytes()) {
            self.producer.send(draft)
        } else {
            Err(RDKafkaErrorCode::InvalidTopic)
        }
    }

    fn fate(&mut self, message: &Stored, report: Report) -> Fate {
        let Err(code) = report else { return Fate::Delivered };
        let topic = String::from_utf8_lossy(self.translator.whole_routing_key(&message.message()));
        let cause = self.producer.fatal_error().filter(|_| !is_for_good(code)).unwrap_or_else(|| code.to_string());
        let text = format!("topic `{}`: {cause}", topic.escape_debug()).into();
        if is_for_good(code) { Fate::Refused(text) } else { Fate::Later(text) }
    }
}

fn first_wave(messages: &[Stored]) -> &[Stored] {
    let mut bytes = 0;
    let fitting = messages.iter().take_while(|message| {
        bytes += message.footprint();
        bytes <= MOST_WAVE_BYTES
    });
    &messages[..fitting.count().max(1)]
}

fn is_for_good(code: RDKafkaErrorCode) -> bool {
    may_be_for_a_neighbour(code)
        || matches!(code, RDKafkaErrorCode::InvalidTopic | RDKafkaErrorCode::TopicAuthorizationFailed)
}

fn may_be_for_a_neighbour(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(code, MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidDifferentRecord)
}
