//! A session: what the router remembers about a client id, and how that begins and ends.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use corelane_core::access::User;
use corelane_core::{
    Change, ConsumerKey, Cx, Lazy, Millis, NEVER, Name, QueueId, SessionView, Target, Terms, Timer, Token, VhostId,
};
use corelane_wire::mqtt::{QoS, ReasonCode, Version};
use foldhash::HashMap;

use crate::Mqtt;
use crate::flights::Flights;
use crate::subscriptions::Subscriptions;
use crate::will::Will;

/// The session expiry interval that means never.
pub(crate) const FOREVER_S: u32 = u32::MAX;

pub(crate) struct Identity {
    pub vhost: VhostId,
    pub client_id: Name,
    pub owner: Arc<str>,
}

pub(crate) struct Session {
    pub vhost: VhostId,
    pub client_id: Name,
    /// The user who began it. No other may have it.
    pub owner: Arc<str>,
    /// The version of that user which its subscriptions have been checked against.
    pub reviewed_for: Weak<User>,
    pub queue: QueueId,
    pub store_id: u64,
    /// It began with an expiry interval, so it is in the store and its messages wait for their acknowledgements.
    pub is_kept: bool,
    pub expiry_s: u32,
    pub presence: Presence,
    pub will: Option<Box<Will>>,
    pub subscriptions: Subscriptions,
    /// What they cost, with the shared ones.
    pub subscribed_bytes: u32,
    /// It has, or has had, a filter with a dot in it. See [`corelane_core::dots`].
    pub has_dotted_filter: bool,
    pub flights: Lazy<Flights>,
    pub rare: Lazy<Rare>,
}

/// The state that few sessions need.
#[derive(Default)]
pub(crate) struct Rare {
    /// Its places in `Sessions::members`.
    pub memberships: Vec<u32>,
    /// QoS 2 messages from the client that it has not released.
    pub received: HashMap<u16, Received>,
    /// Counts its QoS 2 messages that were refused, and wraps.
    pub refusals: u16,
    /// The replays that had not begun when its client left.
    pub owed_replays: VecDeque<(Name, Terms)>,
}

corelane_core::blank!(Rare);

pub(crate) enum Presence {
    Online(Recipient),
    Away { since: Millis },
}

/// A connection, from the side that writes to it.
pub(crate) struct Recipient {
    pub token: Token,
    pub version: Version,
    /// The most deliveries in flight.
    pub window: u16,
    pub max_packet_bytes: u32,
    pub consumer: ConsumerKey,
    /// It has refused a delivery.
    pub is_full: bool,
    /// A SUBACK is due, which the messages of its subscriptions must not overtake.
    pub is_subscribing: bool,
    /// QoS 2 messages that are on their way from a group into the session's queue.
    pub transfers: u16,
    /// It has sent the greeting of [`crate::peer`].
    pub is_peer: bool,
}

pub(crate) enum Received {
    Routed,
    /// It must be routed again, but not to the queues with these store ids.
    Interrupted(Vec<u64>),
    /// The queues with these store ids refused it, the others have it, and the client has not been told.
    Refused(Vec<u64>),
}

pub(crate) fn after_seconds(from: Millis, seconds: u32) -> Millis {
    from + Millis::from(seconds) * 1000
}

pub(crate) fn allowed_expiry_s(asked_s: u32, cx: &Cx<'_>) -> u32 {
    asked_s.min(cx.hub.local.node.settings.max_session_expiry_s.unwrap_or(FOREVER_S))
}

impl Session {
    /// The session as RabbitMQ's queue for its subscriptions at this QoS, if it has any.
    pub fn view(&self, qos: u8) -> Option<SessionView> {
        let has =
            |qos: u8| self.subscriptions.iter().any(|(_, terms)| terms.max_qos.min(QoS::AtLeastOnce) as u8 == qos);
        has(qos).then(|| SessionView { queue: self.queue, shows_backlog: qos == 1 || !has(1) })
    }

    #[inline]
    pub fn recipient(&mut self) -> Option<&mut Recipient> {
        match &mut self.presence {
            Presence::Online(recipient) => Some(recipient),
            Presence::Away { .. } => None,
        }
    }
}

