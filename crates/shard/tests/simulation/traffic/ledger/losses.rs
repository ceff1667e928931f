//! What was owed and never came. Each such message needs a reason that the user gave, and the router's count of it.

use std::collections::BTreeMap;

use corelane_core::DropReason::{self, Expired, NoRoom, Purged, QueueFull, QueueGone, Rejected, SlowSubscriber};

use super::{Answer, Entry, Ledger, MessageId};
use crate::traffic::TOPICS;
use crate::traffic::routes::{OPEN, Request};
use crate::traffic::sink::{Kind, Limit, Sink, SinkId, Storage};

const EXCUSES: [DropReason; 7] = [Expired, NoRoom, Purged, QueueFull, QueueGone, Rejected, SlowSubscriber];

/// A bit for each of `EXCUSES`.
type Excuses = u8;

impl Ledger {
    /// Call it when every consumer has taken all that it can get.
    pub fn check_losses(&mut self, counted: impl Fn(DropReason) -> u64) {
        let mut losses = BTreeMap::<Excuses, u64>::new();
        for sink in 0..self.sinks.len() {
            for id in 0..self.entries.len() {
                if !self.is_owed(&self.sinks[sink], id) {
                    continue;
                } else if self.has_got(sink, id) {
                    self.tally.note_many("owed and delivered", 1);
                    continue;
                }
                let applies = |place: &usize| self.is_excused(&self.sinks[sink], id, EXCUSES[*place]);
                let excuses = (0..EXCUSES.len()).filter(applies).map(|place| 1 << place).sum();
                self.tick(format_args!("sink {sink} lacks message {id}, which may be {:?}", reasons(excuses)));
                self.judge(sink, id, excuses != 0, "never got");
                *losses.entry(excuses).or_default() += 1;
            }
            self.check_replays(sink);
        }
        if self.has_lost_counters {
            return;
        }
        self.tally.note_many("owed and counted as dropped", losses.values().sum());
        // One count explains one loss. So each set of reasons must cover the losses that have no other.
        for set in 1..1 << EXCUSES.len() {
            let lost: u64 = losses.iter().filter(|&(&own, _)| own != 0 && own & !set == 0).map(|(_, lost)| lost).sum();
            let count: u64 = reasons(set).into_iter().map(&counted).sum();
            if lost > count {
                return self.expect(false, || format!("{lost} were lost as {:?}, and {count} counted", reasons(set)));
            }
        }
    }

    fn is_owed(&self, sink: &Sink, id: MessageId) -> bool {
        let Entry { message, ref span, answer, is_resent, .. } = self.entries[id];
        let is_taken = match answer {
            Some(Answer::Accepted) => true,
            // If there is no room to retain it, it goes nowhere, and that is counted once.
            Some(Answer::Read) => !(message.is_retained && self.may_lack_disk),
            Some(Answer::Refused) | None => false,
        };
        let is_overtaken = || !is_resent && sink.newest.get(&(message.stream, 0)) > Some(&id);
        is_taken
            && match sink.kind {
                Kind::Session { is_kept: false, .. } => !sink.has_ended || is_overtaken(),
                Kind::Session { max_qos, .. } if message.qos.min(max_qos) > 0 => !sink.has_ended || is_overtaken(),
                // QoS 0 may be lost with a connection.
                Kind::Session { .. } => !sink.has_ended && sink.attended_at.is_some_and(|at| at < span.start),
                Kind::Group => message.qos > 0,
                Kind::Queue(_) => self.is_stored(sink, id) || !self.has_met_restart(id),
                Kind::DeadLetters { .. } => false,
            }
            && sink.history.must_route(message.topic, span)
    }

    /// Whether a queue, and its dead-letter queue, keep the message across a restart.
    fn is_stored(&self, sink: &Sink, id: MessageId) -> bool {
        let Entry { message, answer, .. } = self.entries[id];
        match sink.rules().storage {
            Storage::Transient => false,
            Storage::Quorum if !sink.rules().has_dead_letters => answer == Some(Answer::Accepted),
            Storage::Durable | Storage::Quorum => message.qos > 0,
        }
    }

    fn has_got(&self, sink: SinkId, id: MessageId) -> bool {
        let is_buried = |other: &Sink| other.kind == Kind::DeadLetters { of: sink } && other.consumed.contains(&id);
        let own = &self.sinks[sink];
        match own.kind {
            Kind::Session { is_kept, .. } if !is_kept || own.has_ended => own.seen.contains_key(&id),
            _ => own.consumed.contains(&id) || self.sinks.iter().any(is_buried),
        }
    }

    fn is_excused(&self, sink: &Sink, id: MessageId, reason: DropReason) -> bool {
        let (Entry { message, span, answer, .. }, rules) = (&self.entries[id], sink.rules());
        // Nobody can be told that a QoS 0 message was refused.
        let is_unanswerable = *answer == Some(Answer::Read);
        match (reason, sink.kind) {
            (SlowSubscriber, Kind::Session { max_qos, .. }) => message.qos.min(max_qos) == 0,
            (QueueGone, Kind::Group) => !sink.history.must_route(message.topic, &(span.start..OPEN)),
            (QueueGone, _) => sink.history.may_have_done(Request::Delete, span.start),
            (Purged, _) => sink.history.may_have_done(Request::Purge, span.start),
            // A dead letter that the disk refuses is counted then, and is kept only in the store of its queue.
            (NoRoom, _) => {
                let is_kept = self.is_stored(sink, id) && !self.is_excused(sink, id, QueueGone);
                self.may_lack_disk && (is_unanswerable || (rules.has_dead_letters && !is_kept))
            }
            (QueueFull, _) if rules.limit == Some(Limit::RejectPublish) => is_unanswerable,
            _ if rules.has_dead_letters => false,
            (QueueFull, _) => rules.limit == Some(Limit::DropHead),
            (Expired, _) => rules.limit == Some(Limit::Ttl),
            (Rejected, _) => sink.rejected.contains(&id),
            _ => false,
        }
    }

    /// A subscriber that is still on its first connection has had a value of each topic that had one.
    /// An UNSUBSCRIBE ends the replay [MQTT-3.10.4-2].
    fn check_replays(&mut self, sink: SinkId) {
        for topic in 0..TOPICS {
            let Sink { name, kind, history, has_ended, has_value, .. } = &self.sinks[sink];
            let is_owed = matches!(kind, Kind::Session { is_kept: false, .. })
                && !has_ended
                && history.additions(topic).any(|(added, route)| {
                    let has_room = !self.may_lack_disk || added.span.start > self.calm_since;
                    let is_ended = history.may_have_done(Request::Remove(route), added.span.start);
                    added.is_certain && !is_ended && has_room && self.values(topic, added.span.start).next().is_some()
                });
            if is_owed && !has_value[topic] {
                let breach = format!("{name} (sink {sink}) never got the retained value of topic {topic}");
                self.expect(false, || breach);
            }
        }
    }
}

fn reasons(excuses: Excuses) -> Vec<DropReason> {
    (0..).zip(EXCUSES).filter(|(place, _)| excuses >> place & 1 == 1).map(|(_, reason)| reason).collect()
}
