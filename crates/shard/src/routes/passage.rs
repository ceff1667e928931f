//! One message on its way through the routes that take it, and through those that take their outputs.

use std::sync::Arc;

use corelane_core::access::{Grant, User};
use corelane_core::trail::{self, Mark};
use corelane_core::{
    ConnectionId, DropReason, DropSite, Message, Meta, Protocol, Publish, RouteId, Site, Verdict, VhostId,
};
use corelane_mqtt::check_limits;
use corelane_rules::{Intake, Miss, Outcome, Place, Side};

use super::errands::Parts;
use super::{Counters, Desk, Exit, Route, Taker, Takers, Tools, marker};

/// A message that comes back to this many routes at once goes no further. Passing each route once would not be bound
/// enough: routes that all feed each other can be passed in every order, and ten of them would make ten million messages.
const TANGLED_ROUTES: usize = 3;

pub(super) struct Passage<'a, 'o> {
    takers: &'a Takers,
    tools: &'a mut Tools,
    pub site: Site<'a, 'o>,
    /// The connection to hold if the outputs come faster than their destinations can take them.
    pub publisher: Option<ConnectionId>,
    /// Of all the outputs so far.
    pub verdict: Verdict,
}

/// One route's turn with one message.
#[derive(Clone, Copy)]
struct Turn<'a> {
    route: &'a Route,
    counters: &'a Counters,
    source: &'a Message<'a>,
    home: VhostId,
}

impl<'a, 'o> Passage<'a, 'o> {
    pub fn new(takers: &'a Takers, tools: &'a mut Tools, site: Site<'a, 'o>) -> Self {
        Self { takers, tools, site, publisher: None, verdict: Verdict::default() }
    }

    /// Follows the routes that the hub has just matched.
    pub fn follow_matched(&mut self, message: &Message<'_>, user: Option<&User>) {
        let mut desk = self.tools.desks.pop().unwrap_or_default();
        desk.routes.clear();
        std::mem::swap(&mut desk.routes, &mut self.site.hub.matched_routes);
        self.follow_at(&mut desk, message, user, None);
        self.tools.desks.push(desk);
    }

    /// The short way for a client's message that one route has matched, and only renames. False if it is not that.
    #[inline]
    pub fn follow_renaming(&mut self, vhost: VhostId, source: &Message<'_>) -> bool {
        let (takers, hub) = (self.takers, &mut *self.site.hub);
        let [id] = hub.matched_routes[..] else { return false };
        let Some(Taker::Route(route)) = takers.get(&id) else { return false };
        let is_plain = source.meta.origin == Protocol::Mqtt && source.trail.is_empty();
        let is_direct = route.to.outbox.is_none() && route.spec.user.is_none();
        let Some(renaming) = route.rule.renaming().filter(|_| is_plain && is_direct) else { return false };
        let mut name = std::mem::take(&mut self.tools.new_name);
        let is_renamed = renaming.rename(source.name, &mut name)
            && name != source.name
            && check_limits(&name, &[], &hub.local.node.settings).is_ok();
        if is_renamed {
            hub.matched_routes.clear();
            let counters = route.tally.of_shard(hub.local.shard.index());
            counters.received.add(1);
            counters.delivered.add(1);
            let trail = [route.mark, marker::place_of_name(source.name, route.source_seed)].map(Mark::to_bytes);
            let (qos, retain) = (route.to.target.qos, route.to.target.retain.unwrap_or(source.meta.retain));
            let meta = Meta { qos, retain, ..source.meta };
            self.publish(vhost, &Message { meta, name: &name, trail: trail.as_flattened(), ..*source }, false);
        }
        self.tools.new_name = name;
        is_renamed
    }

    /// For a message that has no publisher to refuse. A route that copies it to a topic gets a verdict of its own.
    pub fn follow(&mut self, routes: &[RouteId], message: &Message<'_>, parts: &mut Parts) {
        let mut desk = self.tools.desks.pop().unwrap_or_default();
        routes.clone_into(&mut desk.routes);
        self.follow_at(&mut desk, message, None, Some(parts));
        self.tools.desks.push(desk);
    }

