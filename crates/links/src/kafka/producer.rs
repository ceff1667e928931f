//! An idempotent producer whose making and closing never block the caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc as std_mpsc;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use tokio::sync::oneshot;

use super::config::{Settings, creation_failure};
use super::record::Draft;
use super::threads::Worker;

pub(super) type Report = Result<(), RDKafkaErrorCode>;

pub(super) struct Producer {
    client: ThreadedProducer<Reports>,
    is_retired: AtomicBool,
    /// Its keeper holds a second handle until this is dropped, so the last one is dropped there. It must come last.
    _lease: std_mpsc::Sender<()>,
}

impl Producer {
    pub async fn new(settings: Arc<Settings>) -> Result<Self, String> {
        let (answer, answered) = oneshot::channel();
        let keep = move || {
            let reports = Reports { link: settings.link.clone() };
            match settings.for_producer().create_with_context::<_, ThreadedProducer<_>>(reports) {
                Ok(client) => {
                    let (_lease, lease_end) = std_mpsc::channel();
                    _ = answer.send(Ok(Self { client: client.clone(), is_retired: AtomicBool::new(false), _lease }));
                    _ = lease_end.recv();
                }
                Err(error) => _ = answer.send(Err(creation_failure(&error))),
            }
        };
        Worker::spawn("kafka-keeper", keep).map_err(|error| format!("cannot start a thread: {error}"))?;
        answered.await.map_err(|_| "the producer's thread has ended")?
    }

    /// Queues the record. The report follows when the broker has answered.
    pub fn send(&self, draft: Draft<'_>) -> Result<oneshot::Receiver<Report>, RDKafkaErrorCode> {
        let (report, reported) = oneshot::channel();
        let record = BaseRecord {
            key: draft.key.as_deref(),
            payload: draft.value,
            headers: Some(draft.headers),
            ..BaseRecord::with_opaque_to(&draft.topic, Box::new(report))
        };
        self.client.send(record).map(|()| reported).map_err(|(error, _)| code_of(&error))
    }

    /// It takes no more shipments, and closes when those that it has are answered.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub fn is_usable(&self) -> bool {
        !self.is_retired.load(Ordering::Relaxed) && self.fatal_error().is_none()
    }

    pub fn fatal_error(&self) -> Option<String> {
        self.client.client().fatal_error().map(|(_, cause)| cause)
    }
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)
}

struct Reports {
    link: Arc<str>,
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(link = %self.link, facility, "{text}");
    }

    fn error(&self, _: KafkaError, reason: &str) {
        tracing::debug!(link = %self.link, "{reason}");
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<oneshot::Sender<Report>>;

    fn delivery(&self, result: &DeliveryResult<'_>, report: Self::DeliveryOpaque) {
        _ = report.send(result.as_ref().map(|_| ()).map_err(|(error, _)| code_of(error)));
    }
}
