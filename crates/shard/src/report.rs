//! What a shard tells an operator, and the two things that one may do to its traffic.

use std::sync::Arc;

use corelane_core::report::{ChannelReport, ConnectionReport, ConsumerReport, QueueReport, SubscriptionReport, Tap};
use corelane_core::{ConnectionId, Cx, Farewell, Frontend, Hub, Protocol, QueueId, Token};

use crate::world::World;
use crate::{Shard, enter};

impl Shard {
    pub fn hub(&self) -> &Hub {
        &self.world.hub
    }

    /// As RabbitMQ would list them: up to two for a session, and none for direct replies.
    pub fn queues(&self) -> impl Iterator<Item = QueueReport> {
        let shown = self.world.hub.report_queues().flat_map(|(queue, session)| match session {
            Some(index) => self.world.mqtt.report_session(index, queue),
            None if queue.name.starts_with(corelane_amqp::REPLY_QUEUE_PREFIX.as_bytes()) => [None, None],
            None => [Some(queue), None],
        });
        shown.flatten()
    }

    /// Those of the session that has this queue, if one has.
    pub fn subscriptions(&self, queue: QueueId) -> Vec<SubscriptionReport> {
        self.world.hub.session_of(queue).map_or_else(Vec::new, |index| self.world.mqtt.report_subscriptions(index))
    }

    /// The clients that have logged in. The management API's own connections are not among them.
    pub fn connections(&self) -> impl Iterator<Item = ConnectionReport> {
        let (World { hub, mqtt, amqp, connections, .. }, ports) = (&self.world, &self.world.hub.local.ports);
        let open = (0..).zip(connections).filter(|&(token, _)| ports.contains(token) && !ports.peer(token).is_internal);
        open.filter_map(move |(token, connection)| {
            let peer = ports.peer(token);
            Some(ConnectionReport {
                client: match peer.protocol {
                    Protocol::Mqtt => mqtt.report_client(token)?,
                    Protocol::Amqp => amqp.report_client(token)?,
                },
                id: ports.id(token),
                peer: peer.clone(),
                opened_at: connection.opened_at,
                received_bytes: connection.received_bytes,
                sent_bytes: connection.sent_bytes,
                silence_ms: hub.local.ports.silence_ms(token).unwrap_or(0),
                pace: ports.pace(token),
            })
        })
    }

    pub fn channels(&self, token: Token) -> Vec<ChannelReport> {
        self.world.amqp.report_channels(token)
    }

    pub fn consumers(&self, token: Token) -> Vec<ConsumerReport> {
        let World { hub, mqtt, amqp, .. } = &self.world;
        let mut consumers = amqp.report_consumers(token, hub);
        consumers.extend(mqtt.report_consumers(token, hub));
        consumers
    }

    pub fn add_tap(&mut self, tap: &Arc<Tap>) {
        self.world.hub.add_tap(tap);
    }

    /// Closes a connection, if it is on this shard. Only AMQP can tell its client the reason.
    pub fn evict(&mut self, id: ConnectionId, reason: &str) {
        let (topology, World { hub, mqtt, amqp, .. }) = (&enter(&self.tables).0, &mut self.world);
        if hub.local.ports.contains(id.token) && hub.local.ports.id(id.token) == id {
            amqp.evict(id.token, reason, &mut Cx { hub, topology, other: mqtt.outlet() });
            self.world.bid_farewell(id.token, Farewell::Evicted, topology);
            self.world.work(topology);
        }
    }
}
