//! SUBSCRIBE and UNSUBSCRIBE, which are answered once every shard routes accordingly.

use corelane_core::{Change, Cx, Name, Query, ReplayFilter, Target, Terms, Token, split_shared};
use corelane_matcher::Filter;
use corelane_wire::mqtt::{self, ReasonCode, RetainHandling, Subscribe, Unsubscribe};

use crate::inbound::is_too_deep;
use crate::{Fault, Mqtt, peer};

/// A SUBACK or an UNSUBACK that waits.
#[derive(Default)]
pub(crate) struct PendingReply {
    packet_id: u16,
    is_suback: bool,
    reasons: Vec<ReasonCode>,
    replays: Vec<(Name, Terms)>,
    /// The memberships whose group has yet to confirm that it exists.
    unconfirmed: Vec<u32>,
    /// The last of them has been asked.
    is_confirming: bool,
}

/// A filter that breaks the syntax is a protocol error. Returns the part that is matched.
fn check_syntax(filter: &[u8]) -> Result<&[u8], ReasonCode> {
    let matched = match split_shared(filter) {
        Some((group, _)) if group.is_empty() || group.contains(&b'+') || group.contains(&b'#') => &[],
        Some((_, matched)) => matched,
        None => filter,
    };
    Filter::<corelane_matcher::Mqtt>::parse(matched).map(|_| matched).map_err(|_| ReasonCode::ProtocolError)
}

impl Mqtt {
    pub(crate) fn handle_subscribe(
        &mut self,
        token: Token,
        packet: &Subscribe<'_>,
        cx: &mut Cx<'_>,
    ) -> Result<(), Fault> {
        let Some(index) = self.client(token).map(|client| client.session) else { return Ok(()) };
        for (filter, options) in packet.filters() {
            // No Local on a shared subscription is an error too [MQTT-3.8.3-4].
            if check_syntax(filter.as_bytes())?.len() != filter.len() && options.no_local {
                return Err(ReasonCode::ProtocolError.into());
            }
        }
        let mut pending = PendingReply { packet_id: packet.packet_id, is_suback: true, ..PendingReply::default() };
        for (filter, options) in packet.filters() {
            let filter = Name::from(filter.as_bytes());
            if is_too_deep(&filter, &cx.hub.local.node.settings) {
                pending.reasons.push(ReasonCode::TopicFilterInvalid);
                continue;
            }
            let (client, session) = (self.clients[token as usize].as_ref(), &self.sessions.all[index as usize]);
            if !client.is_some_and(|client| session.may_subscribe(&client.grant, &filter, options.qos, cx)) {
                tracing::info!("user {:?} may not subscribe to {:?}", session.owner, bstr::BStr::new(&filter));
                pending.reasons.push(ReasonCode::NotAuthorized);
                continue;
            }
            let terms = Terms {
                max_qos: options.qos,
                no_local: options.no_local,
                keeps_retain_flag: options.retain_as_published,
                subscription_id: packet.subscription_id.unwrap_or(0),
            };
            pending.reasons.push(ReasonCode::granted(options.qos));
            self.sessions.all[index as usize].save_subscription(&filter, Some(terms), &mut cx.hub.local);
            if split_shared(&filter).is_some() {
                pending.unconfirmed.push(self.sessions.join(index, filter, terms, cx));
                continue;
            }
            let is_new = self.subscribe(index, filter.clone(), terms, cx);
            match options.retain_handling {
                RetainHandling::Never => {}
                RetainHandling::IfNew if !is_new => {}
                _ => pending.replays.push((filter, terms)),
            }
        }
        self.sessions.all[index as usize].link().into_iter().for_each(|link| link.is_subscribing = true);
        self.await_reply(token, pending, cx);
        Ok(())
    }

