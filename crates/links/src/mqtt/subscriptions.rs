//! Brings the remote's subscriptions in line with what the routes want, and says which routes a topic is for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use corelane_core::RouteId;
use corelane_matcher::{Mqtt, Trie};
use corelane_rules::Intake;
use corelane_wire::mqtt::{Ack, QoS, ReasonCode, RetainHandling, SubscribeOptions, Version, client};

use super::cover::{cover, covers, split_group};
use super::ending::CLOSES_THAT_MEAN_NO;
use super::flights::LAST_PUBLISH_ID;
use super::login::Terms;
use crate::health::Health;
use crate::link::Subscription;

const RETRY_AFTER: Duration = Duration::from_secs(10);

/// The most requests that await their answer.
const MOST_REQUESTS: usize = 256;

pub(super) struct Subscriptions {
    health: Health,
    version: Version,
    wishes: Vec<Wish>,
    routes: Trie<Mqtt, RouteId>,
    /// What the remote's session is known to have.
    held: BTreeMap<String, QoS>,
    /// Filters that it may have or not, because a connection ended before the answer.
    doubtful: Vec<String>,
    requests: VecDeque<Request>,
    refused: BTreeMap<String, ReasonCode>,
    retry_at: Option<Instant>,
    /// The filter that was next to be answered when the last connections closed, and how many those were.
    closed_on: (String, u32),
    is_in_line: bool,
}

#[derive(PartialEq)]
struct Wish {
    route: RouteId,
    filters: Vec<String>,
    qos: QoS,
}

struct Request {
    packet_id: u16,
    filter: String,
    /// `None` unsubscribes.
    qos: Option<QoS>,
}

impl Subscriptions {
    pub fn new(health: Health, version: Version) -> Self {
        Self {
            health,
            version,
            wishes: Vec::new(),
            routes: Trie::new(),
            held: BTreeMap::new(),
            doubtful: Vec::new(),
            requests: VecDeque::new(),
            refused: BTreeMap::new(),
            retry_at: None,
            closed_on: (String::new(), 0),
            is_in_line: false,
        }
    }

    pub fn routes_for(&self, topic: &[u8]) -> SmallVec<[RouteId; 2]> {
        let mut routes = SmallVec::new();
        self.routes.for_each_match(topic, |route| {
            if !routes.contains(route) {
                routes.push(*route);
            }
        });
        routes
    }

    /// The QoS at which the remote is asked to send this topic, if it is.
    pub fn qos_of(&self, topic: &[u8]) -> Option<QoS> {
        let qos_of = |route: RouteId| self.wishes.iter().find(|wish| wish.route == route).map(|wish| wish.qos);
        self.routes_for(topic).into_iter().filter_map(qos_of).max()
    }

    pub fn is_settled(&self) -> bool {
        self.is_in_line && self.requests.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn handle_wishes(&mut self, subscriptions: &[Subscription]) {
        let wish = |Subscription { route, intake, qos, .. }: &Subscription| match intake {
            Intake::Filters(filters) => Some(Wish { route: *route, filters: filters.clone(), qos: *qos }),
            _ => None,
        };
        let wishes: Vec<_> = subscriptions.iter().filter_map(wish).collect();
        if wishes == self.wishes {
            return;
        }
        (self.wishes, self.is_in_line) = (wishes, false);
        self.routes.clear();
        for Wish { route, filters, .. } in &self.wishes {
            // The plan has checked their syntax.
            filters.iter().for_each(|filter| _ = self.routes.insert(split_group(filter).1.as_bytes(), *route));
        }
    }

    pub fn handle_login(&mut self, terms: &Terms) {
        self.is_in_line = false;
        if terms.has_session != Some(true) {
            self.doubtful.extend(std::mem::take(&mut self.held).into_keys());
        }
        if terms.has_session == Some(false) {
            self.doubtful.clear();
        }
    }

    pub fn handle_time(&mut self, now: Instant) {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.refused.clear();
            self.is_in_line = false;
        }
    }