impl Mqtt {
    pub(crate) fn begin_session(&mut self, identity: Identity, store_id: u64, expiry_s: u32, cx: &mut Cx<'_>) -> u32 {
        let Identity { vhost, client_id, owner } = identity;
        let (index, is_kept) = (self.sessions.all.vacant_key() as u32, expiry_s > 0);
        cx.hub.local.stats.mqtt_sessions.add(1);
        self.sessions.all.insert(Session {
            queue: cx.hub.open_session(index, vhost, client_id.clone(), store_id, is_kept),
            vhost,
            client_id,
            owner,
            reviewed_for: Weak::new(),
            store_id,
            is_kept,
            expiry_s,
            presence: Presence::Away { since: cx.hub.local.now },
            will: None,
            subscriptions: Subscriptions::None,
            subscribed_bytes: 0,
            has_dotted_filter: false,
            flights: Lazy::default(),
            rare: Lazy::default(),
        });
        self.by_client_id.add(index, &self.sessions.all);
        index
    }

    /// Publishes an absent session's will, or ends the session, if the time has come. Sets the timer for the rest.
    /// True if the session has changed and goes on.
    pub(crate) fn review_absence(&mut self, index: u32, cx: &mut Cx<'_>) -> bool {
        let Some(Session { presence: Presence::Away { since }, expiry_s, will, .. }) =
            self.sessions.all.get(index as usize)
        else {
            return false;
        };
        let now = cx.hub.local.now;
        let ends_at = if *expiry_s == FOREVER_S { NEVER } else { after_seconds(*since, *expiry_s) };
        let will_at = will.as_ref().map_or(NEVER, |will| after_seconds(*since, will.delay_s));
        if ends_at <= now {
            self.end_session(index, cx);
            return false;
        }
        let next = if will_at <= now { ends_at } else { ends_at.min(will_at) };
        if next != NEVER {
            cx.hub.local.timers.wake_by(Timer::Session(index), next);
        }
        if will_at <= now {
            self.publish_will(index, cx);
        }
        will_at <= now
    }

    pub fn handle_session_timer(&mut self, index: u32, cx: &mut Cx<'_>) {
        if self.review_absence(index, cx) {
            self.sessions.all[index as usize].save(cx);
        }
    }

    /// Ends a session whose client is away.
    pub(crate) fn end_session(&mut self, index: u32, cx: &mut Cx<'_>) {
        cx.hub.close_session(self.sessions.all[index as usize].queue);
        self.publish_will(index, cx);
        self.by_client_id.remove(index, &self.sessions.all);
        let session = self.sessions.all.remove(index as usize);
        for &member in &session.rare.memberships {
            self.count_subscription(&self.sessions.members[member as usize].name.clone(), false, cx);
            self.sessions.leave(member, session.is_kept, cx.hub);
        }
        for (filter, &terms) in session.subscriptions.iter() {
            self.count_subscription(filter, false, cx);
            let target = Target { queue: session.queue, terms };
            cx.hub.change(None, session.vhost, Change::Unsubscribe { filter: filter.clone(), target });
        }
        cx.hub.local.timers.cancel(Timer::Session(index));
        cx.hub.local.stats.mqtt_sessions.subtract(1);
    }

    /// Ends a session for an operator. False if there is none.
    pub fn delete_session(&mut self, vhost: VhostId, client_id: Name, cx: &mut Cx<'_>) -> bool {
        let index = self.find_session(vhost, &client_id);
        index
            .inspect(|&index| self.handle_session_deleted(index, self.sessions.all[index as usize].queue, cx))
            .is_some()
    }

    /// An operator has deleted the session's queue.
    pub(crate) fn handle_session_deleted(&mut self, index: u32, queue: QueueId, cx: &mut Cx<'_>) {
        let Some(session) = self.sessions.all.get_mut(index as usize).filter(|session| session.queue == queue) else {
            return;
        };
        session.expiry_s = 0;
        match session.recipient().map(|recipient| recipient.token) {
            Some(token) => self.expel(token, ReasonCode::AdministrativeAction.into(), cx),
            None => self.end_session(index, cx),
        }
    }
}
