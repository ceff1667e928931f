//! The latest few messages that a shard has dropped for each reason. A flood is sampled, and reuses the buffers.

use crate::ids::{Millis, VhostId};
use crate::stats::DropReason;

const EXAMPLES: usize = 5;
/// At most `EXAMPLES` drops of one reason are looked at in this time.
const WINDOW_MS: Millis = 10;
const MOST_NAME_BYTES: usize = 256;

/// Where a message was dropped. A name is empty if it is not known there, or if there is none.
#[derive(Clone, Copy)]
pub struct DropSite<'a> {
    pub vhost: VhostId,
    /// Or the routing key.
    pub topic: &'a [u8],
    /// A queue, a client id, or the exchange that had no route.
    pub destination: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct DropExample {
    pub at: Millis,
    pub vhost: VhostId,
    pub topic: Vec<u8>,
    pub destination: Vec<u8>,
}

#[derive(Default)]
struct Samples {
    /// The oldest first.
    examples: Vec<DropExample>,
    window_ends_at: Millis,
    taken_in_window: usize,
}

#[derive(Default)]
pub(crate) struct DropLog([Samples; DropReason::ALL.len()]);

impl DropLog {
    #[inline]
    pub fn note(&mut self, reason: DropReason, site: DropSite<'_>, now: Millis) {
        let samples = &mut self.0[reason as usize];
        if samples.taken_in_window < EXAMPLES || samples.window_ends_at <= now {
            samples.take(site, now);
        }
    }

    pub fn examples(&self, reason: DropReason) -> &[DropExample] {
        &self.0[reason as usize].examples
    }
}

impl Samples {
    #[cold]
    fn take(&mut self, site: DropSite<'_>, now: Millis) {
        if self.window_ends_at <= now {
            (self.window_ends_at, self.taken_in_window) = (now + WINDOW_MS, 0);
        }
        self.taken_in_window += 1;
        let [topic, destination] = [site.topic, site.destination].map(|name| &name[..name.len().min(MOST_NAME_BYTES)]);
        // A repeat takes its own place, so that one busy topic does not push out the others.
        let is_repeat =
            |old: &DropExample| old.vhost == site.vhost && old.topic == topic && old.destination == destination;
        let mut example = match self.examples.iter().position(is_repeat) {
            Some(place) => self.examples.remove(place),
            None if self.examples.len() == EXAMPLES => self.examples.remove(0),
            None => DropExample { at: now, vhost: site.vhost, topic: Vec::new(), destination: Vec::new() },
        };
        (example.at, example.vhost) = (now, site.vhost);
        topic.clone_into(&mut example.topic);
        destination.clone_into(&mut example.destination);
        self.examples.push(example);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topics_after(drops: impl Iterator<Item = (Millis, String)>) -> Vec<String> {
        let mut log = DropLog::default();
        for (now, topic) in drops {
            log.note(
                DropReason::Unrouted,
                DropSite { vhost: VhostId(0), topic: topic.as_bytes(), destination: b"" },
                now,
            );
        }
        let examples = log.examples(DropReason::Unrouted).iter();
        examples.map(|example| String::from_utf8_lossy(&example.topic).into_owned()).collect()
    }

    #[test]
    fn a_flood_is_sampled_and_a_later_drop_is_still_seen() {
        let flood = (0..1000).map(|number| (1, number.to_string()));
        assert_eq!(topics_after(flood.chain([(1 + WINDOW_MS, "late".into())])), ["1", "2", "3", "4", "late"]);
    }

    #[test]
    fn one_busy_topic_does_not_push_out_the_others() {
        let busy = (1..100).map(|turn| (turn * WINDOW_MS, "busy".into()));
        assert_eq!(topics_after([(0, "rare".into())].into_iter().chain(busy)), ["rare", "busy"]);
    }
}
