//! Empties one outbox into its destination, in order. A message stays in the outbox until the destination has it.

use std::sync::Arc;

use corelane_core::translate::Translator;
use corelane_core::{DeliveryId, Message, Protocol, Stored};
use corelane_rules::{Place, Rights, Side};
use corelane_shard::routes::{Aim, Errand, Exit, Progress, Route};
use smallvec::smallvec;
use tokio::time::{Instant, sleep_until};

use crate::backoff::Backoff;
use crate::batcher::{Batcher, Parcel};
use crate::gate::Gate;
use crate::leftovers::former_homes;
use crate::link::{Fate, ship_all_but};
use crate::local::{FULL_SUBSCRIBER, Local, Pipe, find_queue, lack_of};
use crate::running_link::Dock;

/// The most messages that are out of the outbox at a time. A quarter of a shard's memory bounds them too.
const WINDOW: u32 = 8192;
/// Batches for many names fill side by side.
const BATCHING_WINDOW: u32 = 65_536;

pub(crate) struct Forwarder {
    pub route: Arc<Route>,
    /// It serves `otherwise`, and not `to`.
    pub is_otherwise: bool,
    /// `None` for a local destination.
    pub dock: Option<Arc<Dock>>,
    pub gate: Arc<Gate>,
    pub local: Local,
}

impl Forwarder {
    pub async fn run(self) {
        let Some(outbox) = &self.exit().outbox else { return };
        for vhost in self.local.operator.topology(|topology| former_homes(&self.route, outbox, topology)) {
            tokio::select! {
                () = self.serve(&vhost, outbox) => return,
                () = self.local.retire(&vhost, outbox) => {}
            }
        }
        self.serve(&self.route.home, outbox).await;
    }

    /// Returns when the router is stopping.
    async fn serve(&self, vhost: &str, outbox: &str) {
        let mut backoff = Backoff::quick();
        loop {
            self.until_reachable().await;
            // A destination that has just been full is tried gently, since what overtakes a refused message is out of order.
            let window = self.next_window(16);
            let Some(pipe) = self.local.open_pipe(vhost, outbox, window).await else { return };
            let stall = self.drain(pipe, window, &mut backoff).await;
            self.set_stall(stall);
            backoff.pause().await;
        }
    }

    fn set_stall(&self, cause: Option<Arc<str>>) {
        let is_change = self.gate.is_stalled(self.is_otherwise) != cause.is_some();
        self.gate.set_stall(self.is_otherwise, cause);
        if is_change {
            self.local.changes.send_replace(());
        }
    }

    fn exit(&self) -> &Exit {
        self.route.otherwise.as_ref().filter(|_| self.is_otherwise).unwrap_or(&self.route.to)
    }

    fn batcher(&self) -> Option<Batcher> {
        let limits = self.route.spec.batch.filter(|_| !self.is_otherwise)?;
        Some(Batcher::new(limits, self.route.mark, self.local.operator.node().settings.max_message_bytes))
    }

    fn next_window(&self, window: u32) -> u32 {
        match self.route.spec.batch.filter(|_| !self.is_otherwise) {
            Some(limits) => BATCHING_WINDOW.max(limits.max.saturating_mul(2).try_into().unwrap_or(u32::MAX)),
            None if self.gate.is_stalled(self.is_otherwise) => 1,
            None => (window * 4).min(WINDOW),
        }
    }

    async fn until_reachable(&self) {
        match &self.dock {
            Some(dock) => dock.health.until_up_is(true).await,
            None => self.local.until(|topology| lack_of(&self.exit().target, topology).is_none().then_some(())).await,
        }
    }

    async fn until_unreachable(&self) {
        match &self.dock {
            Some(dock) => dock.health.until_up_is(false).await,
            None => std::future::pending().await,
        }
    }

    /// Goes on until something must be sent again, and returns why if the destination has said.
    async fn drain(&self, mut pipe: Pipe, mut window: u32, backoff: &mut Backoff) -> Option<Arc<str>> {
        let mut batcher = self.batcher();
        loop {
            let deadline = batcher.as_ref().and_then(Batcher::deadline);
            let deliveries = tokio::select! {
                biased;
                () = self.until_unreachable() => return None,
                deliveries = pipe.take() => deliveries?,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Vec::new(),
                // The message that was refused has been purged, or has expired.
                () = tokio::time::sleep(Gate::STALE_AFTER), if self.gate.is_stalled(self.is_otherwise) => return None,
            };
            let parcels = match &mut batcher {
                Some(batcher) => batcher.add(deliveries, Instant::now()),
                None => {
                    deliveries.into_iter().map(|(id, message)| Parcel { members: smallvec![id], message }).collect()
                }
            };
            if parcels.is_empty() {
                continue;
            }
            let (settled, outcome) = self.deliver(parcels, &pipe).await;
            if !settled.is_empty() {
                backoff.reset();
                self.set_stall(None);
            }
            window = self.next_window(window);
            pipe.settle(settled, window);
            if let Err(stall) = outcome {
                return stall;
            }
        }
    }