    /// Adds or replaces a subscription that is not shared. True if it is new.
    pub(crate) fn subscribe(&mut self, index: u32, filter: Name, terms: Terms, cx: &mut Cx<'_>) -> bool {
        let session = &mut self.sessions.all[index as usize];
        let (vhost, queue) = (session.vhost, session.queue);
        let old = session.subscriptions.insert(filter.clone(), terms);
        if old.is_none() {
            self.count_subscription(&filter, true, cx);
        }
        if old != Some(terms) {
            let (target, replaces) = (Target { queue, terms }, old.map(|terms| Target { queue, terms }));
            cx.hub.change(None, vhost, Change::Subscribe { filter, target, replaces });
        }
        old.is_none()
    }

    pub(crate) fn handle_unsubscribe(
        &mut self,
        token: Token,
        packet: &Unsubscribe<'_>,
        cx: &mut Cx<'_>,
    ) -> Result<(), Fault> {
        let Some(index) = self.client(token).map(|client| client.session) else { return Ok(()) };
        packet.filters().try_for_each(|filter| check_syntax(filter.as_bytes()).map(drop))?;
        if packet.filters().eq([peer::GREETING]) {
            self.welcome_peer(token, cx);
        }
        let mut pending = PendingReply { packet_id: packet.packet_id, ..PendingReply::default() };
        for filter in packet.filters().map(str::as_bytes) {
            let existed = self.unsubscribe(index, filter, cx);
            pending.reasons.push(if existed { ReasonCode::Success } else { ReasonCode::NoSubscriptionExisted });
        }
        self.await_reply(token, pending, cx);
        Ok(())
    }

    /// False if there was no such subscription.
    pub(crate) fn unsubscribe(&mut self, index: u32, filter: &[u8], cx: &mut Cx<'_>) -> bool {
        let session = &mut self.sessions.all[index as usize];
        let (vhost, queue) = (session.vhost, session.queue);
        if let Some((filter, terms)) = session.subscriptions.remove(filter) {
            self.count_subscription(&filter, false, cx);
            cx.hub.change(None, vhost, Change::Unsubscribe { filter, target: Target { queue, terms } });
        } else if !self.sessions.quit(index, filter, cx.hub) {
            return false;
        }
        self.sessions.all[index as usize].save_subscription(filter, None, &mut cx.hub.local);
        true
    }

    fn await_reply(&mut self, token: Token, pending: PendingReply, cx: &mut Cx<'_>) {
        if let Some(client) = self.client(token) {
            client.pending = Some(Box::new(pending));
            cx.hub.await_changes(token);
        }
    }

    /// Takes the next step after an answer. A stale one means that a group had just ended, and has been made anew.
    pub(crate) fn continue_reply(&mut self, token: Token, is_stale: bool, cx: &mut Cx<'_>) {
        let Some(client) = &mut self.clients[token as usize] else { return };
        let Some(mut pending) = client.pending.take() else { return };
        let vhost = cx.topology.vhost(self.sessions.all[client.session as usize].vhost);
        let is_unrouted = |&member: &u32| !self.sessions.members[member as usize].is_routed_to(vhost);
        let is_stale = is_stale || (pending.is_confirming && pending.unconfirmed.last().is_some_and(is_unrouted));
        if std::mem::take(&mut pending.is_confirming) && !is_stale {
            pending.unconfirmed.pop();
        }
        if let Some(&member) = pending.unconfirmed.last() {
            pending.is_confirming = !is_stale;
            client.pending = Some(pending);
            return match is_stale {
                true => cx.hub.await_changes(token),
                false => cx.hub.ask(Some(token), self.sessions.members[member as usize].group, Query::Inspect),
            };
        }
        let write = if pending.is_suback { mqtt::write_suback } else { mqtt::write_unsuback };
        cx.hub.local.ports.write(token, |out| write(out.tail(), client.version, pending.packet_id, &pending.reasons));
        let session = &mut self.sessions.all[client.session as usize];
        session.link().into_iter().for_each(|link| link.is_subscribing = false);
        let queue = session.queue;
        self.sessions.resume(client.session, cx.hub);
        for (filter, terms) in pending.replays {
            cx.hub.replay_retained(queue, ReplayFilter::Subscription(filter), terms);
        }
    }
}
