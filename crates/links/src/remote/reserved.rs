//! Keeps routes from publishing on the topics where remote control takes orders through a link.
//!
//! The remote would send such a message straight back, so any client whose messages are forwarded could give orders.

use std::sync::Arc;

use corelane_core::Stored;
use corelane_rules::{Plan, Side};
use parking_lot::Mutex;

use crate::link::{Fate, ship_all_but};

#[derive(Default)]
pub(crate) struct ReservedTopics(Mutex<Vec<String>>);

impl ReservedTopics {
    pub fn set(&self, link: &str, plan: &Plan) {
        // A second link to the same host may well reach the same broker, by another protocol.
        let host_of = |link: &str| Some(&plan.links.get(link)?.servers.first()?.host);
        let is_on_same_host = |side: &Side| matches!(side, Side::Link(own) if host_of(own) == host_of(link));
        let control = plan.remote_control.iter().filter(|control| is_on_same_host(&control.side));
        let topics = control.flat_map(|control| {
            control.task_topics.iter().map(|(requests, _)| requests).chain([&control.twin_topic]).cloned()
        });
        *self.0.lock() = topics.collect();
    }

    /// Refuses the messages for those topics, and has the others shipped.
    pub async fn guard<F: Future<Output = Vec<Fate>>>(
        &self,
        messages: Arc<[Stored]>,
        ship: impl FnOnce(Arc<[Stored]>) -> F,
    ) -> Vec<Fate> {
        let topics = self.0.lock().clone();
        let is_reserved =
            |stored: &Stored| topics.iter().any(|topic| is_same_topic(topic.as_bytes(), stored.message().name));
        ship_all_but(messages, is_reserved, "its topic is one on which remote control takes orders", ship).await
    }
}

/// A broker that also speaks AMQP does not tell a dot from a slash.
pub(super) fn is_same_topic(one: &[u8], other: &[u8]) -> bool {
    let is_separator = |byte: &u8| matches!(byte, b'/' | b'.');
    one.len() == other.len() && one.split(is_separator).eq(other.split(is_separator))
}