    /// Returns the deliveries that are done with, and an error unless that is all of them.
    async fn deliver(&self, parcels: Vec<Parcel>, pipe: &Pipe) -> (Vec<DeliveryId>, Result<(), Option<Arc<str>>>) {
        let (members, messages): (Vec<_>, Vec<_>) =
            parcels.into_iter().map(|parcel| (parcel.members, self.readdress(parcel.message))).unzip();
        let messages = Arc::<[Stored]>::from(messages);
        let mut fates = self.send(messages.clone(), pipe).await.into_iter();
        let (mut settled, counters) = (Vec::with_capacity(members.len()), self.route.tally.of_links());
        for (members, message) in members.into_iter().zip(&*messages) {
            match fates.next() {
                Some(Fate::Delivered) => {
                    counters.delivered.add(if self.is_otherwise { 0 } else { members.len() as u64 })
                }
                Some(Fate::Refused(cause)) if self.set_aside(message, &cause, pipe).await => {}
                Some(Fate::Refused(_)) => return (settled, Err(Some("there is no room for what was refused".into()))),
                Some(Fate::Later(cause)) => return (settled, Err(Some(cause))),
                None => return (settled, Err(None)),
            }
            settled.extend(members);
        }
        (settled, Ok(()))
    }

    /// What has waited since before the route was changed goes to where the route leads now.
    fn readdress(&self, stored: Stored) -> Stored {
        let (target, message) = (&self.exit().target, stored.message());
        let mqtt_exchange = &self.local.operator.node().settings.mqtt_exchange;
        let is_amqp = message.meta.origin == Protocol::Amqp;
        let (exchange, name) = match &target.place {
            Place::Queue(name) => ("", Some(name.as_bytes())),
            // A template with variables would need the message as its source had it.
            Place::Topic(Some(topic)) if self.dock.is_none() && !topic.contains('$') => return on_topic(stored, topic),
            Place::Exchange { name, .. } => (name.as_str(), None),
            Place::Topic(_) if is_amqp && self.dock.is_none() => (mqtt_exchange.as_str(), None),
            _ => return stored,
        };
        if is_amqp && message.exchange == exchange.as_bytes() && name.is_none_or(|name| name == message.name) {
            return stored;
        }
        let mut translator = Translator::default();
        let mut message = translator.for_amqp(&message, &[]);
        message.meta.retain = false;
        Stored::new(&Message { exchange: exchange.as_bytes(), name: name.unwrap_or(message.name), ..message })
    }

    async fn send(&self, messages: Arc<[Stored]>, pipe: &Pipe) -> Vec<Fate> {
        let target = &self.exit().target;
        let vhost = match (&self.dock, &target.side) {
            (Some(dock), _) => {
                let ship = |messages| dock.ship(&self.route.name, &target.place, self.is_otherwise, messages);
                return dock.reserved.guard(messages, ship).await;
            }
            (None, Side::Local { vhost }) => vhost,
            (None, Side::Link(_)) => return Vec::new(),
        };
        let Some(user) = &self.route.spec.user else { return self.publish(vhost, messages, pipe).await };
        // What has waited since before the route was changed was checked for another destination, or not at all.
        let mut rights = match self.local.operator.topology(|topology| Rights::of(user, vhost, topology)) {
            Ok(rights) => rights,
            Err(cause) => return vec![Fate::Later(cause.into())],
        };
        let is_barred = |stored: &Stored| !rights.may_publish(&stored.message());
        let publish = |messages| self.publish(vhost, messages, pipe);
        ship_all_but(messages, is_barred, "the user of remote control may not publish there", publish).await
    }

    async fn publish(&self, vhost: &str, messages: Arc<[Stored]>, pipe: &Pipe) -> Vec<Fate> {
        let (target, count) = (&self.exit().target, messages.len());
        // On the queue's own shard a refusal is known at once, so nothing behind it gets in.
        let (operator, queue) =
            (&self.local.operator, if let Place::Queue(name) = &target.place { Some(name) } else { None });
        let home = queue.and_then(|name| operator.topology(|topology| find_queue(topology, vhost, name)));
        let aim = match target.place {
            Place::Queue(_) => Aim::Queue,
            Place::Topic(_) if !self.route.consumes() => Aim::Topic(self.route.clone()),
            _ => Aim::Exchange,
        };
        let errand = Errand::Publish { vhost: vhost.into(), messages, aim };
        let Progress { accepted, declined } =
            self.local.run(home.map_or(pipe.shard, |queue| queue.shard), errand).await;
        let mut fates = vec![Fate::Delivered; accepted];
        declined.into_iter().for_each(|(index, _)| fates[index] = Fate::Refused(FULL_SUBSCRIBER.into()));
        if fates.len() < count && operator.topology(|topology| lack_of(target, topology)).is_none() {
            fates.push(Fate::Later("its destination is full".into()));
        }
        fates
    }

    /// False if neither `otherwise` nor the parking queue can take the message now.
    async fn set_aside(&self, refused: &Stored, cause: &str, pipe: &Pipe) -> bool {
        let messages = Arc::from([Stored::new(&refused.message())]);
        self.local.set_aside(pipe.shard, &self.route, messages, cause, !self.is_otherwise).await == 1
    }
}

fn on_topic(stored: Stored, topic: &str) -> Stored {
    let (mut message, mut translator) = (stored.message(), Translator::default());
    if message.meta.origin == Protocol::Amqp {
        message.properties = translator.for_mqtt_5(&message).1;
        message.meta.origin = Protocol::Mqtt;
    } else if message.name == topic.as_bytes() {
        return stored;
    }
    Stored::new(&Message { exchange: &[], name: topic.as_bytes(), ..message })
}