    fn follow_at(&mut self, desk: &mut Desk, source: &Message<'_>, user: Option<&User>, mut parts: Option<&mut Parts>) {
        let Desk { bench, routes, trail } = desk;
        let (mut reading, takers) = (bench.read(source, self.site.hub.local.now), self.takers);
        let has_passed = |route: &Route| trail::marks(source.trail).any(|mark| mark == route.mark);
        let is_repeat = |id: &&RouteId| matches!(takers.get(id), Some(Taker::Route(route)) if has_passed(route));
        let is_tangled = !source.trail.is_empty() && routes.iter().filter(is_repeat).count() >= TANGLED_ROUTES;
        for taker in routes.iter().filter_map(|id| takers.get(id)) {
            let route = match taker {
                Taker::Route(route) => route,
                Taker::Watcher(tell) => {
                    tell(source, user.is_some_and(|user| self.is_administrator(user)));
                    continue;
                }
            };
            let Some(turn) = self.begin_turn(route, source) else { continue };
            turn.counters.received.add(1);
            let is_too_long = source.trail.len() + 2 * size_of::<Mark>() > trail::MOST_BYTES;
            if is_too_long || is_tangled || has_passed(route) {
                self.end_loop(turn);
                continue;
            }
            let apart = parts.as_deref_mut().filter(|_| route.to.outbox.is_none() && !route.consumes());
            let apart = apart.map(|parts| (parts, std::mem::take(&mut self.verdict)));
            reading.apply(&route.rule, &mut |outcome| self.handle_outcome(turn, outcome, trail));
            if let Some((parts, of_the_others)) = apart {
                parts.push(Some(Arc::clone(route)), std::mem::replace(&mut self.verdict, of_the_others));
            }
        }
    }

    /// Sends the latest values of a route with `every`.
    pub fn sample(&mut self, route: &Route) {
        let nothing = Message::new(Protocol::Mqtt, &[], &[]);
        let Some(turn) = self.begin_turn(route, &nothing) else { return };
        let (Desk { mut bench, mut trail, .. }, now) = (Desk::default(), self.site.hub.local.now);
        route.rule.sample(&mut bench, now, &mut |outcome| self.handle_outcome(turn, outcome, &mut trail));
    }

    /// For a message that one of the route's targets has refused for good.
    pub fn set_aside(&mut self, route: &Route, refused: &Message<'_>, may_divert: bool) {
        let Some(turn) = self.begin_turn(route, refused) else { return };
        let (mut desk, now) = (self.tools.desks.pop().unwrap_or_default(), self.site.hub.local.now);
        let is_diverted = route.otherwise.as_ref().filter(|_| may_divert).is_some_and(|exit| {
            route.rule.divert(refused, &mut desk.bench, now, &mut |output| {
                turn.counters.diverted.add(1);
                self.send(turn, exit, &Message { trail: refused.trail, ..*output });
            })
        });
        self.tools.desks.push(desk);
        if !is_diverted {
            self.park(turn);
        }
    }

