//! A link that is in force: its client's task, and the way to it.

use std::sync::Arc;

use corelane_core::{ShardId, Stored};
use corelane_rules::{LinkKind, LinkSpec, Place};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::LinkState;
use crate::backoff::Backoff;
use crate::health::Health;
use crate::link::{Fate, Inlet, Link, Shipment, Wishes};
use crate::local::Local;
use crate::remote::ReservedTopics;

/// Each route has one shipment at most on its way, and further ones wait for a place.
const WAITING_SHIPMENTS: usize = 64;
const WAITING_ANNOUNCEMENTS: usize = 64;

/// Where routes hand in their messages. It stays the same when the link's client is replaced.
pub(crate) struct Dock {
    pub health: Health,
    pub reserved: ReservedTopics,
    shipments: Mutex<Option<mpsc::Sender<Shipment>>>,
}

impl Dock {
    /// Fates that are missing at the end are not known.
    pub async fn ship(
        &self,
        route_name: &Arc<str>,
        place: &Place,
        is_untouched: bool,
        messages: Arc<[Stored]>,
    ) -> Vec<Fate> {
        let Some(shipments) = self.shipments.lock().clone() else { return Vec::new() };
        let ((reply, fates), place) = (oneshot::channel(), Arc::new(place.clone()));
        _ = shipments.send(Shipment { route_name: route_name.clone(), place, is_untouched, messages, reply }).await;
        let (fates, mut record) = (fates.await.unwrap_or_default(), self.health.record());
        for fate in &fates {
            record.sent += u64::from(*fate == Fate::Delivered);
            record.refused += u64::from(matches!(fate, Fate::Refused(_)));
        }
        fates
    }
}

pub(crate) struct RunningLink {
    name: Arc<str>,
    pub spec: LinkSpec,
    pub dock: Arc<Dock>,
    pub wishes: watch::Sender<Wishes>,
    /// The router's own messages, which are not stored.
    pub announcements: mpsc::Sender<Stored>,
    /// These end when they are dropped.
    client: JoinSet<()>,
    _announcer: JoinSet<()>,
}

impl RunningLink {
    /// It has no client until it is told to connect.
    pub fn new(name: &str, spec: LinkSpec, runtime: &Handle) -> Self {
        let dock =
            Arc::new(Dock { health: Health::new(name.into()), reserved: <_>::default(), shipments: Mutex::default() });
        let ((announcements, waiting), mut announcer) = (mpsc::channel(WAITING_ANNOUNCEMENTS), JoinSet::new());
        announcer.spawn_on(announce(waiting, dock.clone()), runtime);
        let (wishes, client) = Default::default();
        Self { name: name.into(), spec, dock, wishes, announcements, client, _announcer: announcer }
    }

    /// Replaces the client with one for the present spec.
    pub fn connect(&mut self, client_id: String, shard: ShardId, local: &Local, runtime: &Handle) {
        let mut old = std::mem::take(&mut self.client);
        // The old client must have had its last word on the link's health.
        runtime.block_on(old.shutdown());
        let ((sender, shipments), health) = (mpsc::channel(WAITING_SHIPMENTS), self.dock.health.clone());
        *self.dock.shipments.lock() = Some(sender);
        if !self.spec.enabled {
            return health.restart(LinkState::Paused);
        }
        health.restart(LinkState::Connecting);
        let inlet = Inlet { local: local.clone(), shard, health: health.clone() };
        let (name, spec, wishes) = (self.name.clone(), self.spec.clone(), self.wishes.subscribe());
        let link = Link { name, spec, client_id, wishes, inlet, shipments, health };
        match self.spec.kind {
            LinkKind::Mqtt { .. } => _ = self.client.spawn_on(crate::mqtt::run(link), runtime),
            LinkKind::Amqp { .. } => _ = self.client.spawn_on(crate::amqp::run(link), runtime),
            #[cfg(feature = "kafka")]
            LinkKind::Kafka(_) => _ = self.client.spawn_on(crate::kafka::run(link), runtime),
            #[cfg(not(feature = "kafka"))]
            LinkKind::Kafka(_) => _ = link.health.report_down(&"this build has no Kafka"),
        }
    }
}

async fn announce(mut waiting: mpsc::Receiver<Stored>, dock: Arc<Dock>) {
    let name = Arc::from("remote control");
    while let Some(message) = waiting.recv().await {
        let (messages, mut backoff) = (Arc::<[_]>::from([message]), Backoff::quick());
        loop {
            dock.health.until_up_is(true).await;
            match dock.ship(&name, &Place::Topic(None), true, messages.clone()).await.pop() {
                Some(Fate::Delivered) => break,
                Some(Fate::Refused(cause)) => {
                    break tracing::warn!("remote control cannot publish: {}", cause.escape_debug());
                }
                Some(Fate::Later(_)) | None => backoff.pause().await,
            }
        }
    }
}
