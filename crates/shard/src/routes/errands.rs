//! Work that the thread of the links hands to a shard, and hears of again when it is safe.

use std::sync::Arc;

use corelane_core::{Hub, Receipts, RouteId, Site, Stored, Verdict};
use smallvec::SmallVec;

use super::passage::Passage;
use super::{Route, take_engine};
use crate::{Shard, enter};

/// A message from a route's source, as the source named it.
pub struct Arrival {
    /// Every route whose subscription it matches.
    pub routes: SmallVec<[RouteId; 2]>,
    pub message: Stored,
}

pub enum Errand {
    /// Takes messages through their routes, from this index on. A link can be left waiting while the disk is full,
    /// and a local queue cannot, since that may be what fills it.
    Route { arrivals: Arc<[Arrival]>, first: usize, is_from_link: bool },
    /// Publishes as a client would.
    Publish { vhost: String, messages: Arc<[Stored]>, aim: Aim },
    /// Sends refused messages, from this index on, to `otherwise` if it may, and else to the parking queue.
    SetAside { route: Arc<Route>, messages: Arc<[Stored]>, first: usize, may_divert: bool },
    /// Sends the latest values of a route with `every`.
    Sample(Arc<Route>),
}

/// What it takes for a published message to be accepted.
pub enum Aim {
    /// The queue is there, and has taken it.
    Queue,
    /// No queue has refused it.
    Exchange,
    /// The subscribers of this route's topic have been offered it.
    Topic(Arc<Route>),
}

#[derive(Default)]
pub struct Progress {
    /// How many of the messages, counted from the front, must not be sent again.
    pub accepted: usize,
    /// Those of them that a full subscriber of a route's topic has refused, by index. The other subscribers have them,
    /// and would get them again at each try. So they are to be set aside.
    pub declined: Vec<(usize, Arc<Route>)>,
}

/// For each message, the verdicts of the routes whose subscribers may decline it, and then with `None` that of the rest.
pub(super) type Parts = Receipts<Option<Arc<Route>>>;

impl Errand {
    /// The others move what is on the disk already, so they may use its reserve.
    fn adds_to_disk(&self) -> bool {
        match self {
            Self::Route { is_from_link, .. } => *is_from_link,
            Self::Sample(route) => route.to.outbox.is_some(),
            Self::Publish { .. } | Self::SetAside { .. } => false,
        }
    }
}

struct Pending {
    parts: Parts,
    progress: Progress,
    answer: Box<dyn FnOnce(Progress) + Send>,
}

impl Pending {
    /// True when it is finished.
    fn advance(&mut self, hub: &Hub) -> bool {
        let Progress { accepted, declined } = &mut self.progress;
        while let Some((route, verdict)) = self.parts.pop(&hub.local) {
            match (route, verdict.refused) {
                (None, false) => *accepted += 1,
                (Some(_), false) => {}
                // A full disk is waited for.
                (Some(route), true) if hub.has_disk_room() => declined.push((*accepted, route)),
                (_, true) => {
                    declined.retain(|(index, _)| *index < *accepted);
                    return true;
                }
            }
        }
        self.parts.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Errands(Vec<Pending>);

impl Errands {
    pub fn answer_finished(&mut self, hub: &Hub) {
        let finished = self.0.extract_if(.., |pending| pending.advance(hub));
        finished.for_each(|pending| (pending.answer)(pending.progress));
    }
}

impl Shard {
    /// The answer comes when the accepted messages are at their destinations or on the disk.
    pub fn run_errand(&mut self, errand: Errand, answer: impl FnOnce(Progress) + Send + 'static) {
        let (topology, world) = (&enter(&self.tables).0, &mut self.world);
        let waits_for_room = errand.adds_to_disk() && !world.hub.has_disk_room();
        let engine = if waits_for_room { None } else { take_engine(&mut world.hub) };
        let Some(mut engine) = engine else { return answer(Progress::default()) };
        let parts = world.with_outlets(|hub, outlets| {
            hub.with_disk_reserve(|hub| {
                run(errand, &mut Passage::new(&engine.takers, &mut engine.tools, Site { hub, topology, outlets }))
            })
        });
        world.hub.detours = Some(engine);
        world.errands.0.push(Pending { parts, progress: Progress::default(), answer: Box::new(answer) });
        world.errands.answer_finished(&world.hub);
        world.work(topology);
    }
}

fn run(errand: Errand, passage: &mut Passage<'_, '_>) -> Parts {
    match errand {
        Errand::Route { arrivals, first, .. } => {
            until_refused(&arrivals[first..], passage, |passage, arrival, parts| {
                passage.follow(&arrival.routes, &arrival.message.message(), parts);
            })
        }
        Errand::Publish { vhost, messages, aim } => match passage.site.topology.find_vhost(vhost.as_bytes()) {
            Some(vhost) => until_refused(&messages, passage, |passage, stored, parts| {
                passage.publish(vhost, &stored.message(), matches!(aim, Aim::Queue));
                if let Aim::Topic(route) = &aim {
                    parts.push(Some(route.clone()), std::mem::take(&mut passage.verdict));
                }
            }),
            None => Parts::default(),
        },
        Errand::SetAside { route, messages, first, may_divert } => {
            until_refused(&messages[first..], passage, |passage, stored, _| {
                passage.set_aside(&route, &stored.message(), may_divert);
            })
        }
        Errand::Sample(route) => until_refused(&[route], passage, |passage, route, _| passage.sample(route)),
    }
}

/// Nothing may overtake a message that will come again.
fn until_refused<'a, 'o, T>(
    items: &[T],
    passage: &mut Passage<'a, 'o>,
    mut step: impl FnMut(&mut Passage<'a, 'o>, &T, &mut Parts),
) -> Parts {
    let mut parts = Parts::default();
    for item in items {
        passage.verdict = Verdict::default();
        step(passage, item, &mut parts);
        parts.push(None, passage.verdict);
        if passage.verdict.refused {
            break;
        }
    }
    parts
}