    /// With no virtual host to put its outputs in, the route refuses the message.
    #[inline]
    fn begin_turn<'t>(&mut self, route: &'t Route, source: &'t Message<'t>) -> Option<Turn<'t>> {
        let home = self.site.topology.find_vhost(route.home.as_bytes());
        self.verdict.refused |= home.is_none();
        Some(Turn { route, counters: route.tally.of_shard(self.site.hub.local.shard.index()), source, home: home? })
    }

    fn is_administrator(&self, user: &User) -> bool {
        let ports = &self.site.hub.local.ports;
        self.publisher.is_some_and(|publisher| !ports.is_anonymous(publisher.token))
            && user.tags.iter().any(|tag| tag == "administrator")
    }

    #[inline]
    fn handle_outcome(&mut self, turn: Turn<'_>, outcome: Outcome<'_>, trail: &mut Vec<u8>) {
        match outcome {
            Outcome::To(output) => self.emit(turn, &turn.route.to, output, turn.route.rule.reshapes(), trail),
            Outcome::Otherwise(output, miss) => {
                self.count_miss(turn, miss);
                if let Some(exit) = &turn.route.otherwise {
                    turn.counters.diverted.add(1);
                    self.emit(turn, exit, output, false, trail);
                }
            }
            Outcome::Dropped(miss) => {
                self.count_miss(turn, miss);
                if miss != Miss::Filtered {
                    self.count_drop(turn, DropReason::CannotReshape);
                }
            }
        }
    }

    fn count_miss(&mut self, turn: Turn<'_>, miss: Miss<'_>) {
        match miss {
            Miss::Filtered => turn.counters.filtered.add(1),
            Miss::CannotReshape(cause) => self.count_failure(turn, cause),
        }
    }

    fn count_failure(&mut self, turn: Turn<'_>, cause: &str) {
        turn.counters.failed.add(1);
        turn.route.complain(turn.counters, self.site.hub.local.now, cause);
    }

    /// Gives an output its trail, and sends it unless it has been at its destination before.
    #[inline]
    fn emit(&mut self, turn: Turn<'_>, exit: &Exit, output: &Message<'_>, is_reshaped: bool, trail: &mut Vec<u8>) {
        let Turn { route, source, .. } = turn;
        trail.clear();
        trail::marks(source.trail).filter(|mark| mark.is_route() || !is_reshaped).for_each(|mark| mark.write(trail));
        route.mark.write(trail);
        if !is_reshaped {
            let (mqtt_exchange, translator) = (self.site.topology.mqtt_exchange(), &mut self.tools.translator);
            // An echo from an MQTT broker would have the dots that the message has left with.
            let dotted = route.rule.dotted_topic(source, translator, &mut self.tools.new_name);
            let from = match (route.rule.intake(), dotted.filter(|_| output.meta.origin == Protocol::Mqtt)) {
                (Intake::Queue(name), _) => marker::place_of_queue(name, route.source_seed),
                (_, Some(topic)) => marker::place_of_name(topic, route.source_seed),
                _ => marker::place_of(source, route.source_seed, mqtt_exchange, translator),
            };
            from.write(trail);
            let to = marker::place_of(output, exit.seed, mqtt_exchange, translator);
            if trail::marks(trail).any(|mark| mark == to) {
                return self.end_loop(turn);
            }
        }
        self.send(turn, exit, &Message { trail, ..*output });
    }

    #[inline]
    fn send(&mut self, turn: Turn<'_>, exit: &Exit, output: &Message<'_>) {
        if turn.route.spec.user.is_some() && !self.may_write(turn.route, exit, output) {
            self.count_failure(turn, "the user of remote control may not publish there");
            return self.give_up(turn, DropReason::NotPermitted);
        }
        if matches!(exit.target.side, Side::Local { .. }) {
            let topic = if matches!(exit.target.place, Place::Topic(_)) { output.name } else { &[] };
            if check_limits(topic, output.body, &self.site.hub.local.node.settings).is_err() {
                return self.turn_away(turn, exit, output);
            }
        }
        if let Some(outbox) = &exit.outbox {
            return self.enqueue(turn.home, outbox, output);
        }
        turn.counters.delivered.add(u64::from(std::ptr::eq(exit, &turn.route.to)));
        self.publish(turn.home, output, false);
    }

    /// For an output that this router would take from no client.
    #[cold]
    fn turn_away(&mut self, turn: Turn<'_>, exit: &Exit, output: &Message<'_>) {
        let Turn { route, source, .. } = turn;
        self.count_failure(turn, "its output is too large, has too many levels, or has a topic under $SYS/broker");
        let Some(otherwise) = route.otherwise.as_ref().filter(|_| std::ptr::eq(exit, &route.to)) else {
            return self.give_up(turn, DropReason::CannotReshape);
        };
        // The other elements of a split go their own ways.
        let original = if route.spec.split { Message { body: output.body, shared: None, ..*source } } else { *source };
        let (mut desk, now) = (self.tools.desks.pop().unwrap_or_default(), self.site.hub.local.now);
        let Desk { bench, trail, .. } = &mut *desk;
        if route.rule.divert(&original, bench, now, &mut |diverted| self.emit(turn, otherwise, diverted, false, trail))
        {
            turn.counters.diverted.add(1);
        } else {
            self.give_up(turn, DropReason::CannotReshape);
        }
        self.tools.desks.push(desk);
    }

    fn may_write(&mut self, route: &Route, exit: &Exit, output: &Message<'_>) -> bool {
        let (Side::Local { vhost }, Some(user)) = (&exit.target.side, &route.spec.user) else { return true };
        let (topology, grants) = (self.site.topology, &mut self.tools.grants);
        let Some(vhost) = topology.find_vhost(vhost.as_bytes()) else { return false };
        let key = (exit.seed ^ output.meta.origin as u64, route.name.clone());
        if !grants.get(&key).is_some_and(|grant| grant.is_current(vhost, topology)) {
            let grant = topology.user(user).and_then(|user| Grant::new(user.clone(), vhost, None, topology));
            let Some(grant) = grant else { return false };
            grants.insert(key.clone(), grant);
        }
        let is_topic = matches!(exit.target.place, Place::Topic(_));
        let exchange = if is_topic { topology.mqtt_exchange().as_bytes() } else { output.exchange };
        let is_internal = topology.vhost(vhost).exchange(exchange).is_some_and(|exchange| exchange.spec.internal);
        let grant = grants.get_mut(&key).filter(|_| !is_internal);
        grant.is_some_and(|grant| grant.check_publish(exchange, output.name, output.meta.origin).is_ok())
    }

    /// Publishes as a client would. If it is `mandatory`, having no destination counts as a refusal.
    #[inline(always)]
    pub fn publish(&mut self, vhost: VhostId, message: &Message<'_>, mandatory: bool) {
        let publish = Publish { mandatory, ..self.derived(vhost, message) };
        let Site { hub, topology, outlets } = &mut self.site;
        let verdict = hub.publish(&publish, topology, outlets);
        self.add(verdict.ok().filter(|verdict| verdict.routed || !mandatory));
        if !self.site.hub.matched_routes.is_empty() {
            self.follow_matched(message, None);
        }
    }

    fn enqueue(&mut self, vhost: VhostId, queue: &str, message: &Message<'_>) {
        let publish = self.derived(vhost, message);
        let Site { hub, topology, outlets } = &mut self.site;
        let queue = topology.vhost(vhost).queue(queue.as_bytes());
        let verdict = queue.map(|queue| hub.enqueue(queue.id, &publish, topology, outlets));
        self.add(verdict);
    }

    #[inline]
    fn derived<'m>(&self, vhost: VhostId, message: &Message<'m>) -> Publish<'m> {
        Publish { publisher: self.publisher, ticket: self.verdict.ticket, ..Publish::new(vhost, *message) }
    }

    /// `None` is a destination that does not exist.
    #[inline]
    fn add(&mut self, verdict: Option<Verdict>) {
        self.verdict.refused |= verdict.is_none_or(|verdict| verdict.refused);
        self.verdict.ticket = self.verdict.ticket.or(verdict.and_then(|verdict| verdict.ticket));
    }

    fn end_loop(&mut self, turn: Turn<'_>) {
        turn.counters.looped.add(1);
        self.give_up(turn, DropReason::RouteLoop);
    }

    fn give_up(&mut self, turn: Turn<'_>, reason: DropReason) {
        if turn.route.consumes() { self.park(turn) } else { self.count_drop(turn, reason) }
    }

    fn park(&mut self, turn: Turn<'_>) {
        self.enqueue(turn.home, &turn.route.parking, turn.source);
        turn.counters.parked.add(u64::from(!self.verdict.refused));
    }

    fn count_drop(&mut self, turn: Turn<'_>, reason: DropReason) {
        let site = DropSite { vhost: turn.home, topic: turn.source.name, destination: turn.route.name.as_bytes() };
        self.site.hub.local.count_drop(reason, site);
    }
}
