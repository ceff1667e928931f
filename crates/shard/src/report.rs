//! What a shard tells an operator, and the things that one may do to its traffic.

use std::fmt::Display;
use std::sync::Arc;

use corelane_core::report::{
    ChannelReport, ClientReport, ConnectionReport, ConsumerReport, QueueReport, SessionReport, SubscriptionReport, Tap,
};
use corelane_core::topics::Census;
use corelane_core::{CloseReason, ConnectionId, Cx, Farewell, Frontend, Hub, Protocol, QueueId, Token};

use crate::world::World;
use crate::{Shard, enter};

pub(crate) fn is_reply_queue(queue: &QueueReport) -> bool {
    queue.name.starts_with(corelane_amqp::REPLY_QUEUE_PREFIX.as_bytes())
}

impl World {
    fn client(&self, token: Token) -> Option<ClientReport> {
        match self.hub.local.ports.peer(token).protocol {
            Protocol::Mqtt => self.mqtt.report_client(token),
            Protocol::Amqp => self.amqp.report_client(token),
        }
    }

    pub fn note_closing(&mut self, token: Token, reason: CloseReason, why: &dyn Display) {
        let client = self.client(token);
        self.hub.local.note_closing(token, client.as_ref().map(ClientReport::party).unwrap_or_default(), reason, why);
    }
}

impl Shard {
    pub fn hub(&self) -> &Hub {
        &self.world.hub
    }

    /// As RabbitMQ would list them: up to two for a session, and none for direct replies.
    pub fn queues(&self) -> impl Iterator<Item = QueueReport> {
        let shown = self.world.hub.report_queues().flat_map(|(queue, session)| match session {
            Some(index) => self.world.mqtt.report_session(index, queue),
            None if is_reply_queue(&queue) => [None, None],
            None => [Some(queue), None],
        });
        shown.flatten()
    }

    /// Those of the session that has this queue, if one has.
    pub fn subscriptions(&self, queue: QueueId) -> Vec<SubscriptionReport> {
        self.world.hub.session_of(queue).map_or_else(Vec::new, |index| self.world.mqtt.report_subscriptions(index))
    }

    /// The same with its shared ones.
    pub fn all_subscriptions(&self, queue: QueueId) -> Vec<SubscriptionReport> {
        let (mut all, index) = (self.subscriptions(queue), self.world.hub.session_of(queue));
        all.extend(index.into_iter().flat_map(|index| self.world.mqtt.report_shared_subscriptions(index)));
        all
    }

    pub fn sessions(&self) -> impl Iterator<Item = SessionReport> {
        self.world.mqtt.report_sessions(&self.world.hub)
    }

    /// The clients that have logged in. The management API's own connections are not among them.
    pub fn connections(&self) -> impl Iterator<Item = ConnectionReport> {
        let (World { hub, connections, .. }, ports) = (&self.world, &self.world.hub.local.ports);
        let open = (0..).zip(connections).filter(|&(token, _)| ports.contains(token) && !ports.peer(token).is_internal);
        open.filter_map(move |(token, connection)| {
            let peer = ports.peer(token);
            Some(ConnectionReport {
                client: self.world.client(token)?,
                id: ports.id(token),
                peer: peer.clone(),
                history: ports.history(token),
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

    pub fn watch_topics(&mut self, census: &Arc<Census>) {
        self.world.hub.watch_topics(census);
    }

    /// Closes a connection, if it is on this shard. Only AMQP can tell its client the reason.
    pub fn evict(&mut self, id: ConnectionId, reason: &str) {
        let (topology, ports) = (&enter(&self.tables).0, &self.world.hub.local.ports);
        if ports.contains(id.token) && ports.id(id.token) == id {
            self.world.note_closing(id.token, CloseReason::Operator, &format_args!("An operator closed it: {reason}"));
            let World { hub, mqtt, amqp, .. } = &mut self.world;
            amqp.evict(id.token, reason, &mut Cx { hub, topology, other: mqtt.outlet() });
            self.world.bid_farewell(id.token, Farewell::Evicted, topology);
            self.world.work(topology);
        }
    }
}