    pub fn handle_suback(&mut self, ack: Ack, now: Instant) {
        let Some(Request { filter, qos: Some(qos), .. }) = self.take_request(ack.packet_id) else { return };
        if filter == self.closed_on.0 {
            self.closed_on.1 = 0;
        }
        match ack.reason.is_error() {
            true => self.refuse(filter, ack.reason, now),
            false => _ = self.held.insert(filter, qos),
        }
    }

    pub fn handle_unsuback(&mut self, packet_id: u16) {
        self.take_request(packet_id);
    }

    /// Some brokers refuse a subscription by closing. That must not keep the rest of the link from working.
    pub fn handle_close(&mut self, may_be_refusal: bool, now: Instant) {
        if let Some(Request { filter, qos: Some(_), .. }) = self.requests.front().filter(|_| may_be_refusal) {
            let closes = if *filter == self.closed_on.0 { self.closed_on.1 + 1 } else { 1 };
            self.closed_on = (filter.clone(), closes);
            if closes >= CLOSES_THAT_MEAN_NO {
                self.refuse(filter.clone(), ReasonCode::UnspecifiedError, now);
            }
        }
        self.doubtful.extend(self.requests.drain(..).map(|request| request.filter));
        self.doubtful.sort_unstable();
        self.doubtful.dedup();
    }

    /// Sends the next round of requests. Old filters go only when the new ones are granted, so nothing falls between.
    pub fn poll_requests(&mut self, out: &mut Vec<u8>) {
        if self.is_in_line || !self.requests.is_empty() {
            return;
        }
        let filters = self.wishes.iter().flat_map(|wish| wish.filters.iter().map(|filter| (&**filter, wish.qos)));
        let wanted = cover(filters, |filter| self.refused.contains_key(filter));
        let missing = wanted.iter().filter(|&(filter, qos)| self.held.get(filter) != Some(qos));
        let mut round: Vec<_> = missing.map(|(filter, &qos)| (filter.clone(), Some(qos))).collect();
        if round.is_empty() {
            let surplus = self.held.keys().chain(&self.doubtful).filter(|&filter| !wanted.contains_key(filter));
            round.extend(surplus.map(|filter| (filter.clone(), None)));
        }
        if round.is_empty() {
            self.is_in_line = true;
            self.doubtful.clear();
            self.report();
        }
        for (packet_id, (filter, qos)) in (LAST_PUBLISH_ID + 1..).zip(round.into_iter().take(MOST_REQUESTS)) {
            self.send(Request { packet_id, filter, qos }, out);
        }
    }

    fn send(&mut self, request: Request, out: &mut Vec<u8>) {
        let Request { packet_id, ref filter, qos } = request;
        if let Some(qos) = qos {
            let has_had_retained = self.held.keys().any(|held| covers(held, filter));
            let retain_handling = if has_had_retained { RetainHandling::Never } else { RetainHandling::IfNew };
            // No Local would hide what one route sends from another that wants it. Trails tell the two apart.
            let options = SubscribeOptions { qos, no_local: false, retain_as_published: true, retain_handling };
            client::write_subscribe(out, self.version, packet_id, filter, options);
        } else {
            self.held.remove(filter);
            self.doubtful.retain(|doubtful| doubtful != filter);
            client::write_unsubscribe(out, self.version, packet_id, filter);
        }
        self.requests.push_back(request);
    }

    fn take_request(&mut self, packet_id: u16) -> Option<Request> {
        self.requests.remove(self.requests.iter().position(|request| request.packet_id == packet_id)?)
    }

    fn refuse(&mut self, filter: String, reason: ReasonCode, now: Instant) {
        self.refused.insert(filter, reason);
        self.retry_at.get_or_insert(now + RETRY_AFTER);
    }

    fn report(&self) {
        for wish in &self.wishes {
            let refusal = wish.filters.iter().find_map(|filter| self.refused.get_key_value(filter));
            let trouble = refusal.map(|(filter, reason)| {
                format!("the remote refused the subscription to {filter:?}: {reason} (may the link's user read it?)")
            });
            self.health.report_source(wish.route, trouble.as_ref().map(|text| text as _));
        }
    }
}
