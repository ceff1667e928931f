//! Work that the thread of the links hands to a shard, and hears of again when it is safe.

use std::sync::Arc;

use corelane_core::{Local, Receipts, RouteId, Site, Stored, Verdict};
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
    /// If they are `mandatory`, one that has no destination is not accepted.
    Publish { vhost: String, messages: Arc<[Stored]>, mandatory: bool },
    /// Sends a message that was refused for good to `otherwise` if it may, and else to the parking queue.
    SetAside { route: Arc<Route>, message: Stored, may_divert: bool },
    /// Sends the latest values of a route with `every`.
    Sample(Arc<Route>),
}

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
    receipts: Receipts<()>,
    accepted: usize,
    answer: Box<dyn FnOnce(usize) + Send>,
}

#[derive(Default)]
pub(crate) struct Errands(Vec<Pending>);

impl Errands {
    pub fn answer_finished(&mut self, local: &Local) {
        let finished = self.0.extract_if(.., |pending| {
            while let Some(((), verdict)) = pending.receipts.pop(local) {
                if verdict.refused {
                    return true;
                }
                pending.accepted += 1;
            }
            pending.receipts.is_empty()
        });
        finished.for_each(|pending| (pending.answer)(pending.accepted));
    }
}

impl Shard {
    /// The answer is how many of the messages, counted from the front, are at their destinations or on the disk.
    pub fn run_errand(&mut self, errand: Errand, answer: impl FnOnce(usize) + Send + 'static) {
        let (topology, world) = (&enter(&self.tables).0, &mut self.world);
        let waits_for_room = errand.adds_to_disk() && !world.hub.has_disk_room();
        let engine = if waits_for_room { None } else { take_engine(&mut world.hub) };
        let Some(mut engine) = engine else { return answer(0) };
        let receipts = world.with_outlets(|hub, outlets| {
            hub.with_disk_reserve(|hub| {
                run(errand, &mut Passage::new(&engine.takers, &mut engine.tools, Site { hub, topology, outlets }))
            })
        });
        world.hub.detours = Some(engine);
        world.errands.0.push(Pending { receipts, accepted: 0, answer: Box::new(answer) });
        world.errands.answer_finished(&world.hub.local);
        world.work(topology);
    }
}

fn run(errand: Errand, passage: &mut Passage<'_, '_>) -> Receipts<()> {
    match errand {
        Errand::Route { arrivals, first, .. } => until_refused(&arrivals[first..], passage, |passage, arrival| {
            passage.follow(&arrival.routes, &arrival.message.message());
        }),
        Errand::Publish { vhost, messages, mandatory } => match passage.site.topology.find_vhost(vhost.as_bytes()) {
            Some(vhost) => until_refused(&messages, passage, |passage, stored| {
                passage.publish(vhost, &stored.message(), mandatory);
            }),
            None => Receipts::default(),
        },
        Errand::SetAside { route, message, may_divert } => until_refused(&[message], passage, |passage, stored| {
            passage.set_aside(&route, &stored.message(), may_divert);
        }),
        Errand::Sample(route) => until_refused(&[route], passage, |passage, route| passage.sample(route)),
    }
}

/// Nothing may overtake a message that will come again.
fn until_refused<'a, 'o, T>(
    items: &[T],
    passage: &mut Passage<'a, 'o>,
    mut step: impl FnMut(&mut Passage<'a, 'o>, &T),
) -> Receipts<()> {
    let mut receipts = Receipts::default();
    for item in items {
        passage.verdict = Verdict::default();
        step(passage, item);
        receipts.push((), passage.verdict);
        if passage.verdict.refused {
            break;
        }
    }
    receipts
}
