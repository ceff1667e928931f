//! What sessions and their connections tell an operator.

use corelane_core::report::{
    Attendance, ClientReport, ConsumerReport, Dialect, QueueReport, SessionFace, SessionReport, SubscriptionReport,
};
use corelane_core::{ConsumerTerms, Hub, Party, Token};
use corelane_wire::mqtt::QoS;

use crate::session::{FOREVER_S, Presence, Session};
use crate::{Client, Mqtt};

impl Mqtt {
    fn connected(&self, token: Token) -> Option<(&Client, &Session)> {
        let client = self.clients.get(token as usize)?.as_ref()?;
        Some((client, self.sessions.all.get(client.session as usize)?))
    }

    pub fn report_client(&self, token: Token) -> Option<ClientReport> {
        let (client, session) = self.connected(token)?;
        let dialect =
            Dialect::Mqtt { version: client.version, client_id: session.client_id.clone(), queue: session.queue };
        let (subscriptions, in_flight) = (session.subscription_count(), session.flights.sent());
        Some(ClientReport { user: session.owner.clone(), vhost: session.vhost, subscriptions, in_flight, dialect })
    }

    pub fn report_sessions(&self, hub: &Hub) -> impl Iterator<Item = SessionReport> {
        self.sessions.all.iter().map(|(_, session)| SessionReport {
            queue: session.queue,
            vhost: session.vhost,
            client_id: session.client_id.clone(),
            user: session.owner.clone(),
            presence: match &session.presence {
                Presence::Online(recipient) => Attendance::Online(hub.local.ports.peer(recipient.token).clone()),
                &Presence::Away { since } => Attendance::Offline { since },
            },
            expiry_s: session.finite_expiry_s(),
            has_queue: [0, 1].map(|qos| session.view(qos).is_some()),
            subscriptions: session.subscription_count(),
            load: hub.load_of(session.queue).unwrap_or_default(),
            in_flight: session.flights.sent(),
        })
    }

    /// The consumer of the session's own queue, and one for each of its groups.
    pub fn report_consumers(&self, token: Token, hub: &Hub) -> Vec<ConsumerReport> {
        let Some((_, session @ Session { presence: Presence::Online(recipient), .. })) = self.connected(token) else {
            return Vec::new();
        };
        let members = session.members(&self.sessions.members);
        let shared = members.filter_map(|member| Some((member.consumer?, member.terms.max_qos != QoS::AtMostOnce)));
        let consumers = [(recipient.consumer, session.view(1).is_some())].into_iter().chain(shared);
        let report = |(key, acknowledges)| {
            let (queue, id) = hub.attachment(key)?;
            let terms = ConsumerTerms { prefetch: recipient.window.into(), ..ConsumerTerms::default() };
            Some(ConsumerReport { id, channel: 0, tag: (*b"mqtt").into(), queue, terms, acknowledges, timeout_ms: 0 })
        };
        consumers.filter_map(report).collect()
    }

    /// The session's queue as the one for QoS 0 and the one for QoS 1, where it has such subscriptions.
    pub fn report_session(&self, index: u32, queue: QueueReport) -> [Option<QueueReport>; 2] {
        [0, 1].map(|qos| {
            let session = self.sessions.all.get(index as usize)?;
            let shows_backlog = session.view(qos)?.shows_backlog;
            let face = SessionFace { qos, expiry_s: session.finite_expiry_s() };
            let mut shown = QueueReport { session: Some(face), ..queue.clone() };
            if shows_backlog {
                // A session that ends with its connection does not leave its deliveries with the queue.
                shown.load.unacknowledged = shown.load.unacknowledged.max(session.flights.sent() as u64);
            } else {
                (shown.load, shown.traffic, shown.consumers) = Default::default();
            }
            Some(shown)
        })
    }

    /// Without the shared ones.
    pub fn report_subscriptions(&self, index: u32) -> Vec<SubscriptionReport> {
        let subscriptions =
            self.sessions.all.get(index as usize).into_iter().flat_map(|session| session.subscriptions.iter());
        subscriptions.map(|(filter, terms)| SubscriptionReport { filter: filter.clone(), qos: terms.max_qos }).collect()
    }

    pub fn report_shared_subscriptions(&self, index: u32) -> impl Iterator<Item = SubscriptionReport> {
        let session = self.sessions.all.get(index as usize);
        let members = session.into_iter().flat_map(|session| session.members(&self.sessions.members));
        members.map(|member| SubscriptionReport { filter: member.name.clone(), qos: member.terms.max_qos })
    }
}

impl Session {
    fn subscription_count(&self) -> usize {
        self.subscriptions.len() + self.rare.memberships.len()
    }

    fn finite_expiry_s(&self) -> Option<u32> {
        (self.expiry_s != FOREVER_S).then_some(self.expiry_s)
    }

    pub(crate) fn party(&self) -> Party<'_> {
        Party { vhost: Some(self.vhost), user: self.owner.as_bytes(), client_id: &self.client_id }
    }
}
