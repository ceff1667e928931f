//! Consumers inside the router, which take a queue's messages to another thread.

use foldhash::HashSet;
use slab::Slab;

use crate::frontend::{Delivery, Offer, OutletId, OutletKind};
use crate::hub::Hub;
use crate::ids::{ConsumerKey, DeliveryId, QueueId};
use crate::message::Stored;
use crate::note::{ConsumerTerms, Settlement};

/// Gets each turn's deliveries. It is dropped when the queue has gone.
pub type Sink = Box<dyn FnMut(Vec<(DeliveryId, Stored)>) + Send>;

/// Names one pipe on its queue's shard, also after it has gone.
#[derive(Clone, Copy, Debug)]
pub struct PipeId {
    index: u32,
    consumer: ConsumerKey,
}

struct Pipe {
    queue: QueueId,
    consumer: ConsumerKey,
    sink: Sink,
    gathered: Vec<(DeliveryId, Stored)>,
    unsettled: HashSet<DeliveryId>,
}

#[derive(Default)]
pub(crate) struct Pipes {
    all: Slab<Pipe>,
    /// Those that have gathered something in this turn.
    filled: Vec<u32>,
}

impl Pipes {
    pub fn offer(&mut self, index: u32, delivery: &Delivery<'_>) -> Offer {
        let pipe = &mut self.all[index as usize];
        if pipe.gathered.is_empty() {
            self.filled.push(index);
        }
        pipe.gathered.push((delivery.id, Stored::new(delivery.message)));
        pipe.unsettled.insert(delivery.id);
        Offer::Unacked
    }

    pub fn forget(&mut self, index: u32) {
        self.all.remove(index as usize);
    }

    fn live(&mut self, id: PipeId) -> Option<&mut Pipe> {
        self.all.get_mut(id.index as usize).filter(|pipe| pipe.consumer == id.consumer)
    }
}

impl Hub {
    /// The queue must be on this shard.
    pub fn open_pipe(&mut self, queue: QueueId, prefetch: u32, sink: Sink) -> PipeId {
        let index = self.local.pipes.all.vacant_key() as u32;
        let terms = ConsumerTerms { prefetch, ..ConsumerTerms::default() };
        let consumer = self.consume(None, queue, OutletId { kind: OutletKind::Pipe, index }, terms);
        self.local.pipes.all.insert(Pipe { queue, consumer, sink, gathered: Vec::new(), unsettled: <_>::default() });
        PipeId { index, consumer }
    }

    /// Acknowledges deliveries, and sets how many may be unacknowledged from now on.
    pub fn settle_piped(&mut self, id: PipeId, mut deliveries: Vec<DeliveryId>, prefetch: u32) {
        let Some(pipe) = self.local.pipes.live(id) else { return };
        deliveries.retain(|delivery| pipe.unsettled.remove(delivery));
        let queue = pipe.queue;
        deliveries.into_iter().for_each(|delivery| self.settle(queue, delivery, Settlement::Ack));
        self.set_prefetch(id.consumer, prefetch);
    }

    /// Returns to the queue what has not been acknowledged.
    pub fn close_pipe(&mut self, id: PipeId) {
        if self.local.pipes.live(id).is_some() {
            let pipe = self.local.pipes.all.remove(id.index as usize);
            pipe.unsettled.into_iter().for_each(|delivery| self.settle(pipe.queue, delivery, Settlement::Requeue));
            self.cancel(id.consumer);
        }
    }

    #[inline]
    pub fn flush_pipes(&mut self) {
        let Pipes { all, filled } = &mut self.local.pipes;
        while let Some(index) = filled.pop() {
            if let Some(pipe) = all.get_mut(index as usize).filter(|pipe| !pipe.gathered.is_empty()) {
                (pipe.sink)(std::mem::take(&mut pipe.gathered));
            }
        }
    }
}
