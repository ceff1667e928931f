//! The client of a Kafka link, on librdkafka.
//!
//! It has three parts, each with connections of its own. The scout watches the cluster and lists its topics, the source
//! consumes, and the sink produces. Whatever can block in librdkafka runs on a thread of this module.

mod catalog;
mod config;
mod headers;
mod member;
mod producer;
mod record;
mod scout;
mod selection;
mod sink;
mod source;
mod start;
mod threads;

use std::sync::Arc;

use corelane_rules::LinkKind;
use tokio::sync::{mpsc, watch};

use self::config::Settings;
use self::scout::Scout;
use self::source::{Batch, Source};
use self::threads::Worker;
pub(crate) use self::threads::wait_for_threads;
use crate::link::{Inlet, Link};

pub(crate) async fn run(link: Link) {
    let Link { name, spec, client_id, wishes, inlet, shipments, health } = link;
    let LinkKind::Kafka(kafka) = &spec.kind else { unreachable!("only a Kafka link is given to this client") };
    // Started by librdkafka, OpenSSL would free its tables at exit under a thread that is still in a handshake.
    openssl_sys::init();
    let settings = Arc::new(Settings::new(name, &spec, kafka, &client_id));

    let (publish_catalog, catalog) = watch::channel(Arc::default());
    let (publish_is_up, is_up) = watch::channel(false);
    let (send_batch, batches) = mpsc::channel(1);

    let scout = Scout {
        settings: settings.clone(),
        wishes: wishes.clone(),
        health: health.clone(),
        catalog: publish_catalog,
        is_up: publish_is_up,
    };
    let source = Source::new(settings.clone(), wishes.clone(), catalog, health.clone(), send_batch);
    let threads = Worker::spawn("kafka-scout", move || scout.run())
        .and_then(|scout| Ok([scout, Worker::spawn("kafka-source", move || source.run())?]));
    match threads {
        Ok(threads) => {
            let mut changes = wishes.clone();
            let wake_at_changes = async {
                while changes.changed().await.is_ok() {
                    threads.iter().for_each(Worker::wake);
                }
            };
            tokio::join!(wake_at_changes, submit(batches, inlet), sink::run(settings, shipments, wishes, is_up));
        }
        Err(error) => _ = health.report_down(&format_args!("cannot start a thread: {error}")),
    }
    std::future::pending().await
}

async fn submit(mut batches: mpsc::Receiver<Batch>, inlet: Inlet) {
    while let Some(Batch { arrivals, done }) = batches.recv().await {
        inlet.submit(arrivals).await;
        let _ = done.send(());
    }
}
