//! A shard's totals, from one pass over its queues and one over its connections that copies only the few worth naming.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use corelane_core::report::{ConnectionReport, DropExample, Load, Pace, QueueReport, Traffic};
use corelane_core::{DropReason, Millis, Protocol, VhostId};

use crate::Shard;
use crate::report::is_reply_queue;

/// How many backlogs, and how many held publishers, a shard names for each virtual host.
pub const MOST_NAMED: usize = 10;
const RECENT_MS: Millis = 60_000;

#[derive(Default)]
pub struct Survey {
    pub vhosts: BTreeMap<VhostId, VhostSurvey>,
    /// By virtual host and user.
    pub clients: HashMap<(VhostId, Arc<str>), ClientCounts>,
    /// Those of the last minute.
    pub drops: Vec<(DropReason, DropExample)>,
}

#[derive(Default)]
pub struct VhostSurvey {
    pub queues: u64,
    pub sessions: u64,
    pub load: Load,
    pub traffic: Traffic,
    /// In the order of [`backlog_rank`].
    pub largest: Vec<QueueReport>,
    pub held: Vec<ConnectionReport>,
}

#[derive(Clone, Copy, Default)]
pub struct ClientCounts {
    pub mqtt: u64,
    pub amqp: u64,
    pub held: u64,
}

/// Those that hold publishers come first, and then the largest.
pub fn backlog_rank(queue: &QueueReport) -> impl Ord + use<> {
    Reverse((queue.holds_publishers, queue.load.ready_bytes, queue.load.ready))
}

impl Shard {
    pub fn survey(&self) -> Survey {
        let (mut survey, hub) = (Survey::default(), self.hub());
        for (queue, session) in
            hub.report_queues().filter(|(queue, session)| session.is_some() || !is_reply_queue(queue))
        {
            let vhost = survey.vhosts.entry(queue.vhost).or_default();
            *if session.is_some() { &mut vhost.sessions } else { &mut vhost.queues } += 1;
            vhost.load += queue.load;
            vhost.traffic += queue.traffic;
            if queue.load.ready > 0 {
                let place = vhost.largest.partition_point(|other| backlog_rank(other) <= backlog_rank(&queue));
                vhost.largest.insert(place, queue);
                vhost.largest.truncate(MOST_NAMED);
            }
        }
        for connection in self.connections() {
            let counts = survey.clients.entry((connection.client.vhost, connection.client.user.clone())).or_default();
            *if connection.peer.protocol == Protocol::Mqtt { &mut counts.mqtt } else { &mut counts.amqp } += 1;
            if connection.pace == Pace::Blocked {
                counts.held += 1;
                let held = &mut survey.vhosts.entry(connection.client.vhost).or_default().held;
                held.extend((held.len() < MOST_NAMED).then_some(connection));
            }
        }
        for (reason, _) in DropReason::ALL {
            let recent = hub.drop_examples(reason).iter().filter(|example| example.at + RECENT_MS > hub.local.now);
            survey.drops.extend(recent.map(|example| (reason, example.clone())));
        }
        survey
    }
}
