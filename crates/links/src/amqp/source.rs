//! One route's source: it consumes while the route is ready, and acknowledges what the router has made safe.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use corelane_core::Message;
use corelane_core::translate::binding_key_of;
use corelane_matcher::{Amqp, Filter};
use corelane_rules::{Intake, Place};
use corelane_shard::routes::Arrival;
use corelane_wire::amqp::{self, method, short_string};
use smallvec::smallvec;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::bindings::{Binding, OwnQueue};
use super::channel::{Channel, Closed, Event};
use super::connection::Connection;
use super::content::Delivery;
use super::{TOPIC_EXCHANGE, changed};
use crate::health::Health;
use crate::link::{Inlet, Subscription, Wishes};

const PREFETCH: u16 = 2048;
/// The remote sends one half while the other goes to the disk.
const MOST_IN_BATCH: usize = PREFETCH as usize / 2;
const RETRY: Duration = Duration::from_secs(1);
/// Nobody is told when an exchange is deleted with its bindings, so they are made again this often.
const REBIND: Duration = Duration::from_secs(10);
const CONSUMER_TAG: &str = "corelane";

pub(super) struct Source {
    pub route_name: Arc<str>,
    pub own_queue: OwnQueue,
    pub connection: Arc<Connection>,
    pub wishes: watch::Receiver<Wishes>,
    pub inlet: Inlet,
    pub health: Health,
}

struct Consumer {
    channel: Channel,
    is_cancelling: bool,
}

impl Source {
    /// Ends when the route has gone.
    pub async fn serve(mut self) {
        while let Some(subscription) = self.wish() {
            self.follow(subscription).await;
        }
        while self.own_queue.arrange(&BTreeSet::new(), &self.connection).await.is_err() {
            sleep(RETRY).await;
        }
    }

    fn wish(&mut self) -> Option<Subscription> {
        let wishes = self.wishes.borrow_and_update();
        wishes.subscriptions.iter().find(|subscription| subscription.route_name == self.route_name).cloned()
    }

