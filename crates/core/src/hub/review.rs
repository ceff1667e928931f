//! Bringing queues in line with what an operator has changed: policies, and virtual hosts that have gone.

use super::Hub;
use crate::definition::QueueKind;
use crate::frontend::Event;
use crate::ids::{Protocol, QueueKey, VhostId};
use crate::queue::Fate;
use crate::topology::{Topology, session_queue_name};

impl Hub {
    pub(super) fn handle_amended(&mut self, reshapes_queues: bool) {
        self.local.events.extend([Protocol::Mqtt, Protocol::Amqp].map(Event::RightsChanged));
        if reshapes_queues {
            self.unreviewed.extend(self.queues.keys());
        }
    }

    pub(super) fn review_queue(&mut self, key: QueueKey, topology: &Topology) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        match topology.live_vhost(queue.vhost) {
            Some(vhost) => {
                let policy = match queue.spec.kind {
                    _ if vhost.policies().is_empty() => None,
                    QueueKind::Session => {
                        vhost.policy_for(&session_queue_name(&queue.name, 1), Some(QueueKind::Session))
                    }
                    kind => vhost.policy_for(&queue.name, Some(kind)),
                };
                queue.obey(policy.map(|(_, policy)| policy), &mut self.local);
            }
            None if topology.is_deleted(queue.vhost) => self.meet(key, Fate::Ends(None)),
            // An import makes its queues before their virtual host can be seen, and another review follows.
            None => {}
        }
    }

    pub(super) fn forget_retained(&mut self, vhost: VhostId) {
        self.local.node.retained.write().clear(vhost);
    }
}
