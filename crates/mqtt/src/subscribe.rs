//! SUBSCRIBE and UNSUBSCRIBE, which are answered once every shard routes accordingly.
//!
//! The client is not read while one is under way. It goes in steps, between which the shard serves others: its filters
//! a slice at a time, then its groups, then the reply, and last the retained messages.

use std::collections::VecDeque;

use bstr::ByteSlice;
use corelane_core::{Cx, Name, Query, ReplayFilter, Terms, Ticket, Token, split_shared};
use corelane_matcher::Filter;
use corelane_wire::mqtt::{self, ReasonCode, RetainHandling, Subscribe, SubscribeOptions, Unsubscribe};

use crate::fault::Fault;
use crate::inbound::is_too_deep;
use crate::subscriptions::{Subscribed, cost_bytes};
use crate::{Mqtt, peer};

const MOST_FILTERS_IN_A_PACKET: usize = 250_000;
/// The sum of [`cost_bytes`] that ends a slice of filters.
const SLICE_BYTES: u32 = 256 << 10;
/// The replays that begin together, and how many of them may have to search many retained topics.
const REPLAYS_AT_ONCE: usize = 512;
const SEARCHES_AT_ONCE: usize = 8;

/// A SUBSCRIBE or an UNSUBSCRIBE that is under way.
#[derive(Default)]
pub(crate) struct Request {
    packet_id: u16,
    is_subscribe: bool,
    subscription_id: u32,
    /// Those that are still to do. In an UNSUBSCRIBE the options mean nothing.
    filters: VecDeque<(Name, SubscribeOptions)>,
    reasons: Vec<ReasonCode>,
    /// The log has one refusal of this request.
    is_logged: bool,
    /// The memberships whose group has yet to confirm that it exists.
    unconfirmed: Vec<u32>,
    /// The last of them has been asked.
    is_confirming: bool,
    pub replays: VecDeque<(Name, Terms)>,
    /// When this is done, the replays that have begun have put their first messages into the session's queue.
    replaying: Option<Ticket>,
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

/// Checks all the filters of a packet before any takes effect.
fn read_filters<'a>(
    filters: impl Iterator<Item = (&'a str, SubscribeOptions)>,
) -> Result<VecDeque<(Name, SubscribeOptions)>, ReasonCode> {
    let read = |(count, (filter, options)): (usize, (&str, SubscribeOptions))| {
        if count == MOST_FILTERS_IN_A_PACKET {
            return Err(ReasonCode::QuotaExceeded);
        }
        // No Local on a shared subscription is an error too [MQTT-3.8.3-4].
        if check_syntax(filter.as_bytes())?.len() != filter.len() && options.no_local {
            return Err(ReasonCode::ProtocolError);
        }
        Ok((Name::from(filter.as_bytes()), options))
    };
    filters.enumerate().map(read).collect()
}

/// The size of a SUBACK or an UNSUBACK on MQTT 5.
fn reply_bytes(filters: usize) -> usize {
    let body_bytes = 3 + filters;
    2 + body_bytes.ilog2() as usize / 7 + body_bytes
}

impl Mqtt {
    pub(crate) fn handle_subscribe(
        &mut self,
        token: Token,
        packet: &Subscribe<'_>,
        cx: &mut Cx<'_>,
    ) -> Result<(), Fault> {
        let request = Request {
            packet_id: packet.packet_id,
            is_subscribe: true,
            subscription_id: packet.subscription_id.unwrap_or(0),
            filters: read_filters(packet.filters())?,
            ..Request::default()
        };
        self.begin_request(token, request, cx)
    }

    pub(crate) fn handle_unsubscribe(
        &mut self,
        token: Token,
        packet: &Unsubscribe<'_>,
        cx: &mut Cx<'_>,
    ) -> Result<(), Fault> {
        let filters = read_filters(packet.filters().map(|filter| (filter, SubscribeOptions::default())))?;
        if packet.filters().eq([peer::GREETING]) {
            self.welcome_peer(token, cx);
        }
        self.begin_request(token, Request { packet_id: packet.packet_id, filters, ..Request::default() }, cx)
    }

    fn begin_request(&mut self, token: Token, request: Request, cx: &mut Cx<'_>) -> Result<(), Fault> {
        let Some(index) = self.client(token).map(|client| client.session) else { return Ok(()) };
        let Some(recipient) = self.sessions.all[index as usize].recipient() else { return Ok(()) };
        // The reply can be neither sent [MQTT-3.1.2-24] nor left out [MQTT-3.8.4-1].
        if reply_bytes(request.filters.len()) > recipient.max_packet_bytes as usize {
            return Err(ReasonCode::PacketTooLarge.into());
        }
        recipient.is_subscribing = request.is_subscribe;
        self.apply_slice(token, index, Box::new(request), cx);
        Ok(())
    }

    fn apply_slice(&mut self, token: Token, index: u32, mut request: Box<Request>, cx: &mut Cx<'_>) {
        let mut bytes = 0;
        while bytes < SLICE_BYTES
            && let Some((filter, options)) = request.filters.pop_front()
        {
            bytes += cost_bytes(&filter);
            let reason = if !request.is_subscribe {
                let existed = self.unsubscribe(index, &filter, cx);
                if existed { ReasonCode::Success } else { ReasonCode::NoSubscriptionExisted }
            } else if let Some(reason) = self.reason_to_refuse(token, index, &filter, options, cx) {
                if !std::mem::replace(&mut request.is_logged, true) {
                    let user = &self.sessions.all[index as usize].owner;
                    tracing::info!("user {user:?} may not subscribe to {:?}: {reason}", filter.as_bstr());
                }
                reason
            } else {
                self.grant_subscription(index, filter, options, &mut request, cx);
                ReasonCode::granted(options.qos)
            };
            request.reasons.push(reason);
        }
        if let Some(client) = self.client(token) {
            client.request = Some(request);
            cx.hub.await_changes(token);
        }
    }