    /// Returns when more than the readiness of the subscription has changed.
    async fn follow(&mut self, mut subscription: Subscription) {
        let (mut consumer, mut review_at) = (None::<Consumer>, Instant::now());
        loop {
            let event = async {
                match &mut consumer {
                    Some(consumer) => consumer.channel.next().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = changed(&mut self.wishes) => {
                    let is_same = |new: &Subscription| *new == Subscription { is_ready: new.is_ready, ..subscription.clone() };
                    let Some(new) = self.wish().filter(is_same) else { return };
                    if new != subscription {
                        (subscription, review_at) = (new, Instant::now());
                    }
                }
                () = sleep_until(review_at) => {
                    let trouble = self.review(&subscription, &mut consumer).await.err();
                    self.health.report_source(subscription.route, trouble.as_ref().map(|text| text as &dyn Display));
                    review_at = Instant::now() + if trouble.is_some() { RETRY } else { REBIND };
                }
                event = event => {
                    if let Some(Consumer { channel, .. }) = &mut consumer && !self.take(event, channel, &subscription).await {
                        (consumer, review_at) = (None, Instant::now());
                    }
                }
            }
        }
    }

    /// Makes the bindings, and starts or stops the consumer.
    async fn review(&self, subscription: &Subscription, consumer: &mut Option<Consumer>) -> Result<(), String> {
        let (queue, is_own) = match &subscription.intake {
            Intake::Queue(name) => (name.as_str(), false),
            _ => (self.own_queue.name()?, true),
        };
        let arranged = self.own_queue.arrange(&Binding::all_of(&subscription.intake), &self.connection).await;
        let mut started = Ok(());
        match consumer {
            None if subscription.is_ready => started = self.start(queue, is_own).await.map(|new| *consumer = Some(new)),
            // Closing the channel would count as a failed delivery of all that is on its way.
            Some(Consumer { channel, is_cancelling }) if !subscription.is_ready && !*is_cancelling => {
                channel.send(&method!(Basic, basic::Cancel { consumer_tag: CONSUMER_TAG.into(), nowait: false }));
                *is_cancelling = true;
            }
            _ => {}
        }
        arranged.map_err(|why| format!("cannot bind the route's queue: {why}"))?;
        started.map_err(|why| format!("cannot consume from queue {queue:?}: {why}"))
    }

    /// Being exclusive, a consumer cannot overtake that of a connection which the remote has not yet given up.
    async fn start(&self, queue: &str, exclusive: bool) -> Result<Consumer, Closed> {
        let mut channel = Channel::open(&self.connection).await?;
        channel.call(&method!(Basic, basic::Qos { prefetch_count: PREFETCH, global: false })).await?;
        let (queue, consumer_tag) = (short_string(queue), CONSUMER_TAG.into());
        channel.call(&method!(Basic, basic::Consume { queue, consumer_tag, exclusive, ..Default::default() })).await?;
        Ok(Consumer { channel, is_cancelling: false })
    }

    /// Submits the deliveries that have come. False if the consumer has ended.
    async fn take(&self, first: Event, channel: &mut Channel, subscription: &Subscription) -> bool {
        let sieve = Sieve::new(subscription);
        let (mut arrivals, mut claims, mut last_tag) = (Vec::new(), Vec::new(), None);
        let (mut next, mut is_consuming) = (Some(first), true);
        while let Some(event) = next {
            match event {
                Event::Delivered(Delivery { tag, message, claim }) => {
                    last_tag = Some(tag);
                    claims.push(claim);
                    if sieve.passes(&message.message()) {
                        arrivals.push(Arrival { routes: smallvec![subscription.route], message });
                    }
                }
                Event::Cancelled | Event::Closed(_) => is_consuming = false,
                _ => {}
            }
            next = if claims.len() < MOST_IN_BATCH { channel.try_next() } else { None };
        }
        // The remote has put back what a closed channel held.
        if !channel.is_open() {
            return false;
        }
        if !arrivals.is_empty() {
            self.inlet.submit(arrivals).await;
        }
        // A route that has been removed meanwhile may not have taken them, so they go back to the queue.
        if self.wishes.borrow().subscriptions.iter().all(|wanted| wanted.route != subscription.route) {
            return false;
        }
        if let Some(tag) = last_tag {
            channel.write(|out, number| amqp::write_ack(out, number, tag, true));
        }
        is_consuming
    }
}

/// Picks out the copies in a route's own queue that are not for it: its own rejects, and those of an older binding.
#[derive(Default)]
struct Sieve<'a> {
    binding_keys: Vec<Vec<u8>>,
    /// The exchange and the template of the routing key.
    rejects: Option<(&'a str, String)>,
}

impl<'a> Sieve<'a> {
    fn new(subscription: &'a Subscription) -> Self {
        let filters = match &subscription.intake {
            Intake::Queue(_) => return Self::default(),
            Intake::Filters(filters) => &filters[..],
            _ => &[],
        };
        let rejects = match &subscription.otherwise {
            Some(Place::Topic(Some(topic))) => Some((TOPIC_EXCHANGE, topic.replace('/', "."))),
            Some(Place::Exchange { name, routing_key: Some(key) }) => Some((name.as_str(), key.clone())),
            _ => None,
        };
        let binding_keys = filters.iter().map(|filter| binding_key_of(filter.as_bytes())).collect();
        Self { binding_keys, rejects }
    }

    fn passes(&self, message: &Message<'_>) -> bool {
        let is_reject = |(exchange, template): &(&str, String)| {
            message.exchange == exchange.as_bytes()
                && match template.split_once('$') {
                    Some((start, _)) => !start.is_empty() && message.name.starts_with(start.as_bytes()),
                    None => message.name == template.as_bytes(),
                }
        };
        let matches = |key: &Vec<u8>| Filter::<Amqp>::parse(key).is_ok_and(|filter| filter.matches(message.name));
        !self.rejects.as_ref().is_some_and(is_reject)
            && (self.binding_keys.is_empty() || self.binding_keys.iter().any(matches))
    }
}
