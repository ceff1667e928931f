//! What a queue tells an operator.

use super::Queue;
use crate::definition::Overflow;
use crate::drops::DropSite;
use crate::local::Local;
use crate::message::Message;
use crate::report::{Forecast, Load, QueueReport};
use crate::stats::DropReason;
use corelane_store::Space;

impl Queue {
    pub fn report(&self) -> QueueReport {
        QueueReport {
            id: self.id,
            vhost: self.vhost,
            name: self.name.clone(),
            spec: self.spec.clone(),
            load: Load {
                ready: self.backlog.ready().count,
                ready_bytes: self.backlog.ready().bytes,
                unacknowledged: self.activity.unacked.len() as u64,
                memory_bytes: (size_of::<Self>() + self.backlog.memory_bytes()) as u64,
            },
            traffic: self.activity.traffic,
            consumers: self.consumers.len(),
            holds_publishers: self.blocked_count() > 0,
            session: None,
        }
    }

    /// Asks what `accept` asks, and changes nothing.
    pub fn forecast(&self, message: &Message<'_>, local: &Local) -> Forecast {
        let is_full = self.is_over_limit(1, message.body.len());
        let is_direct = self.backlog.is_empty() && self.consumers.have_credit();
        let id = self.backlog.next_id(message.meta.priority);
        let pages = !is_direct && self.backlog.must_page(id, !self.consumers.is_empty(), local);
        let skipped = self.reason_to_skip(message, pages, local).filter(|_| !is_direct);
        let needs_disk = pages || self.stores(message);
        match skipped {
            _ if is_full && self.spec.rules.overflow != Overflow::DropHead => Forecast::Refused(DropReason::QueueFull),
            Some(reason) => Forecast::Dropped(reason),
            None if needs_disk && local.space == Space::Exhausted => Forecast::Refused(DropReason::NoRoom),
            None if needs_disk && self.backlog.size_bytes() >= local.blocking_backlog_bytes => Forecast::Holds,
            None if is_direct => Forecast::Delivered,
            None if is_full => Forecast::Displaces,
            None => Forecast::Queued,
        }
    }

    #[inline]
    pub fn drop_site<'a>(&'a self, topic: &'a [u8]) -> DropSite<'a> {
        DropSite { vhost: self.vhost, topic, destination: &self.name }
    }
}