    fn reason_to_refuse(
        &self,
        token: Token,
        index: u32,
        filter: &[u8],
        options: SubscribeOptions,
        cx: &Cx<'_>,
    ) -> Option<ReasonCode> {
        let (client, session) = (self.clients[token as usize].as_ref(), &self.sessions.all[index as usize]);
        if is_too_deep(filter, &cx.hub.local.node.settings) {
            Some(ReasonCode::TopicFilterInvalid)
        } else if !client.is_some_and(|client| session.may_subscribe(&client.grant, filter, options.qos, cx)) {
            Some(ReasonCode::NotAuthorized)
        } else {
            (!self.has_room_for(index, filter)).then_some(ReasonCode::QuotaExceeded)
        }
    }

    fn grant_subscription(
        &mut self,
        index: u32,
        filter: Name,
        options: SubscribeOptions,
        request: &mut Request,
        cx: &mut Cx<'_>,
    ) {
        let terms = Terms {
            max_qos: options.qos,
            no_local: options.no_local,
            keeps_retain_flag: options.retain_as_published,
            subscription_id: request.subscription_id,
        };
        self.sessions.all[index as usize].save_subscription(&filter, Some(terms), &mut cx.hub.local);
        match (self.subscribe(index, &filter, terms, cx), options.retain_handling) {
            (Subscribed { member: Some(member), .. }, _) => request.unconfirmed.push(member),
            (_, RetainHandling::Never) | (Subscribed { is_new: false, .. }, RetainHandling::IfNew) => {}
            _ => request.replays.push_back((filter, terms)),
        }
    }

    /// Takes the next step after an answer. A stale one means that a group had just ended, and has been made anew.
    pub(crate) fn continue_request(&mut self, token: Token, is_stale: bool, cx: &mut Cx<'_>) {
        let Some(client) = &mut self.clients[token as usize] else { return };
        let (Some(mut request), index) = (client.request.take(), client.session) else { return };
        if !request.filters.is_empty() {
            return self.apply_slice(token, index, request, cx);
        }
        let vhost = cx.topology.vhost(self.sessions.all[index as usize].vhost);
        let is_unrouted = |&member: &u32| !self.sessions.members[member as usize].is_routed_to(vhost);
        let is_stale = is_stale || (request.is_confirming && request.unconfirmed.last().is_some_and(is_unrouted));
        if std::mem::take(&mut request.is_confirming) && !is_stale {
            request.unconfirmed.pop();
        }
        if let Some(&member) = request.unconfirmed.last() {
            request.is_confirming = !is_stale;
            client.request = Some(request);
            return match is_stale {
                true => cx.hub.await_changes(token),
                false => cx.hub.ask(Some(token), self.sessions.members[member as usize].group, Query::Inspect),
            };
        }
        let write = if request.is_subscribe { mqtt::write_suback } else { mqtt::write_unsuback };
        cx.hub.local.ports.write(token, |out| write(out.tail(), client.version, request.packet_id, &request.reasons));
        self.sessions.all[index as usize]
            .recipient()
            .into_iter()
            .for_each(|recipient| recipient.is_subscribing = false);
        self.sessions.resume(index, cx.hub);
        self.begin_replays(token, request, cx);
    }

    /// Gives a client that has come back the replays which its last connection left too early for.
    pub(crate) fn begin_owed_replays(&mut self, token: Token, index: u32, cx: &mut Cx<'_>) {
        let session = &mut self.sessions.all[index as usize];
        let Some(rare) = session.rare.if_used().filter(|rare| !rare.owed_replays.is_empty()) else { return };
        let mut replays = std::mem::take(&mut rare.owed_replays);
        // Its user may have lost the right to some.
        replays.retain(|(filter, _)| session.subscriptions.contains(filter));
        self.begin_replays(token, Box::new(Request { replays, ..Request::default() }), cx);
    }

    /// Begins some of a request's replays, if any are left. The client is not read until their first messages are in
    /// its queue, so those come before whatever it publishes next.
    fn begin_replays(&mut self, token: Token, mut request: Box<Request>, cx: &mut Cx<'_>) {
        let Some(client) = &mut self.clients[token as usize] else { return };
        // What is retained from now on comes live.
        if request.replays.is_empty() || cx.hub.local.node.retained_count() == 0 {
            return;
        }
        let (queue, mut searches) = (self.sessions.all[client.session as usize].queue, 0);
        for (filter, terms) in std::iter::from_fn(|| request.replays.pop_front()).take(REPLAYS_AT_ONCE) {
            searches += usize::from(filter.find_byteset(b"+#").is_some());
            cx.hub.replay_retained(queue, ReplayFilter::Subscription(filter), terms);
            if searches == SEARCHES_AT_ONCE {
                break;
            }
        }
        request.replaying = Some(cx.hub.local.barrier());
        client.request = Some(request);
        cx.hub.local.ports.wait(token);
        cx.hub.local.ports.await_receipts(token);
    }

    /// Goes on with a request whose replays have got under way. True if it still waits for that.
    pub(crate) fn continue_replays(&mut self, token: Token, cx: &mut Cx<'_>) -> bool {
        let Some(client) = self.client(token) else { return false };
        let Some(ticket) = client.request.as_ref().and_then(|request| request.replaying) else { return false };
        let Some(request) = client.request.take_if(|_| cx.hub.local.is_done(ticket)) else { return true };
        let ports = &mut cx.hub.local.ports;
        ports.end_wait(ports.id(token));
        self.begin_replays(token, request, cx);
        false
    }
}
