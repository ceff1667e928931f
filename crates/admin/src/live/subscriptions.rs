//! The subscriptions of the MQTT sessions and connections on one page of a list.

use std::collections::HashMap;

use corelane_core::QueueId;
use corelane_core::report::SubscriptionReport;
use serde_json::{Value, json};

use super::scope::Scope;
use crate::fields::text;

/// How many of each session's a list shows.
pub const LISTED: usize = 10;

/// By the queue of their session.
#[derive(Default)]
pub struct Subscriptions(HashMap<QueueId, Vec<SubscriptionReport>>);

impl Subscriptions {
    /// The first `most` of each session, in the order of their filters.
    pub fn of(queues: Vec<QueueId>, most: usize, scope: &Scope) -> Self {
        let found = scope.gather(move |shard, _| {
            let own = queues.iter().filter(|queue| queue.shard == shard.hub().local.shard);
            own.map(|&queue| (queue, shard.all_subscriptions(queue))).collect()
        });
        let mut found: HashMap<_, _> = found.into_iter().collect();
        for subscriptions in found.values_mut() {
            subscriptions.sort_unstable_by(|a, b| a.filter.cmp(&b.filter));
            subscriptions.truncate(most);
        }
        Self(found)
    }

    pub fn render(&self, queue: Option<QueueId>) -> Value {
        let own = queue.and_then(|queue| self.0.get(&queue)).into_iter().flatten();
        own.map(|subscription| json!({ "filter": text(&subscription.filter), "qos": subscription.qos as u8 })).collect()
    }
}
