//! The part of a sample that one caller may see, joined over the shards.

use corelane_core::report::{ConnectionReport, Load, QueueReport};
use corelane_links::{LinkStatus, RouteStatus};
use corelane_shard::survey::{ClientCounts, MOST_NAMED, backlog_rank};

use super::sampling::Sample;
use crate::caller::Tag;
use crate::live::scope::Scope;

pub struct View<'a> {
    pub sample: &'a Sample,
    pub scope: &'a Scope,
    /// Where queues and sessions may be named.
    pub entered: Scope,
    pub is_monitor: bool,
    pub clients: ClientCounts,
    pub queues: u64,
    pub sessions: u64,
    pub load: Load,
    pub largest: Vec<&'a QueueReport>,
    /// Some of the publishers that are held.
    pub held: Vec<&'a ConnectionReport>,
    pub links: &'a [LinkStatus],
    pub routes: Vec<&'a RouteStatus>,
}

impl<'a> View<'a> {
    pub fn new(sample: &'a Sample, scope: &'a Scope) -> Self {
        let is_monitor = scope.caller.has(Tag::Monitoring);
        let routes = sample.routing.routes.iter().filter(|route| is_monitor || scope.covers_name(&route.vhost));
        let mut view = Self {
            sample,
            scope,
            entered: scope.entered(),
            is_monitor,
            clients: ClientCounts::default(),
            queues: 0,
            sessions: 0,
            load: Load::default(),
            largest: Vec::new(),
            held: Vec::new(),
            links: if is_monitor { &sample.routing.links } else { &[] },
            routes: routes.collect(),
        };
        for survey in &sample.surveys {
            for (&id, vhost) in survey.vhosts.iter().filter(|&(&id, _)| scope.covers(id)) {
                view.queues += vhost.queues;
                view.sessions += vhost.sessions;
                view.load += vhost.load;
                view.held.extend(vhost.held.iter().filter(|held| scope.watches(&held.client.user)));
                view.largest.extend(vhost.largest.iter().filter(|_| view.entered.covers(id)));
            }
            for (_, counts) in survey.clients.iter().filter(|((id, user), _)| scope.covers(*id) && scope.watches(user))
            {
                view.clients.mqtt += counts.mqtt;
                view.clients.amqp += counts.amqp;
                view.clients.held += counts.held;
            }
        }
        view.largest.sort_by_key(|queue| backlog_rank(queue));
        view.largest.truncate(MOST_NAMED);
        view.held.truncate(MOST_NAMED);
        view
    }
}
