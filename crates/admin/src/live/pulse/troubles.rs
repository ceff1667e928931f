//! What is wrong, in words.

use corelane_core::DropReason;
use corelane_core::report::{QueueReport, Space};
use corelane_links::{LinkState, LinkStatus, RouteStatus};
use serde::Serialize;

use super::view::View;
use crate::fields::text;
use crate::live::connections::connection_name;
use crate::live::drops::cause;
use crate::live::queues::kind_of;

const MEMORY_NEAR_PERCENT: u64 = 90;
const MOST_BLAMED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Critical,
    Warning,
}

#[derive(Serialize)]
pub struct Subject {
    kind: &'static str,
    vhost: Option<String>,
    name: String,
}

impl Subject {
    fn new(kind: &'static str, vhost: Option<&str>, name: impl Into<String>) -> Self {
        Self { kind, vhost: vhost.map(Into::into), name: name.into() }
    }

    pub fn of_backlog(queue: &QueueReport, view: &View<'_>) -> Self {
        Self::new(kind_of(queue), Some(view.scope.vhost_name(queue.vhost)), text(&queue.name))
    }
}

#[derive(Serialize)]
pub struct Trouble {
    severity: Severity,
    kind: &'static str,
    text: String,
    subjects: Vec<Subject>,
}

/// The critical ones first.
pub fn find(view: &View<'_>) -> Vec<Trouble> {
    let mut troubles: Vec<_> = [held_publishers(view), disk(view), memory(view)].into_iter().flatten().collect();
    troubles.extend(view.links.iter().filter_map(link_down));
    troubles.extend(view.routes.iter().filter_map(|route| route_waiting(route)));
    troubles.extend(view.routes.iter().filter_map(|route| parked(route, view)));
    troubles.extend(DropReason::ALL.into_iter().filter_map(|(reason, _)| drops(reason, view)));
    troubles.sort_by_key(|trouble| trouble.severity);
    troubles
}

/// The backlogs that fill the disk: a sentence, or nothing if none may be named, and its subjects.
fn blame(view: &View<'_>) -> (String, Vec<Subject>) {
    let any_holds = view.largest.iter().any(|queue| queue.holds_publishers);
    let blamed = view.largest.iter().filter(|queue| queue.holds_publishers == any_holds).take(MOST_BLAMED);
    let describe = |queue: &&QueueReport| {
        let (subject, load) = (Subject::of_backlog(queue, view), queue.load);
        let (messages, bytes) = (counted(load.ready, "message"), size(load.ready_bytes));
        (format!("{} {:?} ({messages}, {bytes})", subject.kind, subject.name), subject)
    };
    let (names, subjects): (Vec<_>, Vec<_>) = blamed.map(describe).unzip();
    let sentence = match &names[..] {
        [] => String::new(),
        [name] => format!(" The backlog to consume, purge or delete is {name}."),
        _ => format!(" The backlogs to consume, purge or delete are {}.", names.join(", ")),
    };
    (sentence, subjects)
}

fn held_publishers(view: &View<'_>) -> Option<Trouble> {
    let who = match view.clients.held {
        0 if !view.largest.iter().any(|queue| queue.holds_publishers) => return None,
        0 => "Publishers are".into(),
        1 => "1 publisher is".into(),
        count => format!("{count} publishers are"),
    };
    let (blamed, mut subjects) = blame(view);
    subjects.extend(view.held.iter().map(|held| {
        Subject::new(
            "connection",
            Some(view.scope.vhost_name(held.client.vhost)),
            connection_name(&held.peer, view.scope),
        )
    }));
    let text = format!("{who} blocked, because the disk is filling up.{blamed}");
    Some(Trouble { severity: Severity::Critical, kind: "held_publishers", text, subjects })
}

