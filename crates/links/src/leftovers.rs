//! Outboxes that an earlier version of a route has left behind.

use std::time::Duration;

use corelane_core::{Query, QueueId, Topology, Vhost};
use corelane_rules::Rights;
use corelane_shard::Shard;
use corelane_shard::routes::Route;

use crate::local::{Local, find_queue};

const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Local {
    /// The virtual hosts in which a queue of this name holds messages. It blocks.
    pub fn vhosts_with_backlog(&self, name: &str) -> Vec<String> {
        let queues: Vec<_> = self.operator.topology(|topology| {
            let find = |vhost: &Vhost| Some((vhost.name.to_string(), vhost.queue(name.as_bytes())?.id));
            topology.vhosts().filter_map(|(_, vhost)| find(vhost)).collect()
        });
        let holds_messages = |queue: QueueId| self.operator.on_shard(queue.shard, move |shard| !is_empty(shard, queue));
        queues.into_iter().filter(|&(_, queue)| holds_messages(queue) == Some(true)).map(|(vhost, _)| vhost).collect()
    }

    /// Waits until a queue is empty, and deletes it.
    pub async fn retire(&self, vhost: &str, name: &str) {
        while let Some(queue) = self.operator.topology(|topology| find_queue(topology, vhost, name)) {
            self.operator.tell_shard(queue.shard, move |shard| _ = delete_if_empty(shard, queue));
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// The other virtual hosts that have this outbox. A route from afar takes only what its user may read.
pub(crate) fn former_homes(route: &Route, outbox: &str, topology: &Topology) -> Vec<String> {
    let may_read = |vhost: &String| {
        route.spec.user.as_ref().is_none_or(|user| {
            let rights = Rights::of(user, vhost, topology);
            rights.is_ok_and(|rights| rights.may_read_queue(outbox))
        })
    };
    let holders = topology.vhosts().filter(|(_, tables)| tables.queue(outbox.as_bytes()).is_some());
    holders.map(|(_, tables)| tables.name.to_string()).filter(|vhost| *vhost != route.home && may_read(vhost)).collect()
}

/// False if it holds messages.
pub(crate) fn delete_if_empty(shard: &mut Shard, queue: QueueId) -> bool {
    let is_empty = is_empty(shard, queue);
    if is_empty {
        shard.hub_mut().ask(None, queue, Query::Delete { if_unused: false, if_empty: true });
    }
    is_empty
}

fn is_empty(shard: &Shard, queue: QueueId) -> bool {
    shard.hub().load_of(queue).is_none_or(|load| load.ready + load.unacknowledged == 0)
}
