//! What a hub tells an operator.

use std::sync::Arc;

use super::{Hub, Publish};
use crate::ids::{ConsumerKey, QueueId};
use crate::message::Message;
use crate::note::ConsumerId;
use crate::queue::Queue;
use crate::report::{DropExample, Forecast, Load, QueueReport, Tap};
use crate::stats::DropReason;
use crate::tap::TapFeed;
use crate::topics::{Census, CensusFeed};

impl Hub {
    fn own_queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(id.key).filter(|queue| queue.id == id)
    }

    /// Each with the index of its session, if it is a session's.
    pub fn report_queues(&self) -> impl Iterator<Item = (QueueReport, Option<u32>)> {
        self.queues.values().map(|queue| (queue.report(), queue.session))
    }

    /// The index of the session on this shard that has this queue.
    pub fn session_of(&self, id: QueueId) -> Option<u32> {
        self.own_queue(id)?.session
    }

    /// The memory that this shard's waiting and unacknowledged messages take from its budget.
    pub fn message_bytes(&self) -> usize {
        self.local.pool.used_bytes
    }

    /// `None` unless the queue is on this shard.
    pub fn load_of(&self, id: QueueId) -> Option<Load> {
        self.own_queue(id).map(|queue| queue.report().load)
    }

    /// Whether messages are ready in this queue of this shard.
    pub fn has_backlog(&self, id: QueueId) -> bool {
        self.own_queue(id).is_some_and(|queue| !queue.backlog.is_empty())
    }

    /// `None` unless the queue is on this shard.
    pub fn forecast(&self, id: QueueId, message: &Message<'_>) -> Option<(QueueReport, Forecast)> {
        self.own_queue(id).map(|queue| (queue.report(), queue.forecast(message, &self.local)))
    }

    /// The queue of a consumer whose connection is on this shard, and how that queue knows it.
    pub fn attachment(&self, key: ConsumerKey) -> Option<(QueueId, ConsumerId)> {
        Some((self.attachments.get(key)?.queue, ConsumerId { shard: self.local.shard, key }))
    }

    /// The consumers of this shard's queues that wait for a single active consumer to go.
    pub fn standby_consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.queues.values().flat_map(|queue| queue.consumers.on_standby())
    }

    pub fn drop_examples(&self, reason: DropReason) -> &[DropExample] {
        self.local.drop_log.examples(reason)
    }

    /// The tap ends when its last other reference does.
    pub fn add_tap(&mut self, tap: &Arc<Tap>) {
        self.taps.retain(TapFeed::is_open);
        self.taps.push(TapFeed::new(tap));
    }

    /// Feeds a census for the next several seconds.
    pub fn watch_topics(&mut self, census: &Arc<Census>) {
        let place = self.censuses.iter().position(|feed| feed.vhost == census.vhost).unwrap_or_else(|| {
            self.censuses.push(CensusFeed::new(census.vhost));
            self.censuses.len() - 1
        });
        self.censuses[place].renew(census, self.local.now);
    }

    #[cold]
    pub(super) fn feed_observers(&mut self, publish: &Publish<'_>) {
        let (mqtt_exchange, now) = (&self.local.node.settings.mqtt_exchange, self.local.now);
        self.taps.retain_mut(|feed| feed.offer(publish, mqtt_exchange, now));
        self.censuses.retain_mut(|feed| feed.offer(publish, mqtt_exchange, now));
    }
}