fn disk(view: &View<'_>) -> Option<Trouble> {
    let usage = view.is_monitor.then(|| view.scope.api.operator.node().disk().usage)?;
    let (severity, state) = match usage.space {
        Space::Ample => return None,
        Space::Near => (Severity::Warning, "near its limit, so those who feed the largest backlogs must wait"),
        Space::Full => (Severity::Critical, "at its limit, so all publishers that need it must wait"),
        Space::Exhausted => (Severity::Critical, "full, so messages that need it are refused"),
    };
    let limit = usage.limit_bytes.map_or_else(String::new, |limit| format!(" of the {} of --disk-limit", size(limit)));
    let (used, free, (blamed, subjects)) = (size(usage.used_bytes), size(usage.free_bytes), blame(view));
    let text = format!("The disk is {state}. The router uses {used}{limit}, and {free} is free.{blamed}");
    Some(Trouble { severity, kind: "disk", text, subjects })
}

fn memory(view: &View<'_>) -> Option<Trouble> {
    let (used, limit) = (view.sample.resident_bytes, view.scope.api.operator.node().settings.memory_limit_bytes as u64);
    (view.is_monitor && used >= limit / 100 * MEMORY_NEAR_PERCENT).then(|| Trouble {
        severity: Severity::Warning,
        kind: "memory",
        text: format!(
            "The router uses {} of memory, and its limit is {}. Raise --memory-limit.",
            size(used),
            size(limit)
        ),
        subjects: Vec::new(),
    })
}

fn link_down(link: &LinkStatus) -> Option<Trouble> {
    (link.state == LinkState::Down).then(|| {
        let error = link.last_error.as_ref().map_or_else(String::new, |error| format!(": {}", error.text));
        let text =
            format!("Link {:?} is down, with {} waiting for it{error}", link.name, counted(link.backlog, "message"));
        let subjects = vec![Subject::new("link", None, &link.name)];
        Trouble { severity: Severity::Critical, kind: "link_down", text, subjects }
    })
}

fn route_waiting(route: &RouteStatus) -> Option<Trouble> {
    let text = format!("Route {:?} is waiting: {}", route.name, route.waiting_for.as_ref()?);
    let subjects = vec![Subject::new("route", None, &route.name)];
    Some(Trouble { severity: Severity::Warning, kind: "route_waiting", text, subjects })
}

fn parked(route: &RouteStatus, view: &View<'_>) -> Option<Trouble> {
    let queue = route.parking_queue().filter(|queue| queue.messages > 0)?;
    let messages = counted(queue.messages, "message");
    let text = format!("Route {:?} has parked {messages} that its destination refused.", route.name);
    let mut subjects = vec![Subject::new("route", None, &route.name)];
    subjects
        .extend(view.entered.covers_name(&route.vhost).then(|| Subject::new("queue", Some(&route.vhost), &queue.name)));
    Some(Trouble { severity: Severity::Warning, kind: "parked", text, subjects })
}

/// A publish that nobody has subscribed to is everyday MQTT, and no trouble.
fn drops(reason: DropReason, view: &View<'_>) -> Option<Trouble> {
    let recent = view.sample.surveys.iter().flat_map(|survey| &survey.drops);
    let own = recent.filter(|(of, example)| *of == reason && view.scope.covers(example.vhost));
    let (_, latest) = own.max_by_key(|(_, example)| example.at).filter(|_| reason != DropReason::Unrouted)?;
    let is_named = view.entered.covers(latest.vhost) && !latest.destination.is_empty();
    let place = if is_named { format!(" for {:?}", text(&latest.destination)) } else { String::new() };
    let mut text = format!("In the last minute a message{place} was dropped, because {}.", cause(reason));
    let count = view.scope.api.operator.node().total(|stats| stats.drops(reason));
    if view.is_monitor && count > 1 {
        text += &format!(" That has happened to {count} messages since the router started.");
    }
    let subjects = vec![Subject::new("drop_reason", None, reason.name())];
    Some(Trouble { severity: Severity::Warning, kind: "drops", text, subjects })
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn size(bytes: u64) -> String {
    match [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << shift) as f64),
        None => counted(bytes, "byte"),
    }
}
